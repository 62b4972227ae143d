//! Opens the books, and replays the log after their checkpoint.
//!
//! The records are written again to a new lane as they are applied. They may have been only in the
//! cache, and nothing may be committed on the word of a record that a power loss could take back.

use std::sync::Arc;

use bidtally_ledger::{Books, Change};
use bidtally_plan::Plan;
use bidtally_state::Error;
use bidtally_state::manifest::Manifest;
use bidtally_state::window_store::WindowStore;
use bidtally_store::journal::{self, LaneReader};
use fastrand::Rng;

use super::replay::OnDamage;
use super::{Loss, Start, create_lane};
use crate::counter::CounterContext;
use crate::keyed::{JOINED_LANE, Shards};
use crate::ledger::{Inline, LedgerOperator, Shard, unreadable};
use crate::shard::{Mark, Record};

/// `plan` is the one that the log was written under.
pub fn open(
    start: &Start,
    plan: Arc<Plan>,
    window_store: &WindowStore,
    counter_context: &Arc<CounterContext>,
    on_damage: OnDamage,
    losses: &mut Vec<Loss>,
    rng: &mut Rng,
) -> Result<Inline, Error> {
    let (folder, path) = (&start.folder, start.folder.books());
    let store = (start.open_store)(&path, start.budget.ledger_cache_bytes)
        .map_err(Error::disk("open", &path))?;
    let (books, mark) =
        Books::open_in_shards(store.clone(), rng.u64(..), start.budget.ledger_shards())
            .map_err(unreadable)?;
    let counted = window_store.inspect(|manifest| manifest.progress.ledger);
    let stored: Option<Mark> = match &mark[..] {
        [] => None,
        mark => Some(serde_json::from_slice(mark).map_err(|error| unreadable(error.into()))?),
    };
    if stored.is_none() && counted > 0 {
        let advice = "restore the data folder from a backup";
        return Err(Error::Unusable(format!(
            "the books in {} are missing; {advice}",
            path.display()
        )));
    }

    let (log_path, lane) = (folder.ledger_log(), window_store.generation());
    let earlier =
        journal::lanes(&*folder.disk, &log_path).map_err(Error::disk("list", &log_path))?;
    let (log, writer) = create_lane(start, &log_path, lane, rng.u64(..))?;
    let mark = Mark { lane, ..stored.clone().unwrap_or_default() };
    let operator = LedgerOperator::new(books, &plan, counter_context.clone(), start.budget);
    let shard = Shard::new(operator, store, log, mark, plan, counter_context.seed, start.budget);
    let mut ledger = Inline { shard, writer, folder: folder.clone() };
    ledger.shard.skip_rows_through(counted);
    // The manifest still names the sinks that the log was written for.
    ledger.shard.operator.feed_outboxes(window_store);

    // A partition's log is of no use to its next owner: the books are stored with every checkpoint.
    let has_log = window_store.inspect(|manifest| !manifest.role().is_partition());
    if let Some(mark) = stored.as_ref().filter(|_| has_log) {
        if !earlier.contains(&mark.lane) {
            on_damage.lose(Loss::Lane { folder: log_path.clone(), lane: mark.lane }, losses)?;
        }
        let mut records = Replay { ledger: &mut ledger, window_store, on_damage, losses };
        for &lane in earlier.iter().filter(|&&lane| lane >= mark.lane) {
            records.lane(lane, if lane == mark.lane { mark.position } else { 0 })?;
        }
    }
    ledger.shard.settle()?;
    ledger.shard.replaying = None;
    if let Some(records @ 1..) = counted.checked_sub(ledger.shard.sequence()) {
        on_damage.lose(Loss::Ledger { records }, losses)?;
        ledger.shard.skip_to(counted);
    }
    ledger.end_staged(window_store, start.now)?;
    // New books must be stored before their log holds anything, or it would not be replayed.
    if let Some(settings) = start.plan.ledger.as_ref().filter(|_| stored.is_none()) {
        ledger.shard.operator.books.set_terms(&settings.terms);
        ledger.commit(window_store, true)?;
        // From its first record on, the manifest knows that there are books to miss.
        ledger.change(window_store, start.now, &Change::Tick)?;
    }
    Ok(ledger)
}

struct Replay<'a> {
    ledger: &'a mut Inline,
    window_store: &'a WindowStore,
    on_damage: OnDamage,
    losses: &'a mut Vec<Loss>,
}

impl Replay<'_> {
    fn lane(&mut self, lane: u64, from: u64) -> Result<(), Error> {
        let folder = &self.ledger.folder;
        let mut reader = LaneReader::open(folder.disk.clone(), &folder.ledger_log(), lane, from)?;
        let mut position = from;
        loop {
            let (record, end) = match reader.next_entry() {
                Ok(Some((bytes, end))) => (Record::parse(bytes)?, end),
                Ok(None) => return Ok(()),
                Err(journal::Error::Damaged { .. }) if self.on_damage == OnDamage::Skip => {
                    let lost = reader.skip_damage()?;
                    self.losses.push(Loss::Journal { lost, after: None, before: None });
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            self.ledger.shard.replaying = Some((lane, std::mem::replace(&mut position, end)));
            // A start that crashed may have copied some records already.
            let Some(missing) = record.sequence.checked_sub(self.ledger.shard.sequence() + 1)
            else {
                continue;
            };
            if missing > 0 {
                self.on_damage.lose(Loss::Ledger { records: missing }, self.losses)?;
            }
            self.ledger.make_way(self.window_store, record.body.len())?;
            self.ledger.shard.apply(record)?;
        }
    }
}

/// Books the ad events that joins have committed, and that the ledger's log lacks.
pub(super) fn book_joined(
    ledger: &mut Inline,
    shards: &Shards,
    window_store: &WindowStore,
) -> Result<(), Error> {
    let next = || window_store.inspect(Manifest::first_unsent_row);
    while let Some((events, end)) = shards.joined_events(next())? {
        events.into_iter().try_for_each(|events| ledger.forward(window_store, events))?;
        ledger.sync()?;
        window_store.pass_forwarded(end)?;
    }
    Ok(())
}

/// Stores the books whole, and removes the lanes of the log before the one in use.
pub(super) fn settle(
    ledger: &mut Inline,
    window_store: &WindowStore,
    losses: &[Loss],
) -> Result<(), Error> {
    ledger.commit(window_store, true)?;
    let damaged = losses.iter().filter_map(Loss::path);
    damaged
        .filter(|path| path.starts_with(ledger.folder.ledger_log()))
        .for_each(|path| ledger.folder.set_aside(path));
    let (disk, path) = (&*ledger.folder.disk, ledger.folder.ledger_log());
    let lanes = journal::lanes(disk, &path).map_err(Error::disk("list", &path))?;
    let mut old = lanes.into_iter().filter(|&lane| lane < window_store.generation());
    old.try_for_each(|lane| journal::remove(disk, &path, lane)).map_err(Error::disk("clear", &path))
}

/// Takes up the config's terms, once all that was logged under the old ones is in the books.
pub fn adopt(
    ledger: &mut Inline,
    plan: &Arc<Plan>,
    window_store: &WindowStore,
) -> Result<(), Error> {
    let Some(settings) = &plan.ledger else { return Ok(()) };
    let books = &mut ledger.shard.operator.books;
    if let Some(kept) = books.currency().filter(|&kept| kept != settings.terms.currency) {
        return Err(Error::CurrencyChanged(kept.to_owned()));
    }
    books.set_terms(&settings.terms);
    let named = window_store.inspect(|manifest| manifest.progress.lanes.clone());
    ledger.shard.adopt(plan.clone(), |lane| lane != JOINED_LANE && !named.contains_key(&lane));
    ledger.shard.operator.feed_outboxes(window_store);
    ledger.commit(window_store, true)
}
