//! SQL text to a typed tree: `parse` reads it, `lower` resolves names, and `typing` checks types.

mod call;
mod lookup;
mod lower;
mod parse;
mod signature;
mod type_name;
mod typing;

use crate::{Column, Layout, Lookup, functions};
pub(crate) use call::Call;
pub(crate) use lower::Lowering;
pub use lower::NamedFunction;
pub(crate) use parse::with_parsed;
pub(crate) use typing::{cast, comparing};

/// Parsing, lowering and evaluation all recurse this deep. Chains of `AND`, `OR` and `||` are flat.
const DEPTH_MAX: usize = 128;

/// The fields that an expression may read, besides `_arrival`, `_stream` and `_file`.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    /// The layout that the columns belong to.
    pub layout: &'a Layout,
    /// Each field's name and column.
    pub fields: &'a [(String, Column)],
    /// The tables that `LOOKUP` may read.
    pub lookups: &'a [Lookup],
    /// The named expressions that may be called.
    pub functions: &'a [NamedFunction],
}

/// Why some SQL is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CompileError {
    /// What is wrong.
    pub message: String,
    /// What to write instead.
    pub help: Option<String>,
}

impl CompileError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None }
    }

    pub(crate) fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    fn too_deep() -> Self {
        Self::new(format!("the expression nests more than {DEPTH_MAX} deep"))
            .with_help("compute part of it in a field of its own")
    }

    fn unsupported() -> Self {
        Self::new("this form of SQL is not supported").with_help(format!(
            "expressions have comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, ILIKE, IS NULL, \
             + - * / // %, ||, INTERVAL, CASE, CAST, EXTRACT, {}",
            functions::listed()
        ))
    }
}

/// The known word that `word` is most likely a slip for, if any is close.
///
/// ```
/// use bidtally_expr::nearest;
///
/// assert_eq!(nearest("payprise", ["bidprice", "payprice"]), Some("payprice"));
/// assert_eq!(nearest("region", ["bidprice", "payprice"]), None);
/// ```
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let edits_max = (word.chars().count() / 3).clamp(1, 4);
    known
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(edits, _)| *edits <= edits_max)
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, candidate)| candidate)
}
