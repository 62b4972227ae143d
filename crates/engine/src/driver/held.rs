//! Shows and lets go of what a node or a partition keeps only because an earlier config promised to.

use super::{Engine, Owned, now, survive};
use crate::{Held, Release};

impl Engine {
    /// What its own data folder holds. It blocks.
    pub fn held(&self) -> Held {
        self.0.shared.merger.held(now())
    }

    /// Lets go durably, or says why it cannot. It blocks.
    pub fn let_go(&self, release: &Release) -> Result<(), String> {
        self.0.shared.merger.let_go(release).map_err(survive)
    }
}

impl Owned {
    /// `None` unless it is serving. It blocks.
    pub fn held(&self) -> Option<Held> {
        Some(self.merger()?.held(now()))
    }

    /// Returns once its saved state has let go, or says why it cannot. It blocks.
    pub fn let_go(&self, release: &Release) -> Result<(), String> {
        let merger = self.merger().ok_or("it is moving to another merger")?;
        merger.let_go(release).map_err(survive)?;
        merger.await_saved()
    }
}
