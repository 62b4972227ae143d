//! A stream's `dedup` and `[joins.NAME]`: their keys, and the streams that joins make.

use std::time::Duration;

use bidtally_expr::{Column, Type};
use xxhash_rust::xxh3::xxh3_64;

use super::stream::Draft;
use super::{look_up, values};
use crate::document::{Text, quote, suggest};
use crate::path::spell;
use crate::{ConfigError, Facet, Join, Ledger, Meaning, Operator, Section};

const MATCHED: &str = "_matched";
const DURATION_MAX: Duration = Duration::from_hours(24 * 3650);

/// The `dedup` of the stream with this index, if it has one.
pub(super) fn dedup(
    stream_section: &mut Section,
    index: usize,
    draft: &mut Draft,
) -> Result<Option<Operator>, ConfigError> {
    if !stream_section.contains("dedup") {
        return Ok(None);
    }
    let mut section = stream_section.table("dedup")?;
    section.allow_only_declared()?;
    let listed = section.text_or_texts("key")?.filter(|listed| !listed.is_empty());
    let help = "name the fields that tell records apart, as in `key = [\"auction\", \"slot\"]`";
    let listed = listed.ok_or_else(|| section.missing("key").with_help(help))?;
    let mut key = Vec::new();
    for text in &listed {
        let column = field(draft, text, &section)?;
        if column.level > 0 {
            return Err(in_array(draft, &text.value, column, |it| section.text_error(text, it)));
        }
        key.push(column);
    }
    key.sort_by_key(|column| draft.definitions.column(column));
    key.dedup();
    let key_text = Vec::from_iter(key.iter().map(|it| draft.definitions.column(it))).join(" ");
    let name = &draft.stream.name;
    let facets = vec![Facet::new(name, "its stream's `dedup`", &key_text)];
    let id = xxh3_64(format!("dedup {} {key_text}", quote(name)).as_bytes());
    draft.definitions.add_step(id, &facets);
    let within = duration(&mut section, "within")?;
    Ok(Some(operator(id, facets, [index; 2], key, within)))
}

/// Adds the join's stream to `drafts`.
pub(super) fn join(
    name: String,
    mut section: Section,
    drafts: &mut Vec<Draft>,
) -> Result<Operator, ConfigError> {
    section.allow_only_declared()?;
    let [source, with] =
        [side(&mut section, "stream", drafts)?, side(&mut section, "with", drafts)?];
    if source == with {
        return Err(section.error("with", "each record would match itself").with_help(
            "send the two kinds of record to two streams, or to count a key once, use `dedup`",
        ));
    }
    let each = super::rollup::array_path(&mut section, "each")?;
    let (own, other) = (&drafts[source], &drafts[with]);
    let level = other.stream.levels.iter().position(|known| *known == each).ok_or_else(|| {
        let (array, with) = (spell(&each), &other.stream.name);
        section
            .error("each", format!("`{with}` has no field in `{array}`"))
            .with_help(format!("declare one there for `on`, with a `path` such as \"{array}.id\""))
    })?;
    let other = Other { draft: other, level };
    let (key, with_key): (Vec<_>, Vec<_>) = on(&mut section, own, &other)?.into_iter().unzip();
    let takes_time = section.choice_or_default("time", &[("own", false), ("with", true)])?;
    let mut draft = own.for_join(&name, takes_time);
    let taken = take(&mut section, &mut draft, &other)?;
    let matched = draft.add_column(MATCHED, Type::Bool, &format!("matched {}", quote(&name)));
    if takes_time {
        let keeps = own.stream.keep.zip(other.draft.stream.keep);
        draft.stream.keep = keeps.map(|(own, other)| own.max(other));
    }

    let spelled = |draft: &Draft, columns: &[Column]| {
        Vec::from_iter(columns.iter().map(|it| draft.definitions.column(it))).join(" ")
    };
    let mut taken_from = Vec::from_iter(taken.iter().map(|(from, _)| *from));
    taken_from.dedup();
    let lines = [
        ("its `stream`", quote(&own.stream.name)),
        ("its `with`", quote(&other.draft.stream.name)),
        ("the `where` of its `with`", other.draft.definitions.filter(&other.draft.stream)),
        ("its `each`", quote(&spell(&each))),
        ("its `on`", format!("{} = {}", spelled(own, &key), spelled(other.draft, &with_key))),
        ("its `take`", spelled(other.draft, &taken_from)),
        ("its `time`", if takes_time { other.draft.spell_time() } else { "own".into() }),
    ];
    let text = lines.iter().fold(format!("join {}", quote(&name)), |all, it| all + "\n" + &it.1);
    let facets = Vec::from_iter(lines.iter().map(|(label, line)| Facet::new(&name, *label, line)));
    let id = xxh3_64(text.as_bytes());
    draft.definitions.add_step(id, &[Facet::new(&name, format!("the join `{name}`"), &text)]);

    let (within, wait) = (duration(&mut section, "within")?, section.duration_or_default("wait")?);
    if wait > DURATION_MAX {
        return Err(section.error("wait", "`wait` is at most 3650d"));
    }
    let by_match = if takes_time { other.draft.lag + within } else { Duration::ZERO };
    draft.lag = own.lag + other.draft.lag + wait + by_match;
    drafts.push(draft);
    let join = Join { with, level, key: with_key, taken, matched, wait, takes_time };
    let operator = operator(id, facets, [source, drafts.len() - 1], key, within);
    Ok(Operator { join: Some(join), ..operator })
}

/// Suits the joins whose rows reach the ledger to what that needs.
pub(super) fn fit_to_ledger(
    root: &mut Section,
    ledger: &Ledger,
    operators: &mut [Operator],
    drafts: &[Draft],
) -> Result<(), ConfigError> {
    let mut booked = ledger.streams.clone();
    for Operator { stream, source, join, within, .. } in operators.iter_mut().rev() {
        let Some(join) = join.as_ref().filter(|_| booked.contains(stream)) else { continue };
        booked.push(*source);
        let section = root.table("joins")?.table(&drafts[*stream].stream.name)?;
        if join.takes_time {
            return Err(section
                .error("time", "the ledger books these rows, and needs each event's own time")
                .with_help("remove `time`, and report by the match's time from a second join"));
        }
        // A conversion that the ledger would count must still find its campaign.
        if !section.contains("within") {
            *within = ledger.terms.click_window.max(ledger.terms.view_window).max(*within);
        }
    }
    Ok(())
}

/// What it carries is worked out last, once all its readers are known.
fn operator(
    id: u64,
    facets: Vec<Facet>,
    [source, stream]: [usize; 2],
    key: Vec<Column>,
    within: Duration,
) -> Operator {
    let (join, cells, levels, is_booked, is_sent) = Default::default();
    let meaning = Meaning(facets);
    Operator { id, meaning, source, stream, key, within, join, cells, levels, is_booked, is_sent }
}

/// The stream that a join remembers, and the level whose rows it matches.
struct Other<'a> {
    draft: &'a Draft,
    level: usize,
}

impl Other<'_> {
    fn field(&self, text: &Text, section: &Section) -> Result<Column, ConfigError> {
        let column = field(self.draft, text, section)?;
        if self.draft.stream.layout.sees(self.level, column.level) {
            return Ok(column);
        }
        let (name, array) = (&text.value, self.draft.level_name(column.level));
        Err(section
            .text_error(text, format!("`{name}` is in each of `{array}`, which is not matched"))
            .with_help(format!("set `each = {array:?}`")))
    }
}

fn side(section: &mut Section, key: &str, drafts: &[Draft]) -> Result<usize, ConfigError> {
    let text = section.text(key)?.ok_or_else(|| section.missing(key))?;
    let names = Vec::from_iter(drafts.iter().map(|draft| draft.stream.name.as_str()));
    let found = look_up(section, &[text], "stream", &names);
    Ok(found
        .map_err(|error| error.with_ending("; a join reads streams, and the joins above it"))?[0])
}

/// Each field of the joining stream and its counterpart, in an order that no edit of names changes.
fn on(
    section: &mut Section,
    own: &Draft,
    other: &Other,
) -> Result<Vec<(Column, Column)>, ConfigError> {
    let (mut table, mut pairs) = (section.table("on")?, Vec::new());
    for name in table.keys() {
        let error = |message| table.key_error(&name, message);
        let ours = own.column_of(&name).ok_or_else(|| unknown(own, &name, error))?;
        if ours.level > 0 {
            return Err(in_array(own, &name, ours, error));
        }
        let text = table.text(&name)?.ok_or_else(|| table.missing(&name))?;
        let theirs = other.field(&text, &table)?;
        let is_id = |column: Column| matches!(column.ty, Type::String | Type::Uint | Type::Int);
        if ours.ty != theirs.ty && !(is_id(ours) && is_id(theirs)) {
            let (one, two) = (ours.ty, theirs.ty);
            let message =
                format!("`{name}` is a {one}, and never equals the {two} `{}`", text.value);
            return Err(table.text_error(&text, message).with_help("give them the same type"));
        }
        pairs.push((ours, theirs));
    }
    if pairs.is_empty() {
        let help = "pair each field of `stream` with one of `with`: `on = { auction = \"id\" }`";
        return Err(section.missing("on").with_help(help));
    }
    pairs.sort_by_key(|(ours, theirs)| {
        (own.definitions.column(ours), other.draft.definitions.column(theirs))
    });
    Ok(pairs)
}

/// Adds the taken fields to the join's stream.
fn take(
    section: &mut Section,
    draft: &mut Draft,
    other: &Other,
) -> Result<Vec<(Column, Column)>, ConfigError> {
    let mut named = Vec::new();
    if section.is_table("take") {
        let mut table = section.table("take")?;
        for name in table.keys() {
            values::check_name(&table, &name)?;
            named.push((name.clone(), table.text(&name)?.ok_or_else(|| table.missing(&name))?));
        }
    } else {
        let listed = section.texts("take")?.unwrap_or_default();
        named.extend(listed.into_iter().map(|text| (text.value.clone(), text)));
    }
    let mut taken = Vec::new();
    for (name, text) in named {
        let from = other.field(&text, section)?;
        if draft.column_of(&name).is_some() || name == MATCHED {
            let (old, new) = (&text.value, name.trim_start_matches('_'));
            return Err(section
                .text_error(&text, format!("the join's rows already have a field `{name}`"))
                .with_help(format!("give it a new name: `take = {{ their_{new} = \"{old}\" }}`")));
        }
        let meaning = format!("taken {}", other.draft.definitions.column(&from));
        taken.push((from, draft.add_column(&name, from.ty, &meaning)));
    }
    taken.sort_by_key(|(from, _)| other.draft.definitions.column(from));
    Ok(taken)
}

fn duration(section: &mut Section, key: &str) -> Result<Duration, ConfigError> {
    let duration = section.duration_or_default(key)?;
    if duration.is_zero() || duration > DURATION_MAX {
        return Err(section.error(key, format!("`{key}` is longer than zero, and at most 3650d")));
    }
    Ok(duration)
}

fn field(draft: &Draft, text: &Text, section: &Section) -> Result<Column, ConfigError> {
    let error = |message| section.text_error(text, message);
    draft.column_of(&text.value).ok_or_else(|| unknown(draft, &text.value, error))
}

fn unknown(draft: &Draft, name: &str, error: impl Fn(String) -> ConfigError) -> ConfigError {
    let names = draft.scope().fields.iter().map(|(name, _)| name.as_str());
    error(format!("unknown field `{name}` in the stream `{}`", draft.stream.name))
        .with_help(suggest(name, names))
}

fn in_array(
    draft: &Draft,
    name: &str,
    column: Column,
    error: impl Fn(String) -> ConfigError,
) -> ConfigError {
    let array = draft.level_name(column.level);
    error(format!("a key is of a whole record, and `{name}` is in each of `{array}`"))
        .with_help("use `[0]` in its path to take the first element's")
}
