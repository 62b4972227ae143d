//! Reads a table's shape from the system catalogs.

use super::connection::Connection;
use crate::sql::{Found, FoundColumn, Outcome};

/// The columns, and each one's place in the primary key. An index's first `indnkeyatts` columns
/// are its key, and it only carries the others.
const COLUMNS: &str = "
    SELECT attname::text, format_type(atttypid, atttypmod), attnotnull::text,
        (atthasdef OR attidentity <> '')::text,
        (SELECT place FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY AS part (number, place)
         WHERE indrelid = attrelid AND indisprimary AND number = attnum AND place <= indnkeyatts)
    FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    ORDER BY 5, attnum";

/// `quoted` is the table's name as SQL. The primary key comes in its own order.
pub(super) fn table(connection: &Connection, quoted: &str) -> Outcome<Option<Found>> {
    let sql = "SELECT relkind::text FROM pg_class WHERE oid = to_regclass($1)";
    let Some(kind) = connection.query(sql, &[quoted])?.concat().pop() else { return Ok(None) };
    let mut found = Found::default();
    if !matches!(kind.as_str(), "r" | "p") {
        found.flaws.push("it is a view, an index or the like, and not a table".into());
    }
    for row in connection.query(COLUMNS, &[quoted])? {
        let Ok([name, ty, not_null, default, place]) = <[String; 5]>::try_from(row) else {
            continue;
        };
        if !place.is_empty() {
            found.primary_key.push(name.clone());
        }
        let (is_nullable, has_default) = (not_null != "true", default == "true");
        found.columns.push(FoundColumn { name, ty, is_nullable, has_default });
    }
    Ok(Some(found))
}
