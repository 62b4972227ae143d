//! Valkey, and the Redis that it was forked from.

use std::path::Path;
use std::process::Command;

use crate::PASSWORD;
use crate::process::{Launch, Ready};
use crate::site::Site;

pub fn prepare(installed: &Path, site: &Site) -> Launch {
    prepare_program(&installed.join("bin/valkey-server"), site)
}

pub fn prepare_program(program: &Path, site: &Site) -> Launch {
    let port = site.port.number;
    let mut command = Command::new(program);
    command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--requirepass", PASSWORD]);
    command.args(["--tls-port", &site.tls_port.number.to_string(), "--tls-auth-clients", "no"]);
    command.args(["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem"]);
    // Writes outlive the process, though not the machine.
    command.args(["--appendonly", "yes", "--appendfsync", "no", "--save", ""]);
    let url = format!("redis://:{PASSWORD}@127.0.0.1:{port}");
    Launch::new(command, url, Ready::Logs("Ready to accept connections"))
}
