//! Reads what an event says of money: its price, that price's currency, and its multiplier.

use bidtally_expr::{Decimal, Value, parse_decimal};

use super::Unfit;
use crate::placeholder::{is_no_number, is_placeholder, is_unknown};
use crate::price::{self, Decrypter};
use crate::{Kind, Price, Quantity};

/// The fields as they were sent.
pub(super) struct Amounts<'a> {
    pub price: Value<'a>,
    pub currency: &'a str,
    pub quantity: Value<'a>,
}

impl Amounts<'_> {
    /// Gives the price, its currency in `code`, and the multiplier. A bad one rejects only a win or
    /// an impression, since no other event is billed by them.
    pub fn read<'a>(
        &self,
        kind: Kind,
        decrypters: &[Decrypter],
        code: &'a mut [u8; 3],
    ) -> Result<(Price, &'a str, Option<Quantity>), Unfit> {
        let is_billed = matches!(kind, Kind::Win | Kind::Impression);
        let mut price = match read_price(self.price, if is_billed { decrypters } else { &[] }) {
            Err(cause) if is_billed => return Err(Unfit::wrong("price", self.price, cause)),
            price => price.unwrap_or_default(),
        };
        let quantity = match read_quantity(self.quantity) {
            // The quantity of a purchase is no multiplier.
            _ if !is_billed && kind != Kind::Bid => None,
            Err(cause) if is_billed => return Err(Unfit::wrong("quantity", self.quantity, cause)),
            quantity => quantity.unwrap_or_default(),
        };
        let sent = self.currency.trim_ascii();
        let currency = currency_code(sent, code);
        let is_missing = || sent.is_empty() || (is_placeholder(sent) && !is_unknown(sent));
        if currency.is_none() && matches!(price, Price::Cpm(_)) && !is_missing() {
            if is_billed && !is_unknown(sent) {
                return Err(Unfit::wrong("currency", sent, "expected three letters, such as USD"));
            }
            // A price in a currency that is not known is not known either.
            price = Price::None;
        }
        Ok((price, currency.unwrap_or_default(), quantity))
    }
}

fn read_price(value: Value, decrypters: &[Decrypter]) -> Result<Price, &'static str> {
    match value {
        Value::Null => Ok(Price::None),
        Value::String(text) => price::read(text, decrypters),
        _ if !decrypters.is_empty() => {
            Err("this exchange encrypts prices, so declare it as a string")
        }
        _ => price::checked(number(value).ok_or("expected a number")?),
    }
}

fn read_quantity(value: Value) -> Result<Option<Quantity>, &'static str> {
    let is_none = |text: &str| text.is_empty() || is_no_number(text);
    match (value, number(value).map(Quantity)) {
        (_, Some(quantity)) if quantity.0.0 >= 0 && quantity <= Quantity::MAX => Ok(Some(quantity)),
        (Value::Null, _) => Ok(None),
        (Value::String(text), _) if is_none(text.trim_ascii()) => Ok(None),
        _ => Err("expected a multiplier from 0 to 1000000, such as 30.3"),
    }
}

fn number(value: Value) -> Option<Decimal> {
    match value {
        Value::String(text) => parse_decimal(text.trim_ascii().as_bytes()),
        Value::Decimal(number) => Some(number),
        Value::Uint(number) => Some(Decimal(i128::from(number) * Decimal::SCALE)),
        Value::Int(number) => Some(Decimal(i128::from(number) * Decimal::SCALE)),
        Value::Null | Value::Bool(_) | Value::Time(_) => None,
    }
}

fn currency_code<'a>(text: &str, code: &'a mut [u8; 3]) -> Option<&'a str> {
    *code = text.as_bytes().try_into().ok()?;
    code.make_ascii_uppercase();
    str::from_utf8(code).ok().filter(|code| code.bytes().all(|byte| byte.is_ascii_uppercase()))
}
