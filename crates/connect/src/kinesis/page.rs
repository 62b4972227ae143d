//! Turns a page of a shard into deliveries, each with the position that it brings the shard to.

use std::ops::RangeInclusive;

use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::types::Record;
use bidtally_connector::Delivery;

use super::aggregate;
use super::position::{Cursor, Position};

/// How often the position of a quiet shard is stored, to show that nothing was missed.
const QUIET_STORE_EVERY_MS: i64 = 60_000;
/// A quiet shard's cursor stays this far behind, since times of arrival are only approximate.
const QUIET_MARGIN_MS: i64 = 300_000;

pub struct Page<'a> {
    pub shard: &'a str,
    /// A member of an aggregate whose hash key is outside these is misrouted.
    pub hash_keys: RangeInclusive<u128>,
    pub skips_misrouted: bool,
    pub answer: &'a GetRecordsOutput,
    /// By this machine's clock, or by that of Kinesis if it is earlier.
    pub asked_at_ms: i64,
}

impl Page<'_> {
    /// Moves the position on, and gives the number of misrouted members.
    pub fn unload(&self, stream: usize, position: &mut Position, out: &mut Vec<Delivery>) -> usize {
        let (before, mut misrouted) = (position.clone(), 0);
        let mut delivery = Delivery::new(stream);
        for record in self.answer.records() {
            // A read that starts from a time may bring records again.
            if matches!(position.cursor, Cursor::Since(_, Some(_)))
                && position.cursor.has_passed(record.sequence_number())
            {
                continue;
            }
            misrouted += self.unpack(record.data().as_ref(), &mut delivery);
            position.cursor = Cursor::After(record.sequence_number().into());
            position.read_to_ms = arrival_ms(record).unwrap_or(position.read_to_ms);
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
            pass_quiet(position, self.asked_at_ms.saturating_sub(behind_ms));
        }
        if *position != before || !delivery.is_empty() {
            delivery.set_position(self.shard, position.to_string());
            out.push(delivery);
        }
        misrouted
    }

    /// Adds a record, or each member of an aggregate, and gives the number of misrouted members.
    fn unpack(&self, data: &[u8], delivery: &mut Delivery) -> usize {
        let Some(members) = aggregate::unpack(data) else {
            delivery.push(data);
            return 0;
        };
        let mut misrouted = 0;
        for member in members {
            let belongs = self.hash_keys.contains(&member.hash_key);
            misrouted += usize::from(!belongs);
            // Since 0.15.11, the KPL may not send a member again that is in its own shard.
            if belongs || !self.skips_misrouted {
                delivery.push(member.data);
            }
        }
        misrouted
    }
}

pub fn arrival_ms(record: &Record) -> Option<i64> {
    record.approximate_arrival_timestamp().and_then(|time| time.to_millis().ok())
}

/// Moves a position over a stretch with no records, which a new iterator then need not cross again.
fn pass_quiet(position: &mut Position, reached_ms: i64) {
    let since_ms = reached_ms.saturating_sub(QUIET_MARGIN_MS);
    let before_ms = match position.cursor {
        Cursor::Since(time, _) => time,
        Cursor::After(_) => position.read_to_ms,
        Cursor::Oldest | Cursor::Ended => i64::MIN,
    };
    if since_ms.saturating_sub(before_ms) >= QUIET_STORE_EVERY_MS {
        position.cursor = Cursor::Since(since_ms, position.cursor.sequence().map(str::to_owned));
        position.read_to_ms = position.read_to_ms.max(reached_ms);
    }
}
