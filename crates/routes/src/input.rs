//! Reads JSON bodies and query strings, with errors that name the field.

use bidtally_ledger::DateSchema;
use hyper::Uri;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::reply::Failure;
pub use crate::reply::invalid;

const LIMIT_DEFAULT: usize = 100;
pub(crate) const LIMIT_MAX: usize = 1000;

/// The token in the value of an `Authorization` header.
pub fn bearer(value: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = value.split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

/// Reads a body that is a JSON object.
pub fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // serde would also fill a struct from an array, by position.
    if body.trim_ascii_start().first() != Some(&b'{') {
        let hint = if str::from_utf8(body).is_ok() { "" } else { ", in UTF-8 and not compressed" };
        return Err(invalid(format!("the body must be a JSON object{hint}")));
    }
    // Tracking the path costs time, so only a body that has failed pays for it.
    serde_json::from_slice(body).map_err(|error| {
        let mut reader = serde_json::Deserializer::from_slice(body);
        match serde_path_to_error::deserialize::<_, T>(&mut reader) {
            Err(traced) if error.is_data() => invalid(traced.to_string()),
            _ => invalid(format!("the body is not valid JSON: {error}")),
        }
    })
}

/// Reads a query string.
pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Failure> {
    match axum::extract::Query::try_from_uri(uri) {
        Ok(query) => Ok(query.0),
        Err(error) => {
            let text = error.body_text();
            let cause = text.split_once(": ").map_or(&*text, |(_, cause)| cause);
            Err(invalid(format!("in the query string, {cause}")))
        }
    }
}

/// The query of a list.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// By default 100.
    #[schemars(range(min = 1, max = "LIMIT_MAX"))]
    limit: Option<usize>,
    /// Lists only the campaigns of this account.
    pub account: Option<String>,
    /// By default `json`. `prometheus` gives the whole list as gauges, with no `after` or `limit`.
    format: Option<ListFormat>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ListFormat {
    Json,
    Prometheus,
}

impl Paging {
    pub(crate) fn wants_gauges(&self) -> Result<bool, Failure> {
        let wants_gauges = self.format == Some(ListFormat::Prometheus);
        if wants_gauges && (self.after.is_some() || self.limit.is_some()) {
            let cause =
                "`format=prometheus` gives the whole list, so it takes no `after` or `limit`";
            return Err(invalid(cause.into()));
        }
        Ok(wants_gauges)
    }

    pub(crate) fn limit(&self) -> Result<usize, Failure> {
        checked_limit(self.limit)
    }

    pub(crate) fn limit_of_accounts(&self) -> Result<usize, Failure> {
        match self.account {
            Some(_) => Err(invalid("only the list of campaigns takes `account`".into())),
            None => self.limit(),
        }
    }
}

/// The query of a list of disputes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DisputePaging {
    /// The `next` of the page before.
    after: Option<String>,
    /// By default 100.
    #[schemars(range(min = 1, max = "LIMIT_MAX"))]
    limit: Option<usize>,
}

/// Where a page of disputes starts, and how long it is.
pub type DisputePage = (Option<u64>, usize);

impl DisputePaging {
    pub(crate) fn page(&self) -> Result<DisputePage, Failure> {
        let after = self.after.as_deref().filter(|after| !after.is_empty()).map(str::parse);
        let wrong = |_| invalid("`after` is the `next` of the page before".into());
        Ok((after.transpose().map_err(wrong)?, checked_limit(self.limit)?))
    }
}

fn checked_limit(limit: Option<usize>) -> Result<usize, Failure> {
    match limit.unwrap_or(LIMIT_DEFAULT) {
        limit @ 1..=LIMIT_MAX => Ok(limit),
        _ => Err(invalid(format!("`limit` is from 1 to {LIMIT_MAX}"))),
    }
}

/// The query that names some waiting events.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Awaited {
    /// The id of the campaign that they wait for.
    #[schemars(length(min = 1), example = "Awaited::example")]
    pub campaign: String,
}

impl Awaited {
    fn example() -> &'static str {
        "c9"
    }
}

/// From one UTC day until just before another.
pub type Days = (Option<Date>, Option<Date>);

/// The query of a statement.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Period {
    /// The first UTC day.
    #[schemars(with = "Option<DateSchema>")]
    from: Option<String>,
    /// The UTC day after the last.
    #[schemars(with = "Option<DateSchema>")]
    to: Option<String>,
}

impl Period {
    pub(crate) fn days(&self) -> Result<Days, Failure> {
        let read = |name, text: &Option<String>| {
            let Some(text) = text.as_deref().filter(|text| !text.is_empty()) else {
                return Ok(None);
            };
            // Any other time of day would be dropped without a word.
            let date = Date::strptime("%F", text.strip_suffix("T00:00:00Z").unwrap_or(text));
            date.map(Some)
                .map_err(|_| invalid(format!("`{name}` is a UTC day, such as 2026-01-05")))
        };
        match (read("from", &self.from)?, read("to", &self.to)?) {
            (Some(from), Some(to)) if to < from => Err(invalid("`to` is before `from`".into())),
            days => Ok(days),
        }
    }
}
