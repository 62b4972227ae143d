//! The checked `[ledger]` table.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use bidtally_expr::Decimal;

/// Which streams hold ad events, and on what terms they are booked.
#[derive(Clone, Debug)]
pub struct Ledger {
    /// The streams that it reads, as indexes into [`Plan::streams`](crate::Plan::streams).
    pub streams: Vec<usize>,
    /// The index of the stream `ledger`, which has its booked rows and takes no input.
    pub stream: usize,
    /// Currencies and durations.
    pub terms: Terms,
}

impl Ledger {
    /// The fields that decide what an event costs, or whether it is a duplicate.
    pub const MONEY_FIELDS: [&str; 8] =
        ["auction", "exchange", "device", "price", "currency", "quantity", "event_id", "name"];
}

/// The settings that apply to every account.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The currency of the books, in upper case.
    pub currency: String,
    /// What one unit of each other currency is worth.
    pub rates: BTreeMap<String, Decimal>,
    /// How long duplicates are known, but for those of bids and losses.
    pub dedup_for: Duration,
    /// How long after a click a conversion counts.
    pub click_window: Duration,
    /// How long after an impression a conversion counts.
    pub view_window: Duration,
    /// How long a conversion takes actions.
    pub action_window: Duration,
    /// How long a hold lasts with no notice.
    pub hold_for: Duration,
    /// How long it lasts after a win, and how long duplicates of bids and losses are known.
    pub billing_wait: Duration,
    /// How long a bid's price is remembered.
    pub bids_for: Duration,
    /// The highest CPM that is believed, if the config gives one.
    pub max_cpm: Option<Decimal>,
}

impl Default for Terms {
    fn default() -> Self {
        const DAY: Duration = Duration::from_hours(24);
        Self {
            currency: "USD".into(),
            rates: BTreeMap::new(),
            dedup_for: 7 * DAY,
            click_window: 7 * DAY,
            view_window: DAY,
            action_window: 90 * DAY,
            hold_for: Duration::from_secs(60),
            billing_wait: Duration::from_mins(30),
            bids_for: DAY,
            max_cpm: None,
        }
    }
}

/// The pair of keys with which an exchange encrypts prices, as Google does.
#[derive(Clone, PartialEq, Eq)]
pub struct PriceKey {
    /// As events name it.
    pub exchange: String,
    /// Hides the price.
    pub encryption: Vec<u8>,
    /// Signs it.
    pub integrity: Vec<u8>,
}

impl fmt::Debug for PriceKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PriceKey").field("exchange", &self.exchange).finish_non_exhaustive()
    }
}

/// Decodes base64 in either alphabet, with or without padding, as exchanges spell it.
///
/// ```
/// let mut bytes = [0; 8];
/// assert_eq!(bidtally_plan::decode_base64("-_8=", &mut bytes), Some(&[0xfb, 0xff][..]));
/// assert_eq!(bidtally_plan::decode_base64("+/8", &mut bytes), Some(&[0xfb, 0xff][..]));
/// ```
pub fn decode_base64<'a>(text: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    use base64::Engine;
    use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

    let text = text.trim_end_matches(['=', '.']);
    let engine = if text.contains(['+', '/']) { &STANDARD_NO_PAD } else { &URL_SAFE_NO_PAD };
    let len = engine.decode_slice(text, buffer).ok()?;
    Some(&buffer[..len])
}
