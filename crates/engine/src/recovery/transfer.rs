//! Moves the books between data folders, as one segment of raw rows: every key and its value.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use bidtally_ledger::{MARK_KEY, Preview, Store};
use bidtally_plan::{Config, Plan};
use bidtally_rollup::{SectionReader, SegmentWriter, read_index};
use bidtally_state::Error;
use bidtally_state::manifest::Manifest;
use bidtally_state::window_store::WindowStore;
use bidtally_store::{Disk, FileReader, RealDisk};

use super::replay::OnDamage;
use super::{Settled, Start, load_manifest, settle, take_role};
use crate::ledger::{Inline, unreadable};

/// Stands where a rollup's id would. The books' values carry their own version.
const LABEL: u64 = u64::from_le_bytes(*b"bt-books");

/// Writes all of the books of a server that is stopped, and returns the number of records. Unless
/// it `may_leave_joins`, it refuses while a join holds records that the ledger has yet to need.
pub fn export(config: &Config, may_leave_joins: bool, out: &mut dyn Write) -> Result<u64, Error> {
    let start = Start::new(config, Arc::new(RealDisk), bidtally_store::random_seed());
    let books = start.folder.books();
    start.folder.disk.list(&books).map_err(Error::disk("find books in", &books))?;
    let (_lock, ledger, window_store) = open(&start)?;
    if !may_leave_joins {
        window_store.inspect(|manifest| check_joins(&start.plan, manifest))?;
    }
    write(&**ledger.shard.store(), out)
        .map_err(|error| Error::Unusable(format!("cannot export the books: {error}")))
}

/// Reads an export into a data folder whose books are empty, whole or not at all.
pub fn import(config: &Config, file: &Path) -> Result<u64, Error> {
    let start = Start::new(config, Arc::new(RealDisk), bidtally_store::random_seed());
    let failed = |error| Error::Unusable(format!("cannot import {}: {error}", file.display()));
    // Opening the data folder writes to it, so the file is judged first.
    let configured = &start.plan.ledger.as_ref().ok_or_else(no_ledger)?.terms.currency;
    let kept = preview(file).and_then(Preview::currency).map_err(failed)?;
    if kept != *configured {
        return Err(Error::ImportCurrency { kept, configured: configured.clone() });
    }

    let (_lock, mut ledger, _) = open(&start)?;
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

fn check_joins(plan: &Plan, manifest: &Manifest) -> Result<(), Error> {
    let booked = plan.operators.iter().filter(|it| it.is_booked && it.join.is_some());
    for stored in booked.filter_map(|operator| manifest.keyed.operators.get(&operator.id)) {
        let keys: u64 = stored.runs.iter().map(|run| run.records).sum();
        let waiting = stored.waiting_records();
        if keys + waiting + manifest.queued_bytes() > 0 {
            return Err(Error::Unusable(format!(
                "the ledger books the join `{}`, which an export does not hold: its {keys} keys and \
                 the {waiting} records that wait in it would stay behind, and their notices would \
                 never be billed. Move the whole data folder instead, or add `--without-joins`",
                stored.name
            )));
        }
    }
    Ok(())
}

/// The first part keeps other processes out of the data folder.
type Opened = (Box<dyn Send + Sync>, Inline, Arc<WindowStore>);

fn open(start: &Start) -> Result<Opened, Error> {
    start.plan.ledger.as_ref().ok_or_else(no_ledger)?;
    let lock = start.folder.lock()?;
    let mut rng = fastrand::Rng::with_seed(start.seed);
    let mut manifest = load_manifest(start, &mut rng)?;
    take_role(start, &mut manifest)?;
    let Settled { window_store, ledger, .. } = settle(start, manifest, OnDamage::Stop, &mut rng)?;
    window_store.retire_lanes()?;
    window_store.remove_retired_lanes()?;
    Ok((lock, ledger.ok_or_else(no_ledger)?, window_store))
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
