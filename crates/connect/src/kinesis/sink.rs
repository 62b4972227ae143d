//! The `kinesis` sink: rows in calls of `PutRecords`, which may take some and refuse others.

use std::thread;
use std::time::{Duration, Instant};

use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::{PutRecordsRequestEntry as Entry, PutRecordsResultEntry};
use bidtally_connector::{Revision, Sink, SinkError, Stamp, Target, Wants};
use bidtally_expr::Nanos;
use bidtally_plan::ConfigError;
use bidtally_rollup::Totals;
use bidtally_store::Backoff;
use xxhash_rust::xxh3::xxh3_128;

use super::client::{Connection, Failure, Settings, failure, summarize};
use super::read_back;
use crate::streaming::rows;
use crate::{OpenSink, SinkOpening};

/// The limits that every stream allows. Sizes count partition keys too.
const CALL_RECORDS_MAX: usize = 500;
const CALL_BYTES_MAX: usize = 5 << 20;
const RECORD_BYTES_MAX: usize = 1 << 20;
/// A shard's allowance is renewed every second.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

struct KinesisSink {
    client: Settings,
    connection: Option<Connection>,
    /// It is asked for only once, since an account may ask only a few times a second.
    stream_id: Option<String>,
}

pub(crate) fn sink(opening: &mut SinkOpening) -> Result<OpenSink, ConfigError> {
    rows::check_names(opening)?;
    let client = Settings::read(&mut opening.section)?;
    Ok(OpenSink {
        place: client.place(),
        destination: client.place(),
        wants: Wants { changes: true, read_back: true, ..Wants::default() },
        sink: Box::new(KinesisSink { client, connection: None, stream_id: None }),
    })
}

impl Sink for KinesisSink {
    fn connect(&mut self) -> Result<(), SinkError> {
        let connection = self.client.connect().map_err(SinkError::Failed)?;
        let summary = connection.runtime.block_on(summarize(&connection));
        self.stream_id = Some(summary?.id);
        Ok(())
    }

    fn identity(&mut self) -> Result<Option<String>, SinkError> {
        if self.stream_id.is_none() {
            self.connect()?;
        }
        Ok(self.stream_id.clone())
    }

    fn read_back(&mut self, since: Nanos, seen: &mut dyn FnMut(Stamp)) -> Result<(), SinkError> {
        let connection = self.client.connect().map_err(SinkError::Failed)?;
        let mut seen = |value: &[u8]| rows::stamp_of(value).into_iter().for_each(&mut *seen);
        let read = read_back::read(&connection, since / 1_000_000, &mut seen);
        match connection.runtime.block_on(read) {
            Err(Failure { code: Some(code), .. }) if code.ends_with("AccessDeniedException") => {
                let rights = "ListShards, GetShardIterator and GetRecords";
                rows::warn_unreadable(&format!("the stream `{}`", connection.stream), rights);
                Ok(())
            }
            read => Ok(read?),
        }
    }

    /// A stream cannot be asked who wrote a window.
    fn check(&mut self, _: &Target) -> Result<(), SinkError> {
        Ok(())
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.client.connect().map_err(SinkError::Failed)?,
        };
        let mut call = Call::default();
        rows::for_each_row(revision, totals, &mut |key, value| match call.add(key, value)? {
            Some(full) => self.put(&connection, full),
            None => Ok(()),
        })?;
        self.put(&connection, call.entries)?;
        self.connection = Some(connection);
        Ok(())
    }
}

impl KinesisSink {
    fn put(&self, connection: &Connection, entries: Vec<Entry>) -> Result<(), SinkError> {
        let Connection { client, stream, runtime, .. } = connection;
        let send = |entries: &[Entry]| {
            let call = client.put_records().stream_name(stream);
            let answer = runtime.block_on(call.set_records(Some(entries.to_vec())).send());
            Ok(answer.map_err(|error| failure("write to", stream, &error).cause)?.records)
        };
        put_all(entries, self.client.timeout, send).map_err(SinkError::Failed)
    }
}

/// The records of one call.
#[derive(Default)]
pub(super) struct Call {
    pub entries: Vec<Entry>,
    bytes: usize,
}

impl Call {
    /// Adds a row. If there is no room for it, gives back those before it, to be sent.
    pub fn add(&mut self, key: &[u8], value: &[u8]) -> Result<Option<Vec<Entry>>, SinkError> {
        // A row's own key may be longer than the 256 characters that are allowed.
        let partition_key = format!("{:032x}", xxh3_128(key));
        let bytes = partition_key.len() + value.len();
        if bytes > RECORD_BYTES_MAX {
            let row = rows::describe(key, bytes);
            return Err(SinkError::Failed(format!(
                "{row} is too large for a Kinesis record of 1 MiB"
            )));
        }
        let is_full = self.entries.len() == CALL_RECORDS_MAX || self.bytes + bytes > CALL_BYTES_MAX;
        let full = is_full.then(|| std::mem::take(self).entries);
        let entry = Entry::builder().partition_key(partition_key).data(Blob::new(value)).build();
        self.entries.push(entry.expect("it has both of its fields"));
        self.bytes += bytes;
        Ok(full)
    }
}

/// Sends again the entries that were refused, until none has been taken for `patience`.
pub(super) fn put_all(
    mut entries: Vec<Entry>,
    patience: Duration,
    mut send: impl FnMut(&[Entry]) -> Result<Vec<PutRecordsResultEntry>, String>,
) -> Result<(), String> {
    let (mut backoff, mut last_progress) = (BACKOFF, Instant::now());
    while !entries.is_empty() {
        let results = send(&entries)?;
        if results.len() != entries.len() {
            let (answered, sent) = (results.len(), entries.len());
            return Err(format!("Kinesis answered for {answered} of {sent} rows"));
        }
        let is_refused = |result: &PutRecordsResultEntry| {
            result.sequence_number().is_none() || result.error_code().is_some()
        };
        let Some(refusal) = results.iter().find(|result| is_refused(result)) else { break };
        let mut verdicts = results.iter().map(is_refused);
        entries.retain(|_| verdicts.next() == Some(true));
        if entries.len() < results.len() {
            last_progress = Instant::now();
        } else if last_progress.elapsed() >= patience {
            let (code, message) = (refusal.error_code(), refusal.error_message());
            let (code, message) = (code.unwrap_or("no code"), message.unwrap_or("no message"));
            let rows = entries.len();
            return Err(format!("Kinesis keeps refusing {rows} rows: {code}: {message}"));
        }
        thread::sleep(backoff.fail());
    }
    Ok(())
}
