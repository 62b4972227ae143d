//! Reads a section's values by type.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::declared::{Declared, assert_same_choices, range_of};
use super::{ConfigError, Node, Section, Takes, Text, Value, suggest};
use crate::{Length, Secret, parse_duration, parse_size};

type Found<T> = Result<Option<T>, ConfigError>;

impl Section {
    /// A string, with the environment filled in.
    pub fn string(&mut self, key: &str) -> Found<String> {
        Ok(self.text(key)?.map(|text| text.value))
    }

    /// A string that must be there.
    pub fn required_string(&mut self, key: &str) -> Result<String, ConfigError> {
        self.string(key)?.ok_or_else(|| self.missing(key))
    }

    /// A string that must stay out of logs.
    pub fn secret(&mut self, key: &str) -> Found<Secret> {
        Ok(self.string(key)?.map(Secret::new))
    }

    /// A list of strings.
    pub fn strings(&mut self, key: &str) -> Found<Vec<String>> {
        Ok(self.texts(key)?.map(|texts| texts.into_iter().map(|text| text.value).collect()))
    }

    /// `true` or `false`.
    pub fn bool(&mut self, key: &str) -> Found<bool> {
        let Some(node) = self.read(key, |takes| matches!(takes, Takes::Bool)) else {
            return Ok(None);
        };
        match node.value {
            Value::Bool(truth) => Ok(Some(truth)),
            _ => Err(self.mismatch(key, &node, "`true` or `false`, with no quotes")),
        }
    }

    /// A whole number within its range. It may be quoted, so that it can come from the environment.
    pub fn integer(&mut self, key: &str) -> Found<u64> {
        let range = range_of(self.takes(key));
        let node = self.read(key, |takes| matches!(takes, Takes::Integer(..)));
        node.map(|node| self.to_integer(key, &node, &range)).transpose()
    }

    /// A list of whole numbers, each within its range.
    pub fn integers(&mut self, key: &str) -> Found<Vec<u64>> {
        let Some(node) = self.read(key, |takes| matches!(takes, Takes::List(Takes::Integer(..))))
        else {
            return Ok(None);
        };
        let Value::Array(items) = &node.value else {
            return Err(self.mismatch(key, &node, "a list of whole numbers"));
        };
        let range = range_of(self.item_takes(key));
        let numbers = items.iter().map(|item| self.to_integer(key, item, &range));
        numbers.collect::<Result<_, _>>().map(Some)
    }

    /// One of some names, as the value that goes with it.
    pub fn choice<T: Clone>(&mut self, key: &str, choices: &[(&str, T)]) -> Found<T> {
        assert_same_choices(self.takes(key), choices);
        self.text(key)?.map(|text| self.choose(&text, key, choices)).transpose()
    }

    /// A duration such as `5m`.
    pub fn duration(&mut self, key: &str) -> Found<Duration> {
        let Some(node) = self.read(key, |takes| matches!(takes, Takes::Duration)) else {
            return Ok(None);
        };
        let Value::String(text) = &node.value else {
            return Err(self.mismatch(key, &node, "a duration with a unit, such as \"5m\""));
        };
        let invalid = |help| self.error(key, format!("`{text}` is not a duration")).with_help(help);
        parse_duration(text).map(Some).map_err(invalid)
    }

    /// A duration, or calendar months such as `1mo`.
    pub fn length(&mut self, key: &str) -> Found<Length> {
        let Some(node) = self.read(key, |takes| matches!(takes, Takes::Length)) else {
            return Ok(None);
        };
        let Value::String(text) = &node.value else {
            return Err(self.mismatch(key, &node, "a duration with a unit, such as \"5m\""));
        };
        let invalid = |help| self.error(key, format!("`{text}` is not a duration")).with_help(help);
        Length::parse(text).map(Some).map_err(invalid)
    }

    /// A size such as `16MiB`, or a number, in bytes.
    pub fn size(&mut self, key: &str) -> Found<u64> {
        let Some(node) = self.read(key, |takes| matches!(takes, Takes::Size)) else {
            return Ok(None);
        };
        let text = match &node.value {
            Value::String(text) => text.clone(),
            Value::Integer(number) => number.to_string(),
            _ => return Err(self.mismatch(key, &node, "a size, such as \"16MiB\"")),
        };
        let invalid = |help| self.error(key, format!("`{text}` is not a size")).with_help(help);
        parse_size(&text).map(Some).map_err(invalid)
    }

    /// What separates CSV cells: one ASCII character that is not a quote or a line end.
    pub fn delimiter(&mut self, key: &str) -> Found<u8> {
        let Some(text) = self.string(key)? else { return Ok(None) };
        match *text.as_bytes() {
            [byte] if !matches!(byte, b'"' | b'\r' | b'\n' | 0) => Ok(Some(byte)),
            _ => Err(self
                .error(key, "a delimiter is one ASCII character, and not a quote or a line end")
                .with_help("a tab is \"\\t\", in double quotes")),
        }
    }

    /// A path. A relative one starts from the config's folder.
    pub fn path(&mut self, key: &str) -> Found<PathBuf> {
        match self.string(key)? {
            Some(text) if text.is_empty() => Err(self.error(key, format!("`{key}` is empty"))),
            Some(text) if text.starts_with('~') => Err(self
                .error(key, "`~` does not stand for the home folder in a config")
                .with_help("write `${HOME}`, or put `./` first if the name does start with `~`")),
            Some(text) if text.starts_with('$') => Err(self
                .error(key, "a variable needs braces")
                .with_help("write it like `${HOME}`, or put `./` first if `$` starts the name")),
            text => Ok(text.map(|text| self.resolve(text))),
        }
    }

    /// Joins a relative path to the config's folder.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.source.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// A table inside this one. If it is absent, an empty one.
    pub fn table(&mut self, key: &str) -> Result<Section, ConfigError> {
        let absent = Node { value: Value::Table([].into()), span: self.span.clone() };
        let is_table = |takes: &Takes| {
            matches!(takes, Takes::Table(_) | Takes::Named(_) | Takes::Extended(..))
        };
        let node = self.read(key, is_table).unwrap_or(absent);
        self.child(key, &node, self.takes(key))
    }

    /// The tables written as `[[key]]`.
    pub(crate) fn tables(&mut self, key: &str) -> Result<Vec<Section>, ConfigError> {
        let Some(node) = self.read(key, |takes| matches!(takes, Takes::List(Takes::Table(_))))
        else {
            return Ok(Vec::new());
        };
        match &node.value {
            Value::Array(items) => {
                items.iter().map(|item| self.child(key, item, self.item_takes(key))).collect()
            }
            _ => Err(self
                .mismatch(key, &node, "a list of tables")
                .with_help(format!("start each with `[[{}]]`", self.name_of(key)))),
        }
    }

    pub(crate) fn text(&mut self, key: &str) -> Found<Text> {
        let node =
            self.read(key, |takes| matches!(takes, Takes::Text | Takes::Choice(_) | Takes::Type));
        node.map(|node| self.to_text(key, &node, self.takes(key), "a string")).transpose()
    }

    pub(crate) fn texts(&mut self, key: &str) -> Found<Vec<Text>> {
        const EXPECTED: &str = "a list of strings";
        let Some(node) =
            self.read(key, |takes| matches!(takes, Takes::List(Takes::Text | Takes::Choice(_))))
        else {
            return Ok(None);
        };
        let Value::Array(items) = &node.value else {
            let help = format!("put it in brackets: `{key} = [\"...\"]`");
            return Err(self.mismatch(key, &node, EXPECTED).with_help(help));
        };
        let texts =
            items.iter().map(|item| self.to_text(key, item, self.item_takes(key), EXPECTED));
        texts.collect::<Result<_, _>>().map(Some)
    }

    /// One string, or a list of them.
    pub(crate) fn text_or_texts(&mut self, key: &str) -> Found<Vec<Text>> {
        match self.entry(key).map(|entry| &entry.node.value) {
            Some(Value::Array(_)) => self.texts(key),
            _ => Ok(self.text(key)?.map(|text| vec![text])),
        }
    }

    /// Looks `text` up among the choices. `what` names its kind in the error.
    pub(crate) fn choose<T: Clone>(
        &self,
        text: &Text,
        what: &str,
        choices: &[(&str, T)],
    ) -> Result<T, ConfigError> {
        assert_same_choices(text.takes, choices);
        let chosen = choices.iter().find(|(name, _)| *name == text.value);
        chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
            self.text_error(text, format!("unknown {what} `{}`", text.value))
                .with_help(suggest(&text.value, choices.iter().map(|(name, _)| *name)))
        })
    }

    fn to_integer(
        &self,
        key: &str,
        node: &Node,
        range: &RangeInclusive<u64>,
    ) -> Result<u64, ConfigError> {
        let number = match &node.value {
            Value::Integer(number) => Some(*number),
            Value::String(text) => text.parse().ok(),
            _ => None,
        };
        let number = number.ok_or_else(|| self.mismatch(key, node, "a whole number"))?;
        let number = u64::try_from(number).ok().filter(|number| range.contains(number));
        let (least, most) = (range.start(), range.end());
        number.ok_or_else(|| self.error(key, format!("`{key}` must be from {least} to {most}")))
    }

    fn to_text(
        &self,
        key: &str,
        node: &Node,
        takes: Option<&'static Takes>,
        expected: &str,
    ) -> Result<Text, ConfigError> {
        match &node.value {
            Value::String(value) => {
                Ok(Text { value: value.clone(), span: node.span.clone(), takes })
            }
            _ => Err(self.mismatch(key, node, expected)),
        }
    }

    fn name_of(&self, key: &str) -> String {
        if self.name.is_empty() { key.into() } else { format!("{}.{key}", self.name) }
    }

    fn child(
        &self,
        key: &str,
        node: &Node,
        takes: Option<&'static Takes>,
    ) -> Result<Section, ConfigError> {
        let name = self.name_of(key);
        let Value::Table(entries) = &node.value else {
            return Err(self.mismatch(&name, node, "a table"));
        };
        let (source, entries) = (self.source.clone(), entries.clone());
        let declared = Declared::inside(takes);
        Ok(Section { source, name, span: node.span.clone(), entries, declared, known: Vec::new() })
    }

    fn mismatch(&self, key: &str, node: &Node, expected: &str) -> ConfigError {
        let found = match node.value {
            Value::String(_) => "a string",
            Value::Integer(_) => "a number",
            Value::Bool(_) => "a boolean",
            Value::Array(_) => "a list",
            Value::Table(_) => "a table",
            Value::Other(kind) => kind,
        };
        self.source
            .error(node.span.clone(), &format!("`{key}` takes {expected}, but found {found}"))
    }
}
