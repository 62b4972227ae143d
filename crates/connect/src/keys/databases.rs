//! The keys for SQL databases, and for the stores that bidders read.

use bidtally_plan::Takes::{Duration, Integer, List, Text};
use bidtally_plan::{Setting, settings};

use super::{BATCH_ROWS, BATCH_WAIT, Groups};

pub const MYSQL_SINK: Groups = &[LOGIN, BATCH_ROWS, BATCH_WAIT];
pub const POSTGRES_SINK: Groups = &[LOGIN, BATCH_ROWS, BATCH_WAIT, SCHEMA];
pub const POSTGRES_SOURCE: Groups = &[LOGIN, SCHEMA, TABLE];
pub const REDIS_SINK: Groups = &[STORE, BATCH_ROWS, STORE_BATCH_WAIT, REDIS];
pub const AEROSPIKE_SINK: Groups = &[STORE, BATCH_ROWS, STORE_BATCH_WAIT, AEROSPIKE];

const LOGIN: &[Setting] = settings! {
    /// `mysql://USER:PASSWORD@HOST:PORT/DATABASE`, or the same with `postgres://`.
    url: Text, required;
    /// Takes the place of the URL's, and needs no percent-encoding.
    password: Text;
    /// For each call, from 1s to 1h.
    timeout: Duration, or "30s";
};

const SCHEMA: &[Setting] = settings! {
    /// The PostgreSQL schema. By default, it comes from the search path.
    schema: Text;
};

const TABLE: &[Setting] = settings! {
    /// The table to read, spelled exactly, with no quotes and no schema.
    table: Text, required;
    /// The column of type `xid8` that holds the id of each row's transaction.
    column: Text, or "txid";
    /// The wait when there is nothing to read.
    poll_every: Duration, or "500ms";
    /// Tells apart tables of the same name and database on different servers.
    label: Text;
    /// The first transaction to count, once the source has stopped after a restore and asks for it.
    resume_at: Integer(0, i64::MAX as u64);
};

const STORE: &[Setting] = settings! {
    /// `redis://HOST:PORT/DATABASE`, `rediss://` for TLS, or `aerospike://HOST:PORT/NAMESPACE`.
    url: Text, required;
    /// The user, if the URL has none.
    user: Text;
    /// The password, if the URL has none.
    password: Text;
    /// Starts every key or set. Give each ledger its own.
    prefix: Text, or "bidtally";
    /// For connecting, and for each call. From 1ms to 10m.
    timeout: Duration, or "10s";
};

const STORE_BATCH_WAIT: &[Setting] = settings! {
    /// Changes that have gathered are written after this long.
    batch_wait: Duration, or "1s";
};

const REDIS: &[Setting] = settings! {
    /// For `rediss://`: a PEM file of certificates to trust in place of the system's.
    ca_file: Text;
};

const AEROSPIKE: &[Setting] = settings! {
    /// More nodes to try at a start, each as `HOST:PORT`.
    seeds: List(&Text);
    /// How long an event stays after it is written, up to 3650d. By default, for ever.
    events_ttl: Duration;
};
