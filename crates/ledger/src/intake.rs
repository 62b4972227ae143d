//! Checks a stream's records as ad events, and turns them into [`Event`]s.

mod amounts;

use std::io::Write;
use std::time::Duration;

use bidtally_expr::{Batch, Column, Nanos, Type, Value, format_time};
use bidtally_plan::{Field, Plan, PriceKey, format_duration};

use crate::placeholder::{self, is_no_number, is_placeholder};
use crate::price::Decrypter;
use crate::rows::FieldWriter;
use crate::{Event, Kind, device_id};
use amounts::Amounts;

/// Reads the ad events of one stream.
pub struct Intake {
    kind: Source,
    campaign: Source,
    exchange: Source,
    auction: Source,
    device: Source,
    price: Source,
    currency: Source,
    quantity: Source,
    event_id: Source,
    name: Source,
    /// By the index of the stream's fields: the test for text that means no value.
    placeholders: Vec<IsPlaceholder>,
    /// Whether the stream leaves `exchange` out, so that keys for the exchange "" are for all.
    is_exchange_implied: bool,
    fields: FieldWriter,
    decrypters: Vec<(String, Vec<Decrypter>)>,
    dedup_for: Duration,
    billing_wait: Duration,
}

/// The columns that may hold one of an event's fields. The first that is not NULL counts.
type Source = Vec<Column>;
type IsPlaceholder = fn(&str) -> bool;

/// Why a record is no ad event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unfit {
    /// A field that this kind of event needs is NULL or empty.
    Missing(&'static str),
    /// A field's value makes no sense.
    Wrong {
        /// The field's name.
        field: &'static str,
        /// Its value, as sent.
        found: String,
        /// What is wrong with it.
        cause: &'static str,
    },
    /// It is older than the ledger's memory of duplicates, as the text says.
    Forgotten(String),
}

const ID_BYTES_MAX: usize = 256;

/// Room for the text of a 64-bit number.
type Digits = [u8; 20];

impl Intake {
    /// `None` if the ledger does not read this stream.
    pub fn new(plan: &Plan, stream: usize, keys: &[PriceKey]) -> Option<Self> {
        let ledger = plan.ledger.as_ref().filter(|ledger| ledger.streams.contains(&stream))?;
        let stream = &plan.streams[stream];
        let column = |name| stream.ledger_fields(name).map(|field| field.column).collect();
        let placeholder = |field: &Field| match field.name.as_str() {
            "auction" | "exchange" | "device" | "event_id" => is_placeholder as IsPlaceholder,
            // An action is billed even if its `value` or its time was never filled in.
            _ => is_no_number,
        };
        let mut decrypters: Vec<(String, Vec<Decrypter>)> = Vec::new();
        for key in keys {
            match decrypters.iter_mut().find(|(exchange, _)| *exchange == key.exchange) {
                Some((_, known)) => known.push(Decrypter::new(key)),
                None => decrypters.push((key.exchange.clone(), vec![Decrypter::new(key)])),
            }
        }
        Some(Self {
            kind: column("type"),
            campaign: column("campaign"),
            exchange: column("exchange"),
            auction: column("auction"),
            device: column("device"),
            price: column("price"),
            currency: column("currency"),
            quantity: column("quantity"),
            event_id: column("event_id"),
            name: column("name"),
            placeholders: stream.fields.iter().map(placeholder).collect(),
            is_exchange_implied: stream.ledger_fields("exchange").all(|field| field.is_implied),
            fields: FieldWriter::new(stream.declared_fields()),
            decrypters,
            dedup_for: ledger.terms.dedup_for,
            billing_wait: ledger.terms.billing_wait,
        })
    }

    /// Whether text that is no number stands for NULL in the stream's field of this index, as an
    /// unreplaced macro does in a `price` that is declared as a `decimal`.
    pub fn means_null(&self, field: usize, text: &str) -> bool {
        self.placeholders[field](text.trim_ascii())
    }

    /// Judges one record, whose event time is set, and appends its event to `out` if it is fit.
    /// `began` is when the ledger took its first event.
    pub fn put_event(
        &self,
        batch: &Batch,
        record: usize,
        arrival: Nanos,
        began: Option<Nanos>,
        out: &mut Vec<u8>,
    ) -> Result<(), Unfit> {
        let value = |source: &Source| {
            let mut values = source.iter().map(|column| batch.get(column, record));
            values.find(|value| !matches!(value, Value::Null)).unwrap_or(Value::Null)
        };
        let mut digits = [Digits::default(); 8];
        let mut digits = digits.iter_mut();
        let row = batch.rows(0).row(record);
        let mut text = |source: &Source| match source.iter().find(|column| column.is_present(row)) {
            None => "",
            Some(column) if column.ty == Type::String => batch.text(row[column.word]),
            Some(column) => {
                digits_of(batch.get(column, record), digits.next().expect("one for each text"))
            }
        };

        let kind = text(&self.kind);
        let kind = match Kind::named(kind) {
            Some(kind) => kind,
            None if kind.is_empty() => return Err(Unfit::Missing("type")),
            None => {
                let cause = "expected bid, win, loss, impression, click, conversion or action";
                return Err(Unfit::wrong("type", kind, cause));
            }
        };
        let campaign = match text(&self.campaign) {
            "" => return Err(Unfit::Missing("campaign")),
            text if placeholder::is_campaign_macro(text) => {
                return Err(Unfit::wrong("campaign", text, "the macro was not replaced"));
            }
            text => text,
        };
        if campaign.len() > ID_BYTES_MAX {
            let cause = "no campaign's id is longer than 256 bytes";
            return Err(Unfit::wrong("campaign", campaign, cause));
        }
        let sent_auction = text(&self.auction);
        let auction = real_id(sent_auction);
        if auction.is_empty() && kind < Kind::Conversion {
            let cause = "this event needs one, and that is a placeholder or a macro not replaced";
            return Err(match sent_auction {
                "" => Unfit::Missing("auction"),
                _ => Unfit::wrong("auction", sent_auction, cause),
            });
        }
        let (exchange, event_id) = (real_id(text(&self.exchange)), real_id(text(&self.event_id)));
        let (mut uuid, mut code) = ([0; 36], [0; 3]);
        let device = device_id(text(&self.device), &mut uuid);
        let (name, currency) = (text(&self.name), text(&self.currency));

        let sent = Amounts { price: value(&self.price), currency, quantity: value(&self.quantity) };
        let (price, currency, quantity) = sent.read(kind, self.decrypters(exchange), &mut code)?;
        let time = batch.event_time(record);
        let event = Event {
            kind,
            time,
            is_timed_by_arrival: kind == Kind::Action && time == arrival,
            campaign,
            exchange,
            auction,
            device,
            currency,
            event_id,
            name,
            price,
            quantity,
            fields: &[],
        };
        self.check_age(&event, arrival, began)?;
        event.put_with_fields(out, |out| self.fields.put(batch, record, out));
        Ok(())
    }

    fn check_age(&self, event: &Event, arrival: Nanos, began: Option<Nanos>) -> Result<(), Unfit> {
        let Event { kind, time, .. } = *event;
        let (key, memory) = match kind {
            Kind::Bid | Kind::Loss => ("billing_wait", self.billing_wait),
            _ => ("dedup_for", self.dedup_for),
        };
        let floor = arrival.saturating_sub(memory.as_nanos() as Nanos);
        if time >= floor || began.is_none_or(|began| began > floor) {
            return Ok(());
        }
        Err(Unfit::Forgotten(format!(
            "{} is more than {key} ({}) ago, so the ledger could not tell a duplicate {}",
            format_time(time),
            format_duration(memory),
            kind.name(),
        )))
    }

    fn decrypters(&self, exchange: &str) -> &[Decrypter] {
        let keys_of = |exchange| self.decrypters.iter().find(|(known, _)| known == exchange);
        let keys = keys_of(exchange).or_else(|| keys_of("").filter(|_| self.is_exchange_implied));
        keys.map_or(&[], |(_, decrypters)| decrypters)
    }
}

impl Unfit {
    fn wrong(field: &'static str, found: impl ToString, cause: &'static str) -> Self {
        Self::Wrong { field, found: found.to_string(), cause }
    }
}

/// Events that share a placeholder would pass for duplicates of each other.
fn real_id(text: &str) -> &str {
    if is_placeholder(text) { "" } else { text }
}

fn digits_of<'a>(value: Value<'_>, digits: &'a mut Digits) -> &'a str {
    match value {
        Value::Uint(_) | Value::Int(_) => {
            let mut rest = &mut digits[..];
            let len = write!(rest, "{value}").map_or(0, |()| size_of::<Digits>() - rest.len());
            str::from_utf8(&digits[..len]).unwrap_or_default()
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests;
