//! Tables of text, and the problems that were found on the way.

use indicatif::HumanCount;
use serde_json::Value;

use crate::commands::remote::printable;

#[derive(Default)]
pub struct Page {
    pub text: String,
    pub problems: Vec<String>,
}

impl Page {
    /// One with no rows is left out.
    pub fn table(&mut self, header: &[&str], mut rows: Vec<Vec<String>>) {
        if rows.is_empty() {
            return;
        }
        rows.insert(0, header.iter().map(|name| name.replace('_', " ")).collect());
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..header.len()).filter_map(width).collect();
        self.text += "\n";
        for row in &rows {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
            self.text += printable(&cells.collect::<String>()).trim_end();
            self.text += "\n";
        }
    }

    /// Notes an error, or each of a list, unless there is none.
    pub fn blame(&mut self, what: &str, errors: &Value) {
        let each = errors.as_array().map_or(std::slice::from_ref(errors), Vec::as_slice);
        let causes = each.iter().filter_map(Value::as_str);
        self.problems.extend(causes.map(|cause| format!("{what}: {cause}")));
    }
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text),
        Value::Array(list) if list.is_empty() => "-".into(),
        Value::Array(list) => list.iter().map(cell).collect::<Vec<_>>().join(","),
        _ => value.as_u64().map_or_else(|| value.to_string(), |it| HumanCount(it).to_string()),
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
