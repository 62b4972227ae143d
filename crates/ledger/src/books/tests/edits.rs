//! Patches, `PUT`s and catalogs: what each keeps, drops and refuses.

use super::*;

fn guarded() -> Value {
    json!({
        "account": "acme", "timezone": "Asia/Tokyo", "start": "2026-01-01T00:00:00Z",
        "end": "2027-01-01T00:00:00Z", "paused": true, "pacing": "even",
        "pricing": {"model": "cpa", "rate": "2", "action": "buy"},
        "budget": {"hourly": "1", "daily": "10", "lifetime": "100"},
        "caps": [{"impressions": 3, "per": "24h"}], "attribution": "sender", "app": "game",
        "max_cpm": "50", "unlimited_media_cost": true,
    })
}

impl Desk {
    /// Makes the edits as the engine does, and gives their differences.
    fn edit(&mut self, edits: Edits) -> Result<Value, Refused> {
        let mut draft = Draft::new(edits);
        while !draft.is_done() {
            draft.step(&mut self.books).unwrap();
        }
        draft.take_changes().into_iter().for_each(|change| self.change(json!(change)));
        draft.finish().1.map(|differences| json!(differences)).map_err(|edit| edit.refused)
    }

    fn edit_campaign(&mut self, manner: Manner, patch: Value) -> Result<Value, Refused> {
        self.edit(edits_of(manner, json!({"campaigns": {"c": patch}})))
    }

    fn settings(&mut self) -> Value {
        json!(self.view("c").settings)
    }
}

fn edits_of(manner: Manner, catalog: Value) -> Edits {
    let list = serde_json::from_value::<Catalog>(catalog).unwrap().edits();
    Edits { list, manner, ..Edits::default() }
}

#[test]
fn a_patch_changes_only_what_it_names_and_null_removes() {
    let mut desk = Desk::new(guarded());
    let patch = json!({"paused": false, "end": null, "budget": {"daily": 20, "hourly": null}});
    let differences = desk.edit_campaign(Manner::Patch, patch.clone()).unwrap();
    let mut expected = guarded();
    expected.as_object_mut().unwrap().remove("end");
    expected["paused"] = false.into();
    expected["budget"] = json!({"daily": "20", "lifetime": "100"});
    assert_eq!(desk.settings(), expected);
    let settings = json!([
        {"name": "budget.daily", "from": "10", "to": "20"},
        {"name": "budget.hourly", "from": "1", "to": null},
        {"name": "end", "from": "2027-01-01T00:00:00Z", "to": null},
        {"name": "paused", "from": true, "to": false},
    ]);
    let only = json!({"type": "campaign", "id": "c", "new": false, "settings": settings});
    assert_eq!(differences, json!([only]));
    assert_eq!(desk.edit_campaign(Manner::Patch, patch), Ok(json!([])));
}

#[test]
fn every_setting_can_be_set_and_removed() {
    let mut desk = Desk::new(json!({}));
    let (defaults, mut nulls) = (desk.settings(), guarded());
    desk.edit_campaign(Manner::Patch, guarded()).unwrap();
    assert_eq!(desk.settings(), guarded());
    nulls.as_object_mut().unwrap().values_mut().for_each(|value| *value = Value::Null);
    assert!(matches!(desk.edit_campaign(Manner::Patch, nulls.clone()), Err(Refused::Invalid(_))));
    nulls["account"] = "acme".into();
    desk.edit_campaign(Manner::Patch, nulls).unwrap();
    assert_eq!(desk.settings(), defaults);
}

#[test]
fn a_new_model_drops_only_the_parts_that_it_cannot_have() {
    let mut desk = Desk::new(json!({"pricing": {"margin": "0.2", "fee_cpm": "1"}}));
    for (pricing, expected) in [
        (json!({"margin": "0.3"}), json!({"model": "media", "margin": "0.3", "fee_cpm": "1"})),
        (
            json!({"model": "cpa", "rate": "2", "action": "buy"}),
            json!({"model": "cpa", "rate": "2", "action": "buy"}),
        ),
        (json!({"model": "cpi"}), json!({"model": "cpi", "rate": "2"})),
        (json!({"model": "media"}), json!({"model": "media"})),
    ] {
        desk.edit_campaign(Manner::Merge, json!({"pricing": pricing})).unwrap();
        assert_eq!(desk.settings()["pricing"], expected);
    }
    let stray = desk.edit_campaign(Manner::Merge, json!({"pricing": {"rate": "1"}}));
    assert!(matches!(stray, Err(Refused::Invalid(_))));
}

#[test]
fn a_put_is_refused_for_each_safeguard_that_it_leaves_out() {
    let mut desk = Desk::new(guarded());
    let mut put_without = |path: &str| {
        let (mut body, (outer, name)) = (guarded(), path.rsplit_once('/').unwrap());
        body.pointer_mut(outer).unwrap().as_object_mut().unwrap().remove(name).unwrap();
        desk.edit_campaign(Manner::Put, body)
    };
    for (path, named) in [
        ("/timezone", "`timezone`"),
        ("/start", "`start`"),
        ("/end", "`end`"),
        ("/paused", "`paused`"),
        ("/pacing", "`pacing`"),
        ("/pricing", "`pricing.action`, `pricing.model`, `pricing.rate`"),
        ("/budget/hourly", "`budget.hourly`"),
        ("/budget/lifetime", "`budget.lifetime`"),
        ("/caps", "`caps`"),
        ("/attribution", "`attribution`"),
        ("/app", "`app`"),
        ("/max_cpm", "`max_cpm`"),
    ] {
        let Err(Refused::Conflict(cause)) = put_without(path) else { panic!("{path}") };
        assert!(cause.contains(&format!(": {named}.")), "{cause}");
    }
    put_without("/unlimited_media_cost").unwrap();
    assert!(!desk.view("c").settings.unlimited_media_cost);

    let mut meant = guarded();
    (meant["caps"], meant["end"]) = (json!([]), Value::Null);
    desk.edit_campaign(Manner::Put, meant).unwrap();
    assert_eq!((desk.view("c").settings.end, desk.view("c").settings.caps), (None, vec![]));
}

#[test]
fn a_condition_is_held_against_the_settings_alone() {
    let mut desk = Desk::new(json!({"budget": {"daily": "10"}}));
    let tag = etag(&desk.view("c").settings);
    desk.send(priced(Impression, "a", "2"));
    let mut put = |id: &str, if_match: Option<&str>, if_none_match: Option<&str>| {
        let list = |tag: &str| vec!["other".into(), tag.into()];
        let condition =
            Condition { if_match: if_match.map(list), if_none_match: if_none_match.map(list) };
        let catalog = json!({"campaigns": {id: {"account": "acme"}}});
        match desk.edit(Edits { condition, ..edits_of(Manner::Put, catalog) }) {
            Ok(_) => true,
            Err(Refused::Stale(_)) => false,
            Err(other) => panic!("{other}"),
        }
    };
    assert_eq!([(); 2].map(|()| put("c", Some(&tag), None)), [true, false]);
    assert_eq!([put("c", Some("*"), None), put("new", Some("*"), None)], [true, false]);
    assert_eq!([(); 2].map(|()| put("new", None, Some("*"))), [true, false]);
    assert_eq!(desk.view("c").settings.budget.daily, None);
}

#[test]
fn a_catalog_keeps_what_it_leaves_out_unless_it_replaces() {
    let mut desk = Desk::new(guarded());
    desk.put_account("acme", json!({"prepaid": true}));
    let deposits = json!([{"id": "1", "amount": "5"}]);
    let catalog = json!({"accounts": {"acme": {"deposits": deposits}}, "campaigns": {"c": {}}});
    let deposit =
        json!({"type": "deposit", "id": "1", "new": true, "account": "acme", "amount": "5"});
    let dry_run = Edits { is_dry_run: true, ..edits_of(Manner::Merge, catalog.clone()) };
    assert_eq!(desk.edit(dry_run), Ok(json!([deposit])));
    assert_eq!(desk.account().balance, Money::ZERO);
    for differences in [json!([deposit]), json!([])] {
        assert_eq!(desk.edit(edits_of(Manner::Merge, catalog.clone())), Ok(differences));
        assert_eq!((desk.account().settings.prepaid, desk.settings()), (true, guarded()));
    }
    desk.edit(edits_of(Manner::Replace, catalog)).unwrap();
    assert_eq!((desk.account().settings.prepaid, desk.account().balance), (false, money("5")));
    assert_eq!(desk.view("c").settings, CampaignSettings::new("acme"));
}

#[test]
fn a_catalog_with_one_refused_entry_changes_nothing() {
    let mut desk = Desk::new(json!({}));
    desk.deposit("1", "5").unwrap();
    let before = desk.audit();
    let of_new = json!({"account": "new"});
    for (deposit, last, cause) in [
        ("6", json!({"z": of_new}), "was used for a deposit of 5"),
        ("5", json!({"c": of_new}), "belongs to account \"acme\""),
        ("5", json!({"c": {"pacing": "even"}}), "needs `budget.daily`"),
        ("5", json!({"z": {"account": "nobody"}}), "there is no account \"nobody\""),
        ("5", json!({"z": {"paused": true}}), "a new campaign needs `account`"),
    ] {
        let deposits = json!([{"id": "1", "amount": deposit}]);
        let accounts = json!({"acme": {"prepaid": true, "deposits": deposits}, "new": {}});
        let mut catalog = json!({"accounts": accounts, "campaigns": last});
        catalog["campaigns"]["b"] = of_new.clone();
        let refused = desk.edit(edits_of(Manner::Merge, catalog)).unwrap_err();
        assert!(refused.to_string().contains(cause), "{refused}");
        assert_eq!(desk.audit(), before);
    }
}

#[test]
fn a_logged_change_of_settings_replaces_them_all() {
    let mut desk = Desk::new(guarded());
    desk.change(json!({"campaign": {"id": "c", "settings": {"account": "acme"}}}));
    assert_eq!(desk.view("c").settings, CampaignSettings::new("acme"));
}
