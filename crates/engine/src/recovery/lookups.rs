//! Copies of the lookups that the journal was written under, so that replay needs none of their files.
//!
//! A copy is `lookups/DIGEST.table`: `bt-table`, the version in four bytes, little-endian, and then
//! [`LookupTable::to_bytes`]. The digest is the XXH3 of those last bytes, and so is their checksum.
//! A copy is durable before the manifest names it, and goes at the first start that has no use for
//! it. A table that has not changed is not written again.

use bidtally_expr::{Lookup, LookupTable};
use bidtally_plan::{LookupFile, Plan};
use bidtally_state::Error;
use bidtally_state::folder::{Files, Folder};
use xxhash_rust::xxh3::Xxh3;

use super::Loss;
use super::replay::OnDamage;

const MAGIC: &[u8; 8] = b"bt-table";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 12;
const PART_BYTES: usize = 256 << 10;

/// Makes sure that the folder has a durable copy of each of the plan's lookups.
pub(super) fn save(folder: &Folder, plan: &Plan) -> Result<(), Error> {
    let files = folder.lookups();
    for Lookup { table, .. } in &plan.lookups {
        files.create_folder()?;
        let digest = table.digest();
        if read(&files, digest, |_| {}).is_ok() {
            // The process that wrote it may have died before its fsync.
            files.sync(digest)?;
            continue;
        }
        files.remove(digest);
        files.write_as(digest, |file| {
            file.write_at(0, &[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
            file.write_at(HEADER_BYTES as u64, &table.to_bytes())
        })?;
    }
    Ok(())
}

/// Removes the copies of all other tables. The manifest must have stopped naming them.
pub(super) fn remove_others(folder: &Folder, plan: &Plan) -> Result<(), Error> {
    let is_used = |digest| plan.lookups.iter().any(|lookup| lookup.table.digest() == digest);
    folder.lookups().remove_others(is_used)
}

/// The table that had this digest. If its copy is damaged, a repair makes do with the config's.
pub(super) fn restore(
    (folder, plan): (&Folder, &Plan),
    (wanted, digest): (&LookupFile, u64),
    on_damage: OnDamage,
    losses: &mut Vec<Loss>,
) -> Result<LookupTable, Error> {
    let is_alike = |it: &&Lookup| {
        it.name == wanted.name && it.columns == wanted.columns && it.table.kind() == wanted.kind()
    };
    let current = plan.lookups.iter().find(is_alike).map(|lookup| &*lookup.table);
    if let Some(same) = current.filter(|table| table.digest() == digest) {
        return Ok(same.clone());
    }
    let files = folder.lookups();
    let mut bytes = Vec::new();
    let table = read(&files, digest, |part| bytes.extend_from_slice(part)).and_then(|()| {
        wanted.empty_table().with_bytes(bytes).ok_or_else(|| damaged(&files, digest))
    });
    match table {
        Err(Error::Damaged(_)) if on_damage == OnDamage::Skip => {
            let (path, name) = (files.path(digest), wanted.name.clone());
            losses.push(Loss::Lookup { path, name, has_stand_in: current.is_some() });
            Ok(current.cloned().unwrap_or_else(|| wanted.empty_table()))
        }
        table => table,
    }
}

/// Checks a copy, and hands `take` the table's bytes a part at a time, since they may be many.
fn read(files: &Files, digest: u64, mut take: impl FnMut(&[u8])) -> Result<(), Error> {
    let (file, path) = (files.open(digest)?, files.path(digest));
    let size = file.size().map_err(Error::disk("read", &path))? as usize;
    if size < HEADER_BYTES {
        return Err(damaged(files, digest));
    }
    let (mut header, mut hash) = ([0; HEADER_BYTES], Xxh3::new());
    file.read_at(0, &mut header).map_err(Error::disk("read", &path))?;
    let mut buffer = vec![0; size.min(PART_BYTES)];
    for start in (HEADER_BYTES..size).step_by(PART_BYTES) {
        let part = &mut buffer[..(size - start).min(PART_BYTES)];
        file.read_at(start as u64, part).map_err(Error::disk("read", &path))?;
        hash.update(part);
        take(part);
    }
    let version = header.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
    match version.map(|version| (u32::from_le_bytes(*version), hash.digest() == digest)) {
        Some((VERSION, true)) => Ok(()),
        Some((version, true)) if version > VERSION => {
            Err(Error::newer(&path.display().to_string(), version.into()))
        }
        _ => Err(damaged(files, digest)),
    }
}

fn damaged(files: &Files, digest: u64) -> Error {
    Error::Damaged(format!("{} is damaged", files.path(digest).display()))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use bidtally_store::RealDisk;
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    const PLAN: &str = "
        streams.a = {}
        [lookups.t]
        path = 't.csv'
        key = 's'
        columns = { s = 'string', u = 'uint', i = 'int', d = 'decimal', b = 'bool', t = 'time' }";
    const CSV: &[u8] = b"s,u,i,d,b,t\nab,1,-2,0.5,true,1970-01-01T00:00:01Z\nc,,,,,\n";
    const GOLDEN: &str = "62742d7461626c6501000000\
        01020000006162 010100000000000000 01feffffffffffffff 010065cd1d000000000000000000000000 \
        0101 0100ca9a3b00000000 010100000063 0000000000";

    #[test]
    fn a_copy_keeps_its_bytes_and_any_damage_to_it_shows() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder { disk: Arc::new(RealDisk), root: root.path().into() };
        let plan =
            Plan::from_stored_with(PLAN, &mut |it| bidtally_decode::read_lookup(it, CSV.into()));
        let (plan, without_rows) = (plan.unwrap(), Plan::from_stored(PLAN).unwrap());
        let digest = plan.lookups[0].table.digest();
        save(&folder, &plan).unwrap();
        let path = root.path().join(format!("lookups/{digest:016x}.table"));
        let bytes = fs::read(&path).unwrap();
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!((hex, digest), (GOLDEN.replace(' ', ""), xxh3_64(&bytes[HEADER_BYTES..])));

        let restored = |plan: &Plan| {
            let mut load = |file: &LookupFile| {
                restore((&folder, plan), (file, digest), OnDamage::Stop, &mut Vec::new())
                    .map_err(|error| error.to_string())
            };
            Plan::from_stored_with(PLAN, &mut load).ok().map(|it| it.lookups[0].table.digest())
        };
        assert_eq!(restored(&without_rows), Some(digest));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            for damaged in [&changed[..], &bytes[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!((restored(&without_rows), restored(&plan)), (None, Some(digest)));
            }
        }
        save(&folder, &plan).unwrap();
        assert_eq!(fs::read(&path).unwrap(), bytes);
        remove_others(&folder, &without_rows).unwrap();
        assert!(!path.exists());
    }
}
