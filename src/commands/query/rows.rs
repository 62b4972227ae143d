//! Reads the server's JSON into tables.

use std::fmt;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::table::Table;

const NOT_ROWS: &str = "the reply is not a rollup's rows";

#[derive(Deserialize)]
pub struct Answer {
    #[serde(deserialize_with = "read_table")]
    pub rows: Table,
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl Answer {
    pub fn read(body: &[u8]) -> Result<Answer> {
        serde_json::from_slice(body).context(NOT_ROWS)
    }
}

/// Why parts are missing. It keeps none of the rows.
pub fn warnings_of(body: &[u8]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Rest {
        #[serde(default)]
        warnings: Vec<String>,
    }
    Ok(serde_json::from_slice::<Rest>(body).context(NOT_ROWS)?.warnings)
}

/// A row for each rollup of `GET /v1/rollups`.
pub fn of_rollups(list: &Value) -> Result<Table> {
    const COLUMNS: [&str; 7] =
        ["name", "streams", "window", "timezone", "retain", "keys", "measures"];
    fn names(value: &Value) -> String {
        match value {
            Value::Array(items) => items.iter().map(names).collect::<Vec<_>>().join(","),
            _ => value.get("name").unwrap_or(value).as_str().unwrap_or_default().to_owned(),
        }
    }
    let rollups = list["rollups"].as_array().context("the reply is not a list of rollups")?;
    let cell = |rollup: &Value, column| match rollup["every"].as_str() {
        Some(every) if column == "window" => format!("{} every {every}", names(&rollup[column])),
        _ => names(&rollup[column]),
    };
    let row = |rollup: &Value| COLUMNS.map(|column| Some(cell(rollup, column))).into();
    Ok(Table { header: COLUMNS.map(String::from).into(), rows: rollups.iter().map(row).collect() })
}

/// A row's cells in the server's order, which `Value` would lose.
struct Row(Vec<(String, Option<String>)>);

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Row, D::Error> {
        deserializer.deserialize_map(Row(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Row {
    type Value = Row;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Row, A::Error> {
        while let Some((name, value)) = members.next_entry()? {
            let cell = match value {
                Value::Null => None,
                Value::String(text) => Some(text),
                number => Some(number.to_string()),
            };
            self.0.push((name, cell));
        }
        Ok(self)
    }
}

fn read_table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Table, D::Error> {
    deserializer.deserialize_seq(Table::default())
}

/// Keeps the names of the first row only, since there may be a million.
impl<'de> Visitor<'de> for Table {
    type Value = Table;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut rows: A) -> Result<Table, A::Error> {
        while let Some(Row(cells)) = rows.next_element()? {
            let (names, cells): (Vec<_>, _) = cells.into_iter().unzip();
            if self.is_empty() {
                self.header = names;
            } else if names != self.header {
                return Err(A::Error::custom("its rows have different columns"));
            }
            self.rows.push(cells);
        }
        Ok(self)
    }
}
