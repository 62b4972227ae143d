//! Columns that are made from a sample's own: the parameters of a logged request, and a date
//! joined to its time of day.

use std::collections::HashMap;

use bidtally_decode::form_decoded;
use bidtally_plan::Step;

use super::names::{Role, Words, members};
use super::sample::{Column, Sample, Source};

/// Where an access log and a W3C log keep the query string.
const REQUESTS: [&str; 2] = ["request", "cs-uri-query"];
/// Scanners and cache busters send no end of names.
const PARAMETERS_MAX: usize = 1000;

/// A pixel or a win notice carries its event in its URL. The parameters that most requests have
/// become columns, and so does any money, since only a few of a log's lines may be wins.
pub fn add_parameters(sample: &mut Sample) {
    let is_request = |column: &&Column| members(&column.steps).any(|it| REQUESTS.contains(&it));
    let Some(requests) = sample.columns.iter().find(is_request) else { return };
    let mut columns = Vec::<Column>::new();
    let mut places = HashMap::new();
    for (name, value) in requests.values.iter().flat_map(|request| parameters(request)) {
        if places.len() < PARAMETERS_MAX && !places.contains_key(name) {
            places.insert(name, columns.len());
            let steps = [&requests.steps[..], &[Step::Member(name.into())]].concat();
            columns.push(Column { source: Source::Parameter, ..Column::at(steps) });
        }
        if let Some(&place) = places.get(name) {
            columns[place].values.push(form_decoded(value).collect());
        }
    }
    columns.retain(|column| {
        2 * column.values.len() >= sample.records
            || matches!(Words::of(&column.steps).role(), Role::Money | Role::Currency)
    });
    sample.columns.extend(columns);
}

/// The plainly named parameters that have a value, in a request line or a bare query string.
fn parameters(request: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    let mark = request.iter().position(|byte| *byte == b'?');
    let query =
        request[mark.map_or(0, |mark| mark + 1)..].split(|byte| b" #".contains(byte)).next();
    query.unwrap_or_default().split(|byte| *byte == b'&').filter_map(|pair| {
        let (name, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let is_wanted = !name.is_empty() && name.iter().all(is_plain) && value.len() > 1;
        Some((str::from_utf8(name).ok().filter(|_| is_wanted)?, &value[1..]))
    })
}

/// W3C logs and many exports have a column `date` and a column `time`.
pub fn add_timestamp(sample: &mut Sample) {
    let named = |names: &[&str]| {
        sample.columns.iter().position(|column| match &column.steps[..] {
            [Step::Member(name)] => names.iter().any(|known| name.eq_ignore_ascii_case(known)),
            _ => false,
        })
    };
    let (Some(date), Some(clock)) =
        (named(&["date", "day", "date-local"]), named(&["time", "time-local"]))
    else {
        return;
    };
    if sample.columns[clock].share(is_clock) < 90 {
        return;
    }
    let pairs = sample.columns[date].values.iter().zip(&sample.columns[clock].values);
    let values = pairs.map(|(date, clock)| [date, &b" "[..], clock].concat().into()).collect();
    // No real column has this path, since a member named `date` that holds text has no members.
    let steps = [&sample.columns[date].steps[..], &[Step::Member("time".into())]].concat();
    sample.columns.push(Column {
        values,
        source: Source::Joined([date, clock]),
        ..Column::at(steps)
    });
}

/// Whether it is a time of day with no date, such as `12:00:05`.
fn is_clock(value: &[u8]) -> bool {
    matches!(value, [b'0'..=b'9', b':', ..] | [b'0'..=b'2', b'0'..=b'9', b':', ..])
}
