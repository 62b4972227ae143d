//! Reads one object from its position on, in deliveries that each move that position.

use std::io::{self, Read};
use std::sync::Mutex;
use std::time::Duration;

use bidtally_connector::{Delivery, Inlet, SourceError};
use bidtally_decode::{BodyError, Chunk, Chunks};
use bidtally_store::lock;
use xxhash_rust::xxh3::Xxh3Default;

use super::objects::{Object, Objects, changed};
use super::position::Position;
use super::settings::{Settings, last_part};

/// Limits on the deliveries that share one fsync.
const OUTBOX_BYTES_MAX: usize = 1 << 20;
const OUTBOX_DELIVERIES_MAX: usize = 256;

/// Why an object was not read to its end.
pub(super) enum Fault {
    /// Reading it again may work.
    Io(io::Error),
    /// Reading it again is no use until it changes.
    Content(String),
    Engine(SourceError),
}

impl From<SourceError> for Fault {
    fn from(error: SourceError) -> Self {
        Self::Engine(error)
    }
}

/// Deliveries on their way to the engine.
pub(super) struct Outbox<'a> {
    pub inlet: &'a mut dyn Inlet,
    deliveries: Vec<Delivery>,
    bytes: usize,
}

impl<'a> Outbox<'a> {
    pub fn new(inlet: &'a mut dyn Inlet) -> Self {
        Self { inlet, deliveries: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, delivery: Delivery, bytes: usize) -> Result<(), SourceError> {
        self.deliveries.push(delivery);
        self.bytes += bytes;
        let is_full =
            self.bytes >= OUTBOX_BYTES_MAX || self.deliveries.len() >= OUTBOX_DELIVERIES_MAX;
        if is_full { self.send() } else { Ok(()) }
    }

    pub fn send(&mut self) -> Result<(), SourceError> {
        self.bytes = 0;
        match std::mem::take(&mut self.deliveries) {
            none if none.is_empty() => Ok(()),
            deliveries => self.inlet.deliver(deliveries),
        }
    }

    pub fn heed_stop(&self) -> Result<(), SourceError> {
        self.inlet.pause(Duration::ZERO)
    }
}

pub(super) struct Reading<'a> {
    pub settings: &'a Settings,
    pub objects: &'a Objects,
    pub name: &'a str,
    pub object: &'a Object,
}

impl Reading<'_> {
    pub fn read(&self, known: Option<&Position>, outbox: &mut Outbox) -> Result<(), Fault> {
        let from = self.start(known, outbox)?;
        let fetched = Mutex::default();
        let file = self.objects.open(self.name, self.object).map_err(Fault::Io)?;
        let file = Tracked { file, size: self.object.size, fetched: &fetched };
        // A decompressor cannot tell a failed read from damage.
        let fault = |error: BodyError| match lock(&fetched).failure.take() {
            Some(failure) => Fault::Io(failure),
            None => Fault::Content(error.to_string()),
        };
        let Settings { stream, limits, .. } = self.settings;
        let mut chunks = Chunks::open(stream, limits, file, Chunks::BYTES).map_err(fault)?;
        let mut chunk = Chunk::default();
        loop {
            outbox.heed_stop()?;
            let done = !chunks.next(&mut chunk).map_err(fault)?;
            if !done && chunks.offset() <= from {
                continue;
            }
            let (mut delivery, mut bytes) = (Delivery::new(self.settings.stream_index), 0);
            if !done {
                let body = chunks.body(&chunk, from);
                bytes = body.len();
                delivery.push(&body);
                delivery.set_file(last_part(self.name));
            }
            let position = self.position(chunks.offset(), &lock(&fetched), done);
            delivery.set_position(self.name, position.to_text());
            outbox.push(delivery, bytes)?;
            if done {
                return Ok(());
            }
        }
    }

    fn position(&self, offset: u64, fetched: &Fetched, done: bool) -> Position {
        let (version, home) = (self.object.version(), self.object.home);
        let (fetched, hash) = (fetched.bytes, fetched.hasher.digest());
        Position { offset, fetched, hash, version, done, home, gone: None }
    }

    /// The offset before which every record has been counted.
    fn start(&self, known: Option<&Position>, outbox: &Outbox) -> Result<u64, Fault> {
        let Some(known) = known.filter(|known| known.offset > 0) else { return Ok(0) };
        if known.version == self.object.version() || self.starts_as_before(known, outbox)? {
            return Ok(known.offset);
        }
        if known.gone.is_some() || self.settings.reads_overwritten {
            return Ok(0);
        }
        Err(Fault::Content(
            "it was overwritten after its records were counted; \
             to count the new content too, give it another name"
                .into(),
        ))
    }

    fn starts_as_before(&self, known: &Position, outbox: &Outbox) -> Result<bool, Fault> {
        if self.object.size < known.fetched {
            return Ok(false);
        }
        let fetched = Mutex::default();
        let file = self.objects.open(self.name, self.object).map_err(Fault::Io)?;
        let mut file =
            Tracked { file, size: self.object.size, fetched: &fetched }.take(known.fetched);
        let mut buffer = vec![0; Chunks::BYTES];
        while file.read(&mut buffer).map_err(Fault::Io)? > 0 {
            outbox.heed_stop()?;
        }
        Ok(lock(&fetched).hasher.digest() == known.hash)
    }
}

/// What has come of an object's own bytes so far.
#[derive(Default)]
struct Fetched {
    bytes: u64,
    hasher: Xxh3Default,
    failure: Option<io::Error>,
}

struct Tracked<'a, R> {
    file: R,
    size: u64,
    fetched: &'a Mutex<Fetched>,
}

impl<R: Read> Read for Tracked<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut fetched = lock(self.fetched);
        let failure = loop {
            match self.file.read(out) {
                // It has been truncated, and its last record here may be half of one.
                Ok(0) if !out.is_empty() && fetched.bytes < self.size => {
                    break changed();
                }
                Ok(len) => {
                    fetched.bytes += len as u64;
                    fetched.hasher.update(&out[..len]);
                    return Ok(len);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => break error,
            }
        };
        let copy = io::Error::new(failure.kind(), failure.to_string());
        fetched.failure = Some(failure);
        Err(copy)
    }
}
