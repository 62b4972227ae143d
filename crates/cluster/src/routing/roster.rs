//! Which edge owns each idempotency key, and which edges may remember it from before.
//!
//! A key's slot is its CRC-32 modulo 4,096, which a balancer can work out too. Each slot ranks the
//! edges by a hash of their names, and the first that takes keys owns it. So a change moves only
//! the slots of the edge that came or went. The hashes and the JSON are part of the stored format.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const SLOTS: u32 = 4096;

/// One data folder, and where to call it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The node's name.
    pub node: String,
    /// The id of its data folder.
    pub folder: String,
    /// Its API listener. It is kept here so that keys are routed while Kafka is down.
    pub url: String,
}

/// The edges that take keys, and those whose keys may still be retried.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Rises by one with each change. The empty roster of a new cluster has 0.
    pub version: u64,
    terms: Vec<Term>,
}

/// A span of versions in which one edge took keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Term {
    /// The name by which it is ranked.
    node: String,
    joined: u64,
    /// The first version in which it took none.
    left: Option<u64>,
    /// The keys that it took under earlier versions than this have expired.
    holds_from: u64,
    /// Whether it joined with keys of any slot, as a former lone node does.
    holds_any: bool,
    /// Who has its keys: the edge itself, or after a drain its heir.
    #[serde(rename = "keeper")]
    holder: Address,
    /// The version from which that holder has had them.
    kept_since: u64,
}

impl Term {
    fn covers(&self, version: u64) -> bool {
        self.joined <= version && self.left.is_none_or(|left| version < left)
    }

    fn rank(&self, slot: u32) -> u64 {
        xxh3_64_with_seed(self.node.as_bytes(), slot.into())
    }
}

fn slot_of(key: &[u8]) -> u32 {
    crc32fast::hash(key) % SLOTS
}

impl Roster {
    /// The edges that take keys now.
    pub fn takers(&self) -> impl Iterator<Item = &Address> {
        self.open_terms().map(|term| &term.holder)
    }

    pub(super) fn owner(&self, key: &[u8]) -> Option<&Address> {
        let slot = slot_of(key);
        self.open_terms().max_by_key(|term| term.rank(slot)).map(|term| &term.holder)
    }

    /// Everyone who may remember the key, but for its owner's present term.
    pub(super) fn earlier_holders(&self, key: &[u8]) -> Vec<Address> {
        let slot = slot_of(key);
        let was_owner = |term: &Term, version: u64| {
            let outranks = |other: &Term| other.rank(slot) > term.rank(slot);
            term.covers(version) && !self.terms.iter().any(|it| it.covers(version) && outranks(it))
        };
        let mut holders = Vec::new();
        for term in self.terms.iter().filter(|term| self.is_unsettled(term)) {
            // A term gains a slot only when it begins, or when another ends.
            let ends = self.terms.iter().filter_map(|other| other.left);
            let mut moments = ends.filter(|&end| end > term.holds_from).chain([term.holds_from]);
            let may_hold = term.holds_any
                || moments.any(|version| was_owner(term, version))
                    && !was_owner(term, self.version);
            if may_hold && !holders.contains(&term.holder) {
                holders.push(term.holder.clone());
            }
        }
        holders
    }

    /// Whether anyone may still ask this folder about a key.
    pub(super) fn relies_on(&self, folder: &str) -> bool {
        self.terms.iter().any(|term| term.holder.folder == folder)
    }

    /// Whether this folder may hold keys that it does not own.
    pub(super) fn awaits_expiry_at(&self, folder: &str) -> bool {
        self.terms.iter().any(|term| term.holder.folder == folder && self.is_unsettled(term))
    }

    /// Whether another process has entered itself under this node's name or folder.
    pub(super) fn has_namesake_of(&self, own: &Address) -> bool {
        let mut holders = self.terms.iter().map(|term| &term.holder);
        holders.any(|it| it != own && (it.node == own.node || it.folder == own.folder))
    }

    fn open_terms(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().filter(|term| term.left.is_none())
    }

    fn is_unsettled(&self, term: &Term) -> bool {
        term.holds_any
            || term.left.is_some()
            || self.terms.iter().any(|other| other.joined > term.holds_from)
    }

    /// The next version, unless `change` changes nothing. `change` sees the new number.
    pub(super) fn next(&self, change: impl FnOnce(&mut Roster)) -> Option<Roster> {
        let mut next = Roster { version: self.version.saturating_add(1), ..self.clone() };
        change(&mut next);
        (next.terms != self.terms).then_some(next)
    }

    /// Says where a node is now, and whether it takes keys.
    pub(super) fn enter(&mut self, own: &Address, takes_keys: bool, has_keys: bool) {
        // An earlier folder of the same name is gone, and so are the keys in it.
        self.terms.retain(|it| it.holder.node != own.node || it.holder.folder == own.folder);
        let (version, holds_any) = (self.version, has_keys && !self.relies_on(&own.folder));
        for term in self.terms.iter_mut().filter(|term| term.holder.folder == own.folder) {
            term.holder = own.clone();
            if !takes_keys || term.node != own.node {
                term.left.get_or_insert(version);
            }
        }
        if takes_keys && !self.takers().any(|taker| taker == own) {
            self.terms.push(Term {
                node: own.node.clone(),
                joined: version,
                left: None,
                holds_from: version,
                holds_any,
                holder: own.clone(),
                kept_since: version,
            });
        }
    }

    /// Says that all the keys that a folder had before it went by `version` have expired.
    pub(super) fn expire(&mut self, folder: &str, version: u64) {
        self.terms.retain_mut(|term| {
            if term.holder.folder != folder || term.kept_since > version {
                return true;
            }
            (term.holds_from, term.holds_any) = (term.holds_from.max(version), false);
            term.left.is_none_or(|left| left > version)
        });
    }

    /// Says that `heir` has stored a folder's keys. An heir that is leaving too may already have
    /// passed its own on, so it is not taken.
    pub(super) fn bequeath(&mut self, folder: &str, heir: &Address) {
        if !self.takers().any(|taker| taker == heir) {
            return;
        }
        let is_passed = |term: &&mut Term| term.holder.folder == folder && term.left.is_some();
        for term in self.terms.iter_mut().filter(is_passed) {
            (term.holder, term.kept_since) = (heir.clone(), self.version);
        }
    }

    /// Gives up a node's keys, as when its disk is gone.
    pub(super) fn forget(&mut self, node: &str) {
        self.terms.retain(|term| term.holder.node != node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(node: &str) -> Address {
        Address { node: node.into(), folder: format!("f-{node}"), url: format!("http://{node}") }
    }

    fn joined(nodes: &[&str]) -> Roster {
        let join = |roster: Roster, node: &&str| {
            roster.next(|next| next.enter(&address(node), true, false)).unwrap()
        };
        nodes.iter().fold(Roster::default(), join)
    }

    fn keys() -> impl Iterator<Item = Vec<u8>> {
        (0..3000).map(|number| format!("key-{number}").into_bytes())
    }

    #[test]
    fn a_new_edge_takes_its_share_and_asks_the_former_owner_until_the_keys_expire() {
        let (before, mut after) = (joined(&["a", "b"]), joined(&["a", "b", "c"]));
        let moved: Vec<_> = keys().filter(|key| before.owner(key) != after.owner(key)).collect();
        assert!((900..1100).contains(&moved.len()), "{}", moved.len());
        for key in &moved {
            assert_eq!(after.owner(key), Some(&address("c")));
            assert!(after.earlier_holders(key).contains(before.owner(key).unwrap()));
        }
        for folder in ["f-a", "f-b"] {
            after = after.next(|next| next.expire(folder, 3)).unwrap();
        }
        assert!(keys().all(|key| after.earlier_holders(&key).is_empty()));
    }

    #[test]
    fn the_stored_form_and_the_owners_are_fixed() {
        let stored = concat!(
            r#"{"version":1,"terms":[{"node":"a","joined":1,"left":null,"holds_from":1,"#,
            r#""holds_any":false,"keeper":{"node":"a","folder":"f-a","url":"http://a"},"#,
            r#""kept_since":1}]}"#
        );
        assert_eq!(serde_json::to_string(&joined(&["a"])).unwrap(), stored);
        let roster = joined(&["a", "b", "c"]);
        let owners = keys().take(16).map(|key| roster.owner(&key).unwrap().node.clone());
        assert_eq!(owners.collect::<String>(), "cbbcabcabcacbaaa");
    }
}
