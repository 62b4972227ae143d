//! What a node's threads share, and what the engine and the API see of it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use bidtally_engine::Engine;
use bidtally_engine::ledger::Directory;
use bidtally_plan::Secret;
use bidtally_store::lock;

use super::Settings;
use super::control::{Announcement, Control, Record};
use super::group::Holdings;
use super::problems::Problems;
use super::producer::{KafkaRecord, Producer};
use crate::protocol::{Partition, Post, Posted, SendLog, Topic, farewell};
use crate::sources::is_edge;
use crate::{AtEdge, Cluster, Member, Setback, Whereabouts};

/// A merger that is gone holds nothing up, so it leaves the list by itself.
const MERGER_LISTED_FOR: Duration = Duration::from_hours(24);
const PAUSE_STEP: Duration = Duration::from_millis(100);
pub const JOINING: &str = "joining";

pub struct Shared {
    pub settings: Settings,
    /// What it says of itself, less all that changes.
    pub own: Announcement,
    pub replace: bool,
    pub producer: Arc<Producer>,
    pub control: Control,
    pub problems: Problems,
    pub holdings: Holdings,
    /// How many of its sinks have turned out not to be the cluster's.
    pub stray_sinks: AtomicUsize,
    /// From the saved state.
    pub token: OnceLock<Secret>,
    /// Set once the topics and the saved state are verified. Nothing is sent before.
    pub cluster_id: OnceLock<String>,
    /// `None` before the engine has recovered, and after it has stopped.
    pub engine: Mutex<Option<Engine>>,
    /// Has the node announce itself at once.
    pub news: SyncSender<()>,
    /// Held from making an announcement until it is written, so that none overtakes a later one.
    pub announcing: Mutex<()>,
    pub is_forgotten: AtomicBool,
    pub is_leaving: AtomicBool,
    pub is_closed: AtomicBool,
}

impl Shared {
    pub fn announce_soon(&self) {
        let _ = self.news.try_send(());
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::SeqCst)
    }

    /// Whether it may own partitions.
    pub fn may_merge(&self) -> bool {
        !self.is_leaving() && self.stray_sinks.load(Ordering::SeqCst) == 0
    }

    /// Sleeps, unless the node is leaving.
    pub fn pause(&self, time: Duration) {
        let start = Instant::now();
        while start.elapsed() < time && !self.is_leaving() {
            thread::sleep(PAUSE_STEP);
        }
    }

    /// `None` once it has left for good. A merger stays until it stops, or its partitions could not
    /// be found.
    pub fn own_member(&self) -> Option<Member> {
        let is_forgotten = self.is_forgotten.load(Ordering::SeqCst);
        if is_forgotten && (self.is_closed() || !self.settings.cluster.is_merger) {
            return None;
        }
        let is_edge = self.settings.cluster.is_edge && !is_forgotten;
        let engine = lock(&self.engine).clone();
        let mut member = Member {
            is_up: !self.is_closed(),
            edge: engine.as_ref().filter(|_| is_edge).and_then(AtEdge::of).map(AtEdge::status),
            partitions: self.holdings.statuses(),
            errors: self.errors(),
            ..self.own.member.clone()
        };
        member.sum_shards();
        member.roles.retain(|role| is_edge || role != "edge");
        if let Some(status) = engine.map(|engine| engine.status()) {
            let sources = status.sources.into_iter();
            let failing =
                sources.filter_map(|(name, it)| Some(format!("source {name}: {}", it.error?)));
            member.errors.extend(status.errors.into_iter().chain(failing));
        }
        Some(member)
    }

    /// The key of the note of how far this data folder has sent. The note is never removed, since a
    /// copy of the folder may turn up long after a drain.
    fn posted_note(&self) -> String {
        format!("posted/{}", self.own.folder)
    }

    fn check_joined(&self) -> Result<(), String> {
        if self.cluster_id.get().is_some() {
            return Ok(());
        }
        Err(self.problems.get(JOINING).unwrap_or("this node has yet to join its cluster".into()))
    }
}

impl Post for Shared {
    fn send(&self, messages: &[(Partition, Vec<u8>)]) -> Result<(), String> {
        self.check_joined()?;
        let names = Topic::ALL.map(|it| self.settings.topic_name(it));
        let records = messages.iter().map(|(partition, bytes)| KafkaRecord {
            topic: &names[partition.topic as usize],
            partition: partition.index,
            key: None,
            value: Some(bytes),
        });
        self.producer.send(records).map(drop)
    }
}

impl SendLog for Shared {
    fn last(&self) -> Result<Option<Posted>, Setback> {
        self.check_joined()?;
        let posted = self.note(&self.posted_note()).map(|text| serde_json::from_str(&text));
        let damaged = |_| Setback::Lasting("the note of what this edge has sent is damaged".into());
        posted.transpose().map_err(damaged)
    }

    fn record(&self, posted: Posted) -> Result<(), String> {
        let text = serde_json::to_string(&posted).expect("it is two numbers");
        self.control.write(&[Record::Note(self.posted_note(), Some(text))]).map(drop)
    }

    fn record_unsaved(&self, shuffle_batches: u64) -> Result<(), String> {
        let (key, text) = (format!("unsaved/{}", self.own.folder), shuffle_batches.to_string());
        self.control.write(&[Record::Note(key, Some(text))]).map(drop)
    }

    fn last_unsaved(&self, folder: &str) -> u64 {
        self.note(&format!("unsaved/{folder}")).map_or(0, |text| text.parse().unwrap_or(u64::MAX))
    }

    fn knows_start(&self, id: u64) -> bool {
        self.note(&format!("start/{id:x}")).is_some()
    }

    fn record_starts(&self, ids: &[u64]) -> Result<(), String> {
        ids.iter().try_for_each(|id| self.set_note(&format!("start/{id:x}"), self.node()))
    }
}

impl Cluster for Shared {
    fn node(&self) -> &str {
        &self.own.member.node
    }

    fn token(&self) -> Option<Secret> {
        self.settings.token.as_ref().or(self.token.get()).cloned()
    }

    fn directory(&self) -> &Arc<Directory> {
        &self.control.directory
    }

    fn find(&self, partition: Partition) -> Whereabouts {
        let here = self.holdings.get(partition);
        let (there, claim) = {
            let view = self.control.view();
            let Some((heard, claim)) = view.claimant(&partition.to_string(), self.node()) else {
                return here.map_or(Whereabouts::Nowhere, Whereabouts::Here);
            };
            let Member { node, url, .. } = &heard.said.member;
            match view.is_up(heard, Instant::now()) {
                true => (Whereabouts::At { node: node.clone(), url: url.clone() }, claim),
                false => (Whereabouts::Nowhere, claim),
            }
        };
        here.filter(|owned| owned.status().claim >= claim).map_or(there, Whereabouts::Here)
    }

    fn members(&self) -> Vec<Member> {
        let mut members = Vec::from_iter(self.own_member());
        let (view, now) = (self.control.view(), Instant::now());
        let peers = view.peers(self.node());
        let listed =
            peers.filter(|it| is_edge(&it.said.member) || it.silence(now) < MERGER_LISTED_FOR);
        members.extend(listed.map(|heard| view.member(heard, now)));
        members.sort_by(|first, second| first.node.cmp(&second.node));
        members
    }

    fn errors(&self) -> Vec<String> {
        self.problems.all()
    }

    fn catch_up(&self) -> Result<(), String> {
        self.check_joined()?;
        self.control.catch_up()
    }

    fn has_caught_up(&self) -> bool {
        self.cluster_id.get().is_some()
    }

    fn register(&self, campaigns: &[(String, String)]) -> Result<(), String> {
        self.check_joined()?;
        self.control.register(campaigns.to_vec())
    }

    fn set_note(&self, key: &str, value: &str) -> Result<(), String> {
        self.check_joined()?;
        let text = (!value.is_empty()).then(|| value.to_owned());
        self.control.write_and_hear(&[Record::Note(key.into(), text)])
    }

    fn note(&self, key: &str) -> Option<String> {
        self.cluster_id.get()?;
        self.control.view().notes.get(key).cloned()
    }

    fn notes_under(&self, prefix: &str) -> Vec<(String, String)> {
        let view = self.control.view();
        let from_prefix = view.notes.range(prefix.to_owned()..);
        from_prefix
            .map_while(|(key, text)| Some((key.strip_prefix(prefix)?.to_owned(), text.clone())))
            .collect()
    }

    fn forget(&self, node: &str) -> Result<(), String> {
        let message = farewell(node);
        self.send(&Vec::from_iter(self.settings.partitions().map(|to| (to, message.clone()))))?;
        if node != self.node() {
            return self.control.write_and_hear(&[Record::Member(node.into(), None)]);
        }
        self.is_forgotten.store(true, Ordering::SeqCst);
        self.announce()
    }
}
