//! A row of the `ledger` stream on its way to a sink: its stored form, and its values by column.
//!
//! ```text
//! row   id u128 | time i64 | booked at i64 | is adjustment u8 | media cost i128 | spend i128
//!       | campaign | account | fields
//! ```
//!
//! Numbers are little-endian. The last three are bytes behind their length, as in an event.

use bidtally_expr::{Decimal, Nanos, Type, Value};
use bidtally_plan::{Plan, Stream};

use crate::event::{put_bytes, take_array, take_bytes};
use crate::rows::{OWN_FIELDS, tag_of};
use crate::{Kind, Row};

impl<'a> Row<'a> {
    /// Appends the stored form.
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.to_le_bytes());
        out.extend_from_slice(&self.time.to_le_bytes());
        out.extend_from_slice(&self.booked_at.to_le_bytes());
        out.push(self.is_adjustment.into());
        out.extend_from_slice(&self.media_cost.0.to_le_bytes());
        out.extend_from_slice(&self.spend.0.to_le_bytes());
        for bytes in [self.campaign.as_bytes(), self.account.as_bytes(), self.fields] {
            put_bytes(out, bytes);
        }
    }

    /// Reads one from the front of `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            id: u128::from_le_bytes(take_array(bytes)?),
            time: Nanos::from_le_bytes(take_array(bytes)?),
            booked_at: Nanos::from_le_bytes(take_array(bytes)?),
            is_adjustment: take_array(bytes)? != [0],
            recount: 0,
            media_cost: Decimal(i128::from_le_bytes(take_array(bytes)?)),
            spend: Decimal(i128::from_le_bytes(take_array(bytes)?)),
            campaign: str::from_utf8(take_bytes(bytes)?).ok()?,
            account: str::from_utf8(take_bytes(bytes)?).ok()?,
            fields: take_bytes(bytes)?,
        })
    }
}

/// Gives a row's value for each field of a plan's `ledger` stream, whatever plan it was booked under.
pub struct RowValues {
    /// Each field's tag and type.
    fields: Vec<(u32, Type)>,
    /// The places of [`OWN_FIELDS`].
    own: [Option<usize>; 6],
}

impl RowValues {
    /// With no ledger in the plan, there are no fields.
    pub fn new(plan: &Plan) -> Self {
        let stream = plan.ledger.as_ref().map(|ledger| &plan.streams[ledger.stream]);
        let fields = stream.map_or(&[][..], |stream| &stream.fields);
        Self {
            fields: fields.iter().map(|field| (tag_of(field), field.column.ty)).collect(),
            own: OWN_FIELDS.map(|name| fields.iter().position(|field| field.name == name)),
        }
    }

    /// For the rows of a join or of a de-duplicated stream, which carry all their own values.
    pub fn of_stream(stream: &Stream) -> Self {
        let fields = stream.fields_of_row().map(|field| (tag_of(field), field.column.ty));
        Self { fields: fields.collect(), own: [None; 6] }
    }

    /// Appends a value for each field. One that the row lacks, or has in another type, is NULL.
    pub fn push<'a>(&self, row: &Row<'a>, out: &mut Vec<Value<'a>>) {
        let start = out.len();
        out.resize(start + self.fields.len(), Value::Null);
        let (values, mut fields) = (&mut out[start..], row.fields);
        while let Some((tag, bytes)) = take_array(&mut fields).zip(take_bytes(&mut fields)) {
            let tag = u32::from_le_bytes(tag);
            if let Some(place) = self.fields.iter().position(|&(known, _)| known == tag) {
                values[place] = value_of(self.fields[place].1, bytes).unwrap_or(Value::Null);
            }
        }
        let kind = match self.own[0].map(|place| values[place]) {
            _ if row.is_adjustment => Some("adjustment"),
            Some(Value::String(sent)) => Kind::named(sent).map(Kind::name),
            _ => None,
        };
        let own = [
            kind.map_or(Value::Null, Value::String),
            Value::String(row.campaign),
            Value::String(row.account),
            Value::Decimal(row.media_cost),
            Value::Decimal(row.spend),
            Value::Time(row.booked_at),
        ];
        for (place, value) in self.own.into_iter().zip(own) {
            place.into_iter().for_each(|place| values[place] = value);
        }
    }
}

fn value_of(ty: Type, bytes: &[u8]) -> Option<Value<'_>> {
    let word = || bytes.try_into().ok().map(u64::from_le_bytes);
    Some(match ty {
        Type::String => Value::String(str::from_utf8(bytes).ok()?),
        Type::Decimal => Value::Decimal(Decimal(i128::from_le_bytes(bytes.try_into().ok()?))),
        Type::Uint => Value::Uint(word()?),
        Type::Int => Value::Int(word()? as i64),
        Type::Time => Value::Time(word()? as Nanos),
        Type::Bool => Value::Bool(word()? != 0),
    })
}
