//! Work that is too slow for a worker's thread, and what the server says of slow replies.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rustix::fs::{Advice, fadvise};
use rustix::process::Signal;

use crate::monitoring::sample;
use crate::serve_http::zlib;
use crate::server::*;

const MIB: usize = 1 << 20;

/// About `mib` MiB of records, with `padding` in each.
fn records(site: &str, mib: usize, mut padding: impl FnMut() -> String) -> (u64, Vec<u8>) {
    let (mut count, mut text) = (0, String::new());
    while text.len() < mib * MIB {
        text += &format!("{{\"site\": \"{site}\", \"pad\": \"{}\"}}\n", padding());
        count += 1;
    }
    (count, text.into())
}

#[test]
fn large_bodies_count_once_whatever_they_were_expected_to_inflate_to() {
    let folder = folder_for(HITS, "threads = 2\nmax_inflated = '24MiB'");
    let server = Server::start(&folder);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = |len| (0..len).map(|_| rng.alphanumeric()).collect::<String>();
    let (plain, surprise) =
        (records("plain", 5, || noise(99)), records("surprise", 9, || "x".repeat(999)));
    let (dense, grows) =
        (records("dense", 1, || noise(99)), records("grows", 20, || noise(40) + &"x".repeat(999)));
    let bodies = [
        // It seems large and is small. The next seems large, and outgrows its share of the room.
        (dense.0, zlib(&dense.1)),
        (grows.0, zlib(&grows.1)),
        (surprise.0, zlib(&surprise.1)),
        (surprise.0, zstd::encode_all(&surprise.1[..], 1).unwrap()),
        plain.clone(),
    ];
    let too_large = zlib(&records("refused", 25, || "x".repeat(999)).1);
    std::thread::scope(|scope| {
        for first in 0..3 {
            let (server, bodies, too_large) = (&server, &bodies, &too_large);
            scope.spawn(move || {
                for index in (first..first + bodies.len()).map(|index| index % bodies.len()) {
                    let (count, body) = &bodies[index];
                    let post = server.post("hits", body.clone());
                    let reply = post.header("Idempotency-Key", &index.to_string()).gives(200);
                    assert_eq!(counts(&reply), [*count, 0, 0]);
                }
                server.post("hits", too_large.clone()).fails(413, "max_inflated");
                let cut = &bodies[1].1[..bodies[1].1.len() - 9];
                server.post("hits", cut).gives(400);
            });
        }
    });

    let page = server.api("GET", "/metrics").gives(200).text().into_owned();
    let status: serde_json::Value = server.api("GET", "/v1/status").gives(200).json().unwrap();
    let causes = status["slow_replies"].as_object().unwrap();
    assert_eq!(causes.len(), 9);
    for (cause, slow) in causes {
        let count = sample(&page, &format!("slow_replies_total{{cause=\"{cause}\"}}"));
        assert_eq!(count, slow["count"].as_f64());
        assert_eq!(slow["count"] != 0, slow["longest_seconds"].as_f64().unwrap() > 0.01);
    }
    assert!(causes.values().any(|slow| slow["count"] != 0));

    // A replay inflates them by itself.
    server.kill();
    let server = Server::start(&folder);
    server.flush();
    let expected =
        [("dense", dense.0), ("grows", grows.0), ("plain", plain.0), ("surprise", 2 * surprise.0)];
    assert_eq!(totals(&folder, "sites"), expected.map(|(site, count)| format!("{site},{count}")));
}

#[test]
fn a_stored_key_that_has_left_the_page_cache_is_still_known() {
    let folder = folder_for(HITS, "threads = 1");
    let server = Server::start(&folder);
    let post = |key: &str| server.post("hits", r#"{"site": "a"}"#).header("Idempotency-Key", key);
    post("first").gives(200);
    server.flush();
    let files: Vec<_> = std::fs::read_dir(folder.path("data/keys")).unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        let file = std::fs::File::open(file.unwrap().path()).unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    }
    for key in ["first", "second", "first"] {
        assert_eq!(counts(&post(key).gives(200)), [1, 0, 0]);
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,2"]);
}

#[test]
fn a_reply_that_a_reload_holds_up_is_blamed_on_it() {
    let folder = folder_for(HITS, "threads = 1");
    let server = Server::start(&folder);
    let (config, is_done) = (folder.read("config.toml"), AtomicBool::new(false));
    let status = || server.api("GET", "/v1/status").gives(200).json().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            while !is_done.load(Ordering::Relaxed) && start.elapsed() < PATIENCE {
                server.post("hits", r#"{"site": "a"}"#).gives(200);
            }
        });
        let mut reloads = 0;
        // Each reload has more to do than the last, until one is slow enough.
        wait_until("a reply has waited for a reload", || {
            reloads += 1;
            let rollup =
                |number| format!("\n[rollups.r{number}]\nstream = 'hits'\nkeys = ['site']\n");
            folder.write(
                "config.toml",
                config.clone() + &String::from_iter((0..20 * reloads).map(rollup)),
            );
            server.signal(Signal::HUP);
            wait_until("it has reloaded", || status()["reloads"]["done"] == reloads);
            status()["slow_replies"]["reload"]["count"] != 0
        });
        is_done.store(true, Ordering::Relaxed);
    });
}
