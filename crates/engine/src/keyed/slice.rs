//! One slice of a pass: reads some records, takes them through each operator, and commits.

mod commit;

use std::collections::BTreeMap;
use std::thread;

use bidtally_expr::Nanos;
use bidtally_keyed::{Address, Bundle, Bundles, Emitter, Record, RowIds, Setting};
use bidtally_plan::Operator;
use bidtally_rollup::Tables;
use bidtally_state::Error;
use bidtally_state::folder::Files;
use bidtally_state::keyed::hash_run;
use bidtally_state::manifest::{HashRunFile, KeyedState, OutboxFile, Pending, Queue};
use bidtally_store::lock;

use super::open_runs::OpenRuns;
use super::stage::{Decided, Input, Lane, Stage};
use super::waiting::{self, Occasion};
use super::{Bounds, Shards, nanos, read_bundles};

/// A thread is not worth starting for fewer records than this.
const THREAD_BYTES_MIN: usize = 256 << 10;
/// How far a slice may grow past its size, to keep records in the order of their arrival.
const SLICES_AT_ONCE_MAX: u64 = 3;

pub(super) struct Slice<'a> {
    shards: &'a Shards,
    bounds: &'a Bounds,
    /// The state as this slice leaves it, but for the runs, which a merge may change meanwhile.
    state: KeyedState,
    runs: OpenRuns,
    new_runs: Vec<(u64, HashRunFile)>,
    inputs: Vec<Input>,
    held: Bundles,
    lanes: Vec<Lane>,
    /// The files that it has taken from the queue.
    taken: Vec<u64>,
    /// Every record that arrived before this is in this slice or in an earlier one.
    frontier: Nanos,
    /// By the stream that each operator gives.
    pending: BTreeMap<usize, Pending>,
    has_work: bool,
    /// The files in the folder of keyed state that nothing names yet.
    written: Vec<u64>,
}

impl<'a> Slice<'a> {
    /// Does the next slice. If there is none, it says how far each operator has got, by its id.
    pub fn run(
        shards: &'a Shards,
        bounds: &'a Bounds,
    ) -> Result<Option<BTreeMap<u64, Pending>>, Error> {
        let (store, mut runs) = (&shards.window_store, lock(&shards.runs));
        let (state, queued) = store.inspect(|manifest| {
            let queued = manifest.queued_files().filter(|file| file.first < bounds.queue_end);
            (manifest.keyed.clone(), Vec::from_iter(queued.copied()))
        });
        runs.refresh(store.keyed_files(), &state, shards.budget.keyed_filter_bytes)?;
        let (new_runs, inputs, held, lanes, taken, pending, written) = Default::default();
        let mut slice = Slice {
            shards,
            bounds,
            state,
            runs: runs.clone(),
            new_runs,
            inputs,
            held,
            lanes,
            taken,
            frontier: bounds.complete,
            pending,
            has_work: false,
            written,
        };
        drop(runs);
        let outcome = slice.work(&queued);
        if outcome.as_ref().is_err_and(|error| !matches!(error, Error::Fatal(_))) {
            slice.written.iter().for_each(|&file| store.keyed_files().remove(file));
        }
        outcome?;
        let operators = shards.plan.operators.iter().filter(|_| !slice.has_work);
        let pending = operators.filter_map(|it| Some((it.id, slice.pending.remove(&it.stream)?)));
        Ok(Some(pending.collect()).filter(|_| !slice.has_work))
    }

    fn work(&mut self, queued: &[OutboxFile]) -> Result<(), Error> {
        self.take_records(queued)?;
        for (index, operator) in self.shards.plan.operators.iter().enumerate() {
            self.stage(index, operator)?;
        }
        let files = self.shards.window_store.keyed_files();
        self.state.held.extend(waiting::write(&mut self.held, files, &mut self.written)?);
        if self.has_work { self.commit() } else { self.forget_old_runs() }
    }

    /// Reads the queue and the held records, earliest first, until the slice is full.
    fn take_records(&mut self, queued: &[OutboxFile]) -> Result<(), Error> {
        let (store, Bounds { pass, heard, inbox, .. }) = (&self.shards.window_store, self.bounds);
        // The edges have sent all that they had at the start of a flush, whatever they have said.
        let mut through = if pass.is_flush && inbox.is_some() { pass.now } else { *heard };
        let is_due = |file: &&OutboxFile| file.booked_at <= through || pass.now < file.booked_at;
        let held = self.state.held.iter().filter(is_due).map(|&file| (file, true));
        let mut files = Vec::from_iter(held.chain(queued.iter().map(|&file| (file, false))));
        files.sort_by_key(|(file, _)| file.booked_at);
        let (slice_bytes, mut bytes) = (self.shards.budget.keyed_slice_bytes as u64, 0);
        for (file, is_held) in files {
            // Records that came after this file's first must wait for it. If that is most of them,
            // the slice grows, so that it gets on. Past its limit, they are decided all the same.
            let quartile = (bytes >= slice_bytes).then(|| self.first_quartile());
            let is_overfull = bytes >= SLICES_AT_ONCE_MAX * slice_bytes;
            if let Some(quartile) = quartile.filter(|it| is_overfull || *it <= file.booked_at) {
                through = through.min(file.booked_at.max(quartile));
                self.frontier = self.frontier.min(file.booked_at);
                break;
            }
            if is_held {
                self.state.held.retain(|other| *other != file);
            } else {
                self.taken.push(file.file);
            }
            self.read(if is_held { store.keyed_files() } else { store.outbox_files() }, file)?;
            bytes += file.len;
        }
        self.frontier =
            self.state.held.iter().map(|it| it.booked_at).fold(self.frontier, Nanos::min);
        self.inputs.iter_mut().for_each(|input| input.decide_through = through);
        Ok(())
    }

    /// The time by which a quarter of the records that it has read had arrived.
    fn first_quartile(&self) -> Nanos {
        let records = self.inputs.iter().flat_map(|input| Record::all(&input.bundle.records));
        let mut arrivals = Vec::from_iter(records.map(|record| record.at));
        let place = arrivals.len() / 4;
        if arrivals.is_empty() { Nanos::MIN } else { *arrivals.select_nth_unstable(place).1 }
    }

    fn read(&mut self, files: &Files, file: OutboxFile) -> Result<(), Error> {
        self.add(read_bundles(files, file)?);
        self.has_work = true;
        Ok(())
    }

    fn add(&mut self, bundles: Vec<Bundle>) {
        self.inputs.extend(bundles.into_iter().filter_map(|bundle| {
            Some(Input { address: Address::of(&bundle.shape)?, bundle, decide_through: Nanos::MAX })
        }));
    }

    /// Has one operator decide its records. Those for an operator that has left the config are dropped.
    fn stage(&mut self, index: usize, operator: &Operator) -> Result<(), Error> {
        let (shards, pass) = (self.shards, self.bounds.pass);
        let files = shards.window_store.keyed_files();
        let Some(mut stored) = self.state.operators.get(&operator.id).cloned() else {
            return Ok(());
        };
        let is_own = |input: &Input| input.address.operator == operator.id;
        let [source, with] = self.upstream(operator);
        let wait = operator.join.as_ref().map_or(0, |join| nanos(join.wait));
        let has_news = self.inputs.iter().any(|input| is_own(input) && input.address.is_with);
        let mut occasion = Occasion {
            now: pass.now,
            given_up_before: self.bounds.outages.before(with.frontier, wait),
            remembered: stored.counts.remembered + u64::from(has_news),
            has_input: self.inputs.iter().any(is_own),
            // Looking again is left until the queue has been taken.
            is_flush: pass.is_flush && self.taken.is_empty(),
            slice_bytes: shards.budget.keyed_slice_bytes,
        };
        for file in occasion.take_due(&mut stored.waiting) {
            self.read(files, file.stored)?;
        }
        let inputs = Vec::from_iter(self.inputs.extract_if(.., |input| is_own(input)));
        let mut first_held = Nanos::MAX;
        if !inputs.is_empty() {
            let runs = self.runs.of(&stored);
            let stage = Stage {
                operator,
                index,
                inputs: &inputs,
                runs: &runs,
                files,
                now: pass.now,
                outages: &self.bounds.outages,
                with_frontier: with.frontier,
                output_bytes_max: shards.budget.keyed_output_bytes / shards.threads,
                row_ids: shards.plan.streams[operator.stream]
                    .has_row_sinks
                    .then(|| RowIds::new(&shards.plan, operator, Some(shards.salt()))),
            };
            let mut decided = self.decide(&stage)?;
            decided.iter().for_each(|share| stored.counts += share.counts);
            self.remember(operator.id, &decided)?;
            for &(input, record) in decided.iter().flat_map(|share| &share.held) {
                self.held.push(&inputs[input].bundle.shape, record);
                first_held = first_held.min(record.at);
            }
            occasion.remembered = stored.counts.remembered;
            let waiting =
                decided.iter_mut().flat_map(|it| std::mem::take(&mut it.waiting)).collect();
            stored.waiting.extend(occasion.store(waiting, (&inputs, files), &mut self.written)?);
        }
        let (through, times) = (source.through.min(with.through), stored.waiting_times());
        let frontier = source.frontier.min(stored.oldest_waiting()).min(first_held);
        self.pending.insert(operator.stream, Pending { through, frontier, times });
        self.state.operators.insert(operator.id, stored);
        if shards.directory.is_none() {
            let lanes = self.lanes.iter_mut();
            let next = lanes.flat_map(|lane| lane.emitter.emitted.bundles.take()).collect();
            self.add(next);
        }
        Ok(())
    }

    /// How far the rows that an operator judges, and those that it remembers, have come to it.
    fn upstream(&self, operator: &Operator) -> [Pending; 2] {
        let streams = operator.join.as_ref().map(|join| [operator.source, join.with]);
        [0, 1].map(|side| {
            let times = Default::default();
            let mut all = Pending { through: self.bounds.heard, frontier: self.frontier, times };
            let giver = streams.and_then(|streams| self.shards.plan.operator_of(streams[side]));
            let Some(giver) = giver else { return all };
            let (reports, count) = match (&self.bounds.inbox, self.shards.window_store.part()) {
                (Some(inbox), Some(part)) => {
                    (inbox.pending(giver.id).collect(), part.count as usize)
                }
                _ => (Vec::from_iter(self.pending.get(&giver.stream)), 1),
            };
            if reports.len() < count {
                (all.through, all.frontier) = (Nanos::MIN, Nanos::MIN);
            }
            for report in reports {
                all.through = all.through.min(report.through);
                all.frontier = all.frontier.min(report.frontier);
            }
            all
        })
    }

    /// Gives each thread a range of the hashes, and what they decided in the order of those.
    fn decide<'s>(&mut self, stage: &Stage<'s>) -> Result<Vec<Decided<'s>>, Error> {
        let bytes: usize = stage.inputs.iter().map(|input| input.bundle.records.len()).sum();
        let shares = (bytes / THREAD_BYTES_MIN).clamp(1, self.shards.threads);
        while self.lanes.len() < shares {
            self.lanes.push(self.new_lane());
        }
        on_threads(&mut self.lanes[..shares], |share, lane| stage.decide((share, shares), lane))
            .into_iter()
            .collect()
    }

    fn new_lane(&self) -> Lane {
        let Shards { plan, price_keys, window_store, counter_context, .. } = self.shards;
        let is_read = |stream: &usize| {
            let stream = &plan.streams[*stream];
            stream.has_row_sinks && window_store.is_read(Queue::rows_of(&stream.name))
        };
        let emitter = Emitter::new(Setting {
            plan: plan.clone(),
            price_keys: price_keys.clone(),
            now: self.bounds.pass.now,
            is_run: false,
            ledger_began: counter_context.ledger_began(),
            row_streams: (0..plan.streams.len())
                .filter(is_read)
                .map(|it| (it, Nanos::MIN..Nanos::MAX))
                .collect(),
        });
        let tables = Tables::new(plan.clone(), counter_context.seed);
        Lane { emitter, tables }
    }

    fn remember(&mut self, operator: u64, decided: &[Decided]) -> Result<(), Error> {
        let mut records = decided.iter().flat_map(|share| &share.remembered);
        let count = decided.iter().map(|share| share.counts.remembered).sum();
        if count > 0 {
            let files = self.shards.window_store.keyed_files();
            let run =
                hash_run::write(files, count, |out| records.try_for_each(|it| out.push(*it)))?;
            self.written.push(run.file);
            self.new_runs.push((operator, run));
        }
        Ok(())
    }
}

/// Does the work of the first lane on this thread, and that of each other on a thread of its own.
fn on_threads<T: Send>(lanes: &mut [Lane], work: impl Fn(usize, &mut Lane) -> T + Sync) -> Vec<T> {
    let (work, mut lanes) = (&work, lanes.iter_mut().enumerate());
    thread::scope(|scope| {
        let first = lanes.next();
        let others =
            Vec::from_iter(lanes.map(|(share, lane)| scope.spawn(move || work(share, lane))));
        let first = first.map(|(share, lane)| work(share, lane));
        let others = others.into_iter().map(|it| it.join().expect("a lane's work does not panic"));
        first.into_iter().chain(others).collect()
    })
}
