//! The highest CPM that is believed when the config names none: about 10,000 US dollars.

use bidtally_plan::Terms;

use crate::Money;

const DOLLARS: i64 = 10_000;

/// Currencies by about how many of their units buy a dollar. The bound only has to catch prices
/// that are wrong by orders of magnitude, so rough figures serve. Any other counts as a dollar.
const UNITS_PER_DOLLAR: [(i64, &str); 12] = [
    (4, "AED BYN GEL ILS LYD MYR PEN PGK PLN QAR RON SAR TMT TND WST XCD"),
    (7, "BOB BRL CNH CNY DKK GTQ HKD MOP SBD SVC TTD"),
    (10, "BWP ERN GHS MAD MVR NOK SCR SEK TJS"),
    (20, "CZK HNL LSL MDL MXN NAD SLE STN SZL ZAR"),
    (40, "CUP MRU MUR NIO SRD THB TRY TWD UAH UYU ZWG"),
    (70, "AFN ALL BTN DOP EGP GMD INR KGS MKD MZN PHP RUB"),
    (150, "BDT CVE DJF DZD ETB GYD HTG ISK JMD JPY KES LRD NPR RSD VUV XPF"),
    (500, "AMD CRC HUF KMF KZT LKR PKR SDG SOS VES XAF XOF YER"),
    (1_500, "AOA ARS CLP IQD KRW MMK MWK NGN RWF"),
    (4_000, "BIF CDF COP KHR MGA MNT SSP TZS UGX"),
    (20_000, "GNF IDR LAK PYG SYP UZS VND"),
    (100_000, "IRR LBP"),
];

pub fn of_ledger(terms: &Terms) -> Money {
    let by_rate = || Some(Money(*terms.rates.get("USD")?).times(DOLLARS));
    terms.max_cpm.map(Money).or_else(by_rate).unwrap_or_else(|| {
        let has = |codes: &str| codes.split(' ').any(|code| code == terms.currency);
        let units = UNITS_PER_DOLLAR.iter().find(|(_, codes)| has(codes));
        Money::whole(DOLLARS * units.map_or(1, |&(units, _)| units))
    })
}
