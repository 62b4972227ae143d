//! Work that visits every account or campaign.

use bidtally_expr::Nanos;

use super::Books;

impl Books {
    /// Lets the pacers set their pass rates. Call it about once a second.
    pub fn pace(&mut self, now: Nanos) {
        for number in 0..self.campaigns.len() {
            if self.campaigns.has(number) {
                self.refresh(number, now);
            }
        }
    }
}
