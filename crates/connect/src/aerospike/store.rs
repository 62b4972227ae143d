//! Reads and writes in batches, with a filter on revision, and checks the result of every row.

use std::time::Duration;

use aerospike::expressions::{int_bin, int_val, le};
use aerospike::operations::scalar;
use aerospike::{BatchOperation, BatchReadPolicy, BatchWritePolicy, Bin, Bins};
use aerospike::{Expiration, RecordExistsAction, ResultCode, Value};
use bidtally_connector::EventBatch;

use super::bins;
use super::cluster::{Cluster, explain};
use crate::bidders::record::{Key, Kind, REVISION, Record};
use crate::bidders::{Answers, CALL_ROWS_MAX, Put, Store};

/// The server's limit.
pub const TTL_MAX: Duration = Duration::from_hours(3650 * 24);
const EVENT: &str = "event";

pub struct AerospikeStore {
    pub cluster: Cluster,
    pub namespace: String,
    pub prefix: String,
    pub events_ttl: Option<Duration>,
}

impl AerospikeStore {
    fn key(&self, kind: &str, id: &str) -> Result<aerospike::Key, String> {
        let set = format!("{}_{kind}", self.prefix);
        aerospike::Key::new(&self.namespace, set, Value::from(id)).map_err(|error| explain(&error))
    }

    fn batch(&mut self, operations: &mut [BatchOperation]) -> Result<(), String> {
        // The client fails a whole batch whose namespace it lacks, and does not say which are there.
        self.cluster.batch(operations).map_err(|failure| {
            let is_namespace = failure.to_ascii_lowercase().contains("namespace");
            is_namespace.then(|| self.check_namespace().err()).flatten().unwrap_or(failure)
        })
    }

    /// Whether a write went in. `refusal` is how the server says that it is not needed.
    fn outcome(&self, write: &BatchOperation, refusal: ResultCode) -> Result<bool, String> {
        match write.result_code() {
            Some(ResultCode::Ok) => Ok(true),
            Some(code) if code == refusal => Ok(false),
            _ => Err(self.fault(write)),
        }
    }

    fn fault(&self, operation: &BatchOperation) -> String {
        let namespace = &self.namespace;
        let cause = operation.error().map_or_else(|| "the server did not answer".into(), explain);
        match operation.result_code() {
            Some(ResultCode::FailForbidden) => format!(
                "{cause}; the namespace `{namespace}` takes a TTL only if it sets `nsup-period`, \
                 and no write while a set is full or the nodes' clocks differ"
            ),
            Some(ResultCode::InvalidNamespace) => format!("there is no namespace `{namespace}`"),
            _ => cause,
        }
    }

    fn check_namespace(&mut self) -> Result<(), String> {
        let namespace = &self.namespace;
        let names = self.cluster.info("namespaces")?.join(";");
        let mut names: Vec<_> = names.split(';').collect();
        names.sort_unstable();
        names.dedup();
        if !names.contains(&namespace.as_str()) {
            return Err(format!("there is no namespace `{namespace}`, only {}", names.join(", ")));
        }
        for settings in self.cluster.info(&format!("namespace/{namespace}"))? {
            let has = |setting| settings.split(';').any(|found| found == setting);
            if has("nsup-period=0") && !has("allow-ttl-without-nsup=true") {
                return Err(format!(
                    "the namespace `{namespace}` refuses the TTL of device counts, since it does \
                     not set `nsup-period`; add `nsup-period 120` to it in aerospike.conf"
                ));
            }
        }
        Ok(())
    }
}

impl Store for AerospikeStore {
    fn check(&mut self) -> Result<(), String> {
        self.check_namespace()?;
        // It needs the right to write, and finds no record to update.
        let policy = BatchWritePolicy {
            record_exists_action: RecordExistsAction::UpdateOnly,
            ..BatchWritePolicy::default()
        };
        let key = self.key(Key::PROBE.kind.name(), &Key::PROBE.id)?;
        let mut probe = [write(&policy, key, &bins::of_record(&Record::default()))];
        self.batch(&mut probe)?;
        self.outcome(&probe[0], ResultCode::KeyNotFoundError).map(drop)
    }

    fn get(&mut self, keys: &[&Key]) -> Answers<Option<Record>> {
        let mut reads = Vec::new();
        for key in keys {
            let key = self.key(key.kind.name(), &key.id)?;
            reads.push(BatchOperation::read(&BatchReadPolicy::default(), key, Bins::All));
        }
        self.batch(&mut reads)?;
        let answer = |(key, read): (&&Key, &BatchOperation)| match read.record() {
            _ if read.result_code() == Some(ResultCode::KeyNotFoundError) => Ok(None),
            None => Err(self.fault(read)),
            Some(stored) => bins::to_record(key.kind, stored).map(Some).ok_or_else(|| {
                let set = format!("{}_{}", self.prefix, key.kind.name());
                format!(
                    "its record in the set `{set}` has bins of another type or shape; delete it, \
                     or set another `prefix`"
                )
            }),
        };
        Ok(keys.iter().zip(&reads).map(answer).collect())
    }

    fn put(&mut self, puts: &[Put]) -> Answers<bool> {
        let mut writes = Vec::new();
        for put in puts {
            let policy = BatchWritePolicy {
                record_exists_action: RecordExistsAction::Replace,
                // The server applies a filter only to a record that exists.
                filter_expression: Some(le(int_bin(REVISION), int_val(put.over_revision_max))),
                expiration: expiration(put.ttl),
                // A device's id is personal, so only its digest is stored.
                send_key: put.key.kind != Kind::Device,
                ..BatchWritePolicy::default()
            };
            let key = self.key(put.key.kind.name(), &put.key.id)?;
            writes.push(write(&policy, key, &bins::of_record(put.record)));
        }
        self.batch(&mut writes)?;
        Ok(writes.iter().map(|write| self.outcome(write, ResultCode::FilteredOut)).collect())
    }

    fn put_events(&mut self, batch: &EventBatch) -> Result<(), String> {
        let policy = BatchWritePolicy {
            record_exists_action: RecordExistsAction::CreateOnly,
            expiration: expiration(self.events_ttl),
            ..BatchWritePolicy::default()
        };
        for rows in batch.rows().collect::<Vec<_>>().chunks(CALL_ROWS_MAX) {
            let mut writes = Vec::new();
            for row in rows {
                let key = self.key(EVENT, &row[0].to_string())?;
                writes.push(write(&policy, key, &bins::of_event(batch.columns, row)));
            }
            self.batch(&mut writes)?;
            for (row, write) in rows.iter().zip(&writes) {
                let outcome = self.outcome(write, ResultCode::KeyExistsError);
                outcome.map_err(|cause| format!("the event {}: {cause}", row[0]))?;
            }
        }
        Ok(())
    }
}

fn write(policy: &BatchWritePolicy, key: aerospike::Key, bins: &[Bin]) -> BatchOperation {
    BatchOperation::write(policy, key, bins.iter().map(scalar::put).collect::<Vec<_>>())
}

/// Rounds up, since zero would mean the namespace's default.
fn expiration(ttl: Option<Duration>) -> Expiration {
    let seconds = |ttl: Duration| ttl.min(TTL_MAX).as_millis().div_ceil(1000) as u32;
    ttl.map_or(Expiration::Never, |ttl| Expiration::Seconds(seconds(ttl)))
}
