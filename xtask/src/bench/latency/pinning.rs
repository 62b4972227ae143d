//! Keeps a server's worker and the load generator on different cores. It needs Linux.

use std::fs;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use bidtally_load::Report;

use crate::project;
use crate::server::Server;

const WORKER_CORE: usize = 0;
const LOAD_CORE: usize = 1;
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Runs a load on one core, while the server's worker keeps to another.
pub fn load_apart(server: &Server, load: &Command) -> Result<Report> {
    let mut pinned = Command::new("taskset");
    pinned.args(["--cpu-list", &LOAD_CORE.to_string()]).arg(load.get_program());
    pinned.args(load.get_args()).env_remove("BIDTALLY_TOKEN");
    let (threads, (is_loading, has_ended)) =
        (format!("/proc/{}/task", server.pid()?), channel::<()>());
    let mut placed = Vec::new();
    place_threads(&threads, &mut placed)?;
    let placer = std::thread::spawn(move || {
        while has_ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            place_threads(&threads, &mut placed)?;
        }
        anyhow::Ok(())
    });
    let output = project::output(&mut pinned);
    drop(is_loading);
    placer.join().expect("placing threads does not panic")?;
    serde_json::from_str(&output?).context("the load generator gave no report")
}

/// A thread that the worker starts inherits its one core, so each new one is given both.
fn place_threads(threads: &str, placed: &mut Vec<String>) -> Result<()> {
    for thread in fs::read_dir(threads)? {
        let thread = thread?;
        let id = thread.file_name().to_string_lossy().into_owned();
        if placed.contains(&id) {
            continue;
        }
        let is_worker = fs::read(thread.path().join("comm")).is_ok_and(|it| it == b"worker\n");
        let cores = match is_worker {
            true => WORKER_CORE.to_string(),
            false => format!("{WORKER_CORE},{LOAD_CORE}"),
        };
        let mut taskset = Command::new("taskset");
        let done = project::succeeds(taskset.args(["--cpu-list", "--pid", &cores, &id]));
        // Any other thread may have ended by now.
        anyhow::ensure!(done || !is_worker, "taskset cannot pin the worker");
        placed.push(id);
    }
    Ok(())
}
