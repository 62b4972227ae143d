//! Reads a query's parameters.

use std::ops::Range;
use std::time::Duration;

use crate::input;
use crate::input::invalid;
use crate::reply::Failure;
use bidtally_expr::Nanos;
use bidtally_plan::{Rollup, format_duration, parse_duration};
use bidtally_rollup::Csv;
use bidtally_rollup::query::{Clauses, LIMIT_MAX, QueryError, Scan, Timeline};
use bidtally_state::StoredTotals;
use hyper::Uri;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::period::{Period, Reach};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
/// How long `fill=true` goes on showing a group that has stopped.
const LOOK_BACK_DEFAULT: Duration = Duration::from_hours(24);
pub const TIMEOUT_MAX: Duration = Duration::from_secs(300);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    /// Takes windows that start at or after this: RFC 3339, Unix time, or a date or time in the
    /// zone. `now`, or a time ago such as `-90m`, also takes the window that it falls in. `closed`
    /// is the end of the last window that has closed, and `closed-15m` counts back from it.
    from: Option<String>,
    /// Takes windows that start before this, which is written like `from`.
    to: Option<String>,
    /// Regroups `window_start` into windows of this length, such as `1h`, `1d` or `1mo`.
    step: Option<String>,
    /// The IANA zone of `step` and of dates. By default, the rollup's.
    timezone: Option<String>,
    /// `true` gives a group a row of zeros where it has none, if it has a row in the period or in
    /// the 24 hours before. A duration does the same, and looks back that far.
    fill: Option<String>,
    /// A SQL condition.
    #[serde(rename = "where")]
    filter: Option<String>,
    /// The keys to keep, and `window_start`, between commas. Empty gives the grand total.
    by: Option<String>,
    /// Keys, between commas. Conditions on measures then pick such groups by their totals over the
    /// whole period, and the answer is made of those groups' rows.
    per: Option<String>,
    /// Columns of the answer, between commas. `-spend` descends.
    order: Option<String>,
    /// Gives only the first rows.
    #[schemars(with = "Option<u32>", range(min = 1, max = "LIMIT_MAX"))]
    limit: Option<String>,
    /// By default `json`.
    #[schemars(with = "Option<FormatName>")]
    format: Option<String>,
    /// For CSV: whether what a spreadsheet would run gets a leading `'`. By default it does.
    #[schemars(with = "Option<bool>")]
    escape_formulas: Option<String>,
    /// In a cluster: whether to answer even if a partition is missing. By default that is a 503.
    #[schemars(with = "Option<bool>")]
    partial: Option<String>,
    /// A duration of up to `5m`. By default `30s`.
    timeout: Option<String>,
}

#[derive(JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(dead_code, reason = "the text is read by hand, since an empty one is ignored")]
enum FormatName {
    Json,
    Csv,
    Prometheus,
}

/// All that decides the rows. Other nodes are sent it, so its names are part of that format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    /// Its id, which covers its meaning.
    pub rollup: u64,
    /// Windows that start from this, and before `to`.
    pub from: Nanos,
    pub to: Nanos,
    #[serde(rename = "where")]
    filter: Option<String>,
    by: Option<String>,
    per: Option<String>,
    order: Option<String>,
    limit: Option<usize>,
    /// A node of an earlier release neither sends nor reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    step: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
    /// For `fill`: the windows that start from the first time, and before the second, are read
    /// for their groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fill: Option<[Nanos; 2]>,
}

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Csv(Csv),
    Prometheus,
}

pub struct Asked {
    pub question: Question,
    pub period: Period,
    pub format: Format,
    pub timeout: Duration,
    pub takes_partial: bool,
}

impl Question {
    pub fn clauses(&self) -> Clauses<'_> {
        let Question { filter, by, per, order, limit, .. } = self;
        Clauses {
            filter: filter.as_deref(),
            by: by.as_deref(),
            per: per.as_deref(),
            order: order.as_deref(),
            limit: *limit,
            step: self.step.as_deref(),
            timezone: self.timezone.as_deref(),
            fill: self.fill.is_some(),
        }
    }

    /// Whether it has a member that a node must not pass over, as the first release would.
    pub fn has_calendar(&self) -> bool {
        self.step.is_some() || self.timezone.is_some() || self.fill.is_some()
    }

    /// Gives a scan one store's windows. Returns the time before which they may not be complete.
    pub fn feed(&self, totals: &StoredTotals, scan: &mut Scan) -> Result<Nanos, QueryError> {
        if let Some([from, to]) = self.fill {
            totals.feed_earlier(scan, from..to)?;
        }
        let Some(reach) = self.reach else { return totals.feed(scan, self.from..self.to) };
        let retained_from =
            reach.retained_from(&scan.query().rollup().windows, totals.retain(scan));
        Ok(totals.feed(scan, reach.asked_from.max(retained_from)..self.to)?.max(retained_from))
    }

    /// The question that finds the groups of `per`, over the same windows.
    fn choosing(&self) -> Question {
        let Clauses { filter, by, per, order, limit, .. } = self.clauses().choosing();
        let [filter, by, per, order] = [filter, by, per, order].map(|it| it.map(String::from));
        Question { filter, by, per, order, limit, ..self.clone() }
    }
}

impl Asked {
    /// The question that finds the groups of `per`. It reads steps, and so goes on to the end of
    /// the last sliding window.
    pub fn choosing(&self) -> Question {
        let (rows, to) = (&self.period.timeline.rows, self.question.to);
        let to = if rows.slides() { rows.end_of(to.saturating_sub(1)) } else { to };
        Question { to, ..self.question.choosing() }
    }

    pub fn read(uri: &Uri, rollup: &Rollup) -> Result<Asked, Failure> {
        let written: Parameters = input::query(uri)?;
        let now = bidtally_store::now();
        let (step, timezone) = (given(&written.step), given(&written.timezone));
        let clauses = Clauses { step, timezone, by: written.by.as_deref(), ..Clauses::default() };
        let bounds = [given(&written.from), given(&written.to)];
        let period = Period::read_on(Timeline::new(rollup, clauses)?, bounds, rollup, now)?;
        let [step, timezone] = [step, timezone].map(|text| text.map(String::from));
        let fill = read_fill(given(&written.fill))?.map(|back| period.starts_before(back));
        let limit = given(&written.limit).map(str::parse).transpose();
        let limit = limit.map_err(|_| invalid(format!("`limit` is from 1 to {LIMIT_MAX}")))?;
        let (format, timeout) = (read_format(&written)?, read_timeout(given(&written.timeout))?);
        let takes_partial = given(&written.partial).map_or(Ok(false), str::parse);
        let takes_partial =
            takes_partial.map_err(|_| invalid("`partial` is `true` or `false`".into()))?;
        let Parameters { filter, by, per, order, .. } = written;
        let Range { start: from, end: to } = period.starts();
        let (rollup, reach) = (rollup.id, Some(period.reach()));
        let question = Question {
            rollup,
            from,
            to,
            filter,
            by,
            per,
            order,
            limit,
            reach,
            step,
            timezone,
            fill,
        };
        Ok(Asked { question, period, format, timeout, takes_partial })
    }
}

/// A form sends the fields that were left empty too.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn read_format(written: &Parameters) -> Result<Format, Failure> {
    let escapes_formulas = given(&written.escape_formulas).map_or(Ok(true), str::parse);
    let escapes_formulas =
        escapes_formulas.map_err(|_| invalid("`escape_formulas` is `true` or `false`".into()))?;
    match given(&written.format) {
        None | Some("json") => Ok(Format::Json),
        Some("csv") => Ok(Format::Csv(Csv { escapes_formulas, ..Csv::default() })),
        Some("prometheus") => Ok(Format::Prometheus),
        Some(_) => Err(invalid("`format` is `json`, `csv` or `prometheus`".into())),
    }
}

/// How far before the period to look for groups, if the query wants rows of zeros.
fn read_fill(text: Option<&str>) -> Result<Option<Duration>, Failure> {
    match text {
        None | Some("false") => Ok(None),
        Some("true") => Ok(Some(LOOK_BACK_DEFAULT)),
        Some(text) => parse_duration(text).map(Some).map_err(|_| {
            invalid(
                "`fill` is `true`, `false`, or how far to look back for groups, such as 7d".into(),
            )
        }),
    }
}

fn read_timeout(text: Option<&str>) -> Result<Duration, Failure> {
    let timeout = text.map_or(Ok(TIMEOUT_DEFAULT), parse_duration).ok();
    timeout.filter(|timeout| !timeout.is_zero() && *timeout <= TIMEOUT_MAX).ok_or_else(|| {
        let most = format_duration(TIMEOUT_MAX);
        invalid(format!("`timeout` is a duration such as 10s, and at most {most}"))
    })
}
