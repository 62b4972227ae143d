//! One decision from several shards, as one set of books would give it.
//!
//! Candidates of one shard take one call. Otherwise all their shards are probed at once. If a hold
//! is wanted and none of them has the auction's, the first allowed candidate's shard then takes it.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem;

use bidtally_ledger::{Answer, Decision, Question, Reason, Stage};
use bidtally_routes::reply::Failure;
use futures_util::future::join_all;

/// `None` from a shard that did not answer.
pub(super) type Heard = Result<Option<Answer>, Failure>;

/// `shards` has each candidate's shard, or why it has none.
pub(super) async fn decide(
    question: &Question,
    shards: &[Result<u32, Reason>],
    ask: impl AsyncFn(u32, Question) -> Heard,
) -> Result<Answer, Failure> {
    let mut places = BTreeMap::<u32, Vec<usize>>::new();
    let mut decisions = Vec::with_capacity(shards.len());
    for (place, (candidate, shard)) in question.candidates.iter().zip(shards).enumerate() {
        if let Ok(shard) = shard {
            places.entry(*shard).or_default().push(place);
        }
        let (campaign, reason) = (candidate.campaign.clone(), shard.err());
        decisions.push(Decision { campaign, allow: false, reason, held: false });
    }

    let stage = if places.len() > 1 { Stage::Probe } else { Stage::Whole };
    let calls = places.iter().map(|(shard, places)| ask(*shard, part(question, places, stage)));
    let mut has_hold = false;
    for (places, heard) in places.values().zip(join_all(calls).await) {
        has_hold |= fill(&mut decisions, places, heard?);
    }
    if stage == Stage::Probe && question.hold && !has_hold {
        has_hold = take(question, shards, &mut decisions, ask).await?;
    }

    // A shard that answered too late may have taken a hold too, but a bidder makes one bid.
    let mut is_first = true;
    for decision in decisions.iter_mut().filter(|decision| decision.held) {
        decision.held = mem::take(&mut is_first);
    }
    Ok(Answer { decisions, has_hold })
}

/// Offers the hold to the allowed candidates in turn, and says whether the auction then has one.
async fn take(
    question: &Question,
    shards: &[Result<u32, Reason>],
    decisions: &mut [Decision],
    ask: impl AsyncFn(u32, Question) -> Heard,
) -> Result<bool, Failure> {
    let allowed: Vec<_> = (0..decisions.len()).filter(|&place| decisions[place].allow).collect();
    let mut silent = Vec::new();
    for places in allowed.chunk_by(|&one, &next| shards[one] == shards[next]) {
        let Ok(shard) = shards[places[0]] else { continue };
        let heard = match silent.contains(&shard) {
            true => None,
            false => ask(shard, part(question, places, Stage::Take)).await?,
        };
        if heard.is_none() {
            silent.push(shard);
        }
        if fill(decisions, places, heard) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn part(whole: &Question, places: &[usize], stage: Stage) -> Question {
    Question {
        auction: whole.auction.clone(),
        exchange: whole.exchange.clone(),
        device: whole.device.clone(),
        hold: whole.hold,
        exp: whole.exp,
        quantity: whole.quantity,
        candidates: places.iter().map(|&place| whole.candidates[place].clone()).collect(),
        stage,
    }
}

/// Notes one shard's decisions, and says whether it has the auction's hold.
fn fill(decisions: &mut [Decision], places: &[usize], heard: Option<Answer>) -> bool {
    let Some(heard) = heard.filter(|heard| heard.decisions.len() == places.len()) else {
        for &place in places {
            (decisions[place].allow, decisions[place].reason) = (false, Some(Reason::Unavailable));
        }
        return false;
    };
    for (&place, decision) in places.iter().zip(heard.decisions) {
        decisions[place] = decision;
    }
    heard.has_hold
}
