//! `apply`, `export`, `import`, and the ledger in `run` and `check`.

use std::fs;

use serde_json::json;

use crate::books::*;
use crate::server::*;
use crate::support::{Finished, Folder, finish};

fn apply(folder: &Folder, server: &Server, catalog: impl AsRef<[u8]>) -> Finished {
    apply_with("", folder, server, catalog)
}

fn apply_with(flags: &str, folder: &Folder, server: &Server, text: impl AsRef<[u8]>) -> Finished {
    folder.write("catalog.toml", text);
    let mut command = folder.command(format!("apply catalog.toml {flags}").trim_end());
    finish(command.env("BIDTALLY_API", &server.api), b"")
}

#[test]
fn applying_the_example_again_in_any_encoding_changes_nothing() {
    let folder = folder_for(LEDGER, "");
    let server = Server::start(&folder);
    server.book([impression("a1", "1000"), event("bid", "a1", json!({ "campaign": "c9" }))]);
    let windows = format!("\u{feff}{}", CATALOG.replace('\n', "\r\n"));
    let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    apply(&folder, &server, CATALOG).exits(0);
    for catalog in [CATALOG.as_bytes(), windows.as_bytes(), &wide] {
        let report = apply(&folder, &server, catalog).exits(0).stdout;
        let start = "no difference\napplied 1 account and 2 campaigns\nstill waiting: 1 event";
        assert!(report.starts_with(start), "{report}");
        assert_has(&server.get("accounts/acme"), json!({ "prepaid": true, "balance": "498.8" }));
        assert_eq!(server.get("campaigns/c1")["budget"]["lifetime"], "2500");
    }
}

#[test]
fn apply_prints_the_difference_and_resets_the_rest_only_when_asked() {
    let folder = folder_for(LEDGER, "");
    let server = Server::start(&folder);
    let report = apply(&folder, &server, CATALOG).exits(0).stdout;
    assert!(report.contains("+ campaign c2\n    account: acme\n"), "{report}");
    let top_up = "[accounts.acme]\ndeposits = [{ id = 'invoice-8', amount = 20 }]\n\
        [campaigns.c2]\nbudget.daily = 150";
    let run = |flags| apply_with(flags, &folder, &server, top_up).exits(0).stdout;
    let difference =
        "+ deposit invoice-8 of 20 to acme\n~ campaign c2\n    budget.daily: 100 -> 150\n";
    assert_eq!(run("--dry-run"), difference);
    assert_eq!(run(""), format!("{difference}applied 1 account and 1 campaign\n"));
    assert_eq!(run("--dry-run"), "no difference\n");
    assert!(run("--dry-run --replace").contains("    prepaid: true -> false\n"));
    assert_has(&server.get("accounts/acme"), json!({ "prepaid": true, "balance": "520" }));
    assert_eq!(server.get("campaigns/c2")["budget"], json!({ "hourly": "20", "daily": "150" }));
    assert!(run("--replace").contains("    budget.hourly: 20 -> none\n"));
    assert_eq!(server.get("campaigns/c2")["budget"], json!({ "daily": "150" }));

    let reused = "[accounts.acme]\ndeposits = [\n{ id = 'new', amount = 1 },\n\
        { id = 'invoice-8', amount = 21 }]";
    apply(&folder, &server, reused).exits(1).says("catalog.toml:4: ").says("a deposit of 20");
    assert_eq!(server.get("accounts/acme")["balance"], "520");
}

#[test]
fn a_catalog_beyond_max_body_applies_whole_and_may_name_the_servers_accounts() {
    let folder = folder_for(LEDGER, "max_body = '32KiB'\nmax_inflated = '256KiB'");
    let server = Server::with_campaign(&folder, json!({}));
    let campaign =
        |id| format!("[campaigns.n{id}]\naccount = 'acme'\nend = 2099-01-01T00:00:00Z\n");
    let catalog = |count| String::from_iter((0..count).map(campaign));
    apply(&folder, &server, catalog(5000)).exits(1).says("too large").says("max_inflated");
    let faulty = catalog(2000) + "[campaigns.z]\npaused = true";
    apply(&folder, &server, faulty).exits(2).says(":6001: a new campaign needs `account`");
    assert_eq!(server.get("ledger")["campaigns"], 1);
    apply(&folder, &server, catalog(2000)).exits(0);
    assert_eq!(server.get("ledger")["campaigns"], 2001);
    assert_eq!(server.get("campaigns/n1999")["end"], "2099-01-01T00:00:00Z");
}

#[test]
fn a_fault_anywhere_in_a_catalog_is_shown_at_its_line_and_nothing_changes() {
    let folder = folder_for(LEDGER, "");
    let server = Server::start(&folder);
    let twice = "deposits = [\n{ id = 'a', amount = '1' },\n{ id = 'a', amount = '2' }]";
    for (fault, line, cause) in [
        ("[campaigns.c", 2, "table"),
        ("[campaign.c]", 2, "`campaign`"),
        ("[campaigns.c]\naccount = 'acme'\nbudgit = {}", 4, "budgit"),
        ("[campaigns.c]\naccount = 'acme'\nbudget.daily = 1.5", 4, "1.5"),
        ("[campaigns.c]\naccount = 'acme'\npacing = 'even'", 2, "daily"),
        ("[campaigns.c]\naccount = 'acne'", 2, "`acne` is neither in this file nor on the server"),
        (twice, 4, "`a`"),
    ] {
        let done = apply(&folder, &server, format!("[accounts.acme]\n{fault}")).exits(2);
        done.says(&format!("catalog.toml:{line}: ")).says(cause);
    }
    apply(&folder, &server, "").exits(2).says("names no account or campaign");
    assert_eq!(server.get("ledger")["accounts"], 0);
}

#[test]
fn apply_takes_a_token_and_trusts_only_a_known_certificate() {
    let plan = format!("{LEDGER}[[tokens]]\ntoken = 'hunter2'\nscopes = ['admin']");
    let folder = folder_for(&plan, "api_tls = { cert = 'own.crt', key = 'own.key' }");
    for name in ["own", "other"] {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        folder.write(&format!("{name}.crt"), identity.cert.pem());
        folder.write(&format!("{name}.key"), identity.signing_key.serialize_pem());
    }
    folder.write("catalog.toml", CATALOG);
    let server = Server::start(&folder);
    let apply = |trusted, token| {
        let mut command = folder.command(&format!("apply catalog.toml --api {}", server.api));
        finish(command.env("SSL_CERT_FILE", trusted).env("BIDTALLY_TOKEN", token), b"")
    };
    apply("other.crt", "hunter2").exits(1).says("TLS failed");
    apply("own.crt", "").exits(1).says("401").says("--token");
    apply("own.crt", "hunter2").exits(0);
}

#[test]
fn the_books_move_whole_with_their_duplicates_holds_caps_and_waiting_events() {
    let old = folder_for(&LEDGER.replace("[ledger]", "[ledger]\nhold_for = '20m'"), "");
    let server =
        Server::with_campaign(&old, json!({ "caps": [{ "impressions": 1, "per": "1d" }] }));
    server.ask("POST", "accounts/acme/deposits", json!({ "id": "1", "amount": "5" })).gives(200);
    assert_eq!(server.hold("held", "d2", "4")["held"], true);
    let shown = event("impression", "a1", json!({ "price": "2", "device": "d1" }));
    server.book([
        shown.clone(),
        event("impression", "a1", json!({ "campaign": "c2", "price": "7" })),
    ]);
    let views = ["ledger", "accounts/acme", "accounts/acme/statement", "campaigns/c1"];
    let before = views.map(|path| server.get(path));
    old.write("books", "an earlier export");
    old.bidtally("export -c config.toml books").exits(1).says("in use");
    assert_eq!(old.read("books"), "an earlier export");
    server.kill();
    old.bidtally("export -c config.toml books").exits(0).says("exported");

    let new = Folder::with_config(&old.read("config.toml"));
    let books = fs::read(old.path("books")).unwrap();
    new.write("cut", &books[..books.len() - 1]);
    new.bidtally("import -c config.toml cut").exits(1);
    finish(&mut new.command("import -c config.toml -"), &books).exits(0).says("imported");
    new.write("books", books);
    assert_ne!(new.bidtally("import -c config.toml books").code, Some(0));

    let server = Server::start(&new);
    assert_eq!(views.map(|path| server.get(path)), before);
    assert_eq!(before[3]["held"], "0.004");
    assert_eq!(server.hold("a2", "d1", "1")["reason"], "frequency_cap");
    server.book([shown, impression("held", "3")]);
    let totals = json!({ "impressions": 2, "duplicates": 1, "spend": "0.005" });
    assert_has(&server.get("campaigns/c1"), json!({ "held": "0", "totals": totals }));
    assert_eq!(server.put_campaign("c2", json!({}))["totals"]["spend"], "0.007");
    server.terminate();

    let piped = new.command("export -c config.toml -").output().unwrap().stdout;
    let third = Folder::with_config(&old.read("config.toml"));
    finish(&mut third.command("import -c config.toml -"), &piped).exits(0);
    assert_eq!(Server::start(&third).get("accounts/acme")["balance"], "4.988");
}

#[test]
fn books_in_another_currency_are_refused_before_the_data_folder_is_touched() {
    for has_money in [false, true] {
        let old = folder_for(&LEDGER.replace("\"USD\"", "\"GBP\""), "");
        let server = Server::with_campaign(&old, json!({ "budget": { "daily": "5" } }));
        if has_money {
            server.book([impression("a1", "2000")]);
        }
        let before = server.get("accounts/acme");
        server.terminate();
        old.bidtally("export -c config.toml books").exits(0);

        let new = folder_for(LEDGER, "");
        new.write("books", fs::read(old.path("books")).unwrap());
        let refuse = || {
            let done = new.bidtally("import -c config.toml books").exits(2);
            done.says("kept in GBP, but the config's `currency` is USD");
        };
        refuse();
        assert!(!new.path("data").exists());

        Server::start(&new).terminate();
        let read = |name: String| (fs::read(new.path(&name)).unwrap(), name);
        let contents = || Vec::from_iter(new.files("data").into_iter().map(read));
        let untouched = contents();
        refuse();
        assert!(!untouched.is_empty() && contents() == untouched);

        new.write("config.toml", old.read("config.toml"));
        new.bidtally("import -c config.toml books").exits(0);
        assert_eq!(Server::start(&new).get("accounts/acme"), before);
    }
}

#[test]
fn a_backfill_needs_a_catalog_and_reports_what_waits() {
    let folder = Folder::with_config(LEDGER);
    folder.write("catalog.toml", CATALOG);
    let strays = [json!({ "campaign": "c9" }), json!({ "price": "1", "currency": "JPY" })];
    let strays = strays.map(|fields| event("impression", "a2", fields));
    folder.write("log", lines([impression("a1", "5"), impression("a1", "9")]) + &lines(strays));
    folder.bidtally("run -c config.toml log").exits(2).says("--catalog");

    let run = "run -c config.toml --catalog catalog.toml log";
    folder.bidtally(&format!("{run} --strict")).exits(1).says("2 waiting events under --strict");
    folder.bidtally(run).exits(1).says("2 of 4 records").says("2 not booked");
    assert_eq!(folder.files("out"), [""; 0]);
    let done = folder
        .bidtally(&format!("{run} --max-rejects 2"))
        .exits(0)
        .says("1 booked, 1 duplicate, 2 waiting");
    done.says("spend 0.006 USD").says("campaign `c9`").says("JPY");
    assert_eq!(spend_by_campaign(&folder.rows("out"))["c1"], (1, 0, "0.006".into()));
    assert_eq!(folder.files("data"), [""; 0]);

    folder.write("catalog.toml", "[campaigns.c1]\naccount = 'acme'");
    folder.bidtally(run).exits(2).says("catalog.toml:1: the account `acme`");
    folder.write("config.toml", HITS);
    folder.bidtally(run).exits(2).says("no `[ledger]`");
}

#[test]
fn a_backfill_past_its_memory_books_files_in_order_and_leaves_nothing_behind() {
    let folder = Folder::with_config(&format!("{LEDGER}[server]\nmemory_limit = '16MiB'"));
    folder.write("catalog.toml", CATALOG);
    // The same auctions at two prices, of which the first counts.
    for (file, price) in [("first", "1"), ("second", "9")] {
        let fields = |auction| json!({ "price": price, "device": auction });
        folder.write(file, lines((1..=60_000).map(|id| event("impression", id, fields(id)))));
    }
    fs::create_dir(folder.path("temp")).unwrap();
    let mut run = folder.command("run -c config.toml --catalog catalog.toml first second");
    let done = finish(run.env("TMPDIR", folder.path("temp")), b"").exits(0);
    done.says("60,000 booked, 60,000 duplicates");
    assert_eq!(spend_by_campaign(&folder.rows("out"))["c1"], (60_000, 0, "72".into()));
    assert_eq!(fs::read_dir(folder.path("temp")).unwrap().count(), 0);
}

#[test]
fn check_describes_the_ledger_and_judges_a_sample_as_it_would() {
    let folder = Folder::with_config(LEDGER);
    let events = [impression("a1", "1"), impression("a2", "free"), event("view", "a3", json!({}))];
    folder.write("sample", lines(events));
    let report = folder.bidtally("check -c config.toml sample").exits(0).stdout;
    for text in [
        "ledger: books events in USD, with rates EUR 1.1\n",
        "sample:2: price: found \"free\"",
        "sample:3: type: found \"view\"",
        "1 accepted, 0 filtered, 2 rejected",
    ] {
        assert!(report.contains(text), "{report}");
    }
}

#[test]
#[cfg(feature = "postgres")]
fn a_sink_with_events_hears_nothing_of_a_run_that_does_not_publish() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://user@{}/db", listener.local_addr().unwrap());
    let config = format!("{LEDGER}[sinks.lines]\ntype = 'postgres'\nurl = '{url}'\nevents = true");
    let folder = Folder::with_config(&config);
    folder.write("catalog.toml", CATALOG);
    folder.write("log", lines([impression("a1", "5"), impression("a2", "free")]));
    let run = "run -c config.toml --catalog catalog.toml log";
    folder.bidtally(&format!("{run} --strict")).exits(1).says("1 reject under --strict");
    folder.bidtally(&format!("{run} --max-rejects 1 --print spend")).exits(0).says("1 booked");

    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_sink_with_events_refuses_a_field_that_is_named_as_their_own_columns() {
    let config = LEDGER.replace("\nts = ", "\nRow_ID = 'uint'\nts = ");
    Folder::with_config(&config).bidtally("check -c config.toml").exits(0);
    let done = Folder::with_config(&(config + "events = true")).bidtally("check -c config.toml");
    done.exits(2).says("a column `Row_ID`").says("path = \"Row_ID\"");
}
