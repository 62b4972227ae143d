//! Verifies the topics, the saved state and this node's name, and tries until it has.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::announce::{self, name_is_taken};
use super::control::Record;
use super::identity::{Identity, Joined, check_partitions};
use super::member::{JOINING, Shared};
use super::reader::Reader;
use super::topics::{Topics, Wanted};
use super::{Settings, spawn};
use crate::StartError::{Failed, Mismatch};
use crate::protocol::Topic;
use crate::{Cluster, LOSS_NOTES, StartError, state_url};

/// The wait for Kafka's first answer. It is short, since a start waits for the first attempt.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);
const RETRY_AFTER_MISMATCH: Duration = Duration::from_secs(5);
const WATCH_EVERY: Duration = Duration::from_secs(5);
const WATCH_WHEN_WELL_EVERY: Duration = Duration::from_secs(300);
const STEP: Duration = Duration::from_millis(100);
/// A node that spoke longer ago than this is not waited for, to see whether it still lives.
const NAMESAKE_AGE_MAX: Duration = Duration::from_secs(30);

/// An object in the saved state, once the cluster has begun to use its topics.
const HAS_TOPICS: &str = "topics";

/// What the thread that starts the node is told of the first attempt.
pub enum JoinNews {
    Step,
    Ended(Result<(), StartError>),
}

pub struct Joiner {
    pub shared: Arc<Shared>,
    pub identity: Identity,
    pub reader: Reader,
    pub progress: Sender<JoinNews>,
    pub is_listening: bool,
}

impl Joiner {
    /// Joins, and then watches the topics until the node closes.
    pub fn run(mut self) {
        let shared = self.shared.clone();
        let mut wait = FIRST_ANSWER_WAIT.min(shared.settings.client.timeout());
        while !shared.is_leaving() {
            let Err(error) = self.attempt(wait) else { break };
            let pause = if matches!(error, Mismatch(_)) { RETRY_AFTER_MISMATCH } else { RETRY };
            let words = format!("this node has not joined its cluster: {error}");
            let is_heard = self.progress.send(JoinNews::Ended(Err(error))).is_ok();
            // A start that hears of a mismatch says so itself, as it exits.
            if !is_heard || pause == RETRY {
                shared.problems.set(JOINING, Some(words));
            }
            self.pause(pause);
            wait = shared.settings.client.timeout();
        }
        shared.problems.set(JOINING, None);
        let _ = self.progress.send(JoinNews::Ended(Ok(())));
        self.watch();
    }

    fn attempt(&mut self, wait: Duration) -> Result<(), StartError> {
        let shared = self.shared.clone();
        let (settings, control) = (&shared.settings, &shared.control);
        let topics = Topics::new(settings)?;
        // Each is asked even if the other is down, since either may show a mismatch.
        let missing = match topics.check(wait) {
            Err(mismatch @ Mismatch(_)) => return Err(mismatch),
            missing => missing,
        };
        self.step();
        find_saved(settings, &self.identity)?;
        let saved = settings.state.join(settings.cluster.partitions)?;
        shared.token.get_or_init(|| saved.token.clone());
        self.step();
        let missing = missing?;
        check_none_is_lost(settings, &topics, &missing)?;
        topics.create(&missing)?;
        self.step();

        if !self.is_listening {
            let (shared, reader) = (shared.clone(), self.reader.clone());
            spawn("control", move || shared.keep_listening(&reader))?;
            self.is_listening = true;
        }
        control.catch_up()?;
        control.view().has_caught_up = true;
        self.step();
        if control.view().cluster_id.is_none() {
            control.write_and_hear(&[Record::Cluster(saved.id.clone())])?;
        }
        if control.view().cluster_id.as_ref() != Some(&saved.id) {
            return Err(Mismatch(format!(
                "the topics of `{}` belong to a cluster whose state is not in {}; give every node \
                 the same `state_url`, or choose another `name` for a new cluster",
                settings.cluster.name,
                settings.state.place()
            )));
        }
        self.check_name()?;
        super::meanings::check(settings)?;
        self.step();
        super::sinks::prove_all(&shared, || self.step())?;
        self.step();

        if self.identity.cluster.is_none() {
            self.report_lost_folder()?;
            settings.state.objects().create(HAS_TOPICS, b"{\"version\":1}\n")?;
            let (name, partitions) = (settings.cluster.name.clone(), saved.partitions);
            let cluster = Some(Joined { name, id: saved.id.clone(), partitions });
            let identity = Identity { cluster, ..self.identity.clone() };
            identity.write(&settings.config.server.data_dir)?;
            self.identity = identity;
        }
        shared.cluster_id.get_or_init(|| saved.id);
        super::sinks::keep_proving(&shared);
        shared.announce_soon();
        tracing::info!("joined the cluster `{}` as `{}`", settings.cluster.name, shared.node());
        Ok(())
    }

    /// If another data folder has lately used this name, waits to see whether it speaks again.
    fn check_name(&self) -> Result<(), StartError> {
        let (start, mut first_offset) = (Instant::now(), None);
        while start.elapsed() < announce::EVERY * 3 {
            {
                let view = self.shared.control.view();
                let Some(namesake) = view.heard(self.shared.node()).filter(|heard| {
                    heard.said.member.is_up
                        && heard.said.folder != self.identity.folder
                        && heard.silence(start) < NAMESAKE_AGE_MAX
                }) else {
                    break;
                };
                if *first_offset.get_or_insert(namesake.offset) != namesake.offset {
                    return Err(Mismatch(name_is_taken(&namesake.said.member)));
                }
            }
            self.step();
            thread::sleep(STEP);
        }
        Ok(())
    }

    /// Its heartbeats will end the wait for whatever an earlier folder of this name still held.
    fn report_lost_folder(&self) -> Result<(), String> {
        let (control, node) = (&self.shared.control, self.shared.node());
        let earlier = control.view().heard(node).map(|heard| heard.said.clone());
        let earlier = earlier.filter(|said| said.folder != self.identity.folder);
        let Some(backlog) = earlier.and_then(|said| said.member.edge) else { return Ok(()) };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let words = format!(
            "the edge `{node}` started on a new data folder at {}, and its last one was not \
             drained; its idempotency keys are lost, and so is all that it had acknowledged and \
             not sent: the {} bytes that it last reported, and its last few seconds",
            bidtally_expr::format_time(now.cast_signed().saturating_mul(1_000_000_000)),
            backlog.unsent_bytes
        );
        tracing::error!("{words}");
        control.write_and_hear(&[Record::Note(format!("{LOSS_NOTES}{node}"), Some(words))])
    }

    /// Says when a topic is changed or deleted. Only the control topic is made again, since nodes
    /// can refill it.
    fn watch(&self) {
        let shared = &self.shared;
        let mut checked_at = Instant::now();
        while self.pause(WATCH_EVERY) {
            let is_well = !shared.producer.take_failure() && shared.problems.all().is_empty();
            if is_well && checked_at.elapsed() < WATCH_WHEN_WELL_EVERY {
                continue;
            }
            checked_at = Instant::now();
            let mended = Topics::new(&shared.settings).and_then(|topics| {
                let missing = topics.check(FIRST_ANSWER_WAIT)?;
                match missing.iter().find(|topic| !topic.is_compacted) {
                    Some(lost) => {
                        Err(Mismatch(format!("the topic `{}` has been deleted", lost.name)))
                    }
                    None => topics.create(&missing),
                }
            });
            // That Kafka is down is said by those that it holds up.
            if !matches!(mended, Err(Failed(_))) {
                shared.problems.set("topics", mended.err().map(|error| error.to_string()));
            }
        }
    }

    fn step(&self) {
        let _ = self.progress.send(JoinNews::Step);
    }

    /// Says whether the node still runs.
    fn pause(&self, time: Duration) -> bool {
        let start = Instant::now();
        while start.elapsed() < time && !self.shared.is_leaving() {
            if !self.is_listening {
                self.reader.serve();
            }
            thread::sleep(STEP);
        }
        !self.shared.is_leaving()
    }
}

impl Settings {
    /// Reaches Kafka, and checks the topics that exist. It makes none.
    pub fn try_kafka(&self) -> Result<(), StartError> {
        let topics = Topics::new(self)?;
        match check_none_is_lost(self, &topics, &topics.check(self.client.timeout())?) {
            Err(mismatch @ Mismatch(_)) => Err(mismatch),
            // That the state is out of reach is no fault of Kafka's.
            _ => Ok(()),
        }
    }

    /// Reads the saved state, and checks it against the config and the data folder.
    pub fn try_state(&self) -> Result<(), StartError> {
        let data_dir = &self.config.server.data_dir;
        let saved = match Identity::read(data_dir)? {
            Some(identity) => {
                identity.check(data_dir, &self.cluster)?;
                find_saved(self, &identity)?
            }
            None => self.state.identity()?,
        };
        saved.map_or(Ok(()), |it| check_partitions(&self.cluster, it.partitions))
    }
}

/// Saved offsets mean nothing in a new topic, so edges must keep their counts and not fill one.
fn check_none_is_lost(
    settings: &Settings,
    topics: &Topics,
    missing: &[Wanted],
) -> Result<(), StartError> {
    let totals = settings.topic_name(Topic::Totals);
    let lacks_totals = |missing: &[Wanted]| missing.iter().any(|topic| topic.name == totals);
    let objects = settings.state.objects();
    if !lacks_totals(missing) || objects.fetch(HAS_TOPICS)?.is_none() {
        return Ok(());
    }
    // Another node may have made both just now.
    thread::sleep(RETRY);
    if !lacks_totals(&topics.check(settings.client.timeout())?) {
        return Ok(());
    }
    Err(Mismatch(format!(
        "the cluster in {} has used the topic `{totals}`, and Kafka at {} has none; correct \
         `brokers`, restore the topic, or choose another `name` for a new cluster",
        settings.state.place(),
        settings.client.brokers()
    )))
}

/// Refuses a state that is not the one that this data folder has used.
fn find_saved(
    settings: &Settings,
    identity: &Identity,
) -> Result<Option<state_url::Identity>, StartError> {
    let saved = settings.state.identity()?;
    let Some(joined) = &identity.cluster else { return Ok(saved) };
    let found = match &saved {
        Some(saved) if saved.id == joined.id => return Ok(Some(saved.clone())),
        Some(_) => "another cluster's",
        None => "none",
    };
    Err(Mismatch(format!(
        "the data folder {} belongs to a cluster whose state is not in {}, which has {found}; \
         correct `state_url`, or give this node another `data_dir`",
        settings.config.server.data_dir.display(),
        settings.state.place()
    )))
}
