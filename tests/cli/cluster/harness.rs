//! A cluster to test: its folder, its config and its servers.
//!
//! ```ignore
//! let cluster = Cluster::new(HITS);
//! let (a, mut b) = (cluster.start("a", BOTH), cluster.start("b", MERGER));
//! cluster.wait_until_serving(&[&a, &b]);
//! a.post("hits", r#"{"site": "x"}"#).gives(200);
//! b.kill();
//! cluster.wait_until_serving(&[&a]);
//! a.flush();
//! assert_eq!(cluster.totals("sites"), ["x,1"]);
//! ```

mod files;
mod node;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use bidtally_cluster::{Member, Phase};
use bidtally_testbed::{Service, System};

pub use self::node::{Node, json_of};
use crate::support::{Finished, Folder, finish};

pub const EDGE: &[&str] = &["edge"];
pub const MERGER: &[&str] = &["merger"];
pub const BOTH: &[&str] = &["edge", "merger"];
/// Reached only by a test that is failing.
pub const PATIENCE: Duration = Duration::from_secs(120);
const POLL_EVERY: Duration = Duration::from_millis(100);
const LOG_LINES_SHOWN: usize = 60;

/// Shared by all tests, and ended with the process. A test that harms Kafka starts its own.
pub static KAFKA: LazyLock<Service> = LazyLock::new(|| Service::start(System::Kafka).unwrap());
/// The same. It is never the environment's, since its buckets can be read with no key.
pub static MINIO: LazyLock<Service> = LazyLock::new(|| Service::start_own(System::Minio).unwrap());

/// Its public fields may be changed until the first node is made.
///
/// Node `a` has `a.toml`, `a.log` and `data-a` in the one folder, so a sink's `url = "out"` is
/// shared. If the test fails, the end of each log is printed.
pub struct Cluster {
    pub folder: Folder,
    /// Unique. It also names the bucket, if there is one.
    pub name: String,
    /// The config, less `[server]` and `[cluster]`.
    pub plan: String,
    pub brokers: String,
    pub state_url: String,
    pub partitions: u32,
    pub session_timeout: Duration,
    /// More lines for every node's `[cluster]`.
    pub keys: String,
    /// Sent with the harness's calls to the API, for a plan that has `[[tokens]]`.
    pub token: Option<String>,
    has_bucket: bool,
    /// The tag and the text of each object that has been read.
    fetched: Mutex<BTreeMap<String, (String, String)>>,
}

impl Cluster {
    /// On the shared broker, with its state in the folder `state`.
    pub fn new(plan: &str) -> Self {
        Self::on(&KAFKA.address(), plan)
    }

    /// On other brokers.
    pub fn on(brokers: &str, plan: &str) -> Self {
        Self {
            folder: Folder::with_config(plan),
            name: format!("test{:012x}", fastrand::u64(..1 << 48)),
            plan: plan.to_owned(),
            brokers: brokers.to_owned(),
            state_url: "state".to_owned(),
            partitions: 4,
            session_timeout: Duration::from_secs(6),
            keys: String::new(),
            token: None,
            has_bucket: false,
            fetched: Mutex::default(),
        }
    }

    /// Keeps its state in a new bucket of MinIO. A sink may have `url = "s3://${BUCKET}/out"`.
    pub fn with_bucket(mut self) -> Self {
        MINIO.create_readable_bucket(&self.name).unwrap();
        (self.state_url, self.has_bucket) = (format!("s3://{}/state", self.name), true);
        self
    }

    /// A node that has not been started.
    pub fn node(&self, name: &str, roles: &'static [&'static str]) -> Node<'_> {
        Node::new(self, name, roles)
    }

    /// A node that has said that it is ready. It may own nothing yet.
    pub fn start(&self, name: &str, roles: &'static [&'static str]) -> Node<'_> {
        let mut node = self.node(name, roles);
        node.start();
        node
    }

    /// The binary in the cluster's folder, with the bucket's environment.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.folder.command(arguments);
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        if self.has_bucket {
            command.envs(MINIO.aws_env()).env("BUCKET", &self.name);
        }
        command
    }

    /// Runs a command against a node's API.
    pub fn bidtally(&self, node: &Node, arguments: &str) -> Finished {
        let mut command = self.command(&format!("{arguments} --api http://{}", node.api_address()));
        command.envs(self.token.iter().map(|token| ("BIDTALLY_TOKEN", token)));
        let ended = finish(&mut command, b"");
        if !arguments.starts_with("status") {
            println!("$ bidtally {arguments}\n{}{}", ended.stderr, ended.stdout);
        }
        ended
    }

    /// What `bidtally status` prints, once it exits with `code` and says `wanted`.
    #[track_caller]
    pub fn status_says(&self, node: &Node, code: i32, wanted: &str) -> String {
        eventually(wanted, || match self.bidtally(node, "status") {
            ended if ended.code == Some(code) && ended.stdout.contains(wanted) => Ok(ended.stdout),
            ended => Err(ended.stdout + &ended.stderr),
        })
    }

    /// Waits until each of these nodes sees all of them up, and their mergers serving every
    /// partition between them, with none left idle.
    #[track_caller]
    pub fn wait_until_serving(&self, nodes: &[&Node]) {
        eventually("every partition serves", || {
            nodes.iter().try_for_each(|asked| {
                let members = asked.members()?;
                let verdict = self.check_serving(nodes, &members);
                verdict.map_err(|fault| format!("{fault}, as {} sees it: {members:#?}", asked.name))
            })
        });
    }

    fn check_serving(&self, nodes: &[&Node], members: &[Member]) -> Result<(), String> {
        let mut served = BTreeSet::new();
        let mergers = nodes.iter().filter(|node| node.is_merger()).count() as u32;
        for node in nodes {
            let member = members.iter().find(|member| member.node == node.name && member.is_up);
            let member = member.ok_or_else(|| format!("{} is not up", node.name))?;
            if node.is_merger() && member.partitions.is_empty() && mergers <= self.partitions {
                return Err(format!("{} owns nothing", node.name));
            }
            for (name, status) in &member.partitions {
                if status.phase != Phase::Serving || !served.insert(name) {
                    return Err(format!("{name} is on its way"));
                }
            }
        }
        let plan = self.plan.parse::<toml::Table>().unwrap();
        let streams = plan.get("streams").and_then(toml::Value::as_table).into_iter().flatten();
        let is_keyed =
            plan.contains_key("joins") || { streams }.any(|it| it.1.get("dedup").is_some());
        let topics = 1 + usize::from(plan.contains_key("ledger")) + usize::from(is_keyed);
        let wanted = self.partitions as usize * topics;
        if served.len() != wanted {
            return Err(format!("{} of {wanted} serve", served.len()));
        }
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let entries = std::fs::read_dir(self.folder.path("")).into_iter().flatten().flatten();
        for path in entries.map(|entry| entry.path()) {
            if path.extension().is_some_and(|extension| extension == "log") {
                let log = std::fs::read_to_string(&path).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
                eprintln!("--- {}\n{end}", path.display());
            }
        }
    }
}

/// Tries until `attempt` succeeds. If it never does, the test fails with its last error.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => {
                assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}: {last}")
            }
        }
        thread::sleep(POLL_EVERY);
    }
}
