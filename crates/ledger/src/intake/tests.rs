//! Records to events: what is refused, what is left out, and the stored form.

mod prices;
mod recounts;
mod rows;

use std::path::Path;

use bidtally_expr::{Decimal, Type, parse_decimal};
use bidtally_plan::Config;

use super::*;
use crate::{Price, Quantity};

const MINUTE: Nanos = 60_000_000_000;
const DAY: Nanos = 24 * 60 * MINUTE;
const NOW: Nanos = 20_000 * DAY;
const WIN: &str = "type=win&campaign=c&auction=a";

/// The stream has every field that the ledger reads, as a string unless `fields` says otherwise.
fn config(fields: &str, tables: &str) -> Config {
    let names =
        "type campaign exchange auction device price currency quantity event_id name".split(' ');
    let usual = names.filter(|name| !fields.contains(&format!("{name} =")));
    let usual: String = usual.map(|name| format!("{name} = 'string'\n")).collect();
    let text = format!("[streams.s.fields]\n{fields}\n{usual}[ledger]\nstreams = 's'\n{tables}");
    Config::parse(&text, Path::new("test.toml"), &|_| None).unwrap()
}

/// A record is `name=value&...`, with no escapes. Of repeated names the last counts.
fn batch(config: &Config, record: &str, time: Nanos) -> Batch {
    let stream = &config.plan.streams[0];
    let mut batch = Batch::new(&stream.layout);
    let row = batch.push_row(0, 0);
    batch.set_event_time(row, time);
    for (name, text) in record.split('&').map(|pair| pair.split_once('=').unwrap()) {
        let column = stream.fields.iter().find(|field| field.name == name).unwrap().column;
        let value = match column.ty {
            Type::String => Value::String(text),
            Type::Uint => Value::Uint(text.parse().unwrap()),
            Type::Int => Value::Int(text.parse().unwrap()),
            Type::Bool => Value::Bool(text.parse().unwrap()),
            Type::Time => Value::Time(text.parse().unwrap()),
            Type::Decimal => Value::Decimal(decimal(text)),
        };
        batch.set(&column, row, value);
    }
    batch
}

fn decimal(text: &str) -> Decimal {
    parse_decimal(text.as_bytes()).unwrap()
}

fn intake(config: &Config) -> Intake {
    Intake::new(&config.plan, 0, &config.price_keys).unwrap()
}

fn read(config: &Config, record: &str) -> Result<Event<'static>, Unfit> {
    let (batch, mut stored) = (batch(config, record, NOW), Vec::new());
    let verdict = intake(config).put_event(&batch, 0, NOW, None, &mut stored);
    assert_eq!(verdict.is_ok(), !stored.is_empty());
    verdict?;
    let mut rest = &*stored.leak();
    Ok(Event::take(&mut rest).filter(|_| rest.is_empty()).unwrap())
}

#[track_caller]
fn check_wrong(config: &Config, record: &str, name: &str, part: &str) {
    let unfit = read(config, record).unwrap_err();
    let is_it =
        matches!(unfit, Unfit::Wrong { field, cause, .. } if field == name && cause.contains(part));
    assert!(is_it, "{record}: {unfit:?}");
}

#[test]
fn every_field_reaches_the_event() {
    let record = "type=Win&quantity=3&campaign=c&exchange=x&auction=a&device=d&price=2.5&currency= eur\
                  &event_id=e&name=n";
    let event = read(&config("", ""), record).unwrap();
    let expected = Event {
        kind: Kind::Win,
        time: NOW,
        is_timed_by_arrival: false,
        quantity: Some(Quantity(decimal("3"))),
        campaign: "c",
        exchange: "x",
        auction: "a",
        device: "d",
        currency: "EUR",
        event_id: "e",
        name: "n",
        price: Price::Cpm(decimal("2.5")),
        fields: event.fields,
    };
    assert_eq!(event, expected);
}

#[test]
fn only_the_ledgers_streams_have_an_intake() {
    let plan = config("", "[streams.other.fields]\ntype = 'string'").plan;
    assert_eq!(
        [0, 1, 2].map(|stream| Intake::new(&plan, stream, &[]).is_some()),
        [true, false, false]
    );
}

#[test]
fn numeric_ids_are_their_digits() {
    let config = config("campaign = 'uint'\nauction = 'int'\ndevice = 'uint'", "");
    let record = format!("type=bid&campaign={}&auction={}&device=0", u64::MAX, i64::MIN);
    let Event { campaign, auction, device, .. } = read(&config, &record).unwrap();
    assert_eq!([campaign, auction, device], ["18446744073709551615", "-9223372036854775808", ""]);
}

#[test]
fn an_event_needs_a_type_a_campaign_and_mostly_an_auction() {
    let config = config("", "");
    assert_eq!(read(&config, "campaign=c&auction=a"), Err(Unfit::Missing("type")));
    assert_eq!(read(&config, "type=win&campaign=&auction=a"), Err(Unfit::Missing("campaign")));
    check_wrong(&config, &format!("{WIN}&type=adjustment"), "type", "expected bid, win");
    for kind in Kind::ALL {
        let expected = match kind {
            Kind::Conversion | Kind::Action => Ok(kind),
            _ => Err(Unfit::Missing("auction")),
        };
        let record = format!("type={}&campaign=c", kind.name());
        assert_eq!(read(&config, &record).map(|event| event.kind), expected);
    }
    for currency in ["US", "EURO", "€", "840"] {
        let record = format!("{WIN}&price=1&currency={currency}");
        check_wrong(&config, &record, "currency", "three letters");
        let bid = read(&config, &format!("{record}&type=bid")).unwrap();
        assert_eq!((bid.price, bid.currency), (Price::None, ""));
    }
}

#[test]
fn a_macro_is_never_an_id() {
    let config = config("", "");
    for text in
        "${ID} ${A_ID:B64} {id} %%ID%% %24%7BID%7D $%7bID%7d %7Bid%7D %25%25ID%25%25".split(' ')
    {
        for field in ["campaign", "auction"] {
            check_wrong(&config, &format!("{WIN}&{field}={text}"), field, "not replaced");
        }
        let record = format!("type=action&campaign=c&auction={text}&device={text}&event_id={text}");
        let event = read(&config, &record).unwrap();
        assert_eq!([event.auction, event.device, event.event_id], [""; 3]);
    }
    for text in ["{AB0D1E2F-0000-4000-8000-000000000001}", "{}", "%%", "%%%", "$5", "${1}", "{é}"]
    {
        assert_eq!(read(&config, &format!("{WIN}&auction={text}")).unwrap().auction, text);
    }
}

#[test]
fn a_placeholder_is_no_id_but_may_name_a_campaign() {
    let config = config("", "");
    for text in ["undefined", "NULL", "none", "Unknown", "-1", "[test]", "(x)", "__X__"] {
        check_wrong(&config, &format!("{WIN}&auction={text}"), "auction", "placeholder");
        let names = ["campaign", "exchange", "auction", "device", "event_id", "name"];
        let record = format!("type=action{}", names.map(|it| format!("&{it}={text}")).concat());
        let event = read(&config, &record).unwrap();
        assert_eq!([event.exchange, event.auction, event.device, event.event_id], [""; 4]);
        assert_eq!([event.campaign, event.name], [text; 2]);
    }
}

#[test]
fn an_action_is_timed_by_arrival_unless_it_has_a_time_of_its_own() {
    let config = config("", "");
    for time in [NOW, NOW - 1] {
        let batch = batch(&config, "type=action&campaign=c&device=d", time);
        let mut stored = Vec::new();
        intake(&config).put_event(&batch, 0, NOW, None, &mut stored).unwrap();
        let action = Event::take(&mut &stored[..]).unwrap();
        assert_eq!(action.is_timed_by_arrival, time == NOW);
    }
}

#[test]
fn a_device_has_one_spelling_or_is_anonymous() {
    let config = config("", "");
    assert_eq!(read(&config, WIN).unwrap().device, "");
    for (sent, known) in [
        ("", ""),
        ("0000", ""),
        ("00000000-0000-0000-0000-000000000000", ""),
        ("AB0D1E2F-0000-4000-8000-00000000000A", "ab0d1e2f-0000-4000-8000-00000000000a"),
        ("XB0D1E2F-0000-4000-8000-00000000000A", "XB0D1E2F-0000-4000-8000-00000000000A"),
        ("0010", "0010"),
    ] {
        assert_eq!(read(&config, &format!("{WIN}&device={sent}")).unwrap().device, known);
    }
}

#[test]
fn an_old_event_is_refused_once_the_ledger_has_begun_to_forget() {
    let config = config("", "");
    for kind in Kind::ALL {
        let (key, floor) = match kind {
            Kind::Bid | Kind::Loss => ("billing_wait (30m)", NOW - 30 * MINUTE),
            _ => ("dedup_for (7d)", NOW - 7 * DAY),
        };
        let record = format!("{WIN}&type={}", kind.name());
        let check = |time, began| {
            intake(&config).put_event(
                &batch(&config, &record, time),
                0,
                NOW,
                began,
                &mut Vec::new(),
            )
        };
        for (time, began) in [(0, None), (0, Some(floor + 1)), (floor, Some(0))] {
            assert_eq!(check(time, began), Ok(()));
        }
        let refused = check(floor - 1, Some(floor));
        assert!(matches!(&refused, Err(Unfit::Forgotten(why)) if why.contains(key)), "{refused:?}");
    }
}

#[test]
fn an_event_survives_its_stored_form_and_a_cut_one_is_none() {
    let mut rng = fastrand::Rng::with_seed(1);
    let long = "abcdefghijklmnopqrstuvwxyz".repeat(20);
    for _ in 0..100 {
        let [campaign, exchange, auction, device, currency, event_id, name, fields] = [(); 8]
            .map(|()| &long[rng.usize(..26)..][..rng.choice([0, 1, 254, 255, 256]).unwrap()]);
        let prices =
            [Price::None, Price::Audit, Price::Cpm(Decimal(0)), Price::Cpm(Price::CPM_MAX)];
        let (kind, price) = (rng.choice(Kind::ALL).unwrap(), rng.choice(prices).unwrap());
        let (time, fields) = (rng.i64(..), fields.as_bytes());
        let event = Event {
            kind,
            time,
            campaign,
            exchange,
            auction,
            device,
            currency,
            event_id,
            name,
            price,
            quantity: rng.choice([None, Some(Quantity::ONE), Some(Quantity::MAX)]).unwrap(),
            is_timed_by_arrival: rng.bool(),
            fields,
        };
        let mut bytes = Vec::new();
        event.put(&mut bytes);
        assert!((0..bytes.len()).all(|len| Event::take(&mut &bytes[..len]).is_none()));
        let twice = bytes.repeat(2);
        let mut rest = &twice[..];
        assert_eq!([(); 3].map(|()| Event::take(&mut rest)), [Some(event), Some(event), None]);
    }
}

#[test]
fn the_stored_form_is_fixed() {
    let price = Price::Cpm(Decimal(5));
    let event = Event { kind: Kind::Win, time: 2, campaign: "c", price, ..Event::default() };
    let mut bytes = Vec::new();
    event.put(&mut bytes);
    assert_eq!(bytes, b"\x01\x02\0\0\0\0\0\0\0\x02\x05\0\0\0\0\0\0\0\x01c\0\0\0\0\0\0\0");
    for (at, byte) in [(0, 7), (9, 3), (19, 0xff)] {
        let mut damaged = bytes.clone();
        damaged[at] = byte;
        assert_eq!(Event::take(&mut &damaged[..]), None);
    }
}
