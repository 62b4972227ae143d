//! Rows as gauges in Prometheus's text format: one metric for each measure, labelled by `by`.

use std::io::Write;

use bidtally_expr::{Decimal, Value};

use crate::Total;

/// Prometheus keeps these endings for counters, histograms and summaries.
const RESERVED_ENDINGS: [&str; 5] = ["_count", "_sum", "_bucket", "_total", "_created"];
/// And these labels for histograms and summaries.
const RESERVED_LABELS: [&str; 2] = ["le", "quantile"];

/// Appends `name="value"`, after a comma unless it is the first label.
pub fn put_label(name: &str, value: &[u8], out: &mut Vec<u8>) {
    out.extend((!out.is_empty()).then_some(b','));
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"=\"");
    for &byte in value {
        match byte {
            b'\\' | b'"' => out.extend([b'\\', byte]),
            b'\n' => out.extend(b"\\n"),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

/// Appends the lines that declare a gauge.
pub fn put_gauge_head(name: &str, help: &str, out: &mut Vec<u8>) {
    let help = help.replace('\\', "\\\\").replace('\n', "\\n");
    let _ = writeln!(out, "# HELP {name} {help}\n# TYPE {name} gauge");
}

/// Appends one sample. `labels` were written by [`put_label`].
pub fn put_sample(name: &str, labels: &[u8], value: &[u8], out: &mut Vec<u8>) {
    let [open, close]: [&[u8]; 2] = if labels.is_empty() { [b"", b" "] } else { [b"{", b"} "] };
    for piece in [name.as_bytes(), open, labels, close, value, b"\n"] {
        out.extend_from_slice(piece);
    }
}

/// Takes an answer's cells in order, and then gives the samples of each measure together.
pub(super) struct Gauges {
    label_names: Vec<String>,
    /// Each measure's metric, and its text so far.
    metrics: Vec<(String, Vec<u8>)>,
    /// The next cell's column.
    place: usize,
    labels: Vec<u8>,
    text: Vec<u8>,
    pub bytes: usize,
}

impl Gauges {
    pub fn new(rollup: &str, by: &[&str], measures: &[&str]) -> Self {
        let label_names = unique(by.iter().map(|name| match plain(name) {
            name if RESERVED_LABELS.contains(&&name[..]) => format!("key_{name}"),
            name if name.starts_with(|it: char| it.is_ascii_digit()) => format!("key_{name}"),
            name if name.starts_with("__") || name == "_" => format!("key{name}"),
            name => name,
        }));
        let names = unique(measures.iter().map(|measure| {
            let name = format!("bidtally_{}_{}", plain(rollup), plain(measure));
            let is_reserved = RESERVED_ENDINGS.iter().any(|ending| name.ends_with(ending));
            if is_reserved { name + "_value" } else { name }
        }));
        let metric = |(name, measure): (String, _)| {
            let mut head = Vec::new();
            put_gauge_head(
                &name,
                &format!("The measure {measure} of the rollup {rollup}."),
                &mut head,
            );
            (name, head)
        };
        let metrics = names.into_iter().zip(measures).map(metric).collect();
        Self { label_names, metrics, place: 0, labels: Vec::new(), text: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, cell: Total) {
        if self.place == self.label_names.len() + self.metrics.len() {
            self.place = 0;
            self.labels.clear();
        }
        let (place, text) = (self.place, &mut self.text);
        self.place += 1;
        text.clear();
        let Some(measure) = place.checked_sub(self.label_names.len()) else {
            if cell != Total::Value(Value::Null) {
                cell.write_to(text);
                // Prometheus reads an empty label as an absent one, which here means NULL.
                if text.iter().all(|&byte| byte == b'"') {
                    text.extend(b"\"\"");
                }
                put_label(&self.label_names[place], text, &mut self.labels);
            }
            return;
        };
        match cell {
            Total::Value(Value::Null | Value::String(_)) => return,
            Total::Value(Value::Bool(truth)) => text.push(if truth { b'1' } else { b'0' }),
            // A decimal counts billionths, so this is Unix time in seconds.
            Total::Value(Value::Time(time)) => Value::Decimal(Decimal(time.into())).write_to(text),
            number => number.write_to(text),
        }
        let (name, out) = &mut self.metrics[measure];
        let len = out.len();
        put_sample(name, &self.labels, text, out);
        self.bytes += out.len() - len;
    }

    pub fn finish(self, out: &mut Vec<u8>) {
        self.metrics.into_iter().for_each(|(_, text)| out.extend(text));
    }
}

/// In lower case, with `_` for each character that a name cannot hold.
fn plain(name: &str) -> String {
    let plain = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' };
    name.chars().map(plain).collect()
}

/// Numbers the names that have become the same.
fn unique(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut unique = Vec::<String>::new();
    for name in names {
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let free = std::iter::once(name.clone()).chain(numbered).find(|it| !unique.contains(it));
        unique.extend(free);
    }
    unique
}
