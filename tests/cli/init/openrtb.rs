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
fn bids_in_another_currency_count_and_their_prices_are_not_compared() {
    let rows = report(
        r#"{"req": {"id": "a", "cur": ["EUR"], "imp": [{"id": "1", "banner": {}}]}, "responses": [
            {"cur": "EUR", "seatbid": [{"bid": [{"impid": "1", "price": 2}]}]},
            {"cur": "EUR", "seatbid": [{"bid": [{"impid": "1", "price": 3}]}]},
            {"cur": "JPY", "seatbid": [{"bid": [{"impid": "1", "price": 300}]}]}]}"#,
    );
    assert_eq!(rows[1..], [",,banner,EUR,1,1,1,3,0,1,1,0.333333333,0.003,3,,2,2"]);
}

#[test]
fn each_slot_is_paid_in_its_winners_currency() {
    let rows = report(
        r#"{"req": {"imp": [{"id": "1", "banner": {}}, {"id": "2", "banner": {}}]}, "responses": [
            {"cur": "eur", "seatbid": [{"bid": [{"impid": "1", "price": 2, "won": true}]}]},
            {"cur": "USD", "seatbid": [{"bid": [{"impid": "1", "price": 1, "won": false}]}]},
            {"cur": "JPY", "seatbid": [{"bid": [{"impid": "2", "price": 300, "won": true}]}]}]}"#,
    );
    let expected =
        [",,banner,EUR,1,1,1,2,0,1,1,0.5,0.002,2,,,", ",,banner,JPY,1,1,1,1,0,1,1,1,0.3,300,,,"];
    assert_eq!(rows[1..], expected);
}

#[test]
fn a_win_is_marked_in_many_ways() {
    for (name, won, lost) in [
        ("isWinner", "true", "false"),
        ("won", r#""Y""#, r#""N""#),
        ("status", r#""won""#, r#""outbid""#),
    ] {
        let rows = report(&format!(
            r#"{{"imp": [{{"id": "1", "banner": {{}}}}], "seatbid": [{{"bid": [
                {{"impid": "1", "price": 2, "{name}": {won}}}, {{"impid": "1", "price": 5, "{name}": {lost}}}]}}]}}"#
        ));
        assert_eq!(rows[1..], [",,banner,USD,1,1,1,2,0,1,1,0.5,0.002,2,,2,2"], "{name}");
    }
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
    folder
        .bidtally("init sample")
        .exits(0)
        .says("warning: no member of the bids is known to mark a win");
}
