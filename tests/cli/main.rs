//! End-to-end tests of the real binary.
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic, as tests do")]

mod access_log;
mod backup;
mod books;
mod check;
#[cfg(feature = "kafka")]
mod cluster;
mod connect;
mod deploy;
mod docs;
mod init;
mod ledger_answers;
mod ledger_api;
mod ledger_commands;
mod ledger_corrections;
mod ledger_edits;
mod ledger_fields;
mod ledger_kills;
mod ledger_notices;
mod ledger_public;
mod log_format;
mod lookups;
mod manual;
mod metrics;
mod monitoring;
mod openapi;
mod query;
mod query_command;
mod reload;
mod run;
mod run_publish;
mod run_totals;
mod serve_access;
mod serve_counts;
mod serve_direct;
mod serve_disk;
mod serve_forms;
mod serve_http;
mod serve_overload;
mod serve_public;
mod serve_restarts;
mod serve_tls;
mod serve_wire;
mod server;
mod support;
mod yahoo;
