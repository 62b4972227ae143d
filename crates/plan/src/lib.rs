//! Config text to a checked plan, with errors that point at the line.

mod change;
mod cluster;
mod config;
mod document;
mod identity;
mod keyed;
pub mod keys;
mod lateness;
mod ledger;
mod log_format;
mod meaning;
mod measure;
mod parse;
mod path;
mod plan;
mod units;
mod windows;

pub use bidtally_expr::{Function, TotalType};
pub use change::Reach;
pub use cluster::ClusterConfig;
pub use config::{
    Batching, Config, Scope, Secret, Server, Signing, SinkConfig, SourceConfig, Timeouts, TlsFiles,
    Token,
};
pub use document::{ConfigError, Extension, Section, Setting, Takes};
pub use keyed::{Cell, Join, Operator};
pub use lateness::Lateness;
pub use ledger::{Ledger, PriceKey, Terms, decode_base64};
pub use log_format::{LogFormat, LogSlot};
pub use meaning::{Facet, Meaning};
pub use measure::{Accumulator, Formula, Measure, MeasureSource, Reading};
pub use parse::{LoadLookup, LookupFile};
pub use path::{FieldPath, Step, spell as spell_path};
pub use plan::{
    Candidate, DecimalMark, Derived, Field, FieldSource, Format, Input, Key, Limits, OnError, Plan,
    Rollup, Stream,
};
pub use units::{
    duration_pattern, format_duration, format_size, parse_duration, parse_size, size_pattern,
};
pub use windows::{Length, Windows, find_zone};
