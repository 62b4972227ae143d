//! The keys for folders and buckets.

use bidtally_plan::Takes::{Bool, Choice, Duration, Either, Named, Text};
use bidtally_plan::keys::TEXT_OR_TEXTS;
use bidtally_plan::{Setting, Takes, settings};

use super::{BATCH_ROWS, BATCH_WAIT, Groups};

pub const SINK: Groups = &[LOCATION, WRITING, BATCH_ROWS, BATCH_WAIT];
pub const SOURCE: Groups = &[LOCATION, READING];

pub const USUAL_PATH: &str = "{rollup}/date={date}/{start}-p{part}";
const OPTIONS: Takes = Named(&Either(&[Text, Bool]));
const TEXT_COMPRESSION: Takes = Choice(&["none", "gzip", "zstd"]);
const PARQUET_COMPRESSION: Takes = Choice(&["none", "snappy", "gzip", "zstd"]);

const LOCATION: &[Setting] = settings! {
    /// A folder, `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or `az://CONTAINER/PREFIX`.
    url: Text, required;
    /// A bucket's endpoint, region and keys.
    options: OPTIONS;
};

/// The keys of `[cluster]` that say where its state is.
pub const STATE: &[Setting] = settings! {
    /// Where partitions are saved: a prefix in a bucket, or a folder that all nodes share.
    state_url: Text, required;
    /// The endpoint, region and keys of the bucket in `state_url`.
    state: OPTIONS;
};

const WRITING: &[Setting] = settings! {
    /// How data files are written.
    format: Choice(&["csv", "ndjson", "parquet"]), or "csv";
    /// By default `none`, but for Parquet `snappy`, which only it takes.
    compression: Either(&[PARQUET_COMPRESSION, TEXT_COMPRESSION]);
    /// CSV only: one ASCII character.
    delimiter: Text, or ",";
    /// CSV only: whether text that a spreadsheet would take for a formula is escaped.
    escape_formulas: Bool, or "true";
    /// Parquet only: the unit of times.
    timestamps: Choice(&["micros", "nanos"]), or "micros";
    /// The template for the data files' names.
    path: Text, or USUAL_PATH;
    /// Whether a revision replaces its window's file, or has a file of its own.
    publish: Choice(&["replace", "versions"]), or "replace";
};

const READING: &[Setting] = settings! {
    /// A pattern or a list of them, with `*`, `?`, `[a-z]` and `**`. By default, every name.
    glob: TEXT_OR_TEXTS;
    /// The rest between listings. By default 1s, or 10s for a bucket.
    poll_every: Duration;
    /// How long an object must be seen unchanged before it is read. By default 5s, or 0s for a
    /// bucket.
    settle: Duration;
    /// What is done with other content under a name that has been read.
    on_overwrite: Choice(&["report", "read"]), or "report";
    /// How long a deleted object is remembered.
    forget_after: Duration, or "24h";
};
