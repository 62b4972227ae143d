//! Starts and ends this node's partitions as the consumer group says.
//!
//! A partition acts only while it has a lease. Leases are renewed while the node has no reason to
//! doubt that it is a member. After a doubt, none is renewed until Kafka has taken a commit.

mod holdings;
mod membership;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use bidtally_connect::kafka::rdkafka::{Offset, TopicPartitionList};
use bidtally_store::lock;
pub use holdings::Holdings;
use membership::{Event, Membership, heartbeat};

use super::member::Shared;
use super::reader::Reader;
use crate::protocol::Partition;
use crate::{Cluster, Phase};

/// Where partitions keep their scratch folders, under the data folder.
pub const FOLDER: &str = "partitions";
const HANDOVER_WAIT_MAX: Duration = Duration::from_secs(25);
const GOODBYE_WAIT_MAX: Duration = Duration::from_secs(2);
pub const LEAVE_WAIT_MAX: Duration = Duration::from_secs(28);

const TICK: Duration = Duration::from_millis(50);
const COMMIT_EVERY: Duration = Duration::from_secs(5);
const CONFIRM_EVERY: Duration = Duration::from_millis(250);
const RESTART_AFTER: Duration = Duration::from_secs(1);
const SURVEY_EVERY: Duration = Duration::from_secs(1);

struct Merger<'a> {
    shared: &'a Arc<Shared>,
    reader: &'a Reader,
    membership: Membership,
    /// Each with the time from which it may be started, if it does not run.
    assigned: BTreeMap<Partition, Instant>,
    /// Those that are being handed over, and by when.
    parting: BTreeMap<Partition, Instant>,
    /// Whether the group waits to hear that they have been.
    owes_answer: bool,
    doubted_at: Option<Instant>,
    ticked_at: Instant,
    committed_at: Instant,
    /// What the other nodes were last told.
    announced: Vec<(Partition, Phase, u64)>,
}

/// Runs until the node leaves, and then hangs `in_group` up.
pub fn run(shared: &Arc<Shared>, reader: &Reader, in_group: Sender<()>) {
    let (surveyor, surveyed) = (reader.clone(), shared.clone());
    let surveying = super::spawn("survey", move || {
        while !surveyed.is_leaving() {
            surveyor.survey(&Vec::from_iter(surveyed.holdings.all().into_iter().map(|it| it.tap)));
            surveyed.pause(SURVEY_EVERY);
        }
    });
    shared.problems.set("survey", surveying.err());

    while !shared.is_leaving() {
        if !shared.may_merge() || !shared.has_caught_up() || lock(&shared.engine).is_none() {
            thread::sleep(TICK);
            continue;
        }
        let failure = match Membership::join(&shared.settings, shared.node(), reader.alive.clone())
        {
            Ok(membership) => {
                let mut merger = Merger::new(shared, reader, membership);
                let outcome = merger.serve();
                shared.holdings.remove(shared.settings.partitions());
                shared.announce_soon();
                merger.leave();
                match outcome {
                    // Before the client's drop, which may wait for Kafka.
                    Ok(()) if shared.is_leaving() => return drop(in_group),
                    Ok(()) => continue,
                    Err(failure) => failure,
                }
            }
            Err(failure) => failure,
        };
        shared.problems.set("group", Some(format!("{}: {failure}", not_in_group(shared))));
        shared.pause(RESTART_AFTER);
    }
}

fn not_in_group(shared: &Shared) -> String {
    format!("cannot take part in the group `{}`", shared.settings.group())
}

impl<'a> Merger<'a> {
    fn new(shared: &'a Arc<Shared>, reader: &'a Reader, membership: Membership) -> Self {
        Self {
            shared,
            reader,
            membership,
            assigned: BTreeMap::new(),
            parting: BTreeMap::new(),
            owes_answer: false,
            doubted_at: None,
            ticked_at: Instant::now(),
            committed_at: Instant::now(),
            announced: Vec::new(),
        }
    }

    /// Returns once the node may merge no longer, and has handed everything over.
    fn serve(&mut self) -> Result<(), String> {
        loop {
            if let Some(event) = self.membership.poll(TICK)? {
                self.heed(event);
            }
            let must_leave = !self.shared.may_merge();
            if must_leave {
                self.hand_over(Vec::from_iter(self.assigned.keys().copied()));
            }
            self.remove_ended();
            if self.parting.is_empty() && must_leave {
                return Ok(());
            }
            if self.parting.is_empty() && std::mem::take(&mut self.owes_answer) {
                self.membership.let_go();
            }
            if let Some(until) = self.lease() {
                self.start_missing();
                self.shared.holdings.all().iter().for_each(|it| it.owned.renew_lease(until));
            }
            self.commit();
            self.report();
        }
    }

    fn leave(&self) {
        if self.owes_answer {
            self.membership.let_go();
        }
        self.membership.leave(GOODBYE_WAIT_MAX);
    }

    fn heed(&mut self, event: Event) {
        match event {
            Event::Assigned(list) => {
                let partitions = self.recognise(&list);
                log("taking", &partitions);
                self.assigned.extend(partitions.into_iter().map(|it| (it, Instant::now())));
                self.membership.accept();
            }
            Event::Revoked(list) => {
                self.hand_over(self.recognise(&list));
                self.owes_answer = true;
            }
            Event::Lost => {
                tracing::warn!("this node has lost its place in the group, and its partitions");
                self.shared.holdings.remove(self.shared.settings.partitions());
                self.assigned.clear();
                self.parting.clear();
                self.owes_answer = true;
            }
        }
    }

    /// Leaves out any that someone has added to a topic, since nothing is sent to them.
    fn recognise(&self, numbers: &[i32]) -> Vec<Partition> {
        let all = self.shared.settings.partitions();
        all.filter(|partition| numbers.contains(&partition.index.cast_signed())).collect()
    }

    fn hand_over(&mut self, partitions: Vec<Partition>) {
        log("handing over", &partitions);
        for partition in partitions {
            self.assigned.remove(&partition);
            self.shared.problems.set(&partition.to_string(), None);
            if let Some(owned) = self.shared.holdings.get(partition) {
                owned.hand_over();
                self.parting.insert(partition, Instant::now() + HANDOVER_WAIT_MAX);
            }
        }
    }

    fn remove_ended(&mut self) {
        let (now, mut ended, mut running) = (Instant::now(), Vec::new(), Vec::new());
        for holding in self.shared.holdings.all() {
            let (partition, status) = (holding.owned.partition(), holding.owned.status());
            let is_late = self.parting.get(&partition).is_some_and(|deadline| now > *deadline);
            if status.phase != Phase::Ended && !is_late {
                running.push((partition, status.phase, status.claim));
                continue;
            }
            ended.push(partition);
            self.parting.remove(&partition);
            if let Some(start_at) = self.assigned.get_mut(&partition) {
                // Either a stale merger has claimed it, or this is the stale one.
                tracing::warn!(
                    "{partition} has ended, and starts again if it is still this node's"
                );
                (*start_at, self.doubted_at) = (now + RESTART_AFTER, Some(now));
            } else if status.phase != Phase::Ended {
                tracing::warn!(
                    "{partition} was not saved in time; its next owner reads more again"
                );
            }
        }
        self.shared.holdings.remove(ended);
        if running != self.announced {
            self.announced = running;
            self.shared.announce_soon();
        }
    }

    /// Until when the group cannot have given this node's partitions away.
    fn lease(&mut self) -> Option<Instant> {
        let session = self.shared.settings.session_timeout;
        let (now, heard) = (Instant::now(), self.membership.heard());
        let length = session - heartbeat(session) * 2;
        let was_paused = now - std::mem::replace(&mut self.ticked_at, now) > length;
        // The client looks at its session only between rebalances.
        if was_paused || now.saturating_duration_since(heard.connected_at) > session {
            self.doubted_at = Some(now);
        }
        self.doubted_at.take_if(|at| heard.confirmed_at.is_some_and(|confirmed| confirmed >= *at));
        (self.doubted_at.is_none() && !self.membership.is_lost()).then_some(now + length)
    }

    fn start_missing(&mut self) {
        let holdings = &self.shared.holdings;
        for (&partition, start_at) in &mut self.assigned {
            if holdings.get(partition).is_none() && Instant::now() >= *start_at {
                let failure = holdings.start(self.shared, self.reader, partition).err();
                let failure = failure.map(|cause| format!("cannot start {partition}: {cause}"));
                self.shared.problems.set(&partition.to_string(), failure);
                *start_at = Instant::now() + RESTART_AFTER;
            }
        }
    }

    /// No count depends on these offsets. Kafka's own tools show them.
    fn commit(&mut self) {
        let spacing = if self.doubted_at.is_some() { CONFIRM_EVERY } else { COMMIT_EVERY };
        if self.committed_at.elapsed() < spacing {
            return;
        }
        let mut offsets = TopicPartitionList::new();
        for holding in self.shared.holdings.all() {
            if let Some(saved) = holding.tap.saved() {
                holding.tap.add_to(&mut offsets, Offset::Offset(saved.cast_signed()));
            }
        }
        // Any offset will do to ask whether this node is a member.
        let any = self.assigned.keys().chain(self.parting.keys()).next();
        if let Some(any) = any.filter(|_| offsets.count() == 0 && self.doubted_at.is_some()) {
            let topic = self.shared.settings.topic_name(any.topic);
            let _ =
                offsets.add_partition_offset(&topic, any.index.cast_signed(), Offset::Offset(0));
        }
        if offsets.count() > 0 && self.membership.commit(offsets) {
            self.committed_at = Instant::now();
        }
    }

    fn report(&self) {
        let (heard, session) = (self.membership.heard(), self.shared.settings.session_timeout);
        let is_in_doubt = self.doubted_at.is_some_and(|at| at.elapsed() > HANDOVER_WAIT_MAX);
        let is_out = heard.refusal.is_some()
            || heard.connected_at.elapsed() > session
            || heard.steady_at.elapsed() > session + HANDOVER_WAIT_MAX
            || is_in_doubt && !self.assigned.is_empty();
        let problem = is_out.then(|| self.membership.explain(not_in_group(self.shared)));
        self.shared.problems.set("group", problem);
    }
}

fn log(doing: &str, partitions: &[Partition]) {
    if !partitions.is_empty() {
        let names = Vec::from_iter(partitions.iter().map(Partition::to_string));
        tracing::info!("{doing} {}", names.join(", "));
    }
}
