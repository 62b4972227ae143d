//! `[signing.STREAM]`: the keys and parameters of a stream that demands signed URLs.

use super::{look_up, named_tables};
use crate::document::suggest;
use crate::{ConfigError, Field, FieldSource, Ledger, Plan, Secret, Section, Signing, Stream};

/// Each is tried in turn on a URL that none has signed.
const KEYS_MAX: usize = 8;
/// Whoever sees one signed URL can try guesses at the key offline.
const KEY_BYTES_MIN: usize = 16;

pub(super) fn all(root: &mut Section, plan: &Plan) -> Result<Vec<Signing>, ConfigError> {
    let streams = plan.input_streams();
    let group = root.table("signing")?;
    let mut all = Vec::new();
    for (name, mut section) in named_tables(root, "signing")? {
        let Some(stream) = streams.iter().position(|stream| stream.name == name) else {
            let help = suggest(&name, streams.iter().map(|stream| stream.name.as_str()));
            return Err(group.key_error(&name, format!("unknown stream `{name}`")).with_help(help));
        };
        if !streams[stream].public {
            return Err(group
                .key_error(
                    &name,
                    format!("signed URLs are for public streams, and `{name}` is not"),
                )
                .with_help(format!("set `public = true` in `[streams.{name}]`")));
        }
        section.allow_only_declared()?;
        let (keys, params) = (keys(&mut section)?, params(&mut section, &streams[stream])?);
        let is_booked = plan.ledger.as_ref().is_some_and(|it| it.streams.contains(&stream));
        let own = &streams[stream];
        let unsigned = |fields: Vec<&Field>| {
            let mut found = parameters_behind(own, &fields);
            found.retain(|parameter| is_booked && !params.contains(parameter));
            found
        };
        // These say what is billed and to whom, and the time in which day and attribution window.
        let names = Ledger::MONEY_FIELDS.into_iter().chain(["type", "campaign"]);
        let fields = names.filter(|&name| name != "price").flat_map(|name| own.ledger_fields(name));
        let forbidden = unsigned(fields.chain(own.time.map(|time| &own.fields[time])).collect());
        let open_prices = unsigned(own.ledger_fields("price").collect());
        all.push(Signing { stream, keys, params, forbidden, open_prices });
    }
    Ok(all)
}

/// The query parameters that these fields are read or computed from.
fn parameters_behind(stream: &Stream, fields: &[&Field]) -> Vec<String> {
    let mut columns: Vec<_> = fields.iter().map(|field| field.column).collect();
    let mut parameters = Vec::new();
    // A field is computed only from earlier ones.
    for field in stream.fields.iter().rev() {
        match &field.source {
            _ if !columns.contains(&field.column) => {}
            FieldSource::Path(path) => parameters.push(path.text.clone()),
            FieldSource::FirstOf { paths, .. } => {
                parameters.extend(paths.iter().map(|path| path.text.clone()));
            }
            FieldSource::Expr(expr) => columns.extend(expr.columns()),
        }
    }
    parameters
}

fn keys(section: &mut Section) -> Result<Vec<Secret>, ConfigError> {
    let keys = section.texts("keys")?.ok_or_else(|| section.missing("keys"))?;
    if !(1..=KEYS_MAX).contains(&keys.len()) {
        return Err(section.error("keys", format!("`keys` takes from 1 to {KEYS_MAX} keys")));
    }
    if let Some(short) = keys.iter().find(|key| key.value.len() < KEY_BYTES_MIN) {
        return Err(section
            .text_error(short, format!("a signing key needs at least {KEY_BYTES_MIN} bytes"))
            .with_help("make one with `openssl rand -hex 32`"));
    }
    Ok(keys.into_iter().map(|key| Secret::new(key.value)).collect())
}

/// A misspelt name would leave the real parameter open to forgery, so a field must read each.
fn params(section: &mut Section, stream: &Stream) -> Result<Vec<String>, ConfigError> {
    let listed = section.texts("params")?.ok_or_else(|| section.missing("params"))?;
    if listed.is_empty() {
        return Err(section
            .error("params", "`params` is empty, so a signature would cover no value")
            .with_help("list the query parameters that nobody may change"));
    }
    let paths = stream.fields.iter().filter_map(|field| match &field.source {
        FieldSource::Path(path) => Some(path.text.as_str()),
        _ => None,
    });
    let spellings: Vec<_> = paths.flat_map(|path| [path.into(), path.replace("[]", "")]).collect();
    let known: Vec<_> = spellings.iter().map(String::as_str).collect();
    look_up(section, &listed, "parameter", &known)?;
    Ok(listed.into_iter().map(|text| text.value).collect())
}
