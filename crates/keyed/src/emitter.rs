//! Turns the records that count into rows, and hands those to all who read their stream.

mod unpacking;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bidtally_expr::{Batch, Context, Expr, Job, Nanos, Scratch, Selection, Value};
use bidtally_ledger::{FieldWriter, Intake, Row, Unfit};
use bidtally_plan::{Lateness, Ledger, Operator, Plan, PriceKey, Stream};
use bidtally_rollup::Tables;
use bidtally_state::manifest::{KeyedCounts, Span, Spans};
use bidtally_state::outbox::Rows;
use bidtally_store::codec::take;

use crate::cells::{Misfit, Unpacker};
use crate::shape::Shape;
use crate::{Bundles, Outlets, Record, malformed};

/// As the decoder's: small enough to stay in the cache.
const BATCH_BYTES: usize = 16 << 10;

/// What holds for all the rows of an [`Emitter`].
#[derive(Clone)]
pub struct Setting {
    /// What the rows are counted by.
    pub plan: Arc<Plan>,
    /// For exchanges that encrypt prices.
    pub price_keys: Arc<[PriceKey]>,
    /// When the rows are made.
    pub now: Nanos,
    /// Whether records are stamped with their own times, as in a run of files. None is then late.
    pub is_run: bool,
    /// When the ledger took its first event.
    pub ledger_began: Option<Nanos>,
    /// The streams whose rows some sink gets, each with the times of the rows that it gets.
    pub row_streams: BTreeMap<usize, Range<Nanos>>,
}

/// All that rows have led to, besides what they added to the tables.
#[derive(Default)]
pub struct Emitted {
    /// The rows' times, by stream.
    pub times: BTreeMap<usize, Span>,
    /// The times of the rows that a rollup could not count, by its id.
    pub missed: BTreeMap<u64, Spans>,
    /// Records for later joins.
    pub bundles: Bundles,
    /// Each has some ad events, one after another.
    pub ad_events: Rows,
    /// By stream, in the stored form of the ledger's rows.
    pub rows: BTreeMap<usize, Rows>,
    /// What went wrong with rows, by the index of their operator.
    pub counts: BTreeMap<usize, KeyedCounts>,
    /// Why the ledger refused the last row that it did, by the same.
    pub unbooked: BTreeMap<usize, Unfit>,
}

impl Emitted {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let rows = self.rows.values().map(Rows::bytes);
        self.bundles.bytes() + self.ad_events.bytes() + rows.sum::<usize>()
    }
}

/// One thread's maker of rows.
pub struct Emitter {
    setting: Setting,
    routes: Vec<Route>,
    scratch: Scratch,
    /// Take it once the emitter has been [flushed](Self::flush).
    pub emitted: Emitted,
}

/// The way of the records of one shape.
struct Route {
    shape: Vec<u8>,
    operator: usize,
    own: Unpacker,
    taken: Unpacker,
    batch: Batch,
    /// The stamp and the id of each record of the batch.
    stamps: Vec<(Nanos, u128)>,
    misfits: Vec<Misfit>,
    /// The rollups that need a value which these records lack.
    skipped: Vec<usize>,
    lateness: Lateness,
    /// The earliest time that each rollup takes of the records in the batch.
    cutoffs: Vec<(usize, Nanos)>,
    outlets: Outlets,
    intake: Option<Intake>,
    fields: Option<FieldWriter>,
    /// Whether the ledger or a sink came after these records, and so does not get their rows.
    has_newer_reader: bool,
}

impl Emitter {
    /// It has made no rows.
    pub fn new(setting: Setting) -> Self {
        Self {
            setting,
            routes: Vec::new(),
            scratch: Scratch::default(),
            emitted: Emitted::default(),
        }
    }

    /// The number by which to [`push`](Self::push) records of a shape, for the operator with this index.
    pub fn route(&mut self, operator: usize, shape: &[u8]) -> io::Result<usize> {
        if let Some(known) = self.routes.iter().position(|route| route.shape == shape) {
            return Ok(known);
        }
        let Setting { plan, price_keys, row_streams, .. } = &self.setting;
        let Operator { stream: index, join, .. } = &plan.operators[operator];
        let (stream, decoded) =
            (&plan.streams[*index], Shape::decode(shape).ok_or_else(malformed)?);
        let (own, gaps) = unpacking::own_values(plan, &plan.operators[operator], &decoded);
        let lacks_values = |rollup: &usize| {
            let mut inputs = plan.rollups[*rollup].inputs.iter().filter(|it| it.stream == *index);
            inputs.any(|input| match join {
                Some(_) => gaps.touch(input.level, &stream.with_operands(input.columns())),
                None => gaps.touch(input.level, &input.columns()),
            })
        };
        let (intake, has_sink) =
            (Intake::new(plan, *index, price_keys), row_streams.contains_key(index));
        self.routes.push(Route {
            has_newer_reader: intake.is_some() && !decoded.is_booked
                || has_sink && !decoded.is_sent,
            shape: shape.to_vec(),
            operator,
            own,
            taken: join.as_ref().map(unpacking::taken_values).unwrap_or_default(),
            batch: Batch::new(&stream.layout),
            stamps: Vec::new(),
            misfits: Vec::new(),
            skipped: (0..plan.rollups.len()).filter(lacks_values).collect(),
            lateness: plan.lateness(*index),
            cutoffs: Vec::new(),
            outlets: Outlets::of_rows(plan, *index, &gaps),
            intake: intake.filter(|_| decoded.is_booked),
            fields: (has_sink && decoded.is_sent).then(|| FieldWriter::for_sinks(stream)),
        });
        Ok(self.routes.len() - 1)
    }

    /// Makes the row of a record, with what a join remembered of its match. Says whether it has
    /// handed a batch on, after which the tables and [`emitted`](Self::emitted) may have grown.
    #[inline]
    pub fn push(
        &mut self,
        (route, record): (usize, Record),
        (found, id): (Option<&[u8]>, u128),
        tables: &mut Tables,
    ) -> io::Result<bool> {
        let Self { setting, routes, scratch, emitted } = self;
        let route = &mut routes[route];
        let cutoffs = || route.lateness.cutoffs(record.at).filter(|_| !setting.is_run);
        let is_apart = !cutoffs().eq(route.cutoffs.iter().copied());
        let is_due = is_apart || route.batch.size_bytes() >= BATCH_BYTES;
        if is_due {
            let cutoffs = cutoffs().collect();
            route.flush(setting, scratch, emitted, tables);
            route.cutoffs = cutoffs;
        }
        route
            .unpack(&setting.plan.operators[route.operator], record, found)
            .ok_or_else(malformed)?;
        route.stamps.push((record.at, id));
        Ok(is_due)
    }

    /// Hands on every row so far.
    pub fn flush(&mut self, tables: &mut Tables) {
        let Self { setting, routes, scratch, emitted } = self;
        routes.iter_mut().for_each(|route| route.flush(setting, scratch, emitted, tables));
    }
}

impl Route {
    #[inline]
    fn unpack(&mut self, operator: &Operator, record: Record, found: Option<&[u8]>) -> Option<()> {
        let (batch, mut body) = (&mut self.batch, record.body);
        let (row, mut time) = (batch.push_row(0, 0), Nanos::from_le_bytes(take(&mut body)?));
        self.own.take(&mut body, (batch, row), &mut self.misfits)?;
        if let Some(join) = &operator.join {
            batch.set(&join.matched, row, Value::Bool(found.is_some()));
            if let Some(mut found) = found {
                if join.takes_time {
                    time = Nanos::from_le_bytes(take(&mut found)?);
                }
                self.taken.take(&mut found, (batch, row), &mut self.misfits)?;
            }
        }
        batch.set_event_time(row, time);
        Some(())
    }

    fn flush(
        &mut self,
        setting: &Setting,
        scratch: &mut Scratch,
        out: &mut Emitted,
        tables: &mut Tables,
    ) {
        if self.stamps.is_empty() {
            return;
        }
        let Operator { stream, join, .. } = &setting.plan.operators[self.operator];
        let counts = out.counts.entry(self.operator).or_default();
        if join.is_some() {
            counts.failed_values += derive(&setting.plan, *stream, &mut self.batch, scratch);
        }
        counts.failed_values += self.misfits.len() as u64;
        let (batch, stamps) = (&self.batch, &self.stamps);
        out.times.entry(*stream).or_insert(Span::EMPTY).cover(batch);
        let skipped = self.skipped.iter().map(|&rollup| (rollup, Nanos::MAX));
        tables.skip_before(self.cutoffs.iter().copied().chain(skipped));
        tables.count(*stream, batch);
        tables.end_skipping(|rollup, count, [first, last]| {
            out.missed.entry(rollup.id).or_default().add(Span(first, last));
            counts.skipped += count;
        });
        counts.skipped += if self.has_newer_reader { stamps.len() as u64 } else { 0 };
        let arrival = |record: usize| Some(stamps[record].0).filter(|_| !setting.is_run);
        self.outlets.pack(batch, arrival, &mut out.bundles);
        if let Some(intake) = &self.intake {
            out.ad_events.push(|events| {
                for record in 0..stamps.len() {
                    let at = arrival(record).unwrap_or(setting.now);
                    let put = check_money(&setting.plan.streams[*stream], &self.misfits, record)
                        .and_then(|()| {
                            intake.put_event(batch, record, at, setting.ledger_began, events)
                        });
                    let Err(unfit) = put else { continue };
                    counts.unbooked += 1;
                    out.unbooked.insert(self.operator, unfit);
                }
            });
        }
        if let Some(writer) = &self.fields {
            let (rows, mut fields) = (out.rows.entry(*stream).or_default(), Vec::new());
            for (record, &(_, id)) in stamps.iter().enumerate() {
                let (time, booked_at) = (batch.event_time(record), setting.now);
                if !setting.row_streams[stream].contains(&time) {
                    continue;
                }
                fields.clear();
                writer.put(batch, record, &mut fields);
                rows.push(|out| {
                    Row { id, time, booked_at, fields: &fields, ..Row::default() }.put(out)
                });
            }
        }
        self.batch.clear();
        self.stamps.clear();
        self.misfits.clear();
    }
}

/// An event that has lost a value which decides its charge would be billed wrongly.
fn check_money(stream: &Stream, misfits: &[Misfit], record: usize) -> Result<(), Unfit> {
    for Misfit { column, text, .. } in misfits.iter().filter(|misfit| misfit.row == record) {
        let is_its = |name: &&str| stream.ledger_fields(name).any(|field| field.column == *column);
        if let Some(field) = Ledger::MONEY_FIELDS.into_iter().find(is_its) {
            let cause = "it does not fit the type that the field was given while the record waited";
            return Err(Unfit::Wrong { field, found: text.clone(), cause });
        }
    }
    Ok(())
}

/// Computes the hidden columns of a join's rows, and says how many values failed. The records were
/// acknowledged long ago and cannot be rejected, so such a value is NULL.
fn derive(plan: &Plan, stream: usize, batch: &mut Batch, scratch: &mut Scratch) -> u64 {
    let (stream, selection, mut failed) = (&plan.streams[stream], Selection::all_of(batch), 0);
    let context = &Context { arrival: 0, stream: &stream.name, file: None };
    let job = Job { context, selection: Some(&selection), text_end_max: usize::MAX };
    scratch.forget();
    for derived in &stream.derived {
        for rows in selection.rows(derived.column.level).chunks(Expr::ROWS_MAX) {
            failed += derived.expr.store_rows(batch, &derived.column, rows, &job, scratch).len();
        }
    }
    for miss in scratch.misses.take() {
        plan.lookups[miss.lookup].tally.add(1, (!miss.is_null).then_some(&miss.key));
    }
    failed as u64
}
