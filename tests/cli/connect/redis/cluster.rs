//! Against a cluster of Valkey nodes.

use bidtally_testbed::{PASSWORD, Service};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{Valkey, ask, table};
use crate::connect::bidders::direct::{self, books, sink};
use crate::connect::bidders::{Shelf, assert_fails, fresh_prefix};
use crate::server::wait_until;
use crate::support::Folder;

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

#[test]
fn nodes_that_announce_addresses_may_have_certificates_for_names() {
    let [(seed, bus), (other, _)] = [(); 2].map(|()| Service::start_valkey_node().unwrap());
    ask::<()>(&seed, &["CLUSTER", "ADDSLOTSRANGE", "0", "7999"]);
    ask::<()>(&other, &["CLUSTER", "ADDSLOTSRANGE", "8000", "16383"]);
    let meet = ["CLUSTER", "MEET", seed.host(), &seed.port().to_string(), &bus.to_string()];
    ask::<()>(&other, &meet);
    for node in [&seed, &other] {
        wait_until("the cluster is up", || says(node, &["CLUSTER", "INFO"], "cluster_state:ok"));
    }

    let folder = Folder::with_config("");
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "the cluster's authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    folder.write("ca.pem", authority.pem());
    let certify = |node: &Service, name: &str| {
        let (key, file) = (KeyPair::generate().unwrap(), format!("{}-{name}.pem", node.port()));
        let certificate = CertificateParams::new([name.into()]).unwrap();
        let certificate = certificate.signed_by(&key, &authority).unwrap();
        folder.write(&file, certificate.pem() + &key.serialize_pem());
        let path = &folder.path(&file).display().to_string();
        ask::<()>(node, &["CONFIG", "SET", "tls-cert-file", path, "tls-key-file", path]);
    };
    let url = format!("rediss://:{PASSWORD}@localhost:{}", seed.tls_port().unwrap());
    let keys = format!("{}ca_file = '{}'", table(&url), folder.path("ca.pem").display());
    let ids: Vec<_> = (0..40).map(|n| n.to_string()).collect();
    let write = |revision| sink(&keys).write_books(&books(revision, &ids, "1"));

    certify(&seed, "localhost");
    certify(&other, "localhost");
    write(1).unwrap();
    assert!(ask::<u64>(&seed, &["DBSIZE"]) > 0 && ask::<u64>(&other, &["DBSIZE"]) > 0);

    // The same authority is not enough, until the cluster says that the name is this node's.
    certify(&other, "other.test");
    assert_fails(write(2), "certificate not valid for name");
    ask::<()>(&other, &["CONFIG", "SET", "cluster-announce-hostname", "other.test"]);
    wait_until("the seed knows the name", || says(&seed, &["CLUSTER", "NODES"], "other.test"));
    write(2).unwrap();

    certify(&other, "127.0.0.1");
    write(3).unwrap();
}
