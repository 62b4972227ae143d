//! Kinds of value that streams, fields and rollups share: names, zones, time limits, conditions.

use std::time::Duration;

use bidtally_expr::{CompileError, Expr, Scope, Type};
use jiff::tz::TimeZone;

use crate::{ConfigError, Section, find_zone};

/// Checks a key that is a name of the user's choosing.
pub(super) fn check_name(section: &Section, name: &str) -> Result<(), ConfigError> {
    if name.is_empty() || name.contains(char::is_control) {
        return Err(section.key_error(name, "a name cannot be empty or hold a control character"));
    }
    if !name.starts_with('_') {
        return Ok(());
    }
    let error = section.key_error(name, "names that start with `_` are reserved");
    Err(match name.trim_start_matches('_') {
        "" => error,
        rest if section.name().ends_with(".fields") => {
            error.with_help(format!("write `{rest} = {{ type = \"...\", path = \"{name}\" }}`"))
        }
        rest => error.with_help(format!("try `{rest}`")),
    })
}

/// The `timezone` key.
pub(super) fn time_zone(section: &mut Section) -> Result<TimeZone, ConfigError> {
    let name = section.string_or_default("timezone")?;
    find_zone(&name).map_err(|help| {
        section.error("timezone", format!("unknown time zone `{name}`")).with_help(help)
    })
}

/// A duration, or `None` for `forever`. `implied` is for a key whose default depends on others.
pub(super) fn time_limit(
    section: &mut Section,
    key: &str,
    implied: Option<Duration>,
) -> Result<Option<Duration>, ConfigError> {
    if section.string(key).is_ok_and(|text| text.as_deref() == Some("forever")) {
        return Ok(None);
    }
    section.duration(key).map(|limit| limit.or(implied)).map_err(|error| match error.help() {
        Some(help) if !help.ends_with('?') => {
            let help = format!("{help}; or write \"forever\"");
            error.with_help(help)
        }
        _ => error,
    })
}

/// The `where` key.
pub(super) fn condition(section: &mut Section, scope: &Scope) -> Result<Option<Expr>, ConfigError> {
    let Some(sql) = section.string("where")? else { return Ok(None) };
    let expr = Expr::compile(&sql, scope).map_err(|error| sql_error(section, "where", error))?;
    if expr.ty() != Some(Type::Bool) {
        let found = expr.ty().map_or("NULL", Type::name);
        return Err(section
            .error("where", format!("`where` must be true or false, but this is {found}"))
            .with_help("compare it with something, or add `IS NOT NULL`"));
    }
    Ok(Some(expr))
}

pub(super) fn sql_error(section: &Section, key: &str, error: CompileError) -> ConfigError {
    let located = section.error(key, error.message);
    match error.help {
        Some(help) => located.with_help(help),
        None => located,
    }
}
