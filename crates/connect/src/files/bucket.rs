//! A blocking client for a prefix in a bucket. Names are from that prefix.
//!
//! `object_store` gives each request 5 s to connect and 30 s in all.

mod address;
mod errors;
mod federation;
mod google;
mod logins;
mod objects;
mod options;
mod upload;

use std::io;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::runtime::{Builder, Runtime};

use super::if_found;

pub(super) use address::{Address, Cloud};
#[cfg(feature = "kafka")]
pub(crate) use options::aws_credentials;
pub(super) use upload::Upload;

/// Uploads go on here while their sink encodes the next part.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name("bucket").enable_all().build()
});

/// The state of an object that a write depends on. `None` means that there is no object.
pub(super) type Seen = Option<UpdateVersion>;

pub(super) struct Bucket {
    pub address: Address,
    /// Made at first use, since that reads the environment and files.
    store: OnceLock<Arc<dyn ObjectStore>>,
}

impl Bucket {
    pub fn new(address: Address) -> Self {
        // Its threads would inherit the low priority of a sink that started them.
        LazyLock::force(&RUNTIME);
        Self { address, store: OnceLock::new() }
    }

    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.address.url()).trim_end_matches('/').to_owned()
    }

    /// The first bytes of an object, if there is one.
    pub fn read(&self, name: &str, bytes_max: usize) -> io::Result<Option<(Vec<u8>, Seen)>> {
        let (store, path) = (self.store()?, self.path(name)?);
        if_found(self.wait(async {
            let found = store.get(&path).await?;
            let (seen, mut bytes) = (seen(&found.meta), Vec::new());
            let mut pieces = found.into_stream();
            while bytes.len() < bytes_max
                && let Some(piece) = pieces.try_next().await?
            {
                bytes.extend_from_slice(&piece);
            }
            Ok((bytes, seen))
        }))
    }

    /// Part of an object, if it still has the tag that it was listed with.
    pub fn read_range(&self, name: &str, tag: Option<&str>, at: Range<u64>) -> io::Result<Bytes> {
        let (store, path) = (self.store()?, self.path(name)?);
        let (if_match, range) = (tag.map(str::to_owned), Some(at.into()));
        let options = GetOptions { if_match, range, ..GetOptions::default() };
        self.wait(async { store.get_opts(&path, options).await?.bytes().await })
    }

    pub fn look(&self, name: &str) -> io::Result<Seen> {
        let found = if_found(self.wait(self.store()?.head(&self.path(name)?)))?;
        Ok(found.as_ref().and_then(seen))
    }

    /// Hands over every object below the prefix, until `visit` says `false`.
    pub fn walk(&self, mut visit: impl FnMut(&str, &ObjectMeta) -> bool) -> io::Result<()> {
        let prefix = &self.address.prefix;
        let store = self.store()?;
        self.wait(async {
            let mut objects = store.list(Some(prefix));
            while let Some(object) = objects.try_next().await? {
                let name = object.location.as_ref().strip_prefix(prefix.as_ref());
                if !visit(name.unwrap_or_default().trim_start_matches('/'), &object) {
                    break;
                }
            }
            Ok(())
        })
    }

    /// The sorted names of the objects right below a folder.
    pub fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let listed = self.wait(self.store()?.list_with_delimiter(Some(&self.path(folder)?)))?;
        let names = listed.objects.iter().filter_map(|object| object.location.filename());
        let mut names: Vec<_> = names.map(str::to_owned).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// The names of the folders right below a folder.
    pub fn list_folders(&self, folder: &str) -> io::Result<Vec<String>> {
        let listed = self.wait(self.store()?.list_with_delimiter(Some(&self.path(folder)?)))?;
        Ok(listed.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    /// Writes an object, and gives its ETag.
    pub fn put(&self, name: &str, bytes: Bytes) -> io::Result<Option<String>> {
        Ok(self.wait(self.store()?.put(&self.path(name)?, bytes.into()))?.e_tag)
    }

    /// Like [`Self::put`], but fails with [`io::ErrorKind::AlreadyExists`] if the object is no
    /// longer as it was seen.
    pub fn put_if(&self, name: &str, bytes: Bytes, seen: &Seen) -> io::Result<Option<String>> {
        if !self.address.options.has_conditional_puts() {
            return self.put(name, bytes);
        }
        let mode = seen.clone().map_or(PutMode::Create, PutMode::Update);
        Ok(self.wait(self.store()?.put_opts(&self.path(name)?, bytes.into(), mode.into()))?.e_tag)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        if_found(self.wait(self.store()?.delete(&self.path(name)?))).map(drop)
    }

    fn path(&self, name: &str) -> io::Result<Path> {
        Path::parse(format!("{}/{name}", self.address.prefix)).map_err(io::Error::other)
    }

    fn store(&self) -> io::Result<&Arc<dyn ObjectStore>> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let store = options::client(&self.address).map_err(io::Error::other)?;
        Ok(self.store.get_or_init(|| store))
    }

    fn wait<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        runtime()?.block_on(call).map_err(|error| errors::explain(&self.address, &error))
    }
}

fn runtime() -> io::Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))
}

fn seen(object: &ObjectMeta) -> Seen {
    Some(UpdateVersion { e_tag: object.e_tag.clone(), version: object.version.clone() })
}

/// Says whether a conditional put went in. An unmet condition is no failure.
pub(super) fn was_put<T>(outcome: io::Result<T>) -> io::Result<bool> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        outcome => outcome.map(|_| true),
    }
}
