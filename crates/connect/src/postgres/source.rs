//! The `postgres` source: the new rows of a table, as JSON.
//!
//! Each row holds the id of the transaction that wrote it. Every transaction below a snapshot's
//! xmin has ended, so no row can still appear below it, in whatever order they committed. Rows are
//! read in order of that id and then of the primary key, which lets a page end anywhere.

mod cursor;
mod fork;
mod marks;
mod queries;
mod reader;

use std::time::Duration;

use bidtally_connector::{Inlet, Source, SourceError};
use bidtally_plan::{ConfigError, Format};

use super::connection::Connection;
use super::quote;
use super::server::{Postgres, read_name};
use crate::sql::{Outcome, Server};
use crate::{OpenSource, SourceOpening};
use queries::Queries;
use reader::TableReader;

struct TableSource {
    server: Postgres,
    /// The table's name, quoted for SQL.
    table: String,
    column: String,
    stream: usize,
    poll_every: Duration,
    record_bytes_max: usize,
    /// The operator's word on the first transaction that has not been counted.
    resume_at: Option<u64>,
}

pub(crate) fn source(opening: &mut SourceOpening) -> Result<OpenSource, ConfigError> {
    let (plan, section) = (&opening.config.plan, &mut opening.section);
    section.allow_only_declared()?;
    let stream = opening.source.stream;
    if plan.streams[stream].format != Format::Json {
        return Err(section.error("stream", "rows come as JSON, so the stream must read JSON"));
    }
    let server = Postgres::read(section)?;
    let name = read_name(section, "table")?.ok_or_else(|| section.missing("table"))?;
    let column = read_name(section, "column")?.ok_or_else(|| section.missing("column"))?;
    let poll_every = section.duration_or_default("poll_every")?;
    if poll_every.is_zero() {
        return Err(section.error("poll_every", "it must be longer than zero"));
    }

    // With no host, since a failover would otherwise have every row counted again.
    let mut identity = format!("the postgres table {} of {}", quote(&name), server.database);
    if let Some(schema) = server.schema.as_ref().filter(|schema| *schema != "public") {
        identity += &format!(", schema {schema}");
    }
    if let Some(label) = section.string("label")? {
        identity += &format!(", labelled {label}");
    }
    let place = format!("{}, table {name}", server.place());
    let table = match &server.schema {
        Some(schema) => format!("{}.{}", quote(schema), quote(&name)),
        None => quote(&name),
    };
    let record_bytes_max = plan.limits.max_inflated;
    let resume_at = section.integer("resume_at")?;
    let source =
        TableSource { server, table, column, stream, poll_every, record_bytes_max, resume_at };
    Ok(OpenSource { source: Box::new(source), place, identity })
}

impl Source for TableSource {
    fn connect(&mut self) -> Result<(), SourceError> {
        self.open().map(drop).map_err(|cause| self.failed(cause))
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        TableReader::open(self, inlet)?.read()
    }
}

impl TableSource {
    fn open(&self) -> Outcome<(Connection, Queries)> {
        let connection = self.server.open().map_err(|cause| format!("cannot connect: {cause}"))?;
        let queries =
            Queries::for_table(&connection, &self.table, &self.column, self.record_bytes_max)?;
        Ok((connection, queries))
    }

    fn explain_doubt(&self, is_other_system: bool, from: u64, to: u64) -> String {
        let (table, column) = (&self.table, quote(&self.column));
        let mut text = if is_other_system {
            format!(
                "this server has another system identifier than the one that {table} was read \
                 from, so its transaction ids mean nothing here. Give the source a new `label` to \
                 read the table from the start, or set `resume_at`, from {from} to {to}, to the \
                 first transaction that has not been counted"
            )
        } else {
            format!(
                "the server seems to have been promoted or restored, and the rows of {table} whose \
                 {column} is from {from} to below {to} may or may not have been counted. Set \
                 `resume_at` to the first transaction that has not been: {from} loses no row, and \
                 {to} counts none twice"
            )
        };
        if let Some(chosen) = self.resume_at {
            text += &format!(". `resume_at = {chosen}` is outside that range, or has been used");
        }
        text
    }

    fn failed(&self, cause: String) -> SourceError {
        SourceError::Failed(format!("{}: {cause}", self.server.place()))
    }
}
