//! `[functions.NAME]`: a named expression, and the types of its arguments.

use std::sync::Arc;

use bidtally_expr::{Lookup, NamedFunction};

use super::{field, named_tables, values};
use crate::{ConfigError, Section};

const ARGUMENTS_MAX: usize = 64;

/// Compiles each function in turn. One may call only those before it.
pub(super) fn all(
    root: &mut Section,
    lookups: &[Lookup],
) -> Result<Arc<[NamedFunction]>, ConfigError> {
    let tables = named_tables(root, "functions")?;
    let names: Vec<_> = tables.iter().map(|(name, _)| name.to_lowercase()).collect();
    let mut functions = Vec::new();
    for (name, mut section) in tables {
        if let Err(error) = NamedFunction::check_name(&name) {
            let help = error.help.unwrap_or_else(|| "choose another name".into());
            return Err(root.table("functions")?.key_error(&name, error.message).with_help(help));
        }
        section.allow_only_declared()?;
        let mut declared = section.table("args")?;
        let mut parameters = Vec::new();
        for parameter in declared.keys() {
            values::check_name(&declared, &parameter)?;
            if parameters.len() == ARGUMENTS_MAX {
                let message = format!("a function has at most {ARGUMENTS_MAX} arguments");
                return Err(declared.key_error(&parameter, message));
            }
            let ty = field::field_type(&mut declared, &parameter)?;
            parameters.push((parameter, ty));
        }
        let sql = section.required_string("expr")?;
        let compiled = NamedFunction::compile(&name, parameters, &sql, lookups, &functions);
        functions.push(compiled.map_err(|mut error| {
            let is_unknown = |name| error.message == format!("unknown function `{name}`");
            if names[functions.len()..].iter().any(is_unknown) {
                error.help = Some("a function calls only those above it, and never itself".into());
            }
            values::sql_error(&section, "expr", error)
        })?);
    }
    Ok(functions.into())
}
