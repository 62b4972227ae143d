//! A disk that takes no more, a damaged journal, and counts that outgrow memory.

use std::fs;

use crate::server::{Expect, HITS, Server, folder_for, totals};

/// A limit on the size of files fails the same calls that a disk would, and needs no mount.
#[cfg(target_os = "linux")]
mod with_a_file_size_limit {
    use bidtally_client::http::Call;
    use rustix::process::{Resource, Rlimit, prlimit};

    use super::*;

    fn limit_files(server: &Server, current: Option<u64>) {
        prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    }

    #[test]
    fn a_full_disk_gives_503_and_the_server_recovers_by_itself() {
        let folder = folder_for(HITS, "threads = 1");
        let server = Server::start(&folder);
        limit_files(&server, Some(1 << 20));
        let refused = server.post("hits", r#"{"site": "refused"}"#).fails(503, "disk is full");
        assert!(refused.header("retry-after").is_some());
        let is_ready =
            || Call::get(format!("{}/readyz", server.ingest)).send().unwrap().is_success();
        assert!(!is_ready());
        limit_files(&server, None);
        crate::server::wait_until("it is ready again, with no request to prompt it", is_ready);
        server.post("hits", r#"{"site": "taken"}"#).gives(200);
        server.flush();
        assert_eq!(totals(&folder, "sites"), ["taken,1"]);
    }

    #[test]
    fn the_ledger_names_a_full_disk_and_recovers_by_itself() {
        let folder = folder_for(include_str!("../../examples/ledger.toml"), "threads = 1");
        let server = Server::start(&folder);
        server.api("PUT", "/v1/accounts/acme").body("{}").gives(200);
        // Its log has this much room already, and cannot have more.
        limit_files(&server, Some(4200 << 10));
        // A catalog that changes nothing is not logged, so each has another budget.
        let mut daily = 0;
        let mut apply = || {
            daily += 1;
            let settings = format!(r#"{{"account": "acme", "budget": {{"daily": {daily}}}}}"#);
            let campaigns =
                Vec::from_iter((0..2000).map(|id| format!(r#""{id:0200}": {settings}"#)));
            let catalog = format!(r#"{{"campaigns": {{{}}}}}"#, campaigns.join(","));
            server.api("POST", "/v1/catalog").body(catalog).send().unwrap().is_success()
        };
        crate::server::wait_until("the log cannot grow", || !apply());
        server.api("GET", "/v1/accounts/acme").fails(503, "disk is full");
        server.api("POST", "/v1/flush").fails(503, "disk is full");
        limit_files(&server, None);
        crate::server::wait_until("it has room again", apply);
    }

    #[test]
    fn a_failed_journal_write_ends_the_process_with_no_reply() {
        let folder = folder_for(HITS, "threads = 1");
        let server = Server::start(&folder);
        server.post("hits", r#"{"site": "taken"}"#).gives(200);
        // The room is already reserved, so it is the write that fails, part of the way in.
        limit_files(&server, Some(256 << 10));
        assert!(server.post("hits", r#"{"site": "torn"}"#.repeat(20_000)).send().is_err());
        server.exits(1);
        Server::start(&folder).flush();
        assert_eq!(totals(&folder, "sites"), ["taken,1"]);
    }
}

#[test]
fn a_damaged_journal_stops_the_start_until_it_is_repaired() {
    // A cut that came between the requests and the kill would leave nothing to damage.
    let folder = loop {
        let folder = folder_for(HITS, "threads = 1");
        let server = Server::start(&folder);
        server.flush();
        for site in ["first", "second", "third"] {
            server.post("hits", format!(r#"{{"site": "{site}"}}"#)).gives(200);
        }
        folder.bidtally("repair -c config.toml").exits(1).says("in use by another process");
        server.kill();
        if folder.files("data/segments").is_empty() {
            break folder;
        }
    };
    let [journal] = &folder.files("data/journal")[..] else { panic!("one worker has one file") };
    let mut bytes = fs::read(folder.path(journal)).unwrap();
    let at = bytes.windows(6).position(|text| text == b"second").unwrap();
    bytes[at] ^= 1;
    folder.write(journal, bytes);

    let refused = folder.bidtally("serve -c config.toml").exits(1);
    refused.says(journal).says("at offset").says("bidtally repair");
    let report = folder.bidtally("repair -c config.toml").exits(0).stdout;
    assert!(report.starts_with("lost: ") && report.contains(journal), "{report}");
    assert!(folder.bidtally("repair -c config.toml").exits(0).stdout.contains("nothing was lost"));
    Server::start(&folder).flush();
    assert_eq!(totals(&folder, "sites"), ["first,1", "third,1"]);
}

#[test]
fn totals_stay_exact_past_the_memory_limit() {
    const SITES: usize = 200_000;
    let folder = folder_for(HITS, "threads = 2\nmemory_limit = '16MiB'\nmax_inflated = '4MiB'");
    let server = Server::start(&folder);
    for first in (0..2 * SITES).step_by(10_000) {
        let sites = (first..first + 10_000).map(|number| number * 7919 % SITES);
        let body: String = sites.map(|site| format!("{{\"site\": \"{site:06}\"}}\n")).collect();
        let post = server.post("hits", body);
        crate::server::wait_until("it takes the body", || post.send().unwrap().status == 200);
    }
    server.flush();
    let expected = (0..SITES).map(|site| format!("{site:06},2"));
    assert!(totals(&folder, "sites").into_iter().eq(expected));
}
