//! Work that visits every account or campaign, in slices so that it delays no decision for long.

use bidtally_expr::Nanos;

use super::Books;

/// How many accounts or campaigns one slice visits.
pub(super) const VISITS_PER_SLICE: u32 = 64;

impl Books {
    /// Lets the pacers set their pass rates. Call it about once a second.
    pub fn pace(&mut self, now: Nanos) {
        let mut next = Some(0);
        while let Some(from) = next {
            next = self.pace_slice(from, now);
        }
    }

    /// One slice of [`pace`](Self::pace). The first is from 0, and each says where the next starts.
    pub fn pace_slice(&mut self, from: u32, now: Nanos) -> Option<u32> {
        let end = self.campaigns.len().min(from + VISITS_PER_SLICE);
        for number in from..end {
            if self.campaigns.has(number) {
                self.refresh(number, now);
            }
        }
        (end < self.campaigns.len()).then_some(end)
    }

    /// Does a slice of the work of the next [`checkpoint`](Self::checkpoint), and says how many
    /// accounts and campaigns are left for it. Pass that number to the next call: each then leaves
    /// fewer than the last, however many have changed in between.
    pub fn prepare_checkpoint(&mut self, left_before: Option<usize>) -> usize {
        let unsaved = self.accounts.dirty_count() + self.campaigns.dirty_count();
        let left = unsaved.min(left_before.unwrap_or(unsaved));
        let left = left.saturating_sub(VISITS_PER_SLICE as usize);
        // Each event changes its account again, so accounts come last.
        let campaigns = self.campaigns.dirty_count().min(unsaved - left);
        let records = &mut self.records;
        self.campaigns.save_oldest(campaigns, |campaign| campaign.save(records));
        self.accounts.save_oldest(unsaved - left - campaigns, |account| account.save(records));
        left
    }
}
