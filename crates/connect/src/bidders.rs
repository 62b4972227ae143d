//! The sink that bidders read, over any server that can guard a write by revision.

mod device;
mod mirror;
pub mod record;
pub mod settings;
pub mod shards;

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use bidtally_connector::{
    BookRows, DeviceRow, EventBatch, Part, Revision, Sink, SinkError, Target,
};
use bidtally_rollup::Totals;
use bidtally_store::lock;

use self::mirror::Mirror;
use self::record::{Key, Record};

/// The most records in one call to a server.
pub const CALL_ROWS_MAX: usize = 256;
const INSPECT_EVERY: Duration = Duration::from_secs(1);

/// A call may fail whole, or for some of its rows. They keep their order.
pub type Answers<T> = Result<Vec<Result<T, String>>, String>;

/// Replaces one whole record, in one step.
pub struct Put<'a> {
    pub key: &'a Key,
    pub record: &'a Record,
    /// The server refuses it if the stored revision is higher than this.
    pub over_revision_max: i64,
    /// At least a millisecond. `None` keeps it for ever.
    pub ttl: Option<Duration>,
}

/// A server. It connects when it needs to, and its errors name their cause.
pub trait Store: Send + 'static {
    /// See [`Sink::connect`].
    fn check(&mut self) -> Result<(), String>;

    /// Reads records, less their `fields`.
    fn get(&mut self, keys: &[&Key]) -> Answers<Option<Record>>;

    /// Says of each whether the guard let it in.
    fn put(&mut self, puts: &[Put]) -> Answers<bool>;

    /// Stores every row.
    fn put_events(&mut self, _batch: &EventBatch) -> Result<(), String> {
        Err("it takes no events".into())
    }
}

pub struct BidderSink {
    mirror: Arc<Mutex<Mirror>>,
    is_watched: bool,
}

impl BidderSink {
    pub fn new(name: &str, store: impl Store) -> Self {
        Self { mirror: Arc::new(Mutex::new(Mirror::new(name, Box::new(store)))), is_watched: false }
    }
}

impl Sink for BidderSink {
    fn join(&mut self, part: Part) {
        lock(&self.mirror).shard = Some(part.index);
    }

    fn connect(&mut self) -> Result<(), SinkError> {
        lock(&self.mirror).store.check().map_err(SinkError::Failed)
    }

    /// The server's name is kept as the revision of a record that has no counts.
    fn identity(&mut self) -> Result<Option<String>, SinkError> {
        // An id of zeros is anonymous, so no device is stored under it.
        let key = &Key { kind: record::Kind::Device, id: "0".into() };
        let store = &mut lock(&self.mirror).store;
        let read = |store: &mut Box<dyn Store>| store.get(&[key])?.pop().unwrap_or(Ok(None));
        if read(store).map_err(SinkError::Failed)?.is_none() {
            // Redis's scripts compare numbers as floats, which hold 53 bits.
            let revision = (bidtally_store::random_seed() >> 12).cast_signed() + 1;
            let record = &Record { revision, expires_ms: Some(0), ..Record::default() };
            let put = Put { key, record, over_revision_max: 0, ttl: None };
            store.put(&[put]).map_err(SinkError::Failed)?;
        }
        Ok(read(store).map_err(SinkError::Failed)?.map(|record| record.revision.to_string()))
    }

    fn check(&mut self, _target: &Target) -> Result<(), SinkError> {
        Ok(())
    }

    fn write(&mut self, _revision: &Revision, _totals: &mut Totals) -> Result<(), SinkError> {
        Err(SinkError::Failed("it takes no rollups".into()))
    }

    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        lock(&self.mirror).store.put_events(batch).map_err(SinkError::Failed)
    }

    fn write_books(&mut self, rows: &BookRows) -> Result<(), SinkError> {
        if !self.is_watched {
            let mirror = Arc::downgrade(&self.mirror);
            let watcher =
                thread::Builder::new().name("mirror".into()).spawn(move || watch(&mirror));
            watcher
                .map_err(|error| SinkError::Failed(format!("cannot start a thread: {error}")))?;
            self.is_watched = true;
        }
        lock(&self.mirror).write_books(rows).map_err(SinkError::Failed)
    }

    fn write_devices(&mut self, rows: &[DeviceRow]) -> Result<(), SinkError> {
        lock(&self.mirror).write_devices(rows).map_err(SinkError::Failed)
    }
}

/// Runs until the sink is dropped. The engine calls a sink only with news, and a server may lose
/// its data when there is none.
fn watch(mirror: &Weak<Mutex<Mirror>>) {
    loop {
        thread::sleep(INSPECT_EVERY);
        let Some(mirror) = mirror.upgrade() else { return };
        lock(&mirror).inspect();
    }
}
