//! Writes the books and devices to a server, and puts back the books that it loses.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::{Duration, Instant};

use bidtally_connector::{BookRows, DeviceRow};

use super::record::{self, Key, Kind, Record, integer};
use super::{CALL_ROWS_MAX, Put, Store, device};

/// How often a device is read again, when another writer has changed it since the last read. Every
/// shard of a cluster may be writing it, and each round has a winner.
const RACES_MAX: usize = 32;
const WARN_EVERY: Duration = Duration::from_secs(60);

type News<'a> = (Key, Vec<&'a DeviceRow>);

pub struct Mirror {
    pub store: Box<dyn Store>,
    /// In a cluster, the shard whose accounts these are. Other shards write the rest.
    pub shard: Option<u32>,
    /// The latest of every account and campaign. The engine sends all of them after a start, and
    /// none is ever deleted.
    books: BTreeMap<Key, Record>,
    /// Where the next inspection resumes.
    inspected: Bound<Key>,
    /// Whether a loss was seen, and putting the books back has not yet reached its end.
    is_restoring: bool,
    warnings: Warnings,
}

impl Mirror {
    pub fn new(sink: &str, store: Box<dyn Store>) -> Self {
        Self {
            store,
            shard: None,
            books: BTreeMap::new(),
            inspected: Bound::Unbounded,
            is_restoring: false,
            warnings: Warnings { sink: sink.to_owned(), last: None },
        }
    }

    pub fn write_books(&mut self, rows: &BookRows) -> Result<(), String> {
        let revision = integer(rows.revision);
        let accounts = rows.accounts.iter().map(|view| record::account(view, revision));
        let campaigns = rows.campaigns.iter().map(|view| record::campaign(view, revision));
        let mut keys = Vec::new();
        for (key, record) in accounts.chain(campaigns) {
            if self.books.get(&key).is_none_or(|known| known.revision <= revision) {
                self.books.insert(key.clone(), record);
                keys.push(key);
            }
        }
        self.put_books(&keys)?.into_result()
    }

    fn put_books(&mut self, keys: &[Key]) -> Result<Faults, String> {
        let mut faults = Faults::default();
        for keys in keys.chunks(CALL_ROWS_MAX) {
            let put = |key| {
                let record = &self.books[key];
                Put { key, record, over_revision_max: record.revision, ttl: None }
            };
            let answers = self.store.put(&keys.iter().map(put).collect::<Vec<_>>())?;
            let mut refused = Vec::new();
            for (key, answer) in keys.iter().zip(answers) {
                if faults.note(key, answer) == Some(false) {
                    refused.push(key);
                }
            }
            if refused.is_empty() {
                continue;
            }
            // A guard also refuses what has no revision at all. A read tells the two apart.
            for (key, answer) in refused.iter().zip(self.store.get(&refused)?) {
                if faults.note(key, answer).is_some() {
                    self.warnings.give(|| {
                        let key = key.describe();
                        format!(
                            "{key} has a higher revision from another writer, and is left alone"
                        )
                    });
                }
            }
        }
        Ok(faults)
    }

    /// Reads the next few accounts and campaigns, and writes all again if one is missing or old.
    pub fn inspect(&mut self) {
        if let Err(cause) = self.restore_if_lost() {
            self.warnings.give(|| format!("cannot check its accounts and campaigns: {cause}"));
        }
    }

    fn restore_if_lost(&mut self) -> Result<(), String> {
        if !self.is_restoring && !self.finds_loss()? {
            return Ok(());
        }
        self.is_restoring = true;
        let faults = self.put_books(&self.books.keys().cloned().collect::<Vec<_>>())?;
        self.is_restoring = false;
        faults.into_result()?;
        let sink = &self.warnings.sink;
        tracing::warn!("sink {sink}: the server lacked accounts or campaigns; all are put back");
        Ok(())
    }

    fn finds_loss(&mut self) -> Result<bool, String> {
        let next = self.books.range((self.inspected.clone(), Bound::Unbounded));
        let keys: Vec<_> = next.map(|(key, _)| key).take(CALL_ROWS_MAX).collect();
        let answers = if keys.is_empty() { Vec::new() } else { self.store.get(&keys)? };
        self.inspected = match keys.last() {
            Some(&last) if keys.len() == CALL_ROWS_MAX => Bound::Excluded(last.clone()),
            _ => Bound::Unbounded,
        };
        let (mut faults, mut is_lost) = (Faults::default(), false);
        for (key, answer) in keys.into_iter().zip(answers) {
            is_lost |= faults.note(key, answer).is_some_and(|stored| {
                stored.is_none_or(|stored| stored.revision < self.books[key].revision)
            });
        }
        if is_lost { Ok(true) } else { faults.into_result().map(|()| false) }
    }

    /// All the news of one device goes in one write, so its revision covers every row up to it.
    pub fn write_devices(&mut self, rows: &[DeviceRow]) -> Result<(), String> {
        let mut by_device = BTreeMap::<&str, Vec<&DeviceRow>>::new();
        for row in rows {
            by_device.entry(&row.device).or_default().push(row);
        }
        let keyed = |(id, rows): (&str, _)| (Key { kind: Kind::Device, id: id.to_owned() }, rows);
        let devices: Vec<News> = by_device.into_iter().map(keyed).collect();

        let mut faults = Faults::default();
        for devices in devices.chunks(CALL_ROWS_MAX) {
            let (mut pending, mut races): (Vec<_>, _) = (devices.iter().collect(), 0);
            while !pending.is_empty() {
                if races > RACES_MAX {
                    return Err("another writer keeps changing the same devices".into());
                }
                pending = self.update_devices(&pending, &mut faults)?;
                races += 1;
            }
        }
        faults.into_result()
    }

    /// Reads each, and replaces it unless its revision has risen since. Gives those where it has.
    fn update_devices<'a>(
        &mut self,
        devices: &[&'a News<'a>],
        faults: &mut Faults,
    ) -> Result<Vec<&'a News<'a>>, String> {
        let stored = self.store.get(&devices.iter().map(|(key, _)| key).collect::<Vec<_>>())?;
        let now_ms = jiff::Timestamp::now().as_millisecond();
        let mut changes = Vec::new();
        for (&news, answer) in devices.iter().zip(stored) {
            let Some(stored) = faults.note(&news.0, answer) else { continue };
            let revision_read = stored.as_ref().map_or(-1, |stored| stored.revision);
            if let Some(record) = device::updated(stored, &news.1, self.shard, now_ms) {
                changes.push((news, record, revision_read));
            }
        }
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let mut puts = Vec::new();
        for ((key, _), record, revision_read) in &changes {
            let ttl = record.expires_ms.map(|time| Duration::from_millis(time.abs_diff(now_ms)));
            puts.push(Put { key, record, over_revision_max: *revision_read, ttl });
        }
        let answers = changes.iter().map(|(news, ..)| *news).zip(self.store.put(&puts)?);
        let raced = answers.filter_map(|(news, answer)| {
            (faults.note(&news.0, answer) == Some(false)).then_some(news)
        });
        Ok(raced.collect())
    }
}

/// The rows that failed. They fail the write only at its end, so the others get through.
#[derive(Default)]
struct Faults {
    first: Option<String>,
    count: usize,
}

impl Faults {
    fn note<T>(&mut self, key: &Key, answer: Result<T, String>) -> Option<T> {
        if let Err(cause) = &answer {
            self.first.get_or_insert_with(|| format!("{}: {cause}", key.describe()));
            self.count += 1;
        }
        answer.ok()
    }

    fn into_result(self) -> Result<(), String> {
        match (self.first, self.count) {
            (None, _) => Ok(()),
            (Some(first), 1) => Err(first),
            (Some(first), count) => Err(format!("{first} ({count} records failed)")),
        }
    }
}

/// Logs what may recur every second, at most once a minute.
struct Warnings {
    sink: String,
    last: Option<Instant>,
}

impl Warnings {
    fn give(&mut self, message: impl FnOnce() -> String) {
        if self.last.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            tracing::warn!("sink {}: {}", self.sink, message());
            self.last = Some(Instant::now());
        }
    }
}
