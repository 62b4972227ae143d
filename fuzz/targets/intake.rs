//! A record that passes as an ad event is stored as one that keeps the ledger's rules.
#![no_main]

use std::sync::LazyLock;

use bidtally_decode::Decoder;
use bidtally_fuzz::testing::{NOON, ORIGIN};
use bidtally_ledger::{Event, Intake, Kind, Price, Row, RowBatch, device_id};
use bidtally_plan::{Plan, PriceKey};

static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    let text = "
        [streams.s.fields]
        type = 'string'
        campaign = { type = 'string', path = 'c' }
        auction = { type = 'string', path = 'a' }
        exchange = { type = 'string', path = 'x' }
        device = { type = 'string', path = 'd' }
        price = { type = 'string', path = 'p' }
        currency = { type = 'string', path = 'u' }
        event_id = { type = 'int', path = 'e' }
        n = 'decimal'
        t = 'time'
        [ledger]
        streams = 's'
        [rollups.r]
        stream = 'ledger'
        keys = ['type', 'device', 'event_id', 't']
        measures.m = 'sum(n * CAST(price AS decimal))'";
    Plan::from_stored(text).expect("it is a config")
});

static INTAKE: LazyLock<Intake> = LazyLock::new(|| {
    let key = PriceKey { exchange: "g".into(), encryption: vec![1; 32], integrity: vec![2; 32] };
    Intake::new(&PLAN, 0, &[key]).expect("the ledger reads it")
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((first, rest)) = data.split_first() else { return };
    // A good start, which the data may override.
    let kind = Kind::ALL[usize::from(*first) % Kind::ALL.len()].name();
    let query = [format!("type={kind}&c=1&a=1&").as_bytes(), rest].concat();
    let mut stored = Vec::new();
    Decoder::new(&PLAN, 0).query(&query, ORIGIN, &mut |batch| {
        let is_fit = INTAKE.put_event(batch, 0, NOON, Some(0), &mut stored).is_ok();
        assert_eq!(is_fit, !stored.is_empty());
    });

    let mut rows = RowBatch::new(&PLAN);
    if !stored.is_empty() {
        let event = Event::take(&mut &stored[..]).expect("it was just written");
        let mut again = Vec::new();
        event.put(&mut again);
        assert_eq!(again, stored);
        assert!(!event.campaign.is_empty());
        assert!(!event.auction.is_empty() || event.kind >= Kind::Conversion);
        assert_eq!(device_id(event.device, &mut [0; 36]), event.device);
        if let Price::Cpm(cpm) = event.price {
            assert!(cpm.0 >= 0 && cpm <= Price::CPM_MAX);
            let is_billed = matches!(event.kind, Kind::Win | Kind::Impression);
            assert!(!is_billed || event.exchange != "g", "a price passed with no signature");
        }
        rows.push(&Row { fields: event.fields, ..Row::default() });
    }
    let fields = Event::take(&mut &data[..]).map_or(data, |event| event.fields);
    rows.push(&Row { fields, ..Row::default() });
    rows.drain(&mut |batch| assert_eq!(batch.rows(0).len(), 1 + usize::from(!stored.is_empty())));
});
