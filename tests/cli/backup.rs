//! `bidtally backup` of a running server, and what its copies hold when they are served.

mod interrupted;
pub mod sinks;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use bidtally_expr::Decimal;
use serde_json::json;

use crate::books::*;
use crate::query::path_of;
use crate::server::*;
use crate::support::{Finished, Folder};

const EVENTS_PER_REQUEST: u64 = 5;
const EXTRA_COPIES: u64 = 8;
const SENDERS: u64 = 4;
const REQUESTS_PER_SENDER_MAX: u64 = 1000;

#[track_caller]
fn back_up(folder: &Folder, server: &Server, to: &str) -> Finished {
    folder.bidtally(&format!("backup --api {} {to}", server.api))
}

/// Serves a copy under the folder's config, and so with its sinks.
fn restore<'a>(folder: &'a Folder, copy: &str, flags: &str) -> Server<'a> {
    folder.write("restored.toml", format!("{}\ndata_dir = '{copy}'", folder.read("config.toml")));
    Server::start_as(folder, &mut folder.command(&format!("serve -c restored.toml {flags}")))
}

/// A measure by one key, over all windows.
#[track_caller]
fn sums(server: &Server, rollup: &str, key: &str, measure: &str) -> BTreeMap<String, u64> {
    let call = server.api("GET", &path_of(rollup, &format!("by={key}"))).timeout(PATIENCE);
    let answer = call.gives(200).json().unwrap();
    let rows = answer["rows"].as_array().unwrap().iter();
    rows.map(|row| (row[key].as_str().unwrap().into(), row[measure].as_u64().unwrap())).collect()
}

/// A request's name is its key, and the `country` of its events. Says whether it was a repeat.
fn send(server: &Server, name: &str) -> bool {
    let fields = json!({ "country": name, "price": "2", "device": name });
    let events = (0..EVENTS_PER_REQUEST)
        .map(|slot| event("impression", format!("{name}-{slot}"), fields.clone()));
    let call = server.post("events", lines(events)).header("idempotency-key", name);
    let mut is_repeat = None;
    wait_until("a request is acknowledged", || {
        let reply = call.send().ok().filter(|reply| reply.is_success());
        is_repeat = reply.map(|reply| reply.header("idempotent-replayed").is_some());
        is_repeat.is_some()
    });
    is_repeat.unwrap()
}

/// The requests that the server has. Each must be whole, in both rollups and in the books.
#[track_caller]
fn requests_in(server: &Server) -> BTreeSet<String> {
    let counted = sums(server, "raw", "country", "events");
    assert!(counted.values().all(|&events| events == EVENTS_PER_REQUEST), "{counted:?}");
    assert_eq!(sums(server, "spend", "country", "impressions"), counted);
    let events = counted.len() as u64 * EVENTS_PER_REQUEST;
    let spend = Decimal(i128::from(events) * 2_000_000).to_string();
    server.has_totals(json!({ "impressions": events, "spend": spend, "duplicates": 0 }));
    counted.into_keys().collect()
}

#[test]
fn copies_taken_under_load_restore_to_the_outside_tally() {
    // Short windows keep cuts and merges going. The sink is down, so booked events wait for it.
    let plan = LEDGER.replace("\"1h\"", "'1s'\ndelay = '10ms'\nrevise_every = '100ms'");
    let plan = plan.replace("[ledger]", "[ledger]\nhold_for = '1h'")
        + "events = true\n[rollups.raw]\nstream = 'events'\nkeys = ['country']\n\
           measures = { events = 'count(*)' }";
    let folder = folder_for(&plan, "threads = 3");
    folder.write("out", "a file, where the sink needs a folder");
    let server = Server::with_campaign(&folder, json!({}));
    let (acknowledged, is_done) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
    let so_far = || acknowledged.lock().unwrap().clone();

    let mut before = Vec::new();
    thread::scope(|scope| {
        for sender in 0..SENDERS {
            let (server, acknowledged, is_done) = (&server, &acknowledged, &is_done);
            scope.spawn(move || {
                for request in (0..REQUESTS_PER_SENDER_MAX).take_while(|_| !is_done.load(Relaxed)) {
                    let name = format!("r{sender}-{request}");
                    send(server, &name);
                    acknowledged.lock().unwrap().insert(name);
                }
            });
        }
        for copy in 1..=3 {
            let all = (SENDERS * REQUESTS_PER_SENDER_MAX) as usize;
            let goal = all.min(so_far().len() + 20);
            wait_until("senders make progress", || so_far().len() >= goal);
            let deposit = json!({ "id": copy.to_string(), "amount": "10" });
            server.ask("POST", "accounts/acme/deposits", deposit).gives(200);
            server.hold(format!("never-shown-{copy}"), "", "1000");
            before.push(so_far());
            back_up(&folder, &server, &format!("copy-{copy}")).exits(0).says("backed up");
        }
        // Each meets the logs at another point of a batch.
        for copy in 0..EXTRA_COPIES {
            back_up(&folder, &server, &format!("extra-{copy}")).exits(0);
        }
        is_done.store(true, Relaxed);
    });
    let all = so_far();
    assert_eq!(requests_in(&server), all);
    server.kill();

    for copy in 0..EXTRA_COPIES {
        let config = format!("{}\ndata_dir = 'extra-{copy}'", folder.read("config.toml"));
        folder.write("extra.toml", config);
        let said = folder.bidtally("repair -c extra.toml").exits(0).stdout;
        assert!(said.contains("nothing was lost"), "{said}");
    }
    for (copy, before) in (1..).zip(before) {
        let elsewhere = folder_for(&plan, "threads = 2");
        fs::rename(folder.path(&format!("copy-{copy}")), elsewhere.path("data")).unwrap();
        let server = Server::start(&elsewhere);
        let restored = requests_in(&server);
        assert!(restored.is_superset(&before) && restored.is_subset(&all));
        let money = json!({ "deposits": (10 * copy).to_string(), "held": copy.to_string() });
        assert_has(&server.get("accounts/acme"), money);

        let names: Vec<_> = all.iter().collect();
        thread::scope(|scope| {
            for names in names.chunks(names.len().div_ceil(8)) {
                scope.spawn(|| {
                    for &name in names.iter() {
                        assert_eq!(send(&server, name), restored.contains(name), "{name}");
                    }
                });
            }
        });
        assert_eq!(requests_in(&server), all);
        server.flush();
        let rows = elsewhere.rows("out/ledger.events");
        let ids: BTreeSet<_> = rows.iter().map(|row| row.split(',').next()).collect();
        assert_eq!([rows.len(), ids.len()], [all.len() * EVENTS_PER_REQUEST as usize; 2]);
    }
}

#[test]
fn a_source_goes_on_from_its_position_in_the_copy() {
    let source = "[sources.logs]\ntype = 'files'\nurl = 'in'\nstream = 'hits'\n\
                  settle = '0s'\npoll_every = '100ms'";
    let folder = folder_for(&format!("{HITS}measures = {{ hits = 'count(*)' }}\n{source}"), "");
    let arrives = |site: &str| {
        folder.write("draft", json!({ "site": site }).to_string());
        fs::create_dir_all(folder.path("in")).unwrap();
        fs::rename(folder.path("draft"), folder.path(&format!("in/{site}"))).unwrap();
    };
    let counts = |server: &Server, site: &str| {
        wait_until("a file is counted", || {
            sums(server, "sites", "site", "hits").contains_key(site)
        });
    };
    arrives("a");
    let server = Server::start(&folder);
    counts(&server, "a");
    back_up(&folder, &server, "copy").exits(0);
    arrives("b");
    counts(&server, "b");
    server.kill();

    let server = restore(&folder, "copy", "");
    counts(&server, "b");
    assert_eq!(Vec::from_iter(sums(&server, "sites", "site", "hits").into_values()), [1, 1]);
}

#[test]
fn books_that_have_left_the_config_are_copied_too() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    server.book([impression(1, "2")]);
    server.terminate();
    folder.write("plain.toml", folder_for(HITS, "").read("config.toml"));
    let server = Server::start_as(&folder, &mut folder.command("serve -c plain.toml"));
    back_up(&folder, &server, "copy").exits(0);
    server.kill();
    restore(&folder, "copy", "").has_totals(json!({ "impressions": 1, "spend": "0.002" }));
}

#[test]
fn a_backup_needs_the_admin_scope_and_an_empty_folder() {
    let token = |scope| format!("[[tokens]]\ntoken = 'hunter2-{scope}'\nscopes = ['{scope}']\n");
    let folder = folder_for(&format!("{HITS}{}{}", token("read"), token("admin")), "");
    let server = Server::start(&folder);
    back_up(&folder, &server, "copy").exits(1).says("use --token");
    back_up(&folder, &server, "copy --token hunter2-read").exits(1).says("`admin` scope");
    assert!(!folder.path("copy").exists());

    let as_admin = |to: &str| back_up(&folder, &server, &format!("{to} --token hunter2-admin"));
    folder.write("used/segments/mine", "kept");
    for to in ["used", "used/segments/mine", "data"] {
        as_admin(to).exits(2).says("is not an empty folder");
    }
    assert_eq!(folder.files("used"), ["used/segments/mine"]);
    assert_eq!(folder.read("used/segments/mine"), "kept");

    fs::create_dir(folder.path("empty")).unwrap();
    as_admin("empty").exits(0);
    as_admin("new/below").exits(0);
    assert_eq!(folder.path("new/below").metadata().unwrap().permissions().mode() & 0o77, 0);
    as_admin("new/below").exits(2);
    server.kill();
    restore(&folder, "empty", "").terminate();
}
