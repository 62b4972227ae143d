//! What the `mysql` and `postgres` sinks share: their tables, and the steps of a write.
//!
//! # Writing a revision
//!
//! One transaction does all of this, so that a reader or a crash never finds half of it:
//!
//! 1. It locks the part's row in `bidtally_windows`, which names the writer and the revision.
//! 2. It upserts the rows, leaving any that have a higher revision.
//! 3. If the revision is whole and the only part, it removes the window's other rows.
//! 4. It puts the new revision in `bidtally_windows`.
//!
//! Values travel as parameters. Names are checked when the config is read, and always quoted.

mod books;
mod database;
mod identity;
pub(crate) mod login;
mod names;
mod presence;
mod rows;
mod schema;
mod sink;
mod table;
mod windows;

use bidtally_connector::{EventColumn, Wants};
use bidtally_plan::{Batching, ConfigError};

pub(crate) use database::{Database, Found, FoundColumn, Outcome, Server, silence_max};
pub(crate) use names::NameRules;
pub(crate) use rows::Rows;
use table::{EVENTS, ROWS_PREFIX};
pub(crate) use table::{Kind, Table};

use crate::{OpenSink, SinkOpening};

/// Makes a sink that writes to `server`.
pub(crate) fn open_sink(
    opening: &mut SinkOpening,
    server: impl Server + 'static,
    rules: NameRules,
) -> Result<OpenSink, ConfigError> {
    let events_table =
        opening.stream_name().map_or(EVENTS.into(), |name| format!("{ROWS_PREFIX}{name}"));
    let (plan, section) = (&opening.config.plan, &mut opening.section);
    let wants = Wants {
        changes: true,
        open_windows: true,
        books: true,
        events: opening.sink.events,
        stream: opening.stream,
        batching: Batching::read(section)?,
        ..Wants::default()
    };

    let mut tables = vec![windows::table()];
    for &index in &opening.sink.rollups {
        let table = Table::of_rollup(&plan.rollups[index]);
        names::check_rollup(&table, &tables, rules).map_err(|problem| {
            let message = format!("the rollup `{}` cannot be a table: {problem}", table.name);
            let help = "rename it, or leave the rollup out of this sink's `rollups`";
            section.error("rollups", message).with_help(help)
        })?;
        tables.push(table);
    }
    if plan.ledger.is_some() && wants.stream.is_none() {
        tables.extend([books::accounts_table(), books::campaigns_table()]);
    }
    if wants.events {
        let table = Table::of_events(&events_table, &EventColumn::all(plan, wants.stream));
        names::check_table(&table, rules).map_err(|problem| {
            let help = "rename the field, and give its old name as its `path`";
            let key = if wants.stream.is_some() { "streams" } else { "events" };
            section.error(key, format!("the events cannot be a table: {problem}")).with_help(help)
        })?;
        tables.push(table);
    }

    let place = server.place().to_owned();
    let sink = Box::new(sink::SqlSink::new(Box::new(server), tables, events_table));
    Ok(OpenSink { sink, destination: place.clone(), place, wants })
}
