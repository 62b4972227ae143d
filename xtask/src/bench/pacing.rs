//! Simulated days of one `even` campaign, through the real books.
//!
//! Traffic follows a daily wave, with a tenfold spike in the afternoon. One bid in five wins, at
//! 60% to 100% of its price, and every notice is up to 30 seconds late.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use bidtally_expr::{Decimal, Nanos};
use bidtally_ledger::{Books, Catalog, Event, Kind, MemoryStore, Money, Price, Time};
use bidtally_plan::Terms;
use fastrand::Rng;
use serde_json::json;

use crate::targets::Targets;

const SECOND: Nanos = 1_000_000_000;
const DAY_SECONDS: i64 = 86_400;
/// 2026-01-05T00:00Z.
const MIDNIGHT: Nanos = 1_767_571_200 * SECOND;

/// What could be won in each hour, as a multiple of what an even pace needs.
const WAVE: [f64; 24] = [
    1.1, 1.0, 0.9, 0.9, 1.0, 1.4, 2.0, 3.0, 3.5, 4.0, 4.0, 4.5, 5.0, 4.5, 4.0, 4.0, 4.5, 5.0, 5.5,
    5.0, 3.5, 2.0, 0.9, 0.7,
];
const SPIKE_SECONDS: std::ops::Range<i64> = 14 * 3600..14 * 3600 + 1800;
const WIN_RATE: f64 = 0.2;
const BID_CPMS: [i128; 4] = [1, 2, 3, 4];
/// The mean bid, less the mean discount.
const IMPRESSION_COST: f64 = 2.5 * 0.8 / 1000.0;
const DELAY_SECONDS_MAX: usize = 30;

/// Shares of the budget.
#[derive(Debug)]
struct Outcome {
    spent: f64,
    gap_to_plan_max: f64,
    gap_to_line_max: Option<f64>,
}

struct Market {
    books: Books,
    rng: Rng,
    budget: f64,
    takes_holds: bool,
    auctions: u64,
    /// Encoded events, by the seconds until they arrive.
    notices: [Vec<u8>; DELAY_SECONDS_MAX + 1],
}

pub fn run(targets: &mut Targets) -> Result<()> {
    for (name, outcome) in scenarios(200)? {
        for (what, measured, target, is_met) in outcome.rows() {
            targets.report(&format!("Pacing, {name}: {what}"), &measured, target, is_met);
        }
    }
    Ok(())
}

fn scenarios(budget: u32) -> Result<[(&'static str, Outcome); 3]> {
    let mut thin = WAVE;
    thin[21..].fill(0.2);
    let mut learning = Market::new(budget, true, 3)?;
    learning.day(0, &thin)?;
    // Here the plan has to leave the straight line.
    let learned = Outcome { gap_to_line_max: None, ..learning.day(1, &thin)? };
    Ok([
        ("first day", Market::new(budget, true, 1)?.day(0, &WAVE)?),
        ("first day, no holds", Market::new(budget, false, 2)?.day(0, &WAVE)?),
        ("second day of near-empty nights", learned),
    ])
}

impl Outcome {
    fn rows(&self) -> Vec<(&'static str, String, &'static str, bool)> {
        let percent = |share: f64| format!("{:.3}%", share * 100.0);
        let gap = |what, share: f64| (what, percent(share), "≤ 3%", share <= 0.03);
        let over = (self.spent - 1.0).max(0.0);
        let mut rows = vec![
            ("budget spent", percent(self.spent), "≥ 99%", self.spent >= 0.99),
            ("overspend", percent(over), "< 0.1%", over < 0.001),
            gap("widest gap to its plan", self.gap_to_plan_max),
        ];
        rows.extend(self.gap_to_line_max.map(|share| gap("widest gap to a straight line", share)));
        rows
    }
}

fn time(now: Nanos) -> Time {
    Time { now, trusted: now }
}

impl Market {
    fn new(budget: u32, takes_holds: bool, seed: u64) -> Result<Market> {
        let (mut books, _) = Books::open(Arc::new(MemoryStore::default()), seed)?;
        books.set_terms(&Terms::default());
        let campaign = json!({"account": "a", "pacing": "even", "budget": {"daily": budget}});
        let catalog = json!({"accounts": {"a": {}}, "campaigns": {"c": campaign}});
        for change in serde_json::from_value::<Catalog>(catalog)?.changes() {
            books.check(&change)?.map_err(|refused| anyhow!("{refused}"))?;
            books.change(time(MIDNIGHT), &change, &mut |_| {})?;
        }
        let (rng, notices) = (Rng::with_seed(seed), Default::default());
        Ok(Market { books, rng, budget: budget.into(), takes_holds, auctions: 0, notices })
    }

    /// Runs a day, and then books its last notices.
    fn day(&mut self, number: i64, wave: &[f64; 24]) -> Result<Outcome> {
        let needed_per_second = self.budget / IMPRESSION_COST / WIN_RATE / DAY_SECONDS as f64;
        let at = |second: i64| MIDNIGHT + (number * DAY_SECONDS + second) * SECOND;
        let (spent_before, _) = self.spent_and_planned(at(0))?;
        let (mut to_plan, mut to_line) = (0.0_f64, 0.0_f64);
        for second in 0..DAY_SECONDS {
            let now = at(second);
            self.books.pace(now);
            let spike = if SPIKE_SECONDS.contains(&second) { 10.0 } else { 1.0 };
            let auctions = needed_per_second * wave[second as usize / 3600] * spike;
            for _ in 0..(auctions + self.rng.f64()) as u32 {
                self.auction(now)?;
            }
            self.deliver(now)?;
            if second % 30 == 0 {
                let (total, planned) = self.spent_and_planned(now)?;
                let spent = total - spent_before;
                to_plan = to_plan.max((spent - planned).abs());
                to_line = to_line.max((spent - second as f64 / DAY_SECONDS as f64).abs());
            }
        }
        for _ in 0..self.notices.len() {
            self.deliver(at(DAY_SECONDS))?;
        }
        let spent = self.spent_and_planned(at(DAY_SECONDS))?.0 - spent_before;
        Ok(Outcome { spent, gap_to_plan_max: to_plan, gap_to_line_max: Some(to_line) })
    }

    fn auction(&mut self, now: Nanos) -> Result<()> {
        self.auctions += 1;
        let (auction, cpm) = (self.auctions, BID_CPMS[self.rng.usize(..BID_CPMS.len())]);
        let question = serde_json::from_str(&format!(
            r#"{{"auction":"{auction}","hold":{},"candidates":[{{"campaign":"c","price":{cpm}}}]}}"#,
            self.takes_holds
        ))?;
        let decided = self.books.decide(now, &question, &mut self.rng)?;
        let (answer, hold) = decided.map_err(|refused| anyhow!("{refused}"))?;
        if let Some(hold) = hold {
            self.books.hold(time(now), &hold)?;
        }
        if !answer.decisions[0].allow {
            return Ok(());
        }
        let price = Price::Cpm(Decimal(cpm * Decimal::SCALE * self.rng.i128(60..=100) / 100));
        let is_won = self.rng.f64() < WIN_RATE;
        let auction = &auction.to_string();
        for &kind in if is_won { &[Kind::Win, Kind::Impression][..] } else { &[Kind::Loss] } {
            let event =
                Event { kind, time: now, campaign: "c", auction, price, ..Event::default() };
            event.put(&mut self.notices[self.rng.usize(..=DELAY_SECONDS_MAX)]);
        }
        Ok(())
    }

    /// Books the notices of one second.
    fn deliver(&mut self, now: Nanos) -> Result<()> {
        self.books.book(time(now), &self.notices[0], &mut |_| {})?;
        self.notices[0].clear();
        self.notices.rotate_left(1);
        Ok(())
    }

    /// All the spend so far, and today's plan, as shares of the budget.
    fn spent_and_planned(&mut self, now: Nanos) -> Result<(f64, f64)> {
        let campaign = self.books.campaign("c", now)?.context("the campaign is gone")?;
        let share = |money: Money| money.0.0 as f64 / Decimal::SCALE as f64 / self.budget;
        Ok((share(campaign.totals.spend), share(campaign.planned.context("it has no plan")?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_budget_meets_the_targets_too() {
        for (name, outcome) in scenarios(20).unwrap() {
            assert!(outcome.rows().iter().all(|&(.., is_met)| is_met), "{name}: {outcome:?}");
        }
    }
}
