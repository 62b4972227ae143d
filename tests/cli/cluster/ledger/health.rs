//! A cluster's troubles are counted once, and one account's backlog stops no other.

use std::thread;

use serde_json::json;

use super::super::harness::*;
use super::{decide, decide_whole, id_in, plan};
use crate::books::assert_has;
use crate::ledger_bulk::impressions;
use crate::monitoring::{check_page, sample};
use crate::server::Expect;

const EVENTS: u64 = 30_000;

fn page_of(node: &Node) -> String {
    node.api("GET", "/metrics").gives(200).text().into_owned()
}

#[test]
fn an_owner_shows_its_shards_and_any_node_names_their_troubles() {
    let cluster = Cluster::new(&plan());
    let (owner, edge) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    cluster.wait_until_serving(&[&owner, &edge]);
    let accounts = [0, 1].map(|shard| id_in(shard, "thin"));
    for account in &accounts {
        edge.ask("PUT", &format!("accounts/{account}"), json!({ "prepaid": true })).gives(200);
        edge.ask("PUT", &format!("campaigns/{account}"), json!({ "account": account })).gives(200);
        edge.post("events", impressions(account, 0..1)).gives(200);
    }
    let status = || cluster.folder.bidtally(&format!("status --api http://{}", edge.api_address()));
    let until_below_zero = |count: u64| {
        eventually("the edge has heard", || {
            let ledger = json_of(&edge.api("GET", "/v1/status"))?["ledger"].take();
            (ledger["accounts_below_zero"]["count"] == count)
                .then_some(())
                .ok_or(ledger.to_string())
        });
    };
    until_below_zero(2);
    assert!(status().exits(1).stdout.contains("ledger: 2 prepaid accounts with a balance below"));

    // Two shards are asked, and each candidate counts once.
    assert_eq!(decide(&edge, "a", &[&accounts[0], &accounts[1]]), ["balance", "balance"]);
    let (at_owner, at_edge) = (page_of(&owner), page_of(&edge));
    check_page(&at_owner, true);
    let refused = r#"ledger_decisions_total{reason="balance"}"#;
    assert_eq!([&at_owner, &at_edge].map(|page| sample(page, refused)), [Some(0.0), Some(2.0)]);
    let deficit = r#"ledger_deficit{partition="ledger-001"}"#;
    assert_eq!([&at_owner, &at_edge].map(|page| sample(page, deficit)), [Some(0.001), None]);

    for account in &accounts {
        let deposit = json!({ "id": "1", "amount": "1" });
        edge.ask("POST", &format!("accounts/{account}/deposits"), deposit).gives(200);
    }
    until_below_zero(0);
    assert!(!status().stdout.contains("problem: ledger"));
}

#[test]
fn backlogs_in_and_beside_a_shard_leave_its_other_accounts_deciding() {
    let cluster = Cluster::new(&plan());
    let node = cluster.start("a", BOTH);
    cluster.wait_until_serving(&[&node]);
    let (bulk, other) = (id_in(0, "bulk"), id_in(0, "other"));
    for account in [&bulk, &other] {
        node.ask("PUT", &format!("accounts/{account}"), json!({})).gives(200);
    }
    node.ask("PUT", "campaigns/c1", json!({ "account": other })).gives(200);
    assert_eq!(decide_whole(&node, "a", &["c1"]), ["held"]);
    // The events of the second wait in another shard, which passes them on.
    let campaigns = [id_in(0, "here"), id_in(1, "beside")];
    for campaign in &campaigns {
        node.post("events", impressions(campaign, 0..EVENTS)).timeout(PATIENCE).gives(200);
    }
    node.flush();

    let mut was_halfway = false;
    for campaign in &campaigns {
        let put = node.ask("PUT", &format!("campaigns/{campaign}"), json!({ "account": bulk }));
        let put = thread::spawn(move || eventually("it is made", || json_of(&put)));
        while !put.is_finished() {
            was_halfway |= decide(&node, "a", &["c1", campaign]) == ["held", "unavailable"];
        }
        put.join().unwrap();
    }
    assert!(was_halfway, "no decision came before the backlog was booked");
    node.flush();
    for campaign in &campaigns {
        let view = json_of(&node.api("GET", &format!("/v1/campaigns/{campaign}"))).unwrap();
        assert_has(&view["totals"], json!({ "impressions": EVENTS, "duplicates": 0 }));
    }
}
