//! Finds the files that the globs match, and keeps them open, so that a rename loses none.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::log::{Facts, FileId, Listing, Log, Nanos, Open, SECOND};
use crate::position::{Position, State};
use crate::tracker::FILES_MAX;

pub struct Folders {
    globs: Vec<String>,
    pub listing: Listing<File>,
    /// What the last look found wrong. Each is logged when it first shows.
    troubles: BTreeSet<String>,
}

impl Folders {
    pub fn new(globs: Vec<String>) -> Self {
        Self { globs, listing: Listing::default(), troubles: BTreeSet::new() }
    }

    /// Brings the listing up to date.
    pub fn look(&mut self) {
        let Self { globs, listing, .. } = self;
        let mut troubles = BTreeSet::new();
        (listing.shut, listing.is_partial) = (Vec::new(), false);
        listing.open.values_mut().for_each(|file| file.is_matched = false);
        for pattern in globs {
            let mut paths = glob::glob(pattern).into_iter().flatten().peekable();
            if paths.peek().is_none() {
                troubles.insert(format!("no file matches {pattern} yet"));
            }
            for path in paths {
                listing.is_partial |= path.is_err();
                let added = path.map_err(|error| error.to_string());
                troubles.extend(added.and_then(|path| add(listing, &path)).err());
            }
        }
        troubles.difference(&self.troubles).for_each(|trouble| tracing::warn!("{trouble}"));
        self.troubles = troubles;
    }

    /// Opens the files that were renamed, within the globs' folders, to names that no glob matches.
    pub fn recover<'a>(&mut self, positions: impl Iterator<Item = &'a Position>) {
        let positions = positions.filter(|each| !matches!(each.state, State::Truncated(_)));
        let by_inode: BTreeMap<_, _> = positions.map(|each| (each.inode, each)).collect();
        for path in self.globs.iter().flat_map(|pattern| neighbours(pattern)) {
            let Ok(metadata) = fs::metadata(&path) else { continue };
            let Some(position) = by_inode.get(&metadata.ino()) else { continue };
            // Under its old name, it is a file that the user has since left out of the globs.
            let is_wanted = metadata.is_file()
                && name_of(&path) != position.name
                && !self.listing.open.contains_key(&id_of(&metadata))
                && self.listing.open.len() < FILES_MAX;
            if is_wanted
                && let Ok((id, file)) = open(&path)
                && position.is_of(id, &file)
                && position.read.starts(&file.log).unwrap_or(false)
            {
                let name = position.name.clone();
                self.listing.open.insert(id, Open { name, is_matched: false, ..file });
            }
        }
    }
}

fn add(listing: &mut Listing<File>, path: &Path) -> Result<(), String> {
    let unreadable = |error: io::Error| match error.kind() {
        // It was renamed or deleted just now.
        io::ErrorKind::NotFound => Ok(()),
        _ => Err(format!("cannot read {}: {error}; it will be tried again", path.display())),
    };
    let metadata = match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => metadata,
        Ok(_) => return Ok(()),
        Err(error) => return unreadable(error),
    };
    if let Some(file) = listing.open.get_mut(&id_of(&metadata)) {
        // Of a file's links, the first names it.
        if !file.is_matched {
            (file.name, file.is_matched) = (name_of(path), true);
        }
        return Ok(());
    }
    let outcome = match listing.open.len() {
        FILES_MAX.. => Err(format!("more than {FILES_MAX} files match, so some must wait")),
        _ => open(path)
            .map(|(id, file)| _ = listing.open.entry(id).or_insert(file))
            .or_else(unreadable),
    };
    outcome.inspect_err(|_| listing.shut.push(metadata.ino()))
}

/// The path may name another file by now, so all is asked of the open one.
fn open(path: &Path) -> io::Result<(FileId, Open<File>)> {
    let log = File::open(path)?;
    let metadata = log.metadata()?;
    let born = metadata.created().ok().map(nanos).filter(|&born| born != 0);
    Ok((id_of(&metadata), Open { log, born, name: name_of(path), is_matched: true }))
}

/// All that lies in the folders where a glob looks.
fn neighbours(pattern: &str) -> impl Iterator<Item = PathBuf> {
    let all = Path::new(pattern).with_file_name("*");
    glob::glob(&all.to_string_lossy()).into_iter().flatten().flatten()
}

fn id_of(metadata: &Metadata) -> FileId {
    FileId { inode: metadata.ino(), device: metadata.dev() }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn nanos(time: SystemTime) -> Nanos {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

impl Log for File {
    fn facts(&self) -> io::Result<Facts> {
        let metadata = self.metadata()?;
        let join = |seconds: i64, nanos| seconds.saturating_mul(SECOND).saturating_add(nanos);
        Ok(Facts {
            len: metadata.len(),
            modified: join(metadata.mtime(), metadata.mtime_nsec()),
            changed: join(metadata.ctime(), metadata.ctime_nsec()),
            is_deleted: metadata.nlink() == 0,
        })
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let filled = bidtally_store::File::read_at(self, offset, &mut bytes)?;
        bytes.truncate(filled);
        Ok(bytes)
    }
}
