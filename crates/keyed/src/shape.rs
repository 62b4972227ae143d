//! A shape says whom some records are for, and what their bodies hold.
//!
//! A record may wait through a change of config, or cross to a node that has another. So its values
//! are found by what they mean, and never by their place in a plan.
//!
//! ```text
//! shape  operator u64 | is_with u8 | is_booked u8 | is_sent u8 | level*
//! level  parent varint | hash of its path u64 | cell count varint | cell*
//! cell   type u8 | meaning u64 | name u64
//! ```

use bidtally_expr::Type;
use bidtally_plan::{Stream, spell_path};
use bidtally_rollup::{put_varint, take_varint};
use bidtally_store::codec::take;
use xxhash_rust::xxh3::xxh3_64;

/// A type's number is its index here.
const TYPES: [Type; 6] =
    [Type::Uint, Type::Int, Type::Decimal, Type::String, Type::Bool, Type::Time];
/// No record nests deeper, and reading one recurses once for each level.
const DEPTH_MAX: usize = 1024;

/// Whom some records are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The id of a `dedup` or a join.
    pub operator: u64,
    /// Whether they are only to be remembered, as those of a join's `with` are. Such records have
    /// no levels, since the operator's meaning fixes what they hold.
    pub is_with: bool,
}

impl Address {
    /// Reads the start of a stored shape.
    pub fn of(mut shape: &[u8]) -> Option<Self> {
        let (operator, [is_with]) = (u64::from_le_bytes(take(&mut shape)?), take(&mut shape)?);
        Some(Self { operator, is_with: is_with == 1 })
    }
}

pub struct Shape {
    pub address: Address,
    /// Whether the config that took these records had the ledger book their rows.
    pub is_booked: bool,
    /// Whether it had their rows sent to a sink. If not, they lack the fields that only sinks read.
    pub is_sent: bool,
    /// Each after the one that contains it. The record's own is first.
    pub levels: Vec<Level>,
}

pub struct Level {
    /// An index into [`Shape::levels`].
    pub parent: usize,
    pub path: u64,
    pub cells: Vec<Label>,
}

/// What a value is. See [`Cell`](bidtally_plan::Cell).
#[derive(Clone, Copy)]
pub struct Label {
    pub ty: Type,
    pub meaning: u64,
    pub name: u64,
}

/// The shape of records that an operator is only to remember.
pub fn shape_to_remember(operator: u64) -> Vec<u8> {
    let address = Address { operator, is_with: true };
    Shape { address, is_booked: false, is_sent: false, levels: Vec::new() }.encode()
}

pub fn path_hash(stream: &Stream, level: usize) -> u64 {
    xxh3_64(spell_path(&stream.levels[level]).as_bytes())
}

impl Shape {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = self.address.operator.to_le_bytes().to_vec();
        out.extend([self.address.is_with, self.is_booked, self.is_sent].map(u8::from));
        for Level { parent, path, cells } in &self.levels {
            put_varint(&mut out, *parent as u64);
            out.extend(path.to_le_bytes());
            put_varint(&mut out, cells.len() as u64);
            for Label { ty, meaning, name } in cells {
                out.push(TYPES.iter().take_while(|other| *other != ty).count() as u8);
                out.extend([meaning, name].map(|word| word.to_le_bytes()).as_flattened());
            }
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (address, mut rest) = (Address::of(bytes)?, bytes.get(9..)?);
        let (rest, mut levels, mut depths) = (&mut rest, Vec::new(), Vec::<usize>::new());
        let [is_booked, is_sent] = take(rest)?.map(|flag| flag == 1);
        while !rest.is_empty() {
            let (parent, path) = (take_varint(rest)? as usize, u64::from_le_bytes(take(rest)?));
            let depth = if levels.is_empty() { 0 } else { depths.get(parent)? + 1 };
            depths.push(Some(depth).filter(|depth| *depth <= DEPTH_MAX)?);
            let cells = (0..take_varint(rest)?).map(|_| {
                let ty = *TYPES.get(usize::from(take::<1>(rest)?[0]))?;
                let [meaning, name] = [take(rest)?, take(rest)?].map(u64::from_le_bytes);
                Some(Label { ty, meaning, name })
            });
            levels.push(Level { parent, path, cells: cells.collect::<Option<_>>()? });
        }
        (address.is_with == levels.is_empty()).then_some(Self {
            address,
            is_booked,
            is_sent,
            levels,
        })
    }
}
