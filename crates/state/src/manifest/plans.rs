//! The config text that each stored rollup is read back from.
//!
//! The rollups of the last start share one text. One that has left the config keeps only the part
//! that it needs, so the manifest never holds a copy of the whole config for each rollup.

use std::collections::BTreeMap;

use bidtally_plan::{Plan, Rollup};

use super::{Manifest, StoredRollup};

impl Manifest {
    /// Makes `plan` the shared text, and gives each rollup that it lacks a text of its own.
    pub fn share_plan(&mut self, plan: &Plan) {
        let earlier = std::mem::replace(&mut self.shared_plan, plan.stored_text().to_owned());
        let mut parsed = BTreeMap::new();
        for (&id, stored) in &mut self.rollups {
            let own = std::mem::take(&mut stored.plan);
            if plan.rollups.iter().any(|rollup| rollup.id == id) {
                continue;
            }
            let text = if own.is_empty() { earlier.clone() } else { own };
            let whole = parsed.entry(text.clone()).or_insert_with(|| Plan::from_stored(&text).ok());
            let part = whole.as_ref().and_then(|whole| {
                Some(whole.stored_text_of(whole.rollups.iter().find(|it| it.id == id)?))
            });
            stored.plan = part.unwrap_or(text);
        }
    }

    /// The rollup as the last config that had it defined it, unless that cannot be read.
    pub fn definition(&self, id: u64, stored: &StoredRollup) -> Option<Rollup> {
        let text = if stored.plan.is_empty() { &self.shared_plan } else { &stored.plan };
        Plan::from_stored(text).ok()?.rollups.into_iter().find(|rollup| rollup.id == id)
    }
}
