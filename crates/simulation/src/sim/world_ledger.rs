//! The steps of a world that keeps books.

use bidtally_engine::worker::Outcome;
use bidtally_ledger::Question;
use serde_json::json;

use super::buyer::{self, Buyer, What};
use super::world::{Stop, World};
use crate::ledger_lane::Asked;
use crate::node::Node;
use crate::request;

/// An order that was taken, and waits for its reply.
pub struct Placed {
    order: usize,
    awaits: Awaited,
}

enum Awaited {
    Journal { lane: usize, position: u64 },
    Change(Asked<()>),
}

impl World {
    pub(super) fn step_ledger(&mut self, node: &mut Node) -> Result<(), Stop> {
        let (Some(buyer), Some(ledger)) = (&mut self.buyer, node.ledger.clone()) else {
            return Ok(());
        };
        let now = self.site.now;
        match self.rng.u8(..100) {
            0..25 => {
                let order = buyer.compose_events(&mut self.rng);
                let lane = self.rng.usize(..node.lanes.len());
                self.place(node, order, lane)?;
            }
            25..32 => {
                let order = buyer.compose_change(&mut self.rng);
                self.place(node, order, 0)?;
            }
            32..38 => self.decide(node),
            38..72 => drop(self.survive(ledger.borrow_mut().turn(now))?),
            72..88 => drop(self.survive(ledger.borrow_mut().sync())?),
            _ => drop(self.survive(ledger.borrow_mut().run_job())?),
        }
        self.check_books(node)
    }

    fn place(&mut self, node: &mut Node, order: usize, lane: usize) -> Result<(), Stop> {
        let (Some(buyer), Some(ledger)) = (&mut self.buyer, &node.ledger) else { return Ok(()) };
        let awaits = match &buyer.orders[order].what {
            What::Events(body, events) => {
                match node.lanes[lane]
                    .worker
                    .submit(&request(buyer::STREAM, body, None), self.site.now)
                    .unwrap()
                {
                    Outcome::Read { report, position } => {
                        assert_eq!(report.counts.accepted, events.len() as u64, "{report:?}");
                        Awaited::Journal { lane, position }
                    }
                    _ => return Ok(()),
                }
            }
            What::Change(change) => {
                Awaited::Change(ledger.borrow().change(vec![(**change).clone()]))
            }
        };
        buyer.orders[order].attempts += 1;
        self.placed.push(Placed { order, awaits });
        Ok(())
    }

    fn decide(&mut self, node: &Node) {
        let (Some(buyer), Some(ledger)) = (&self.buyer, &node.ledger) else { return };
        let auction = buyer.orders.len() as u64 + self.rng.u64(..12);
        // No impression costs more than this bid, so none is disputed.
        let question = json!({
            "auction": auction.to_string(), "device": (auction % 16).to_string(), "hold": true,
            "candidates": [{"campaign": format!("c{}", auction % 4), "price": "7"}],
        });
        let question: Question = serde_json::from_value(question).unwrap();
        self.decisions.push(ledger.borrow().decide(question));
    }

    /// Sends the replies that are due, and checks what must always hold.
    pub(super) fn check_books(&mut self, node: &Node) -> Result<(), Stop> {
        let (Some(buyer), Some(ledger)) = (&mut self.buyer, &node.ledger) else { return Ok(()) };
        let shard = &mut ledger.borrow_mut().bookkeeper.shard;
        let refused = |refused| Stop::Violation(format!("the ledger refused: {refused}"));
        let is_answered = |placed: &mut Placed| match &placed.awaits {
            Awaited::Journal { lane, position } => *position <= node.lanes[*lane].worker.synced(),
            Awaited::Change(answer) => !answer.is_empty(),
        };
        for Placed { order, awaits } in self.placed.extract_if(.., is_answered) {
            if let Awaited::Change(mut answer) = awaits {
                answer.try_recv().unwrap().map_err(refused)?;
            }
            buyer.orders[order].is_acknowledged = true;
        }
        for mut answer in self.decisions.extract_if(.., |answer| !answer.is_empty()) {
            self.story.holds +=
                u64::from(answer.try_recv().unwrap().map_err(refused)?.decisions[0].held);
        }
        let is_durable = shard.log.unsynced_bytes() == 0;
        buyer
            .check_always(&mut shard.operator.books, self.site.now, is_durable)
            .map_err(Stop::Violation)
    }

    /// With no fault left: sends again each order that got no reply, and checks the whole books.
    pub(super) fn close_books(&mut self, node: &mut Node) -> Result<(), Stop> {
        let is_open = |buyer: &Buyer| buyer.orders.iter().position(|order| !order.is_acknowledged);
        while let Some(order) = self.buyer.as_ref().and_then(is_open) {
            self.place(node, order, 0)?;
            self.survive(node.round(self.site.now))?;
            self.check_books(node)?;
        }
        let (Some(buyer), Some(ledger)) = (&self.buyer, &node.ledger) else { return Ok(()) };
        ledger.borrow_mut().settle(self.site.now).unwrap();
        buyer
            .check_finally(
                &mut [&mut ledger.borrow_mut().bookkeeper.shard.operator.books],
                self.site.now,
            )
            .map_err(Stop::Violation)
    }
}
