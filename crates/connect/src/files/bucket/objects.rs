//! A bucket as the place of a cluster's saved state.

use std::io::{self, Read, Write};

use bidtally_connector::Objects;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use object_store::{Error, ObjectStoreExt};

use super::{Bucket, Upload, if_found, was_put};

/// A larger object is read in ranges, since each request has a time limit.
const RANGE_BYTES: u64 = 8 << 20;

impl Objects for Bucket {
    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool, String> {
        let put = self.put_if(name, Bytes::copy_from_slice(bytes), &None);
        was_put(put).map_err(|error| self.failed("create", name, &error))
    }

    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<(), String> {
        let mut upload = Upload::new(self, name);
        let sent = io::copy(from, &mut upload).and_then(|_| upload.finish());
        sent.and_then(|()| upload.place(None)).map_err(|error| self.failed("write", name, &error))
    }

    fn download(&self, name: &str, to: &mut dyn Write) -> Result<bool, String> {
        self.copy_out(name, to).map_err(|error| self.failed("read", name, &error))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, String> {
        Bucket::list(self, folder).map_err(|error| self.failed("list", folder, &error))
    }

    fn remove(&self, names: &[String]) -> Result<(), String> {
        let Some(first) = names.first() else { return Ok(()) };
        self.remove_all(names).map_err(|error| self.failed("remove", first, &error))
    }
}

impl Bucket {
    /// Copies an object of any size, and says whether there is one.
    pub fn copy_out(&self, name: &str, to: &mut dyn Write) -> io::Result<bool> {
        let Some(found) = if_found(self.wait(self.store()?.get(&self.path(name)?)))? else {
            return Ok(false);
        };
        let (size, tag) = (found.meta.size, found.meta.e_tag.clone());
        if size <= RANGE_BYTES {
            to.write_all(&self.wait(found.bytes())?)?;
            return Ok(true);
        }
        drop(found);
        for start in (0..size).step_by(RANGE_BYTES as usize) {
            let range = start..size.min(start + RANGE_BYTES);
            to.write_all(&self.read_range(name, tag.as_deref(), range)?)?;
        }
        Ok(true)
    }

    /// Removes the objects in bulk, where the store can.
    fn remove_all(&self, names: &[String]) -> io::Result<()> {
        let paths: Vec<_> = names.iter().map(|name| self.path(name)).collect::<Result<_, _>>()?;
        let store = self.store()?;
        self.wait(async {
            let mut outcomes = store.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
    }

    fn failed(&self, verb: &str, name: &str, error: &io::Error) -> String {
        format!("cannot {verb} {}: {error}", self.url_of(name))
    }
}
