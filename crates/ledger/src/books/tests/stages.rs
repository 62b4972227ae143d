//! A decision in two stages, as a cluster asks for it.

use super::*;

fn ask(desk: &mut Desk, stage: Stage, auction: &str, price: &str) -> (Option<Reason>, bool, bool) {
    let candidates = json!([{"campaign": "c", "price": price}]);
    let question = json!({"auction": auction, "hold": true, "candidates": candidates});
    let question = Question { stage, ..serde_json::from_value(question).unwrap() };
    let (answer, hold) =
        desk.books.decide(desk.time.now, &question, &mut desk.rng).unwrap().unwrap();
    if let Some(hold) = hold {
        desk.apply(desk.time, Step::Hold(hold));
    }
    (answer.decisions[0].reason, answer.decisions[0].held, answer.has_hold)
}

#[test]
fn a_probe_finds_a_hold_and_takes_none() {
    let mut desk = Desk::new(json!({"budget": {"daily": "3"}}));
    assert_eq!(ask(&mut desk, Stage::Probe, "a1", "2000"), (None, false, false));
    assert_eq!(ask(&mut desk, Stage::Probe, "a2", "2000"), (None, false, false));
    assert_eq!(desk.view("c").held, Money::ZERO);

    assert_eq!(ask(&mut desk, Stage::Take, "a1", "2000"), (None, true, true));
    let spent = Some(Reason::DailyBudget);
    assert_eq!(ask(&mut desk, Stage::Take, "a2", "2000"), (spent, false, false));
    for stage in [Stage::Probe, Stage::Take] {
        assert_eq!(ask(&mut desk, stage, "a1", "2000"), (None, true, true));
        assert_eq!(ask(&mut desk, stage, "a1", "1"), (None, false, true));
    }
    assert_eq!(desk.view("c").held, money("2"));
}

#[test]
fn pacing_is_drawn_in_the_probe_alone() {
    let mut desk = Desk::new(json!({"pacing": "even", "budget": {"daily": "1000"}}));
    let mut probes = (0..1000).map(|_| ask(&mut desk, Stage::Probe, "a1", "1000").0);
    assert!(probes.any(|reason| reason == Some(Reason::Pacing)));
    let draws = desk.rng.get_seed();
    assert_eq!(ask(&mut desk, Stage::Take, "a1", "1000"), (None, true, true));
    assert_eq!(desk.rng.get_seed(), draws);
}

#[test]
fn a_bidder_cannot_choose_a_stage() {
    let refused = Desk::new(json!({})).try_decide(json!({"candidates": [], "stage": "take"}));
    assert!(refused.unwrap_err().to_string().contains("unknown field `stage`"));
}
