//! A named expression, which other expressions call as they would a built-in function.

use std::sync::Arc;

use super::{CompileError, Lowering, Scope, with_parsed};
use crate::functions::FUNCTIONS;
use crate::tree::Body;
use crate::{Function, Layout, Lookup, Type, meaning};

/// An expression over typed arguments, as `[functions.NAME]` declares it.
#[derive(Clone, Debug)]
pub struct NamedFunction {
    /// In lower case, since a call may spell it in any case.
    pub(super) name: String,
    pub(super) parameters: Vec<(String, Type)>,
    pub(super) body: Arc<Body>,
    /// How deep the body nests, with the bodies of the functions that it calls.
    pub(super) depth: usize,
    /// The length of its SQL, and of the body of every call in it.
    pub(super) expanded_bytes: usize,
}

impl NamedFunction {
    /// Compiles a body. It may read `lookups` and call `earlier` functions, so it cannot recurse.
    pub fn compile(
        name: &str,
        parameters: Vec<(String, Type)>,
        sql: &str,
        lookups: &[Lookup],
        earlier: &[NamedFunction],
    ) -> Result<Self, CompileError> {
        let name = name.to_lowercase();
        if FUNCTIONS.iter().any(|(known, _)| *known == name) || Function::from_name(&name).is_some()
        {
            return Err(CompileError::new(format!("`{name}` is a built-in function")));
        }
        let scope = Scope { layout: &Layout::default(), fields: &[], lookups, functions: earlier };
        let (node, depth, called_bytes) =
            with_parsed(sql, |parsed| Lowering::new(&scope).body(&parameters, parsed))?;
        let text = meaning::of_node(&node, &|_| String::new());
        let meaning = format!("function:{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()));
        let body = Arc::new(Body { node, meaning });
        Ok(Self { name, parameters, body, depth, expanded_bytes: sql.len() + called_bytes })
    }
}
