//! Rewrites a sample's numbers plainly, as the decoder would read them, so that guesses can rest on
//! their values and not on their spelling.

use bidtally_decode::{Table, is_missing_number};
use bidtally_expr::parse_decimal;
use bidtally_plan::DecimalMark;

use super::names::{Role, Words};
use super::sample::{Column, Sample, Source};

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];

/// `given` is the decimal mark that the user named. Returns the mark that the config has to name.
pub fn make_plain(sample: &mut Sample, given: Option<DecimalMark>) -> Option<DecimalMark> {
    if !sample.is_csv() {
        sample.columns.iter_mut().for_each(|column| rewrite(column, |_| None));
        return None;
    }
    let mark = given.or_else(|| evident_mark(sample));
    let mut needs_mark = given.is_some();
    for column in &mut sample.columns {
        if column.source == Source::Parameter {
            rewrite(column, |_| None);
            continue;
        }
        let role = Words::of(&column.steps).role();
        let is_amount = matches!(role, Role::Money | Role::Quantity);
        let is_ambiguous = |value: &[u8]| matches!(readings(value), [Some(a), Some(b)] if a != b);
        needs_mark |= is_amount && !column.all(|value| !is_ambiguous(value));
        rewrite(column, |value| match mark {
            Some(mark) => Table::plain_number(value, mark),
            // A count such as `1.000` gets a whole type, under which the decoder refuses to guess.
            None => readings(value)
                .into_iter()
                .flatten()
                .min_by_key(|plain| plain.contains(&b'.') == (role == Role::Quantity)),
        });
    }
    mark.filter(|_| needs_mark)
}

fn readings(value: &[u8]) -> [Option<Vec<u8>>; 2] {
    MARKS.map(|mark| Table::plain_number(value, mark))
}

/// The one mark of all the amounts and rates that read only one way. The decoder sees only the
/// declared numbers, whereas here a rate of `2.50%` can settle what a count of `1.000` means.
fn evident_mark(sample: &Sample) -> Option<DecimalMark> {
    let is_number = |column: &&Column| {
        let role = Words::of(&column.steps).role();
        column.source == Source::Path
            && matches!(role, Role::Money | Role::Quantity | Role::NotAdditive)
    };
    let values = sample.filled().filter(is_number).flat_map(|column| &column.values);
    let mut marks =
        values.filter_map(|value| match readings(value.strip_suffix(b"%").unwrap_or(value)) {
            [Some(_), None] => Some(DecimalMark::Point),
            [None, Some(_)] => Some(DecimalMark::Comma),
            _ => None,
        });
    let first = marks.next()?;
    marks.all(|mark| mark == first).then_some(first)
}

/// In a column that is mostly numbers, drops what stands for a missing one and rewrites the rest.
fn rewrite(column: &mut Column, plain: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    // A leading zero or sign may show that digits are a code, so those that parse stay as they are.
    let rewritten = |value: &[u8]| {
        let is_digits = value.iter().all(|byte| byte.is_ascii_digit() || b"+-".contains(byte));
        let plain = if is_digits { None } else { plain(value) };
        plain.map_or_else(|| Box::from(value), Vec::into_boxed_slice)
    };
    let given = || column.values.iter().filter(|value| !is_missing_number(value));
    let is_number = |value: &[u8]| parse_decimal(&rewritten(value)).is_some();
    // Most columns of text show it at once.
    if given().next().is_some() && !given().take(100).any(|value| is_number(value)) {
        return;
    }
    let values: Vec<_> = given().map(|value| rewritten(value)).collect();
    let numbers = values.iter().filter(|value| parse_decimal(value).is_some()).count();
    if 2 * numbers > values.len() || (values.is_empty() && !column.is_quoted) {
        column.values = values;
    }
}
