//! The `postgres` sink and source.

mod connection;
mod database;
mod describe;
mod hosts;
mod server;
mod source;
mod tls;

use bidtally_plan::ConfigError;

use crate::{OpenSink, SinkOpening, sql};

pub(crate) use source::source;

pub(crate) fn sink(opening: &mut SinkOpening) -> Result<OpenSink, ConfigError> {
    opening.section.allow_only_declared()?;
    let server = server::Postgres::read(&mut opening.section)?;
    sql::open_sink(opening, server, objection_to_name)
}

fn objection_to_name(name: &str) -> Option<&'static str> {
    const SYSTEM: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
    SYSTEM.contains(&name).then_some("is that of a system column in PostgreSQL")
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
