//! Follows docs/how-to/cluster-move.md, with its config and its commands, from one node to two.

mod crashes;
mod refusals;

use std::process::Command;
use std::time::SystemTime;

use bidtally_cluster::{Member, Phase};
use bidtally_testbed::{Service, System, output};
use serde_json::{Value, json};

use super::harness::*;
use crate::books::{LEDGER, assert_has, event, impression, spend_by_campaign};
use crate::server::{Expect, Server, counts};
use crate::support::finish;

const PAGE: &str = include_str!("../../../docs/how-to/cluster-move.md");
const LISTENERS: &str = "[server]\ningest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\n\
    threads = 1\nmemory_limit = '1GiB'\n";
const SITES: &str = "
[streams.hits]
time = 'ts'
fields = { ts = 'time', site = 'string' }

[rollups.sites]
stream = 'hits'
keys = ['site']
window = '1s'
delay = '0s'
revise_every = '1s'
";
const ACCOUNTS: [&str; 6] = ["acme", "bolt", "core", "dune", "echo", "flux"];

/// The page's blocks of one language, in order.
fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let fenced = PAGE.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)).map(str::trim)
}

/// The page's `[cluster]`, on the test's servers.
fn cluster_table(cluster: &Cluster) -> String {
    let mut table: toml::Table = blocks("toml").next().unwrap().parse().unwrap();
    let keys = table["cluster"].as_table_mut().unwrap();
    let own: [(_, toml::Value); 4] = [
        ("brokers", cluster.brokers.clone().into()),
        ("name", cluster.name.clone().into()),
        ("state_url", cluster.state_url.clone().into()),
        ("partitions", cluster.partitions.into()),
    ];
    for (key, value) in own {
        keys.insert(key.into(), value).unwrap_or_else(|| panic!("the page has no `{key}`"));
    }
    table.to_string()
}

/// One of the page's commands, in the folder that stands for a machine.
fn on(cluster: &Cluster, machine: &str, line: &str) -> Command {
    let mut command = cluster.command(line.strip_prefix("bidtally ").unwrap());
    command.current_dir(cluster.folder.path(machine));
    command
}

fn serve<'a>(cluster: &'a Cluster, machine: &str, line: &str) -> Server<'a> {
    let log = format!("{machine}.log");
    Server::start_logging_to(&cluster.folder, &mut on(cluster, machine, line), &log)
}

fn wait_for_owners(server: &Server, nodes: usize) {
    eventually("every partition serves", || {
        let status = json_of(&server.api("GET", "/v1/status"))?;
        let members: Vec<Member> =
            serde_json::from_value(status["cluster"]["nodes"].clone()).unwrap();
        let serving = |member: &Member| {
            member.partitions.values().filter(|it| it.phase == Phase::Serving).count()
        };
        let served: Vec<_> = members.iter().map(serving).collect();
        (served == vec![8 / nodes; nodes]).then_some(()).ok_or(status.to_string())
    });
}

/// Each account gets a campaign, a deposit, impressions on two days, and a conversion that follows
/// nothing. `c1` also gets a hold, a full cap and an event with no rate.
fn fill_books(server: &Server) {
    for (number, account) in (1..).zip(ACCOUNTS) {
        let campaign = format!("c{number}");
        server.put(&format!("accounts/{account}"), json!({}));
        let caps = json!([{ "impressions": 2, "per": "24h" }]);
        server.put(&format!("campaigns/{campaign}"), json!({ "account": account, "caps": caps }));
        deposit(server, account);
        let yesterday = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 86_400;
        server.book([
            event("impression", "a1", json!({ "campaign": campaign, "price": "1000" })),
            event(
                "impression",
                "a2",
                json!({ "campaign": campaign, "price": "2000", "ts": yesterday }),
            ),
            event("conversion", "a3", json!({ "campaign": campaign })),
        ]);
    }
    let seen = |auction| event("impression", auction, json!({ "device": "d1", "price": "500" }));
    server.book([seen("a4"), seen("a5")]);
    server.book([event("impression", "a6", json!({ "price": "9", "currency": "GBP" }))]);
    server.book([event("impression", "a1", json!({ "campaign": "later", "price": "7000" }))]);
    assert_eq!(server.hold("a7", "d2", "3000")["held"], true);
}

fn deposit(server: &Server, account: &str) {
    let deposit = json!({ "id": "invoice-7", "amount": "500" });
    server.ask("POST", &format!("accounts/{account}/deposits"), deposit).gives(200);
}

fn books(server: &Server) -> Value {
    let each = (1..).zip(ACCOUNTS).flat_map(|(number, account)| {
        [format!("accounts/{account}/statement"), format!("campaigns/c{number}")]
    });
    let paths = each.chain(["accounts", "campaigns", "ledger"].map(String::from));
    let mut books = Value::Object(paths.map(|path| (path.clone(), server.get(&path))).collect());
    drop_forecasts(&mut books);
    books
}

/// `expected` goes by the bids that a process was last asked about, so any restart may change it.
fn drop_forecasts(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_forecasts),
        Value::Object(members) => {
            members.remove("expected");
            members.values_mut().for_each(drop_forecasts);
        }
        _ => {}
    }
}

fn hits(time: u64, sites: &str) -> String {
    sites.chars().map(|site| format!("{{\"ts\": {time}, \"site\": \"{site}\"}}\n")).collect()
}

#[test]
fn a_lone_node_grows_into_a_cluster_with_its_books_and_windows() {
    let postgres = Service::start(System::Postgres).unwrap();
    let cluster = Cluster::new("").with_bucket();
    let sql = |sql: &str| {
        let mut client = postgres.client().unwrap();
        let text = output(client.args(["-d", &postgres.url_of(&cluster.name), "-c", sql]));
        text.unwrap().lines().collect::<Vec<_>>().join(" ")
    };
    let create = format!("CREATE DATABASE {}", cluster.name);
    output(postgres.client().unwrap().args(["-c", &create])).unwrap();
    let ledger = LEDGER.replace("[ledger]\n", "[ledger]\nhold_for = '20m'\n");
    let lone_config = format!(
        "{}{SITES}[sinks.db]\ntype = 'postgres'\nurl = '{}'\nevents = true\n{LISTENERS}",
        ledger.replace("url = \"out\"", "url = '../out'"),
        postgres.url_of(&cluster.name)
    );
    cluster.folder.write("first/bidtally.toml", &lone_config);
    let lone = serve(&cluster, "first", "bidtally serve -c bidtally.toml");
    fill_books(&lone);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (past, soon) = (now - 3600, now + 15);
    // One row cannot be in every part, so some part replaces the whole file with nothing.
    lone.post("hits", hits(past, "z")).gives(200);
    let keyed = |server: &Server| {
        counts(&server.post("hits", hits(soon, "abcdef")).header("idempotency-key", "k").gives(200))
    };
    keyed(&lone);
    lone.flush();
    lone.post("hits", hits(soon, "ab")).gives(200);
    let (before, writer) = (books(&lone), cluster.manifests("spend")[0]["writer"].clone());

    let mut steps = blocks("sh");
    let mut step = || steps.next().unwrap();
    assert_eq!(step(), "kill -TERM $PID");
    lone.terminate();
    let mut copy = Command::new("sh");
    finish(copy.args(["-c", step()]).current_dir(cluster.folder.path("first")), b"").exits(0);
    let config = lone_config + &cluster_table(&cluster);
    for machine in ["first", "second"] {
        cluster.folder.write(&format!("{machine}/bidtally.toml"), &config);
    }
    finish(&mut on(&cluster, "first", step()), b"").exits(0);
    let first = serve(&cluster, "first", step());
    assert!(first.log().contains("moved data into the cluster"), "{}", first.log());
    let second = serve(&cluster, "second", step());
    wait_for_owners(&second, 2);
    let status = finish(on(&cluster, "first", step()).env("BIDTALLY_API", &first.api), b"").stdout;
    // The events that `fill_books` left waiting have moved too, and nothing else is wrong.
    let mut problems = status.lines().filter(|line| line.starts_with("problem: "));
    assert!(status.contains("ledger-003") && problems.all(|it| it.contains("waiting")), "{status}");
    assert_eq!(steps.next(), None);
    assert!(!cluster.folder.path("first/data/ledger").exists());

    assert_has(&books(&second), before.clone());
    assert_eq!(second.hold("a8", "d1", "1")["reason"], "frequency_cap");
    ACCOUNTS.iter().for_each(|account| deposit(&second, account));
    assert_has(&books(&first), before);

    assert_eq!(keyed(&first), [6, 0, 0]);
    second.post("hits", hits(soon, "ag")).gives(200);
    second.put("campaigns/later", json!({ "account": "flux" }));
    second.book([
        impression("a1", "1000"),
        impression("a7", "3000"),
        event("click", "a3", json!({})),
    ]);
    let ts = now - 60;
    second.book([event("click", "a3", json!({ "campaign": "c2", "ts": ts }))]);
    eventually("the further events are booked", || {
        let (c1, c2) = (second.get("campaigns/c1"), second.get("campaigns/c2"));
        let found = json!([
            [c1["totals"]["duplicates"], c1["totals"]["spend"], c1["held"]],
            [c2["totals"]["conversions"], c2["totals"]["unattributed"]],
            first.get("accounts/flux")["balance"],
        ]);
        (found == json!([[1, "7", "0"], [1, 0], "490"])).then_some(()).ok_or(found.to_string())
    });

    for server in [&first, &second] {
        eventually("a flush", || json_of(&server.api("POST", "/v1/flush").timeout(PATIENCE)));
    }
    eventually("the open window has ended", || {
        let manifests = cluster.manifests("sites");
        let with_rows: Vec<_> = manifests.iter().filter(|it| it["rows"] != 0).collect();
        let is_final =
            |it: &&Value| it["closed"] == true && it["parts"] == 4 && it["writer"] == writer;
        with_rows.iter().all(is_final).then_some(()).ok_or(format!("{with_rows:?}"))
    });
    let totals = "a,3 b,2 c,1 d,1 e,1 f,1 g,1 z,1";
    let in_files = cluster.folder.rows("out/sites");
    let mut in_files: Vec<_> = in_files.iter().map(|row| row.split_once(',').unwrap().1).collect();
    in_files.sort();
    assert_eq!(in_files.join(" "), totals);
    assert_eq!(sql("SELECT site || ',' || count FROM sites ORDER BY site"), totals);
    let spend = spend_by_campaign(&cluster.rows("spend"));
    let spend: Vec<_> = spend.values().map(|(_, _, spend)| spend.as_str()).collect();
    assert_eq!(spend, ["7", "3", "3", "3", "3", "3", "7"]);
    for table in ["spend", "bidtally_events", "bidtally_accounts"] {
        assert_eq!(sql(&format!("SELECT sum(spend)::int FROM {table}")), "29", "{table}");
    }

    let backup = config.replace("[server]\n", "[server]\ndata_dir = 'data.before-cluster'\n");
    cluster.folder.write("first/backup.toml", backup);
    let refused = finish(&mut on(&cluster, "first", "bidtally serve -c backup.toml"), b"");
    refused.exits(2).says(documented("is a copy of the folder that founded"));
}

/// Serves from a node's data folder, with no `[cluster]`.
fn alone<'a>(cluster: &'a Cluster, node: &Node) -> Server<'a> {
    write_lone_config(cluster, &node.data_dir);
    Server::start_as(&cluster.folder, &mut cluster.command("serve -c alone.toml"))
}

fn write_lone_config(cluster: &Cluster, data_dir: &str) {
    cluster
        .folder
        .write("alone.toml", format!("{}{LISTENERS}data_dir = '{data_dir}'", cluster.plan));
}

/// Words that the page's table of refusals has.
#[track_caller]
fn documented(words: &str) -> &str {
    assert!(PAGE.contains(&format!("| `{words}")), "{words}");
    words
}
