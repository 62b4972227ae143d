//! Ends the lanes of one start, and takes up the plan of the next.

use std::collections::BTreeMap;

use bidtally_expr::Nanos;
use bidtally_plan::{Plan, Rollup};
use bidtally_store::journal;

use super::keyed::blind_times_behind;
use super::news::News;
use super::outbox::adopt_outboxes;
use super::state::{Feed, Untidy};
use super::{Held, Subscriber, WindowStore, nanos, rollup_of};
use crate::Error;
use crate::manifest::{Manifest, Spans, StoredRole, StoredRollup};

impl WindowStore {
    /// Forgets every lane. All their entries must have been committed.
    pub fn retire_lanes(&self) -> Result<(), Error> {
        let mut state = self.state();
        let mut manifest = state.manifest.clone();
        manifest.progress.clock = state.clock;
        manifest.progress.lanes.clear();
        manifest.plans.clear();
        manifest.lookups.clear();
        state.replace(manifest)
    }

    /// Retires the lanes, and refuses every later change, such as that of a sink which was stuck.
    pub fn close(&self) -> Result<(), Error> {
        self.retire_lanes()?;
        self.state().close();
        self.remove_retired_lanes()
    }

    /// Whether [`adopt`](Self::adopt) would take this plan, and leave no counts without a sink.
    pub fn check_plan(&self, plan: &Plan, sinks: &[Subscriber], now: Nanos) -> Result<(), Error> {
        let state = self.state();
        let fed = state.feeds.iter().flat_map(|feed| &feed.subscriber.rollups);
        let leaving = fed.filter(|&&id| rollup_of(plan, id).is_none());
        let mut leaving = leaving.filter_map(|id| state.manifest.rollups.get(id));
        let stranded = leaving.find(|stored| is_stranded(stored, sinks)).map(|it| it.name.clone());
        let mut manifest = state.manifest.clone();
        drop(state);
        manifest.adopt_operators(plan)?;
        plan.rollups.iter().try_for_each(|it| adopt_rollup(&mut manifest, it, now).map(drop))?;
        stranded.map_or(Ok(()), |name| {
            Err(Error::Unusable(format!(
                "the rollup `{name}` and all its sinks would leave, and they lack some of its \
                 counts; change the one, and the other once those are published"
            )))
        })
    }

    /// Makes a lone node's manifest an edge's. The cluster must have its books.
    pub fn become_edge(&self) -> Result<(), Error> {
        let mut state = self.state();
        let mut manifest = state.manifest.clone();
        manifest.progress.ledger = 0;
        manifest.start_sending();
        state.replace(manifest)
    }

    /// Retires the old lanes for new ones, which are written under this window store's plan.
    pub fn adopt(
        &self,
        lanes: &[u64],
        price_keys: Vec<u64>,
        mut sinks: Vec<Subscriber>,
        now: Nanos,
    ) -> Result<(), Error> {
        let mut state = self.state();
        let mut manifest = state.manifest.clone();
        manifest.progress.lanes = lanes.iter().map(|&lane| (lane, 0)).collect();
        manifest.price_keys = price_keys;
        // A partition has no lanes, and so keeps no copies.
        let lookups = self.plan.lookups.iter().filter(|_| !lanes.is_empty());
        manifest.lookups = lookups.map(|it| (it.name.clone(), it.table.digest())).collect();
        manifest.plans = BTreeMap::from([(self.generation, self.plan.stored_text().to_owned())]);
        if manifest.role() == StoredRole::Lone {
            let sinks_of = |rollup| {
                let its_sinks = sinks.iter().filter(|sink| sink.rollups.contains(&rollup));
                its_sinks.map(|sink| sink.id).collect()
            };
            manifest.set_ceilings(sinks_of, now);
            // A folder that is starting for the first time has no history to lose.
            let topics = sinks.iter().filter(|sink| sink.wants.read_back && self.generation > 1);
            topics.for_each(|sink| manifest.mark_unread(sink.id));
        }
        self.adopt_operators(&mut manifest, now)?;
        let forgotten = &state.manifest.keyed.files() - &manifest.keyed.files();
        for rollup in &self.plan.rollups {
            let is_new = !manifest.rollups.contains_key(&rollup.id);
            let missed = is_new.then(|| self.missed_by_newcomer(rollup, &manifest));
            let blind = blind_times_behind(self.plan.operators_behind_rollup(rollup), &manifest);
            let stored = adopt_rollup(&mut manifest, rollup, now)?;
            stored.missed.add_all(&missed.unwrap_or_default());
            stored.missed.add_all(&blind);
            let its_sinks = sinks.iter().filter(|sink| sink.rollups.contains(&rollup.id));
            stored.sinks = its_sinks.map(|sink| sink.id).collect();
        }
        for former in &self.former {
            let Some(stored) = manifest.rollups.get(&former.id) else { continue };
            for sink in sinks.iter_mut().filter(|sink| stored.sinks.contains(&sink.id)) {
                sink.rollups.push(former.id);
            }
            if is_stranded(stored, &sinks) {
                let name = &former.name;
                tracing::warn!(
                    "the rollup {name} and its sinks have left the config, and some of its counts were never published; put it back to publish them"
                );
            }
        }
        adopt_outboxes(&mut manifest, &sinks);
        if !lanes.is_empty() {
            manifest.note_gone_windows();
        }
        // Each partition holds a share, and `bidtally expire` adds them up.
        let whose = if manifest.role().is_partition() { "in one partition, " } else { "" };
        for line in Held::of(&manifest, now).describe() {
            tracing::warn!("{whose}{line}; `bidtally expire` lets them go");
        }
        let needless = manifest.trim_outboxes();
        state.replace(manifest)?;
        needless.into_iter().for_each(|file| self.outbox_files.remove(file));
        forgotten.into_iter().for_each(|file| self.keyed_files.remove(file));

        let state = &mut *state;
        let feed = |subscriber: Subscriber| {
            let owed = state.manifest.windows().filter(|(id, window)| {
                let is_final = window.closed && !window.is_ahead_of(subscriber.id);
                subscriber.rollups.contains(&id.rollup) && !is_final
            });
            let owed = owed.map(|(id, _)| id).collect();
            let news = News::new(subscriber.wants, &owed);
            Feed {
                news,
                owed,
                subscriber,
                lacking_since: BTreeMap::new(),
                again: Default::default(),
            }
        };
        state.feeds = sinks.into_iter().map(feed).collect();
        let untidy = Untidy { changed_ms: state.clock.running_ms, not_before_ms: 0 };
        state.untidy = state.manifest.windows().map(|(id, _)| (id, untidy)).collect();
        Ok(())
    }

    /// Removes the lanes that the manifest does not name.
    pub fn remove_retired_lanes(&self) -> Result<(), Error> {
        let (disk, path) = (&*self.folder.disk, self.folder.journal());
        for lane in journal::lanes(disk, &path).map_err(Error::disk("list", &path))? {
            if !self.inspect(|manifest| manifest.progress.lanes.contains_key(&lane)) {
                journal::remove(disk, &path, lane).map_err(Error::disk("clear", &path))?;
            }
        }
        Ok(())
    }
}

/// Whether a rollup that has left the plan has counts for sinks of which none is left.
fn is_stranded(stored: &StoredRollup, sinks: &[Subscriber]) -> bool {
    let mut windows = stored.windows.values().filter(|window| window.has_rows());
    !stored.sinks.is_empty()
        && !sinks.iter().any(|sink| stored.sinks.contains(&sink.id))
        && windows.any(|window| stored.sinks.iter().all(|&sink| window.is_ahead_of(sink)))
}

/// The stored rollups that are not in `plan`.
pub(super) fn former_rollups(manifest: &Manifest, plan: &Plan) -> Vec<Rollup> {
    let former = manifest.rollups.iter().filter(|(id, _)| rollup_of(plan, **id).is_none());
    former.filter_map(|(&id, stored)| manifest.definition(id, stored)).collect()
}

/// The error for a rollup that takes the name of a stored one, which was defined as `earlier`.
pub fn meaning_changed(earlier: Option<Rollup>, rollup: &Rollup) -> Error {
    let change = earlier.map_or("its earlier config cannot be read".into(), |earlier| {
        rollup.meaning.describe_change_from(&earlier.meaning)
    });
    Error::MeaningChanged { rollup: rollup.name.clone(), change }
}

fn adopt_rollup<'a>(
    manifest: &'a mut Manifest,
    rollup: &Rollup,
    now: Nanos,
) -> Result<&'a mut StoredRollup, Error> {
    let mut new = StoredRollup {
        name: rollup.name.clone(),
        plan: String::new(),
        sinks: Vec::new(),
        lifetime: rollup.retain.map(|retain| nanos(retain.max(rollup.delay).max(rollup.open_for))),
        shortening: None,
        revision_floor: 0,
        closed_through: rollup.windows.containing(now.saturating_sub(nanos(rollup.delay))).start,
        expired_through: Nanos::MIN,
        expired_events: 0,
        posted_through: None,
        missed: Spans::default(),
        windows: BTreeMap::new(),
    };
    // It would write the same files, so it must not repeat a revision or remake a window.
    let is_namesake =
        |&id: &u64, old: &mut StoredRollup| id != rollup.id && old.name == rollup.name;
    let posted =
        manifest.shuffle_batch().into_iter().flat_map(|shuffle_batch| &shuffle_batch.windows);
    let posted: Vec<_> = posted.map(|(id, _)| id.rollup).collect();
    let namesakes: Vec<_> = manifest.rollups.extract_if(.., is_namesake).collect();
    for (id, old) in namesakes {
        let is_kept = |end: Nanos| old.lifetime.is_none_or(|life| now < end.saturating_add(life));
        let is_in_cluster = posted.contains(&id) || old.posted_through.is_some_and(is_kept);
        if is_in_cluster || old.windows.values().any(|window| !window.sorted_runs.is_empty()) {
            return Err(meaning_changed(manifest.definition(id, &old), rollup));
        }
        let revisions = old.windows.values().map(|window| window.revision);
        new.revision_floor = revisions.fold(old.revision_floor, u64::max);
        new.expired_through = old.expired_through;
    }
    let (lifetime, is_partition) = (new.lifetime, manifest.role().is_partition());
    let stored = manifest.rollups.entry(rollup.id).or_insert(new);
    // A partition with no rows must keep a window for as long as those that have some.
    let is_in_cluster = is_partition || stored.posted_through.is_some();
    stored.adopt_lifetime(lifetime, rollup.windows.end_of(now), is_in_cluster);
    Ok(stored)
}
