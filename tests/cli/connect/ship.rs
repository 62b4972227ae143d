//! `bidtally ship` and the `zmq` source.

mod access;
mod formats;
mod peers;
mod rotation;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::ops::Range;
use std::process::{Child, Command};

use bidtally_testbed::Port;

use super::suite::{self, Case, Connector, Fault, Source, eventually};
use crate::server::{Server, folder_for, totals};
use crate::support::Folder;

/// It ends inside the stream, so that a test can add keys.
const PLAN: &str = r#"
sinks.files = { type = "files", url = "out" }
rollups.lines = { stream = "hits", keys = ["id"] }
[streams.hits]
fields = { id = "string" }
"#;

/// A folder with a config whose source `logs` has a port of its own.
struct Site {
    folder: Folder,
    url: String,
    _port: Port,
}

/// It is killed when dropped. Its standard error is appended to `shipper.log`.
struct Shipper(Child);

impl Site {
    fn new(plan: &str, source_keys: &str) -> Self {
        let port = Port::reserve().unwrap();
        let url = format!("tcp://127.0.0.1:{}", port.number);
        let source = format!("[sources.logs]\ntype = 'zmq'\nstream = 'hits'\nurl = '{url}'");
        let folder = folder_for(&format!("{plan}\n{source}\n{source_keys}"), "threads = 1");
        fs::create_dir(folder.path("logs")).unwrap();
        Self { folder, url, _port: port }
    }

    fn serve(&self) -> Server<'_> {
        Server::start(&self.folder)
    }

    fn command(&self, arguments: &str) -> Command {
        self.folder.command(&format!("ship --to {} {arguments}", self.url))
    }

    /// `rest` is the globs, and any other flags.
    fn ship(&self, rest: &str) -> Shipper {
        let mut command = self.command(&format!("--stream hits --state state {rest}"));
        Shipper::start(&self.folder, &mut command)
    }

    fn append(&self, name: &str, text: impl AsRef<[u8]>) {
        append(&self.folder, name, text.as_ref());
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.folder.path(&format!("logs/{name}"))
    }

    /// Waits until each of these ids is counted as often as it is listed, and no other.
    #[track_caller]
    fn counts<T: ToString>(&self, server: &Server, ids: impl IntoIterator<Item = T>) {
        let mut tally = BTreeMap::<String, u64>::new();
        ids.into_iter().for_each(|id| *tally.entry(id.to_string()).or_default() += 1);
        let wanted: Vec<_> = tally.iter().map(|(id, count)| format!("{id},{count}")).collect();
        eventually("the totals are exact", || {
            server.flush();
            let found = totals(&self.folder, "lines");
            let log = fs::read_to_string(self.folder.path("shipper.log")).unwrap_or_default();
            (found == wanted).then_some(()).ok_or_else(|| format!("{found:?}\n{log}"))
        });
    }

    #[track_caller]
    fn logs(&self, text: &str) {
        eventually(text, || {
            let log = self.folder.read("shipper.log");
            if log.contains(text) { Ok(()) } else { Err(log) }
        });
    }
}

impl Shipper {
    fn start(folder: &Folder, command: &mut Command) -> Self {
        let log = File::options().create(true).append(true).open(folder.path("shipper.log"));
        Self(command.stderr(log.unwrap()).spawn().unwrap())
    }

    /// As `kill -9` does.
    fn kill(self) {}
}

impl Drop for Shipper {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn append(folder: &Folder, name: &str, bytes: &[u8]) {
    fs::create_dir_all(folder.path("logs")).unwrap();
    let file = File::options().create(true).append(true).open(folder.path(&format!("logs/{name}")));
    file.unwrap().write_all(bytes).unwrap();
}

fn lines(ids: Range<u32>) -> String {
    ids.map(|id| format!("{{\"id\":\"{id}\"}}\n")).collect()
}

/// A log that is rotated by rename after every batch, and a shipper that is killed after some.
struct Logs {
    port: Port,
    taken: TcpListener,
    shipper: Option<Shipper>,
    batches: u32,
}

impl Logs {
    fn restart_shipper(&mut self, case: &Case) {
        self.shipper = None;
        let to = format!("--to tcp://127.0.0.1:{}", self.port.number);
        let mut ship =
            case.folder.command(&format!("ship {to} --stream hits --state state logs/*"));
        self.shipper = Some(Shipper::start(&case.folder, &mut ship));
    }
}

impl Connector for Logs {
    fn create(&mut self, _: &Case) -> String {
        format!("type = 'zmq'\nurl = 'tcp://127.0.0.1:{}'", self.port.number)
    }

    fn faults(&mut self, _: &Case, _: &str) -> Vec<Fault> {
        let taken = self.taken.local_addr().unwrap();
        vec![Fault::new(format!("type = 'zmq'\nurl = 'tcp://{taken}'"), "in use")]
    }

    fn outage(&mut self, case: &Case, while_down: &mut dyn FnMut()) {
        self.shipper = None;
        while_down();
        self.restart_shipper(case);
    }

    fn notices_outage(&self) -> bool {
        false
    }
}

impl Source for Logs {
    fn produce(&mut self, case: &Case, records: &[String]) {
        append(&case.folder, "app.log", (records.join("\n") + "\n").as_bytes());
        let rotated = case.folder.path(&format!("logs/app.log.{}", self.batches));
        fs::rename(case.folder.path("logs/app.log"), rotated).unwrap();
        if self.batches.is_multiple_of(4) {
            self.restart_shipper(case);
        }
        self.batches += 1;
    }
}

#[test]
fn shipped_logs_pass_the_suite() {
    let (port, taken) = (Port::reserve().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    suite::source(&mut Logs { port, taken, shipper: None, batches: 0 });
}
