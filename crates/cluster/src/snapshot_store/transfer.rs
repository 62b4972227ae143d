//! Moves files to and from the store, several at a time, and checks what comes back.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use bidtally_store::{Disk, File, FileReader, FileWriter, lock};
use xxhash_rust::xxh3::Xxh3;

use super::SnapshotError;
use super::format::{FileId, StoredFile};
use super::snapshot_objects::{SnapshotObjects, unusable};

const BUFFER_BYTES: usize = 256 << 10;

/// The outcome of each job. After a failure no more are begun, and those have `None`.
pub(super) fn each<Job: Sync, Done: Send>(
    jobs: &[Job],
    threads: usize,
    work: impl Fn(&Job) -> Result<Done, SnapshotError> + Sync,
) -> Vec<Option<Result<Done, SnapshotError>>> {
    let next = AtomicUsize::new(0);
    let outcomes = Mutex::new(jobs.iter().map(|_| None).collect::<Vec<_>>());
    let run = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(index) else { return };
            let outcome = work(job);
            if outcome.is_err() {
                next.store(jobs.len(), Ordering::Relaxed);
            }
            lock(&outcomes)[index] = Some(outcome);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.min(jobs.len()) {
            // If a thread cannot start, the others do its share.
            let _ = thread::Builder::new().name("transfer".into()).spawn_scoped(scope, run);
        }
        run();
    });
    std::mem::take(&mut *lock(&outcomes))
}

pub(super) fn upload(
    objects: &SnapshotObjects,
    id: FileId,
    file: &Arc<dyn File>,
) -> Result<StoredFile, SnapshotError> {
    let unreadable = |error| SnapshotError::Failed(format!("cannot read a file to save: {error}"));
    let len = file.size().map_err(unreadable)?;
    let reader = Summed::new(FileReader::new(file.clone(), 0..len));
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
    objects.upload(id, &mut reader)?;
    Ok(StoredFile { id, len, sum: reader.get_ref().sum.digest() })
}

pub(super) fn download(
    objects: &SnapshotObjects,
    stored: &StoredFile,
    disk: &dyn Disk,
    path: &Path,
) -> Result<(), SnapshotError> {
    let file = disk.create(path).map_err(failed("create", path))?;
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, Summed::new(FileWriter::new(file)));
    let name = objects.file_name(stored.id);
    if !objects.download(stored.id, &mut writer)? {
        return Err(unusable(&name, "is missing"));
    }
    writer.flush().map_err(failed("write", path))?;
    let Summed { stream, sum } = writer.get_ref();
    match (stream.written(), sum.digest()) == (stored.len, stored.sum) {
        true => Ok(()),
        false => Err(unusable(&name, "is damaged")),
    }
}

pub(super) fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> SnapshotError {
    move |error| SnapshotError::Failed(format!("cannot {verb} {}: {error}", path.display()))
}

/// Hashes what passes through.
struct Summed<Stream> {
    stream: Stream,
    sum: Xxh3,
}

impl<Stream> Summed<Stream> {
    fn new(stream: Stream) -> Self {
        Self { stream, sum: Xxh3::new() }
    }
}

impl Read for Summed<FileReader> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.sum.update(&buffer[..count]);
        Ok(count)
    }
}

impl Write for Summed<FileWriter> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.stream.write(bytes)?;
        self.sum.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
