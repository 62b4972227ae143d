//! `LOOKUP(table.column, key)`: resolves its names, and checks the key's type.

use sqlparser::ast;

use super::{CompileError, nearest, typing};
use crate::tree::{Kind, Node, Probe, Scalar};
use crate::{Lookup, LookupKind, Type};

pub(super) fn misuse() -> CompileError {
    CompileError::new("LOOKUP takes a lookup's column, and a key")
        .with_help("write it like `LOOKUP(ads.campaign_id, ad_id)`")
}

pub(super) fn node(known: &[Lookup], target: &ast::Expr, key: Node) -> Result<Node, CompileError> {
    let ast::Expr::CompoundIdentifier(parts) = target else { return Err(misuse()) };
    let [name, column] = &parts[..] else { return Err(misuse()) };
    if known.is_empty() {
        return Err(CompileError::new(format!("unknown lookup `{}`", name.value))
            .with_help("streams and rollups can use one that `[lookups.NAME]` declares"));
    }
    let names: Vec<_> = known.iter().map(|lookup| lookup.name.as_str()).collect();
    let lookup = position("lookup", &name.value, &names)?;
    let Lookup { name, columns, table, .. } = &known[lookup];
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    let column = position("column", &column.value, &names)?;

    let key = match (key.ty, table.key_type()) {
        (_, Type::Time) if matches!(key.kind, Kind::Literal(Scalar::Text(_))) => {
            typing::fit(key, Type::Time)?
        }
        (Some(found), wanted) if found.is_number() && wanted.is_number() => key,
        (_, wanted) => typing::expect(wanted, format_args!("the key of `{name}`"), key)?,
    };
    table.prepare(column).map_err(|cause| {
        CompileError::new(format!("the lookup `{name}` cannot give `{}`: {cause}", names[column]))
    })?;
    let found_by = match table.kind() {
        LookupKind::Exact(key) => columns[key].meaning.clone(),
        LookupKind::Cidr(key) => format!("cidr:{}", columns[key].meaning),
        LookupKind::Regex(key) => format!("regex:{}", columns[key].meaning),
        LookupKind::Mmdb => "mmdb".into(),
        LookupKind::Uap => "uap".into(),
    };
    let meaning = format!("lookup:{name}:{found_by}:{}", columns[column].meaning);
    let probe = Probe { table: table.clone(), lookup, column, meaning };
    Ok(Node::new(table.type_of(column), Kind::Lookup(Box::new(key), Box::new(probe))))
}

fn position(what: &str, wanted: &str, names: &[&str]) -> Result<usize, CompileError> {
    names.iter().position(|name| *name == wanted).ok_or_else(|| {
        let help = match nearest(wanted, names.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the {what}s that are declared are {}", names.join(", ")),
        };
        CompileError::new(format!("unknown {what} `{wanted}`")).with_help(help)
    })
}
