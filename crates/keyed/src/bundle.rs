//! A bundle is some records of one shape. Stored or sent, bundles lie one after another:
//!
//! ```text
//! bundle  length varint | shape | length varint | record*
//! ```

use bidtally_expr::Nanos;
use bidtally_rollup::{put_varint, take_varint};

use crate::Record;
use crate::shape::Shape;

/// Some records of one shape.
#[derive(Debug)]
pub struct Bundle {
    /// It starts with an [`Address`](crate::Address).
    pub shape: Vec<u8>,
    /// In their stored form.
    pub records: Vec<u8>,
    /// When the earliest of them arrived.
    pub first: Nanos,
}

impl Bundle {
    /// Appends its stored form.
    pub fn put(&self, out: &mut Vec<u8>) {
        for part in [&self.shape, &self.records] {
            put_varint(out, part.len() as u64);
            out.extend_from_slice(part);
        }
    }

    /// The stored bundles in `bytes`. `None` unless all their shapes and records are whole.
    pub fn take_all(mut bytes: &[u8]) -> Option<Vec<Self>> {
        let mut bundles = Vec::new();
        while !bytes.is_empty() {
            let (shape, records) = take_parts(&mut bytes)?;
            Shape::decode(shape)?;
            let (mut unread, mut first) = (records, Nanos::MAX);
            while !unread.is_empty() {
                first = first.min(Record::take(&mut unread)?.at);
            }
            bundles.push(Self { shape: shape.to_vec(), records: records.to_vec(), first });
        }
        Some(bundles)
    }
}

fn take_parts<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut part = || {
        let len = usize::try_from(take_varint(bytes)?).ok()?;
        bytes.split_off(..len)
    };
    Some((part()?, part()?))
}

/// Gathers records into a bundle for each shape.
#[derive(Debug, Default)]
pub struct Bundles(Vec<Bundle>);

impl Bundles {
    /// The bundle for a shape. It may be new, and then is empty.
    pub fn of(&mut self, shape: &[u8]) -> &mut Bundle {
        let place = self.0.iter().position(|bundle| bundle.shape == shape).unwrap_or_else(|| {
            self.0.push(Bundle { shape: shape.to_vec(), records: Vec::new(), first: Nanos::MAX });
            self.0.len() - 1
        });
        &mut self.0[place]
    }

    /// Adds a record.
    #[inline]
    pub fn push(&mut self, shape: &[u8], record: Record) {
        self.of(shape).push(record);
    }

    /// Adds all the records of a bundle.
    pub fn add(&mut self, bundle: Bundle) {
        let own = self.of(&bundle.shape);
        own.first = own.first.min(bundle.first);
        own.records.extend(bundle.records);
    }

    /// The size of its records.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|bundle| bundle.records.len()).sum()
    }

    /// Takes the bundles that have records.
    pub fn take(&mut self) -> Vec<Bundle> {
        self.0.drain(..).filter(|bundle| !bundle.records.is_empty()).collect()
    }
}

impl Bundle {
    /// Adds a record.
    #[inline]
    pub fn push(&mut self, record: Record) {
        self.first = self.first.min(record.at);
        record.put(&mut self.records);
    }
}

/// Deals stored bundles out into a body for each shard. The same bundles give the same bodies.
pub struct Dealer(Vec<Bundles>);

impl Dealer {
    /// For so many shards.
    pub fn new(shards: u32) -> Self {
        Self((0..shards).map(|_| Bundles::default()).collect())
    }

    /// Gives out each body as it passes `body_bytes`. `Ok(None)` means that the row is malformed.
    pub fn deal<E>(
        &mut self,
        mut row: &[u8],
        body_bytes: usize,
        mut emit: impl FnMut(usize, Vec<u8>) -> Result<(), E>,
    ) -> Result<Option<()>, E> {
        while !row.is_empty() {
            let Some((shape, records)) = take_parts(&mut row) else { return Ok(None) };
            for record in Record::all(records) {
                // The top of a hash spreads a shard's own work, so a shard is chosen by other bits.
                let shard = Record { hash: record.hash << 64, ..record }.share(self.0.len());
                self.0[shard].push(shape, record);
                if self.0[shard].bytes() >= body_bytes {
                    emit(shard, body(&mut self.0[shard]))?;
                }
            }
        }
        Ok(Some(()))
    }

    /// The bodies that are left, each with its shard.
    pub fn finish(self) -> impl Iterator<Item = (usize, Vec<u8>)> {
        let bodies = self.0.into_iter().map(|mut bundles| body(&mut bundles));
        bodies.enumerate().filter(|(_, body)| !body.is_empty())
    }
}

fn body(bundles: &mut Bundles) -> Vec<u8> {
    let mut body = Vec::new();
    bundles.take().iter().for_each(|bundle| bundle.put(&mut body));
    body
}
