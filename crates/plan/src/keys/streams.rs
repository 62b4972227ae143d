//! The keys of streams, fields, joins, lookups, functions and rollups.

use super::TEXT_OR_TEXTS;
use crate::Takes::{Bool, Choice, Duration, Either, Length, List, Named, Table, Text};
use crate::{Setting, Takes, settings};

const TIME_LIMIT: Takes = Either(&[Duration, Choice(&["forever"])]);
const FIELD_TYPE: Takes = Choice(&["uint", "int", "decimal", "string", "bool", "time"]);
const ON_ERROR: Takes = Choice(&["reject", "null", "skip"]);

pub(super) const STREAM: &[Setting] = settings! {
    /// How its bodies and files are written.
    format: Choice(&["json", "csv", "access_log"]), or "json";
    /// Whether it takes records with no token.
    public: Bool, or "false";
    /// CSV only: the columns' names, for input with no header.
    columns: List(&Text);
    /// CSV only: one ASCII character. By default it is detected.
    delimiter: Text;
    /// CSV only: with `false`, a quote is text and each line is a row.
    quotes: Bool, or "true";
    /// CSV only: what starts a number's fraction. By default it is detected.
    decimal_mark: Choice(&[".", ","]);
    /// CSV only: the currency signs that amounts may have. By default, the first that a field brings.
    currency_signs: List(&Text);
    /// Access logs only: nginx's `log_format`.
    log_format: Text, or "combined";
    /// Access logs only: nginx's `escape`.
    log_escape: Choice(&["default", "json", "none"]), or "default";
    /// A WHATWG label, such as `utf-16le` or `windows-1252`. A byte-order mark overrides it.
    encoding: Text, or "utf-8";
    /// Texts that mean NULL, but not in a JSON `string`. By default the empty one, and in logs `-`.
    nulls: List(&Text);
    /// The `on_error` of each field that has none. `skip` applies only to those in arrays.
    on_error: ON_ERROR;
    /// The `time` field that places a record in its window. By default, the arrival time.
    time: Text;
    /// An SQL condition. Records for which it is not true are filtered out.
    where: Text;
    /// How long after its end a window takes late records, or `forever`.
    keep: TIME_LIMIT, or "48h";
    /// Records dated further ahead of the clock are rejected.
    max_future: Duration, or "1h";
    /// Counts only the first copy of each record.
    dedup: Table(DEDUP);
    /// What is read from each record: `name = "type"`, or `name = { type = "...", ... }`.
    fields: Named(&Either(&[FIELD_TYPE, Table(FIELD)]));
};

const DEDUP: &[Setting] = settings! {
    /// The fields that copies share. A record with NULL or a placeholder in one is never a repeat.
    key: TEXT_OR_TEXTS, required;
    /// How long the first copy is remembered.
    within: Duration, or "24h";
};

pub(super) const JOIN: &[Setting] = settings! {
    /// The stream or earlier join that has one record for each of this join's rows.
    stream: Text, required;
    /// The stream or earlier join to find matches in. Its first record for a key is kept.
    with: Text, required;
    /// An array path of `with` that ends in `[]`, whose elements are matched. By default, the record.
    each: Text;
    /// Each field of `stream`, with the field of `with` that must equal it.
    on: Named(&Text), required;
    /// The fields of `with` that a row gets: a list, or `new_name = "field"` for each.
    take: Either(&[List(&Text), Named(&Text)]);
    /// How long a record of `with` is remembered.
    within: Duration, or "24h";
    /// How long a record waits for a match that comes after it.
    wait: Duration, or "10m";
    /// Whether a row is counted in its own window, or in that of its match.
    time: Choice(&["own", "with"]), or "own";
};

const FIELD: &[Setting] = settings! {
    /// What the value is read as.
    type: FIELD_TYPE, required;
    /// Where the value lies, such as `a.b`, `a[].b` or `url?price`. By default, the field's name.
    /// Of a list, the first that has a value counts.
    path: TEXT_OR_TEXTS;
    /// For a `bool`: whether anything but null lies at the path, in place of its value.
    exists: Bool, or "false";
    /// Whether a missing or null value rejects the record.
    required: Bool, or "false";
    /// Whether a bad value rejects its record, becomes NULL, or drops its element of an array. By
    /// default it rejects if anything reads the field.
    on_error: ON_ERROR;
    /// Times only: a strftime pattern. By default, RFC 3339 or Unix time.
    format: Text;
    /// Times only: the IANA zone of times that have no offset.
    timezone: Text, or "UTC";
    /// In place of `path`: an SQL expression over earlier fields.
    expr: Text;
    /// An array path that ends in `[]`. The aggregates in `expr` give a value for each of its
    /// elements. By default they give one for the record.
    per: Text;
};

pub(super) const LOOKUP: &[Setting] = settings! {
    /// Its file, which is read at the start and at each reload.
    path: Text, required;
    /// CSV with a header row, a MaxMind DB, or ua-parser's `regexes.yaml`.
    format: Choice(&["csv", "mmdb", "uap"]), or "csv";
    /// CSV only, and required there: the column that rows are found by.
    key: Text;
    /// CSV only: whether that column holds equal values, IP networks or regular expressions.
    match: Choice(&["exact", "cidr", "regex"]), or "exact";
    /// The columns that are used, each written as a stream's field is. `uap` has its own.
    columns: Named(&Either(&[FIELD_TYPE, Table(FIELD)]));
    /// One ASCII character. By default it is detected.
    delimiter: Text;
    /// What starts a number's fraction. By default it is detected.
    decimal_mark: Choice(&[".", ","]);
    /// A WHATWG label, such as `utf-16le` or `windows-1252`. A byte-order mark overrides it.
    encoding: Text, or "utf-8";
    /// Texts that mean NULL. By default the empty one.
    nulls: List(&Text);
};

pub(super) const FUNCTION: &[Setting] = settings! {
    /// Up to 64 arguments, in the order that a call gives them: `name = "type"`.
    args: Named(&FIELD_TYPE);
    /// An SQL expression over the arguments. It may call the functions above this one.
    expr: Text, required;
};

pub(super) const ROLLUP: &[Setting] = settings! {
    /// The stream that it reads, or a list of streams.
    stream: TEXT_OR_TEXTS, required;
    /// Up to 32 fields to group by. `[]` gives one row per window.
    keys: List(&Text), required;
    /// An array path that ends in `[]`, whose elements are the events. By default, the record.
    each: Text;
    /// An SQL condition. Only events for which it is true are counted.
    where: Text;
    /// Up to 64 names, each with SQL over aggregates and earlier measures. By default, `count = "count(*)"`.
    measures: Named(&Text);
    /// The length of a window: a duration, or calendar months such as `1mo`.
    window: Length, or "5m";
    /// Makes windows slide: one starts this often. `window` is 1 to 366 times as long.
    every: Length;
    /// The IANA zone whose clock windows follow.
    timezone: Text, or "UTC";
    /// The wait after a window's end before it is published.
    delay: Duration, or "5s";
    /// The least time between revisions of a window.
    revise_every: Duration, or "1m";
    /// How long after its end a window takes late records, if that is less than its streams' `keep`.
    keep: TIME_LIMIT;
    /// How long windows stay for queries, or `forever`. By default, as long as they take records.
    retain: TIME_LIMIT;
};
