//! Checks a stream's records as ad events, and turns them into [`Event`]s.

use std::io::Write;
use std::mem;
use std::time::Duration;

use bidtally_expr::{Batch, Column, Decimal, Nanos, Value, format_time};
use bidtally_plan::{Plan, PriceKey, format_duration};

use crate::placeholder::{self, is_placeholder};
use crate::price::{self, Decrypter};
use crate::rows::FieldWriter;
use crate::{Event, Kind, Price, device_id};

/// Reads the ad events of one stream.
pub struct Intake {
    kind: Option<Column>,
    campaign: Option<Column>,
    exchange: Option<Column>,
    auction: Option<Column>,
    device: Option<Column>,
    price: Option<Column>,
    currency: Option<Column>,
    event_id: Option<Column>,
    name: Option<Column>,
    fields: FieldWriter,
    decrypters: Vec<(String, Vec<Decrypter>)>,
    dedup_for: Duration,
    billing_wait: Duration,
}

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
        let fields = &plan.streams[stream].fields;
        let column =
            |name| fields.iter().find(|field| field.name == name).map(|field| field.column);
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
            event_id: column("event_id"),
            name: column("name"),
            fields: FieldWriter::new(fields),
            decrypters,
            dedup_for: ledger.terms.dedup_for,
            billing_wait: ledger.terms.billing_wait,
        })
    }

    /// Judges one record, whose event time is set, and attaches its event to the batch if it is fit.
    /// `began` is when the ledger took its first event.
    pub fn attach(
        &self,
        batch: &mut Batch,
        record: usize,
        arrival: Nanos,
        began: Option<Nanos>,
    ) -> Result<(), Unfit> {
        let mut out = mem::take(&mut batch.attached);
        let verdict = self.read(batch, record, |event| {
            self.check_age(event, arrival, began)?;
            event.put_with_fields(&mut out, |out| self.fields.put(batch, record, out));
            Ok(())
        });
        batch.attached = out;
        verdict?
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

    fn read<T>(
        &self,
        batch: &Batch,
        record: usize,
        with: impl FnOnce(&Event) -> T,
    ) -> Result<T, Unfit> {
        let value = |column: &Option<Column>| {
            column.as_ref().map_or(Value::Null, |column| batch.get(column, record))
        };
        let mut digits = [Digits::default(); 8];
        let mut digits = digits.iter_mut();
        let mut text = |column| text_of(value(column), digits.next().expect("one for each text"));
        let wrong = |field, found: &str, cause| Unfit::Wrong { field, found: found.into(), cause };

        let kind = text(&self.kind);
        let kind = match Kind::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(kind))
        {
            Some(kind) => kind,
            None if kind.is_empty() => return Err(Unfit::Missing("type")),
            None => {
                let cause = "expected bid, win, loss, impression, click, conversion or action";
                return Err(wrong("type", kind, cause));
            }
        };
        let campaign = match text(&self.campaign) {
            "" => return Err(Unfit::Missing("campaign")),
            text if placeholder::is_campaign_macro(text) => {
                return Err(wrong("campaign", text, "the macro was not replaced"));
            }
            text => text,
        };
        if campaign.len() > ID_BYTES_MAX {
            return Err(wrong("campaign", campaign, "no campaign's id is longer than 256 bytes"));
        }
        let sent_auction = text(&self.auction);
        let auction = real_id(sent_auction);
        if auction.is_empty() && kind < Kind::Conversion {
            let cause = "this event needs one, and that is a placeholder or a macro not replaced";
            return Err(match sent_auction {
                "" => Unfit::Missing("auction"),
                _ => wrong("auction", sent_auction, cause),
            });
        }
        let (exchange, event_id) = (real_id(text(&self.exchange)), real_id(text(&self.event_id)));
        let (mut uuid, mut code) = ([0; 36], [0; 3]);
        let device = device_id(text(&self.device), &mut uuid);
        let (name, currency) = (text(&self.name), text(&self.currency));

        let price = value(&self.price);
        let mut price = self
            .price(kind, exchange, price)
            .map_err(|cause| wrong("price", &price.to_string(), cause))?;
        let currency = match currency.trim_ascii() {
            "" => "",
            // A price in a currency that is not known is not known either.
            text if placeholder::is_unknown(text) => {
                price = if price == Price::Audit { price } else { Price::None };
                ""
            }
            text => currency_code(text, &mut code)
                .ok_or_else(|| wrong("currency", text, "expected three letters, such as USD"))?,
        };
        let time = batch.event_time(record);
        Ok(with(&Event {
            kind,
            time,
            is_timed_by_arrival: false,
            campaign,
            exchange,
            auction,
            device,
            currency,
            event_id,
            name,
            price,
            quantity: None,
            fields: &[],
        }))
    }

    fn price(&self, kind: Kind, exchange: &str, value: Value) -> Result<Price, &'static str> {
        let keys = self.decrypters.iter().find(|(known, _)| known == exchange);
        let is_billed = matches!(kind, Kind::Win | Kind::Impression);
        let decrypters = keys.filter(|_| is_billed).map_or(&[][..], |(_, decrypters)| decrypters);
        let whole = |number: i128| price::checked(Decimal(number * Decimal::SCALE));
        let price = match value {
            Value::Null => Ok(Price::None),
            Value::String(text) => price::read(text, decrypters),
            _ if !decrypters.is_empty() => {
                Err("this exchange encrypts prices, so declare it as a string")
            }
            Value::Decimal(cpm) => price::checked(cpm),
            Value::Uint(cpm) => whole(cpm.into()),
            Value::Int(cpm) => whole(cpm.into()),
            Value::Bool(_) | Value::Time(_) => Err("expected a number"),
        };
        // No other event's price is booked, so a bad one is no reason to lose the event.
        if is_billed { price } else { Ok(price.unwrap_or_default()) }
    }
}

/// Events that share a placeholder would pass for duplicates of each other.
fn real_id(text: &str) -> &str {
    if is_placeholder(text) { "" } else { text }
}

fn text_of<'a>(value: Value<'a>, digits: &'a mut Digits) -> &'a str {
    match value {
        Value::String(text) => text,
        Value::Uint(_) | Value::Int(_) => {
            let mut rest = &mut digits[..];
            let len = write!(rest, "{value}").map_or(0, |()| size_of::<Digits>() - rest.len());
            str::from_utf8(&digits[..len]).unwrap_or_default()
        }
        _ => "",
    }
}

fn currency_code<'a>(text: &str, code: &'a mut [u8; 3]) -> Option<&'a str> {
    *code = text.as_bytes().try_into().ok()?;
    code.make_ascii_uppercase();
    str::from_utf8(code).ok().filter(|code| code.bytes().all(|byte| byte.is_ascii_uppercase()))
}

#[cfg(test)]
mod tests;
