//! The stages of a drain. Each round goes through them afresh, as far as it can.

use std::collections::BTreeMap;

use bidtally_store::lock;

use super::{Assigner, Round, Wait};
use crate::AtEdge;
use crate::sources::origin::Site;
use crate::sources::{Leave, Progress};

impl Assigner {
    /// `left` has the sources that are still this edge's.
    pub(super) fn drain(&mut self, round: &Round, left: Vec<(String, Wait)>) {
        match self.go_through_stages(round, left) {
            Ok(sources) => {
                tracing::info!("drained: nothing is left on this edge");
                let stage = "drained".into();
                *lock(&self.edge.progress) = Progress { done: true, stage, error: None, sources };
            }
            Err(wait) => lock(&self.edge.progress).error = wait,
        }
    }

    fn go_through_stages(
        &mut self,
        round: &Round,
        left: Vec<(String, Wait)>,
    ) -> Result<BTreeMap<String, String>, Wait> {
        let node = self.node().to_owned();
        if round.heard.is_ok() && !self.is_retired {
            self.edge.set_leave(&node, Some(&Leave::Draining { sources: None }))?;
        }
        if let Some((name, wait)) = left.into_iter().next() {
            self.enter(format!("handing over the source `{name}`"));
            round.heard.clone()?;
            let source = self.edge.pulled().find(|(_, source)| source.name == name);
            let has_heir = source.is_some_and(|(_, source)| round.heir(source).is_some());
            return Err(wait.or_else(|| (!has_heir).then(|| "no edge is up to take it".into())));
        }
        if !self.engine.sources().iter().all(|source| source.close()) {
            self.enter("stopping its sources".into());
            return Err(None);
        }
        if AtEdge::of(&self.engine).is_some_and(|edge| !edge.key_router.is_released()) {
            self.enter("handing over its idempotency keys".into());
            return Err(lock(&self.edge.keys_hindrance).clone());
        }
        if !self.is_retired {
            self.enter("sending what it has counted".into());
            // Otherwise a source may be its own without its knowing.
            round.heard.clone()?;
            self.is_retiring = true;
            let edge = AtEdge::of(&self.engine).ok_or("this node is no edge".to_owned())?;
            self.runtime.block_on(edge.retire()).map_err(|error| error.to_string())?;
            self.is_retired = true;
            // That may have taken long, and a source may have come meanwhile.
            return Err(None);
        }
        round.heard.clone()?;
        let sources = self.handed_over()?;
        self.enter("leaving the cluster".into());
        self.note_leaving(true)?;
        // If the edge dies once it is off the list of members, this tells others that it is done.
        self.edge.set_leave(&node, Some(&Leave::Draining { sources: Some(sources.clone()) }))?;
        self.edge.cluster.forget(&node)?;
        self.edge.set_leave(&node, Some(&Leave::Drained { sources: sources.clone() }))?;
        Ok(sources)
    }

    /// The sources that went from here, once their takers have them.
    fn handed_over(&self) -> Result<BTreeMap<String, String>, Wait> {
        let mut sources = BTreeMap::new();
        for (origin, source) in self.edge.pulled() {
            let board = origin.board(&self.edge.cluster);
            let noted = board.assignment(&source.slots[0]).map_err(String::from)?;
            if noted.and_then(|noted| noted.from).as_deref() != Some(self.node()) {
                continue;
            }
            let reader = source.reader(board).map_err(String::from)?;
            if !source.is_taken(board).map_err(String::from)? {
                self.enter(format!("waiting for `{reader}` to take the source `{}`", source.name));
                return Err(crate::sources::absence(&self.edge.cluster.members(), &reader));
            }
            sources.insert(source.name.clone(), reader);
        }
        Ok(sources)
    }

    fn enter(&self, stage: String) {
        let mut progress = lock(&self.edge.progress);
        if progress.stage != stage {
            *progress = Progress { stage, ..Progress::default() };
        }
    }
}
