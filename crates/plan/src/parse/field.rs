//! `[streams.NAME.fields]`: each field's type, and its path or expression.

use bidtally_expr::{Expr, TimeFormat, Type, nearest};
use jiff::tz::TimeZone;

use super::matched::{self, Owner, picks_element};
use super::stream::Draft;
use super::{candidates, values};
use crate::document::suggest;
use crate::{ConfigError, Field, FieldPath, FieldSource, Format, OnError, Section, Stream};

/// Each type, and the names from other systems that it is suggested for.
const TYPES: [(Type, &[&str]); 6] = [
    (Type::Uint, &["u32", "u64", "uint32", "uint64", "unsigned"]),
    (Type::Int, &["i32", "i64", "int32", "int64", "integer", "bigint", "long"]),
    (Type::Decimal, &["f32", "f64", "float", "double", "number", "numeric", "money"]),
    (Type::String, &["str", "text", "varchar"]),
    (Type::Bool, &["boolean"]),
    (Type::Time, &["date", "datetime", "timestamp"]),
];

pub(super) fn add_all(fields: &mut Section, draft: &mut Draft) -> Result<(), ConfigError> {
    for name in fields.keys() {
        values::check_name(fields, &name)?;
        let field = if fields.is_table(&name) {
            long_form(name, fields, draft)?
        } else {
            short_form(name, fields, draft)?
        };
        draft.add_field(field);
    }
    Ok(())
}

/// `name = "type"`.
fn short_form(name: String, fields: &mut Section, draft: &mut Draft) -> Result<Field, ConfigError> {
    let ty = field_type(fields, &name)?;
    if picks_element(&name, draft) {
        return Err(fields
            .key_error(&name, "a path that picks an element needs a field name of its own")
            .with_help(format!("write `NAME = {{ type = \"{ty}\", path = {name:?} }}`")));
    }
    let path = path(&name, &draft.stream, |message| fields.key_error(&name, message))?;
    let level = draft.level_of(&path.steps);
    let time_format = implied_time_format(&draft.stream, &path).unwrap_or_default();
    Ok(Field {
        name,
        column: draft.stream.layout.add_column(level, ty),
        required: false,
        on_error: draft.default_on_error(level),
        is_price: false,
        time_format,
        source: FieldSource::Path(path),
        is_implied: false,
        candidate: None,
    })
}

/// `name = { type = "...", ... }`.
fn long_form(name: String, fields: &mut Section, draft: &mut Draft) -> Result<Field, ConfigError> {
    let mut section = fields.table(&name)?;
    section.allow_only_declared().map_err(|error| {
        // TOML reads `site.domain = "string"` as a table.
        let keys = section.keys();
        if keys.iter().any(|key| nearest(key, section.declared_names()).is_some()) {
            return error;
        }
        let inner = keys.first().map_or("", String::as_str);
        let example = format!("{inner} = {{ type = \"...\", path = \"{name}.{inner}\" }}");
        error.with_help(format!("to read inside an object, write `{example}`"))
    })?;
    let ty = field_type(&mut section, "type")?;
    let mut time_format = time_format(&mut section, ty)?;
    let per = per(&mut section, draft)?;
    let source = match (section.string("expr")?, section.text_or_texts("path")?) {
        (Some(_), Some(_)) => {
            return Err(section
                .key_error("expr", "a field has a `path` or an `expr`, not both")
                .with_help("read the path into one field, and compute another from it"));
        }
        (Some(_), None) if section.bool_or_default("exists")? => {
            return Err(section
                .key_error("exists", "`exists` is about a `path`, and this field has an `expr`")
                .with_help("end the expression with `IS NOT NULL`"));
        }
        (Some(sql), None) => {
            let later: Vec<_> = fields.keys().into_iter().skip_while(|key| *key != name).collect();
            let expr = expression(&sql, per, &section, draft, &later)?.cast(ty, &time_format);
            FieldSource::Expr(expr.map_err(|error| values::sql_error(&section, "expr", error))?)
        }
        (None, Some(listed)) if listed.iter().any(|it| picks_element(&it.value, draft)) => {
            let (on_error, exists) =
                (on_error(&mut section)?, candidates::exists(ty, &mut section)?);
            let owner = Owner { name: &name, ty, time_format: &time_format, on_error, exists };
            let expr = matched::expr(listed.iter().map(|it| it.value.as_str()), &owner, draft);
            FieldSource::Expr(expr.map_err(|error| values::sql_error(&section, "path", error))?)
        }
        (None, Some(listed)) => {
            let paths = listed.iter().map(|written| {
                path(&written.value, &draft.stream, |text| section.text_error(written, text))
            });
            candidates::source(paths.collect::<Result<_, _>>()?, ty, &mut section)?
        }
        (None, None) => {
            let path = path(&name, &draft.stream, |text| fields.key_error(&name, text))?;
            candidates::source(vec![path], ty, &mut section)?
        }
    };
    if let FieldSource::Path(path) = &source
        && !section.contains("format")
    {
        time_format = implied_time_format(&draft.stream, path).unwrap_or(time_format);
    }
    let level = match &source {
        FieldSource::Path(path) => draft.level_of(&path.steps),
        FieldSource::FirstOf { paths, .. } => candidates::level(paths, &section, draft)?,
        FieldSource::Expr(expr) => expr.level(),
    };
    let on_error = match on_error(&mut section)? {
        Some(OnError::Skip) if level == 0 => {
            return Err(section
                .error("on_error", format!("`skip` drops an element, but `{name}` is in no array"))
                .with_help("write \"null\" to keep the record, or \"reject\""));
        }
        Some(on_error) => on_error,
        None => draft.default_on_error(level),
    };
    Ok(Field {
        name,
        column: draft.stream.layout.add_column(level, ty),
        required: section.bool_or_default("required")?,
        on_error,
        is_price: false,
        time_format,
        source,
        is_implied: false,
        candidate: None,
    })
}

pub(super) fn on_error(section: &mut Section) -> Result<Option<OnError>, ConfigError> {
    let choices = [("reject", OnError::Reject), ("null", OnError::Null), ("skip", OnError::Skip)];
    section.choice("on_error", &choices)
}

pub(super) fn field_type(section: &mut Section, key: &str) -> Result<Type, ConfigError> {
    let text = section.text(key)?.ok_or_else(|| section.missing(key))?;
    section.choose(&text, "type", &TYPES.map(|(ty, _)| (ty.name(), ty))).map_err(|error| {
        let written = text.value.to_ascii_lowercase();
        match TYPES.iter().find(|(_, others)| others.contains(&written.as_str())) {
            Some((ty, _)) => error.with_help(format!("did you mean `{ty}`?")),
            None => error,
        }
    })
}

fn time_format(section: &mut Section, ty: Type) -> Result<TimeFormat, ConfigError> {
    let time_key = ["format", "timezone"].into_iter().find(|key| section.contains(key));
    if let Some(key) = time_key.filter(|_| ty != Type::Time) {
        return Err(section
            .key_error(key, format!("`{key}` is only for times, and this field's type is {ty}"))
            .with_help("set `type = \"time\"`, or remove it"));
    }
    let pattern = section.string("format")?;
    TimeFormat::new(pattern.as_deref(), values::time_zone(section)?).map_err(|message| {
        section.error("format", message).with_help("a pattern looks like \"%Y-%m-%d %H:%M:%S\"")
    })
}

/// nginx's `$time_local` is its one time that the default format does not read.
pub(super) fn implied_time_format(stream: &Stream, path: &FieldPath) -> Option<TimeFormat> {
    let is_local = path.text.eq_ignore_ascii_case("time_local") && path.parameter.is_none();
    (stream.format == Format::AccessLog && is_local).then(|| {
        TimeFormat::new(Some("%d/%b/%Y:%H:%M:%S %z"), TimeZone::UTC).expect("the pattern is valid")
    })
}

/// The level that `per` names, if the field has one.
fn per(section: &mut Section, draft: &mut Draft) -> Result<Option<usize>, ConfigError> {
    if !section.contains("per") {
        return Ok(None);
    }
    if !section.contains("expr") {
        return Err(section.key_error("per", "`per` is only for a field that has an `expr`"));
    }
    if draft.stream.format != Format::Json {
        let format = draft.stream.format.describe();
        return Err(section.key_error("per", format!("this is {format}, which has no arrays")));
    }
    Ok(Some(draft.level_of(&super::rollup::array_path(section, "per")?)))
}

/// Compiles over the fields so far. `later` names the rest, this one included.
fn expression(
    sql: &str,
    per: Option<usize>,
    section: &Section,
    draft: &Draft,
    later: &[String],
) -> Result<Expr, ConfigError> {
    let (scope, path) = (draft.scope(), draft.level_name(per.unwrap_or(0)));
    let compiled = match draft.has_record {
        true => Expr::compile_field(sql, &scope, per.map(|level| (level, path.as_str()))),
        false => Expr::compile_without_record(sql, &scope),
    };
    compiled.map_err(|mut error| {
        let is_named = |name: &&String| error.message.contains(&format!("field `{name}`"));
        if let Some(name) = later.iter().find(is_named) {
            error.help =
                Some(format!("an `expr` sees only earlier fields, and `{name}` is not one"));
        }
        values::sql_error(section, "expr", error)
    })
}

fn path(
    written: &str,
    stream: &Stream,
    error: impl Fn(String) -> ConfigError,
) -> Result<FieldPath, ConfigError> {
    let (parsed, help) = match stream.format {
        Format::Json => (
            FieldPath::parse_json(written),
            "paths look like `a.b`, `a[0]`, `a[].b`, `a[\"x.y\"]` or `url?price`",
        ),
        Format::Csv => (
            FieldPath::parse_csv(written),
            "a CSV path is a column's name; quote an odd one, as in `path = '[\"tags[]\"]'`",
        ),
        Format::AccessLog => (
            FieldPath::parse_json(written).and_then(|path| match path.steps.len() {
                1 => Ok(path),
                _ => Err("an access log has no objects or arrays".into()),
            }),
            "a path is a variable's name, as in `status` or `request?price`",
        ),
    };
    let path = parsed.map_err(|cause| error(format!("invalid path: {cause}")).with_help(help))?;
    if let Some(log) = stream.log_format.as_ref().filter(|log| log.slot_of(&path.text).is_none()) {
        let (message, help) = log.explain_missing(&path.text);
        return Err(error(message).with_help(help));
    }
    let Some(columns) = &stream.columns else { return Ok(path) };
    let wanted = path.text.trim().to_lowercase();
    match columns.iter().filter(|column| column.trim().to_lowercase() == wanted).count() {
        1 => Ok(path),
        0 => Err(error(format!("`columns` has no `{}`", path.text))
            .with_help(suggest(&path.text, columns.iter().map(String::as_str)))),
        _ => Err(error(format!("`columns` has `{}` more than once", path.text))
            .with_help("give those columns different names")),
    }
}
