//! Whether a campaign may bid. Nothing here changes the books: a hold is a step of its own.

use std::io;

use bidtally_expr::Nanos;
use fastrand::Rng;

use super::Books;
use super::holding::{HOLDS_PER_AUCTION_MAX, put_request};
use super::posting::Scratch;
use crate::placeholder::id_or_empty;
use crate::records::key::Key;
use crate::state::device::Device;
use crate::state::holds::{Hold, Live};
use crate::state::sale::Bid;
use crate::{
    Answer, Candidate, Decision, Quantity, Question, Reason, Refused, Share, Stage, device_id,
};

/// An answer, and the hold to take with [`Books::hold`].
type Decided = (Answer, Option<Vec<u8>>);

/// What all the candidates of a question share.
#[derive(Clone, Copy)]
struct Occasion {
    now: Nanos,
    live: Live,
    device: Option<Key>,
    /// If a hold is wanted: the key of the auction's holds, and the hash of its exchange.
    holds: Option<(Key, u64)>,
    quantity: Option<Quantity>,
    stage: Stage,
}

impl Books {
    /// Answers a question. If that grants a hold, the caller logs it and calls
    /// [`hold`](Self::hold) before anything else.
    pub fn decide(
        &mut self,
        now: Nanos,
        question: &Question,
        rng: &mut Rng,
    ) -> io::Result<Result<Decided, Refused>> {
        if let Err(cause) = question.check() {
            return Ok(Err(Refused::Invalid(cause)));
        }
        let mut uuid = [0; 36];
        let device = self.hasher.device(device_id(id_or_empty(&question.device), &mut uuid));
        let (auction, exchange) = (id_or_empty(&question.auction), id_or_empty(&question.exchange));
        let holds = question.hold.then(|| self.hold_keys(auction, exchange));
        self.records.begin_reads();
        self.warm_candidates(&question.candidates, (device, holds.map(|(key, _)| key)));
        let live = self.live(now);
        let Question { quantity, stage, .. } = *question;
        let occasion = Occasion { now, live, device, holds, quantity, stage };
        let answer =
            self.with_scratch(|books, scratch| books.answer(occasion, question, scratch, rng));
        self.records.end_reads();
        answer
    }

    fn answer(
        &mut self,
        occasion: Occasion,
        question: &Question,
        scratch: &mut Scratch,
        rng: &mut Rng,
    ) -> io::Result<Result<Decided, Refused>> {
        let (mut vacancy, mut holder, mut request) = (None, None, None);
        let mut taken = None;
        if let Some((key, exchange)) = occasion.holds {
            self.records.load(key, &mut scratch.holds)?;
            let standing = &mut scratch.holds.holds;
            standing.retain(|hold| self.stands(hold, occasion.live));
            match standing.iter().find(|hold| hold.is_for(exchange)) {
                Some(hold) => {
                    holder = self.holder(hold, &question.candidates, occasion);
                    taken = Some((key, *hold)).filter(|_| hold.is_open);
                }
                None if standing.len() < HOLDS_PER_AUCTION_MAX => vacancy = Some((key, exchange)),
                None => {
                    let cause = format!("{HOLDS_PER_AUCTION_MAX} exchanges hold this auction id");
                    return Ok(Err(Refused::Conflict(cause)));
                }
            }
        }
        let had_hold = question.hold && vacancy.is_none();
        vacancy = vacancy.filter(|_| occasion.stage != Stage::Probe);
        let mut decisions = Vec::with_capacity(question.candidates.len());
        for (place, candidate) in question.candidates.iter().enumerate() {
            let mut reason = None;
            if holder != Some(place) {
                match self.judge(occasion, candidate, &mut scratch.other_device, rng)? {
                    Ok(hold) => {
                        if let Some((key, exchange)) = vacancy.take() {
                            let exp = question.exp.unwrap_or_default();
                            request = Some(put_request(key, &Hold { exchange, exp, ..hold }));
                            holder = Some(place);
                        } else if let Some((key, taken)) = &mut taken
                            && taken.campaign == hold.campaign
                            && taken.highest_bid().cpm < hold.bid.cpm
                        {
                            // The auction may now clear at this bid, which is then no dispute.
                            taken.raised_to = hold.bid.cpm;
                            request = Some(put_request(*key, taken));
                        }
                    }
                    Err(refusal) => reason = Some(refusal),
                }
            }
            let (campaign, held) = (candidate.campaign.clone(), holder == Some(place));
            decisions.push(Decision { campaign, allow: reason.is_none(), reason, held });
        }
        Ok(Ok((Answer { decisions, has_hold: had_hold || request.is_some() }, request)))
    }

    /// The place of the candidate that took this hold, if it is asking the same again and may still
    /// bid. Any other is judged afresh, with the hold counted against it.
    fn holder(&self, hold: &Hold, candidates: &[Candidate], occasion: Occasion) -> Option<usize> {
        let campaign = &self.campaigns[hold.campaign];
        let is_good = hold.is_open
            && (hold.device.is_none() || hold.device == occasion.device)
            && hold.bid.quantity == occasion.quantity
            && !campaign.settings.paused
            && campaign.is_scheduled(occasion.now);
        let is_same =
            |asked: &Candidate| *asked.campaign == *campaign.id && asked.price == hold.bid.cpm;
        candidates.iter().position(is_same).filter(|_| is_good)
    }

    /// The hold that a candidate would take, or why it may not bid.
    fn judge(
        &mut self,
        occasion: Occasion,
        candidate: &Candidate,
        record: &mut Device,
        rng: &mut Rng,
    ) -> io::Result<Result<Hold, Reason>> {
        let Occasion { now, live, device, quantity, stage, .. } = occasion;
        let Some(number) = self.campaigns.find(&candidate.campaign) else {
            return Ok(Err(Reason::UnknownCampaign));
        };
        let bid = Bid { cpm: candidate.price, quantity };
        let spend = match self.afford(number, now, bid)? {
            Ok(spend) => spend,
            Err(reason) => return Ok(Err(reason)),
        };
        let campaign = &self.campaigns[number];
        let (own, shared) =
            (&campaign.settings.caps, &self.accounts[campaign.account].settings.caps);
        if let Some(device) = device {
            let keys = [device.in_campaign(number), device.in_account(campaign.account)];
            for (key, caps) in keys.into_iter().zip([own, shared]) {
                if !caps.is_empty()
                    && self.records.load(key, record)?
                    && record.is_capped(caps, now, live)
                {
                    return Ok(Err(Reason::FrequencyCap));
                }
            }
        }
        let (has_campaign_slot, has_account_slot) = (!own.is_empty(), !shared.is_empty());
        if stage != Stage::Take
            && let Some(day) = self.paced_day(number, now)?
            && !self.campaigns.cached(number).pacer.admits(now, &day, spend.0, rng)
        {
            return Ok(Err(Reason::Pacing));
        }
        Ok(Ok(Hold {
            campaign: number,
            device,
            is_scaled: candidate.win_rate.is_some_and(|share| share != Share::ALL),
            bid,
            amount: spend.scaled(candidate.win_rate.unwrap_or(Share::ALL).0, 1),
            has_campaign_slot,
            has_account_slot,
            ..Hold::default()
        }))
    }
}
