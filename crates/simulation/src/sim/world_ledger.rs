//! The steps of a world that keeps books.

use bidtally_engine::ledger::Kind;
use bidtally_engine::worker::Outcome;
use bidtally_ledger::Question;
use serde_json::json;

use super::buyer;
use super::buyer::{Buyer, What};
use super::world::{Stop, World};
use crate::node::Node;
use crate::request;

/// An order that was taken, and waits for its fsync.
pub struct Placed {
    order: usize,
    /// A worker's, or else the ledger's own log.
    lane: Option<usize>,
    position: u64,
}

impl World {
    pub(super) fn step_ledger(&mut self, node: &mut Node) -> Result<(), Stop> {
        let (Some(buyer), Some(ledger)) = (&mut self.buyer, node.ledger.clone()) else {
            return Ok(());
        };
        let (window_store, now) = (node.window_store.clone(), self.site.now);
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
            32..38 => self.decide(node)?,
            38..65 => drop(self.survive(ledger.borrow_mut().work(&window_store, now))?),
            65..80 => drop(self.survive(ledger.borrow_mut().inline.sync())?),
            80..87 => ledger.borrow_mut().begin_job(self.rng.u8(..3) == 0),
            _ => drop(self.survive(ledger.borrow_mut().run_job(&window_store))?),
        }
        self.check_books(node)
    }

    fn place(&mut self, node: &mut Node, order: usize, lane: usize) -> Result<(), Stop> {
        let (Some(buyer), Some(ledger)) = (&mut self.buyer, &node.ledger) else { return Ok(()) };
        let placed = match &buyer.orders[order].what {
            What::Events(body, events) => {
                match node.lanes[lane]
                    .worker
                    .submit(&request(buyer::STREAM, body, None), self.site.now)
                    .unwrap()
                {
                    Outcome::Read { report, position } => {
                        assert_eq!(report.counts.accepted, events.len() as u64, "{report:?}");
                        Placed { order, lane: Some(lane), position }
                    }
                    _ => return Ok(()),
                }
            }
            What::Change(change) => {
                let mut ledger = ledger.borrow_mut();
                if let Err(refused) = ledger.inline.shard.books.check(change).unwrap() {
                    return Err(Stop::Violation(format!("{change:?} was refused: {refused}")));
                }
                let body = serde_json::to_vec(change).unwrap();
                if !ledger
                    .try_record(&node.window_store, self.site.now, Kind::Change, &body)
                    .unwrap()
                {
                    return Ok(());
                }
                Placed { order, lane: None, position: ledger.inline.shard.log.end() }
            }
        };
        buyer.orders[order].attempts += 1;
        self.placed.push(placed);
        Ok(())
    }

    fn decide(&mut self, node: &Node) -> Result<(), Stop> {
        let (Some(buyer), Some(ledger)) = (&self.buyer, &node.ledger) else { return Ok(()) };
        let auction = buyer.orders.len() as u64 + self.rng.u64(..12);
        // No impression costs more than this bid, so none is disputed.
        let question = json!({
            "auction": auction.to_string(), "device": (auction % 16).to_string(), "hold": true,
            "candidates": [{"campaign": format!("c{}", auction % 4), "price": "7"}],
        });
        let question: Question = serde_json::from_value(question).unwrap();
        let mut ledger = ledger.borrow_mut();
        let decided = ledger.inline.shard.books.decide(self.site.now, &question, &mut self.rng);
        if let (_, Some(hold)) =
            decided.unwrap().map_err(|refused| Stop::Violation(refused.to_string()))?
        {
            self.story.holds += u64::from(
                ledger.try_record(&node.window_store, self.site.now, Kind::Hold, &hold).unwrap(),
            );
        }
        Ok(())
    }

    /// Sends the replies that are due, and checks what must always hold.
    pub(super) fn check_books(&mut self, node: &Node) -> Result<(), Stop> {
        let (Some(buyer), Some(ledger)) = (&mut self.buyer, &node.ledger) else { return Ok(()) };
        let shard = &mut ledger.borrow_mut().inline.shard;
        let synced = |lane: Option<usize>| {
            lane.map_or(shard.log.synced(), |lane| node.lanes[lane].worker.synced())
        };
        for placed in self.placed.extract_if(.., |placed| placed.position <= synced(placed.lane)) {
            buyer.orders[placed.order].is_acknowledged = true;
        }
        let is_durable = shard.log.unsynced_bytes() == 0;
        buyer.check_always(&mut shard.books, self.site.now, is_durable).map_err(Stop::Violation)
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
        ledger.borrow_mut().catch_up(&node.window_store, self.site.now).unwrap();
        buyer
            .check_finally(&mut [&mut ledger.borrow_mut().inline.shard.books], self.site.now)
            .map_err(Stop::Violation)
    }
}
