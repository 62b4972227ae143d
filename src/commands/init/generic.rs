//! Chooses fields, keys and measures for records of no known kind.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::net::IpAddr;

use bidtally_expr::{Decimal, Type, parse_decimal};
use bidtally_plan::Step;

use super::draft::{Draft, Rollup};
use super::names::{Role, Words, field_name, unused};
use super::sample::{Column, Sample};
use super::types::infer;

/// Those that a rollup uses are declared even past this.
const FIELDS_MAX: usize = 24;
/// Only money, impressions, clicks and the fullest other columns are considered.
const CANDIDATES_MAX: usize = 500;
const ARRAYS_MAX: usize = 2;
const KEYS_MAX: usize = 3;
/// All money is summed, and this many other columns.
const COUNTS_MAX: usize = 12;
const KEY_VALUES_MAX: usize = 100;
const KEY_BYTES_MAX: usize = 64;
/// Fewer values than this say nothing of how many there are in all.
const TELLING_VALUES_MIN: usize = 20;

struct Candidate<'a> {
    column: &'a Column,
    /// Among the sample's columns.
    place: usize,
    words: Words,
    ty: Type,
    distinct: usize,
    /// Whether at least half of the events at its level have it.
    is_common: bool,
    /// Whether the sample's rows are totals already, as in an ad platform's export.
    is_in_report: bool,
}

pub fn draft(sample: &Sample) -> Draft<'_> {
    let mut draft = Draft::new(sample, sample.kind, "events");
    let candidates = candidates(sample, draft.is_daily());
    for each in [&[][..]].into_iter().chain(arrays(&candidates)) {
        let rollup = rollup(&mut draft, &candidates, each);
        draft.rollups.push(rollup);
    }
    let has_money = candidates.iter().any(|it| it.words.role() == Role::Money && it.is_summed());
    let may_be_money = |it: &&Candidate| it.ty == Type::Decimal && it.words.role() == Role::Other;
    let unsummed =
        candidates.iter().filter(may_be_money).filter(|it| !has_money && !it.is_summed());
    draft.unsummed = unsummed.take(KEYS_MAX).map(|it| draft.declare(it.column)).collect();
    let (common, rare): (Vec<_>, Vec<_>) = candidates.iter().partition(|found| found.is_common);
    for candidate in common.into_iter().chain(rare) {
        if draft.fields.len() < FIELDS_MAX {
            draft.declare(candidate.column);
        }
    }
    draft
}

/// In the sample's order.
fn candidates(sample: &Sample, is_daily: bool) -> Vec<Candidate<'_>> {
    let mut columns: Vec<_> = sample.usable().enumerate().collect();
    let is_in_report =
        is_daily || columns.iter().any(|(_, column)| Words::of(&column.steps).is_reported());
    columns.sort_by_cached_key(|(_, column)| {
        let words = Words::of(&column.steps);
        let is_central = words.role() == Role::Money || (words.count() == 1 && words.is_reported());
        (!is_central, Reverse(column.values.len()))
    });
    columns.truncate(CANDIDATES_MAX);
    columns.sort_by_key(|(place, _)| *place);
    let candidates = columns.into_iter().map(|(place, column)| Candidate {
        column,
        place,
        words: Words::of(&column.steps),
        ty: infer(column).ty,
        distinct: column.values.iter().collect::<HashSet<_>>().len(),
        is_common: 2 * column.values.len() >= sample.events(column.level()),
        is_in_report,
    });
    candidates.collect()
}

/// The arrays of objects that get a rollup: those with something to sum, and then the longest.
fn arrays<'a>(candidates: &[Candidate<'a>]) -> Vec<&'a [Step]> {
    let is_member =
        |found: &&Candidate| (1..found.column.steps.len()).contains(&found.column.level().len());
    let mut members: Vec<_> = candidates.iter().filter(is_member).collect();
    members.sort_by_key(|found| (!found.is_summed(), Reverse(found.column.values.len())));
    let mut arrays = Vec::new();
    for level in members.into_iter().map(|found| found.column.level()) {
        if arrays.len() < ARRAYS_MAX && !arrays.contains(&level) {
            arrays.push(level);
        }
    }
    arrays
}

fn rollup<'a>(draft: &mut Draft<'a>, candidates: &[Candidate<'a>], each: &[Step]) -> Rollup {
    let seen = || candidates.iter().filter(|found| each.starts_with(found.column.level()));
    // A parent's amount would be summed once for each of its elements.
    let summed = seen().filter(|found| found.column.level() == each && found.is_summed());
    let mut summed: Vec<_> = summed.collect();
    // The shorter a name, the more central it is: `Clicks` comes before `Viral card clicks`.
    summed.sort_by_key(|found| (found.words.role() != Role::Money, found.words.count()));
    let money = summed.iter().filter(|found| found.words.role() == Role::Money).count();
    summed.truncate(money + COUNTS_MAX);
    summed.sort_by_key(|found| found.place);

    let mut keys: Vec<_> = seen().filter(|found| found.is_key()).collect();
    keys.sort_by_key(|found| {
        let is_own = found.column.level() == each;
        let name_rank = (!found.words.is_main_dimension(), !found.words.is_dimension());
        (!is_own, name_rank, found.distinct == 1, found.ty != Type::String, found.distinct)
    });
    keys.truncate(KEYS_MAX);
    keys.sort_by_key(|found| found.place);
    // Amounts in different currencies must not share a row.
    if summed.iter().any(|found| found.words.role() == Role::Money) {
        keys.extend(seen().filter(|found| found.words.role() == Role::Currency));
    }
    let keys = keys.iter().map(|found| draft.declare(found.column)).collect();

    let name = match field_name(&each[each.len().saturating_sub(2)..]) {
        _ if each.is_empty() => "totals".into(),
        name if name.is_ascii() => name.to_lowercase(),
        _ => "elements".into(),
    };
    let name = unused(&name, draft.rollups.iter().map(|rollup| &rollup.name[..]));
    let mut rollup = Rollup::new(name, each, keys, "count");
    for found in summed {
        let field = draft.declare(found.column);
        rollup.measure(&format!("total_{field}"), "sum", &field);
    }
    if let Some(found) = seen().find(|found| found.words.is_person()) {
        rollup.measure("uniques", "approx_count_distinct", &draft.declare(found.column));
    }
    rollup
}

impl Candidate<'_> {
    fn is_summed(&self) -> bool {
        self.ty.is_number()
            && match self.words.role() {
                Role::Money => !(self.is_in_report && self.words.is_bid()),
                Role::Quantity => true,
                Role::Event => self.is_in_report || self.column.all(is_flag),
                _ => false,
            }
    }

    fn is_key(&self) -> bool {
        let (role, count) = (self.words.role(), self.column.values.len());
        let varies = self.distinct > 1 || self.words.is_dimension();
        let repeats = varies && self.distinct <= KEY_VALUES_MAX && 2 * self.distinct <= count;
        let is_word = role != Role::Id && self.ty == Type::String && !self.looks_unique();
        let has_few_values = repeats
            // A report has one row for each campaign or site, so those need not repeat.
            || (self.is_in_report && self.words.is_main_dimension())
            || (count < TELLING_VALUES_MIN && (self.words.is_dimension() || is_word));
        // A report's numbers are measures, even those that have only been zero so far.
        let is_measure =
            self.is_in_report && self.ty.is_number() && !self.words.is_main_dimension();
        has_few_values
            && !is_measure
            && !self.column.values.iter().take(100).any(|value| is_address(value))
            && self.is_common
            && matches!(role, Role::Id | Role::Event | Role::Other)
            && !self.is_summed()
            && !matches!(self.ty, Type::Decimal | Type::Time)
            && !self.words.is_private()
            && self.words.time_rank().is_none()
            && self.column.all(|value| value.len() <= KEY_BYTES_MAX)
    }

    /// As hashes, addresses and serial numbers do.
    fn looks_unique(&self) -> bool {
        !self.column.all(|value| value.iter().filter(|byte| byte.is_ascii_digit()).count() < 4)
    }
}

fn is_flag(value: &[u8]) -> bool {
    matches!(parse_decimal(value), Some(Decimal(0 | Decimal::SCALE)))
}

fn is_address(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|text| text.parse::<IpAddr>().is_ok())
}
