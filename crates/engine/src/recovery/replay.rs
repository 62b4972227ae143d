//! Counts again the journal entries that no committed checkpoint covers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bidtally_expr::Nanos;
use bidtally_plan::{Plan, PriceKey};
use bidtally_state::Error;
use bidtally_state::checkpoint::Checkpoint;
use bidtally_state::folder::Folder;
use bidtally_state::idempotency::KeyRecord;
use bidtally_state::manifest::Manifest;
use bidtally_state::window_store::WindowStore;
use bidtally_store::journal::{self, LaneReader};
use bidtally_store::lock;

use super::{Loss, Start, lookups};
use crate::counter::Large;
use crate::counter::{Counter, CounterContext};
use crate::entry::Entry;
use crate::ledger::Inline;
use crate::shard::Events;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDamage {
    Stop,
    Skip,
}

impl OnDamage {
    /// Fails with the loss, or adds it to those that were skipped.
    pub(super) fn lose(self, loss: Loss, losses: &mut Vec<Loss>) -> Result<(), Error> {
        if self == Self::Stop {
            return Err(Error::Damaged(loss.to_string()));
        }
        losses.push(loss);
        Ok(())
    }
}

struct Replay<'a> {
    folder: &'a Folder,
    window_store: &'a Arc<WindowStore>,
    counter_context: &'a Arc<CounterContext>,
    plans: BTreeMap<u64, Arc<Plan>>,
    /// The keys that the lanes were written with, unless the config has lost one.
    price_keys: Option<Vec<PriceKey>>,
    ledger: Option<Mutex<&'a mut Inline>>,
    on_damage: OnDamage,
}

/// The plan of each generation that has lanes, with the rows that its lookups had.
pub(super) fn stored_plans(
    start: &Start,
    manifest: &Manifest,
    on_damage: OnDamage,
    losses: &mut Vec<Loss>,
) -> Result<BTreeMap<u64, Arc<Plan>>, Error> {
    let mut plans = BTreeMap::new();
    for (&generation, text) in &manifest.plans {
        let mut failure = None;
        let plan = Plan::from_stored_with(text, &mut |file| {
            let digest = *manifest.lookups.get(&file.name).ok_or("the catalog names no copy")?;
            lookups::restore((&start.folder, &start.plan), (file, digest), on_damage, losses)
                .map_err(|error| failure.insert(error).to_string())
        });
        let unreadable = |error| Error::Unusable(format!("cannot read the stored plan: {error}"));
        let plan = plan.map_err(|error| failure.unwrap_or_else(|| unreadable(error)))?;
        plans.insert(generation, Arc::new(plan));
    }
    Ok(plans)
}

/// Names a pair of price keys, and gives nothing of them away.
pub(super) fn fingerprint(key: &PriceKey) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&[key.exchange.as_bytes(), &key.encryption, &key.integrity].concat())
}

/// Replays and commits every lane, and returns the damage that it skipped.
pub(super) fn all_lanes(
    start: &Start,
    window_store: &Arc<WindowStore>,
    counter_context: &Arc<CounterContext>,
    plans: BTreeMap<u64, Arc<Plan>>,
    ledger: Option<&mut Inline>,
    on_damage: OnDamage,
) -> Result<Vec<Loss>, Error> {
    let (lanes, stored) =
        window_store.inspect(|c| (c.progress.lanes.clone(), c.price_keys.clone()));
    let key =
        |&stored: &u64| start.price_keys.iter().find(|key| fingerprint(key) == stored).cloned();
    let (price_keys, ledger) = (stored.iter().map(key).collect(), ledger.map(Mutex::new));
    let (folder, threads) = (&start.folder, start.replay_threads);
    let replay =
        Replay { folder, window_store, counter_context, plans, price_keys, ledger, on_damage };

    let helpers = threads.min(lanes.len()).saturating_sub(1);
    let lanes = Mutex::new(lanes);
    let next_lane = || lock(&lanes).pop_first();
    let work = || {
        let mut losses = Vec::new();
        while let Some((lane, covered)) = next_lane() {
            replay.lane(lane, covered, &mut losses)?;
        }
        Ok::<_, Error>(losses)
    };
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(work)).collect();
        let mut losses = work()?;
        for helper in helpers {
            losses.extend(helper.join().expect("replay does not panic")?);
        }
        Ok(losses)
    })
}

impl Replay<'_> {
    fn lane(&self, lane: u64, covered: u64, losses: &mut Vec<Loss>) -> Result<(), Error> {
        let (disk, path) = (&self.folder.disk, self.folder.journal());
        // Trimming spares a lane's newest file, so every lane has one.
        let lanes = journal::lanes(&**disk, &path).map_err(Error::disk("list", &path))?;
        if !lanes.contains(&lane) {
            self.on_damage.lose(Loss::Lane { folder: path.clone(), lane }, losses)?;
        }

        let mut reader = LaneReader::open(disk.clone(), &path, lane, covered)?;
        let mut current: Option<(u64, Counter)> = None;
        let (mut position, mut last_arrival) = (covered, None::<Nanos>);
        let mut undated = losses.len();
        loop {
            let (bytes, end) = match reader.next_entry() {
                Ok(Some(entry)) => entry,
                Ok(None) => break,
                Err(journal::Error::Damaged { .. }) if self.on_damage == OnDamage::Skip => {
                    let lost = reader.skip_damage()?;
                    losses.push(Loss::Journal { lost, after: last_arrival, before: None });
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let entry = Entry::parse(bytes)?;
            for loss in &mut losses[undated..] {
                if let Loss::Journal { before, .. } = loss {
                    *before = Some(entry.arrival);
                }
            }
            (undated, last_arrival) = (losses.len(), Some(entry.arrival));

            let must_checkpoint = |(generation, counter): &mut (u64, Counter)| {
                *generation != entry.generation || counter.is_full()
            };
            if let Some((_, mut counter)) = current.take_if(must_checkpoint) {
                self.commit(counter.checkpoint(lane, position))?;
            }
            let (_, counter) = match &mut current {
                Some(current) => current,
                None => current.insert((entry.generation, self.counter_for(&entry)?)),
            };
            count(counter, &entry)?;
            position = end;
            if let Some((bytes, ledger)) = counter.take_events().zip(self.ledger.as_ref()) {
                let arrival = entry.arrival;
                let events = Events { lane, position, arrival, bytes, ..Events::default() };
                lock(ledger).forward(self.window_store, events)?;
            }
        }
        match current {
            Some((_, mut counter)) => self.commit(counter.checkpoint(lane, position)),
            None => Ok(()),
        }
    }

    fn commit(&self, mut checkpoint: Checkpoint) -> Result<(), Error> {
        self.ledger.iter().try_for_each(|ledger| lock(ledger).sync())?;
        self.window_store.commit(&mut checkpoint)
    }

    fn counter_for(&self, entry: &Entry) -> Result<Counter, Error> {
        let plan = self.plans.get(&entry.generation).ok_or_else(|| foreign("plan"))?;
        let lost_key = || {
            let advice = "start once more with it, and stop with SIGTERM";
            Error::Unusable(format!(
                "the journal needs a price key that has left the config; {advice}"
            ))
        };
        Ok(Counter::new(
            plan.clone(),
            self.price_keys.as_ref().ok_or_else(lost_key)?,
            self.counter_context.clone(),
            self.window_store,
        ))
    }
}

fn count(counter: &mut Counter, entry: &Entry) -> Result<(), Error> {
    if entry.stream >= counter.plan().input_streams().len() {
        return Err(foreign("stream"));
    }
    let report = counter.count(entry, Large::Inflate).map_err(|error| {
        Error::Unusable(format!("cannot replay a request that was once accepted: {error}"))
    })?;
    if let Some(key) = entry.key {
        counter.remember(KeyRecord::new(key, &report.counts));
    }
    Ok(())
}

fn foreign(what: &str) -> Error {
    Error::Unusable(format!("the journal names a {what} that the catalog does not know"))
}
