//! An ad event as the books take it, and its stored form.
//!
//! ```text
//! event   kind u8 | time i64 | marks u8 | CPM i64, if priced | quantity i64, if marked
//!         | text × 7 | fields
//! marks   0 no price, 1 AUDIT or 2 priced; plus 16 with a quantity, and 32 if timed by arrival
//! text    length, then UTF-8
//! length  one byte below 255, or 255 and then a u32
//! ```
//!
//! Numbers are little-endian. The texts come in the order of [`Event`]'s members.

use bidtally_expr::{Decimal, Nanos};

use crate::Quantity;

const HAS_QUANTITY: u8 = 16;
const TIMED_BY_ARRIVAL: u8 = 32;

/// What happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A bid was sent.
    #[default]
    Bid,
    /// The exchange says that it won.
    Win,
    /// The exchange says that it lost.
    Loss,
    /// The ad was shown, and is billed.
    Impression,
    /// It was clicked.
    Click,
    /// The app was installed.
    Conversion,
    /// Something was done in the app.
    Action,
}

impl Kind {
    /// Every kind, by its stored number.
    pub const ALL: [Self; 7] = {
        use Kind::*;
        [Bid, Win, Loss, Impression, Click, Conversion, Action]
    };

    /// The kind that the field `type` names, in any case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    /// As the field `type` spells it.
    pub fn name(self) -> &'static str {
        ["bid", "win", "loss", "impression", "click", "conversion", "action"][self as usize]
    }
}

/// What an event says of its price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Price {
    /// Nothing, or a macro that was left unreplaced.
    #[default]
    None,
    /// The exchange was testing the ad.
    Audit,
    /// Per thousand impressions, from 0 to [`Price::CPM_MAX`].
    Cpm(Decimal),
}

impl Price {
    /// One thousand million.
    pub const CPM_MAX: Decimal = Decimal(1_000_000_000 * Decimal::SCALE);
}

/// A checked event. A text that is absent is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event<'a> {
    /// What happened.
    pub kind: Kind,
    /// When.
    pub time: Nanos,
    /// Of an action: whether `time` is when it arrived, so that a retry has another.
    pub is_timed_by_arrival: bool,
    /// Never empty.
    pub campaign: &'a str,
    /// Where the auction was held.
    pub exchange: &'a str,
    /// Empty only for a conversion or an action.
    pub auction: &'a str,
    /// As [`device_id`] gives it.
    pub device: &'a str,
    /// In upper case.
    pub currency: &'a str,
    /// The sender's own id.
    pub event_id: &'a str,
    /// An action's name.
    pub name: &'a str,
    /// Already decrypted.
    pub price: Price,
    /// The multiplier of a bid, a win or an impression.
    pub quantity: Option<Quantity>,
    /// All of its stream's fields, for its row.
    pub fields: &'a [u8],
}

impl<'a> Event<'a> {
    /// The released format stored placeholders as ids. A notice cannot do without its auction.
    pub(crate) fn drop_placeholders(&mut self) {
        let auction = (self.kind >= Kind::Conversion).then_some(&mut self.auction);
        for id in
            [&mut self.device, &mut self.exchange, &mut self.event_id].into_iter().chain(auction)
        {
            if crate::is_placeholder(id) {
                *id = "";
            }
        }
    }

    /// Appends the stored form.
    pub fn put(&self, out: &mut Vec<u8>) {
        self.put_with_fields(out, |out| out.extend_from_slice(self.fields));
    }

    /// As [`put`](Self::put), with fields that are written in place.
    pub(crate) fn put_with_fields(&self, out: &mut Vec<u8>, put_fields: impl FnOnce(&mut Vec<u8>)) {
        out.push(self.kind as u8);
        out.extend_from_slice(&self.time.to_le_bytes());
        let marks = (u8::from(self.quantity.is_some()) * HAS_QUANTITY)
            | (u8::from(self.is_timed_by_arrival) * TIMED_BY_ARRIVAL);
        match self.price {
            Price::None => out.push(marks),
            Price::Audit => out.push(marks | 1),
            Price::Cpm(cpm) => {
                out.push(marks | 2);
                out.extend_from_slice(&(cpm.0 as i64).to_le_bytes());
            }
        }
        if let Some(Quantity(quantity)) = self.quantity {
            out.extend_from_slice(&(quantity.0 as i64).to_le_bytes());
        }
        let Self { campaign, exchange, auction, device, currency, event_id, name, .. } = *self;
        for text in [campaign, exchange, auction, device, currency, event_id, name] {
            put_bytes(out, text.as_bytes());
        }
        out.push(u8::MAX);
        let start = out.len();
        put_fields(out);
        match out.len() - start {
            len @ ..255 => out[start - 1] = len as u8,
            len => drop(out.splice(start..start, (len as u32).to_le_bytes())),
        }
    }

    /// Reads one from the front of `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Self::take_some(bytes, [true; 7])
    }

    /// The same, but quicker: of its texts, it has only `campaign` and `currency`.
    pub fn skim(bytes: &mut &'a [u8]) -> Option<Self> {
        Self::take_some(bytes, [true, false, false, false, true, false, false])
    }

    /// Passes over one, and says whether there was one.
    pub fn skip(bytes: &mut &'a [u8]) -> bool {
        Self::take_some(bytes, [false; 7]).is_some()
    }

    #[inline(always)]
    fn take_some(bytes: &mut &'a [u8], is_wanted: [bool; 7]) -> Option<Self> {
        let kind = *Kind::ALL.get(usize::from(u8::from_le_bytes(take_array(bytes)?)))?;
        let time = Nanos::from_le_bytes(take_array(bytes)?);
        let [marks] = take_array(bytes)?;
        let mut decimal = || Some(Decimal(i64::from_le_bytes(take_array(bytes)?).into()));
        let price = match marks & !(HAS_QUANTITY | TIMED_BY_ARRIVAL) {
            0 => Price::None,
            1 => Price::Audit,
            2 => Price::Cpm(decimal()?),
            _ => return None,
        };
        let quantity = if marks & HAS_QUANTITY == 0 { None } else { Some(Quantity(decimal()?)) };
        let mut texts = [""; 7];
        for (text, is_wanted) in texts.iter_mut().zip(is_wanted) {
            let taken = take_bytes(bytes)?;
            if is_wanted && !taken.is_empty() {
                *text = str::from_utf8(taken).ok()?;
            }
        }
        let [campaign, exchange, auction, device, currency, event_id, name] = texts;
        let fields = take_bytes(bytes)?;
        Some(Self {
            kind,
            time,
            is_timed_by_arrival: marks & TIMED_BY_ARRIVAL != 0,
            campaign,
            exchange,
            auction,
            device,
            currency,
            event_id,
            name,
            price,
            quantity,
            fields,
        })
    }
}

/// A device as the books know it: empty if it is anonymous or a placeholder, and a UUID in lower
/// case, since iOS and Android spell one differently.
///
/// ```
/// let mut buffer = [0; 36];
/// assert_eq!(bidtally_ledger::device_id("00000000-0000-0000-0000-000000000000", &mut buffer), "");
/// assert_eq!(bidtally_ledger::device_id("Device-1", &mut buffer), "Device-1");
/// ```
pub fn device_id<'a>(text: &'a str, buffer: &'a mut [u8; 36]) -> &'a str {
    let bytes = text.as_bytes();
    if bytes.iter().all(|byte| matches!(byte, b'0' | b'-')) || crate::is_placeholder(text) {
        return "";
    }
    let Ok(uuid) = <&[u8; 36]>::try_from(bytes) else { return text };
    let has_capitals = uuid.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase());
    let fits = |(place, byte): (usize, &u8)| match place {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    if !has_capitals || !uuid.iter().enumerate().all(fits) {
        return text;
    }
    *buffer = uuid.map(|byte| byte.to_ascii_lowercase());
    str::from_utf8(buffer).unwrap_or(text)
}

#[inline]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(len) if len < u8::MAX => out.push(len),
        _ => {
            out.push(u8::MAX);
            out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        }
    }
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match take_array(bytes)? {
        [u8::MAX] => u32::from_le_bytes(take_array(bytes)?) as usize,
        [len] => len.into(),
    };
    bytes.split_off(..len)
}

#[inline]
pub(crate) fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
