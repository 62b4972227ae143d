//! Actions: each counts once, in the campaign that its install was credited to.

use std::io;

use bidtally_expr::Nanos;

use super::{Books, Rows};
use crate::records::codec::{SECOND, nanos};
use crate::records::key::{Family, Key};
use crate::state::claim::{Claim, Credit, Standing};

/// An action with no id and no time of its own is a retry within this time of one that counted.
const RETRY_SPAN: Nanos = 3600 * SECOND;

/// Tags of what tells an action's copies.
const BY_ID: u8 = 1;
const BY_AUCTION: u8 = 2;
const BY_DEVICE: u8 = 3;
const BY_DEVICE_OF_APP: u8 = 4;

impl Books {
    /// The keys under which an action's copies are found.
    pub(super) fn action_links(&mut self, action: &Claim) -> Vec<Key> {
        let (campaign, name) = (&self.campaigns[action.campaign], action.name.to_lowercase());
        let (name, time) = (name.as_bytes(), action.time.to_le_bytes());
        let mut link = |owner, tag, ids: &[&[u8]]| self.hasher.key(Family::Link, owner, tag, ids);
        if !action.event_id.is_empty() {
            return vec![link(campaign.account, BY_ID, &[action.event_id.as_bytes(), name])];
        }
        let (time, mut links) =
            (if action.is_timed_by_arrival { &[][..] } else { &time }, Vec::new());
        if !action.auction.is_empty() {
            links.push(link(action.campaign, BY_AUCTION, &[action.auction.as_bytes(), name, time]));
        }
        links.extend(action.devices().map(|device| match &campaign.settings.app {
            Some(app) => link(
                campaign.account,
                BY_DEVICE_OF_APP,
                &[&device.bytes(), name, time, app.as_bytes()],
            ),
            None => link(action.campaign, BY_DEVICE, &[&device.bytes(), name, time]),
        }));
        links
    }

    fn copies_of(&mut self, action: &Claim, links: &[Key]) -> io::Result<Vec<Claim>> {
        let (has_id, mut serials) = (!action.event_id.is_empty(), Vec::new());
        for &key in links {
            let pointers = self.touch_history(key)?.claims.into_iter();
            let near = pointers.filter(|other| {
                has_id || other.time.abs_diff(action.time) <= RETRY_SPAN.unsigned_abs()
            });
            serials
                .extend(near.map(|other| other.serial).filter(|&serial| serial != action.serial));
        }
        let mut copies = self.load_claims(serials)?;
        copies.retain(|other| has_id || self.share_subject(action, other));
        Ok(copies)
    }

    /// The install that an action follows: the last before it, or else one dated after it, since
    /// senders' clocks disagree. Also whether it follows a stranger's conversion.
    fn install_of(&mut self, action: &Claim) -> io::Result<(Option<Credit>, bool)> {
        let mut serials = Vec::new();
        for key in self.anchors(action) {
            serials.extend(self.touch_history(key)?.serials(false));
        }
        let installs = self.load_claims(serials)?;
        let follows = |install: &Claim| {
            install.shares_auction(action)
                || (!install.is_forgotten && self.share_subject(install, action))
        };
        let credits =
            installs.iter().filter(|install| follows(install)).filter_map(|install| install.credit);
        let credits = credits.filter(|credit| {
            action.time <= credit.time.saturating_add(nanos(self.terms.action_window))
        });
        let best =
            credits.max_by_key(|credit| (credit.time <= action.time, credit.time, credit.campaign));
        let is_strangers = installs.iter().any(|install| install.is_stranger && follows(install));
        Ok((if best.is_some() { best } else { self.released_install_of(action)? }, is_strangers))
    }

    /// Judges a new action, or one whose install or auction has changed.
    pub(super) fn judge_action(
        &mut self,
        now: Nanos,
        mut action: Claim,
        rows: Rows,
    ) -> io::Result<()> {
        let before = action.clone();
        if action.standing == Standing::Reversed {
            return Ok(());
        }
        self.look_up(&mut action)?;
        let links = self.action_links(&action);
        let (copies, (credit, is_strangers)) =
            (self.copies_of(&action, &links)?, self.install_of(&action)?);
        let is_counted =
            |other: &&Claim| matches!(other.standing, Standing::Billed | Standing::Reversed);
        let is_aside = |other: &Claim| other.standing == Standing::Unattributed;
        let counted = copies.iter().find(is_counted);
        let standing = match credit {
            _ if counted.is_some() => (Standing::Duplicate, action.campaign),
            Some(credit) => (Standing::Billed, credit.campaign),
            None if is_strangers && action.standing == Standing::Billed => {
                (Standing::Unattributed, action.campaign)
            }
            // A charge is not undone because its install was forgotten or reversed.
            None if action.standing != Standing::New
                && action.standing != Standing::Unattributed =>
            {
                return Ok(());
            }
            None if copies.iter().any(is_aside) => (Standing::Duplicate, action.campaign),
            None => (Standing::Unattributed, action.campaign),
        };
        let is_move = (action.standing, action.counted_in.0) != standing;
        self.set_standing((now, None), &mut action, standing, None, rows)?;
        if let Some(credit) = credit.filter(|_| is_move) {
            self.learn_outcome(now, &action, credit.touched);
        }
        // A duplicate must not outlast what it repeats, or it would be billed after that.
        if let Some(counted) = counted {
            action.until = action.until.min(counted.until);
        }
        let is_retry = before.standing == Standing::New
            && copies.iter().any(|other| {
                other.ids() == action.ids() && (is_counted(&other) || other.time == action.time)
            });
        if action != before && !(is_retry && action.standing == Standing::Duplicate) {
            self.save_claim(&action, links)?;
        }
        if action.standing == Standing::Billed {
            for mut copy in copies {
                let standing = (Standing::Duplicate, copy.campaign);
                self.set_standing((now, None), &mut copy, standing, None, rows)?;
                copy.until = copy.until.min(action.until);
                self.save_claim(&copy, Vec::new())?;
            }
        }
        Ok(())
    }
}
