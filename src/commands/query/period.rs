//! The period that an answer covers, and how it differs from the one that was asked for.

use bidtally_client::http::Reply;
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

/// Every time is the server's reading, so this machine's clock and zone play no part.
pub struct Period {
    asked: [Option<Timestamp>; 2],
    covered: [Timestamp; 2],
    /// `None` if every window is whole.
    complete_from: Option<Timestamp>,
    partial_steps: Vec<Timestamp>,
    zone: TimeZone,
}

impl Period {
    /// Reads the headers that every format has.
    pub fn of(reply: &Reply) -> Option<Period> {
        let time = |name| reply.header(name)?.parse::<Timestamp>().ok();
        let zone = TimeZoneDatabase::bundled().get(reply.header("bidtally-timezone")?);
        let complete_from = time("bidtally-complete-from")?;
        let partial_steps = reply.header("bidtally-partial-steps").unwrap_or_default().split(", ");
        Some(Period {
            partial_steps: partial_steps.filter_map(|start| start.parse().ok()).collect(),
            asked: [time("bidtally-asked-from"), time("bidtally-asked-to")],
            covered: [time("bidtally-from")?, time("bidtally-to")?],
            complete_from: (complete_from > Timestamp::UNIX_EPOCH).then_some(complete_from),
            zone: zone.unwrap_or(TimeZone::UTC),
        })
    }

    /// What to say beside an answer that does not cover just what was asked for.
    pub fn notes(&self) -> Vec<String> {
        let [from, to] = self.covered;
        let is_moved = |end: usize| self.asked[end].is_some_and(|it| it != self.covered[end]);
        let mut notes = Vec::new();
        if is_moved(0) || is_moved(1) {
            let cause = if self.gap().is_some() { "" } else { ", since a window is never split" };
            let (from_text, to_text) = (self.local(from), self.local(to));
            notes.push(if from == to {
                format!("the answer covers no window{cause}")
            } else {
                format!("the answer covers {from_text} to {to_text}{cause}")
            });
        }
        for &start in &self.partial_steps {
            notes.push(format!(
                "the answer covers only a part of the step at {}",
                self.local(start)
            ));
        }
        if self.gap().is_none() {
            notes.extend(self.lack_before(from));
        }
        notes
    }

    /// Why the answer is partial, if the user named a time for which the rollup is not whole.
    pub fn gap(&self) -> Option<String> {
        let earliest = self.asked.into_iter().flatten().min()?;
        self.lack_before(earliest)
    }

    fn lack_before(&self, time: Timestamp) -> Option<String> {
        let complete_from = self.local(self.complete_from.filter(|&it| time < it)?);
        Some(format!(
            "windows before {complete_from} are past the rollup's `retain`, or may lack events"
        ))
    }

    /// RFC 3339 on the query's clock.
    fn local(&self, time: Timestamp) -> String {
        let offset = self.zone.to_offset(time);
        if offset.is_zero() {
            time.to_string()
        } else {
            time.display_with_offset(offset).to_string()
        }
    }
}
