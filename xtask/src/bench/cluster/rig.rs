//! The servers that the cluster's benchmarks share, and each one's own cluster.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use bidtally_client::http::Call;
use bidtally_testbed::{Brokers, Service, System};

use crate::project;
use crate::server::Server;

/// The default.
pub const PARTITIONS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(180);
const POLL_EVERY: Duration = Duration::from_millis(50);

pub struct Servers {
    pub bidtally: PathBuf,
    pub scratch: PathBuf,
    pub brokers: Brokers,
    minio: Service,
}

/// A cluster with default settings. Its nodes' configs, and so its `out`, are in the scratch folder.
pub struct Rig<'a> {
    servers: &'a Servers,
    name: String,
    plan: String,
    pub partitions: usize,
}

impl Servers {
    pub fn start(bidtally: PathBuf, scratch: PathBuf) -> Result<Self> {
        let (brokers, minio) = (Brokers::start(1)?, Service::start_own(System::Minio)?);
        minio.create_bucket("bench")?;
        Ok(Self { bidtally, scratch, brokers, minio })
    }

    /// It empties the scratch folder.
    pub fn new_cluster(&self, plan: &str) -> Result<Rig<'_>> {
        project::empty_folder(&self.scratch)?;
        let name = format!("bench{:08x}", fastrand::u32(..));
        Ok(Rig { servers: self, name, plan: plan.to_owned(), partitions: PARTITIONS })
    }
}

impl Rig<'_> {
    /// Starts a node with one role and one worker.
    pub fn start(&self, node: &str, role: &str) -> Result<Server> {
        let Self { servers: Servers { bidtally, scratch, brokers, minio }, name, plan, partitions } =
            self;
        let (config, folder) = (scratch.join(format!("{node}.toml")), scratch.join(node));
        let text = format!(
            "{plan}\n[server]\ningest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\n\
             threads = 1\ndata_dir = '{node}/data'\n[cluster]\nbrokers = '{}'\nname = '{name}'\n\
             state_url = 's3://bench/state'\nnode = '{node}'\nroles = ['{role}']\n\
             partitions = {partitions}\n",
            brokers.addresses()
        );
        fs::write(&config, text)?;
        fs::create_dir_all(&folder)?;
        let mut serve = Command::new(bidtally);
        serve.args(["serve", "-c"]).arg(config).envs(minio.aws_env());
        Server::start_as(&serve, &folder)
    }
}

/// Waits until a merger says that it serves just so many partitions, and gives their names.
pub fn wait_until_serving(merger: &Server, node: &str, count: usize) -> Result<Vec<String>> {
    let mut names = Vec::new();
    wait_until(&format!("{node} serves {count} partitions"), || {
        let status = Call::get(format!("{}/v1/status", merger.addresses.api)).send()?.json()?;
        let mut nodes = status["cluster"]["nodes"].as_array().into_iter().flatten();
        let owned = nodes.find(|it| it["node"] == node).and_then(|it| it["partitions"].as_object());
        let Some(owned) = owned else { return Ok(false) };
        names = owned.keys().cloned().collect();
        Ok(owned.len() == count && owned.values().all(|it| it["phase"] == "serving"))
    })?;
    Ok(names)
}

pub fn wait_until(what: &str, mut is_true: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_true()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(POLL_EVERY);
    }
    Ok(())
}

/// Asks again for as long as the cluster is busy or its partitions are on their way.
pub fn flush(edge: &Server) -> Result<()> {
    let call = Call::post(format!("{}/v1/flush", edge.addresses.api)).timeout(PATIENCE);
    wait_until("a flush succeeds", || {
        let reply = call.send()?;
        if !reply.is_success() {
            eprintln!("flush: {}", reply.describe());
        }
        Ok(reply.is_success())
    })
}
