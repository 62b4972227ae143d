//! One table of the config: which keys it has, which were read, and errors that point at them.

mod declared;
mod defaults;
mod getters;

use std::fmt;
use std::sync::Arc;

use bidtally_expr::nearest;

use super::error::MASK;
use super::{ConfigError, Entry, Node, Source, Span, Takes, Value, secrets, suggest};
use declared::Declared;

/// A table of the config, whose errors point at the line.
///
/// Each getter reads a key by its [`Setting`](super::Setting), and notes the key as known. For an
/// absent key it gives the default, or `None` if there is none.
/// [`finish`](Self::finish) then refuses the others.
#[derive(Clone)]
pub struct Section {
    source: Arc<Source>,
    /// Its dotted name, empty for the root.
    pub(super) name: String,
    span: Span,
    pub(super) entries: Arc<[Entry]>,
    declared: Declared,
    known: Vec<String>,
}

/// A string of the config, and where it was written.
pub(crate) struct Text {
    pub value: String,
    span: Span,
    takes: Option<&'static Takes>,
}

impl Section {
    pub(super) fn root(source: Source, entries: Arc<[Entry]>) -> Self {
        let source = Arc::new(source);
        let declared = Declared::inside(Some(&crate::keys::CONFIG));
        Self { source, name: String::new(), span: 0..0, entries, declared, known: Vec::new() }
    }

    /// Its dotted name, such as `sinks.csv`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the key is written. This does not count as reading it.
    pub fn contains(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// The keys that are written, in config order.
    pub fn keys(&self) -> Vec<String> {
        self.entries.iter().map(|entry| entry.key.clone()).collect()
    }

    /// An error that points at the key's value, or at the table if the key is absent.
    /// This table's secrets are masked in the message too.
    pub fn error(&self, key: &str, message: impl AsRef<str>) -> ConfigError {
        let span = self.entry(key).map_or(&self.span, |entry| &entry.node.span);
        self.source.error(span.clone(), &self.masked(message.as_ref()))
    }

    /// The error for a required key that is absent. It points at a misspelling if there is one.
    pub fn missing(&self, key: &str) -> ConfigError {
        match self.unknown().find(|entry| nearest(&entry.key, [key]).is_some()) {
            Some(entry) => self.unknown_key(entry).with_help(format!("did you mean `{key}`?")),
            None => self.error(key, format!("`{}` needs the key `{key}`", self.name)),
        }
    }

    /// Refuses the first key that no getter asked for, and suggests the near one.
    pub fn finish(&self) -> Result<(), ConfigError> {
        let Some(entry) = self.unknown().next() else { return Ok(()) };
        let help = suggest(&entry.key, self.known.iter().map(String::as_str));
        Err(self.unknown_key(entry).with_help(help))
    }

    /// An error that points at the key itself.
    pub(crate) fn key_error(&self, key: &str, message: impl AsRef<str>) -> ConfigError {
        let span = self.entry(key).map_or(&self.span, |entry| &entry.key_span);
        self.source.error(span.clone(), message.as_ref())
    }

    /// An error that points at one string, which may be in a list.
    pub(crate) fn text_error(&self, text: &Text, message: impl AsRef<str>) -> ConfigError {
        self.source.error(text.span.clone(), &self.masked(message.as_ref()))
    }

    pub(crate) fn is_table(&self, key: &str) -> bool {
        self.entry(key).is_some_and(|entry| matches!(entry.node.value, Value::Table(_)))
    }

    pub(super) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    fn note(&mut self, key: &str) {
        if !self.known.iter().any(|known| known == key) {
            self.known.push(key.to_owned());
        }
    }

    fn unknown(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !self.known.contains(&entry.key))
    }

    fn unknown_key(&self, entry: &Entry) -> ConfigError {
        let message = match self.name.as_str() {
            "" => format!("unknown key `{}`", entry.key),
            name => format!("unknown key `{}` in `{name}`", entry.key),
        };
        // Nothing says what an unknown key holds, so it may be a secret. A header holds nothing.
        let value = Some(entry.node.span.clone()).filter(|span| span.start >= entry.key_span.end);
        self.source.error_hiding(entry.key_span.clone(), &message, value)
    }

    fn masked(&self, message: &str) -> String {
        let mut message = message.to_owned();
        for entry in self.entries.iter() {
            let nodes = match &entry.node.value {
                Value::Array(items) => items.as_slice(),
                _ => std::slice::from_ref(&entry.node),
            };
            for node in nodes.iter().filter(|node| self.source.hidden.contains(&node.span)) {
                if let Value::String(secret) = &node.value {
                    for piece in secrets::pieces(secret) {
                        message = mask_whole(&message, piece);
                    }
                }
            }
        }
        message
    }
}

/// Masks `secret` but not inside a longer word, where a short one would garble the message.
fn mask_whole(message: &str, secret: &str) -> String {
    let mut masked = String::new();
    let mut copied = 0;
    for (start, _) in message.match_indices(secret) {
        let end = start + secret.len();
        let is_in_word = message[..start].ends_with(char::is_alphanumeric)
            || message[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= 8 || !is_in_word {
            masked += &message[copied..start];
            masked += MASK;
            copied = end;
        }
    }
    masked + &message[copied..]
}

impl fmt::Debug for Section {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = out.debug_struct("Section");
        fields.field("name", &self.name).field("keys", &self.keys()).finish_non_exhaustive()
    }
}
