//! One thread's share of one operator's work in a slice: sorts records by key, and decides each.

use std::io;
use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_keyed::{Address, Bundle, Copies, Emitter, Record, RowIds};
use bidtally_plan::Operator;
use bidtally_rollup::{Tables, prefetch};
use bidtally_state::Error;
use bidtally_state::folder::Files;
use bidtally_state::keyed::hash_run::HashRun;
use bidtally_state::manifest::{KeyedCounts, Outages};

use super::nanos;

/// Keys are looked up this many at a time, so that their cache misses overlap.
const LOOKUPS_MAX: usize = 1024;

/// A bundle in a slice.
pub(super) struct Input {
    pub address: Address,
    pub bundle: Bundle,
    /// A record that arrived after this is held, since an earlier copy may still be to come.
    pub decide_through: Nanos,
}

/// What one thread keeps through the stages of a slice.
pub(super) struct Lane {
    pub emitter: Emitter,
    pub tables: Tables,
}

pub(super) struct Stage<'a> {
    pub operator: &'a Operator,
    /// The operator's index in the plan.
    pub index: usize,
    pub inputs: &'a [Input],
    pub runs: &'a [Arc<HashRun>],
    pub files: &'a Files,
    pub now: Nanos,
    pub outages: &'a Outages,
    /// Every row of a join's `with` that arrived before this is remembered, or in `inputs`.
    pub with_frontier: Nanos,
    /// Once a lane's rows take more memory than this, the rest of its records are held.
    pub output_bytes_max: usize,
    /// `None` if no sink gets its rows.
    pub row_ids: Option<RowIds>,
}

/// A record, and the index of its input.
pub(super) type Placed<'a> = (usize, Record<'a>);

#[derive(Default)]
pub(super) struct Decided<'a> {
    /// In the order of their hashes.
    pub remembered: Vec<Record<'a>>,
    pub waiting: Vec<Placed<'a>>,
    pub held: Vec<Placed<'a>>,
    pub counts: KeyedCounts,
}

/// Where a record lies, behind the top of its hash. It is small, since many are sorted.
#[derive(Clone, Copy)]
struct Place {
    top: u64,
    input: u32,
    offset: u32,
}

impl<'a> Stage<'a> {
    /// Decides the records whose hashes lie in one of so many equal ranges.
    pub fn decide(&self, share: (usize, usize), lane: &mut Lane) -> Result<Decided<'a>, Error> {
        let mut decided = Decided::default();
        let places = self.sorted(share, &mut decided.held);
        let mut routes = Vec::new();
        for Input { address, bundle, .. } in self.inputs {
            let route = (!address.is_with).then(|| lane.emitter.route(self.index, &bundle.shape));
            routes.push(route.transpose().map_err(malformed)?);
        }
        let (mut copies, mut key, mut ids) = (Copies::default(), None, self.row_ids.clone());
        // Once the lane is full, it takes only the twins of its last record, whose ids count on.
        let mut full_at = None;
        let is_left =
            |full_at: Option<_>, it: &Record| full_at.is_some_and(|at| at != (it.hash, it.at));
        let (mut records, mut found) = (Vec::new(), Found::default());
        for chunk in places.chunks(LOOKUPS_MAX) {
            for Place { input, offset, .. } in chunk {
                let bytes = &self.inputs[*input as usize].bundle.records;
                [0, 64].into_iter().for_each(|line| prefetch(bytes, *offset as usize + line));
            }
            records.clear();
            records.extend(chunk.iter().map(|&place| self.record_at(place)));
            if is_left(full_at, &records[0].1) {
                decided.held.extend(&records);
                continue;
            }
            let hashes = records.iter().map(|(_, record)| record).filter(|it| it.has_key());
            found.look_up(hashes.map(|it| it.hash).filter(|hash| Some(*hash) != key), self)?;
            for &(input, record) in &records {
                if key.replace(record.hash) != Some(record.hash) {
                    copies.clear();
                    found.recall(record.hash, &mut copies);
                }
                if is_left(full_at, &record) {
                    decided.held.push((input, record));
                    continue;
                }
                let Some(row) = self.judge((input, record), &mut copies, &mut decided) else {
                    continue;
                };
                let Some(route) = routes[input] else { continue };
                let id = ids.as_mut().map_or(0, |ids| ids.of(record));
                if lane
                    .emitter
                    .push((route, record), (row, id), &mut lane.tables)
                    .map_err(malformed)?
                {
                    full_at =
                        (lane.bytes() > self.output_bytes_max).then_some((record.hash, record.at));
                }
            }
        }
        lane.emitter.flush(&mut lane.tables);
        Ok(decided)
    }

    /// `None` if the record gives no row now. If it does, that may come with a match.
    #[inline]
    fn judge<'c>(
        &self,
        (input, record): Placed<'a>,
        copies: &'c mut Copies,
        decided: &mut Decided<'a>,
    ) -> Option<Option<&'c [u8]>> {
        let (within, counts) = (nanos(self.operator.within), &mut decided.counts);
        let is_with = self.inputs[input].address.is_with;
        if let Some(join) = self.operator.join.as_ref().filter(|_| !is_with) {
            let wait_ends = self.outages.after(record.at, nanos(join.wait));
            let found = copies.find(self.outages.before(record.at, within)..=wait_ends);
            if found.is_none() && record.has_key() && wait_ends >= self.with_frontier {
                decided.waiting.push((input, record));
                return None;
            }
            *if found.is_some() { &mut counts.passed } else { &mut counts.unmatched } += 1;
            return Some(found);
        }
        if record.has_key() {
            let kept = Record { body: if is_with { record.body } else { &[] }, ..record };
            let near =
                || self.outages.before(record.at, within)..=self.outages.after(record.at, within);
            if !copies.keep(kept, near) {
                counts.repeats += 1;
                return None;
            }
            decided.remembered.push(kept);
            counts.remembered += 1;
        }
        counts.passed += u64::from(!is_with);
        (!is_with).then_some(None)
    }

    /// By key. Within a key, the records to remember come first, and each kind is in order of arrival.
    fn sorted(&self, (share, shares): (usize, usize), held: &mut Vec<Placed<'a>>) -> Vec<Place> {
        let mut places = Vec::new();
        for (input, Input { bundle, decide_through, .. }) in self.inputs.iter().enumerate() {
            let (mut rest, mut offset) = (&bundle.records[..], 0);
            while let Some(record) = Record::take(&mut rest) {
                let place = Place { top: (record.hash >> 64) as u64, input: input as u32, offset };
                offset = (bundle.records.len() - rest.len()) as u32;
                match record.share(shares) == share {
                    false => {}
                    // One from a clock that is ahead would be held for as long as that is wrong.
                    true if *decide_through < record.at && record.at <= self.now => {
                        held.push((input, record));
                    }
                    true => places.push(place),
                }
            }
        }
        places.sort_unstable_by_key(|place| place.top);
        let alike = places.chunk_by_mut(|one, other| one.top == other.top);
        for alike in alike.filter(|alike| alike.len() > 1) {
            alike.sort_unstable_by_key(|&place| {
                let (input, Record { hash, at, body }) = self.record_at(place);
                let is_with = self.inputs[input].address.is_with;
                // A join keeps every record, so it may put twins together for their ids.
                let content = (self.operator.join.is_some() && !is_with).then_some(body);
                (hash, !is_with, at, content, input, place.offset)
            });
        }
        places
    }

    #[inline]
    fn record_at(&self, Place { input, offset, .. }: Place) -> Placed<'a> {
        let mut bytes = &self.inputs[input as usize].bundle.records[offset as usize..];
        (input as usize, Record::take(&mut bytes).expect("a place is where a record was read"))
    }
}

/// What the runs hold for some keys.
#[derive(Default)]
struct Found {
    hashes: Vec<u128>,
    /// Each copy's hash and its place in `stored`, highest first.
    copies: Vec<(u128, usize)>,
    stored: Vec<u8>,
}

impl Found {
    fn look_up(&mut self, hashes: impl Iterator<Item = u128>, stage: &Stage) -> Result<(), Error> {
        let Self { hashes: sought, copies, stored } = self;
        sought.clear();
        sought.extend(hashes);
        sought.dedup();
        stored.clear();
        for run in stage.runs {
            let found = run.find(sought, |_, copy| {
                copies.push((copy.hash, stored.len()));
                copy.put(stored);
            });
            found.map_err(|cause| stage.files.unreadable(run.stored.file, cause))?;
        }
        copies.sort_unstable_by(|one, other| other.cmp(one));
        Ok(())
    }

    /// Keys must be asked for in rising order.
    #[inline]
    fn recall(&mut self, hash: u128, copies: &mut Copies) {
        while let Some((_, offset)) = self.copies.pop_if(|(found, _)| *found == hash) {
            Record::take(&mut &self.stored[offset..]).into_iter().for_each(|it| copies.recall(it));
        }
    }
}

impl Lane {
    fn bytes(&self) -> usize {
        self.tables.memory_bytes() + self.emitter.emitted.bytes()
    }
}

fn malformed(cause: io::Error) -> Error {
    Error::Unusable(cause.to_string())
}
