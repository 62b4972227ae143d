//! Decisions over three sets of real books, against those of one.

use std::cell::RefCell;
use std::sync::Arc;

use bidtally_ledger::{Books, Catalog, MemoryStore, Time};
use bidtally_plan::Terms;
use fastrand::Rng;
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::*;

const NOW: i64 = 1_767_614_400_000_000_000;
const TIME: Time = Time { now: NOW, trusted: NOW };

/// Campaign `N` belongs to the account, and the shard, `N % 3`. There are six.
fn books(accounts: &[u32]) -> RefCell<Books> {
    let (mut books, _) = Books::open(Arc::new(MemoryStore::new()), 7).unwrap();
    books.set_terms(&Terms::default());
    for account in accounts {
        let (id, caps) = (account.to_string(), json!([{"impressions": 3, "per": "1h"}]));
        let catalog = json!({
            "accounts": {&id: {"prepaid": true, "deposits": [{"id": "1", "amount": "30"}]}},
            "campaigns": {
                &id: {"account": id, "budget": {"daily": "10"}},
                (account + 3).to_string(): {"account": id, "caps": caps},
            },
        });
        for change in serde_json::from_value::<Catalog>(catalog).unwrap().changes() {
            books.change(TIME, &change, &mut |_| {}).unwrap();
        }
    }
    RefCell::new(books)
}

fn put(books: &RefCell<Books>, question: &Question) -> Answer {
    let mut books = books.borrow_mut();
    let (answer, hold) = books.decide(NOW, question, &mut Rng::with_seed(1)).unwrap().unwrap();
    if let Some(hold) = hold {
        books.hold(TIME, &hold).unwrap();
    }
    answer
}

/// Each candidate is a campaign, and what an impression would cost.
fn question(auction: u32, candidates: &[(u32, u32)]) -> Question {
    let candidate = |&(campaign, cost)| json!({"campaign": campaign, "price": cost * 1000_u32});
    let candidates = Value::from_iter(candidates.iter().map(candidate));
    serde_json::from_value(json!({"auction": auction, "hold": true, "candidates": candidates}))
        .unwrap()
}

struct Three([RefCell<Books>; 3]);

impl Three {
    fn new() -> Three {
        Three([0, 1, 2].map(|account| books(&[account])))
    }

    /// `answers` is called before each call to a shard, and says whether the shard is up.
    fn ask(&self, question: &Question, answers: impl Fn(u32, Stage) -> bool) -> Answer {
        let shard_of = |campaign: &str| match campaign.parse::<u32>().unwrap() {
            campaign @ 0..6 => Ok(campaign % 3),
            _ => Err(Reason::UnknownCampaign),
        };
        let shards: Vec<_> = question.candidates.iter().map(|c| shard_of(&c.campaign)).collect();
        let ask = async |shard: u32, asked: Question| {
            Ok(answers(shard, asked.stage).then(|| put(&self.0[shard as usize], &asked)))
        };
        decide(question, &shards, ask).now_or_never().unwrap().unwrap()
    }
}

fn outline(answer: &Answer) -> Vec<String> {
    let word = |decision: &Decision| match decision.reason {
        Some(reason) => format!("{reason:?}"),
        None => if decision.held { "held" } else { "allowed" }.to_owned(),
    };
    answer.decisions.iter().map(word).collect()
}

#[test]
fn three_shards_answer_as_one_set_of_books() {
    for seed in 0..30 {
        let (mut rng, lone, three) = (Rng::with_seed(seed), books(&[0, 1, 2]), Three::new());
        let mut asked = Vec::<Question>::new();
        for auction in 0..100 {
            let mut next = if !asked.is_empty() && rng.u8(..3) == 0 {
                asked[rng.usize(..asked.len())].clone()
            } else {
                let candidates = (0..rng.u8(..6)).map(|_| (rng.u32(..7), rng.u32(1..4)));
                question(auction, &candidates.collect::<Vec<_>>())
            };
            rng.shuffle(&mut next.candidates);
            (next.hold, next.device) = (rng.u8(..5) > 0, Some(rng.u8(1..4).to_string()));
            let answer = three.ask(&next, |_, _| true);
            assert_eq!(answer.decisions, put(&lone, &next).decisions, "seed {seed}: {next:?}");
            asked.push(next);
        }
    }
}

#[test]
fn a_second_trip_is_made_only_to_take_a_hold() {
    let three = Three::new();
    let calls = |question: &Question| {
        let calls = RefCell::new(Vec::new());
        three.ask(question, |shard, stage| {
            calls.borrow_mut().push((shard, stage));
            true
        });
        calls.into_inner()
    };
    assert_eq!(calls(&question(1, &[(9, 1)])), []);
    assert_eq!(calls(&question(1, &[(1, 1), (9, 1), (4, 1)])), [(1, Stage::Whole)]);
    let (spread, probes) = (question(2, &[(1, 1), (0, 1)]), [(0, Stage::Probe), (1, Stage::Probe)]);
    assert_eq!(calls(&Question { hold: false, ..spread.clone() }), probes);
    assert_eq!(calls(&spread), [probes[0], probes[1], (1, Stage::Take)]);
    assert_eq!(calls(&spread), probes);
    assert_eq!(calls(&question(3, &[(1, 99), (0, 99)])), probes);
}

#[test]
fn the_hold_passes_on_when_a_rival_takes_the_budget_after_the_probe() {
    let three = Three::new();
    let answer = three.ask(&question(1, &[(0, 6), (1, 6), (2, 6)]), |shard, stage| {
        if (shard, stage) == (0, Stage::Take) {
            put(&three.0[0], &question(2, &[(0, 6)]));
        }
        true
    });
    assert_eq!(outline(&answer), ["DailyBudget", "held", "allowed"]);
}

#[test]
fn a_silent_shard_costs_only_its_own_candidates() {
    let (three, candidates) = (Three::new(), [(0, 1), (1, 1), (2, 1)]);
    let expected = ["Unavailable", "held", "allowed"];
    assert_eq!(outline(&three.ask(&question(1, &candidates), |shard, _| shard != 0)), expected);
    let late = question(2, &candidates);
    let answer = three.ask(&late, |shard, stage| (shard, stage) != (0, Stage::Take));
    assert_eq!(outline(&answer), expected);

    // It took the hold after all.
    put(&three.0[0], &question(2, &candidates[..1]));
    assert_eq!(outline(&three.ask(&late, |_, _| true)), ["held", "allowed", "allowed"]);
}
