//! Tells the other nodes about this one, and notices where they are at odds with it.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use bidtally_store::lock;

use super::control::{Announcement, Record};
use super::fingerprint;
use super::member::Shared;
use super::reader::Reader;
use crate::{Cluster, Member};

pub const EVERY: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// The most bytes of errors and names in one announcement, so that it fits a message.
const WORDS_BYTES_MAX: usize = 64 << 10;

impl Shared {
    /// Reads the control topic until the node closes.
    pub(super) fn keep_listening(&self, reader: &Reader) {
        let mut listening = self.control.listen(reader);
        let mut namesake_heard_at: Option<Instant> = None;
        while !self.is_closed() {
            let outcome = self.control.read((reader, &mut listening), &self.problems, |record| {
                let Some(namesake) = self.namesake_in(record) else { return };
                // A single record may be a late one from this node's own last run.
                if namesake_heard_at.replace(Instant::now()).is_some() {
                    self.problems.set("name", Some(name_is_taken(&namesake.member)));
                }
            });
            if namesake_heard_at.take_if(|at| at.elapsed() > EVERY * 3).is_some() {
                self.problems.set("name", None);
            }
            if outcome.is_err() {
                std::thread::sleep(RETRY);
            }
            self.problems.set("control", outcome.err());
        }
    }

    /// Announces the node until it closes, once its engine runs.
    pub(super) fn keep_announcing(&self, news: &Receiver<()>) {
        let mut unlike_since = BTreeMap::new();
        while !self.is_closed() {
            if self.cluster_id.get().is_some() && lock(&self.engine).is_some() {
                self.problems.set("plan", self.find_other_plans());
                self.problems.set("lookups", self.find_other_rows(&mut unlike_since));
                self.problems.set("advertise", self.find_distant_peer());
                let is_silent = self.own_member().is_none();
                let said = if is_silent { Ok(()) } else { self.announce() };
                self.problems.set("announcing", said.and_then(|()| self.restore()).err());
            }
            let _ = news.recv_timeout(EVERY);
        }
    }

    pub(super) fn announce(&self) -> Result<(), String> {
        let _turn = lock(&self.announcing);
        let said = self.own_member().map(|mut member| {
            shorten(&mut member);
            Box::new(Announcement { member, ..self.own.clone() })
        });
        self.control.write(&[Record::Member(self.node().into(), said)]).map(drop)
    }

    /// Writes what this node knows and the topic lacks, as after the topic was made again.
    fn restore(&self) -> Result<(), String> {
        let directory = &self.control.directory;
        let is_whole = {
            let view = self.control.view();
            view.cluster_id.is_some()
                && view.lost_notes.is_empty()
                && view.campaigns.len() >= directory.count()
        };
        if is_whole {
            return Ok(());
        }
        // Another node may have seen to it.
        self.control.catch_up()?;
        let records: Vec<_> = {
            let view = self.control.view();
            let id = self.cluster_id.get().filter(|_| view.cluster_id.is_none());
            let note = |key: &String| Record::Note(key.clone(), view.notes.get(key).cloned());
            let notes = view.lost_notes.iter().map(note);
            id.cloned().map(Record::Cluster).into_iter().chain(notes).collect()
        };
        self.control.write_and_hear(&records)?;
        let campaigns = directory.entries().into_iter();
        self.control.register(campaigns.map(|(id, of)| (id.to_string(), of.to_string())).collect())
    }

    fn namesake_in<'a>(&self, record: &'a Record) -> Option<&'a Announcement> {
        let Record::Member(node, Some(said)) = record else { return None };
        let is_namesake = node == self.node() && said.process != self.own.process;
        (is_namesake && said.member.is_up && self.has_caught_up()).then_some(said)
    }

    fn find_other_plans(&self) -> Option<String> {
        let (view, now) = (self.control.view(), Instant::now());
        let mut others = view.peers(self.node()).filter(|heard| {
            view.is_up(heard, now) && heard.said.member.plan != self.own.member.plan
        });
        let first = &others.next()?.said;
        let tables = fingerprint::differences(&self.own.tables, &first.tables);
        let tables = Vec::from_iter(tables.iter().map(|table| format!("[{table}]"))).join(", ");
        let more = match others.count() {
            0 => String::new(),
            count => format!(" (and with {count} more)"),
        };
        Some(format!(
            "this node's plan disagrees with that of `{}`{more} in {tables}; give every node the \
             same config",
            first.member.node
        ))
    }

    /// `unlike_since` has when each peer's lookup was first seen to differ. A roll-out makes rows
    /// differ for a while, so only a difference that lasts is a fault.
    fn find_other_rows(
        &self,
        unlike_since: &mut BTreeMap<(String, String), Instant>,
    ) -> Option<String> {
        let (view, now) = (self.control.view(), Instant::now());
        let earlier = std::mem::take(unlike_since);
        let mut up = Vec::new();
        // A peer that is down keeps its time, so that a restart does not begin a new roll-out.
        for heard in view.peers(self.node()) {
            up.extend(view.is_up(heard, now).then_some(&heard.said.member.node));
            for lookup in self.own.member.lookups_unlike(&heard.said.member) {
                let pair = (heard.said.member.node.clone(), lookup);
                let since = earlier.get(&pair).copied().unwrap_or(now);
                unlike_since.insert(pair, since);
            }
        }
        let rollout = self.settings.lookup_rollout;
        let ((node, lookup), _) = unlike_since
            .iter()
            .find(|((node, _), since)| up.contains(&node) && now - **since >= rollout)?;
        Some(format!(
            "the lookup `{lookup}` has had other rows here than on `{node}` for over {}; give \
             every node the same file, and reload it",
            bidtally_plan::format_duration(rollout)
        ))
    }

    fn find_distant_peer(&self) -> Option<String> {
        let url = &self.own.member.url;
        let is_local = ["://127.", "://[::1]", "://localhost"].iter().any(|it| url.contains(it));
        let (view, now) = (self.control.view(), Instant::now());
        let mut peers = view.peers(self.node()).filter(|heard| view.is_up(heard, now));
        let peer = peers.find(|heard| is_local && heard.said.host != self.own.host)?;
        Some(format!(
            "`{}` is on another host, and cannot call this node at {url}; set `api_listen` to an \
             address that it can reach",
            peer.said.member.node
        ))
    }
}

pub fn name_is_taken(namesake: &Member) -> String {
    format!(
        "another live node, at {}, is also named `{}`; give each node its own `node` and its own \
         data folder",
        namesake.url, namesake.node
    )
}

fn shorten(member: &mut Member) {
    let mut bytes = 0;
    let mut fits = |words: &String| {
        bytes += words.len() + 3;
        bytes <= WORDS_BYTES_MAX
    };
    member.errors.retain(&mut fits);
    member.partitions.values_mut().for_each(|status| status.errors.retain(&mut fits));
    member.partitions.values_mut().for_each(|status| status.waiting_for.retain(&mut fits));
}
