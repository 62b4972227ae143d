//! Settings, deposits, adjustments, statements and lists.

use super::*;

#[test]
fn deposits_and_adjustments_count_once_per_id_for_ever() {
    let mut desk = Desk::new(json!({}));
    assert_eq!(desk.books.currency(), None);
    for _ in 0..2 {
        desk.deposit("1", "500").unwrap();
        desk.deposit("refund", "-100").unwrap();
        desk.adjust("1", "c", "12").unwrap();
        desk.wait("3650d");
        desk.restart();
    }
    assert_eq!((desk.account().balance, desk.totals().spend), (money("388"), money("12")));
    assert_eq!(desk.books.currency(), Some("USD"));
    assert!(matches!(&desk.rows[..], [row] if row.is_adjustment && row.fields.is_empty()));
    let conflict = |text: &str| Err(Refused::Conflict(text.into()));
    let text = r#"in account "acme", the id "1" was used for a deposit of 500"#;
    assert_eq!(desk.deposit("1", "501"), conflict(text));
    desk.put_campaign("other", json!({}));
    let text = r#"in account "acme", the id "1" was used for an adjustment of 12 to "c""#;
    assert_eq!(desk.adjust("1", "other", "12"), conflict(text));
}

#[test]
fn a_statement_lists_money_by_the_day_of_its_booking() {
    let mut desk = Desk::new(json!({"timezone": "Pacific/Auckland"}));
    desk.deposit("invoice-7", "500").unwrap();
    desk.wait("2d");
    desk.book(&[priced(Impression, "late", "10000"), priced(Impression, "too", "10000")]);
    desk.restart();
    desk.adjust("credit-3", "c", "-12").unwrap();
    desk.wait("1d");
    desk.send(priced(Impression, "a", "1000"));
    let mut statement = |from: &str, to: &str| {
        json!(desk.books.statement("acme", from.parse().ok(), to.parse().ok()).unwrap())
    };
    let entry = json!({
        "type": "adjustment", "id": "credit-3", "amount": "-12",
        "booked_at": "2026-01-07T12:00:00Z", "campaign": "c", "reason": "why",
    });
    let expected = json!({
        "account": "acme", "currency": "USD", "opening_balance": "500", "closing_balance": "492",
        "days": [{"date": "2026-01-07", "deposits": "0", "spend": "8", "balance": "492", "entries": [entry]}],
    });
    assert_eq!(statement("2026-01-06", "2026-01-08"), expected);
    assert_eq!(statement("", "")["days"][0]["entries"][0]["id"], "invoice-7");
    assert_eq!(statement("9999-12-31", "")["closing_balance"], "491");
    assert_eq!(statement("", "-009999-01-01")["closing_balance"], "0");
}

#[test]
fn views_have_the_shapes_of_the_api() {
    let settings = json!({
        "account": "acme", "timezone": "America/New_York", "start": "2026-01-01T00:00:00Z",
        "end": "2027-01-01T00:00:00Z", "paused": false, "pricing": {"model": "media", "margin": "0.2"},
        "pacing": "asap", "budget": {"hourly": "20", "daily": "100", "lifetime": "2500"},
        "caps": [{"impressions": 3, "per": "24h"}],
    });
    let mut desk = Desk::new(settings.clone());
    desk.send(Event { device: "d", ..priced(Impression, "a", "2.5") });
    let totals = json!({
        "bids": 0, "wins": 0, "losses": 0, "impressions": 1, "clicks": 0, "conversions": 0,
        "actions": 0, "duplicates": 0, "unpriced": 0, "disputed": 0, "unattributed": 0, "uniques": 1,
        "media_cost": "0.0025", "spend": "0.003", "overspend": "0",
    });
    let mut campaign = json!({
        "id": "c", "attribution": "ledger", "status": "active", "held": "0", "pass_rate": 1.0,
        "totals": totals, "days": {"2026-01-05": totals},
    });
    campaign.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    assert_eq!(json!(desk.view("c")), campaign);
    let account = json!({
        "id": "acme", "prepaid": false, "caps": [], "currency": "USD", "balance": "-0.003",
        "deposits": "0", "spend": "0.003", "held": "0", "campaigns": 1,
    });
    assert_eq!(json!(desk.account()), account);
    desk.put_campaign("c", json!({"budget": {"daily": 0}}));
    assert_eq!(json!(desk.view("c").status), "daily_budget");
    assert_eq!(desk.books.campaign("nobody", START).unwrap(), None);
}

#[test]
fn lists_are_paged_by_id() {
    let mut desk = Desk::new(json!({}));
    desk.put_account("rival", json!({}));
    for (id, account) in [("e", "acme"), ("a", "rival"), ("d", "rival"), ("b", "acme")] {
        desk.put_campaign(id, json!({"account": account}));
    }
    desk.restart();
    let mut list = |after, account| {
        let page = desk.books.campaigns(after, 2, account, START).unwrap();
        (page.items.into_iter().map(|view| view.id).collect::<String>(), page.next)
    };
    assert_eq!(list(None, None), ("ab".into(), Some("b".into())));
    assert_eq!(list(Some("c"), None), ("de".into(), None));
    assert_eq!(list(Some("a"), Some("acme")), ("bc".into(), Some("c".into())));
    assert_eq!(list(None, Some("nobody")), (String::new(), None));
    assert_eq!(desk.books.accounts(None, 1, START).unwrap().next.as_deref(), Some("acme"));
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let mut desk = Desk::new(json!({}));
    let cap =
        |impressions: u32, per: &str| json!({"caps": [{"impressions": impressions, "per": per}]});
    for (settings, cause) in [
        (json!({"account": "nobody"}), "there is no account \"nobody\": create it first"),
        (json!({"timezone": "America/New_Yrok"}), "did you mean `America/New_York`?"),
        (json!({"timezone": "Etc/Unknown"}), "unknown time zone"),
        (json!({"start": "2026-01-01"}), "expected a time such as"),
        (json!({"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T00:00:00Z"}), "must be after"),
        (json!({"pacing": "even"}), "needs `budget.daily`"),
        (json!({"budget": {"daily": 0.1}}), "put it in quotes"),
        (json!({"budget": {"daily": "1,5"}}), "expected a decimal"),
        (json!({"budget": {"daily": "-1"}}), "`budget.daily` must be from 0"),
        (json!({"budget": {"lifetime": u64::MAX}}), "`budget.lifetime` must be from 0"),
        (json!({"budget": {"weekly": 1}}), "unknown field `weekly`"),
        (json!({"pricing": {"rate": 1}}), "`pricing.rate` needs `pricing.model`"),
        (json!({"pricing": {"model": "cpc"}}), "needs `pricing.rate`"),
        (
            json!({"pricing": {"model": "cpc", "rate": 1, "margin": 1}}),
            "only for the model `media`",
        ),
        (json!({"pricing": {"model": "cpa", "rate": 1}}), "needs `pricing.action`"),
        (json!({"pricing": {"action": "buy"}}), "only for the model `cpa`"),
        (json!({"pricing": {"margin": 101}}), "from 0 to 100"),
        (cap(0, "1h"), "from 1 to 1000"),
        (cap(1, "0s"), "must be above 0"),
        (cap(1, "367d"), "at most 366d"),
        (cap(1, "1 day"), "did you mean `1d`?"),
    ] {
        let refused = desk.try_campaign("new", settings).unwrap_err();
        assert!(matches!(&refused, Refused::Invalid(text) if text.contains(cause)), "{refused}");
    }
    for id in ["", "a\n", &"x".repeat(257)] {
        assert!(matches!(desk.try_campaign(id, json!({})), Err(Refused::Invalid(_))));
    }
    assert!(matches!(desk.deposit("1", "-1e16"), Err(Refused::Invalid(_))));
    assert_eq!(desk.books.overview().unwrap().campaigns, 1);
}

#[test]
fn a_time_out_of_range_is_refused_with_the_range() {
    let mut desk = Desk::new(json!({}));
    let (first, last) = ("1677-09-21T00:12:44Z", "2262-04-11T23:47:16Z");
    for (key, time) in [
        ("start", "0000-01-01T00:00:00Z"),
        ("start", "1677-09-21T00:12:43Z"),
        ("end", "2262-04-11T23:47:17Z"),
        ("end", "9999-12-31T23:59:59Z"),
    ] {
        let cause = desk.try_campaign("c", json!({key: time})).unwrap_err().to_string();
        assert!(cause.ends_with(&format!("from {first} to {last}, found {time:?}")), "{cause}");
    }
    let budget = json!({"daily": 1});
    desk.put_campaign(
        "c",
        json!({"start": first, "end": last, "pacing": "even", "budget": budget}),
    );
    desk.restart();
    assert_eq!(json!(desk.view("c").status), "active");
}

#[test]
fn money_never_crosses_accounts() {
    let mut desk = Desk::empty(&Terms::default());
    assert!(matches!(desk.deposit("1", "1"), Err(Refused::NotFound(_))));
    desk.put_account("acme", json!({}));
    desk.put_account("rival", json!({}));
    assert!(matches!(desk.adjust("1", "c", "1"), Err(Refused::Invalid(_))));
    desk.put_campaign("c", json!({"account": "rival"}));
    assert!(matches!(desk.try_campaign("c", json!({})), Err(Refused::Conflict(_))));
    assert!(matches!(desk.adjust("1", "c", "1"), Err(Refused::Conflict(_))));
}

#[test]
fn a_catalog_is_the_same_in_toml() {
    let text = r#"
        [campaigns.c]
        account = "acme"
        start = 2026-01-01T00:00:00-05:00
        budget = { daily = 100, lifetime = "2500.50" }

        [accounts.acme]
        prepaid = true
        deposits = [{ id = "invoice-7", amount = "500" }]
    "#;
    let catalog: Catalog = toml::from_str(text).unwrap();
    assert_eq!(toml::from_str::<Catalog>(&toml::to_string(&catalog).unwrap()).unwrap(), catalog);
    let mut desk = Desk::empty(&Terms::default());
    catalog.changes().into_iter().for_each(|change| desk.change(json!(change)));
    assert_eq!(desk.view("c").settings.start, Some(Moment(at("2026-01-01T05:00:00Z"))));
    assert_eq!(desk.account().balance, money("500"));
}
