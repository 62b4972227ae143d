//! Reads a price as OpenRTB's `${AUCTION_PRICE}` gives it, plain, in base64 or encrypted.

use bidtally_expr::{Decimal, parse_decimal};
use bidtally_plan::{PriceKey, decode_base64};
use ring::hmac::{self, HMAC_SHA1_FOR_LEGACY_USE_ONLY as HMAC_SHA1};

use crate::Price;
use crate::placeholder::is_no_number;

/// Billionths of a CPM in one millionth of an impression's price.
const CPM_PER_MICRO: i128 = 1_000_000;
/// Room for an encrypted price, or for the text of any plain one.
const DECODED_BYTES_MAX: usize = 48;

/// One pair of an exchange's keys, ready to use.
pub(crate) struct Decrypter {
    encryption: hmac::Key,
    integrity: hmac::Key,
}

impl Decrypter {
    pub fn new(key: &PriceKey) -> Self {
        let [encryption, integrity] =
            [&key.encryption, &key.integrity].map(|key| hmac::Key::new(HMAC_SHA1, key));
        Self { encryption, integrity }
    }

    /// A message is a 16-byte IV, 8 bytes of cipher text and a 4-byte signature.
    fn micros(&self, message: &[u8; 28]) -> Option<u64> {
        let (iv, cipher, signature) = (&message[..16], &message[16..24], &message[24..]);
        let pad = hmac::sign(&self.encryption, iv);
        let price: [u8; 8] = std::array::from_fn(|byte| cipher[byte] ^ pad.as_ref()[byte]);
        let mut signed = hmac::Context::with_key(&self.integrity);
        signed.update(&price);
        signed.update(iv);
        let expected = signed.sign();
        let differences =
            signature.iter().zip(expected.as_ref()).fold(0, |any, (a, b)| any | (a ^ b));
        (differences == 0).then(|| u64::from_be_bytes(price))
    }
}

/// With any `decrypters`, a plain number is refused: anyone could have written it.
pub(crate) fn read(text: &str, decrypters: &[Decrypter]) -> Result<Price, &'static str> {
    let text = text.trim_ascii();
    if decrypters.is_empty()
        && let Some(cpm) = parse_decimal(text.as_bytes())
    {
        return checked(cpm);
    }
    if text.is_empty() || is_no_number(text) {
        return Ok(Price::None);
    }
    let mut buffer = [0; DECODED_BYTES_MAX];
    let decoded = decode_base64(text, &mut buffer).unwrap_or_default();
    if [text.as_bytes(), decoded].iter().any(|text| text.eq_ignore_ascii_case(b"AUDIT")) {
        return Ok(Price::Audit);
    }
    let message = <&[u8; 28]>::try_from(decoded).ok();
    if decrypters.is_empty() {
        return match parse_decimal(decoded) {
            _ if text == "NA" => Err("it may mean no price, or 4 in base64, which is `NA==`"),
            Some(cpm) => checked(cpm),
            None if message.is_some() => {
                Err("it looks encrypted, but its exchange has no `[[ledger.price_keys]]`")
            }
            None => Err("expected a CPM such as 2.5"),
        };
    }
    let message = message.ok_or("expected an encrypted price from this exchange")?;
    let micros = decrypters.iter().find_map(|decrypter| decrypter.micros(message));
    checked(Decimal(i128::from(micros.ok_or("no key of its exchange signed it")?) * CPM_PER_MICRO))
}

pub(crate) fn checked(cpm: Decimal) -> Result<Price, &'static str> {
    let is_in_range = cpm.0 >= 0 && cpm <= Price::CPM_MAX;
    is_in_range.then_some(Price::Cpm(cpm)).ok_or("a CPM is from 0 to 1000000000")
}
