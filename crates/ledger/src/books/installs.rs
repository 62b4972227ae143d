//! Which conversions tell of one install, and which campaign pays for it.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::time::Duration;

use bidtally_expr::Nanos;

use super::{Books, Rows};
use crate::Attribution;
use crate::records::codec::{expiry, nanos};
use crate::records::key::{Family, Key};
use crate::state::claim::{Claim, Credit, Standing};

/// How many conversions are judged together. It is more than one conversion can share an id with.
const JUDGED_MAX: usize = 512;

impl Books {
    /// Conversions that are further apart than this are two installs, whatever ids they share.
    pub(super) fn install_span(&self) -> Duration {
        self.terms.dedup_for.max(self.terms.click_window).max(self.terms.view_window)
    }

    /// An `event_id` names one conversion in the whole account.
    fn install_links(&mut self, claim: &Claim) -> Vec<Key> {
        let (account, id) = (self.campaigns[claim.campaign].account, claim.event_id.as_bytes());
        Vec::from_iter((!id.is_empty()).then(|| self.hasher.key(Family::Link, account, 0, &[id])))
    }

    /// Adds the stored conversions that share an id with these, and theirs in turn. Says whether
    /// there was room for all.
    pub(super) fn gather(&mut self, claims: &mut Vec<Claim>) -> io::Result<bool> {
        let mut known: BTreeSet<_> = claims.iter().map(|claim| claim.serial).collect();
        let (mut visited, mut next) = (BTreeSet::new(), 0);
        while let Some(claim) = claims.get(next) {
            if claims.len() >= JUDGED_MAX {
                return Ok(false);
            }
            let keys = [self.anchors(claim), self.install_links(claim)].concat();
            for key in keys.into_iter().filter(|&key| visited.insert(key)) {
                let touch_history = self.touch_history(key)?;
                claims.extend(self.load_claims(
                    touch_history.serials(false).filter(|&serial| known.insert(serial)),
                )?);
            }
            next += 1;
        }
        Ok(true)
    }

    fn is_attributed(&self, claim: &Claim) -> bool {
        claim.touch.is_some()
            || matches!(claim.standing, Standing::Billed | Standing::Reversed)
            || self.campaigns[claim.campaign].settings.attribution == Attribution::Sender
    }

    /// Whether two claims name one auction, or one device of campaigns that share installs.
    pub(super) fn share_subject(&self, one: &Claim, other: &Claim) -> bool {
        // Many impressions may name one stand-in device, so that alone makes no two installs one.
        let has_app = self.campaigns[one.campaign].settings.app.is_some();
        let is_named = has_app || one.device.or(other.device).is_some();
        one.shares_auction(other)
            || (is_named
                && one.shares_device(other)
                && self.share_installs(one.campaign, other.campaign))
    }

    fn is_copy(&self, claim: &Claim, of: &Claim) -> bool {
        // A device may install on its own, and then again after an ad.
        let is_earlier_and_organic =
            claim.time < of.time && !self.is_attributed(claim) && self.is_attributed(of);
        claim.time.abs_diff(of.time) <= nanos(self.install_span()).unsigned_abs()
            && (claim.shares_event_id(of)
                || claim.shares_auction(of)
                || (!is_earlier_and_organic && self.share_subject(claim, of)))
    }

    /// Sorts conversions into installs, each a list of places with its best witness first.
    pub(super) fn installs(&self, claims: &[Claim]) -> Vec<Vec<usize>> {
        let mut order: Vec<_> = (0..claims.len()).collect();
        order.sort_by_key(|&place| {
            let claim = &claims[place];
            let is_whole = !claim.auction.is_empty() && claim.any_device().is_some();
            // One with more ids can join those that each have only some of them.
            let missing =
                [claim.auction.is_empty(), claim.event_id.is_empty(), claim.any_device().is_none()];
            let missing = missing.into_iter().filter(|&is_missing| is_missing).count();
            (!self.is_attributed(claim), !is_whole, missing, claim.time, claim.ids(), claim.serial)
        });
        let mut installs: Vec<Vec<usize>> = Vec::new();
        for place in order {
            let is_home = |install: &&mut Vec<usize>| {
                // A second device on one click is no witness: it would join that device's own
                // install.
                let first = &claims[install[0]];
                let agrees = |other: &&Claim| {
                    first.any_device().is_none()
                        || other.any_device().is_none()
                        || first.any_device() == other.any_device()
                };
                let mut witnesses = install.iter().map(|&other| &claims[other]).filter(agrees);
                witnesses.any(|other| self.is_copy(&claims[place], other))
            };
            match installs.iter_mut().find(is_home) {
                Some(install) => install.push(place),
                None => installs.push(vec![place]),
            }
        }
        installs
    }

    /// The claim that stands for an install, and the credit for it if it is billed.
    fn verdict_on(&mut self, claims: &[Claim], install: &[usize]) -> (usize, Option<Credit>) {
        let earliest = |keep: &dyn Fn(&Claim) -> bool| {
            let kept = install.iter().copied().filter(|&place| keep(&claims[place]));
            kept.min_by_key(|&place| {
                (claims[place].time, claims[place].ids(), claims[place].serial)
            })
        };
        if let Some(reversed) = earliest(&|claim| claim.standing == Standing::Reversed) {
            return (reversed, None);
        }
        // An `event_id` that went to unrelated campaigns stays with the one that was billed.
        let billed = earliest(&|claim| claim.standing == Standing::Billed);
        let Some(sample) = billed.or_else(|| earliest(&|claim| self.is_attributed(claim))) else {
            return (earliest(&|_| true).unwrap_or(install[0]), None);
        };
        let competes = |claim: &Claim| {
            self.is_attributed(claim)
                && self.share_installs(claim.campaign, claims[sample].campaign)
        };
        let first = earliest(&competes).unwrap_or(sample);
        let time = claims[first].time;
        let touches = install
            .iter()
            .map(|&place| &claims[place])
            .filter(|claim| competes(claim))
            .filter_map(|claim| claim.touch);
        let touch = touches.filter(|touch| touch.time <= time).max();
        let campaign = touch.map_or(claims[first].campaign, |touch| touch.campaign);
        let calendar = &mut self.campaigns.cached(campaign).calendar;
        let stays = |&billed: &usize| {
            claims[billed].counted_in.0 == campaign
                && calendar.day(claims[billed].time) == calendar.day(time)
        };
        (
            billed.filter(stays).unwrap_or(first),
            Some(Credit { campaign, time, touched: touch.map(|touch| touch.time) }),
        )
    }

    /// Judges new or touched conversions together with their copies. The actions that follow an
    /// install that changed become due.
    pub(super) fn judge_installs(
        &mut self,
        now: Nanos,
        mut claims: Vec<Claim>,
        due: &mut VecDeque<u64>,
        rows: Rows,
    ) -> io::Result<()> {
        let (mut before, given) = (claims.clone(), claims.len());
        claims.iter_mut().try_for_each(|claim| self.look_up(claim))?;
        let is_whole = self.gather(&mut claims)?;
        before.extend_from_slice(&claims[given..]);
        for mut install in self.installs(&claims) {
            let (chosen, credit) = self.verdict_on(&claims, &install);
            // The copies of a conversion at the edge of what was gathered may be unseen.
            if !is_whole {
                install.retain(|&place| place < given);
            }
            self.enact(now, (&mut claims, &install), (chosen, credit), rows)?;
        }
        for (claim, before) in claims.iter().zip(&before) {
            if claim == before
                || (before.standing == Standing::New && self.adds_nothing(claim, &claims))
            {
                continue;
            }
            if (claim.credit.is_some() || claim.is_stranger)
                && (claim.credit, claim.shown_to) != (before.credit, before.shown_to)
            {
                for key in self.anchors(claim) {
                    due.extend(self.touch_history(key)?.serials(true));
                }
            }
            let links = self.install_links(claim);
            self.save_claim(claim, links)?;
        }
        Ok(())
    }

    /// Whether a claim is a plain retry, which need not be kept.
    fn adds_nothing(&self, claim: &Claim, claims: &[Claim]) -> bool {
        let covers = |other: &Claim| {
            let is_no_worse =
                other.time == claim.time || (other.time < claim.time && self.is_attributed(other));
            other.serial != claim.serial
                && other.ids() == claim.ids()
                && is_no_worse
                && self.is_copy(claim, other)
        };
        claim.standing == Standing::Duplicate && claims.iter().any(covers)
    }

    /// Bills the chosen claim of an install, and counts the others as its duplicates.
    fn enact(
        &mut self,
        now: Nanos,
        (claims, install): (&mut [Claim], &[usize]),
        (chosen, credit): (usize, Option<Credit>),
        rows: Rows,
    ) -> io::Result<()> {
        let is_paid = |claim: &Claim| {
            claim.standing == Standing::Billed
                && Some(claim.counted_in.0) == credit.map(|credit| credit.campaign)
        };
        let was_paid = install.iter().any(|&place| is_paid(&claims[place]));
        let own_devices: Vec<_> =
            install.iter().take(1).flat_map(|&place| claims[place].devices()).collect();
        let (first, mut paid) = (&mut claims[chosen], None);
        if credit.is_some() && first.standing != Standing::Billed {
            let life = self
                .terms
                .action_window
                .max(self.install_span())
                .saturating_add(self.terms.dedup_for);
            first.until = first.until.max(expiry(self.present(now).max(first.time), life));
        }
        let (until, named, is_counted) =
            (first.until, first.campaign, credit.is_some() || first.standing == Standing::Reversed);
        // The chosen one goes last, so that a charge is taken back before it is made again.
        let others = install.iter().filter(|&&place| place != chosen);
        for &place in others.chain(install.iter().filter(|&&place| place == chosen)) {
            let claim = &mut claims[place];
            // Its copies are kept exactly as long, or one of them would be billed after it.
            claim.until = if is_counted { until } else { claim.until };
            claim.is_stranger = claim
                .device
                .is_some_and(|device| !own_devices.is_empty() && !own_devices.contains(&device));
            claim.credit = credit.filter(|_| !claim.is_stranger).and_then(|credit| {
                let own = Credit {
                    campaign: claim.touch.map_or(claim.campaign, |touch| touch.campaign),
                    ..credit
                };
                let is_shared = self.share_installs(claim.campaign, named);
                if is_shared { Some(credit) } else { self.is_attributed(claim).then_some(own) }
            });
            let standing = match credit {
                _ if claim.standing == Standing::Reversed => continue,
                _ if place != chosen => (Standing::Duplicate, claim.campaign),
                Some(credit) => (Standing::Billed, credit.campaign),
                None => (Standing::Unattributed, claim.campaign),
            };
            // A charge that only moves to another day keeps its amount.
            let gives_way = is_paid(claim);
            let change = self.set_standing((now, None), claim, standing, paid, rows)?;
            paid = paid.or(gives_way.then_some(-change));
            if place == chosen && !was_paid {
                self.learn_outcome(now, claim, credit.and_then(|credit| credit.touched));
            }
        }
        Ok(())
    }
}
