//! The publisher report that `init` writes, for each layout of OpenRTB.

use super::{infer, print};

/// The report's header and rows, less `window_start`.
fn report(sample: &str) -> Vec<String> {
    let table = print(&infer(sample).0, "report");
    table.lines().map(|row| row.split_once(',').unwrap().1.to_owned()).collect()
}

#[test]
fn requests_alone_give_requests_slots_and_floors() {
    let rows = report(
        r#"{"id": "a", "site": {"domain": "x"}, "imp": [{"id": "1", "banner": {"w": 1}, "bidfloor": 1},
            {"id": "2", "banner": {}, "bidfloor": 2}, {"id": "3", "video": {}}]}
           {"id": "b", "test": true, "imp": [{"id": "1", "banner": {}}]}
           {"id": "c", "app": {"bundle": "y"}, "imp": [{"id": "1", "bidfloor": 5, "bidfloorcur": "EUR"}]}"#,
    );
    let header = "property,country,media,cur,requests,slots,mean_floor";
    assert_eq!(rows, [header, "x,,banner,USD,1,2,1.5", "x,,video,USD,1,1,", "y,,other,EUR,1,1,5"]);
}

#[test]
fn slots_with_no_ids_are_still_counted() {
    let rows = report(r#"{"imp": [{"banner": {}, "bidfloor": 1}, {"banner": {}}]}"#);
    assert_eq!(
        rows,
        ["property,country,media,cur,requests,slots,mean_floor", ",,banner,USD,1,2,1"]
    );
}

#[test]
fn a_bid_in_another_currency_than_the_requests_is_a_stray() {
    let rows = report(
        r#"{"req": {"id": "a", "cur": ["EUR"], "imp": [{"id": "1", "banner": {}}]}, "responses": [
            {"cur": "EUR", "seatbid": [{"bid": [{"impid": "1", "price": 2}]}]},
            {"cur": "EUR", "seatbid": [{"bid": [{"impid": "1", "price": 3}]}]},
            {"cur": "JPY", "seatbid": [{"bid": [{"impid": "1", "price": 300}]}]}]}"#,
    );
    assert_eq!(rows[1..], [",,banner,EUR,1,1,1,2,1,1,1,0.5,0.003,3,,2,2"]);
}

#[test]
fn auctions_that_share_a_record_do_not_share_their_bids() {
    let auction = |id: &str, price: u32| {
        format!(
            r#"{{"request": {{"id": "{id}", "site": {{"domain": "{id}"}}, "imp": [{{"id": "1", "banner": {{}}}}]}},
            "response": {{"seatbid": [{{"bid": [{{"impid": "1", "price": {price}, "is_winner": 1}}]}}]}}}}"#
        )
    };
    let rows = report(&format!("{{\"batch\": [{}, {}]}}", auction("a", 2), auction("b", 5)));
    let expected =
        ["a,,banner,USD,1,1,1,1,0,1,1,1,0.002,2,,,", "b,,banner,USD,1,1,1,1,0,1,1,1,0.005,5,,,"];
    assert_eq!(rows[1..], expected);
}

#[test]
fn requests_that_share_a_record_and_an_id_each_count() {
    let request = r#"{"id": "a", "imp": [{"id": "1", "banner": {}}, {"id": "2", "video": {}}]}"#;
    let rows = report(&format!(r#"{{"batch": [{request}, {request}]}}"#));
    assert_eq!(rows[1..], [",,banner,USD,2,2,", ",,video,USD,2,2,"]);
}

#[test]
fn a_guess_at_the_winners_is_warned_of() {
    let (folder, _) = infer(
        r#"{"imp": [{"id": "1", "banner": {}}], "seatbid": [{"bid": [{"impid": "1", "price": 2}]}]}"#,
    );
    folder.bidtally("init sample").exits(0).says("warning: no bid is marked as won");
}
