//! One node's side of the roster: where a key must go, and what this node may say of one.
//!
//! It makes no call to another node and reads no clock, so the simulation drives it as it is.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use bidtally_connector::Objects;
use bidtally_engine::Receipt;
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_state::idempotency::{Claim, KEEP_MS, Keys};
use bidtally_store::lock;

use super::{Address, Roster, store};
use crate::Setback;

/// Says where each key is counted. It outlives a reload, so that permits do.
pub struct KeyRouter {
    own: Address,
    objects: Arc<dyn Objects>,
    folder: Folder,
    /// The roster in force. Only permits keep a clone of it for longer than a moment.
    current: RwLock<Arc<Roster>>,
    /// Earlier rosters, each alive while a permit of it is.
    former: Mutex<Vec<Weak<Roster>>>,
    /// Held while a roster is stored.
    adopting: Mutex<()>,
    upkeep: Mutex<Upkeep>,
}

#[derive(Default)]
struct Upkeep {
    has_entered: bool,
    /// A version, and a running time from which no key was taken under an earlier one.
    waiting_since: Option<(u64, u64)>,
}

/// Where a keyed request is to be counted.
pub enum Route {
    /// On this edge.
    Here(Permit),
    /// On another.
    At(Address),
    /// This node knows of no edge that takes keys.
    Nowhere,
}

/// Lets this edge count one key, once each holder has said that it does not know it. It must be
/// kept until the request has been submitted.
pub struct Permit {
    roster: Arc<Roster>,
    /// Whom to ask, this edge first. There is nobody unless the key's owner has changed lately.
    pub holders: Vec<Address>,
}

impl Permit {
    /// The roster's version, for the holders to compare with their own.
    pub fn version(&self) -> u64 {
        self.roster.version
    }
}

/// What a node says when it is asked about a key.
#[derive(Debug, PartialEq, Eq)]
pub enum Recall {
    /// It has not counted the key, and will not.
    Unknown,
    /// It has, with this first reply.
    Seen(Receipt),
    /// It cannot say yet. Ask again.
    Busy,
    /// It has another roster than the asker. The one that is behind must adopt the other's.
    OtherRoster,
}

impl KeyRouter {
    pub fn open(own: Address, objects: Arc<dyn Objects>, folder: Folder) -> Result<Self, Error> {
        let current = RwLock::new(Arc::new(store::load(&folder)?));
        let (former, adopting, upkeep) = Default::default();
        Ok(Self { own, objects, folder, current, former, adopting, upkeep })
    }

    /// This node.
    pub fn own(&self) -> &Address {
        &self.own
    }

    /// The roster that this node goes by.
    pub fn roster(&self) -> Roster {
        Roster::clone(&self.current())
    }

    /// It never waits for I/O.
    pub fn route(&self, key: &[u8]) -> Route {
        let roster = self.current();
        match roster.owner(key) {
            None => Route::Nowhere,
            Some(owner) if owner.folder != self.own.folder => Route::At(owner.clone()),
            Some(_) => {
                let mut holders = roster.earlier_holders(key);
                if !holders.is_empty() {
                    // A repeat that this edge knows needs no other edge to be up.
                    holders.retain(|holder| holder.folder != self.own.folder);
                    holders.insert(0, self.own.clone());
                }
                Route::Here(Permit { roster, holders })
            }
        }
    }

    /// Goes by this roster from now on, if it is newer. It blocks.
    pub fn adopt(&self, roster: Roster) -> Result<(), String> {
        let _turn = lock(&self.adopting);
        if roster.version <= self.current().version {
            return Ok(());
        }
        store::save(&self.folder, &roster).map_err(|error| error.to_string())?;
        let mut former = lock(&self.former);
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        former.push(Arc::downgrade(&std::mem::replace(&mut *current, Arc::new(roster))));
        Ok(())
    }

    /// Gives up the keys of a node that is lost, so that its slots go to other edges. It blocks.
    pub fn forget(&self, node: &str) -> Result<(), Setback> {
        self.change(|next| next.forget(node))
    }

    /// Whether this node takes no keys, and no edge will ask it about any.
    pub fn is_released(&self) -> bool {
        !self.current().relies_on(&self.own.folder)
    }

    /// Whether this node has left the roster, and every request that it was counting has ended.
    pub fn has_stopped_taking(&self) -> bool {
        let roster = self.roster();
        roster.takers().all(|taker| taker.folder != self.own.folder) && !self.has_old_permits()
    }

    /// Says that `heir` has stored all the keys that this node had when it
    /// [stopped taking](Self::has_stopped_taking) them. It blocks.
    pub fn bequeath(&self, heir: &Address) -> Result<(), Setback> {
        self.change(|next| next.bequeath(&self.own.folder, heir))
    }

    /// Answers an edge whose roster has this version.
    pub fn recall(
        &self,
        keys: &Keys,
        version: u64,
        (stream, key): (&str, &[u8]),
    ) -> Result<Recall, Error> {
        if version != self.current().version {
            return Ok(Recall::OtherRoster);
        }
        // This is read before the keys, so that a request which ends in between is among them.
        let may_yet_count = self.has_old_permits();
        Ok(match keys.recall(stream, key)? {
            Claim::Seen(record) => Recall::Seen(record.into()),
            Claim::New if !may_yet_count => Recall::Unknown,
            Claim::New | Claim::InFlight | Claim::Uncached => Recall::Busy,
        })
    }

    /// Keeps this node's entry in the roster true. It reaches the store only to change it.
    pub fn tend(&self, keys: &Keys, running_ms: u64, takes_keys: bool) -> Result<(), Setback> {
        let (mut upkeep, own) = (lock(&self.upkeep), &self.own);
        if upkeep.has_entered && self.current().has_namesake_of(own) {
            // Otherwise the two would replace each other without end.
            let cause = "another process has this node's name or a copy of its data folder";
            return Err(Setback::Lasting(cause.into()));
        }
        let has_keys = !keys.is_empty();
        let enter = |next: &mut Roster| next.enter(own, takes_keys, has_keys);
        if self.roster().next(enter).is_some() {
            self.change(enter)?;
        }
        upkeep.has_entered = true;

        let roster = self.roster();
        if !roster.awaits_expiry_at(&own.folder) {
            upkeep.waiting_since = None;
            return Ok(());
        }
        if self.has_old_permits() {
            return Ok(());
        }
        let expired = match *upkeep.waiting_since.get_or_insert((roster.version, running_ms)) {
            _ if keys.is_empty() => roster.version,
            (version, since_ms) if running_ms >= since_ms + KEEP_MS => version,
            _ => return Ok(()),
        };
        self.change(|next| next.expire(&own.folder, expired))?;
        upkeep.waiting_since = None;
        Ok(())
    }

    fn change(&self, change: impl Fn(&mut Roster)) -> Result<(), Setback> {
        Ok(self.adopt(store::change(&*self.objects, self.roster(), change)?)?)
    }

    fn has_old_permits(&self) -> bool {
        let mut former = lock(&self.former);
        former.retain(|roster| roster.strong_count() > 0);
        !former.is_empty()
    }

    fn current(&self) -> Arc<Roster> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
