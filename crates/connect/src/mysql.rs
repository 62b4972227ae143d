//! The `mysql` sink, for MySQL and MariaDB.

mod connection;
mod describe;
mod server;

use bidtally_plan::ConfigError;

use crate::{OpenSink, SinkOpening, sql};

pub(crate) fn sink(opening: &mut SinkOpening) -> Result<OpenSink, ConfigError> {
    opening.section.allow_only_declared()?;
    let server = server::Mysql::read(&mut opening.section)?;
    sql::open_sink(opening, server, objection_to_name)
}

fn objection_to_name(name: &str) -> Option<&'static str> {
    const INNODB: [&str; 4] = ["db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id"];
    if name.ends_with(' ') {
        Some("ends in a space, which MySQL forbids")
    } else if name.chars().any(|letter| letter.len_utf8() == 4) {
        Some("has a character beyond U+FFFF, which MySQL forbids")
    } else {
        INNODB.contains(&name.to_lowercase().as_str()).then_some("is reserved by InnoDB")
    }
}
