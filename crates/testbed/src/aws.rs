//! MinIO for S3, and moto for Kinesis.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;

use crate::process::{Launch, Process, Ready};
use crate::site::Site;
use crate::{PASSWORD, USER};

pub fn prepare_minio(installed: &Path, site: &Site) -> Launch {
    let port = site.port.number;
    let mut command = Command::new(installed.join("bin/minio"));
    command.args(["server", "data", "--certs-dir", "certs"]);
    command.arg(format!("--address=127.0.0.1:{port}"));
    command.env_clear().env("HOME", site.folder());
    command.env("MINIO_ROOT_USER", USER).env("MINIO_ROOT_PASSWORD", PASSWORD);
    for switch in ["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"] {
        command.env(switch, "off");
    }
    let url = format!("http://{USER}:{PASSWORD}@127.0.0.1:{port}");
    Launch::new(command, url, Ready::Answers { port, path: "/minio/health/cluster" })
}

pub fn prepare_moto(installed: &Path, site: &Site) -> Launch {
    let port = site.port.number;
    let mut command = Command::new(installed.join("bin/python"));
    command.args(["-c", include_str!("moto_server.py"), &port.to_string()]);
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    Launch::new(command, format!("http://127.0.0.1:{port}"), Ready::Logs("port is open"))
}

/// Closes moto's port, or opens it again.
pub fn toggle_moto(moto: &mut Process) -> Result<()> {
    let changes = |log: &str| log.matches("port is ").count();
    let before = changes(&moto.log());
    moto.signal(Signal::USR1)?;
    moto.wait_until(|log| changes(log) > before)
}
