//! What this node has heard on the control topic. It is handed the time.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use bidtally_engine::ledger::Directory;

use super::records::{Announcement, Record};
use crate::{Member, Phase};

/// A longer silence on the whole topic is Kafka's or this node's own, and is held against no peer.
const GAP_MAX: Duration = Duration::from_secs(3);
/// Even while the whole topic is silent, a peer is down after this many times `silence_max`.
const BENEFIT_OF_DOUBT: u32 = 3;

pub struct View {
    /// The next offset to read.
    pub position: u64,
    pub has_caught_up: bool,
    pub cluster_id: Option<String>,
    /// The campaigns that the topic has. The directory may have more.
    pub campaigns: HashSet<Box<str>>,
    pub notes: BTreeMap<String, String>,
    /// The keys of notes that were lost with a deleted topic.
    pub lost_notes: HashSet<String>,
    members: BTreeMap<String, Heard>,
    /// For how long the topic has been heard, in all.
    listened: Duration,
    last_heard_at: Instant,
    silence_max: Duration,
}

pub struct Heard {
    pub said: Box<Announcement>,
    pub offset: u64,
    at: Instant,
    listened: Duration,
    /// How old it was then. Only what was there before this start has an age.
    age: Duration,
}

impl View {
    pub fn new(silence_max: Duration, now: Instant) -> Self {
        Self {
            position: 0,
            has_caught_up: false,
            cluster_id: None,
            campaigns: HashSet::new(),
            notes: BTreeMap::new(),
            lost_notes: HashSet::new(),
            members: BTreeMap::new(),
            listened: Duration::ZERO,
            last_heard_at: now,
            silence_max,
        }
    }

    /// `age` is by Kafka's clock against this node's, and is believed only for records of the past.
    pub fn apply(&mut self, record: Record, age: Duration, now: Instant, directory: &Directory) {
        self.listened += (now - self.last_heard_at).min(GAP_MAX);
        self.last_heard_at = now;
        match record {
            Record::Cluster(id) => drop(self.cluster_id.get_or_insert(id)),
            Record::Campaigns(pairs) => {
                for (campaign, account) in pairs {
                    directory.learn(&campaign, &account);
                    self.campaigns.insert(campaign.into());
                }
            }
            Record::Member(node, Some(said)) => {
                let age = if self.has_caught_up { Duration::ZERO } else { age };
                let (offset, listened) = (self.position, self.listened);
                self.members.insert(node, Heard { said, offset, at: now, listened, age });
            }
            Record::Member(node, None) => drop(self.members.remove(&node)),
            Record::Note(key, text) => {
                self.lost_notes.remove(&key);
                match text {
                    Some(text) => self.notes.insert(key, text),
                    None => self.notes.remove(&key),
                };
            }
        }
    }

    /// For a topic that was made again. What is known stays known, and has to be written again.
    pub fn start_over(&mut self, position: u64) {
        (self.position, self.cluster_id) = (position, None);
        self.campaigns.clear();
        self.lost_notes = self.notes.keys().cloned().collect();
    }

    pub fn heard(&self, node: &str) -> Option<&Heard> {
        self.members.get(node)
    }

    /// Every member but this one.
    pub fn peers<'a>(&'a self, of: &'a str) -> impl Iterator<Item = &'a Heard> {
        self.members.iter().filter(move |(node, _)| *node != of).map(|(_, heard)| heard)
    }

    pub fn is_up(&self, heard: &Heard, now: Instant) -> bool {
        heard.said.member.is_up
            && self.listened - heard.listened + heard.age <= self.silence_max
            && heard.silence(now) <= self.silence_max * BENEFIT_OF_DOUBT
    }

    pub fn member(&self, heard: &Heard, now: Instant) -> Member {
        let (is_up, silent_seconds) = (self.is_up(heard, now), heard.silence(now).as_secs());
        Member { is_up, silent_seconds, ..heard.said.member.clone() }
    }

    /// The peer with the highest claim on a partition, and that claim.
    pub fn claimant<'a>(&'a self, partition: &str, own: &'a str) -> Option<(&'a Heard, u64)> {
        let claims = self.peers(own).filter_map(|heard| {
            let status = heard.said.member.partitions.get(partition)?;
            (status.phase != Phase::Ended).then_some((heard, status.claim))
        });
        claims.max_by_key(|(heard, claim)| (*claim, heard.at))
    }
}

impl Heard {
    pub fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.at) + self.age
    }
}

#[cfg(test)]
mod tests {
    use crate::PartitionStatus;

    use super::*;

    struct Listening(View, Instant, Directory);

    impl Listening {
        fn new() -> Self {
            let start = Instant::now();
            Self(View::new(Duration::from_secs(10), start), start, Directory::default())
        }

        fn at(&self, second: u64) -> Instant {
            self.1 + Duration::from_secs(second)
        }

        fn hear(&mut self, second: u64, age: u64, record: Record) {
            self.0.apply(record, Duration::from_secs(age), self.at(second), &self.2);
        }

        fn is_up(&self, node: &str, second: u64) -> bool {
            self.0.is_up(self.0.heard(node).unwrap(), self.at(second))
        }
    }

    fn member(node: &str, claim: u64, phase: Phase) -> Record {
        let partitions = [("p".into(), PartitionStatus { claim, phase, ..Default::default() })];
        let member = Member {
            node: node.into(),
            is_up: true,
            partitions: partitions.into(),
            ..Member::default()
        };
        Record::Member(node.into(), Some(Announcement { member, ..Default::default() }.into()))
    }

    #[test]
    fn a_peer_is_down_once_it_is_silent_while_others_are_heard() {
        let mut it = Listening::new();
        it.hear(0, 60, member("dead", 1, Phase::Serving));
        it.0.has_caught_up = true;
        // Its clock is no matter from here on.
        it.hear(0, 3600, member("b", 1, Phase::Serving));
        assert!(!it.is_up("dead", 0) && it.is_up("b", 0));

        // Nobody is heard for a while.
        assert!(it.is_up("b", 15) && !it.is_up("b", 31));
        it.hear(15, 0, member("me", 0, Phase::Ended));
        assert!(it.is_up("b", 15));
        (17..=23).step_by(2).for_each(|second| it.hear(second, 0, member("me", 0, Phase::Ended)));
        assert!(!it.is_up("b", 23));
    }

    #[test]
    fn the_highest_claim_that_has_not_ended_wins() {
        let mut it = Listening::new();
        it.hear(0, 0, member("new", 8, Phase::CatchingUp));
        it.hear(1, 0, member("stale", 7, Phase::Serving));
        it.hear(1, 0, member("ended", 9, Phase::Ended));
        it.hear(1, 0, member("me", 10, Phase::Serving));
        let (heard, claim) = it.0.claimant("p", "me").unwrap();
        assert_eq!((heard.said.member.node.as_str(), claim), ("new", 8));
        assert!(it.0.claimant("q", "me").is_none());
    }

    #[test]
    fn the_first_account_and_the_first_cluster_stand() {
        let mut it = Listening::new();
        for name in ["first", "second"] {
            it.hear(0, 0, Record::Campaigns(vec![("c".into(), name.into())]));
            it.hear(0, 0, Record::Cluster(name.into()));
        }
        assert_eq!(it.2.account_of("c").as_deref(), Some("first"));
        assert_eq!(it.0.cluster_id.as_deref(), Some("first"));
    }
}
