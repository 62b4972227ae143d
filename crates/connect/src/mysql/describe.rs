//! Reads a table's shape from `information_schema`.

use std::collections::BTreeMap;

use crate::sql::{Database, Found, FoundColumn, Outcome};

pub(super) fn table(database: &mut dyn Database, name: &str) -> Outcome<Option<Found>> {
    let mut ask = |what: &str, view: &str, condition: &str| {
        let table = "table_schema = DATABASE() AND table_name = ?";
        let sql = format!("SELECT {what} FROM information_schema.{view} WHERE {table} {condition}");
        database.query(&sql, &[name])
    };
    let Some(engine) = ask("engine", "tables", "")?.concat().pop() else { return Ok(None) };
    let mut found = Found::default();
    if !engine.eq_ignore_ascii_case("InnoDB") {
        found.flaws.push("it must be an InnoDB table".into());
    }

    let has_default = "column_default IS NOT NULL OR extra <> ''";
    let what = format!("column_name, column_type, collation_name, is_nullable, {has_default}");
    for row in ask(&what, "columns", "")? {
        let Ok([name, ty, collation, nullable, default]) = <[String; 5]>::try_from(row) else {
            continue;
        };
        // MariaDB shows a display width, which means nothing.
        let mut ty = ty.replace("bigint(20)", "bigint");
        if !collation.is_empty() {
            ty += &format!(" COLLATE {collation}");
        }
        let (is_nullable, has_default) = (nullable == "YES", default == "1");
        found.columns.push(FoundColumn { name, ty, is_nullable, has_default });
    }

    let mut unique = BTreeMap::<String, Vec<String>>::new();
    let whole_column = "IF(sub_part IS NULL, column_name, '')";
    for row in ask(&format!("index_name, {whole_column}"), "statistics", "AND non_unique = 0")? {
        if let Ok([index, column]) = <[String; 2]>::try_from(row) {
            unique.entry(index).or_default().push(column);
        }
    }
    found.primary_key = unique.remove("PRIMARY").unwrap_or_default();
    // An upsert updates the row that it meets in any unique index.
    for (index, columns) in unique {
        if !found.primary_key.iter().all(|column| columns.contains(column)) {
            found.flaws.push(format!("the unique index `{index}` could merge different rows"));
        }
    }
    Ok(Some(found))
}
