//! Makes a lone node's data folder the first of a cluster.
//!
//! 1. [`open`](Moving::open) recovers the folder, as a start would.
//! 2. [`seed`](Moving::seed) saves a first state for every partition, over any earlier attempt's.
//! 3. [`mark`](Moving::mark) makes the folder an edge's. Until then it can still serve alone.
//! 4. [`finish`](Moving::finish) removes its books, and last of all `moving/`.
//!
//! No partition may have an owner before step 3, so the caller lets nodes in between 3 and 4.
//! Stored windows stay in the folder, and the edge sends them as it does any others.

mod seeds;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use bidtally_engine::ledger::{Inline, unreadable};
use bidtally_engine::recovery::replay::OnDamage;
use bidtally_engine::recovery::{Settled, Start, load_manifest, settle};
use bidtally_ledger::Split;
use bidtally_plan::Config;
use bidtally_state::Error;
use bidtally_state::manifest::{self, Manifest, Queue};
use bidtally_state::window_store::{WindowStore, meaning_changed};
use bidtally_store::{RealDisk, random_seed};
use fastrand::Rng;

/// A data folder on its way into a cluster. It keeps other processes out.
pub struct Moving {
    start: Start,
    id: String,
    /// `None` once the folder is an edge's.
    lone: Option<Lone>,
    _lock: Box<dyn Send + Sync>,
}

struct Lone {
    window_store: Arc<WindowStore>,
    books: Option<Split>,
    is_empty: bool,
}

impl Moving {
    /// `None` if the folder is new, or an edge's that has nothing left to move.
    pub fn open(config: &Config) -> Result<Option<Self>, Error> {
        let start = Start::new(config, Arc::new(RealDisk), random_seed());
        let lock = start.folder.lock()?;
        let Some((manifest, _)) = manifest::load(&start.folder)? else { return Ok(None) };
        if manifest.copy_of.is_some() {
            return Err(Error::Unusable(format!(
                "{} is a backup; serve it once without `[cluster]`, and then move it",
                start.folder.root.display()
            )));
        }
        let lone = match manifest.shuffle {
            None => Some(Lone::recover(&start)?),
            Some(_) if start.folder.moving().exists() => None,
            Some(_) => return Ok(None),
        };
        Ok(Some(Self { start, id: manifest.writer, lone, _lock: lock }))
    }

    /// The name that sinks know the folder by. A cluster of this id may revise its windows.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether only [`finish`](Self::finish) is left.
    pub fn is_marked(&self) -> bool {
        self.lone.is_none()
    }

    /// Whether it has no counts and nothing in its books, and so may join any cluster.
    pub fn is_empty(&self) -> bool {
        self.lone.as_ref().is_none_or(|lone| lone.is_empty)
    }

    /// Each campaign's id, with its account's.
    pub fn campaigns(&self) -> Vec<(String, String)> {
        let books = self.lone.as_ref().and_then(|lone| lone.books.as_ref());
        books.map(Split::campaigns).unwrap_or_default()
    }

    /// Makes the folder an edge's, for good.
    pub fn mark(&mut self) -> Result<(), Error> {
        let (folder, path) = (&self.start.folder, self.start.folder.moving());
        folder.disk.create_folder(&path).map_err(Error::disk("create", &path))?;
        self.lone.take().map_or(Ok(()), |lone| lone.window_store.become_edge())
    }

    /// In place of the other steps, makes an [empty](Self::is_empty) folder an edge's.
    pub fn join_empty(mut self) -> Result<(), Error> {
        remove_folder(&self.start.folder.moving())?;
        if let Some(lone) = self.lone.take_if(|lone| lone.is_empty) {
            lone.window_store.become_edge()?;
        }
        self.finish()
    }

    /// Removes the folder's own books, which would go stale and forget no device.
    pub fn finish(self) -> Result<(), Error> {
        if self.lone.is_some() {
            return Err(Error::Unusable("the folder's books have not been moved".into()));
        }
        let folder = &self.start.folder;
        remove_folder(&folder.root.join("ledger"))?;
        folder.disk.sync_folder(&folder.root).map_err(Error::disk("sync", &folder.root))?;
        remove_folder(&folder.moving())
    }
}

impl Lone {
    fn recover(start: &Start) -> Result<Self, Error> {
        let mut rng = Rng::with_seed(start.seed);
        let manifest = load_manifest(start, &mut rng)?;
        if manifest.progress.ledger > 0 && start.plan.ledger.is_none() {
            return Err(Error::Unusable(format!(
                "{} holds books, which can move to the cluster only with `[ledger]` in the config",
                start.folder.root.display()
            )));
        }
        let Settled { window_store, mut ledger, .. } =
            settle(start, manifest, OnDamage::Stop, &mut rng)?;
        window_store.retire_lanes()?;
        window_store.remove_retired_lanes()?;
        window_store.inspect(|manifest| check_manifest(start, manifest))?;
        let has_entries = ledger.as_mut().map_or(Ok(false), |ledger| check_books(start, ledger))?;
        let is_empty = !has_entries
            && window_store.inspect(|it| {
                it.sorted_runs().next().is_none()
                    && !it.keyed.has_records()
                    && it.queued_bytes() == 0
            });
        let books = ledger.map(|ledger| Split::open(ledger.shard.store().clone()));
        Ok(Self { window_store, books: books.transpose().map_err(unreadable)?, is_empty })
    }
}

/// Refuses what the cluster would lose, or the edge would refuse when there is no way back.
fn check_manifest(start: &Start, manifest: &Manifest) -> Result<(), Error> {
    for (queue, outbox) in manifest.outboxes.iter().filter(|(queue, _)| **queue != Queue::Keyed) {
        if let rows @ 1.. = outbox.rows_held() {
            return Err(Error::Unusable(format!(
                "{} cannot move to the cluster while it keeps {rows} rows for a sink that has left \
                 the config; start it once more without `[cluster]`, and put the sink back or run \
                 `bidtally expire`",
                start.folder.root.display()
            )));
        }
        if let Some(rows @ 1..) = outbox.cursors.values().map(|at| outbox.end - at.next).max() {
            return Err(Error::Unusable(format!(
                "{} cannot move to the cluster while a sink lacks {rows} rows of its {}; start it \
                 once more without `[cluster]`, stop it with SIGTERM, and see that it exits 0",
                start.folder.root.display(),
                queue.name()
            )));
        }
    }
    if manifest.windows().flat_map(|(_, it)| &it.revision_checks).any(|it| it.is_overtaken) {
        return Err(Error::Unusable(format!(
            "{} cannot move to the cluster, which would publish over windows that a newer copy of \
             the folder wrote; wait until those have expired, or start the cluster afresh",
            start.folder.root.display()
        )));
    }
    for (id, stored) in &manifest.rollups {
        let mut rollups = start.plan.rollups.iter();
        if let Some(rollup) = rollups.find(|it| it.name == stored.name && it.id != *id)
            && stored.windows.values().any(|window| !window.sorted_runs.is_empty())
        {
            return Err(meaning_changed(manifest.definition(*id, stored), rollup));
        }
    }
    Ok(())
}

/// Says whether the books have any account or event.
fn check_books(start: &Start, ledger: &mut Inline) -> Result<bool, Error> {
    let books = &mut ledger.shard.operator.books;
    let configured = start.plan.ledger.as_ref().map(|ledger| ledger.terms.currency.as_str());
    if let Some(kept) = books.currency().filter(|&kept| Some(kept) != configured) {
        return Err(Error::CurrencyChanged(kept.to_owned()));
    }
    Ok(books.began().is_some() || books.overview().map_err(unreadable)?.accounts > 0)
}

fn remove_folder(path: &Path) -> Result<(), Error> {
    match std::fs::remove_dir_all(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(Error::disk("remove", path)(error))
        }
        _ => Ok(()),
    }
}
