//! Where rosters are kept: every version in the cluster's state, and the last in each data folder.

use std::io::ErrorKind;

use bidtally_connector::Objects;
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_store::read_all;
use serde::{Deserialize, Serialize};

use super::{Address, Roster};
use crate::Setback;

/// No version is ever removed from it, since a slow node could then create that version again.
const FOLDER: &str = "rosters";
const FILE: &str = "roster.json";
const FORMAT: u64 = 1;
/// Each failed attempt means that another node's change went through.
const ATTEMPTS_MAX: usize = 64;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u64,
    roster: T,
}

fn encode(roster: &Roster) -> Vec<u8> {
    serde_json::to_vec(&Stored { format: FORMAT, roster }).expect("a roster is plain data")
}

fn decode(bytes: &[u8]) -> Result<Roster, &'static str> {
    match serde_json::from_slice(bytes) {
        Ok(Stored { format: FORMAT, roster }) => Ok(roster),
        _ => Err("it is damaged, or a later release wrote it"),
    }
}

fn name_of(version: u64) -> String {
    format!("{FOLDER}/{version:012}")
}

/// Applies a change to the latest roster, and gives the latest afterwards.
pub(super) fn change(
    objects: &dyn Objects,
    mut latest: Roster,
    change: impl Fn(&mut Roster),
) -> Result<Roster, Setback> {
    for _ in 0..ATTEMPTS_MAX {
        let stored = objects.list(FOLDER)?.iter().filter_map(|name| name.parse().ok()).max();
        if let Some(version) = stored.filter(|&version| version > latest.version) {
            let name = name_of(version);
            let unusable = |cause| Setback::Lasting(format!("cannot read `{name}`: {cause}"));
            latest = decode(&objects.fetch(&name)?.unwrap_or_default()).map_err(unusable)?;
        }
        let Some(next) = latest.next(&change) else { return Ok(latest) };
        if objects.create(&name_of(next.version), &encode(&next))? {
            return Ok(next);
        }
    }
    Err(Setback::Passing("other nodes keep changing the roster".into()))
}

/// Enters a lone node that founds a cluster, before any other edge could count one of its keys.
pub fn found_roster(objects: &dyn Objects, own: &Address) -> Result<(), Setback> {
    change(objects, Roster::default(), |next| next.enter(own, true, true)).map(drop)
}

pub(super) fn load(folder: &Folder) -> Result<Roster, Error> {
    let path = folder.root.join(FILE);
    match read_all(&*folder.disk, &path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Roster::default()),
        read => decode(&read.map_err(Error::disk("read", &path))?).map_err(|cause| {
            let advice = "delete it, and start this node while Kafka is up";
            Error::Unusable(format!("cannot read {}: {cause}; {advice}", path.display()))
        }),
    }
}

pub(super) fn save(Folder { disk, root }: &Folder, roster: &Roster) -> Result<(), Error> {
    let (path, draft) = (root.join(FILE), root.join(format!("{FILE}.new")));
    let write = || {
        let file = disk.create(&draft)?;
        file.write_at(0, &encode(roster))?;
        file.sync()?;
        disk.rename(&draft, &path)?;
        disk.sync_folder(root)
    };
    write().map_err(Error::disk("write", &path))
}
