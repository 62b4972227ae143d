//! Ends the lanes of one start, and takes up the plan of the next.

use std::collections::BTreeMap;

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use bidtally_store::journal;

use super::state::{Feed, Untidy};
use super::{Merger, Subscriber, nanos};
use crate::Error;
use crate::catalog::{Catalog, StoredRollup};

impl Merger {
    /// Forgets every lane. All their entries must have been committed.
    pub fn retire_lanes(&self) -> Result<(), Error> {
        let mut state = self.state();
        let mut catalog = state.catalog.clone();
        catalog.progress.lanes.clear();
        catalog.plans.clear();
        state.replace(catalog)
    }

    /// Retires the old lanes for new ones, which are written under this merger's plan.
    pub fn adopt(&self, lanes: &[u64], sinks: Vec<Subscriber>, now: Nanos) -> Result<(), Error> {
        let mut state = self.state();
        let mut catalog = state.catalog.clone();
        catalog.progress.lanes = lanes.iter().map(|&lane| (lane, 0)).collect();
        catalog.plans = BTreeMap::from([(self.generation, self.plan.stored_text().to_owned())]);
        for rollup in &self.plan.rollups {
            adopt_rollup(&mut catalog, rollup, now)?;
        }
        state.replace(catalog)?;

        let state = &mut *state;
        let feed = |subscriber: Subscriber| {
            let owed = state.catalog.windows().filter(|(id, window)| {
                let is_final = window.closed && !window.is_ahead_of(subscriber.id);
                subscriber.rollups.contains(&id.rollup) && !is_final
            });
            Feed { owed: owed.map(|(id, _)| id).collect(), subscriber }
        };
        state.feeds = sinks.into_iter().map(feed).collect();
        let untidy = Untidy { changed_ms: state.clock.running_ms, not_before_ms: 0 };
        state.untidy = state.catalog.windows().map(|(id, _)| (id, untidy)).collect();
        Ok(())
    }

    /// Removes the lanes that the catalog does not name.
    pub fn remove_retired_lanes(&self) -> Result<(), Error> {
        let (disk, path) = (&*self.folder.disk, self.folder.journal());
        for lane in journal::lanes(disk, &path).map_err(Error::disk("list", &path))? {
            if !self.inspect(|catalog| catalog.progress.lanes.contains_key(&lane)) {
                journal::remove(disk, &path, lane).map_err(Error::disk("clear", &path))?;
            }
        }
        Ok(())
    }
}

fn adopt_rollup(catalog: &mut Catalog, rollup: &Rollup, now: Nanos) -> Result<(), Error> {
    let mut new = StoredRollup {
        name: rollup.name.clone(),
        lifetime: rollup.retain.map(|retain| nanos(retain.max(rollup.delay))),
        revision_floor: 0,
        closed_through: rollup.windows.containing(now.saturating_sub(nanos(rollup.delay))).start,
        expired_through: Nanos::MIN,
        expired_events: 0,
        windows: BTreeMap::new(),
    };
    // It would write the same files, so it must not repeat a revision or remake a window.
    let is_namesake =
        |&id: &u64, old: &mut StoredRollup| id != rollup.id && old.name == rollup.name;
    for (_, old) in catalog.rollups.extract_if(.., is_namesake) {
        if old.windows.values().any(|window| !window.pieces.is_empty()) {
            return Err(Error::MeaningChanged(old.name));
        }
        let revisions = old.windows.values().map(|window| window.revision);
        new.revision_floor = revisions.fold(old.revision_floor, u64::max);
        new.expired_through = old.expired_through;
    }
    let lifetime = new.lifetime;
    catalog.rollups.entry(rollup.id).or_insert(new).lifetime = lifetime;
    Ok(())
}
