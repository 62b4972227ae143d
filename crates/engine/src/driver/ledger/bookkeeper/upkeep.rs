//! What the ledger does once a second: pacing, a survey, and a look for expired events.

use std::time::Duration;

use bidtally_ledger::{Change, Survey};
use bidtally_state::Error;
use bidtally_store::{Moment, lock};
use tokio::sync::oneshot;

use super::{Bookkeeper, Effect};
use crate::driver::coordinator::Component;
use crate::ledger::unreadable;
use crate::shard::Priority;

const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// Lets the books forget while no event comes.
const TICK_EVERY: Duration = Duration::from_secs(600);

/// Dropping them says that a survey has ended.
type Askers = Vec<oneshot::Sender<()>>;

pub(super) struct Upkeep {
    last_upkeep: Duration,
    last_tick: Duration,
    /// Where the pass over the pacers goes on, while one is under way.
    pacing_from: Option<u32>,
    survey: Option<(Survey, Askers)>,
    /// Those who wait for a survey that has yet to begin, if one is wanted.
    next_survey: Option<Askers>,
}

impl Upkeep {
    pub fn new(start: Duration) -> Self {
        let next_survey = Some(Vec::new());
        Self { last_upkeep: start, last_tick: start, pacing_from: None, survey: None, next_survey }
    }

    pub fn want_survey(&mut self, asker: Option<oneshot::Sender<()>>) {
        self.next_survey.get_or_insert_default().extend(asker);
    }

    pub fn until_due(&self, now: Moment) -> Duration {
        UPKEEP_EVERY.saturating_sub(now.since(self.last_upkeep))
    }
}

impl Bookkeeper {
    /// Does a slice of each pass over the campaigns, and says whether there is more.
    pub(super) fn keep_up(&mut self) -> Result<bool, Error> {
        if self.upkeep.until_due(self.now).is_zero() {
            self.begin_upkeep()?;
        }
        let (books, Upkeep { pacing_from, survey, next_survey, .. }) =
            (&mut self.shard.operator.books, &mut self.upkeep);
        *pacing_from = pacing_from.and_then(|from| books.pace_slice(from, self.now.wall));
        if survey.is_none() {
            *survey = next_survey.take().map(|askers| (Survey::default(), askers));
        }
        if let Some((under_way, _)) = survey
            && let Some(health) = books.survey(under_way, self.now.wall).map_err(unreadable)?
        {
            *lock(&self.signs.health) = Some(health);
            *survey = None;
        }
        Ok(pacing_from.is_some() || survey.is_some() || next_survey.is_some())
    }

    fn begin_upkeep(&mut self) -> Result<(), Error> {
        let time = self.time(self.now.wall);
        self.upkeep.last_upkeep = self.now.steady;
        self.upkeep.pacing_from.get_or_insert(0);
        self.upkeep.want_survey(None);
        self.bulk.has_expired = self.shard.operator.books.has_expired(time);
        self.queue.retain(|work| !work.is_abandoned());
        self.set_aside.retain(|work| !work.is_abandoned());
        let failed = self.shard.operator.failed_values();
        let problem = (failed > 0).then(|| {
            format!("{failed} values in rollups of the ledger could not be computed, and are NULL")
        });
        self.effects.push(Effect::Report(Component::LedgerRows, problem));
        if self.now.since(self.upkeep.last_tick) >= TICK_EVERY
            && self.shard.try_change(time, &Change::Tick, Priority::Urgent)?
        {
            self.upkeep.last_tick = self.now.steady;
        }
        Ok(())
    }
}
