//! Feeds one sink the accounts and campaigns that have changed.

use std::mem;

use bidtally_connector::BookRows;
use bidtally_ledger::{Changed, Watch};

use super::Publisher;

/// A row takes up to about a kilobyte.
const ROWS_PER_WRITE_MAX: u64 = 2000;

/// The books, as a publisher reaches them.
pub trait BookDesk {
    /// See [`Books::look`](bidtally_ledger::Books::look).
    fn look(&self, watch: Watch) -> Result<(Watch, Changed), String>;

    /// Returns a new revision, once no crash could take back it or what any look has seen.
    fn revise(&self) -> Result<u64, String>;
}

impl Publisher {
    /// Looks at every account and campaign once. After a failure, the next pass sends them all.
    pub fn pass_books(&mut self, desk: &dyn BookDesk) -> Result<(), String> {
        let watch = mem::take(&mut self.watch);
        let sent = self.send_books(desk, watch);
        self.watch = sent.map_err(|failure| format!("accounts and campaigns: {failure}"))?;
        Ok(())
    }

    /// Has the next pass send every account and campaign.
    pub fn forget_books(&mut self) {
        self.watch = Watch::default();
    }

    /// Has the next pass send every account and campaign if the sink has lost any.
    pub fn check_books(&mut self) -> Result<(), String> {
        let has_books = self.sink.sink.has_books();
        if !has_books.map_err(|error| format!("cannot check accounts and campaigns: {error}"))? {
            let name = &self.sink.name;
            tracing::error!("sink {name} has lost accounts or campaigns, which are written again");
            self.witnesses.losses += 1;
            self.forget_books();
        }
        Ok(())
    }

    fn send_books(&mut self, desk: &dyn BookDesk, mut watch: Watch) -> Result<Watch, String> {
        let rows_max = self.sink.wants.batching.rows.min(ROWS_PER_WRITE_MAX);
        let mut rows = BookRows::default();
        loop {
            let changed;
            (watch, changed) = desk.look(watch)?;
            rows.accounts.extend(changed.accounts);
            rows.campaigns.extend(changed.campaigns);
            let len = (rows.accounts.len() + rows.campaigns.len()) as u64;
            if len >= rows_max || (changed.is_last && len > 0) {
                let page = BookRows { revision: desk.revise()?, ..mem::take(&mut rows) };
                self.sink.sink.write_books(&page).map_err(|error| error.to_string())?;
            }
            if changed.is_last {
                return Ok(watch);
            }
        }
    }
}
