//! What the shared code asks of MySQL and of PostgreSQL.

use std::time::Duration;

use super::{Kind, Rows, Table};

/// The error names the cause, and holds no secret.
pub(crate) type Outcome<T> = Result<T, String>;

/// Somewhere to connect to.
pub(crate) trait Server: Send {
    /// Where it is, with no secret.
    fn place(&self) -> &str;

    /// `is_joined` says that it is for a partition of a cluster.
    fn connect(&self, is_joined: bool) -> Outcome<Box<dyn Database>>;
}

/// How long a server lets a silent client keep its locks. In a cluster the partition's next owner
/// waits for them, and must get them before its own wait ends.
pub(crate) fn silence_max(timeout: Duration, is_joined: bool) -> Duration {
    if is_joined { (timeout / 3).max(Duration::from_secs(2)) } else { timeout * 4 }
}

/// A connection. Every call has a timeout, and dropping it rolls back what it has begun.
pub(crate) trait Database: Send {
    /// Starts a transaction in which each statement sees all that was committed before it.
    fn begin(&mut self) -> Outcome<()>;

    fn execute(&mut self, sql: &str) -> Outcome<()>;

    /// Takes and gives values as text. NULL comes back empty.
    fn query(&mut self, sql: &str, parameters: &[&str]) -> Outcome<Vec<Vec<String>>>;

    /// What stands in a query for a parameter. They count from 1, and are used once, in order.
    fn parameter(&self, number: usize, kind: Kind) -> String;

    /// Bytes as SQL, from their hexadecimal digits.
    fn bytes(&self, hex: &str) -> String;

    /// A column's name as SQL.
    fn quote(&self, name: &str) -> String;

    /// A table's name as SQL.
    fn quote_table(&self, name: &str) -> String;

    /// The type of a new column.
    fn type_for(&self, kind: Kind) -> String;

    /// Whether a column of this type keeps every value of the kind as it is.
    fn holds(&self, ty: &str, kind: Kind) -> bool;

    /// What follows the columns in `CREATE TABLE`.
    fn table_options(&self) -> &'static str {
        ""
    }

    fn describe(&mut self, table: &str) -> Outcome<Option<Found>>;

    /// Keeps other sinks from making tables, until [`Self::end_schema`].
    fn lock_schema(&mut self) -> Outcome<()>;

    /// Ends the transaction with `COMMIT` or `ROLLBACK`, and lets the lock go if it has it.
    fn end_schema(&mut self, statement: &str) -> Outcome<()> {
        self.execute(statement)
    }

    /// Fails if the statement would be refused. A rollback leaves nothing of it.
    fn try_out(&mut self, sql: &str) -> Outcome<()> {
        self.execute(sql)
    }

    /// Inserts rows. One whose key is there already replaces that row if the table
    /// [is revised](Table::is_revised) and no [guard](Table::is_guarded) forbids it.
    ///
    /// With no rows, it only fails if it would be refused.
    fn upsert(&mut self, table: &Table, rows: &Rows) -> Outcome<()>;
}

/// A table as the database has it.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub columns: Vec<FoundColumn>,
    pub primary_key: Vec<String>,
    /// What else makes it unfit to write to.
    pub flaws: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct FoundColumn {
    pub name: String,
    /// Spelled as [`Database::type_for`] would.
    pub ty: String,
    pub is_nullable: bool,
    pub has_default: bool,
}

impl Found {
    pub fn column(&self, name: &str) -> Option<&FoundColumn> {
        self.columns.iter().find(|column| column.name == name)
    }
}
