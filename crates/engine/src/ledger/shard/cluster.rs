//! What a shard does only in a cluster: takes events from its partition, and passes some on.
//!
//! Its log is never replayed there. Each job stores the books, with the inbox that they match.

use bidtally_connector::Part;
use bidtally_expr::Nanos;
use bidtally_ledger::Time;
use bidtally_state::Error;
use bidtally_state::inbox::Inbox;

use super::Shard;
use crate::ledger::record::Kind;
use crate::ledger::routing::partition_of;
use crate::ledger::runs::Run;
use crate::ledger::{Directory, runs, unreadable};

/// The books forget nothing that a silent edge may still send a copy of, for up to this long.
const SILENCE_MAX: Nanos = 24 * 3600 * 1_000_000_000;
/// So that one step delays no decision for long.
const PASSED_PER_STEP_MAX: usize = 256;

/// A campaign whose events may wait in this shard, and its account, which is another's.
pub type MisroutedCampaign = (String, String);

/// Every campaign that is another shard's. It may take long, so the shard's thread never calls it.
pub fn all_misrouted_campaigns(directory: &Directory, part: Part) -> Vec<MisroutedCampaign> {
    let entries = directory.entries();
    entries
        .iter()
        .filter_map(|(campaign, account)| misrouted_campaign(campaign, account, part))
        .collect()
}

fn misrouted_campaign(campaign: &str, account: &str, part: Part) -> Option<MisroutedCampaign> {
    let is_foreign = partition_of(account.as_bytes(), part.count) != part.index;
    is_foreign.then(|| (campaign.into(), account.into()))
}

impl Shard {
    /// Books one run. No job begins until [`hear`](Self::hear) follows the last of a batch.
    pub fn take_run(&mut self, run: &Run, trusted: Nanos) -> Result<(), Error> {
        self.is_taking = true;
        let time = Time { now: run.arrival, trusted: self.hold_back(trusted).min(run.arrival) };
        let kind =
            if run.has_waited { Kind::Passed } else { Kind::Events { lane: 0, position: 0 } };
        self.record(time, kind, &run.events)
    }

    /// Says that the books have all that this inbox has taken.
    pub fn hear(&mut self, inbox: Inbox) {
        (self.is_taking, self.heard_through) = (false, inbox.complete_through());
        self.inbox = Some(inbox);
    }

    /// Whether it has booked some runs of a batch, and not all.
    pub fn is_taking(&self) -> bool {
        self.is_taking
    }

    /// Whether it is in a cluster.
    pub fn has_inbox(&self) -> bool {
        self.inbox.is_some()
    }

    /// The time by which the books may forget.
    pub fn hold_back(&self, trusted: Nanos) -> Nanos {
        self.heard_through.clamp(trusted.saturating_sub(SILENCE_MAX), trusted)
    }

    /// The campaigns that events wait for here, and that are now known to be another shard's. It
    /// also says whether events wait for campaigns that the books do not list: see
    /// [`all_misrouted_campaigns`].
    pub fn misrouted_campaigns(
        &self,
        directory: &Directory,
        part: Part,
    ) -> (Vec<MisroutedCampaign>, bool) {
        let (campaigns, has_unlisted) = self.books.awaited_campaigns();
        let accounts = directory.accounts();
        let misrouted_campaign = |campaign: &String| {
            misrouted_campaign(campaign, accounts.get(campaign.as_str())?, part)
        };
        (campaigns.iter().filter_map(misrouted_campaign).collect(), has_unlisted)
    }

    /// Moves some waiting events to the outbox, and drops each campaign that has no more.
    pub fn pass_on(
        &mut self,
        misrouted_campaigns: &mut Vec<MisroutedCampaign>,
        time: Time,
    ) -> Result<(), Error> {
        let (mut row, mut event, mut has_events) = (Vec::new(), Vec::new(), false);
        runs::put_head(time.now, true, &mut row);
        for _ in 0..PASSED_PER_STEP_MAX {
            let Some((campaign, account)) = misrouted_campaigns.last() else { break };
            if !self.books.take_waiting(campaign, &mut event).map_err(unreadable)? {
                misrouted_campaigns.pop();
            } else if !event.is_empty() {
                runs::put_event(account, &event, &mut row);
                has_events = true;
            }
        }
        if !has_events {
            return Ok(());
        }
        self.counting.forward.push(time.now, |out| out.extend_from_slice(&row));
        // An empty record, so that the next job stores the books.
        self.record(time, Kind::Passed, &[])
    }
}
