//! One thread of a run: it decodes chunks, counts them, and spills when its memory is used up.

use std::sync::Arc;
use std::{io, mem};

use bidtally_decode::{Chunk, Decoded, Decoder};
use bidtally_engine::ledger::{ad_events, decoder_for};
use bidtally_expr::Batch;
use bidtally_plan::Plan;
use bidtally_rollup::Tables;
use bidtally_store::random_seed;

use crate::backfill::{Bookkeeper, Closed};
use crate::budget::Budget;
use crate::inputs::{Queue, Shared};
use crate::spill::{Spill, SpillFile};
use crate::{Options, RunError, Summary, Tally};

pub(super) struct Worker<'a> {
    plan: &'a Plan,
    options: &'a Options,
    budget: Budget,
    tables: Tables,
    summary: Summary,
    /// A full level is merged into one spill of the next, so a row is rewritten only a few times.
    levels: Vec<Option<Level>>,
}

/// Spills of about one size, in one file.
struct Level {
    file: SpillFile,
    spills: Vec<Spill>,
}

impl<'a> Worker<'a> {
    pub fn new(plan: &'a Arc<Plan>, options: &'a Options, budget: Budget) -> Self {
        let tables = Tables::new(plan.clone(), random_seed());
        Self { plan, options, budget, tables, summary: Summary::default(), levels: Vec::new() }
    }

    /// Counts and books the ledger's inputs, if there are any.
    pub fn book(&mut self, queue: &Queue) -> Result<Option<Closed>, RunError> {
        let (plan, options) = (self.plan, self.options);
        let spill_error = |cause| options.spill_error(cause);
        let mut inputs = queue.booked_inputs().peekable();
        let (Some(ledger), Some(_)) = (&plan.ledger, inputs.peek()) else { return Ok(None) };
        let keeper = Bookkeeper::open(plan, ledger, options, self.budget.books_bytes);
        let mut keeper = keeper.map_err(spill_error)?;
        keeper.apply(options)?;
        for shared in inputs {
            let stream = shared.input.stream;
            let mut decoder = decoder_for(plan, stream, &options.backfill.price_keys);
            self.read(queue, &shared, &mut decoder, |worker, batch| {
                worker.count(stream, batch)?;
                keeper.book(ad_events(batch), &mut |rows| worker.count(ledger.stream, rows))
            })?;
        }
        keeper.finish(&mut |rows| self.count(ledger.stream, rows)).map(Some).map_err(spill_error)
    }

    /// Works until the queue is empty.
    pub fn run(mut self, queue: &Queue) -> Result<(Summary, Vec<Spill>), RunError> {
        let mut decoders: Vec<_> = self.plan.streams.iter().map(|_| None).collect();
        while let Some(shared) = queue.next_input() {
            let stream = shared.input.stream;
            let decoder = decoders[stream].get_or_insert_with(|| Decoder::new(self.plan, stream));
            self.read(queue, &shared, decoder, |worker, batch| worker.count(stream, batch))?;
        }
        let (summary, options) = (mem::take(&mut self.summary), self.options);
        // Another worker has failed, and its error ends the run.
        if queue.is_stopped() {
            return Ok((summary, Vec::new()));
        }
        Ok((summary, self.finish().map_err(|cause| options.spill_error(cause))?))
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
        self.tables.count(stream, batch);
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

    fn finish(self) -> io::Result<Vec<Spill>> {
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
