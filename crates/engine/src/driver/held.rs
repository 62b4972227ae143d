//! Shows and lets go of what a node keeps only because an earlier config promised to.

use bidtally_state::{Held, Release};
use bidtally_store::now;

use super::{Engine, survive};

impl Engine {
    /// What its own data folder holds. It blocks.
    pub fn held(&self) -> Held {
        self.0.shared.window_store.held(now())
    }

    /// Lets go durably, or says why it cannot. It blocks.
    pub fn let_go(&self, release: &Release) -> Result<(), String> {
        self.0.shared.window_store.let_go(release).map_err(survive)
    }
}
