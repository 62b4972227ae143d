//! Counts an idempotency key once in a cluster, whichever edges its requests reach.
//!
//! The [`Roster`] gives each key one owner, and only the owner counts it. When edges come and go,
//! an earlier owner may still remember the key, so the new owner asks it first.
//!
//! # Invariants
//!
//! 1. Each version of the roster has one content, since it is a create-only object.
//! 2. An edge stores a roster before it goes by it, so no restart takes it back to an older one.
//! 3. An edge counts a key only while it holds a [`Permit`] of a roster in which it owns the key.
//! 4. An edge answers "unknown" only to an asker with the same version, and only once its permits
//!    of older versions have ended. It therefore never counts that key afterwards without asking.
//! 5. An edge leaves the roster only once its keys have expired, or another edge has stored them.
//!
//! None of this needs a node to have the latest roster, and no two nodes compare their clocks.

mod roster;
mod router;
mod store;

pub use roster::{Address, Roster};
pub use router::{KeyRouter, Permit, Recall, Route};
pub use store::found_roster;

pub use bidtally_state::idempotency::{KeyPage, PageCursor};
