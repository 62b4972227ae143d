//! Against a cluster of Valkey nodes.

use bidtally_testbed::Service;

use super::{Valkey, ask};
use crate::connect::bidders::direct::{self, books, sink};
use crate::connect::bidders::{Shelf, fresh_prefix};
use crate::server::wait_until;

fn says(node: &Service, words: &[&str], text: &str) -> bool {
    ask::<String>(node, words).contains(text)
}

fn id_of(node: &Service) -> String {
    ask(node, &["CLUSTER", "MYID"])
}

#[test]
fn keys_follow_their_slots_through_a_move_and_a_failover() {
    let [(mut seed, bus), (other, _), (spare, _)] =
        [(); 3].map(|()| Service::start_valkey_node().unwrap());
    ask::<()>(&seed, &["CLUSTER", "ADDSLOTSRANGE", "0", "7999"]);
    ask::<()>(&other, &["CLUSTER", "ADDSLOTSRANGE", "8000", "16383"]);
    for node in [&other, &spare] {
        ask::<()>(
            node,
            &["CLUSTER", "MEET", seed.host(), &seed.port().to_string(), &bus.to_string()],
        );
    }
    for node in [&seed, &other, &spare] {
        wait_until("the cluster is up", || says(node, &["CLUSTER", "INFO"], "cluster_state:ok"));
    }
    ask::<()>(&spare, &["CLUSTER", "REPLICATE", &id_of(&seed)]);
    wait_until("it replicates", || says(&spare, &["INFO", "replication"], "link_status:up"));

    let shelf = Valkey { service: other, prefix: fresh_prefix(), is_cluster: true };
    let other = &shelf.service;
    direct::any_text_is_an_id_of_its_own(&shelf);
    let mut sink = sink(&shelf.keys().replace(other.url(), seed.url()));
    sink.connect().unwrap();
    let ids: Vec<_> = (0..40).map(|n| n.to_string()).collect();
    sink.write_books(&books(1, &ids, "1")).unwrap();
    assert!(ask::<u64>(&seed, &["DBSIZE"]) > 0 && ask::<u64>(other, &["DBSIZE"]) > 0);

    // An empty slot of the seed's starts to move, so a new key in it is answered with ASK.
    let tag_and_slot = |n| {
        let tag = format!("{{{n}}}");
        let slot: u16 = ask(&seed, &["CLUSTER", "KEYSLOT", &tag]);
        let keys: u64 = ask(&seed, &["CLUSTER", "COUNTKEYSINSLOT", &slot.to_string()]);
        (slot < 8000 && keys == 0).then(|| (tag, slot.to_string()))
    };
    let (moving, slot) = (0..).find_map(tag_and_slot).unwrap();
    ask::<()>(other, &["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id_of(&seed)]);
    ask::<()>(&seed, &["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id_of(other)]);
    sink.write_books(&books(2, &[&moving], "2")).unwrap();
    assert_eq!(ask::<u64>(other, &["CLUSTER", "COUNTKEYSINSLOT", &slot]), 2);
    for node in [other, &seed] {
        ask::<()>(node, &["CLUSTER", "SETSLOT", &slot, "NODE", &id_of(other)]);
    }
    sink.write_books(&books(3, &[&moving], "3")).unwrap();
    assert_eq!(shelf.field("account", &moving, "balance"), "3");

    seed.kill().unwrap();
    ask::<()>(&spare, &["CLUSTER", "FAILOVER", "TAKEOVER"]);
    wait_until("it writes to the new primary", || sink.write_books(&books(4, &ids, "4")).is_ok());
    assert!(ids.iter().all(|id| shelf.field("account", id, "balance") == "4"));
}
