//! Sinks that every partition writes at once: repairs, events through a kill, and bidders' records.

use std::collections::BTreeSet;
use std::fs;

use bidtally_ledger::routing::partition_of;
use bidtally_testbed::{Service, System, output};
use serde_json::{Value, json};

use super::harness::*;
use crate::books::{LEDGER, assert_has, event};
use crate::server::Expect;
use crate::support::finish;

const HIT: &str = r#"{"ts": "2026-01-05T12:00:00Z", "site": "x"}"#;

/// Only a flush or a repair revises a window.
fn hits_plan(url: &str) -> String {
    format!(
        "streams.hits = {{ time = 'ts', keep = 'forever', fields = {{ ts = 'time', site = 'string' }} }}
         rollups.sites = {{ stream = 'hits', keys = ['site'], revise_every = '1h' }}
         sinks.csv = {{ type = 'files', url = '{url}' }}"
    )
}

/// Does what a former owner would: `put` gives a file of the sink its earlier text.
fn replaced_files_are_repaired(cluster: &Cluster, put: impl Fn(&str, &str)) {
    let mut a = cluster.start("a", BOTH);
    cluster.wait_until_serving(&[&a]);
    let publish = |node: &Node| {
        node.post("hits", HIT).gives(200);
        node.flush();
    };
    publish(&a);
    let data = cluster.list("out/sites").pop().unwrap();
    let manifest = data.replace("out/", "out/_manifests/").replace(".csv", ".json");
    let [old_data, old_manifest] = [&data, &manifest].map(|name| cluster.read(name).unwrap());
    publish(&a);

    let revision =
        || cluster.read(&manifest).unwrap().parse::<Value>().unwrap()["revision"].as_u64();
    let damage = |files: &[(&str, &str)]| {
        let before = revision();
        files.iter().for_each(|(name, text)| put(name, text));
        before
    };
    let wait_for_repair = |before| {
        eventually("the window is repaired", || match cluster.try_rows("sites")? {
            rows if rows == ["2026-01-05T12:00:00Z,x,2"] && revision() > before => Ok(()),
            rows => Err(format!("{rows:?}")),
        });
    };
    wait_for_repair(damage(&[(&data, &old_data), (&manifest, &old_manifest)]));
    // The two data files have the same size.
    wait_for_repair(damage(&[(&data, &old_data)]));

    a.stop();
    let before = damage(&[(&data, &old_data)]);
    let b = cluster.start("b", BOTH);
    wait_for_repair(before);
    assert!(b.log().contains("is written again"), "{}", b.log());
}

#[test]
fn the_owner_repairs_a_folder() {
    let cluster = Cluster::new(&hits_plan("out"));
    replaced_files_are_repaired(&cluster, |name, text| {
        cluster.folder.write("draft", text);
        fs::rename(cluster.folder.path("draft"), cluster.folder.path(name)).unwrap();
    });
}

#[test]
fn the_owner_repairs_a_bucket() {
    const PUT: &str = "import sys, boto3
boto3.client('s3').put_object(Bucket=sys.argv[1], Key=sys.argv[2], Body=sys.argv[3])";
    let cluster = Cluster::new(&hits_plan("s3://${BUCKET}/out")).with_bucket();
    replaced_files_are_repaired(&cluster, |name, text| {
        output(MINIO.client().unwrap().args(["-c", PUT, &cluster.name, name, text])).unwrap();
    });
}

#[test]
#[cfg(feature = "postgres")]
fn every_part_of_what_a_sink_lost_is_written_again_and_any_node_takes_a_resend() {
    let database = crate::connect::sql::Database::start(System::Postgres);
    let plan = format!("{}\n[sinks.db]\n{}", hits_plan("out"), database.keys(&database.url()));
    let cluster = Cluster::new(&plan);
    let (a, b) = (cluster.start("a", EDGE), cluster.start("b", MERGER));
    cluster.wait_until_serving(&[&a, &b]);
    let hits: String = (0..40).map(|site| HIT.replace('x', &site.to_string())).collect();
    a.post("hits", hits + &crate::sink_losses::hits_in(1..31)).gives(200);
    a.flush();
    let (rows, count) = (cluster.rows("sites"), || database.sql("SELECT count(*) FROM sites"));
    assert_eq!((rows.len(), count()), (70, vec!["70".into()]));

    fs::rename(cluster.folder.path("out"), cluster.folder.path("former")).unwrap();
    database.sql("TRUNCATE sites");
    a.flush();
    assert_eq!((&cluster.rows("sites"), count()), (&rows, vec!["70".into()]));
    assert!(b.log().contains("sink db has lost part "), "{}", b.log());

    fs::remove_dir_all(cluster.folder.path("out/sites")).unwrap();
    a.flush();
    assert_eq!(cluster.list("out/sites"), [""; 0], "a loader may take data files");
    cluster.bidtally(&a, "resend csv --to 2026-01-06").exits(0);
    assert_eq!(cluster.rows("sites"), rows);
    cluster.bidtally(&a, "resend absent").exits(2).says("no sink `absent`");
}

#[test]
fn no_owner_goes_above_a_later_one_and_a_run_replaces_every_part() {
    const LATER: u64 = 1 << 50;
    let cluster = Cluster::new(&hits_plan("out"));
    let mut a = cluster.node("a", BOTH);
    a.start_as(&mut a.command("serve --replace"));
    cluster.wait_until_serving(&[&a]);
    let hits: String = (0..40).map(|site| HIT.replace('x', &site.to_string())).collect();
    a.post("hits", hits.clone()).gives(200);
    a.flush();
    assert_eq!(cluster.list("out/sites").len(), 4);

    let window = "date=2026-01-05/20260105T120000Z";
    let name = format!("out/_manifests/sites/{window}-p002.json");
    let mut manifest: Value = cluster.folder.read(&name).parse().unwrap();
    manifest["revision"] = LATER.into();
    cluster.folder.write(&name, manifest.to_string());
    a.post("hits", hits).gives(200);
    a.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, "from another owner of this partition");
    a.kill();
    assert_eq!(cluster.folder.read(&name), manifest.to_string());

    finish(&mut a.command("run -"), HIT.as_bytes()).exits(1).says("discards that cluster's totals");
    finish(&mut a.command("run --replace -"), HIT.as_bytes()).exits(1).says("1 event in place of");
    let mut replace = a.command("run --replace --from 2026-01-05 --to 2026-01-06 -");
    finish(&mut replace, HIT.as_bytes()).exits(0);
    assert_eq!(cluster.list("out/sites"), [format!("out/sites/{window}-p000.csv")]);
    let mut manifests = cluster.manifests("sites");
    manifests.retain(|manifest| manifest["window_start"] == "2026-01-05T12:00:00Z");
    assert_eq!(manifests.len(), 1);
    assert_has(&manifests[0], json!({ "parts": 1, "rows": 1, "revision": LATER + 1 }));
}

/// The `auction` and writer of each row in the events' files, whether they have a manifest or not.
fn booked(cluster: &Cluster) -> Vec<(u32, String)> {
    let mut rows = Vec::new();
    for name in cluster.list("out/ledger.events") {
        let shard = name.rsplit('-').nth(1).unwrap();
        for line in cluster.read(&name).unwrap().lines() {
            let row: Value = line.parse().unwrap();
            rows.push((row["auction"].as_str().unwrap().parse().unwrap(), shard.to_owned()));
        }
    }
    rows.sort();
    rows
}

#[test]
fn every_shard_feeds_files_and_redis_through_a_kill() {
    let (valkey, prefix) =
        (Service::start(System::Valkey).unwrap(), format!("t{:x}", fastrand::u64(..)));
    let cluster = Cluster::new(&format!(
        "{LEDGER}format = 'ndjson'\nevents = true\nbatch_rows = 7\nbatch_wait = '200ms'
         [sinks.bidders]\ntype = 'redis'\nurl = '{}'\nprefix = '{prefix}'\nbatch_wait = '200ms'",
        valkey.url()
    ));
    let (a, mut b) = (cluster.start("a", BOTH), cluster.start("b", MERGER));
    cluster.wait_until_serving(&[&a, &b]);

    let ids: Vec<_> = (0..20).map(|number| format!("id{number}")).collect();
    let shard = |id: &str| format!("{:03}", partition_of(id.as_bytes(), 4));
    assert_eq!(ids.iter().map(|id| shard(id)).collect::<BTreeSet<_>>().len(), 4);
    let each = |settings: &dyn Fn(&str) -> Value| {
        Value::from_iter(ids.iter().map(|id| (id, settings(id))))
    };
    let campaigns =
        each(&|id| json!({ "account": id, "caps": [{ "impressions": 99, "per": "1h" }] }));
    let catalog = json!({ "accounts": each(&|_| json!({})), "campaigns": campaigns });
    a.ask("POST", "catalog", catalog).gives(200);

    let id_of = |auction: u32| &ids[auction as usize % ids.len()];
    let book = |auctions: std::ops::Range<u32>| {
        let fields =
            |auction| json!({ "campaign": id_of(auction), "price": "1000", "device": "d1" });
        a.book(auctions.map(|auction| event("impression", auction, fields(auction))));
    };
    book(0..400);
    let its_shard =
        b.partitions().into_iter().find_map(|name| Some(name.strip_prefix("ledger-")?.to_owned()));
    let its_shard = its_shard.unwrap();
    eventually("a shard of the doomed node has written a batch", || {
        booked(&cluster).iter().find(|row| row.1 == its_shard).map(drop).ok_or("none".into())
    });
    book(400..600);
    b.kill();
    book(600..800);
    cluster.wait_until_serving(&[&a]);
    a.flush();
    let expected: Vec<_> = (0..800).map(|auction| (auction, shard(id_of(auction)))).collect();
    assert_eq!(booked(&cluster), expected);

    let mut redis = redis::Client::open(valkey.url()).unwrap().get_connection().unwrap();
    let mut wait_for = |key: &str, field: &str, is_right: &dyn Fn(Option<&str>) -> bool| {
        eventually("a bidder can read it", || {
            let found: Option<String> = redis::cmd("HGET")
                .arg(format!("{prefix}:{key}"))
                .arg(field)
                .query(&mut redis)
                .unwrap();
            is_right(found.as_deref()).then_some(()).ok_or(format!("{key} {field}: {found:?}"))
        });
    };
    for id in &ids {
        wait_for(&format!("account:{id}"), "balance", &|found| found == Some("-40"));
        let is_whole = |count: Option<&str>| count.is_some_and(|count| count.starts_with("[40,"));
        wait_for("device:d1", &format!("campaign:{id}"), &is_whole);
    }
    assert!(a.api("DELETE", "/v1/devices/d1").send().unwrap().is_success());
    for id in &ids {
        wait_for("device:d1", &format!("campaign:{id}"), &|count| count.is_none());
    }
}
