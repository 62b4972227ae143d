//! A MySQL connection: its session's settings, and upserts as prepared statements of many rows.

use std::io::ErrorKind;
use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, Error, Row, Value};

use super::describe;
use crate::sql::{Database, Found, Kind, Outcome, Rows, Table, silence_max};

/// Parameters in one statement. The protocol allows 65,535, but more only cost the server memory.
const PARAMETERS_MAX: usize = 4096;
const STATEMENT_BYTES_MAX: usize = 4 << 20;
/// A parameter's type, length and NULL bit.
const PARAMETER_BYTES: usize = 12;
const PACKET_HEADER_BYTES: usize = 64;
/// Locks are named for the whole server, in up to 64 characters.
const SCHEMA_LOCK: &str = "CONCAT('bidtally.', LEFT(DATABASE(), 50))";

pub(super) struct Connection {
    conn: Conn,
    /// A collation that tells `a` from `A` and from `a `.
    collation: String,
    packet_bytes_max: usize,
    lock_wait_seconds: u64,
}

impl Connection {
    /// Overrides whatever in the server's defaults could change a value or a statement's meaning.
    pub fn set_up(conn: Conn, timeout: Duration, is_joined: bool) -> Outcome<Self> {
        // Shorter than the timeout, so that the server gets to say what it waited for.
        let lock_wait_seconds = (timeout.as_secs() * 2 / 3).max(1);
        // A client that vanishes in a transaction holds its locks for this long.
        let idle_seconds = silence_max(timeout, is_joined).as_secs();
        let mut this =
            Self { conn, collation: String::new(), packet_bytes_max: 0, lock_wait_seconds };
        this.execute("SET NAMES utf8mb4")?;
        this.execute(&format!(
            "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
             time_zone = '+00:00', autocommit = 1, completion_type = 0, sql_safe_updates = 0, \
             sql_select_limit = 1000000, wait_timeout = {idle_seconds}, \
             lock_wait_timeout = {lock_wait_seconds}, innodb_lock_wait_timeout = {lock_wait_seconds}"
        ))?;
        if is_joined {
            // These hold when it is paused in the middle of a message.
            this.execute(&format!(
                "SET SESSION net_read_timeout = {idle_seconds}, net_write_timeout = {idle_seconds}"
            ))?;
        }
        // It also takes no gap locks, on which writers of different windows would deadlock.
        this.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;

        let facts = "SELECT @@max_allowed_packet, @@read_only, min(collation_name) \
                     FROM information_schema.collations \
                     WHERE collation_name IN ('utf8mb4_0900_bin', 'utf8mb4_nopad_bin')";
        let facts = this.query(facts, &[])?.concat();
        let [packet_bytes, read_only, collation] = &facts[..] else {
            return Err("the server did not give its settings".into());
        };
        if !matches!(read_only.as_str(), "0" | "OFF") {
            return Err("the server is read-only".into());
        }
        if collation.is_empty() {
            return Err("the server is older than MySQL 8.0.17 or MariaDB 10.2".into());
        }
        this.packet_bytes_max = packet_bytes.parse().unwrap_or(STATEMENT_BYTES_MAX);
        this.collation.clone_from(collation);
        Ok(this)
    }

    fn upsert_statement(&self, table: &Table, rows: usize) -> String {
        let names: Vec<_> = table.columns.iter().map(|column| self.quote(&column.name)).collect();
        let row = format!("({})", vec!["?"; names.len()].join(","));
        // Each assignment sees those before it, and `revision` is the last.
        let changing = names.iter().zip(&table.columns).filter(|(_, column)| column.changes);
        let guarded = changing.map(|(name, _)| match table.is_guarded() {
            true => format!("{name} = IF(VALUES(revision) >= revision, VALUES({name}), {name})"),
            false => format!("{name} = VALUES({name})"),
        });
        // `INSERT IGNORE` would also ignore values that do not fit.
        let unchanged = || vec![format!("{0} = {0}", names[0])];
        let assignments = if table.is_revised() { guarded.collect() } else { unchanged() };
        format!(
            "INSERT INTO {} ({}) VALUES {} ON DUPLICATE KEY UPDATE {}",
            self.quote(&table.name),
            names.join(", "),
            vec![row.as_str(); rows].join(","),
            assignments.join(", ")
        )
    }

    fn send(&mut self, table: &Table, values: Vec<Value>) -> Outcome<()> {
        let sql = self.upsert_statement(table, values.len() / table.columns.len());
        self.conn.exec_drop(sql, values).map_err(explain)
    }
}

impl Database for Connection {
    fn begin(&mut self) -> Outcome<()> {
        self.execute("START TRANSACTION")
    }

    fn execute(&mut self, sql: &str) -> Outcome<()> {
        self.conn.query_drop(sql).map_err(explain)
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Outcome<Vec<Vec<String>>> {
        let parameters: Vec<_> = parameters.iter().map(|&text| Value::from(text)).collect();
        let rows: Vec<Row> = self.conn.exec(sql, parameters).map_err(explain)?;
        let text = |value| match value {
            Some(Value::Bytes(bytes)) => String::from_utf8_lossy(&bytes).into_owned(),
            None | Some(Value::NULL) => String::new(),
            Some(number) => Value::as_sql(&number, false),
        };
        Ok(rows.into_iter().map(|row| row.unwrap_raw().into_iter().map(text).collect()).collect())
    }

    fn parameter(&self, _: usize, kind: Kind) -> String {
        // Text and a number would be compared as floats.
        if kind == Kind::Int { "CAST(? AS SIGNED)" } else { "?" }.into()
    }

    fn bytes(&self, hex: &str) -> String {
        format!("x'{hex}'")
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn quote_table(&self, name: &str) -> String {
        self.quote(name)
    }

    fn type_for(&self, kind: Kind) -> String {
        match kind {
            Kind::Int => "bigint".into(),
            Kind::Uint => "bigint unsigned".into(),
            Kind::Sum => "decimal(39,0)".into(),
            Kind::Decimal => "decimal(39,9)".into(),
            Kind::Text => format!("longtext COLLATE {}", self.collation),
            Kind::Id => format!("varchar(256) COLLATE {}", self.collation),
            Kind::Bool => "tinyint(1)".into(),
            Kind::Time => "datetime(6)".into(),
            Kind::Hash => "binary(16)".into(),
        }
    }

    fn holds(&self, ty: &str, kind: Kind) -> bool {
        let (base, collation) = ty.split_once(" COLLATE ").unwrap_or((ty, ""));
        match kind {
            // A value that is too long is an error in strict mode, and is never cut short.
            Kind::Text => base.ends_with("text") && collation.starts_with("utf8mb4_"),
            Kind::Id => {
                base == "varchar(256)"
                    && matches!(collation, "utf8mb4_0900_bin" | "utf8mb4_nopad_bin")
            }
            _ => ty == self.type_for(kind),
        }
    }

    fn table_options(&self) -> &'static str {
        // The older formats keep 768 bytes of each text in the row, which then has room for ten.
        "ENGINE = InnoDB ROW_FORMAT = DYNAMIC"
    }

    fn describe(&mut self, table: &str) -> Outcome<Option<Found>> {
        describe::table(self, table)
    }

    fn lock_schema(&mut self) -> Outcome<()> {
        let sql = format!("SELECT GET_LOCK({SCHEMA_LOCK}, {})", self.lock_wait_seconds);
        let is_locked = self.query(&sql, &[])? == [["1"]];
        if is_locked { Ok(()) } else { Err("another writer is still making tables".into()) }
    }

    fn end_schema(&mut self, statement: &str) -> Outcome<()> {
        self.execute(statement)?;
        self.execute(&format!("DO RELEASE_LOCK({SCHEMA_LOCK})"))
    }

    fn try_out(&mut self, sql: &str) -> Outcome<()> {
        // No rollback undoes `CREATE TABLE`, but preparing it checks the privileges.
        self.conn.prep(sql).map(drop).map_err(explain)
    }

    fn upsert(&mut self, table: &Table, rows: &Rows) -> Outcome<()> {
        if rows.is_empty() {
            return self.try_out(&self.upsert_statement(table, 1));
        }
        let width = table.columns.len();
        let room = self.packet_bytes_max.saturating_sub(PACKET_HEADER_BYTES);
        let (mut values, mut bytes) = (Vec::new(), 0);
        for row in rows.in_key_order() {
            let cells = (0..width).map(|column| rows.cell(row, column));
            let row_bytes: usize =
                cells.clone().map(|cell| cell.map_or(0, <[u8]>::len) + PARAMETER_BYTES).sum();
            if row_bytes > room {
                return Err(format!(
                    "a row has {row_bytes} bytes, and the server's max_allowed_packet is {}",
                    self.packet_bytes_max
                ));
            }
            let fits = bytes + row_bytes <= room.min(STATEMENT_BYTES_MAX)
                && values.len() + width <= PARAMETERS_MAX;
            if !fits && !values.is_empty() {
                self.send(table, std::mem::take(&mut values))?;
                bytes = 0;
            }
            values.extend(cells.map(|cell| cell.map_or(Value::NULL, Value::from)));
            bytes += row_bytes;
        }
        self.send(table, values)
    }
}

/// The cause, without the names of the client's types.
pub(super) fn explain(error: Error) -> String {
    let explain_io = |error: &std::io::Error| match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "no answer within the `timeout`".into(),
        _ => error.to_string(),
    };
    match error {
        Error::MySqlError(error) => format!("{} (error {})", error.message, error.code),
        Error::IoError(error) => explain_io(&error),
        Error::CodecError(error) => {
            let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
            cause.map_or_else(|| error.to_string(), explain_io)
        }
        Error::DriverError(DriverError::TlsNotSupported) => "the server does not offer TLS".into(),
        Error::DriverError(error) => error.to_string(),
        Error::TlsError(error) => format!("TLS failed: {error}"),
        error => error.to_string(),
    }
}
