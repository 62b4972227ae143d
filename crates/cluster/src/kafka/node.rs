//! A node's life in its cluster, from its start to its stop.

use std::fs;
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bidtally_engine::{Engine, Role};
use bidtally_store::{Disk, RealDisk, lock};

use super::control::{Announcement, Control};
use super::identity::{Identity, host_name, unique_id};
use super::join::{JoinNews, Joiner};
use super::member::{JOINING, Shared};
use super::producer::Producer;
use super::reader::Reader;
use super::{Settings, fingerprint, group, moving, spawn};
use crate::StartError::{Failed, Mismatch};
use crate::routing::Address;
use crate::{Cluster, EdgeSetup, Member, StartError};

/// How long a start waits for each step of joining, before it leaves the rest to the background.
const STEP_WAIT: Duration = Duration::from_secs(5);
const CLOSE_WAIT: Duration = Duration::from_secs(2);

/// This process's place in a cluster.
pub struct Node {
    address: Address,
    shared: Arc<Shared>,
    /// Hangs up once a merger has left its group.
    group_ended: Receiver<()>,
    clients_ended: Receiver<()>,
}

impl Node {
    /// Joins the cluster if it can, and otherwise goes on trying in the background. It fails if
    /// the config does not suit the cluster that it finds. `api_url` is the bound listener's.
    ///
    /// A lone node's data folder first moves into the cluster, which cannot wait.
    pub fn start(settings: Settings, api_url: &str, replace: bool) -> Result<Self, StartError> {
        let identity = open_folder(&settings)?;
        let (node, folder) = (identity.node.clone(), identity.folder.clone());
        let address = Address { node, folder, url: settings.advertise.url(api_url) };
        moving::move_in(&settings, &address)?;
        let tables = fingerprint::tables(&settings.config);
        let member = Member {
            node: identity.node.clone(),
            url: address.url.clone(),
            roles: settings.roles(),
            version: env!("CARGO_PKG_VERSION").into(),
            plan: fingerprint::of(&tables),
            lookups: fingerprint::lookups(&settings.config),
            ..Member::default()
        };
        let (folder, host) = (identity.folder.clone(), host_name().unwrap_or_default());
        let producer = Arc::new(Producer::new(&settings.client)?);
        let (alive, clients_ended) = mpsc::channel();
        let reader = Reader::new(&settings, producer.clone(), alive)?;
        let (news, has_news) = mpsc::sync_channel(1);
        let shared = Arc::new(Shared {
            own: Announcement { member, process: unique_id(), folder, host, tables },
            control: Control::new(&settings, producer.clone()),
            settings,
            replace,
            producer,
            news,
            problems: Default::default(),
            holdings: Default::default(),
            stray_sinks: 0.into(),
            token: Default::default(),
            cluster_id: Default::default(),
            engine: Mutex::new(None),
            announcing: Mutex::new(()),
            is_forgotten: false.into(),
            is_leaving: false.into(),
            is_closed: false.into(),
        });

        let (in_group, group_ended) = mpsc::channel();
        if shared.settings.cluster.is_merger {
            let (shared, reader) = (shared.clone(), reader.clone());
            spawn("group", move || group::run(&shared, &reader, in_group))?;
        }
        let announcer = shared.clone();
        spawn("announce", move || announcer.keep_announcing(&has_news))?;
        let (progress, steps) = mpsc::channel();
        let joiner =
            Joiner { shared: shared.clone(), identity, reader, progress, is_listening: false };
        spawn("join", move || joiner.run())?;

        let node = Self { address, shared, group_ended, clients_ended };
        loop {
            match steps.recv_timeout(STEP_WAIT) {
                Ok(JoinNews::Step) => {}
                Ok(JoinNews::Ended(Err(mismatch @ Mismatch(_)))) => return Err(mismatch),
                Ok(JoinNews::Ended(_)) => return Ok(node),
                Err(_) => {
                    let words = "this node has not joined its cluster: Kafka or the state store \
                                 is slow to answer";
                    node.shared.problems.set(JOINING, Some(words.into()));
                    // It may have joined just now.
                    if node.shared.has_caught_up() {
                        node.shared.problems.set(JOINING, None);
                    }
                    return Ok(node);
                }
            }
        }
    }

    /// For this node's engine.
    pub fn role(&self) -> Role {
        let setup = EdgeSetup {
            own: self.address.clone(),
            objects: self.shared.settings.state.objects(),
            send_log: self.shared.clone(),
            post: self.shared.clone(),
            directory: self.shared.directory().clone(),
        };
        crate::Edge::role(setup, self.shared.settings.cluster.clone())
    }

    /// Has the node announce itself and take partitions, now that its engine has recovered.
    pub fn serve(&self, engine: Engine) -> Arc<dyn Cluster> {
        *lock(&self.shared.engine) = Some(engine);
        self.shared.announce_soon();
        self.shared.clone()
    }

    /// Starts to hand this node's partitions over, and returns at once. From now on, what is sent
    /// to Kafka is given only a few seconds.
    pub fn start_leaving(&self) {
        self.shared.is_leaving.store(true, Ordering::SeqCst);
        self.shared.producer.hurry();
    }

    /// Returns once this node's partitions are handed over, or that has taken too long.
    pub fn hand_over(&self) {
        self.start_leaving();
        let _ = self.group_ended.recv_timeout(group::LEAVE_WAIT_MAX);
    }
}

/// Waits for the handover, and tells the others that this node has stopped. Each wait is bounded.
impl Drop for Node {
    fn drop(&mut self) {
        self.hand_over();
        let shared = self.shared.clone();
        shared.is_closed.store(true, Ordering::SeqCst);
        let (working, ended) = mpsc::channel::<()>();
        let _ = spawn("close", move || {
            let has_served = lock(&shared.engine).is_some();
            if has_served && shared.has_caught_up() {
                let _ = shared.announce();
            }
            lock(&shared.engine).take();
            shared.announce_soon();
            shared.producer.close();
            drop(working);
        });
        let deadline = Instant::now() + CLOSE_WAIT;
        let _ = ended.recv_timeout(CLOSE_WAIT);
        let _ = self.clients_ended.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

/// Reads the node's identity, and removes the partitions that an earlier run left behind.
fn open_folder(settings: &Settings) -> Result<Identity, StartError> {
    let data_dir = &settings.config.server.data_dir;
    let folder = data_dir.display();
    let failed = |verb: &str, error: io::Error| format!("cannot {verb} {folder}: {error}");
    RealDisk.create_folder(data_dir).map_err(|error| failed("create", error))?;
    let _lock = RealDisk.lock(data_dir, false).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => format!("the data folder {folder} is in use by another process"),
        _ => failed("lock", error),
    })?;
    let identity = Identity::open(data_dir, &settings.cluster)?;
    match fs::remove_dir_all(data_dir.join(group::FOLDER)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Failed(failed("tidy", error))),
        _ => Ok(identity),
    }
}
