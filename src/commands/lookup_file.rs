//! Reads a lookup's file, unless it is a MaxMind DB that the process still holds.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use bidtally_expr::{Database, LookupKind, LookupTable};
use bidtally_plan::LookupFile;

/// A file system's clock is coarse, so a file this young may change again and keep its times.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// Tells one state of one file from any other. Nobody can set back the time of the last change.
type Stamp = (u64, u64, u64, i64, i64);

/// The databases in memory. A reload that finds the same file shares the running server's copy.
static HELD: Mutex<Vec<(Stamp, Weak<Database>)>> = Mutex::new(Vec::new());

pub fn load(file: &LookupFile) -> Result<LookupTable, String> {
    let path = file.path.display();
    let unreadable = |error| format!("cannot read {path}: {error}");
    let opened = File::open(&file.path).map_err(unreadable)?;
    let before = opened.metadata().map_err(unreadable)?;
    let is_settled = is_settled(&before);
    let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    held.retain(|(_, database)| database.strong_count() > 0);
    let same = held.iter().find(|(known, _)| *known == stamp(&before));
    if let (Some(database), LookupKind::Mmdb) = (same.and_then(|it| it.1.upgrade()), file.kind()) {
        let table = file.empty_table().with_database(database);
        return table.map_err(|cause| format!("{path}: {cause}"));
    }
    // One byte more than is allowed shows that the file is too large.
    let len_max = file.bytes_max() as u64 + 1;
    let mut bytes = Vec::with_capacity(before.len().min(len_max) as usize);
    (&opened).take(len_max).read_to_end(&mut bytes).map_err(unreadable)?;
    let after = opened.metadata().map_err(unreadable)?;
    if before.is_file()
        && (after.len(), after.modified().ok()) != (before.len(), before.modified().ok())
    {
        return Err(format!("{path} changed while it was read; rename a whole file into place"));
    }
    let table = bidtally_decode::read_lookup(file, bytes)?;
    let database = table.database().filter(|_| is_settled);
    held.extend(database.map(|database| (stamp(&before), Arc::downgrade(database))));
    Ok(table)
}

fn stamp(file: &Metadata) -> Stamp {
    (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

fn is_settled(file: &Metadata) -> bool {
    let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(file.ctime().unsigned_abs());
    file.is_file() && changed.elapsed().is_ok_and(|age| age > SETTLING_TIME)
}
