//! An object that is written as a stream, and that nobody sees until it is placed.

use std::collections::VecDeque;
use std::io::{self, Write};

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::task::JoinHandle;

use super::{Bucket, Seen, runtime};

/// S3 takes no less than 5 MiB, and R2 wants all parts but the last to be of one size.
const PART_BYTES: usize = 8 << 20;
const PARTS_MAX: usize = 10_000;
const PARTS_IN_FLIGHT_MAX: usize = 2;

/// It holds three parts at most. Dropping it before it is placed aborts it.
pub(in crate::files) struct Upload<'a> {
    bucket: &'a Bucket,
    name: &'a str,
    buffer: Vec<u8>,
    /// The whole object, once it is known to fit in one part.
    whole: Bytes,
    multipart: Option<Box<dyn MultipartUpload>>,
    parts: usize,
    in_flight: VecDeque<JoinHandle<object_store::Result<()>>>,
    is_placed: bool,
    /// Its ETag, once it is placed.
    pub tag: Option<String>,
}

impl<'a> Upload<'a> {
    pub fn new(bucket: &'a Bucket, name: &'a str) -> Self {
        let (buffer, whole, multipart, parts, in_flight, is_placed) = Default::default();
        Self { bucket, name, buffer, whole, multipart, parts, in_flight, is_placed, tag: None }
    }

    /// Sends all that can be sent before the object gets its name.
    pub fn finish(&mut self) -> io::Result<()> {
        if self.multipart.is_none() {
            self.whole = std::mem::take(&mut self.buffer).into();
            return Ok(());
        }
        self.send_part()?;
        self.wait_for_parts(0)
    }

    /// Gives a finished object its name. Only one of a single part can depend on what was `seen`.
    pub fn place(&mut self, seen: Option<&Seen>) -> io::Result<()> {
        self.tag = match (&mut self.multipart, seen) {
            _ if self.is_placed => return Ok(()),
            (Some(multipart), _) => self.bucket.wait(multipart.complete())?.e_tag,
            (None, Some(seen)) => self.bucket.put_if(self.name, self.whole.clone(), seen)?,
            (None, None) => self.bucket.put(self.name, self.whole.clone())?,
        };
        self.is_placed = true;
        Ok(())
    }

    fn send_part(&mut self) -> io::Result<()> {
        if self.parts == PARTS_MAX {
            return Err(io::Error::other("an object may have at most 10,000 parts of 8 MiB"));
        }
        self.wait_for_parts(PARTS_IN_FLIGHT_MAX - 1)?;
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            unstarted => {
                let (store, path) = (self.bucket.store()?, self.bucket.path(self.name)?);
                unstarted.insert(self.bucket.wait(store.put_multipart(&path))?)
            }
        };
        let part = multipart.put_part(std::mem::take(&mut self.buffer).into());
        self.in_flight.push_back(runtime()?.spawn(part));
        self.parts += 1;
        Ok(())
    }

    fn wait_for_parts(&mut self, left: usize) -> io::Result<()> {
        while self.in_flight.len() > left
            && let Some(part) = self.in_flight.pop_front()
        {
            self.bucket.wait(async { part.await? })?;
        }
        Ok(())
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PART_BYTES {
            self.send_part()?;
        }
        let taken = bytes.len().min(PART_BYTES - self.buffer.len());
        if self.buffer.len() + taken > PART_BYTES / 8 {
            self.buffer.reserve_exact(PART_BYTES - self.buffer.len());
        }
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        let Some(mut multipart) = self.multipart.take().filter(|_| !self.is_placed) else { return };
        // S3 may keep a part that arrives after the abort.
        while self.wait_for_parts(0).is_err() {}
        if let Err(error) = self.bucket.wait(multipart.abort()) {
            let url = self.bucket.url_of(self.name);
            tracing::warn!("cannot abort the upload of {url}, so its parts remain: {error}");
        }
    }
}
