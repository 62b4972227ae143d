//! A public route, declared once. The listeners route by these, and `/openapi.json` lists them.

use std::borrow::Cow;

use bidtally_plan::Scope;
use bidtally_routes::reply::{Failure, Health};
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::openapi::Shape;

/// One method on one path. `A` tells its listener what to do.
pub(crate) struct Operation<A> {
    /// Generated clients name their functions after it, so it never changes.
    pub id: &'static str,
    /// `GET` takes `HEAD` too.
    pub method: &'static str,
    /// It may have one `{parameter}`, which stands for some text with no slash.
    pub path: &'static str,
    /// `None` if it needs no token.
    pub scope: Option<Scope>,
    pub action: A,
    pub summary: &'static str,
    /// Names the types that it reads and writes, and its own errors.
    pub shape: fn(&mut Shape),
}

/// A path that a table has.
pub(crate) struct Found<'a, A: 'static> {
    /// Those of the path, whatever their method. There is at least one.
    operations: &'static [Operation<A>],
    /// What stands for the parameter, as it was sent.
    pub argument: &'a str,
}

/// The first path that fits wins. A table keeps the operations of one path together.
pub(crate) fn find<'a, A>(table: &'static [Operation<A>], path: &'a str) -> Option<Found<'a, A>> {
    table.chunk_by(|one, next| one.path == next.path).find_map(|operations| {
        Some(Found { operations, argument: capture(operations[0].path, path)? })
    })
}

fn capture<'a>(template: &str, path: &'a str) -> Option<&'a str> {
    let Some((before, _, after)) = split(template) else { return (template == path).then_some("") };
    let argument = path.strip_prefix(before)?.strip_suffix(after)?;
    (!argument.is_empty() && !argument.contains('/')).then_some(argument)
}

/// What comes before the parameter, its name, and what comes after.
pub(crate) fn split(template: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = template.split_once('{')?;
    let (name, after) = rest.split_once('}')?;
    Some((before, name, after))
}

impl<'a, A> Found<'a, A> {
    /// What is the same for all of the path's methods can be read from any.
    pub fn any(&self) -> &'static Operation<A> {
        &self.operations[0]
    }

    pub fn for_method(&self, method: &Method) -> Result<&'static Operation<A>, Failure> {
        let name = if method == Method::HEAD { "GET" } else { method.as_str() };
        self.operations.iter().find(|one| one.method == name).ok_or_else(|| {
            let spell =
                |one: &Operation<A>| if one.method == "GET" { "GET, HEAD" } else { one.method };
            Failure::wrong_method(&self.operations.iter().map(spell).collect::<Vec<_>>().join(", "))
        })
    }

    pub fn decoded_argument(&self) -> Result<Cow<'a, str>, Failure> {
        percent_decode_str(self.argument).decode_utf8().map_err(|_| {
            let name = split(self.any().path).map_or("text", |(_, name, _)| name);
            Failure::new(StatusCode::BAD_REQUEST, format!("the {name} in the path is not UTF-8"))
        })
    }
}

/// Both listeners have it.
pub(crate) const fn health<A>(action: A) -> Operation<A> {
    Operation {
        id: "getHealth",
        method: "GET",
        path: "/healthz",
        scope: None,
        action,
        summary: "200 while the process is alive",
        shape: |it| _ = it.replies::<Health>(200),
    }
}

/// Both listeners have it.
pub(crate) const fn readiness<A>(action: A) -> Operation<A> {
    Operation {
        id: "getReadiness",
        method: "GET",
        path: "/readyz",
        scope: None,
        action,
        summary: "200 while it takes records",
        shape: |it| _ = it.replies::<Health>(200).fails(&[503]),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn assert_all_reached<A>(table: &'static [Operation<A>]) {
        for operation in table {
            let parts = split(operation.path);
            let path =
                parts.map_or(operation.path.into(), |(start, _, end)| format!("{start}x{end}"));
            let found = find(table, &path).unwrap();
            assert_eq!(
                found.for_method(&operation.method.parse().unwrap()).unwrap().id,
                operation.id
            );
            assert_eq!(found.argument, if parts.is_some() { "x" } else { "" });
            assert_eq!(found.any().scope.is_none(), operation.scope.is_none(), "{path}");
        }
        assert_eq!(table.iter().map(|one| one.id).collect::<BTreeSet<_>>().len(), table.len());
    }

    #[test]
    fn no_operation_hides_another() {
        assert_all_reached(crate::api::OPERATIONS);
        assert_all_reached(crate::ingest::OPERATIONS);
    }

    #[test]
    fn a_parameter_is_one_step_and_not_empty() {
        for (path, argument) in
            [("/a/x%2Fy/b", Some("x%2Fy")), ("/a//b", None), ("/a/b", None), ("/a/x/y/b", None)]
        {
            assert_eq!(capture("/a/{id}/b", path), argument, "{path}");
        }
    }
}
