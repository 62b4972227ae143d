//! Stands for Kafka. It keeps what it confirms, and loses, repeats and delays all else.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use bidtally_cluster::protocol::{Partition, Post};
use bidtally_store::lock;
use fastrand::Rng;

pub struct SimLog(Mutex<Log>);

pub struct Log {
    pub partitions: BTreeMap<Partition, Vec<Vec<u8>>>,
    /// Their senders have been told that they failed.
    pub delayed: Vec<(Partition, Vec<u8>)>,
    pub failure_chance: f64,
    pub rng: Rng,
}

impl SimLog {
    pub fn new(seed: u64) -> Self {
        let (partitions, delayed) = Default::default();
        Self(Mutex::new(Log {
            partitions,
            delayed,
            failure_chance: 0.0,
            rng: Rng::with_seed(seed),
        }))
    }

    pub fn get(&self) -> MutexGuard<'_, Log> {
        lock(&self.0)
    }
}

impl Log {
    pub fn append(&mut self, partition: Partition, message: Vec<u8>) {
        self.partitions.entry(partition).or_default().push(message);
    }

    pub fn end(&self, partition: Partition) -> u64 {
        self.partitions.get(&partition).map_or(0, |messages| messages.len() as u64)
    }

    pub fn read(&self, partition: Partition, from: u64, count: usize) -> Vec<(u64, Vec<u8>)> {
        let messages = self.partitions.get(&partition).into_iter().flatten();
        let messages = (0..).zip(messages).skip(from as usize).take(count);
        messages.map(|(offset, message)| (offset, message.clone())).collect()
    }

    /// Stores a delayed message at last. Says whether there was one.
    pub fn deliver_late(&mut self) -> bool {
        let Some(index) = self.rng.choice(0..self.delayed.len()) else { return false };
        let (partition, message) = self.delayed.swap_remove(index);
        self.append(partition, message);
        true
    }

    /// Stores an old message again. Says whether there was one.
    pub fn repeat(&mut self, partition: Partition) -> bool {
        let Some(offset) = self.rng.choice(0..self.end(partition) as usize) else { return false };
        self.append(partition, self.partitions[&partition][offset].clone());
        true
    }
}

impl Post for SimLog {
    fn send(&self, messages: &[(Partition, Vec<u8>)]) -> Result<(), String> {
        let mut log = self.get();
        let fails = log.rng.f64() < log.failure_chance;
        for (partition, message) in messages.iter().cloned() {
            assert!(message.len() < 1_000_000);
            match if fails { log.rng.u8(..4) } else { 0 } {
                0 => log.append(partition, message),
                1 => log.delayed.push((partition, message)),
                _ => {}
            }
        }
        if fails { Err("it timed out".into()) } else { Ok(()) }
    }
}
