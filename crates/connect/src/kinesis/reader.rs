//! Reads a stream's shards into the engine, a few at a time.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use bidtally_connector::{Delivery, Inlet, Lag, SourceError};
use futures_util::future::join_all;

use super::client::Connection;
use super::page::Page;
use super::position::{Cursor, Position, RETENTION, STREAM, ShardPositions};
use super::shards::{self, Shards};
use super::source::KinesisSource;
use super::{pace, retention};

const SURVEY_EVERY: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_millis(20);
const STOP_POLL: Duration = Duration::from_millis(200);
/// Each read may give 10 MiB.
const READS_AT_ONCE: usize = 8;
const HOUR_MS: i64 = 3_600_000;
const RECORDS_MAX: i32 = 10_000;
/// A reader that starts from the oldest record is at the horizon, and needs time to draw ahead.
const GRACE_WHILE_READING_MS: i64 = 300_000;

pub struct ShardReader<'a> {
    source: &'a KinesisSource,
    connection: &'a Connection,
    inlet: &'a mut dyn Inlet,
    positions: ShardPositions,
    shards: Shards,
    retention_ms: i64,
    turns: BTreeMap<String, Turn>,
    has_told_of_misrouted: bool,
}

/// How the reading of one shard is going.
#[derive(Default)]
struct Turn {
    iterator: Option<String>,
    not_before: Option<Instant>,
    /// Known once a read has worked.
    behind_ms: Option<i64>,
    failures_in_a_row: u32,
    trouble: Option<String>,
}

impl<'a> ShardReader<'a> {
    pub fn new(
        source: &'a KinesisSource,
        connection: &'a Connection,
        inlet: &'a mut dyn Inlet,
    ) -> Result<Self, SourceError> {
        let positions = Position::parse_all(inlet.positions()).map_err(SourceError::Failed)?;
        let (shards, retention_ms, turns, has_told_of_misrouted) = Default::default();
        Ok(Self {
            source,
            connection,
            inlet,
            positions,
            shards,
            retention_ms,
            turns,
            has_told_of_misrouted,
        })
    }

    pub fn read(mut self) -> Result<(), SourceError> {
        loop {
            self.survey()?;
            let surveyed = Instant::now();
            while surveyed.elapsed() < SURVEY_EVERY {
                self.read_due_shards()?;
            }
        }
    }

    /// Learns the shards, starts those whose turn has come, and forgets those that are gone.
    fn survey(&mut self) -> Result<(), SourceError> {
        let started_ms = now_ms();
        let (summary, shards) = self.wait_for(self.connection.survey())??;
        (self.shards, self.retention_ms) = (shards, summary.retention_ms);

        let mut delivery = Delivery::new(self.source.stream);
        let known = self.inlet.positions().get(STREAM).cloned();
        match &known {
            Some(known) if *known != summary.id => {
                let loss = format!(
                    "the stream is now {}, and what was unread of {known} is lost",
                    summary.id
                );
                self.source.on_loss.judge(&loss).map_err(SourceError::Failed)?;
                std::mem::take(&mut self.positions).into_keys().for_each(|id| delivery.forget(id));
                self.turns.clear();
            }
            None if self.source.starts_at_latest => {
                self.set(shards::begin_at_latest(&self.shards, started_ms), &mut delivery);
            }
            _ => {}
        }
        if known.as_ref() != Some(&summary.id) {
            delivery.set_position(STREAM, summary.id);
        }
        self.set(shards::begin_ready(&self.shards, &self.positions, started_ms), &mut delivery);
        for id in shards::gone(&self.shards, &self.positions, started_ms - self.retention_ms) {
            self.positions.remove(&id);
            delivery.forget(id);
        }
        self.deliver(vec![delivery])?;
        self.face_new_retention()
    }

    /// Stores a new retention, but a longer one only once the positions have passed under the old.
    fn face_new_retention(&mut self) -> Result<(), SourceError> {
        let stored_ms = self.inlet.positions().get(RETENTION).and_then(|text| text.parse().ok());
        if stored_ms == Some(self.retention_ms) {
            return Ok(());
        }
        let former_ms = stored_ms.unwrap_or(retention::SHORTEST_MS);
        let horizon_ms = now_ms().saturating_sub(former_ms);
        let needed_ms = self.overtaken(horizon_ms).map(|(_, at)| at.read_to_ms).min();
        if let Some(needed_ms) = needed_ms.filter(|_| former_ms < self.retention_ms) {
            let listed = self.positions.iter().filter(|(id, _)| self.shards.contains_key(*id));
            let listed = listed.map(|(id, at)| (id.as_str(), &at.cursor)).collect();
            let search = retention::oldest_kept_ms(self.connection, listed, needed_ms);
            let oldest_ms = self.wait_for(search)??;
            let keeps = format!(
                "{} only {} hours until its retention was raised",
                if stored_ms.is_some() { "kept" } else { "may have kept" },
                former_ms / HOUR_MS,
            );
            self.face_losses(horizon_ms.min(oldest_ms), &keeps)?;
        }
        let mut delivery = Delivery::new(self.source.stream);
        delivery.set_position(RETENTION, self.retention_ms.to_string());
        self.deliver(vec![delivery])
    }

    fn read_due_shards(&mut self) -> Result<(), SourceError> {
        let keeps = format!("keeps only {} hours", self.retention_ms / HOUR_MS);
        self.face_losses(now_ms() - self.retention_ms, &keeps)?;
        let due = self.due_shards();
        if due.is_empty() {
            return self.inlet.pause(IDLE);
        }
        let (source, connection, asked_at_ms) = (self.source, self.connection, now_ms());
        let reads = due.iter().map(|id| {
            let mut iterator = self.turns.get(id).and_then(|turn| turn.iterator.clone());
            let cursor = &self.positions[id].cursor;
            async move { (connection.read(id, cursor, &mut iterator, RECORDS_MAX).await, iterator) }
        });
        let answers = self.wait_for(join_all(reads))?;
        // A clock that runs ahead here must not carry a cursor past records that are yet to come.
        let asked_at_ms =
            asked_at_ms.min(self.connection.clock.last_heard_ms().unwrap_or(i64::MAX));

        let (mut deliveries, mut has_failed) = (Vec::new(), false);
        for (id, (answer, iterator)) in due.into_iter().zip(answers) {
            let turn = self.turns.entry(id.clone()).or_default();
            let answer = match answer {
                Ok(answer) => answer,
                Err(failure) => {
                    turn.failures_in_a_row = turn.failures_in_a_row.saturating_add(1);
                    let setback =
                        pace::after_failure(failure.code.as_deref(), turn.failures_in_a_row);
                    turn.iterator = iterator.filter(|_| setback.keeps_iterator);
                    turn.not_before = Some(Instant::now() + setback.wait);
                    turn.trouble = setback.is_trouble.then_some(failure.cause);
                    has_failed = true;
                    continue;
                }
            };
            let behind_ms = answer.millis_behind_latest().unwrap_or(0);
            let bytes = answer.records().iter().map(|record| record.data().as_ref().len()).sum();
            *turn = Turn {
                iterator: answer.next_shard_iterator.clone(),
                not_before: Some(Instant::now() + pace::after_page(bytes, behind_ms)),
                behind_ms: Some(behind_ms),
                ..Turn::default()
            };
            let (hash_keys, skips_misrouted) =
                (self.shards[&id].hash_keys.clone(), source.skips_misrouted);
            let position = self.positions.get_mut(&id).expect("a shard that is due has one");
            let page =
                Page { shard: &id, hash_keys, skips_misrouted, answer: &answer, asked_at_ms };
            let misrouted = page.unload(source.stream, position, &mut deliveries);
            if position.cursor == Cursor::Ended {
                self.turns.remove(&id);
            }
            self.tell_of_misrouted(&id, misrouted);
        }
        let mut children = Delivery::new(source.stream);
        self.set(shards::begin_ready(&self.shards, &self.positions, asked_at_ms), &mut children);
        deliveries.push(children);
        self.deliver(deliveries)?;
        self.report(has_failed);
        Ok(())
    }

    fn tell_of_misrouted(&mut self, shard: &str, count: usize) {
        let stream = &self.source.client.stream;
        if count > 0 && self.source.skips_misrouted {
            tracing::warn!(
                "{shard} of `{stream}`: left out {count} aggregated records that belong in another shard, as `skip_misrouted` says"
            );
        } else if count > 0 && !std::mem::replace(&mut self.has_told_of_misrouted, true) {
            // Some producers mix keys in every aggregate, so once is enough.
            tracing::warn!(
                "{shard} of `{stream}`: counted {count} aggregated records that belong in another shard. The KPL sends such records again, so if it is the only producer, set `skip_misrouted = true`"
            );
        }
    }

    /// The shards to read now. Those that have waited longest go first.
    fn due_shards(&self) -> Vec<String> {
        let now = Some(Instant::now());
        let mut due: Vec<_> = (self.positions.iter())
            .filter(|(id, at)| at.cursor != Cursor::Ended && self.shards.contains_key(*id))
            .map(|(id, _)| (self.turns.get(id).and_then(|turn| turn.not_before), id))
            .filter(|(not_before, _)| *not_before <= now)
            .collect();
        due.sort();
        due.into_iter().take(READS_AT_ONCE).map(|(_, id)| id.clone()).collect()
    }

    /// The shards that may have lost unread records, if those before `horizon_ms` are gone.
    fn overtaken(&self, horizon_ms: i64) -> impl Iterator<Item = (&String, &Position)> {
        self.positions.iter().filter(move |(id, position)| {
            let is_reading = self.turns.get(*id).is_some_and(|turn| turn.behind_ms.is_some());
            let grace_ms = if is_reading { GRACE_WHILE_READING_MS } else { 0 };
            position.is_overtaken(horizon_ms.saturating_sub(grace_ms))
        })
    }

    /// Stops for shards that the horizon has overtaken, or moves on. `keeps` words the retention.
    fn face_losses(&mut self, horizon_ms: i64, keeps: &str) -> Result<(), SourceError> {
        let (now_ms, mut moved) = (now_ms(), ShardPositions::new());
        for (id, position) in self.overtaken(horizon_ms) {
            let loss = format!(
                "{id} of `{}` was read up to {}, and the stream {keeps}, so records may have been trimmed before they were read",
                self.source.client.stream,
                bidtally_expr::format_time(position.read_to_ms.saturating_mul(1_000_000)),
            );
            self.source.on_loss.judge(&loss).map_err(SourceError::Failed)?;
            let is_listed = self.shards.contains_key(id);
            moved.insert(id.clone(), shards::after_loss(position, is_listed, now_ms));
        }
        self.turns.retain(|id, _| !moved.contains_key(id));
        let mut delivery = Delivery::new(self.source.stream);
        self.set(moved, &mut delivery);
        self.deliver(vec![delivery])
    }

    fn report(&mut self, has_failed: bool) {
        let trouble = self.turns.values().find_map(|turn| turn.trouble.clone());
        if has_failed == trouble.is_some() {
            self.inlet.report(trouble);
        }
        let behind_ms = self.turns.values().filter_map(|turn| turn.behind_ms).max();
        let seconds = behind_ms.map(|behind_ms| behind_ms as f64 / 1000.0);
        self.inlet.report_lag(Lag { items: None, seconds });
    }

    fn set(&mut self, positions: ShardPositions, delivery: &mut Delivery) {
        for (id, position) in positions {
            delivery.set_position(&id, position.to_string());
            self.positions.insert(id, position);
        }
    }

    fn deliver(&mut self, deliveries: Vec<Delivery>) -> Result<(), SourceError> {
        if deliveries.iter().all(Delivery::is_empty) {
            Ok(())
        } else {
            self.inlet.deliver(deliveries)
        }
    }

    /// Runs calls, and drops them if the engine stops.
    fn wait_for<T>(&self, calls: impl Future<Output = T>) -> Result<T, SourceError> {
        let mut calls = pin!(calls);
        loop {
            self.inlet.pause(Duration::ZERO)?;
            let a_while = async { tokio::time::timeout(STOP_POLL, &mut calls).await };
            if let Ok(outcome) = self.connection.runtime.block_on(a_while) {
                return Ok(outcome);
            }
        }
    }
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
