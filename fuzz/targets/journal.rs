//! Reading any journal ends, past any damage, and gives positions that only rise.
//!
//! The input is a list of steps that write a lane's files, so that checksums can be good.
#![no_main]

use std::path::Path;
use std::sync::Arc;

use bidtally_store::journal::{Error, LaneReader};
use bidtally_store::{Disk, SimDisk};

const LANE: u64 = 1;
const SALT: [u8; 8] = *b"saltsalt";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [from, steps @ ..] = data else { return };
    let (disk, folder) = (Arc::new(SimDisk::new(1)), Path::new("journal"));
    disk.create_folder(folder).expect("the disk is sound");
    for (start, bytes) in files(steps) {
        let file = disk.create(&folder.join(format!("{LANE:016x}-{start:016x}.log")));
        file.and_then(|file| file.write_at(0, &bytes)).expect("the disk is sound");
    }

    let mut last = u64::from(*from);
    let mut reader = LaneReader::open(disk, folder, LANE, last).expect("the disk is sound");
    for _ in 0..10 * data.len() + 10 {
        match reader.next_entry() {
            Ok(Some((_, end))) => assert!(std::mem::replace(&mut last, end) < end),
            Err(Error::Damaged { .. }) => drop(reader.skip_damage().expect("the disk is sound")),
            Ok(None) | Err(_) => return,
        }
    }
    panic!("the reader does not end");
});

/// Each step is a kind, a length and that many bytes.
fn files(mut steps: &[u8]) -> Vec<(u64, Vec<u8>)> {
    let mut files = vec![(0_u64, file_header(0))];
    while let [kind, len, rest @ ..] = steps {
        let bytes;
        (bytes, steps) = rest.split_at(usize::from(*len).min(rest.len()));
        let number = bytes.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
        let (start, file) = files.last_mut().expect("there is a first file");
        let position = start.wrapping_add(file.len() as u64).wrapping_sub(40);
        let entry = [&(bytes.len() as u64).to_le_bytes(), bytes].concat();
        match kind % 6 {
            0 => file.extend(batch(position, entry.len() as u64, &entry)),
            1 => file.extend(batch(position, bytes.len() as u64, bytes)),
            2 => file.extend(batch(position, number.unwrap_or(0), &entry)),
            3 => file.extend(bytes),
            4 => file.truncate(file.len().saturating_sub(bytes.len())),
            _ => {
                let start = number.unwrap_or(position);
                files.push((start, file_header(start)));
            }
        }
    }
    files
}

fn file_header(start: u64) -> Vec<u8> {
    checked(&[b"bidtjrnl", &1_u32.to_le_bytes(), &LANE.to_le_bytes(), &start.to_le_bytes(), &SALT])
}

fn batch(position: u64, len: u64, body: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(body).to_le_bytes();
    [&checked(&[&SALT, &position.to_le_bytes(), &len.to_le_bytes(), &checksum]), body].concat()
}

fn checked(fields: &[&[u8]]) -> Vec<u8> {
    let fields = fields.concat();
    [&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat()
}
