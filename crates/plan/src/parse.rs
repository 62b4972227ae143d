//! Checks a config's tables in turn, and builds the plan from them.

mod absent;
mod accumulators;
mod candidates;
mod cells;
mod field;
mod function;
mod implied;
mod input;
mod keyed;
mod ledger;
mod lookup;
mod matched;
mod readers;
mod rollup;
mod server;
mod signing;
mod stream;
mod timing;
mod values;

use std::path::Path;

use crate::document::{self, suggest};
use crate::{ClusterConfig, Config, ConfigError, Plan, Section, SinkConfig, SourceConfig};
pub use lookup::{LoadLookup, LookupFile};

impl Config {
    /// Reads and checks a config. `path` is shown in errors, and its folder anchors relative paths.
    /// `env` looks up the variables that strings name as `${NAME}`. Lookups get no rows, so
    /// records need [`parse_with`](Self::parse_with).
    ///
    /// ```
    /// use std::path::Path;
    ///
    /// let text = r#"
    ///     [streams.clicks.fields]
    ///     site = "string"
    ///
    ///     [rollups.sites]
    ///     stream = "clicks"
    ///     keys = ["site"]
    /// "#;
    /// let parse = |text| bidtally_plan::Config::parse(text, Path::new("clicks.toml"), &|_| None);
    /// assert_eq!(parse(text).unwrap().plan.rollups[0].measures[0].name, "count");
    ///
    /// let misspelt = text.replace("\"string\"", "\"strng\"");
    /// let error = parse(&misspelt).unwrap_err();
    /// assert_eq!((error.line(), error.help()), (3, Some("did you mean `string`?")));
    /// ```
    pub fn parse(
        text: &str,
        path: &Path,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Config, ConfigError> {
        Self::parse_with(text, path, env, &mut |file| Ok(file.empty_table()))
    }

    /// As [`parse`](Self::parse), and has `load` give each lookup its rows.
    pub fn parse_with(
        text: &str,
        path: &Path,
        env: &dyn Fn(&str) -> Option<String>,
        load: &mut LoadLookup,
    ) -> Result<Config, ConfigError> {
        let mut root = document::read(text, path, env)?;
        root.allow_only_declared()?;

        let mut server_section = root.table("server")?;
        let (server, limits) = server::server(&mut server_section)?;
        let tokens = server::tokens(&mut root)?;

        let mut lookups = Vec::new();
        for (name, section) in named_tables(&mut root, "lookups")? {
            lookups.push(lookup::lookup(name, section, limits, load)?);
        }
        let functions = function::all(&mut root, &lookups)?;
        let (mut drafts, mut operators) = (Vec::new(), Vec::new());
        for (name, mut section) in named_tables(&mut root, "streams")? {
            let mut draft = stream::stream(name, &mut section, &lookups, &functions)?;
            operators.extend(keyed::dedup(&mut section, drafts.len(), &mut draft)?);
            drafts.push(draft);
        }
        if drafts.is_empty() {
            return Err(root.key_error("streams", "the config has no stream").with_help(
                "add `[streams.NAME.fields]`, with a line such as `site = \"string\"`",
            ));
        }
        let input_count = drafts.len();
        for (name, section) in named_tables(&mut root, "joins")? {
            if drafts.iter().any(|draft| draft.stream.name.eq_ignore_ascii_case(&name)) {
                let message = format!("a join makes a stream, and there is one named `{name}`");
                return Err(root.table("joins")?.key_error(&name, message));
            }
            operators.push(keyed::join(name, section, &mut drafts)?);
        }
        let (ledger, price_keys) = ledger::ledger(&mut root, &mut drafts)?;
        if let Some(ledger) = &ledger {
            keyed::fit_to_ledger(&mut root, ledger, &mut operators, &drafts)?;
        }
        // The joins and the ledger have added streams, whose rollups may use them too.
        drafts.iter_mut().for_each(|draft| draft.lookups.clone_from(&lookups));
        drafts.iter_mut().for_each(|draft| draft.functions.clone_from(&functions));
        let mut rollups = Vec::new();
        for (name, section) in named_tables(&mut root, "rollups")? {
            rollups.push(rollup::rollup(name, section, &mut drafts, ledger.as_ref())?);
        }

        let (streams, definitions): (_, Vec<_>) =
            drafts.into_iter().map(|draft| (draft.stream, draft.definitions)).unzip();
        let stored_text = root.stored_text(limits);
        let mut plan =
            Plan { limits, streams, operators, rollups, lookups, ledger, input_count, stored_text };
        let mut sinks = Vec::new();
        for (name, section) in named_tables(&mut root, "sinks")? {
            sinks.push(sink(name, section, &plan)?);
        }
        note_row_sinks(&mut plan, &sinks);
        implied::add_all(&mut plan);
        readers::mark_all(&mut plan);
        cells::choose_all(&mut plan, &definitions);
        plan.streams.iter_mut().for_each(candidates::add_all);
        if tokens.is_empty() {
            server::refuse_exposure(&server_section, &server, plan.input_streams())?;
        }
        let signing = signing::all(&mut root, &plan)?;
        let mut sources = Vec::new();
        for (name, section) in named_tables(&mut root, "sources")? {
            sources.push(source(name, section, &plan)?);
        }
        let cluster = root.contains("cluster").then(|| ClusterConfig::read(root.table("cluster")?));
        let cluster = cluster.transpose()?;
        Ok(Config { server, tokens, signing, price_keys, plan, sinks, sources, cluster })
    }
}

impl Plan {
    /// Reads [`Plan::stored_text`] back, to the same indexes and ids. Lookups get no rows.
    pub fn from_stored(text: &str) -> Result<Plan, ConfigError> {
        Self::from_stored_with(text, &mut |file| Ok(file.empty_table()))
    }

    /// As [`from_stored`](Self::from_stored), and has `load` give each lookup its rows.
    pub fn from_stored_with(text: &str, load: &mut LoadLookup) -> Result<Plan, ConfigError> {
        Ok(Config::parse_with(text, Path::new("stored plan"), &|_| None, load)?.plan)
    }
}

/// The tables `[group.NAME]`, whose names become folder names and parts of URLs.
fn named_tables(root: &mut Section, group: &str) -> Result<Vec<(String, Section)>, ConfigError> {
    const NAME_BYTES_MAX: usize = 128;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let mut section = root.table(group)?;
    let mut tables: Vec<(String, Section)> = Vec::new();
    for name in section.keys() {
        values::check_name(&section, &name)?;
        if !name.chars().all(is_allowed) {
            return Err(section
                .key_error(&name, "a name here has only ASCII letters, digits, `_` and `-`")
                .with_help(format!("try `{}`", name.replace(|c| !is_allowed(c), "_"))));
        }
        if name.len() > NAME_BYTES_MAX {
            let message = format!("a name may have at most {NAME_BYTES_MAX} characters");
            return Err(section.key_error(&name, message));
        }
        if let Some((twin, _)) = tables.iter().find(|(other, _)| other.eq_ignore_ascii_case(&name))
        {
            return Err(section
                .key_error(&name, format!("`{name}` and `{twin}` differ only by case"))
                .with_help("rename one: some file systems cannot tell them apart"));
        }
        if !section.is_table(&name) {
            return Err(section
                .key_error(&name, format!("each of the {group} needs a name of its own"))
                .with_help(format!("put `{name}` under a header such as `[{group}.NAME]`")));
        }
        let table = section.table(&name)?;
        tables.push((name, table));
    }
    Ok(tables)
}

fn sink(name: String, mut settings: Section, plan: &Plan) -> Result<SinkConfig, ConfigError> {
    let known = &plan.rollups;
    let events = settings.bool_or_default("events")?;
    if events && plan.ledger.is_none() {
        return Err(settings.error("events", "`events = true` needs a `[ledger]` to book them"));
    }
    let rollups = match settings.texts("rollups")? {
        None => (0..known.len()).collect(),
        Some(listed) => {
            let names: Vec<_> = known.iter().map(|rollup| rollup.name.as_str()).collect();
            look_up(&settings, &listed, "rollup", &names)?
        }
    };
    let listed = settings.texts("streams")?.unwrap_or_default();
    let names = Vec::from_iter(plan.streams.iter().map(|stream| stream.name.as_str()));
    let streams = look_up(&settings, &listed, "stream", &names)?;
    if let Some((text, _)) =
        listed.iter().zip(&streams).find(|it| plan.operator_of(*it.1).is_none())
    {
        let message = "a sink gets each row only of a join, or of a stream that has `dedup`";
        return Err(settings.text_error(text, message).with_help(match text.value.as_str() {
            "ledger" => "write `events = true` for the ledger's rows",
            _ => "give the stream a `dedup`, with the fields that tell its records apart",
        }));
    }
    Ok(SinkConfig { name, rollups, events, streams, settings })
}

/// Sinks decide which fields a record carries, so the stored plan lists what they get.
fn note_row_sinks(plan: &mut Plan, sinks: &[SinkConfig]) {
    for &stream in sinks.iter().flat_map(|sink| &sink.streams) {
        plan.streams[stream].has_row_sinks = true;
    }
    let names =
        plan.streams.iter().filter(|it| it.has_row_sinks).map(|it| document::quote(&it.name));
    let names = Vec::from_iter(names).join(", ");
    if !names.is_empty() {
        plan.stored_text += &format!("\n[sinks.rows]\nstreams = [{names}]\n");
    }
}

fn source(name: String, mut settings: Section, plan: &Plan) -> Result<SourceConfig, ConfigError> {
    let wanted = settings.required_string("stream")?;
    let names = || plan.input_streams().iter().map(|stream| stream.name.as_str());
    let stream = names().position(|known| known == wanted).ok_or_else(|| {
        let error = settings.error("stream", format!("unknown stream `{wanted}`"));
        error.with_help(suggest(&wanted, names()))
    })?;
    Ok(SourceConfig { name, stream, settings })
}

/// The index in `names` of each listed name. `what` names their kind in errors.
fn look_up(
    section: &Section,
    listed: &[document::Text],
    what: &str,
    names: &[&str],
) -> Result<Vec<usize>, ConfigError> {
    let mut indexes = Vec::new();
    for text in listed {
        let name = text.value.as_str();
        let index = names.iter().position(|known| *known == name).ok_or_else(|| {
            section
                .text_error(text, format!("unknown {what} `{name}`"))
                .with_help(suggest(name, names.iter().copied()))
        })?;
        if indexes.contains(&index) {
            return Err(section.text_error(text, format!("the {what} `{name}` is listed twice")));
        }
        indexes.push(index);
    }
    Ok(indexes)
}

#[cfg(test)]
mod tests;
