//! Writes the plan's part of a config back out, in the same order.

use super::{Entry, Section, Value, environment, is_expression};
use crate::Limits;

impl Section {
    /// The limits, and this root table's lookups, functions, streams, joins, rollups and ledger.
    pub(crate) fn stored_text(&self, limits: Limits) -> String {
        let Limits { max_inflated, max_depth, max_string } = limits;
        let mut text = format!(
            "[server]\nmax_inflated = {max_inflated}\nmax_depth = {max_depth}\n\
             max_string = {max_string}\n"
        );
        for group in ["lookups", "functions", "streams", "joins", "rollups"] {
            for item in self.entry(group).map_or(&[][..], children) {
                text += &format!("\n[{group}.{}]\n", quote(&item.key));
                for entry in children(item) {
                    // Where a lookup's file lies says nothing of what is counted.
                    text += &match (group, entry.key.as_str()) {
                        ("lookups", "path") => "\"path\" = \"-\"".to_owned(),
                        _ => pair(entry, &[group, &item.key]),
                    };
                    text.push('\n');
                }
            }
        }
        if let Some(ledger) = self.entry("ledger") {
            text += "\n[ledger]\n";
            for entry in children(ledger).iter().filter(|entry| entry.key != "price_keys") {
                text += &pair(entry, &["ledger"]);
                text.push('\n');
            }
        }
        text
    }

    /// Whether the two tables say the same, with the environment filled in.
    pub(crate) fn says_the_same_as(&self, other: &Section) -> bool {
        let text = |section: &Section| inline(&Value::Table(section.entries.clone()), &[]);
        self.name == other.name && text(self) == text(other)
    }
}

fn children(entry: &Entry) -> &[Entry] {
    match &entry.node.value {
        Value::Table(entries) => entries,
        _ => &[],
    }
}

fn pair(entry: &Entry, outer_keys: &[&str]) -> String {
    let keys = [outer_keys, &[&entry.key]].concat();
    format!("{} = {}", quote(&entry.key), inline(&entry.node.value, &keys))
}

/// Tables stay inline because a TOML writer would move them after plain values, reordering fields.
fn inline(value: &Value, keys: &[&str]) -> String {
    match value {
        Value::String(text) if is_expression(keys) => quote(text),
        Value::String(text) => quote(&environment::escape(text)),
        Value::Integer(number) => number.to_string(),
        Value::Bool(truth) => truth.to_string(),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| inline(&item.value, keys)).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Table(entries) => {
            let pairs: Vec<_> = entries.iter().map(|entry| pair(entry, keys)).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        // No key takes one, so a checked config has none.
        Value::Other(kind) => quote(kind),
    }
}

/// A TOML basic string. Rollup ids depend on this spelling.
pub(crate) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for next in text.chars() {
        match next {
            '"' | '\\' => quoted.extend(['\\', next]),
            _ if next.is_ascii_control() => quoted += &format!("\\u{:04X}", u32::from(next)),
            _ => quoted.push(next),
        }
    }
    quoted + "\""
}
