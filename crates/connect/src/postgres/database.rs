//! The sink's side of PostgreSQL: its types, and upserts that take an array for each column.

use tokio_postgres::types::{ToSql, Type};

use super::connection::Connection;
use super::{describe, quote};
use crate::sql::{Database, Found, Kind, Outcome, Rows, Table};

/// The key of an advisory lock: "bidtally" in ASCII.
const SCHEMA_LOCK: i64 = i64::from_be_bytes(*b"bidtally");

/// A connection, and the schema that the tables are in.
pub(super) struct Schema {
    connection: Connection,
    name: String,
}

impl Schema {
    pub fn find(connection: Connection, name: Option<&str>) -> Outcome<Self> {
        let sql = "SELECT current_schema()::text, current_setting('server_encoding')";
        let facts = connection.query(sql, &[])?.concat();
        let [usual, encoding] = &facts[..] else {
            return Err("the server did not give its settings".into());
        };
        // With another, one odd character would hold up its window for ever.
        if !matches!(encoding.as_str(), "UTF8" | "SQL_ASCII") {
            return Err(format!("the database's encoding is {encoding}, and must be UTF8"));
        }
        match name.unwrap_or(usual) {
            "" => Err("the search path has no schema that this user may use: set `schema`".into()),
            name => Ok(Self { connection, name: name.into() }),
        }
    }

    fn upsert_statement(&self, table: &Table) -> String {
        let (mut names, mut arrays, mut assignments) = (Vec::new(), Vec::new(), Vec::new());
        for (index, column) in table.columns.iter().enumerate() {
            let name = quote(&column.name);
            arrays.push(format!("unnest(${})::{}", index + 1, self.type_for(column.kind)));
            assignments.extend(column.changes.then(|| format!("{name} = excluded.{name}")));
            names.push(name);
        }
        let action = if table.is_revised() {
            let guard =
                if table.is_guarded() { "excluded.revision >= stored.revision" } else { "true" };
            format!("UPDATE SET {} WHERE {guard}", assignments.join(", "))
        } else {
            "NOTHING".into()
        };
        format!(
            "INSERT INTO {} AS stored ({}) SELECT {} ON CONFLICT ({}) DO {action}",
            self.quote_table(&table.name),
            names.join(", "),
            arrays.join(", "),
            table.key_names().map(quote).collect::<Vec<_>>().join(", "),
        )
    }
}

impl Database for Schema {
    fn begin(&mut self) -> Outcome<()> {
        self.connection.begin()
    }

    fn execute(&mut self, sql: &str) -> Outcome<()> {
        self.connection.execute(sql)
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Outcome<Vec<Vec<String>>> {
        self.connection.query(sql, parameters)
    }

    fn parameter(&self, number: usize, kind: Kind) -> String {
        format!("${number}::{}", self.type_for(kind))
    }

    fn bytes(&self, hex: &str) -> String {
        format!("decode('{hex}', 'hex')")
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    fn quote_table(&self, name: &str) -> String {
        // With no schema, a rollup named `pg_class` would mean the system's table.
        format!("{}.{}", quote(&self.name), quote(name))
    }

    fn type_for(&self, kind: Kind) -> String {
        let ty = match kind {
            Kind::Int => "bigint",
            Kind::Uint => "numeric(20,0)",
            Kind::Sum => "numeric(39,0)",
            Kind::Decimal => "numeric(39,9)",
            Kind::Text | Kind::Id => "text",
            Kind::Bool => "boolean",
            Kind::Time => "timestamp with time zone",
            Kind::Hash => "bytea",
        };
        ty.into()
    }

    fn holds(&self, ty: &str, kind: Kind) -> bool {
        match (kind, ty) {
            (Kind::Uint | Kind::Sum | Kind::Decimal, "numeric") => true,
            (Kind::Text | Kind::Id, "character varying") => true,
            _ => ty == self.type_for(kind),
        }
    }

    fn describe(&mut self, table: &str) -> Outcome<Option<Found>> {
        describe::table(&self.connection, &self.quote_table(table))
    }

    fn lock_schema(&mut self) -> Outcome<()> {
        self.execute(&format!("SELECT pg_advisory_xact_lock({SCHEMA_LOCK})"))
    }

    fn upsert(&mut self, table: &Table, rows: &Rows) -> Outcome<()> {
        let order = rows.in_key_order();
        let mut arrays: Vec<(Box<dyn ToSql + Sync + '_>, Type)> = Vec::new();
        for (index, column) in table.columns.iter().enumerate() {
            let cells = order.iter().map(|&row| rows.cell(row, index));
            arrays.push(if column.kind == Kind::Hash {
                (Box::new(cells.collect::<Vec<_>>()), Type::BYTEA_ARRAY)
            } else {
                let text = |cell| str::from_utf8(cell).expect("only a hash is not text");
                (Box::new(cells.map(|cell| cell.map(text)).collect::<Vec<_>>()), Type::TEXT_ARRAY)
            });
        }
        let parameters: Vec<_> = arrays.iter().map(|(array, ty)| (&**array, ty.clone())).collect();
        let (sql, client) = (self.upsert_statement(table), &self.connection.client);
        if !self.connection.is_joined {
            return self.connection.wait(client.query_typed(&sql, &parameters)).map(drop);
        }
        // The server limits a silence only until a request's first message is whole. With the
        // statement sent ahead, that covers a client that is paused in the middle of the rows.
        let (values, types): (Vec<_>, Vec<_>) = parameters.into_iter().unzip();
        let statement = self.connection.wait(client.prepare_typed(&sql, &types))?;
        self.connection.wait(client.execute(&statement, &values)).map(drop)
    }
}
