//! The rows of the `ledger` stream, and the stored form of the fields that they carry.
//!
//! An event may wait through changes of config, so its fields describe themselves. Each that is not
//! NULL is a tag, a little-endian u32 that hashes its name and type, and then its value as bytes
//! behind their length.

use bidtally_expr::{
    Batch, Column, Context, Decimal, Effect, Expr, Job, Lookup, Nanos, Scratch, Type, Value,
};
use bidtally_plan::{Derived, Field, Plan, Stream};
use xxhash_rust::xxh3::xxh3_64;

use crate::event::{put_bytes, take_array, take_bytes};

/// As the decoder's: small enough to stay in the cache.
const BATCH_BYTES: usize = 16 << 10;
/// In the order in which they are declared, so that an effect's number is its batch's.
const EFFECTS: [Effect; 4] =
    [Effect::Add, Effect::AddMoney, Effect::AddCounts, Effect::RetractCounts];

/// The fields that the books fill in, whatever the event carried.
pub(crate) const OWN_FIELDS: [&str; 6] =
    ["type", "campaign", "account", "media_cost", "spend", "booked_at"];

/// One row of the `ledger` stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row<'a> {
    /// No other row has it. It is zero unless [`Extras::row_ids`](crate::Extras::row_ids) is set.
    pub id: u128,
    /// The event's time, which places the row in a window.
    pub time: Nanos,
    /// When it was booked.
    pub booked_at: Nanos,
    /// [`Event::fields`](crate::Event::fields), or none for a correction by hand.
    pub fields: &'a [u8],
    /// Whether its `type` is `adjustment`, in place of the event's.
    pub is_adjustment: bool,
    /// Of an adjustment: -1 if its event leaves the counts of the campaign's reports, and 1 if it
    /// enters them. Only rollups heed it, so the stored form lacks it.
    pub recount: i8,
    /// The campaign's id.
    pub campaign: &'a str,
    /// Its account's.
    pub account: &'a str,
    /// What the media cost.
    pub media_cost: Decimal,
    /// What the advertiser pays.
    pub spend: Decimal,
}

pub(crate) fn tag_of(field: &Field) -> u32 {
    xxh3_64(format!("{} {}", field.column.ty.name(), field.name).as_bytes()) as u32
}

/// Stores a record's fields for its [`Row`].
pub struct FieldWriter(Vec<(u32, Column)>);

impl FieldWriter {
    pub(crate) fn new(fields: &[Field]) -> Self {
        // A row gets its campaign from the books.
        let kept =
            fields.iter().filter(|field| field.column.level == 0 && field.name != "campaign");
        Self(kept.map(|field| (tag_of(field), field.column)).collect())
    }

    /// For a join or a de-duplicated stream, whose rows go to sinks in the same form.
    pub fn for_sinks(stream: &Stream) -> Self {
        Self(stream.fields_of_row().map(|field| (tag_of(field), field.column)).collect())
    }

    /// Appends the fields of one record.
    pub fn put(&self, batch: &Batch, record: usize, out: &mut Vec<u8>) {
        let row = batch.rows(0).row(record);
        for (tag, column) in self.0.iter().filter(|(_, column)| column.is_present(row)) {
            out.extend_from_slice(&tag.to_le_bytes());
            match column.ty {
                Type::String => put_bytes(out, batch.text(row[column.word]).as_bytes()),
                Type::Decimal => put_bytes(out, &column.decimal(row).0.to_le_bytes()),
                _ => put_bytes(out, &row[column.word].to_le_bytes()),
            }
        }
    }
}

/// Gathers rows into batches of the plan's `ledger` stream.
///
/// A row with a [`recount`](Row::recount) becomes two. The adjustment changes only the sums of
/// money, and a copy of the event's own row enters or leaves every other measure.
pub struct RowBatch {
    stream: Option<Stream>,
    /// One for each of [`EFFECTS`].
    batches: [Batch; 4],
    /// The rows of each whose expressions have yet to be computed, and when they were booked.
    underived: [Vec<u32>; 4],
    booked_at: Nanos,
    /// The carried fields that some rollup reads, by tag.
    carried: Vec<(u32, Column)>,
    /// The columns of [`OWN_FIELDS`].
    own: [Option<Column>; 6],
    scratch: Scratch,
    lookups: Vec<Lookup>,
    failed_values: u64,
}

impl RowBatch {
    /// With no ledger in the plan, or no rollup of its stream, it keeps nothing.
    pub fn new(plan: &Plan) -> Self {
        let index = plan.ledger.as_ref().map(|ledger| ledger.stream);
        let inputs = plan.rollups.iter().flat_map(|rollup| &rollup.inputs);
        let inputs: Vec<_> = inputs.filter(|input| Some(input.stream) == index).collect();
        let stream = inputs.first().map(|input| plan.streams[input.stream].clone());
        let fields = stream.as_ref().map_or(&[][..], |stream| &stream.fields);

        let mut read: Vec<Column> = Vec::new();
        for input in inputs {
            read.extend(
                input.keys.iter().chain(&input.filter).chain(input.arguments.iter().flatten()),
            );
        }
        for derived in stream.iter().flat_map(|stream| &stream.derived) {
            read.extend(derived.expr.columns());
        }
        let read = || fields.iter().filter(|field| read.contains(&field.column));
        let layout = stream.as_ref().map(|stream| stream.layout.clone()).unwrap_or_default();
        Self {
            batches: EFFECTS.map(|effect| {
                let mut batch = Batch::new(&layout);
                batch.effect = effect;
                batch
            }),
            carried: read().map(|field| (tag_of(field), field.column)).collect(),
            own: OWN_FIELDS
                .map(|name| read().find(|field| field.name == name).map(|field| field.column)),
            underived: Default::default(),
            booked_at: 0,
            scratch: Scratch::default(),
            lookups: plan.lookups.clone(),
            failed_values: 0,
            stream,
        }
    }

    /// Adds a row.
    pub fn push(&mut self, row: &Row) {
        if self.stream.is_none() {
            return;
        }
        if row.booked_at != self.booked_at {
            self.derive();
            self.booked_at = row.booked_at;
        }
        if row.recount == 0 {
            return self.push_for(Effect::Add, row);
        }
        self.push_for(Effect::AddMoney, row);
        let own = |Decimal(difference)| Decimal(difference * i128::from(row.recount));
        let (media_cost, spend) = (own(row.media_cost), own(row.spend));
        let effect = if row.recount < 0 { Effect::RetractCounts } else { Effect::AddCounts };
        self.push_for(effect, &Row { is_adjustment: false, media_cost, spend, ..*row });
    }

    fn push_for(&mut self, effect: Effect, row: &Row) {
        let batch = &mut self.batches[effect as usize];
        let record = batch.push_row(0, 0);
        batch.set_event_time(record, row.time);
        let mut fields = row.fields;
        while let Some((tag, bytes)) = take_array(&mut fields).zip(take_bytes(&mut fields)) {
            let tag = u32::from_le_bytes(tag);
            if let Some((_, column)) = self.carried.iter().find(|(known, _)| *known == tag) {
                set_stored(batch, column, record, bytes);
            }
        }

        let [kind, own @ ..] = &self.own;
        if let Some(column) = kind {
            let sent = match batch.get(column, record) {
                Value::String(text) if text.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                    Some(text.to_ascii_lowercase())
                }
                _ => None,
            };
            if let Some(kind) = row.is_adjustment.then_some("adjustment").or(sent.as_deref()) {
                batch.set(column, record, Value::String(kind));
            }
        }
        let values = [
            Value::String(row.campaign),
            Value::String(row.account),
            Value::Decimal(row.media_cost),
            Value::Decimal(row.spend),
            Value::Time(row.booked_at),
        ];
        for (column, value) in own.iter().zip(values) {
            column.iter().for_each(|column| batch.set(column, record, value));
        }
        self.underived[effect as usize].push(record as u32);
    }

    /// Computes the rollups' expressions for the rows that lack them, which were booked together.
    fn derive(&mut self) {
        let Some(stream) = &self.stream else { return };
        let context = &Context { arrival: self.booked_at, stream: &stream.name, file: None };
        let job = Job { context, selection: None, text_end_max: usize::MAX };
        for (batch, rows) in self.batches.iter_mut().zip(&mut self.underived) {
            for rows in rows.chunks(Expr::ROWS_MAX) {
                self.scratch.forget();
                for Derived { expr, column, .. } in &stream.derived {
                    // The row is booked, so it cannot be rejected: a value that fails is NULL.
                    let failures = expr.store_rows(batch, column, rows, &job, &mut self.scratch);
                    self.failed_values += failures.len() as u64;
                }
            }
            rows.clear();
        }
        for miss in self.scratch.misses.take() {
            self.lookups[miss.lookup].tally.add(1, (!miss.is_null).then_some(&miss.key));
        }
    }

    /// Whether it should be drained before it takes more.
    pub fn is_full(&self) -> bool {
        self.batches.iter().any(|batch| batch.size_bytes() >= BATCH_BYTES)
    }

    /// Hands over the rows so far, if there are any.
    pub fn drain(&mut self, count: &mut dyn FnMut(&Batch)) {
        self.derive();
        for batch in self.batches.iter_mut().filter(|batch| !batch.rows(0).is_empty()) {
            count(batch);
            batch.clear();
        }
    }

    /// How many of the rollups' expressions have failed on a row that was drained, and so gave NULL.
    pub fn failed_values(&self) -> u64 {
        self.failed_values
    }
}

fn set_stored(batch: &mut Batch, column: &Column, record: usize, bytes: &[u8]) -> Option<()> {
    match column.ty {
        Type::String => batch.set(column, record, Value::String(str::from_utf8(bytes).ok()?)),
        Type::Decimal => {
            let decimal = Decimal(i128::from_le_bytes(bytes.try_into().ok()?));
            batch.set(column, record, Value::Decimal(decimal));
        }
        _ => {
            let word = u64::from_le_bytes(bytes.try_into().ok()?);
            column.set_word(batch.rows_mut(0).row_mut(record), word);
        }
    }
    Some(())
}
