//! Moves the books between data folders, as one segment of raw rows: every key and its value.

use std::io::{self, Write};
use std::path::Path;

use bidtally_ledger::{MARK_KEY, Preview, Store};
use bidtally_plan::Config;
use bidtally_rollup::{SectionReader, SegmentWriter, read_index};
use bidtally_state::Error;
use bidtally_store::{Disk, FileReader, RealDisk};

use super::replay::OnDamage;
use super::{Settled, Start, load_manifest, settle, take_role};
use crate::ledger::{Inline, unreadable};

/// Stands where a rollup's id would. The books' values carry their own version.
const LABEL: u64 = u64::from_le_bytes(*b"bt-books");

/// Writes all of the books of a server that is stopped, and returns the number of records.
pub fn export(config: &Config, out: &mut dyn Write) -> Result<u64, Error> {
    let start = Start::new(config, std::sync::Arc::new(RealDisk), bidtally_store::random_seed());
    let books = start.folder.books();
    start.folder.disk.list(&books).map_err(Error::disk("find books in", &books))?;
    let (_lock, ledger) = open(&start)?;
    write(&**ledger.shard.store(), out)
        .map_err(|error| Error::Unusable(format!("cannot export the books: {error}")))
}

/// Reads an export into a data folder whose books are empty, whole or not at all.
pub fn import(config: &Config, file: &Path) -> Result<u64, Error> {
    let start = Start::new(config, std::sync::Arc::new(RealDisk), bidtally_store::random_seed());
    let failed = |error| Error::Unusable(format!("cannot import {}: {error}", file.display()));
    // Opening the data folder writes to it, so the file is judged first.
    let configured = &start.plan.ledger.as_ref().ok_or_else(no_ledger)?.terms.currency;
    let kept = preview(file).and_then(Preview::currency).map_err(failed)?;
    if kept != *configured {
        return Err(Error::ImportCurrency { kept, configured: configured.clone() });
    }

    let (_lock, mut ledger) = open(&start)?;
    let books = &mut ledger.shard.operator.books;
    if books.began().is_some()
        || !books.accounts(None, 1, start.now).map_err(unreadable)?.items.is_empty()
    {
        let folder = start.folder.root.display();
        return Err(Error::Unusable(format!(
            "{folder} already has accounts or ad events; import into a new data folder"
        )));
    }
    read(&**ledger.shard.store(), file).map_err(failed)
}

fn open(start: &Start) -> Result<(Box<dyn Send + Sync>, Inline), Error> {
    start.plan.ledger.as_ref().ok_or_else(no_ledger)?;
    let lock = start.folder.lock()?;
    let mut rng = fastrand::Rng::with_seed(start.seed);
    let mut manifest = load_manifest(start, &mut rng)?;
    take_role(start, &mut manifest)?;
    let Settled { window_store, ledger, .. } = settle(start, manifest, OnDamage::Stop, &mut rng)?;
    window_store.retire_lanes()?;
    window_store.remove_retired_lanes()?;
    Ok((lock, ledger.ok_or_else(no_ledger)?))
}

fn no_ledger() -> Error {
    Error::Unusable("the config has no `[ledger]`".into())
}

/// Reads to the end, so that damage anywhere shows.
fn preview(file: &Path) -> io::Result<Preview> {
    let (mut rows, mut preview) = (rows_of(file)?, Preview::default());
    while let Some((key, value)) = rows.next_row()? {
        preview.see(key, value)?;
    }
    Ok(preview)
}

fn write(store: &dyn Store, out: &mut dyn Write) -> io::Result<u64> {
    let mut segment = SegmentWriter::new(out);
    let mut rows = segment.section(LABEL, 0)?;
    store.scan(&[], &mut |key, value| rows.push(key, value))?;
    let records = rows.finish(0)?.rows;
    segment.finish().map(|_| records)
}

/// The mark stays that of this folder's own log.
fn read(store: &dyn Store, file: &Path) -> io::Result<u64> {
    let mut records = 0;
    store.commit(i64::MIN, &mut |put| {
        let mut rows = rows_of(file)?;
        while let Some((key, value)) = rows.next_row()? {
            records += 1;
            if key != MARK_KEY {
                put(key, value)?;
            }
        }
        Ok(())
    })?;
    Ok(records)
}

fn rows_of(path: &Path) -> io::Result<SectionReader<FileReader>> {
    let file = RealDisk.open(path)?;
    let index = read_index(file.size()?, |offset, buffer| file.read_at(offset, buffer).map(drop));
    let not_an_export = |cause: &dyn std::fmt::Display| {
        io::Error::other(format!("it is not a whole export of the books ({cause})"))
    };
    match index.map_err(|error| not_an_export(&error))?[..] {
        [section] if section.rollup == LABEL => {
            SectionReader::new(FileReader::new(file, section.offset..section.offset + section.len))
        }
        _ => Err(not_an_export(&"it holds totals")),
    }
}
