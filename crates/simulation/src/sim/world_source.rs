//! A source that reads numbered messages, and knows its place only from the manifest.

use std::collections::VecDeque;

use bidtally_connector::Delivery;
use bidtally_engine::worker::Outcome;
use bidtally_engine::{Payload, Request};

use super::world::World;
use crate::node::Node;

const IDENTITY: &str = "topic";
const PART: &str = "0";

#[derive(Default)]
pub struct Topic {
    /// Their ids in the tally.
    messages: Vec<usize>,
    /// How many this start has read, and how many are known to be durable.
    read: usize,
    durable: usize,
    /// The journal position that each delivery waits for, and `read` after it.
    unsynced: VecDeque<(u64, usize)>,
}

impl World {
    /// Hands the next few messages to the first worker.
    pub(super) fn read_source(&mut self, node: &mut Node) {
        let Self { topic, tally, rng, site, .. } = self;
        let end = topic.read + rng.usize(1..4);
        while topic.messages.len() < end {
            topic.messages.push(tally.compose_message(rng, site.now));
        }
        let mut delivery = Delivery::new(0);
        delivery.label.source = IDENTITY.into();
        for &id in &topic.messages[topic.read..end] {
            delivery.push(tally.sent[id].body.as_bytes());
        }
        delivery.set_position(PART, end.to_string());
        let request =
            Request { stream: 0, payload: Payload::Delivery(&delivery.encode()), key: None };
        if let Outcome::Read { position, .. } =
            node.lanes[0].worker.submit(&request, site.now).unwrap()
        {
            topic.unsynced.push_back((position, end));
            topic.read = end;
        }
    }

    pub(super) fn acknowledge_source(&mut self, node: &Node) {
        let synced = node.lanes[0].worker.synced();
        while let Some((_, end)) = self.topic.unsynced.pop_front_if(|next| next.0 <= synced) {
            self.pass_messages(end);
        }
    }

    /// The tally then expects each message before the stored position once, and none after it.
    pub(super) fn resume_source(&mut self, node: &Node) -> Result<(), String> {
        let stored =
            node.window_store.inspect(|c| c.positions.get(IDENTITY)?.get(PART)?.parse().ok());
        let (stored, Topic { read, durable, .. }) = (stored.unwrap_or(0), &self.topic);
        if !(*durable..=*read).contains(&stored) {
            return Err(format!("a source had got to {durable}..={read}, and resumes at {stored}"));
        }
        self.story.messages_read_again += (read - stored) as u64;
        self.topic.read = stored;
        self.topic.unsynced.clear();
        self.pass_messages(stored);
        Ok(())
    }

    fn pass_messages(&mut self, end: usize) {
        let start = std::mem::replace(&mut self.topic.durable, end);
        self.topic.messages[start..end].iter().for_each(|&id| self.tally.passed(id));
    }
}
