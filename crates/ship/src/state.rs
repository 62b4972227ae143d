//! The state folder. It holds a lock and the shipper's name; the positions are on the server.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64;

pub struct StateFolder {
    /// What the server keeps this shipper's positions under.
    pub name: String,
    _lock: File,
}

impl StateFolder {
    pub fn open(folder: &Path, wanted_name: Option<&str>) -> Result<Self> {
        let shown = folder.display();
        let unusable = || format!("cannot use the state folder {shown}");
        fs::create_dir_all(folder).with_context(unusable)?;
        let lock = File::create(folder.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another shipper is using the state folder {shown}; give each its own")
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }

        let name = match fs::read_to_string(folder.join("name")) {
            Ok(name) => name.trim().to_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let name = match wanted_name {
                    Some(name) => name.to_owned(),
                    None => usual_name(&folder.canonicalize().with_context(unusable)?),
                };
                store_name(folder, &name).with_context(unusable)?;
                name
            }
            Err(error) => return Err(error).with_context(unusable),
        };
        check_name(&name).map_err(anyhow::Error::msg).with_context(unusable)?;
        ensure!(
            wanted_name.is_none_or(|wanted| wanted == name),
            "the state folder {shown} belongs to the shipper `{name}`; under another name, every \
             file would be sent again"
        );
        Ok(Self { name, _lock: lock })
    }
}

/// Says what is wrong with a shipper's name.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let is_valid = (1..=128).contains(&name.len()) && name.chars().all(is_allowed);
    is_valid.then_some(()).ok_or("a shipper's name is 1 to 128 letters, digits, `.`, `_` and `-`")
}

fn is_allowed(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "._-".contains(letter)
}

/// A name made from the machine and the path, so that a lost state folder gets the same one.
fn usual_name(folder: &Path) -> String {
    let from_uname =
        || String::from_utf8(Command::new("uname").arg("-n").output().ok()?.stdout).ok();
    let host = fs::read_to_string("/proc/sys/kernel/hostname").ok().or_else(from_uname);
    let host: String =
        host.unwrap_or_default().chars().filter(|&c| is_allowed(c)).take(64).collect();
    let machine = fs::read("/etc/machine-id").unwrap_or_default();
    let hash = xxh3_64(&[&machine, folder.as_os_str().as_encoded_bytes()].concat());
    format!("{host}-{hash:016x}")
}

/// The file gets no line end, so that a glob that matches it ships nothing.
fn store_name(folder: &Path, name: &str) -> io::Result<()> {
    let mut file = File::create(folder.join("name.new"))?;
    file.write_all(name.as_bytes())?;
    file.sync_all()?;
    fs::rename(folder.join("name.new"), folder.join("name"))?;
    File::open(folder)?.sync_all()
}
