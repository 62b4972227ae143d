//! One node of a test's cluster, which keeps its ports and its data across restarts.

use std::ops::Deref;
use std::process::Command;

use bidtally_client::http::Call;
use bidtally_cluster::Member;
use bidtally_testbed::Port;
use rustix::process::Signal;
use serde_json::Value;

use super::{Cluster, PATIENCE, eventually};
use crate::server::Server;

/// While it runs it is also a [`Server`]. Changes to its public fields count from the next start.
pub struct Node<'a> {
    pub name: String,
    pub roles: &'static [&'static str],
    /// At first, the cluster's.
    pub plan: String,
    /// More lines for `[cluster]`.
    pub keys: String,
    /// More lines for `[server]`.
    pub server_keys: String,
    /// From the cluster's folder.
    pub data_dir: String,
    server: Option<Server<'a>>,
    cluster: &'a Cluster,
    ingest_port: Port,
    api_port: Port,
}

impl<'a> Node<'a> {
    pub(super) fn new(cluster: &'a Cluster, name: &str, roles: &'static [&'static str]) -> Self {
        Self {
            name: name.to_owned(),
            roles,
            plan: cluster.plan.clone(),
            keys: cluster.keys.clone(),
            server_keys: "threads = 1\nmemory_limit = '1GiB'\n".to_owned(),
            data_dir: format!("data-{name}"),
            server: None,
            cluster,
            ingest_port: Port::reserve().unwrap(),
            api_port: Port::reserve().unwrap(),
        }
    }

    pub fn is_merger(&self) -> bool {
        self.roles.contains(&"merger")
    }

    /// `HOST:PORT`, whether it runs or not.
    pub fn ingest_address(&self) -> String {
        format!("127.0.0.1:{}", self.ingest_port.number)
    }

    /// The same, of its API.
    pub fn api_address(&self) -> String {
        format!("127.0.0.1:{}", self.api_port.number)
    }

    /// Writes its config, and gives the binary with `ARGUMENTS -c NAME.toml`.
    pub fn command(&self, arguments: &str) -> Command {
        let Self { name, roles, plan, keys, server_keys, data_dir, cluster, .. } = self;
        let config = format!(
            "{plan}\n[server]\ningest_listen = '{}'\napi_listen = '{}'\ndata_dir = '{data_dir}'\n\
             {server_keys}\n[cluster]\nbrokers = '{}'\nname = '{}'\nstate_url = '{}'\n\
             partitions = {}\nsession_timeout = '{}ms'\nnode = '{name}'\nroles = {roles:?}\n{keys}\n",
            self.ingest_address(),
            self.api_address(),
            cluster.brokers,
            cluster.name,
            cluster.state_url,
            cluster.partitions,
            cluster.session_timeout.as_millis(),
        );
        cluster.folder.write(&format!("{name}.toml"), config);
        cluster.command(&format!("{arguments} -c {name}.toml"))
    }

    /// Returns once it says that it is ready.
    pub fn start(&mut self) {
        self.start_as(&mut self.command("serve"));
    }

    /// The same, from a changed [`command`](Self::command).
    pub fn start_as(&mut self, command: &mut Command) {
        assert!(self.server.is_none(), "{} is running", self.name);
        let log_name = format!("{}.log", self.name);
        self.server = Some(Server::start_logging_to(&self.cluster.folder, command, &log_name));
    }

    /// With SIGTERM. It must exit with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        self.exits(0);
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn exits(&mut self, code: i32) {
        self.server.take().unwrap().exits(code);
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.server.take().unwrap().kill();
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        self.cluster.folder.read(&format!("{}.log", self.name))
    }

    /// With the cluster's `token`, if it has one.
    pub fn api(&self, method: &str, path: &str) -> Call {
        let call = Call::new(method, format!("http://{}{path}", self.api_address()));
        self.cluster.token.iter().fold(call, |call, token| call.token(token))
    }

    /// Publishes what this node has acknowledged. It asks again while partitions are on their way.
    #[track_caller]
    pub fn flush(&self) {
        eventually("a flush succeeds", || {
            json_of(&self.api("POST", "/v1/flush").timeout(PATIENCE))
        });
    }

    /// The cluster's nodes, as this one sees them.
    pub fn members(&self) -> Result<Vec<Member>, String> {
        let status = json_of(&self.api("GET", "/v1/status"))?;
        serde_json::from_value(status["cluster"]["nodes"].clone())
            .map_err(|error| format!("{error} in {status}"))
    }

    /// What it says of itself.
    #[track_caller]
    pub fn member(&self) -> Member {
        eventually("a node lists itself", || {
            let own = self.members()?.into_iter().find(|member| member.node == self.name);
            own.ok_or_else(|| self.name.clone())
        })
    }

    /// The names of its partitions, such as `totals-003`.
    #[track_caller]
    pub fn partitions(&self) -> Vec<String> {
        self.member().partitions.into_keys().collect()
    }
}

impl<'a> Deref for Node<'a> {
    type Target = Server<'a>;

    #[track_caller]
    fn deref(&self) -> &Server<'a> {
        self.server.as_ref().unwrap_or_else(|| panic!("{} is not running", self.name))
    }
}

/// The JSON of a call that gives 200, or else what went wrong.
pub fn json_of(call: &Call) -> Result<Value, String> {
    let reply = call.send().map_err(|error| format!("{error:#}"))?;
    if reply.status != 200 {
        return Err(reply.describe());
    }
    Ok(reply.json().unwrap_or_default())
}
