//! Turns a page of a shard into deliveries, each with the position that it brings the shard to.

use std::ops::RangeInclusive;

use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use bidtally_engine::Delivery;

use super::aggregate;
use super::position::{Cursor, Position};

/// How often the position of a quiet shard is stored, to show that nothing was missed.
const QUIET_STORE_EVERY_MS: i64 = 60_000;

pub struct Page<'a> {
    pub shard: &'a str,
    /// An aggregate with a member outside these is left out.
    pub hash_keys: RangeInclusive<u128>,
    pub answer: &'a GetRecordsOutput,
    pub asked_at_ms: i64,
}

impl Page<'_> {
    /// Moves the position on, and gives the number of members that were left out.
    pub fn unload(&self, stream: usize, position: &mut Position, out: &mut Vec<Delivery>) -> usize {
        let (before, mut misrouted) = (position.clone(), 0);
        let mut delivery = Delivery::new(stream);
        for record in self.answer.records() {
            let data = record.data().as_ref();
            match aggregate::unpack(data) {
                None => delivery.push(data),
                Some(members)
                    if members.iter().all(|each| self.hash_keys.contains(&each.hash_key)) =>
                {
                    members.iter().for_each(|member| delivery.push(member.data));
                }
                // Its producer had an old map of the shards, and sends these again.
                Some(members) => misrouted += members.len(),
            }
            position.cursor = Cursor::After(record.sequence_number().into());
            let arrival =
                record.approximate_arrival_timestamp().and_then(|time| time.to_millis().ok());
            position.read_to_ms = arrival.unwrap_or(position.read_to_ms);
            if delivery.is_full() {
                delivery.set_position(self.shard, position.to_string());
                out.push(std::mem::replace(&mut delivery, Delivery::new(stream)));
            }
        }
        if self.answer.next_shard_iterator().is_none() {
            position.cursor = Cursor::Ended;
        } else if self.answer.records().is_empty()
            && let Some(behind_ms) = self.answer.millis_behind_latest()
        {
            let reached_ms = self.asked_at_ms.saturating_sub(behind_ms);
            if reached_ms.saturating_sub(position.read_to_ms) >= QUIET_STORE_EVERY_MS {
                position.read_to_ms = reached_ms;
            }
        }
        if *position != before || !delivery.is_empty() {
            delivery.set_position(self.shard, position.to_string());
            out.push(delivery);
        }
        misrouted
    }
}
