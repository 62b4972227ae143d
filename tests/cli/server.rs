//! A running `bidtally serve`, and configs for it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use bidtally_client::http::{Call, Protocol, Reply};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::Folder;

pub const PROTOCOLS: [Protocol; 2] = [Protocol::Http1, Protocol::Http2];
/// Reached only by a test that is failing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// One stream, `hits`, counted by site. It ends inside the rollup, so that a test can add keys.
pub const HITS: &str = r#"
[sinks.files]
type = "files"
url = "out"

[streams.hits.fields]
site = "string"
slot = { type = "uint", on_error = "reject" }

[rollups.sites]
stream = "hits"
keys = ["site"]
"#;

/// A folder whose config is `plan` on free loopback ports, with more `[server]` keys.
pub fn folder_for(plan: &str, server_keys: &str) -> Folder {
    Folder::with_config(&format!(
        "{plan}\n[server]\ningest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\n{server_keys}"
    ))
}

/// It is killed when dropped. Its standard error is appended to `stderr.log`.
pub struct Server<'a> {
    pub ingest: String,
    pub api: String,
    folder: &'a Folder,
    log_name: String,
    child: Child,
}

impl<'a> Server<'a> {
    pub fn start(folder: &'a Folder) -> Self {
        Self::start_as(folder, &mut folder.command("serve -c config.toml"))
    }

    pub fn start_as(folder: &'a Folder, command: &mut Command) -> Self {
        Self::start_logging_to(folder, command, "stderr.log")
    }

    /// For servers that share a folder.
    pub fn start_logging_to(folder: &'a Folder, command: &mut Command, log_name: &str) -> Self {
        let log = File::options().create(true).append(true).open(folder.path(log_name));
        Self::start_with_stderr(folder, command, log.unwrap().into(), log_name)
    }

    /// `log_name` is the file to show if it fails.
    pub fn start_with_stderr(
        folder: &'a Folder,
        command: &mut Command,
        stderr: Stdio,
        log_name: &str,
    ) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        let log_name = log_name.to_owned();
        let mut server =
            Self { ingest: String::new(), api: String::new(), folder, log_name, child };
        let mut line = String::new();
        BufReader::new(server.child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let urls = line.trim_end().strip_prefix("bidtally: ready ingest=");
        let urls = urls.and_then(|urls| urls.split_once(" api="));
        let (ingest, api) = urls.unwrap_or_else(|| panic!("not ready: {line}{}", server.log()));
        (server.ingest, server.api) = (ingest.to_owned(), api.to_owned());
        server
    }

    pub fn log(&self) -> String {
        self.folder.read(&self.log_name)
    }

    /// `rest` is a stream's name, and anything that follows it.
    pub fn stream(&self, rest: &str) -> String {
        format!("{}/v1/streams/{rest}", self.ingest)
    }

    pub fn post(&self, stream: &str, body: impl Into<Vec<u8>>) -> Call {
        Call::post(self.stream(stream)).body(body)
    }

    pub fn api(&self, method: &str, path: &str) -> Call {
        Call::new(method, format!("{}{path}", self.api))
    }

    #[track_caller]
    pub fn flush(&self) {
        self.api("POST", "/v1/flush").timeout(PATIENCE).gives(200);
    }

    /// A figure under `http` in the status.
    pub fn gauge(&self, name: &str) -> u64 {
        self.api("GET", "/v1/status").gives(200).json().unwrap()["http"][name].as_u64().unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn exits(mut self, code: i32) {
        wait_until("the server exits", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.log());
    }

    #[track_caller]
    pub fn terminate(self) {
        self.signal(Signal::TERM);
        self.exits(0);
    }

    /// As `kill -9` does.
    pub fn kill(self) {}
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Sends a call, and asserts on the reply.
pub trait Expect {
    fn gives(&self, status: u16) -> Reply;

    /// Also that the reply is JSON, and that its `error` holds some text.
    fn fails(&self, status: u16, cause: &str) -> Reply;
}

impl Expect for Call {
    #[track_caller]
    fn gives(&self, status: u16) -> Reply {
        let reply = self.send().unwrap();
        assert_eq!(reply.status, status, "{}", reply.describe());
        reply
    }

    #[track_caller]
    fn fails(&self, status: u16, cause: &str) -> Reply {
        let reply = self.gives(status);
        assert_eq!(reply.header("content-type"), Some("application/json"));
        let error = reply.json().unwrap()["error"].as_str().unwrap().to_owned();
        assert!(error.contains(cause), "{cause:?} is not in {error:?}");
        reply
    }
}

/// Accepted, filtered and rejected.
pub fn counts(reply: &Reply) -> [u64; 3] {
    let json = reply.json().unwrap();
    ["accepted", "filtered", "rejected"].map(|name| json[name].as_u64().unwrap())
}

/// A rollup's rows as `KEYS,COUNT`, summed over whichever windows the clock gave them.
pub fn totals(folder: &Folder, rollup: &str) -> Vec<String> {
    let mut sums = std::collections::BTreeMap::<String, u64>::new();
    for row in folder.rows(&format!("out/{rollup}")) {
        let (keys, count) = row.split_once(',').unwrap().1.rsplit_once(',').unwrap();
        *sums.entry(keys.to_owned()).or_default() += count.parse::<u64>().unwrap();
    }
    sums.iter().map(|(keys, count)| format!("{keys},{count}")).collect()
}

#[track_caller]
pub fn wait_until(what: &str, mut is_true: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
