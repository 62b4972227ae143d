//! What became of the records, and why some were rejected.

use std::ops::AddAssign;
use std::time::Duration;

use bidtally_expr::{EvalError, Nanos, Type, format_time};
use bidtally_plan::Stream;

use crate::access_log::Mismatch;
use crate::bounds::Bounds;
use crate::json::Broken;
use crate::records::{KEPT_RECORD_BYTES_MAX, Pass};
use crate::{BodyError, Note};

const WELL_FORMED: &str = "well-formed Unicode";

/// The broad cause of a reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Broken JSON, or a CSV row or log line of the wrong shape.
    Syntax,
    /// Too deep or too long.
    Limit,
    /// A value that does not fit its field.
    Type,
    /// A required field or the time is NULL.
    Missing,
    /// An expression failed.
    Expression,
    /// Its window no longer takes records.
    Late,
    /// Dated too far ahead.
    Future,
}

impl Cause {
    /// Every cause, in the order of [`Counts::rejected_by_cause`].
    pub const ALL: [Self; 7] = {
        use Cause::*;
        [Syntax, Limit, Type, Missing, Expression, Late, Future]
    };

    /// One lower-case word.
    pub fn name(self) -> &'static str {
        ["syntax", "limit", "type", "missing", "expression", "late", "future"][self as usize]
    }
}

/// Every record is in exactly one of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Handed on to be counted.
    pub accepted: u64,
    /// Left out by the stream's `where`.
    pub filtered: u64,
    /// Rejected, indexed by [`Cause`].
    pub rejected_by_cause: [u64; Cause::ALL.len()],
}

impl Counts {
    /// Records rejected for any cause.
    pub fn rejected(&self) -> u64 {
        self.rejected_by_cause.iter().sum()
    }

    /// Whether there were records, and every one was rejected.
    pub fn all_rejected(&self) -> bool {
        self.accepted + self.filtered == 0 && self.rejected() > 0
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.filtered += other.filtered;
        for (sum, count) in self.rejected_by_cause.iter_mut().zip(other.rejected_by_cause) {
            *sum += count;
        }
    }
}

/// One rejected record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The line that it starts on, from 1.
    pub line: u64,
    /// The broad cause.
    pub cause: Cause,
    /// The cause in words, on one line and safe to print.
    pub reason: String,
    /// The record's first 4 KiB, as sent.
    pub record: String,
    /// The bytes that were skipped, if they may hold other records. Otherwise it is 0.
    pub skipped_bytes: u64,
}

/// What became of the records in one body or chunk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// How many went each way.
    pub counts: Counts,
    /// The first [`Report::REJECTS_MAX`] of the rejected ones.
    pub rejects: Vec<Reject>,
    /// What was passed over in the others.
    pub notes: Vec<Note>,
}

impl Report {
    /// Rejects past this many are only counted.
    pub const REJECTS_MAX: usize = 100;

    /// A whole body that could not be read, as one reject. If only its header is at fault, each of
    /// its lines counts.
    pub fn of_unreadable(body: &[u8], error: &BodyError) -> Self {
        let is_limit = matches!(error, BodyError::TooLarge { .. });
        let cause = if is_limit { Cause::Limit } else { Cause::Syntax };
        let mut counts = Counts::default();
        let lines = body.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let records = if matches!(error, BodyError::Header(_)) { lines.count().max(1) } else { 1 };
        counts.rejected_by_cause[cause as usize] = records as u64;
        let record = String::from_utf8_lossy(&body[..body.len().min(KEPT_RECORD_BYTES_MAX)]).into();
        let reason = error.to_string();
        let rejects = vec![Reject { line: 1, cause, reason, record, skipped_bytes: 0 }];
        Self { counts, rejects, notes: Vec::new() }
    }

    /// Adds what became of later records.
    pub fn absorb(&mut self, later: Report) {
        self.counts += later.counts;
        let room = Self::REJECTS_MAX.saturating_sub(self.rejects.len());
        self.rejects.extend(later.rejects.into_iter().take(room));
        later.notes.iter().for_each(|note| note.add_to(&mut self.notes));
    }
}

/// Why a value does not fit its field.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Misfit {
    Type,
    TooLong,
    NotUtf8,
    Nul,
    DecimalMark,
    MixedSigns,
    /// Its currency sign is not the one of earlier bodies, or of the config.
    OtherSign,
    SignOnPrice,
    Rounded,
}

/// A reason to reject a record. It is put into words only if someone will read them.
#[derive(Debug)]
pub(crate) enum Fault<'a> {
    BrokenJson(Broken),
    UnclosedArray,
    NotAnObject,
    BrokenQuote,
    OtherFields,
    WrongWidth { expected: usize, found: usize },
    Mismatch(Mismatch<'a>),
    TooDeep,
    TooLong,
    Endless { bytes: u64, next_line: u64 },
    TooManyElements,
    TooMuchText,
    Unfit { field: usize, misfit: Misfit, found: &'a [u8], is_json: bool },
    Missing { field: usize },
    Failed { part: Part, error: EvalError },
    Late { time: Nanos, keep: Duration },
    Expired { time: Nanos },
    Future { time: Nanos },
    Keyed(Box<(Cause, String)>),
}

/// The part of a stream's config that holds an expression.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    Field(usize),
    Filter,
    Derived(usize),
}

impl Fault<'_> {
    pub fn cause(&self) -> Cause {
        match self {
            Self::BrokenJson(_)
            | Self::UnclosedArray
            | Self::NotAnObject
            | Self::BrokenQuote
            | Self::OtherFields
            | Self::WrongWidth { .. }
            | Self::Mismatch(_) => Cause::Syntax,
            Self::TooDeep
            | Self::TooLong
            | Self::Endless { .. }
            | Self::TooManyElements
            | Self::TooMuchText => Cause::Limit,
            Self::Unfit { .. } => Cause::Type,
            Self::Missing { .. } => Cause::Missing,
            Self::Failed { .. } => Cause::Expression,
            Self::Late { .. } | Self::Expired { .. } => Cause::Late,
            Self::Future { .. } => Cause::Future,
            Self::Keyed(verdict) => verdict.0,
        }
    }

    pub fn reason(&self, stream: &Stream, limits: &Bounds, pass: &Pass) -> String {
        let name = |field: usize| &stream.fields[field].name;
        let time_name = stream.time.map_or("time", |field| name(field));
        match self {
            Self::BrokenJson(broken) => {
                format!(
                    "broken JSON: expected {}, found {}",
                    broken.expected.text(),
                    broken.found(pass.input)
                )
            }
            Self::UnclosedArray => {
                "broken JSON: the array of records has no closing `]`; was it cut short?".into()
            }
            Self::NotAnObject => "a record must be a JSON object".into(),
            Self::BrokenQuote => "a quoted cell does not end in a quote of its own".into(),
            Self::OtherFields => {
                "this `#Fields:` has other columns than the first; split the file here".into()
            }
            Self::WrongWidth { expected, found } => {
                let noun = if *expected == 1 { "column" } else { "columns" };
                format!("expected {expected} {noun}, found {found}")
            }
            Self::Mismatch(mismatch) => {
                mismatch.reason(stream.log_format.as_ref().expect("only a log's line mismatches"))
            }
            Self::TooDeep => format!("nested deeper than max_depth ({})", limits.max_depth),
            Self::TooLong => format!("longer than max_inflated ({} bytes)", limits.max_inflated),
            Self::TooManyElements => {
                format!("its declared arrays have more than {} elements", limits.elements_max)
            }
            Self::Endless { bytes, next_line } => format!(
                "longer than max_inflated ({} bytes), or broken; \
                 skipped {bytes} bytes, to line {next_line}",
                limits.max_inflated
            ),
            Self::TooMuchText => {
                format!("its fields hold more than {} bytes of text", limits.text_bytes_max)
            }
            Self::Unfit { field, misfit, found, is_json } => {
                let quote = if *is_json { "" } else { "\"" };
                let shown = format!("{quote}{}{quote}", excerpt(found));
                let reason = match misfit {
                    Misfit::NotUtf8 => {
                        format!("{shown} is not {}", malformation(stream, found, *is_json, pass))
                    }
                    _ => misfit.explain(stream, *field, limits, &shown),
                };
                format!("{}: {reason}", name(*field))
            }
            Self::Missing { field } if stream.time == Some(*field) => {
                format!("{time_name}: the record's time is missing")
            }
            Self::Missing { field } => format!("{}: required, but missing", name(*field)),
            Self::Keyed(verdict) => verdict.1.clone(),
            Self::Failed { part, error } => match part {
                Part::Field(field) => format!("{}: {error}", name(*field)),
                Part::Filter => format!("where: {error}"),
                Part::Derived(index) => format!("{}: {error}", stream.derived[*index].label),
            },
            Self::Late { time, keep } => format!(
                "{time_name}: {} is too late: its window ended more than keep ({}) ago",
                format_time(*time),
                bidtally_plan::format_duration(*keep),
            ),
            Self::Expired { time } => format!(
                "{time_name}: {} is too late: windows that old have expired here, under a shorter \
                 keep; count it with `bidtally run`",
                format_time(*time),
            ),
            Self::Future { time } => format!(
                "{time_name}: {} is more than max_future ({}) ahead of the clock",
                format_time(*time),
                bidtally_plan::format_duration(stream.max_future),
            ),
        }
    }
}

impl Misfit {
    /// Whether the value may be good, so that it must not quietly become NULL.
    pub fn is_ambiguous(self) -> bool {
        matches!(self, Self::DecimalMark | Self::MixedSigns | Self::OtherSign | Self::SignOnPrice)
    }

    pub fn explain(self, stream: &Stream, field: usize, limits: &Bounds, found: &str) -> String {
        let field = &stream.fields[field];
        match (self, field.column.ty) {
            (Self::Type, Type::Time) => {
                format!("expected {}, found {found}", field.time_format.describe())
            }
            (Self::Type, ty) => format!("expected {ty}, found {found}"),
            (Self::TooLong, _) => format!("longer than max_string ({} bytes)", limits.max_string),
            (Self::NotUtf8, _) => format!("{found} is not {WELL_FORMED}"),
            (Self::Nul, _) => format!("{found} holds a NUL character"),
            (Self::Rounded, _) => {
                format!("{found} was rounded by a spreadsheet; save the column as text")
            }
            (Self::DecimalMark, _) => format!(
                "cannot tell a decimal mark from a thousands separator in {found}; \
                 correct it, or set the stream's `decimal_mark`"
            ),
            (Self::MixedSigns, _) => format!(
                "{found} has a currency sign that the rest of its column does not share; \
                 put the currency in a column of its own"
            ),
            (Self::OtherSign, _) if stream.currency_signs.is_some() => {
                format!("{found} has a currency sign that is not in the stream's `currency_signs`")
            }
            (Self::OtherSign, _) => format!(
                "{found} could be added to amounts in another currency; \
                 name the signs to take in the stream's `currency_signs`"
            ),
            (Self::SignOnPrice, _) => format!(
                "{found} has a currency sign, which the ledger would have to guess at; \
                 put a code such as USD in the column `currency`"
            ),
        }
    }
}

/// Says what malformed text is not. It advises `encoding` only where that could help.
fn malformation(stream: &Stream, found: &[u8], is_json: bool, pass: &Pass) -> String {
    match str::from_utf8(found) {
        Ok(_) if is_json => "text: a \\u escape is half of a surrogate pair".into(),
        Ok(_) => "UTF-8 once its escapes are decoded".into(),
        Err(_) if pass.heeds_encoding => {
            format!("{}; for another encoding, set the stream's `encoding`", stream.encoding.name())
        }
        Err(_) => WELL_FORMED.into(),
    }
}

/// The start of some input, fit for one line of a log or a terminal.
pub fn excerpt(bytes: &[u8]) -> String {
    const BYTES_MAX: usize = 80;
    let mut text = String::new();
    for character in String::from_utf8_lossy(&bytes[..bytes.len().min(BYTES_MAX)]).chars() {
        if character.is_control() {
            text.extend(character.escape_debug());
        } else {
            text.push(character);
        }
    }
    if bytes.len() > BYTES_MAX {
        text.push_str("...");
    }
    text
}
