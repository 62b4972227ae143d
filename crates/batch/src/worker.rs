//! One thread of a run: it decodes chunks, counts them, and spills when its memory is used up.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::{io, mem};

use bidtally_decode::{Chunk, Decoded, Decoder};
use bidtally_engine::ledger::{ad_events, decoder_for};
use bidtally_expr::Batch;
use bidtally_keyed::{Bundles, Outlets};
use bidtally_plan::Plan;
use bidtally_rollup::Tables;
use bidtally_store::random_seed;

use crate::backfill::Bookkeeper;
use crate::budget::Budget;
use crate::events::EventSpool;
use crate::inputs::{Queue, Shared};
use crate::keyed::sort::Sorted;
use crate::spill::{Spill, SpillFile};
use crate::{Options, RunError, Summary, Tally};

pub(super) struct Worker<'a> {
    pub plan: &'a Arc<Plan>,
    pub options: &'a Options,
    pub budget: Budget,
    /// From 0. It also says which range of the hashes of keys is this worker's.
    pub number: usize,
    pub tables: Tables,
    pub summary: Summary,
    /// By stream.
    outlets: Vec<Outlets>,
    /// Keyed records that it has yet to sort.
    pub keyed: Bundles,
    sorted: Vec<Sorted>,
    sorted_file: Option<Arc<File>>,
    /// The ad events of joins, with a spool for each join that has any.
    pub ad_events: Vec<EventSpool>,
    /// The rows for sinks, by stream.
    pub rows: BTreeMap<usize, Vec<EventSpool>>,
    /// A full level is merged into one spill of the next, so a row is rewritten only a few times.
    levels: Vec<Option<Level>>,
}

/// Spills of about one size, in one file.
struct Level {
    file: SpillFile,
    spills: Vec<Spill>,
}

impl<'a> Worker<'a> {
    pub fn new(plan: &'a Arc<Plan>, options: &'a Options, budget: Budget, number: usize) -> Self {
        let (summary, keyed, sorted, sorted_file, ad_events, rows, levels) = Default::default();
        Self {
            plan,
            options,
            budget,
            number,
            tables: Tables::new(plan.clone(), random_seed()),
            summary,
            outlets: (0..plan.input_streams().len())
                .map(|it| Outlets::of_input(plan, it))
                .collect(),
            keyed,
            sorted,
            sorted_file,
            ad_events,
            rows,
            levels,
        }
    }

    /// Counts and books the inputs that the ledger reads itself.
    pub fn book(&mut self, queue: &Queue, keeper: &mut Bookkeeper) -> Result<(), RunError> {
        for shared in queue.booked_inputs() {
            let stream = shared.input.stream;
            let mut decoder = decoder_for(self.plan, stream, &self.options.backfill.price_keys);
            self.read(queue, &shared, &mut decoder, |worker, batch| {
                worker.count(stream, batch)?;
                keeper.book(ad_events(batch), &mut |rows| worker.count_booked(rows))
            })?;
        }
        Ok(())
    }

    /// Works until the queue is empty.
    pub fn run(&mut self, queue: &Queue) -> Result<(), RunError> {
        let mut decoders: Vec<_> = self.plan.streams.iter().map(|_| None).collect();
        while let Some(shared) = queue.next_input() {
            let stream = shared.input.stream;
            let decoder = decoders[stream].get_or_insert_with(|| Decoder::new(self.plan, stream));
            self.read(queue, &shared, decoder, |worker, batch| worker.count(stream, batch))?;
        }
        Ok(())
    }

    /// Gives all its keyed records so far, sorted. The last stay in memory.
    pub fn take_sorted(&mut self) -> io::Result<Vec<Sorted>> {
        self.sort(None)?;
        self.sorted_file = None;
        Ok(mem::take(&mut self.sorted))
    }

    fn sort(&mut self, file: Option<&Arc<File>>) -> io::Result<()> {
        for bundle in self.keyed.take() {
            self.sorted.push(Sorted::new(bundle, self.budget.threads, file)?);
        }
        Ok(())
    }

    /// Takes chunks of one input until it has no more.
    fn read<'q>(
        &mut self,
        queue: &Queue<'q>,
        shared: &Shared<'q>,
        decoder: &mut Decoder,
        mut take: impl FnMut(&mut Self, &Decoded) -> io::Result<()>,
    ) -> Result<(), RunError> {
        let (origin, mut chunk) = (shared.input.origin(self.options.arrival), Chunk::default());
        let stream = shared.input.stream;
        self.summary.findings.of_stream(stream, &self.plan.streams[stream]);
        while queue.next_chunk(shared, &mut chunk)? {
            let mut taken = Ok(());
            let report = decoder.chunk(&chunk, origin, &mut |batch| {
                if taken.is_ok() {
                    self.summary.findings.add_batch(stream, &self.plan.streams[stream], batch);
                    taken = take(self, batch);
                }
            });
            taken.map_err(|cause| self.options.spill_error(cause))?;
            self.summary.findings.add_chunk(shared.number, &chunk, &report.notes);
            let tally = Tally::of_chunk(&report, chunk.bytes().len());
            self.summary.streams.entry(shared.input.stream).or_default().add(tally);
            self.summary.add(shared.number, report);
        }
        Ok(())
    }

    fn count(&mut self, stream: usize, batch: &Batch) -> io::Result<()> {
        let outlets = &mut self.outlets[stream];
        if !outlets.is_empty() {
            outlets.pack(batch, |_| None, &mut self.keyed);
        }
        if !outlets.is_dedup {
            self.tables.count(stream, batch);
        }
        self.make_room()
    }

    /// Counts a batch of the `ledger` stream.
    pub fn count_booked(&mut self, rows: &Batch) -> io::Result<()> {
        self.plan.ledger.iter().for_each(|ledger| self.tables.count(ledger.stream, rows));
        self.make_room()
    }

    /// Sets aside whatever has outgrown its memory.
    pub fn make_room(&mut self) -> io::Result<()> {
        if self.keyed.bytes() > self.budget.keyed_bytes {
            let file = match self.sorted_file.take() {
                Some(file) => file,
                None => Arc::new(tempfile::tempfile_in(&self.options.temp_folder)?),
            };
            self.sort(Some(&file))?;
            self.sorted_file = Some(file);
        }
        if self.tables.memory_bytes() <= self.budget.share_bytes || self.tables.is_empty() {
            return Ok(());
        }
        self.spill()
    }

    #[cold]
    fn spill(&mut self) -> io::Result<()> {
        let mut level = self.take_level(0)?;
        level.spills.push(level.file.append_tables(self.plan, &self.tables.take())?);
        let mut height = 0;
        // The tables are empty now, so the merge has their memory.
        while level.spills.len() == self.budget.fan_in {
            height += 1;
            let mut next = self.take_level(height)?;
            next.spills.push(next.file.append_merged(self.plan, &level.spills)?);
            level = next;
        }
        self.levels[height] = Some(level);
        Ok(())
    }

    fn take_level(&mut self, height: usize) -> io::Result<Level> {
        if height == self.levels.len() {
            self.levels.push(None);
        }
        if let Some(level) = self.levels[height].take() {
            return Ok(level);
        }
        Ok(Level { file: SpillFile::create(&self.options.temp_folder)?, spills: Vec::new() })
    }

    pub fn finish(self) -> io::Result<Vec<Spill>> {
        let mut spills: Vec<_> =
            self.levels.into_iter().flatten().flat_map(|level| level.spills).collect();
        if !self.tables.is_empty() {
            // It must fit beside the tables now, and beside a merge later.
            let share = self.budget.share_bytes;
            let room = share.saturating_sub(self.tables.memory_bytes()).min(share / 2);
            spills.push(Spill::spooled(self.plan, &self.tables, room, &self.options.temp_folder)?);
        }
        Ok(spills)
    }
}
