//! The files of a run, and how workers share them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use bidtally_decode::{BodyError, Chunk, Chunks, Origin};
use bidtally_expr::Nanos;
use bidtally_plan::Plan;
use bidtally_store::lock;

use crate::RunError;

/// A file of one stream's records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// An index into the plan's streams.
    pub stream: usize,
    /// `None` is standard input.
    pub path: Option<PathBuf>,
}

impl Input {
    /// Its name in messages, on one line.
    pub fn name(&self) -> String {
        let Some(path) = &self.path else { return "standard input".into() };
        let name = path.to_string_lossy();
        if name.contains(char::is_control) { name.escape_debug().collect() } else { name.into() }
    }

    /// Whether the ledger reads its stream.
    pub fn is_booked(&self, plan: &Plan) -> bool {
        plan.ledger.as_ref().is_some_and(|ledger| ledger.streams.contains(&self.stream))
    }

    /// Whether the ledger reads its stream, or a join of it.
    pub fn reaches_ledger(&self, plan: &Plan) -> bool {
        let mut booked = plan.ledger.iter().flat_map(|ledger| &ledger.streams);
        booked.any(|&stream| plan.root_of(stream) == self.stream)
    }

    /// Its length in bytes, or `None` if it is a pipe or the like. It fails if there is no file.
    pub fn size(&self) -> Result<Option<u64>, RunError> {
        let Some(path) = &self.path else { return Ok(None) };
        let metadata = fs::metadata(path).map_err(|error| self.error(error))?;
        if metadata.is_dir() {
            return Err(self.error(io::Error::other("it is a folder; name the files in it")));
        }
        Ok(metadata.is_file().then_some(metadata.len()))
    }

    /// Starts reading. Every byte that is read is added to `bytes_read`.
    pub fn open<'a>(&self, plan: &Plan, bytes_read: &'a AtomicU64) -> Result<Chunks<'a>, RunError> {
        let file: Box<dyn Read + Send> = match &self.path {
            Some(path) => Box::new(File::open(path).map_err(|error| self.error(error))?),
            None => Box::new(io::stdin()),
        };
        let stream = &plan.streams[self.stream];
        Chunks::open(stream, &plan.limits, Metered { file, bytes_read }, Chunks::BYTES)
            .map_err(|error| self.error(error))
    }

    /// Where its records come from. Files are often old, so no record is too late.
    pub fn origin(&self, arrival: Nanos) -> Origin<'_> {
        let file = self.path.as_ref().and_then(|path| path.file_name()?.to_str());
        Origin { arrival, file, any_age: true, ledger_began: None }
    }

    /// Names this input in an error from reading it.
    pub fn error(&self, cause: impl Into<BodyError>) -> RunError {
        RunError::Input { name: self.name(), cause: cause.into() }
    }
}

struct Metered<'a> {
    file: Box<dyn Read + Send>,
    bytes_read: &'a AtomicU64,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.bytes_read.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

/// Gives each worker a file of its own while there are any, so that they inflate side by side,
/// and then a share in one that is still being read.
pub(super) struct Queue<'a> {
    plan: &'a Plan,
    inputs: &'a [Input],
    bytes_read: &'a AtomicU64,
    is_stopped: AtomicBool,
    started: Mutex<Started<'a>>,
}

struct Started<'a> {
    count: usize,
    unfinished: Vec<Weak<Shared<'a>>>,
}

/// An input that workers take chunks of in turn.
pub(super) struct Shared<'a> {
    /// Its place among the inputs.
    pub number: usize,
    pub input: &'a Input,
    /// Opened by whoever first wants a chunk.
    chunks: Mutex<Option<Chunks<'a>>>,
    is_finished: AtomicBool,
}

impl<'a> Shared<'a> {
    fn new(number: usize, input: &'a Input) -> Self {
        Self { number, input, chunks: Mutex::default(), is_finished: AtomicBool::default() }
    }
}

impl<'a> Queue<'a> {
    pub fn new(plan: &'a Plan, inputs: &'a [Input], bytes_read: &'a AtomicU64) -> Self {
        let started = Mutex::new(Started { count: 0, unfinished: Vec::new() });
        Self { plan, inputs, bytes_read, is_stopped: AtomicBool::new(false), started }
    }

    /// Ends the run early: no more work is given out.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    /// The ledger's inputs, in order. They are for one worker alone.
    pub fn booked_inputs(&self) -> impl Iterator<Item = Shared<'a>> {
        let booked = self.inputs.iter().enumerate().filter(|(_, input)| input.is_booked(self.plan));
        booked.map(|(number, input)| Shared::new(number, input))
    }

    /// Any other input to work on, or `None` when all have been read.
    pub fn next_input(&self) -> Option<Arc<Shared<'a>>> {
        if self.is_stopped() {
            return None;
        }
        let mut started = lock(&self.started);
        let is_unfinished = |shared: Arc<Shared>| !shared.is_finished.load(Relaxed);
        started.unfinished.retain(|shared| shared.upgrade().is_some_and(is_unfinished));
        let mut unstarted = self.inputs.iter().enumerate().skip(started.count);
        let Some((number, input)) = unstarted.find(|(_, input)| !input.is_booked(self.plan)) else {
            let unfinished = started.unfinished.iter().filter_map(Weak::upgrade);
            return unfinished.min_by_key(Arc::strong_count);
        };
        let shared = Arc::new(Shared::new(number, input));
        started.count = number + 1;
        started.unfinished.push(Arc::downgrade(&shared));
        Some(shared)
    }

    /// Fills `chunk` with the input's next records, or returns `false` if there are none.
    pub fn next_chunk(&self, shared: &Shared<'a>, chunk: &mut Chunk) -> Result<bool, RunError> {
        let mut chunks = lock(&shared.chunks);
        if shared.is_finished.load(Relaxed) || self.is_stopped() {
            return Ok(false);
        }
        let mut fill = || {
            let chunks = match &mut *chunks {
                Some(chunks) => chunks,
                unopened => unopened.insert(shared.input.open(self.plan, self.bytes_read)?),
            };
            chunks.next(chunk).map_err(|error| shared.input.error(error))
        };
        let filled = fill();
        shared.is_finished.store(!matches!(filled, Ok(true)), Relaxed);
        filled
    }
}
