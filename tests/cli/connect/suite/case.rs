//! One run of the suite, and the steps that sources and sinks share.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use bidtally_testbed::PASSWORD;

use super::{Connector, WRONG_PASSWORD};
use crate::server::Server;
use crate::support::{Folder, finish};

/// Reached only by a test that is failing. It allows for two of the longest backoffs.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const KILLS: u64 = 4;

/// Where a run of the suite takes place.
pub struct Case {
    /// Lower-case letters and digits that no other run has, even on a server that is kept.
    pub name: String,
    /// Where bidtally runs, and what its relative paths start from.
    pub folder: Folder,
    /// The start of the first window, in Unix seconds. It closed hours ago.
    pub(super) start: u64,
}

impl Case {
    pub fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        Self {
            name: format!("case{:012x}", fastrand::u64(..1 << 48)),
            folder: Folder::with_config(""),
            start: (now / 3600 - 3) * 3600,
        }
    }

    /// Writes `config.toml`, with a second sink that writes to `witness`.
    pub(super) fn configure(&self, plan: &str, table: &str) {
        let config = format!(
            "[server]\ningest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\nthreads = 2\n\
             [sinks.witness]\ntype = 'files'\nurl = 'witness'\n{plan}\n{table}\n"
        );
        self.folder.write("config.toml", config);
    }

    fn command(&self, connector: &impl Connector, arguments: &str) -> Command {
        let mut command = self.folder.command(arguments);
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(connector.env());
        command
    }

    pub(super) fn serve(&self, connector: &impl Connector) -> Server<'_> {
        Server::start_as(&self.folder, &mut self.command(connector, "serve -c config.toml"))
    }

    /// Creates the connector's place, tries `check --connect`, and leaves a working config.
    /// `plan` ends inside the connector's table, which is named `tested`.
    pub(super) fn set_up(&self, connector: &mut impl Connector, plan: &str) {
        const CHECK: &str = "check -c config.toml --connect";
        let table = connector.create(self);
        for fault in connector.faults(self, &table) {
            self.configure(plan, &fault.table);
            let failed = finish(self.command(connector, CHECK).envs(fault.env), b"");
            let failed = failed.exits(1).says(" tested: ");
            let names_cause = failed.stderr.to_lowercase().contains(&fault.cause.to_lowercase());
            assert!(names_cause, "{:?} is not in:\n{}", fault.cause, failed.stderr);
            assert_no_password(&format!("{}{}", failed.stdout, failed.stderr));
        }
        self.configure(plan, &table);
        let checked = finish(&mut self.command(connector, CHECK), b"").exits(0);
        assert!(checked.stdout.contains(" tested: connected"), "{}", checked.stdout);
        assert_no_password(&checked.stdout);
    }

    /// As [`eventually`], but a failure also shows the end of bidtally's log.
    #[track_caller]
    pub(super) fn expect(&self, what: &str, mut check: impl FnMut() -> Result<(), String>) {
        eventually(what, || {
            check().map_err(|error| {
                let log = self.folder.read("stderr.log");
                let end = log.lines().skip(log.lines().count().saturating_sub(20));
                format!("{error}\n{}", end.collect::<Vec<_>>().join("\n"))
            })
        });
    }

    /// Waits until the status does or does not show an error under `sinks` or `sources`.
    #[track_caller]
    pub(super) fn expect_error(&self, server: &Server, section: &str, is_wanted: bool) {
        let what = if is_wanted { "the status shows the outage" } else { "the error clears" };
        self.expect(what, || {
            let status = &server.get("status")[section]["tested"];
            assert_no_password(&status.to_string());
            if status["error"].is_string() == is_wanted { Ok(()) } else { Err(status.to_string()) }
        });
    }

    pub(super) fn finish(&self, server: Server) {
        server.terminate();
        assert_no_password(&self.folder.read("stderr.log"));
    }
}

#[track_caller]
fn assert_no_password(text: &str) {
    assert!(!text.contains(PASSWORD) && !text.contains(WRONG_PASSWORD), "a password is in {text}");
}

/// Polls until `check` passes, or fails with its last complaint. It rests for longer than the
/// check took, since many checks start a program.
#[track_caller]
pub fn eventually(what: &str, mut check: impl FnMut() -> Result<(), String>) {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        let Err(complaint) = check() else { return };
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}: {complaint}");
        thread::sleep(asked.elapsed().min(Duration::from_secs(1)) + Duration::from_millis(25));
    }
}
