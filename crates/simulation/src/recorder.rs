//! A sink that keeps what it is sent, and notes any revision that breaks the rules for sinks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bidtally_connector::{
    BookRows, DeviceRow, EventBatch, NamedSink, Presence, Revision, Sink, SinkError, Target, Wants,
};
use bidtally_expr::Nanos;
use bidtally_plan::Plan;
use bidtally_rollup::Totals;
use bidtally_store::lock;

use crate::feeds::Fed;

/// Clones share it.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Recorded>>);

#[derive(Default)]
pub struct Recorded {
    /// The latest revision, by rollup name and window.
    pub windows: BTreeMap<(String, Nanos), Got>,
    pub writes: u64,
    /// How many windows it takes as a group, if more than one.
    pub group_max: usize,
    /// The size of each group that it has been sent.
    pub groups: Vec<usize>,
    /// Whether the last revision was whole, and how many rows it had.
    pub last_write: (bool, usize),
    pub partial_writes: u64,
    /// The latest revision's events and whether it was complete, by rollup name and window.
    pub coverage: BTreeMap<(String, Nanos), (u64, bool)>,
    pub fed: Fed,
    pub wants: Wants,
    pub breaches: Vec<String>,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Down,
    /// The write lands, and the engine is told that it failed.
    LostReply,
    /// It refuses events, and takes all else.
    NoEvents,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Got {
    pub writer: String,
    pub number: u64,
    pub closed: bool,
    /// Measures by key, as text.
    pub rows: BTreeMap<String, Vec<String>>,
}

impl Recorder {
    pub fn wanting(wants: Wants) -> Self {
        Self(Arc::new(Mutex::new(Recorded { wants, ..Recorded::default() })))
    }

    fn feed(&self, take: impl FnOnce(&mut Fed) -> Result<(), String>) -> Result<(), SinkError> {
        let mut recorded = self.get();
        if recorded.fault == Some(Fault::Down) {
            return Err(SinkError::Failed("it is down".into()));
        }
        if let Err(breach) = take(&mut recorded.fed) {
            recorded.breaches.push(breach);
        }
        match recorded.fault {
            Some(Fault::LostReply) => Err(SinkError::Failed("it timed out".into())),
            _ => Ok(()),
        }
    }

    pub fn get(&self) -> MutexGuard<'_, Recorded> {
        lock(&self.0)
    }

    pub fn named(&self, index: usize, plan: &Plan) -> NamedSink {
        let (name, rollups) = (format!("sink{index}"), (0..plan.rollups.len()).collect());
        NamedSink {
            place: name.clone(),
            name,
            rollups,
            wants: self.get().wants,
            sink: Box::new(self.clone()),
        }
    }

    pub fn window(&self, rollup: &str, window: Nanos) -> Option<Got> {
        self.get().windows.get(&(rollup.to_owned(), window)).cloned()
    }

    pub fn lines(&self, rollup: &str, window: Nanos) -> Vec<String> {
        assert_eq!(self.get().breaches, [""; 0]);
        let rows = self.window(rollup, window).map(|got| got.rows).unwrap_or_default();
        rows.into_iter().map(|(key, measures)| format!("{key}={}", measures.join(","))).collect()
    }
}

impl Sink for Recorder {
    fn connect(&mut self) -> Result<(), SinkError> {
        self.feed(|_| Ok(()))
    }

    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        if self.get().fault == Some(Fault::NoEvents) {
            return Err(SinkError::Failed("it has no such table".into()));
        }
        self.feed(|fed| fed.take_events(batch))
    }

    fn write_books(&mut self, rows: &BookRows) -> Result<(), SinkError> {
        self.feed(|fed| fed.take_books(rows))
    }

    fn write_devices(&mut self, rows: &[DeviceRow]) -> Result<(), SinkError> {
        self.feed(|fed| fed.take_devices(rows))
    }

    fn check(&mut self, target: &Target) -> Result<(), SinkError> {
        if self.get().fault == Some(Fault::Down) {
            return Err(SinkError::Failed("it is down".into()));
        }
        match self.window(&target.rollup.name, target.window) {
            Some(got) if got.writer != target.writer => Err(SinkError::Taken {
                revision: got.number,
                place: "the window".into(),
                holder: bidtally_connector::Holder { writer: got.writer, ..Default::default() },
            }),
            _ => Ok(()),
        }
    }

    fn group_max(&self) -> usize {
        self.get().group_max.max(1)
    }

    fn write_group(&mut self, group: &mut [(Revision, Totals)]) -> Vec<bool> {
        self.get().groups.push(group.len());
        group.iter_mut().map(|(revision, totals)| self.write(revision, totals).is_ok()).collect()
    }

    fn presence(
        &mut self,
        target: &Target,
        number: u64,
        _: Option<&mut Totals>,
    ) -> Result<Presence, SinkError> {
        if self.get().fault == Some(Fault::Down) {
            return Err(SinkError::Failed("it is down".into()));
        }
        Ok(match self.window(&target.rollup.name, target.window) {
            None => Presence::Removed,
            Some(got) if got.writer == target.writer && got.number < number => Presence::Damaged,
            Some(_) => Presence::Intact,
        })
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let &Revision { target, number, closed, replace, is_whole, .. } = revision;
        match self.check(&target) {
            Err(SinkError::Taken { revision, .. }) if replace && number > revision => {}
            checked => checked?,
        }
        let sent = read(totals).map_err(|error| SinkError::Failed(error.to_string()))?;
        let earlier = self.window(&target.rollup.name, target.window).filter(|_| !is_whole);
        let (last_write, mut rows) = ((is_whole, sent.len()), earlier.unwrap_or_default().rows);
        rows.extend(sent);
        let new = Got { writer: target.writer.into(), number, closed, rows };
        let mut recorded = self.get();
        recorded.writes += 1;
        let coverage = (revision.events, revision.is_complete);
        recorded.coverage.insert((target.rollup.name.clone(), target.window), coverage);
        recorded.partial_writes += u64::from(!is_whole);
        recorded.last_write = last_write;
        if !is_whole && !recorded.wants.changes {
            recorded.breaches.push("it was sent only changes".into());
        }
        let old = recorded.windows.insert((target.rollup.name.clone(), target.window), new.clone());
        if let Some(breach) = old.as_ref().and_then(|old| breach(old, &new)) {
            recorded.breaches.push(format!("{breach}: {old:?}, then {new:?}"));
        }
        match recorded.fault {
            Some(Fault::LostReply) => Err(SinkError::Failed("it timed out".into())),
            _ => Ok(()),
        }
    }
}

fn read(totals: &mut Totals) -> std::io::Result<BTreeMap<String, Vec<String>>> {
    let mut rows = BTreeMap::new();
    while let Some(row) = totals.next_row()? {
        let key: Vec<_> = row.keys().map(|key| key.to_string()).collect();
        let measures = row.measures().map(|total| {
            let mut text = Vec::new();
            total.write_to(&mut text);
            String::from_utf8(text).unwrap()
        });
        rows.insert(key.join(","), measures.collect());
    }
    Ok(rows)
}

/// Every rollup in these tests has a count for its first measure.
fn breach(old: &Got, new: &Got) -> Option<&'static str> {
    let count = |got: &Got, key| got.rows.get(key).map_or(0, |row| row[0].parse::<u64>().unwrap());
    if new.number < old.number {
        Some("the revision fell")
    } else if new.number == old.number && new != old {
        Some("one revision had two contents")
    } else if new.writer == old.writer
        && old.rows.keys().any(|key| count(new, key) < count(old, key))
    {
        Some("a published count was taken back")
    } else {
        None
    }
}
