//! `[rollups.NAME]`: its streams and its output columns.

use super::accumulators::Accumulators;
use super::input::{self, Request};
use super::stream::Draft;
use super::timing::{keep, open_for, retain, windows};
use super::{absent, look_up, values};
use crate::document::Text;
use crate::identity::{rollup_id, window_facets};
use crate::{ConfigError, FieldPath, Ledger, Meaning, Rollup, Section, Step};

const WINDOW_COLUMN: &str = "window_start";

pub(super) fn rollup(
    name: String,
    mut section: Section,
    drafts: &mut [Draft],
    ledger: Option<&Ledger>,
) -> Result<Rollup, ConfigError> {
    section.allow_only_declared()?;
    let streams = streams(&mut section, drafts)?;
    let keys = keys(&mut section)?;
    let measures = measures(&mut section, &keys)?;
    let has_several_streams = streams.len() > 1;
    let request =
        Request { each: array_path(&mut section, "each")?, keys, measures, has_several_streams };

    let named = absent::named_fields(&mut section, &streams, drafts)?;
    let mut bound = Vec::new();
    for &stream in &streams {
        let next = drafts[stream]
            .with_absent(&named, |draft| input::bind(&request, &mut section, stream, draft))?;
        if let Some(first) = bound.first() {
            input::check_agreement(&request, &mut section, first, &next, drafts)?;
        }
        bound.push(next);
    }
    let (keys, compiled) = (bound[0].keys.clone(), std::mem::take(&mut bound[0].measures));
    let facets: Vec<_> = bound.iter().flat_map(|bound| bound.facets.clone()).collect();
    let (mut inputs, meanings): (Vec<_>, _) =
        bound.into_iter().map(|bound| (bound.input, bound.meaning)).unzip();
    let accumulators = Accumulators::assign(&compiled, &mut inputs);

    let windows = windows(&mut section)?;
    let keep = keep(&mut section, &streams, drafts, ledger)?;
    let measure_names = request.measures.iter().map(|(name, _)| name.as_str());
    let measures = accumulators.measures(&compiled, measure_names.clone());
    Ok(Rollup {
        id: rollup_id(&name, &windows, &keys, measure_names, meanings, &accumulators.meaning()),
        meaning: Meaning([window_facets(&windows), facets].concat()),
        name,
        keys,
        measures,
        accumulators: accumulators.list,
        formula_layout: compiled.layout,
        windows,
        delay: section.duration_or_default("delay")?,
        revise_every: section.duration_or_default("revise_every")?,
        keep,
        retain: retain(&mut section, keep, &streams, drafts, ledger)?,
        open_for: open_for(&streams, keep, drafts, ledger),
        inputs,
        functions: drafts[streams[0]].functions.clone(),
    })
}

/// At least one index into `drafts`.
fn streams(section: &mut Section, drafts: &[Draft]) -> Result<Vec<usize>, ConfigError> {
    let names: Vec<_> = drafts.iter().map(|draft| draft.stream.name.as_str()).collect();
    let listed = section.text_or_texts("stream")?.unwrap_or_default();
    if listed.is_empty() {
        return Err(section
            .error("stream", format!("`{}` needs a stream", section.name()))
            .with_help(format!("write `stream = \"{}\"`", names.first().unwrap_or(&"NAME"))));
    }
    look_up(section, &listed, "stream", &names)
}

fn keys(section: &mut Section) -> Result<Vec<Text>, ConfigError> {
    let keys = section.texts("keys")?.ok_or_else(|| {
        section.missing("keys").with_help("list fields, or write `keys = []` for one row a window")
    })?;
    if let Some(extra) = keys.get(Rollup::KEYS_MAX) {
        let message = format!("a rollup may have at most {} keys", Rollup::KEYS_MAX);
        return Err(section.text_error(extra, message));
    }
    for (index, key) in keys.iter().enumerate() {
        if key.value == WINDOW_COLUMN {
            return Err(section
                .text_error(key, format!("`{WINDOW_COLUMN}` is always the first output column"))
                .with_help("remove it, or give the field another name"));
        }
        if keys[..index].iter().any(|earlier| earlier.value == key.value) {
            return Err(section.text_error(key, format!("the key `{}` is listed twice", key.value)));
        }
    }
    Ok(keys)
}

/// Each measure's name and SQL.
fn measures(section: &mut Section, keys: &[Text]) -> Result<Vec<(String, String)>, ConfigError> {
    let key_named = |name: &str| keys.iter().find(|key| key.value == name);
    if !section.contains("measures") {
        return match key_named("count") {
            None => Ok(vec![("count".into(), "count(*)".into())]),
            Some(key) => Err(section
                .text_error(key, "the key `count` has the name of the default measure")
                .with_help("add `measures = { events = \"count(*)\" }`")),
        };
    }
    const EXAMPLE: &str = "write `measures = { total = \"count(*)\" }`, or leave it out";
    let mut table = section.table("measures").map_err(|error| error.with_help(EXAMPLE))?;
    let mut measures = Vec::new();
    for name in table.keys() {
        values::check_name(&table, &name)?;
        if name == WINDOW_COLUMN || key_named(&name).is_some() {
            return Err(table
                .key_error(&name, format!("the output already has a column `{name}`"))
                .with_help("give the measure another name"));
        }
        if measures.len() == Rollup::MEASURES_MAX {
            let message = format!("a rollup may have at most {} measures", Rollup::MEASURES_MAX);
            return Err(table.key_error(&name, message));
        }
        let sql = table.required_string(&name)?;
        measures.push((name, sql));
    }
    if measures.is_empty() {
        return Err(section.error("measures", "`measures` is empty").with_help(EXAMPLE));
    }
    Ok(measures)
}

/// The steps of `each` or `per`, which are none if it is left out.
pub(super) fn array_path(section: &mut Section, key: &str) -> Result<Vec<Step>, ConfigError> {
    let Some(written) = section.string(key)? else { return Ok(Vec::new()) };
    let path = FieldPath::parse_json(&written).map_err(|cause| {
        section
            .error(key, format!("invalid path: {cause}"))
            .with_help(format!("`{key}` looks like \"Bids[]\" or \"seatbid[].bid[]\""))
    })?;
    if path.parameter.is_some() || path.steps.last() != Some(&Step::Each) {
        let mut steps = path.steps;
        steps.pop_if(|last| !matches!(last, Step::Member(_)));
        steps.push(Step::Each);
        return Err(section
            .error(key, format!("`{key}` names an array's elements, so it ends in `[]`"))
            .with_help(format!("did you mean `{}`?", crate::path::spell(&steps))));
    }
    Ok(path.steps)
}
