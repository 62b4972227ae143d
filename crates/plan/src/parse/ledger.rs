//! `[ledger]`: its streams and terms, its price keys, and the stream that it makes.

use std::collections::BTreeMap;
use std::time::Duration;

use bidtally_expr::{Decimal, Type, parse_decimal};

use super::look_up;
use super::stream::{Draft, given_field};
use crate::{ConfigError, Field, Ledger, PriceKey, Section, Terms, decode_base64};

const NAME: &str = "ledger";
const ID_TYPES: &[Type] = &[Type::String, Type::Uint, Type::Int];
/// The fields that it reads: each name, its types, and whether a stream must declare it.
const READ: [(&str, &[Type], bool); 9] = [
    ("type", &[Type::String], true),
    ("campaign", ID_TYPES, true),
    ("auction", ID_TYPES, false),
    ("exchange", ID_TYPES, false),
    ("device", ID_TYPES, false),
    ("price", &[Type::String, Type::Decimal, Type::Uint, Type::Int], false),
    ("currency", &[Type::String], false),
    ("event_id", ID_TYPES, false),
    ("name", ID_TYPES, false),
];
const ADDED: [(&str, Type); 4] = [
    ("account", Type::String),
    ("media_cost", Type::Decimal),
    ("spend", Type::Decimal),
    ("booked_at", Type::Time),
];
const RATE_MAX: Decimal = Decimal(1_000_000 * Decimal::SCALE);
const CPM_MAX: Decimal = Decimal(1_000_000_000 * Decimal::SCALE);
const DURATION_MAX: Duration = Duration::from_hours(24 * 3650);
/// Each is tried in turn on a price that none has signed.
const PRICE_KEYS_PER_EXCHANGE_MAX: usize = 8;

/// Whether the ledger reads a stream's field of this name.
pub(super) fn reads(name: &str) -> bool {
    READ.iter().any(|(read, ..)| *read == name) || Ledger::MONEY_FIELDS.contains(&name)
}

/// Adds the stream `ledger` to `drafts`, after all others.
pub(super) fn ledger(
    root: &mut Section,
    drafts: &mut Vec<Draft>,
) -> Result<(Option<Ledger>, Vec<PriceKey>), ConfigError> {
    if !root.contains(NAME) {
        return Ok((None, Vec::new()));
    }
    let mut section = root.table(NAME)?;
    section.allow_only_declared()?;
    if let Some(twin) = drafts.iter().find(|draft| draft.stream.name.eq_ignore_ascii_case(NAME)) {
        let groups = root.table(if twin.joined_from.is_some() { "joins" } else { "streams" })?;
        let message = "`[ledger]` makes the stream `ledger` itself";
        return Err(groups.key_error(&twin.stream.name, message).with_help("rename this stream"));
    }
    let names: Vec<_> = drafts.iter().map(|draft| draft.stream.name.as_str()).collect();
    let listed = section.text_or_texts("streams")?.unwrap_or_default();
    if listed.is_empty() {
        let help = format!("write `streams = [\"{}\"]`", names[0]);
        return Err(section.error("streams", "the ledger needs a stream").with_help(help));
    }
    let streams = look_up(&section, &listed, "stream", &names)?;
    for &index in &streams {
        let (stream, first) = (&drafts[index].stream, root_of(drafts, index));
        let mut table = root.table("streams")?.table(&drafts[first].stream.name)?;
        if first == index && table.contains("dedup") {
            return Err(table
                .key_error(
                    "dedup",
                    format!("the ledger reads `{}`, and finds repeats itself", stream.name),
                )
                .with_help("remove `dedup`, and count the stream `ledger`, which has no repeats"));
        }
        let checked = check_fields(&stream.fields, &mut table);
        checked.map_err(|error| match first == index {
            true => error,
            false => error.with_ending(&format!(" in the join `{}`", stream.name)),
        })?;
        if stream.time.is_some_and(|time| stream.fields[time].column.level > 0) {
            let message = "a record is one ledger event, so its time cannot lie in an array";
            return Err(table.error("time", message).with_help("use `[0]` in its path"));
        }
        // The ledger takes events of any age, so its streams' own rollups must too.
        for other in 0..drafts.len() {
            if root_of(drafts, other) == first {
                drafts[other].stream.keep = None;
            }
        }
    }

    let (terms, price_keys) = (terms(&mut section)?, price_keys(&mut section)?);
    drafts.push(booked_stream(streams.iter().map(|&index| &drafts[index])));
    Ok((Some(Ledger { streams, stream: drafts.len() - 1, terms }), price_keys))
}

/// The stream that takes input, and whose records become the rows of this one.
fn root_of(drafts: &[Draft], stream: usize) -> usize {
    let from = drafts[stream].joined_from.as_ref();
    let source = drafts.iter().position(|draft| Some(&draft.stream.name) == from);
    source.map_or(stream, |source| root_of(drafts, source))
}

fn check_fields(fields: &[Field], stream: &mut Section) -> Result<(), ConfigError> {
    if stream.contains("keep") && stream.string("keep")?.as_deref() != Some("forever") {
        return Err(stream
            .error("keep", "the ledger's streams have no `keep`")
            .with_help("remove it: the ledger takes events for as long as its `dedup_for`"));
    }
    let table = stream.table("fields")?;
    let find = |name: &str| fields.iter().find(|field| field.name == name);
    for (name, types, is_needed) in READ {
        let Some(field) = find(name) else {
            if !is_needed {
                continue;
            }
            return Err(stream
                .key_error(
                    "fields",
                    format!("the ledger reads the field `{name}`, which is missing"),
                )
                .with_help(format!(
                    "add `{name} = \"string\"`, with a `path` or `expr` if need be"
                )));
        };
        if field.column.level > 0 {
            let message =
                format!("a record is one ledger event, so `{name}` cannot lie in an array");
            return Err(table.key_error(name, message).with_help("use `[0]` in its path"));
        }
        if !types.contains(&field.column.ty) {
            let message = format!("the ledger cannot read `{name}` as a {}", field.column.ty);
            return Err(table.error(name, message).with_help("declare it as a `string`"));
        }
    }
    match ADDED.iter().find(|(name, _)| find(name).is_some()) {
        None => Ok(()),
        Some((name, _)) => Err(table
            .key_error(name, format!("the ledger adds the field `{name}` to its rows"))
            .with_help(format!("give this one another name, with `path = \"{name}\"`"))),
    }
}

/// Has every field outside arrays that the streams agree on. `campaign` is always text.
fn booked_stream<'a>(sources: impl Iterator<Item = &'a Draft>) -> Draft {
    let fields = sources.flat_map(|source| &source.stream.fields);
    let fields = fields.filter(|field| field.column.level == 0).map(|field| {
        let ty = if field.name == "campaign" { Type::String } else { field.column.ty };
        (field.name.as_str(), ty)
    });
    let fields: Vec<_> = fields.chain(ADDED).collect();
    let mut draft = Draft::internal(NAME);
    for (index, &(name, ty)) in fields.iter().enumerate() {
        let is_disputed = fields.iter().any(|other| other.0 == name && other.1 != ty);
        if is_disputed || fields[..index].contains(&(name, ty)) {
            continue;
        }
        let field = given_field(name, draft.stream.layout.add_column(0, ty));
        draft.add_field(field);
    }
    draft
}

fn terms(section: &mut Section) -> Result<Terms, ConfigError> {
    let mut terms = Terms::default();
    let code = section.string_or_default("currency")?;
    terms.currency = currency(&code).map_err(|message| section.error("currency", message))?;
    terms.rates = rates(&mut section.table("rates")?, &terms.currency)?;
    if let Some(text) = section.string("max_cpm")? {
        let max = parse_decimal(text.as_bytes()).filter(|max| max.0 > 0 && *max <= CPM_MAX);
        let cause = "`max_cpm` is a decimal in quotes, above 0 and at most 1000000000";
        terms.max_cpm = Some(max.ok_or_else(|| section.error("max_cpm", cause))?);
    }
    for (key, duration) in [
        ("dedup_for", &mut terms.dedup_for),
        ("click_window", &mut terms.click_window),
        ("view_window", &mut terms.view_window),
        ("action_window", &mut terms.action_window),
        ("hold_for", &mut terms.hold_for),
        ("billing_wait", &mut terms.billing_wait),
        ("bids_for", &mut terms.bids_for),
    ] {
        *duration = section.duration_or_default(key)?;
        if *duration > DURATION_MAX {
            return Err(section.error(key, format!("`{key}` is at most 3650d")));
        }
        if duration.is_zero() && !key.ends_with("_window") {
            return Err(section.error(key, format!("`{key}` must be longer than zero")));
        }
    }
    Ok(terms)
}

fn currency(code: &str) -> Result<String, &'static str> {
    let is_code = code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_alphabetic());
    is_code.then(|| code.to_ascii_uppercase()).ok_or("a currency is three letters, such as `USD`")
}

fn rates(table: &mut Section, own: &str) -> Result<BTreeMap<String, Decimal>, ConfigError> {
    let mut rates = BTreeMap::new();
    for key in table.keys() {
        let code = currency(&key).map_err(|message| table.key_error(&key, message))?;
        let help =
            format!("write {own} per unit as a decimal in quotes, such as `{key} = \"1.10\"`");
        let text = table.required_string(&key).map_err(|error| error.with_help(help.clone()))?;
        let rate = parse_decimal(text.as_bytes()).filter(|rate| rate.0 > 0 && *rate <= RATE_MAX);
        let out_of_range = || table.error(&key, "a rate is above 0, and at most 1000000");
        let rate = rate.ok_or_else(|| out_of_range().with_help(help))?;
        if code == own && rate.0 != Decimal::SCALE {
            return Err(table.error(&key, format!("{own} is the ledger's own currency")));
        }
        if rates.insert(code, rate).is_some() {
            return Err(table.key_error(&key, "this currency is listed twice"));
        }
    }
    Ok(rates)
}

fn price_keys(section: &mut Section) -> Result<Vec<PriceKey>, ConfigError> {
    let mut keys: Vec<PriceKey> = Vec::new();
    for mut table in section.tables("price_keys")? {
        table.allow_only_declared()?;
        let exchange = table.required_string("exchange")?;
        let earlier = keys.iter().filter(|key| key.exchange == exchange).count();
        if earlier == PRICE_KEYS_PER_EXCHANGE_MAX {
            return Err(table.key_error(
                "exchange",
                format!("an exchange has at most {earlier} pairs of keys"),
            ));
        }
        let mut read = |key| {
            let text = table.required_string(key)?;
            let bytes = decode_base64(text.trim(), &mut [0; 64]).map(<[u8]>::to_vec);
            let wrong =
                || table.error(key, "expected 32 bytes in base64, as the exchange gives them");
            bytes.filter(|bytes| bytes.len() == 32).ok_or_else(wrong)
        };
        let (encryption, integrity) = (read("encryption_key")?, read("integrity_key")?);
        keys.push(PriceKey { exchange, encryption, integrity });
    }
    Ok(keys)
}
