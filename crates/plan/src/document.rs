//! The config file as an owned tree that remembers where each key and value was written.

mod environment;
mod error;
mod secrets;
mod section;
mod setting;
mod stored;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub use error::ConfigError;
pub(crate) use error::suggest;
pub use section::Section;
pub(crate) use section::Text;
pub use setting::{Extension, Setting, Takes};
pub(crate) use stored::quote;

type Span = Range<usize>;

/// The file that errors quote.
struct Source {
    path: PathBuf,
    text: String,
    /// The places of secrets, which errors must not quote.
    hidden: Vec<Span>,
}

#[derive(Clone)]
struct Entry {
    key: String,
    key_span: Span,
    node: Node,
}

#[derive(Clone)]
struct Node {
    value: Value,
    span: Span,
}

#[derive(Clone)]
enum Value {
    /// With the environment filled in, unless it is an expression.
    String(String),
    Integer(i64),
    Bool(bool),
    Array(Vec<Node>),
    Table(Arc<[Entry]>),
    /// A kind of value that no key takes, by its name in messages.
    Other(&'static str),
}

/// Parses TOML and fills in the environment.
pub(crate) fn read(
    text: &str,
    path: &Path,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Section, ConfigError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut source = Source { path: path.to_owned(), text: text.to_owned(), hidden: Vec::new() };
    let table = match DeTable::parse(text) {
        Ok(table) => table.into_inner(),
        Err(error) => {
            let span = error.span().unwrap_or(0..0);
            source.hidden.extend(secrets::in_broken_line(text, span.start));
            return Err(source.error(span, &format!("invalid TOML: {}", error.message())));
        }
    };
    let mut builder = TreeBuilder { env, hidden: Vec::new(), failure: None };
    let entries = builder.table(&table, &mut Vec::new());
    source.hidden = builder.hidden;
    match builder.failure {
        Some((span, failure)) => Err(source.error(span, &failure.message).with_help(failure.help)),
        None => Ok(Section::root(source, entries)),
    }
}

/// Turns parsed TOML into the tree. It goes on after a failure, because the error must hide every
/// secret in the lines that it quotes.
struct TreeBuilder<'a> {
    env: &'a dyn Fn(&str) -> Option<String>,
    hidden: Vec<Span>,
    failure: Option<(Span, environment::Failure)>,
}

impl TreeBuilder<'_> {
    fn table<'t>(&mut self, table: &'t DeTable<'_>, keys: &mut Vec<&'t str>) -> Arc<[Entry]> {
        let mut written: Vec<_> = table.iter().collect();
        written.sort_by_key(|(key, _)| key.span().start);
        let mut entries = Vec::new();
        for (key, value) in written {
            keys.push(key.get_ref());
            let node = self.node(value, keys);
            keys.pop();
            entries.push(Entry { key: key.get_ref().to_string(), key_span: key.span(), node });
        }
        entries.into()
    }

    fn node<'t>(&mut self, written: &'t Spanned<DeValue<'_>>, keys: &mut Vec<&'t str>) -> Node {
        let span = written.span();
        let value = match written.get_ref() {
            DeValue::String(text) if is_expression(keys) => Value::String(text.to_string()),
            DeValue::String(text) => match environment::fill(text, self.env) {
                Ok(filled) => Value::String(filled),
                Err(failure) => {
                    self.failure.get_or_insert((span.clone(), failure));
                    Value::String(text.to_string())
                }
            },
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_or(Value::Other("a number beyond 64 bits"), Value::Integer),
            DeValue::Boolean(truth) => Value::Bool(*truth),
            DeValue::Float(_) => Value::Other("a fraction"),
            DeValue::Datetime(_) => Value::Other("a date"),
            DeValue::Array(items) => {
                Value::Array(items.iter().map(|item| self.node(item, keys)).collect())
            }
            DeValue::Table(table) => Value::Table(self.table(table, keys)),
        };
        let is_secret = match &value {
            Value::String(text) => secrets::is_secret(keys, text),
            Value::Integer(_) | Value::Other(_) => secrets::is_secret(keys, ""),
            Value::Bool(_) | Value::Array(_) | Value::Table(_) => false,
        };
        if is_secret {
            self.hidden.push(span.clone());
        }
        Node { value, span }
    }
}

/// Expressions are left as written, since ad logs hold macros such as `${AUCTION_PRICE}`.
fn is_expression(keys: &[&str]) -> bool {
    matches!(
        keys,
        ["streams" | "rollups", _, "where"]
            | ["streams", _, "fields", _, "expr"]
            | ["lookups", _, "columns", _, "expr"]
            | ["functions", _, "expr"]
            | ["rollups", _, "measures", _]
    )
}
