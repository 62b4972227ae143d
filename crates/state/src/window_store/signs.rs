//! Keeps the currency sign that each field first came with.
//!
//! A sign is in the manifest before any amount is counted under it, and it never changes. So a
//! replay rejects the same values, in whatever order it takes the lanes.

use std::fmt;
use std::sync::Arc;

use bidtally_decode::SignStore;

use super::WindowStore;
use crate::manifest::{Edit, Urgency};

pub struct StoredSigns(pub Arc<WindowStore>);

impl fmt::Debug for StoredSigns {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("StoredSigns")
    }
}

impl SignStore for StoredSigns {
    fn settle(&self, stream: &str, field: &str, offered: &str) -> Option<String> {
        let (mut state, field) = (self.0.state(), format!("{stream}.{field}"));
        let kept = state.manifest.currency_signs.get(&field).cloned();
        // An edge cannot tell which sign the other edges have been sent.
        if kept.is_some() || state.manifest.role().is_sender() {
            return kept;
        }
        let edit = Edit::KeepSign { field, sign: offered.into() };
        let written = self.0.write(&mut state, vec![edit], None, Urgency::Usual);
        written.inspect_err(|error| tracing::error!("{error}")).ok().map(|()| offered.into())
    }
}
