//! `--max-rejects`: how many records a run may lose and still publish.

use std::fmt;
use std::str::FromStr;

use anyhow::bail;
use bidtally_batch::Counted;
use bidtally_decode::Cause;
use bidtally_plan::Plan;
use indicatif::HumanCount;

/// A limit on lost records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxRejects {
    /// In all the inputs together.
    Records(u64),
    /// Of each stream, so that a large one cannot hide the loss of a small one.
    Percent(f64),
}

impl FromStr for MaxRejects {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_share = |percent: &f64| (0.0..=100.0).contains(percent);
        let limit = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(is_share).map(Self::Percent),
            None => text.parse().ok().map(Self::Records),
        };
        limit.ok_or("expected a number of records such as 50, or a share from 0% to 100%")
    }
}

impl fmt::Display for MaxRejects {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Records(records) => write!(out, "{records}"),
            Self::Percent(percent) => write!(out, "{percent}%"),
        }
    }
}

/// The records of some streams, and those of them that are in no total.
#[derive(Default)]
struct Loss<'a> {
    streams: Vec<&'a str>,
    records: u64,
    rejected: u64,
    /// An estimate of those that were skipped along with a broken one.
    hidden: u64,
    /// Ad events that were never booked. The run's books end with it, so they never will be.
    waiting: u64,
    /// Rows of joins that the ledger would not take.
    unbooked: u64,
}

/// The streams that take input, and whose records reach the ledger.
fn booked_inputs(plan: &Plan) -> impl Iterator<Item = usize> {
    plan.ledger.iter().flat_map(|ledger| &ledger.streams).map(|&stream| plan.root_of(stream))
}

impl MaxRejects {
    /// Fails, and names the causes, if the run has lost more than this.
    pub fn check(self, totals: &Counted, plan: &Plan) -> anyhow::Result<()> {
        let all: Vec<_> = totals.summary.streams.keys().copied().collect();
        let groups = match self {
            Self::Records(_) => vec![all.clone()],
            Self::Percent(_) => {
                let booked = plan.ledger.iter().map(|_| booked_inputs(plan).collect());
                all.iter().map(|&stream| vec![stream]).chain(booked).collect()
            }
        };
        let mut losses = groups.iter().map(|streams| Loss::of(streams, totals, plan));
        let Some(loss) = losses.find(|loss| self.is_passed_by(loss)) else { return Ok(()) };
        let is_whole_run = loss.streams.len() == all.len();
        let within = if is_whole_run {
            String::new()
        } else {
            format!(" of `{}`", loss.streams.join("`, `"))
        };
        bail!(
            "{}{} of {} records{within} ({:.2}%) would be in no total, which is more than \
             --max-rejects {self}, so nothing was published: {}; mend the cause, or raise \
             --max-rejects",
            if loss.hidden > 0 { "about " } else { "" },
            HumanCount(loss.lost()),
            HumanCount(loss.records),
            loss.percent(),
            loss.causes(totals),
        )
    }

    fn is_passed_by(self, loss: &Loss) -> bool {
        match self {
            Self::Records(records) => loss.lost() > records,
            Self::Percent(percent) => loss.percent() > percent,
        }
    }
}

impl<'a> Loss<'a> {
    fn of(streams: &[usize], totals: &Counted, plan: &'a Plan) -> Self {
        let (mut loss, tallies) = (Self::default(), &totals.summary.streams);
        for (&stream, tally) in tallies.iter().filter(|(stream, _)| streams.contains(stream)) {
            loss.streams.push(&plan.streams[stream].name);
            loss.records += tally.records + tally.hidden();
            loss.rejected += tally.rejected;
            loss.hidden += tally.hidden();
        }
        // The books do not say which stream a waiting event came from.
        let joins = plan.operators.iter().zip(&totals.decided);
        let joins = joins.filter(|(join, _)| streams.contains(&plan.root_of(join.stream)));
        loss.unbooked = joins.map(|(_, decided)| decided.counts.unbooked).sum();
        if booked_inputs(plan).filter(|it| tallies.contains_key(it)).all(|it| streams.contains(&it))
        {
            loss.waiting = totals.booked.as_ref().map_or(0, |it| it.overview.events.waiting);
        }
        loss
    }

    fn lost(&self) -> u64 {
        self.rejected + self.hidden + self.waiting + self.unbooked
    }

    fn percent(&self) -> f64 {
        // A record may hold several ad events.
        100.0 * self.lost().min(self.records) as f64 / self.records.max(1) as f64
    }

    fn causes(&self, totals: &Counted) -> String {
        let counts = totals.summary.counts;
        let by_cause = Cause::ALL.iter().zip(counts.rejected_by_cause).filter(|(_, n)| *n > 0);
        let by_cause = by_cause.map(|(cause, n)| format!("{}: {}", cause.name(), HumanCount(n)));
        // Causes are counted for the whole run, so they fit only a loss that has all its rejects.
        let rejected = match self.rejected == counts.rejected() {
            true => format!("rejected ({})", Vec::from_iter(by_cause).join(", ")),
            false => "rejected".into(),
        };
        let causes = [
            (self.rejected, rejected.as_str()),
            (self.hidden, "or so skipped after a broken record"),
            (self.waiting, "not booked for want of a campaign or a rate"),
            (self.unbooked, "joined, but no ad event that the ledger takes"),
        ];
        let causes = causes.iter().filter(|(count, _)| *count > 0);
        Vec::from_iter(causes.map(|(count, why)| format!("{} {why}", HumanCount(*count))))
            .join(", ")
    }
}
