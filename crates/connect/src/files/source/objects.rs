//! Lists and opens the objects of a folder or a bucket.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::{Buf, Bytes};

use super::position::Home;
use super::settings::is_hidden;
use crate::files::Location;
use crate::files::bucket::Bucket;

/// Each has a position in memory and in the catalog.
const OBJECTS_MAX: usize = 1_000_000;
/// One request's worth. No request stays open while the engine makes the source wait.
const RANGE_BYTES: u64 = 8 << 20;

pub(super) enum Objects {
    Folder(PathBuf),
    Bucket(Bucket),
}

pub(super) struct Object {
    pub size: u64,
    pub modified: SystemTime,
    /// A bucket's ETag.
    tag: Option<String>,
    pub home: Option<Home>,
}

impl Object {
    /// It changes whenever the content does, and may change when it does not.
    pub fn version(&self) -> String {
        let time = self.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mark = self.tag.as_ref().map(|tag| tag.trim_matches('"').to_owned());
        format!("{} {}", self.size, mark.unwrap_or_else(|| time.as_nanos().to_string()))
    }

    fn of_file(file: &Metadata, home: Option<Home>) -> io::Result<Self> {
        Ok(Self { size: file.len(), modified: file.modified()?, tag: None, home })
    }
}

#[derive(Default)]
pub(super) struct Listing {
    /// By their paths from the source's folder.
    pub objects: BTreeMap<String, Object>,
    /// What could not be looked at, and why.
    pub gaps: Vec<String>,
}

impl Objects {
    pub fn new(location: Location) -> Self {
        match location {
            Location::Folder(root) => Self::Folder(root),
            Location::Bucket(address) => Self::Bucket(Bucket::new(address)),
        }
    }

    pub fn show(&self, name: &str) -> String {
        match self {
            Self::Folder(root) => root.join(name).to_string_lossy().trim_end_matches('/').into(),
            Self::Bucket(bucket) => bucket.url_of(name),
        }
    }

    /// Starts a listing, and no more.
    pub fn reach(&self) -> io::Result<()> {
        match self {
            Self::Folder(root) => fs::read_dir(root).map(drop),
            Self::Bucket(bucket) => bucket.walk(|_, _| false),
        }
    }

    /// Lists the objects that `keeps` takes. It is cut short once `goes_on` says `false`.
    pub fn list(
        &self,
        keeps: &dyn Fn(&str) -> bool,
        goes_on: &dyn Fn() -> bool,
    ) -> io::Result<Listing> {
        let mut listing = Listing::default();
        let goes_on = |listing: &Listing| listing.objects.len() <= OBJECTS_MAX && goes_on();
        match self {
            Self::Folder(root) => {
                let root_inode = fs::metadata(root)?.ino();
                let mut walk = Walk { root, root_inode, keeps, folders: vec![String::new()] };
                while let Some(folder) = walk.folders.pop().filter(|_| goes_on(&listing)) {
                    match walk.visit(&folder, &mut listing) {
                        Err(error) if folder.is_empty() => return Err(error),
                        Err(error) => listing.note_gap(&root.join(folder), &error),
                        Ok(()) => {}
                    }
                }
            }
            Self::Bucket(bucket) => bucket.walk(|name, found| {
                if !name.is_empty() && keeps(name) {
                    let (modified, tag) = (found.last_modified.into(), found.e_tag.clone());
                    let object = Object { size: found.size, modified, tag, home: None };
                    listing.objects.insert(name.into(), object);
                }
                goes_on(&listing)
            })?,
        }
        if listing.objects.len() > OBJECTS_MAX {
            return Err(io::Error::other("it has over a million objects; move old ones away"));
        }
        Ok(listing)
    }

    /// Reads the object as it was listed. If it has changed or gone since, this or a read fails
    /// in a way that [`has_changed`] tells.
    pub fn open<'a>(
        &'a self,
        name: &'a str,
        object: &'a Object,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        match self {
            Self::Folder(root) => {
                let file = fs::File::open(root.join(name))?;
                if Object::of_file(&file.metadata()?, None)?.version() != object.version() {
                    return Err(changed());
                }
                Ok(Box::new(file.take(object.size)))
            }
            Self::Bucket(bucket) => {
                Ok(Box::new(Ranges { bucket, name, object, fetched: 0, ready: Bytes::new() }))
            }
        }
    }

    /// Whether the place where a missing object was is still on the file system that held it.
    pub fn is_mounted(&self, name: &str, home: Option<Home>) -> bool {
        let (Self::Folder(root), Some(home)) = (self, home) else { return true };
        let path = root.join(name);
        // A link that is still there may lead to a file system that is not.
        if path.symlink_metadata().is_ok() {
            return false;
        }
        let folder = path.ancestors().skip(1).find_map(|folder| fs::metadata(folder).ok());
        folder
            .zip(fs::metadata(root).ok())
            .is_some_and(|(folder, root)| Home(folder.dev(), root.ino()) == home)
    }
}

pub(super) fn changed() -> io::Error {
    io::Error::new(ErrorKind::AlreadyExists, "it is not as it was listed")
}

/// Whether a failure means only that the listing is out of date.
pub(super) fn has_changed(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists)
}

impl Listing {
    fn note_gap(&mut self, path: &Path, error: &io::Error) {
        if error.kind() != ErrorKind::NotFound && self.gaps.len() < OBJECTS_MAX {
            self.gaps.push(format!("cannot read {}: {error}", path.display()));
        }
    }
}

struct Walk<'a> {
    root: &'a Path,
    root_inode: u64,
    keeps: &'a dyn Fn(&str) -> bool,
    /// Those still to visit. Each but the root ends in a slash.
    folders: Vec<String>,
}

impl Walk<'_> {
    /// It follows links to files, but not to folders, which could loop.
    fn visit(&mut self, folder: &str, listing: &mut Listing) -> io::Result<()> {
        let path = self.root.join(folder);
        let home = Some(Home(fs::metadata(&path)?.dev(), self.root_inode));
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let part = entry.file_name();
            let name = format!("{folder}{}", part.display());
            if is_hidden(&name[folder.len()..]) || listing.objects.len() > OBJECTS_MAX {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && part.to_str().is_some() {
                self.folders.push(name + "/");
            } else if (self.keeps)(&name) || part.to_str().is_none() && entry.path().is_dir() {
                let is_named = part.to_str().ok_or(io::Error::other("its name is not UTF-8"));
                match is_named.and_then(|_| fs::metadata(entry.path())) {
                    Ok(file) if file.is_file() => {
                        listing.objects.insert(name, Object::of_file(&file, home)?);
                    }
                    Ok(_) => {}
                    Err(error) => listing.note_gap(&entry.path(), &error),
                }
            }
        }
        Ok(())
    }
}

struct Ranges<'a> {
    bucket: &'a Bucket,
    name: &'a str,
    object: &'a Object,
    fetched: u64,
    ready: Bytes,
}

impl Read for Ranges<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty() && self.fetched < self.object.size {
            let range = self.fetched..self.object.size.min(self.fetched + RANGE_BYTES);
            self.ready = self.bucket.read_range(self.name, self.object.tag.as_deref(), range)?;
            self.fetched += self.ready.len() as u64;
        }
        let len = out.len().min(self.ready.len());
        self.ready.copy_to_slice(&mut out[..len]);
        Ok(len)
    }
}
