//! Backups that are held up or cut off in the middle, by a relay between the command and the server.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use super::{back_up, restore, sums};
use crate::server::*;
use crate::support::Folder;

/// As much as stays in one file of the journal.
const PADDING_MEBIBYTES: usize = 7;
/// More than the sockets between the server and the relay hold.
const LOOKUP_MEBIBYTES: usize = 14;

/// A `bidtally backup` that has had the first bytes of its stream.
struct Held {
    command: Child,
    from_server: TcpStream,
    to_command: TcpStream,
}

impl Held {
    fn begin(folder: &Folder, server: &Server, to: &str) -> Self {
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let arguments = format!("backup --api http://{} {to}", relay.local_addr().unwrap());
        let command = folder.command(&arguments).stderr(Stdio::piped()).spawn().unwrap();
        let (to_command, _) = relay.accept().unwrap();
        let from_server = TcpStream::connect(server.api.trim_start_matches("http://")).unwrap();
        from_server.set_read_timeout(Some(PATIENCE)).unwrap();
        let [mut request, mut onward] =
            [&to_command, &from_server].map(|it| it.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut request, &mut onward));
        let mut held = Self { command, from_server, to_command };
        assert_eq!(held.pass(300 << 10), 300 << 10);
        held
    }

    /// Relays up to so many bytes.
    fn pass(&mut self, bytes: u64) -> u64 {
        io::copy(&mut (&self.from_server).take(bytes), &mut self.to_command).unwrap_or(0)
    }

    /// Cuts both connections, and gives the command's exit code and standard error.
    fn end(self) -> (Option<i32>, String) {
        let _ = self.from_server.shutdown(Shutdown::Both);
        let _ = self.to_command.shutdown(Shutdown::Write);
        let output = self.command.wait_with_output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    }

    fn finish(mut self) -> (Option<i32>, String) {
        let [mut stream, mut onward] =
            [&self.from_server, &self.to_command].map(|it| it.try_clone().unwrap());
        thread::spawn(move || {
            let _ = io::copy(&mut stream, &mut onward);
            onward.shutdown(Shutdown::Write)
        });
        wait_until("the command exits", || self.command.try_wait().unwrap().is_some());
        self.end()
    }
}

fn folder_with(server_keys: &str) -> Folder {
    let plan = format!("{HITS}window = '1d'\nmeasures = {{ hits = 'count(*)' }}");
    let lookup =
        "[lookups.big]\npath = 'big.csv'\nkey = 'k'\ncolumns = { k = 'int', v = 'string' }";
    let folder = folder_for(&format!("{plan}\n{lookup}"), &format!("threads = 1\n{server_keys}"));
    let rows = (0..LOOKUP_MEBIBYTES << 10).map(|key| format!("{key},{}\n", "x".repeat(1 << 10)));
    folder.write("big.csv", format!("k,v\n{}", String::from_iter(rows)));
    folder
}

/// Its journal and its lookup are large, and go before its segments.
fn padded_server(folder: &Folder) -> Server<'_> {
    let server = Server::start(folder);
    pad(&server);
    server
}

fn pad(server: &Server) {
    let record = format!("{{\"site\": \"a\", \"padding\": \"{}\"}}", "x".repeat(1 << 20));
    for _ in 0..PADDING_MEBIBYTES {
        server.post("hits", record.clone()).gives(200);
    }
}

/// Sends and stores enough small requests that the pieces before them have been merged away.
fn churn(server: &Server) {
    for _ in 0..30 {
        server.post("hits", json!({ "site": "b" }).to_string()).gives(200);
        server.flush();
    }
}

fn is_free(folder: &Folder, server: &Server) -> bool {
    back_up(folder, server, "next").code == Some(0)
}

#[test]
fn ingest_merges_and_trims_go_on_under_a_backup_that_is_held_up() {
    let folder = folder_with("");
    let server = padded_server(&folder);
    server.flush();
    let (segments, journal) = (folder.files("data/segments"), folder.files("data/journal"));
    let held = Held::begin(&folder, &server, "copy");
    back_up(&folder, &server, "other").exits(1).says("another backup is under way");
    churn(&server);
    pad(&server);
    wait_until("the journal is trimmed", || !folder.path(&journal[0]).exists());
    assert!(folder.path(&segments[0]).exists());

    let (code, said) = held.finish();
    assert_eq!(code, Some(0), "{said}");
    wait_until("a merged file is removed", || !folder.path(&segments[0]).exists());
    server.kill();
    let server = restore(&folder, "copy", "");
    let counted = Vec::from_iter(sums(&server, "sites", "site", "hits"));
    assert_eq!(counted, [("a".to_owned(), PADDING_MEBIBYTES as u64)]);
}

#[test]
fn a_backup_that_is_cut_off_is_no_data_folder_and_pins_nothing() {
    let folder = folder_with("");
    let server = padded_server(&folder);
    server.flush();
    let segments = folder.files("data/segments");
    let mut held = Held::begin(&folder, &server, "killed");
    churn(&server);
    held.command.kill().unwrap();
    held.end();
    wait_until("a merged file is removed", || !folder.path(&segments[0]).exists());
    folder.write("killed.toml", folder.read("config.toml") + "\ndata_dir = 'killed'");
    for command in ["serve", "repair"] {
        folder.bidtally(&format!("{command} -c killed.toml")).exits(1).says("never finished");
    }
    wait_until("another can be taken", || is_free(&folder, &server));

    let held = Held::begin(&folder, &server, "stopped");
    server.terminate();
    let (code, said) = held.finish();
    assert!(code == Some(1) && said.contains("did not arrive whole"), "{said}");
    assert!(!folder.path("stopped").exists());
}

#[test]
fn a_backup_outlives_a_reload_or_fails_cleanly() {
    let folder = folder_with("");
    let server = padded_server(&folder);
    server.flush();
    let reload = |rollup: &str| {
        let more = format!("[rollups.{rollup}]\nstream = 'hits'\nkeys = ['slot']\n");
        folder.write("config.toml", more + &folder.read("config.toml"));
        server.signal(Signal::HUP);
        let call = server.api("GET", &format!("/v1/rollups/{rollup}")).timeout(PATIENCE);
        wait_until("it has reloaded", || call.send().unwrap().is_success());
    };
    let held = Held::begin(&folder, &server, "copy");
    reload("slots");
    let (code, said) = held.finish();
    assert_eq!(code, Some(0), "{said}");

    pad(&server);
    let segments = folder.files("data/segments");
    let held = Held::begin(&folder, &server, "failed");
    reload("others");
    churn(&server);
    wait_until("a merged file is removed", || !folder.path(&segments[0]).exists());
    let (code, said) = held.finish();
    assert!(code == Some(1) && said.contains("take the backup again"), "{said}");
    assert!(!folder.path("failed").exists() && is_free(&folder, &server));
    server.kill();
    let server = restore(&folder, "copy", "");
    assert_eq!(sums(&server, "sites", "site", "hits")["a"], PADDING_MEBIBYTES as u64);
}

#[test]
fn a_slow_reader_outlasts_the_idle_timeout_and_a_stalled_one_does_not() {
    let folder = folder_with("idle_timeout = '2s'");
    let server = padded_server(&folder);
    let mut held = Held::begin(&folder, &server, "slow");
    for _ in 0..8 {
        // The time that passes is what is tested.
        thread::sleep(std::time::Duration::from_millis(500));
        held.pass(1536 << 10);
    }
    let (code, said) = held.finish();
    assert_eq!(code, Some(0), "{said}");

    let held = Held::begin(&folder, &server, "stalled");
    wait_until("the server gives it up", || server.log().contains("stopped reading"));
    assert_eq!(held.finish().0, Some(1));
    assert!(is_free(&folder, &server));
}
