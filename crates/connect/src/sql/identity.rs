//! The table `bidtally_sink`, whose one row names the database so that a cluster's nodes can compare
//! theirs. Unlike a server's own id, that name stays through a failover or a restore.

use bidtally_expr::Value;
use bidtally_store::random_seed;

use super::rows::count;
use super::table::{Column, SINK};
use super::{Database, Kind, Outcome, Rows, Table};

pub(super) fn table() -> Table {
    let columns = vec![Column::fixed("id", Kind::Int), Column::fixed("name", Kind::Text)];
    Table { name: SINK.into(), columns, primary_key: vec![0] }
}

/// Reads the name, or makes one up if there is none.
pub(super) fn read_or_make(database: &mut dyn Database) -> Outcome<Option<String>> {
    let sql = format!("SELECT name FROM {} WHERE id = 0", database.quote_table(SINK));
    if database.query(&sql, &[])?.is_empty() {
        // No column of the table changes, so the row of a node that was quicker stays.
        let table = table();
        let mut rows = Rows::new(&table);
        rows.push(count(0));
        rows.push(Value::String(&format!("{:016x}", random_seed())));
        rows.send(&table, database)?;
    }
    Ok(database.query(&sql, &[])?.into_iter().flatten().next())
}
