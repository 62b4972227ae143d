//! The ledger over shards: limits, holds and handovers, through any node.

mod health;
mod routes;

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use bidtally_ledger::routing::partition_of;
use serde_json::{Value, json};

use super::harness::*;
use crate::books::{LEDGER, assert_has};
use crate::server::Expect;

/// No hold ends during a test.
fn plan() -> String {
    LEDGER.replace("[ledger]\n", "[ledger]\nhold_for = '20m'\n")
}

/// An id that hashes to this one of the four shards.
fn id_in(shard: u32, prefix: &str) -> String {
    let mut ids = (0..).map(|number| format!("{prefix}{number}"));
    ids.find(|id| partition_of(id.as_bytes(), 4) == shard).unwrap()
}

/// Runs each number below `count` on a thread of its own, all at once.
fn together<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(count), &work);
    thread::scope(|scope| {
        let spawn = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Asks to hold 1 for an impression. Gives `held`, `allowed` or the reason, for each campaign.
#[track_caller]
fn decide(node: &Node, auction: &str, campaigns: &[&str]) -> Vec<String> {
    let candidates = campaigns.iter().map(|id| json!({ "campaign": id, "price": "1000" }));
    let question = json!({
        "auction": auction, "device": "d1", "hold": true, "candidates": Value::from_iter(candidates),
    });
    let answer = node.ask("POST", "decide", question).gives(200).json().unwrap();
    let word = |decision: &Value| {
        let allowed = if decision["held"] == true { "held" } else { "allowed" };
        assert_eq!(decision["allow"], decision["reason"].is_null());
        decision["reason"].as_str().unwrap_or(allowed).to_owned()
    };
    answer["decisions"].as_array().unwrap().iter().map(word).collect()
}

/// The same, asked again for as long as a shard is away.
#[track_caller]
fn decide_whole(node: &Node, auction: &str, campaigns: &[&str]) -> Vec<String> {
    eventually("every shard answers", || {
        let words = decide(node, auction, campaigns);
        if words.contains(&"unavailable".into()) { Err(words.join(" ")) } else { Ok(words) }
    })
}

/// Puts first a node that owns a shard, and second one that owns another. Gives those shards.
fn owners_first(cluster: &Cluster, nodes: &mut [Node; 3]) -> [usize; 2] {
    let shard_of = |node: &Node| {
        node.partitions().iter().find_map(|name| name.strip_prefix("ledger-")?.parse().ok())
    };
    eventually("two nodes own shards", || {
        cluster.wait_until_serving(&nodes.each_ref());
        nodes.sort_by_cached_key(|node| shard_of(node).is_none());
        let shards = shard_of(&nodes[0]).zip(shard_of(&nodes[1]));
        shards.map(Into::into).ok_or_else(|| "one has them all".into())
    })
}

#[test]
fn limits_hold_across_nodes_through_a_handover_and_a_pause() {
    let mut cluster = Cluster::new(&plan());
    cluster.keys = "decide_timeout = '2s'".into();
    cluster.session_timeout = Duration::from_secs(10);
    let mut nodes = ["a", "b", "c"].map(|name| cluster.start(name, BOTH));
    let [leaving, _] = owners_first(&cluster, &mut nodes);

    let [budgeted, prepaid, capped] = [0, 1, 2].map(|shard| id_in(shard, "account"));
    let mut catalog = json!({
        "accounts": {
            &budgeted: {},
            &prepaid: { "prepaid": true, "deposits": [{ "id": "1", "amount": "4" }] },
            &capped: { "caps": [{ "impressions": 3, "per": "1h" }] },
        },
        "campaigns": {
            "budget": { "account": budgeted, "budget": { "lifetime": "5" } },
            "balance": { "account": prepaid },
            "cap": { "account": capped },
        },
    });
    let free = [0, 1, 2, 3].map(|shard| format!("free{shard}"));
    for (shard, id) in (0..).zip(&free) {
        let account = id_in(shard, "free");
        catalog["accounts"][&account] = json!({});
        catalog["campaigns"][id] = json!({ "account": account });
    }
    nodes[2].ask("POST", "catalog", catalog).gives(200);

    // Twenty bidders want the twelve holds that the three limits leave.
    let limited = ["budget", "balance", "cap"];
    for node in &nodes {
        // A read waits until the node has heard of the campaign.
        limited.iter().for_each(|id| drop(node.get(&format!("campaigns/{id}"))));
    }
    let answers = together(20, |at| decide_whole(&nodes[at % 3], &format!("a{at}"), &limited));
    let holder = |words: &[String]| words.iter().position(|word| word == "held");
    let holders: Vec<_> = answers.iter().map(|words| holder(words)).collect();
    let count = |place| holders.iter().filter(|&&holder| holder == place).count();
    assert_eq!([Some(0), Some(1), Some(2), None].map(count), [5, 4, 3, 8], "{answers:?}");

    let holds_stand = |node: &Node| {
        let refusals = ["lifetime_budget", "balance", "frequency_cap"];
        assert_eq!(decide_whole(node, "another", &limited), refusals);
        for (at, first) in holders.iter().enumerate() {
            assert_eq!(holder(&decide_whole(node, &format!("a{at}"), &limited)), *first);
        }
        let held = limited.map(|id| node.get(&format!("campaigns/{id}"))["held"].take());
        assert_eq!(held, ["5", "4", "3"]);
    };
    holds_stand(&nodes[2]);

    // Reads and changes wait out a handover, and the holds move with their shards.
    let account = format!("accounts/{}", id_in(leaving as u32, "free"));
    let [owner, other, third] = &mut nodes;
    let deposits = thread::scope(|scope| {
        let (stopping, mut deposits) = (scope.spawn(|| owner.stop()), 0);
        let mut is_last = false;
        while !is_last {
            (is_last, deposits) = (stopping.is_finished(), deposits + 1);
            let deposit = json!({ "id": deposits.to_string(), "amount": "1" });
            third.ask("POST", &format!("{account}/deposits"), deposit).gives(200);
        }
        deposits
    });
    assert_has(&other.get(&account), json!({ "balance": deposits.to_string() }));
    holds_stand(other);
    owner.start();
    let [its, others] = owners_first(&cluster, &mut nodes).map(|shard| &*free[shard]);
    let [owner, other, third] = &nodes;
    holds_stand(owner);

    // A paused owner costs only its own candidates, and only until another takes over.
    owner.pause();
    let candidates = [its, "nobody", others];
    assert_eq!(decide(third, "p1", &candidates), ["unavailable", "unknown_campaign", "held"]);
    assert_eq!(decide(other, "p2", &[its]), ["unavailable"]);
    assert_eq!(decide_whole(third, "p1", &candidates), ["allowed", "unknown_campaign", "held"]);
    holds_stand(third);
    owner.resume();
    holds_stand(owner);
}
