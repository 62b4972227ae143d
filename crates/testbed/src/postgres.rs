//! PostgreSQL. It refuses to run as root, so root runs it as `nobody`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rustix::process::{Signal, geteuid};

use crate::install::conda_create;
use crate::process::{Launch, Ready};
use crate::site::Site;
use crate::{PASSWORD, USER, output};

pub const PACKAGE: &str = "postgresql=18";
const NOBODY: u32 = 65_534;

/// What a server's data starts as.
pub enum Seed<'a> {
    Empty,
    /// A base backup of the server at a URL.
    Copy {
        url: &'a str,
        is_standby: bool,
    },
}

pub fn prepare(installed: &Path, site: &Site, seed: &Seed) -> Result<Launch> {
    let (is_root, mut installed) = (geteuid().is_root(), installed.to_owned());
    fs::write(site.path("password"), PASSWORD)?;
    fs::set_permissions(site.path("key.pem"), Permissions::from_mode(0o600))?;
    if is_root {
        for name in ["", "password", "cert.pem", "key.pem"] {
            chown(site.path(name), Some(NOBODY), Some(NOBODY))?;
        }
        if !is_open_to_all(&installed) {
            // A copy would still read from the original, so it is linked anew from the cache.
            installed = site.path("installed");
            conda_create(&installed, &[PACKAGE])?;
        }
    }
    let program = |name: &str| {
        let mut command = Command::new(installed.join("bin").join(name));
        command.current_dir(site.folder()).env("TZ", "UTC0").args(["-D", "data"]);
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };

    if let Seed::Copy { url, is_standby } = *seed {
        output(program("pg_basebackup").args(["-d", url, "--checkpoint=fast", "--no-sync"]))?;
        if is_standby {
            fs::write(site.path("data/standby.signal"), "")?;
        }
    } else {
        let mut initdb = program("initdb");
        initdb.args(["--username", USER, "--pwfile=password", "--auth=scram-sha-256"]);
        output(initdb.args(["--encoding=UTF8", "--locale=C", "--no-sync"]))?;
    }

    let port = site.port.number;
    let mut command = program("postgres");
    command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "--unix_socket_directories="]);
    command.args(["--ssl=on", "--ssl_cert_file=../cert.pem", "--ssl_key_file=../key.pem"]);
    // Commits outlive the process, though not the machine.
    command.arg("--fsync=off");
    let url = format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres");
    let ready = Ready::Logs("is ready to accept");
    // SIGQUIT needs recovery as a crash does, and unlike SIGKILL leaves no child or shared memory.
    Ok(Launch { command, url, ready, stop: Signal::INT, kill: Signal::QUIT })
}

/// False below root's home, for one.
fn is_open_to_all(folder: &Path) -> bool {
    let is_open = |folder| fs::metadata(folder).is_ok_and(|it| it.permissions().mode() & 1 == 1);
    folder.ancestors().all(is_open)
}
