//! MySQL.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::install::{conda, copy_folder, once};
use crate::process::{Launch, Ready};
use crate::site::Site;
use crate::{PASSWORD, USER, output};

pub fn install() -> Result<PathBuf> {
    let installed = conda("mysql-9", &["mysql-server=9", "mysql-client=9"])?;
    empty_data(&installed)?;
    Ok(installed)
}

/// Initialising takes many seconds, so it is done once and each server gets a copy.
fn empty_data(installed: &Path) -> Result<PathBuf> {
    let setup = format!(
        "CREATE DATABASE {USER};\n\
         CREATE USER '{USER}'@'%' IDENTIFIED BY '{PASSWORD}';\n\
         GRANT ALL ON *.* TO '{USER}'@'%' WITH GRANT OPTION;\n\
         ALTER USER 'root'@'localhost' IDENTIFIED BY '{PASSWORD}';\n"
    );
    let folder = once("mysql-9-data", &setup, |folder| {
        fs::create_dir(folder)?;
        fs::write(folder.join("setup.sql"), &setup)?;
        let mut initialize = mysqld(installed, &folder.join("data"));
        initialize.args(["--initialize-insecure", "--init-file"]).arg(folder.join("setup.sql"));
        output(&mut initialize).map(drop)
    })?;
    Ok(folder.join("data"))
}

pub fn prepare(installed: &Path, site: &Site) -> Result<Launch> {
    copy_folder(&empty_data(installed)?, &site.path("data"))?;
    let port = site.port.number;
    let mut command = mysqld(installed, &site.path("data"));
    command.args(["--bind-address=127.0.0.1", &format!("--port={port}"), "--mysqlx=OFF"]);
    command.args(["--skip-name-resolve", "--default-time-zone=+00:00"]);
    let files = [
        ("--socket", "mysql.sock"),
        ("--ssl-ca", "ca.pem"),
        ("--ssl-cert", "cert.pem"),
        ("--ssl-key", "key.pem"),
    ];
    for (option, name) in files {
        command.arg(option).arg(site.path(name));
    }
    let url = format!("mysql://{USER}:{PASSWORD}@127.0.0.1:{port}/{USER}");
    Ok(Launch::new(command, url, Ready::Logs("ready for connections")))
}

fn mysqld(installed: &Path, data: &Path) -> Command {
    let mut command = Command::new(installed.join("bin/mysqld"));
    command.arg("--no-defaults").arg("--basedir").arg(installed).arg("--datadir").arg(data);
    if rustix::process::geteuid().is_root() {
        command.arg("--user=root");
    }
    // Commits outlive the process, though not the machine.
    command.args(["--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=OFF"]);
    command.args(["--skip-log-bin", "--performance-schema=OFF", "--innodb-redo-log-capacity=64M"]);
    command
}
