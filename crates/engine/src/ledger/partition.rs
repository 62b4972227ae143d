//! Passes events that wait in one shard of a cluster to the shard of their campaign's account.

use bidtally_connector::Part;
use bidtally_ledger::Time;
use bidtally_ledger::routing::partition_of;
use bidtally_state::Error;

use super::Shard;
use crate::ledger::{Directory, runs, unreadable};
use crate::shard::Kind;

/// So that one step delays no decision for long.
const PASSED_PER_STEP_MAX: usize = 256;

/// A campaign whose events may wait in this shard, and its account, which is another's.
pub type MisroutedCampaign = (String, String);

/// Every campaign that is another shard's. It may take long, so the shard's thread never calls it.
pub fn all_misrouted_campaigns(directory: &Directory, part: Part) -> Vec<MisroutedCampaign> {
    let entries = directory.entries();
    entries.iter().filter_map(|(id, account)| if_misrouted(id, account, part)).collect()
}

fn if_misrouted(campaign: &str, account: &str, part: Part) -> Option<MisroutedCampaign> {
    let is_foreign = partition_of(account.as_bytes(), part.count) != part.index;
    is_foreign.then(|| (campaign.into(), account.into()))
}

impl Shard {
    /// The campaigns that events wait for here, and that are now known to be another shard's. It
    /// also says whether events wait for campaigns that the books do not list: see
    /// [`all_misrouted_campaigns`].
    pub fn misrouted_campaigns(
        &self,
        directory: &Directory,
        part: Part,
    ) -> (Vec<MisroutedCampaign>, bool) {
        let (campaigns, has_unlisted) = self.operator.books.awaited_campaigns();
        let accounts = directory.accounts();
        let misrouted = |id: &String| if_misrouted(id, accounts.get(id.as_str())?, part);
        (campaigns.iter().filter_map(misrouted).collect(), has_unlisted)
    }

    /// Moves some waiting events to the outbox, and drops each campaign that has no more.
    pub fn pass_on(
        &mut self,
        campaigns: &mut Vec<MisroutedCampaign>,
        time: Time,
    ) -> Result<(), Error> {
        let (mut row, mut event, mut has_events) = (Vec::new(), Vec::new(), false);
        runs::put_head(time.now, true, &mut row);
        for _ in 0..PASSED_PER_STEP_MAX {
            let Some((campaign, account)) = campaigns.last() else { break };
            if !self.operator.books.take_waiting(campaign, &mut event).map_err(unreadable)? {
                campaigns.pop();
            } else if !event.is_empty() {
                runs::put_event(account, &event, &mut row);
                has_events = true;
            }
        }
        if !has_events {
            return Ok(());
        }
        self.output.forward.push(time.now, |out| out.extend_from_slice(&row));
        // An empty record, so that the next job stores the books.
        self.record(time, Kind::Passed, &[])
    }
}
