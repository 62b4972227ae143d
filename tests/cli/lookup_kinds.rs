//! Lookups of networks, patterns, MaxMind DBs and user agents.

use std::fs;

use serde_json::{Value, json};

use crate::server::*;
use crate::support::{Folder, public_data};

const SINK: &str = "sinks.files = { type = 'files', url = 'out' }\n";
const GEO: &str = "lookups.geo = { format = 'mmdb', path = 'geo.mmdb', \
                   columns.country = { type = 'string', path = 'country.iso_code' } }\n";
const AGENTS: &str = "lookups.agents = { format = 'uap', path = 'regexes.yaml' }\n";
const BOTS: &str = "lookups.bots = { path = 'bots.csv', key = 'pattern', match = 'regex', \
                    columns = { pattern = 'string', name = 'string' } }\n";
const NETS: &str = "lookups.nets = { path = 'nets.csv', key = 'range', match = 'cidr', \
                    columns = { range = 'string', owner = 'string' } }\n";
pub const RULES: &str = r"
user_agent_parsers:
  - regex: '(Fox)/(\d+)'
    family_replacement: 'Fire$1'
os_parsers:
  - regex: 'Win(\d+)'
    os_replacement: 'Windows'
    os_v1_replacement: '$1'
device_parsers:
  - regex: '; (pixel \w+)'
    regex_flag: 'i'
";

/// A MaxMind DB in which the lower half of IPv4 has this `country.iso_code`, and a `lat` of 1.5.
pub fn database(country: &str) -> Vec<u8> {
    let text = |text: &str| [&[0x40 | text.len() as u8], text.as_bytes()].concat();
    let map = |pairs: &[(&str, Vec<u8>)]| {
        let members = pairs.iter().flat_map(|(name, value)| [text(name), value.clone()].concat());
        [0xe0 | pairs.len() as u8].into_iter().chain(members).collect::<Vec<u8>>()
    };
    let latitude = [&[0x68][..], &1.5_f64.to_be_bytes()].concat();
    let record = map(&[("country", map(&[("iso_code", text(country))])), ("lat", latitude)]);
    let metadata = map(&[
        ("binary_format_major_version", vec![0xa1, 2]),
        ("binary_format_minor_version", vec![0xa0]),
        ("build_epoch", vec![0x01, 2, 1]),
        ("database_type", text("Test")),
        ("description", map(&[])),
        ("ip_version", vec![0xa1, 4]),
        ("languages", vec![0x00, 4]),
        ("node_count", vec![0xc1, 1]),
        ("record_size", vec![0xa1, 24]),
    ]);
    // The tree's one node leads left to the first record, and right to nothing.
    [&[0, 0, 17, 0, 0, 1][..], &[0; 16], &record, b"\xab\xcd\xefMaxMind.com", &metadata].concat()
}

/// A stream with a field for each of these columns of `key`, and a rollup by all of them.
fn counting(columns: &[&str]) -> String {
    let mut text = String::from("streams.s.fields.key = 'string'\nstreams.s.fields.n = 'uint'\n");
    let mut keys = vec!["n".to_owned()];
    for (index, column) in columns.iter().enumerate() {
        let expr = format!("CAST(LOOKUP({column}, key) AS VARCHAR)");
        text += &format!("streams.s.fields.c{index} = {{ type = 'string', expr = '{expr}' }}\n");
        keys.push(format!("c{index}"));
    }
    format!("{text}rollups.r = {{ stream = 's', keys = {keys:?} }}\n")
}

/// What the columns give for each key, with `|` between them.
fn answers(folder: &Folder, lookups: &str, columns: &[&str], keys: &[&str]) -> Vec<String> {
    folder.write("config.toml", format!("{SINK}{lookups}{}", counting(columns)));
    let records = keys.iter().enumerate().map(|(n, key)| json!({"n": n, "key": key}).to_string());
    folder.write("keys.json", records.collect::<String>());
    let printed = folder.bidtally("run -c config.toml --print r keys.json").exits(0).stdout;
    let mut rows = csv::Reader::from_reader(printed.as_bytes());
    let mut answers = vec![String::new(); keys.len()];
    for row in rows.records().map(Result::unwrap) {
        let cells: Vec<_> = row.iter().skip(2).take(columns.len()).collect();
        answers[row[1].parse::<usize>().unwrap()] = cells.join("|");
    }
    answers
}

fn write_files(folder: &Folder, version: &str) {
    folder.write("geo.mmdb", database(version));
    folder.write("regexes.yaml", RULES.replace("Fire", version));
    folder.write("bots.csv", format!("pattern,name\nFox/\\d,{version}\n"));
    folder.write("nets.csv", format!("range,owner\n10.0.0.0/8,{version}\n"));
}

#[test]
fn each_kind_gives_its_answers() {
    let folder = Folder::with_config("");
    write_files(&folder, "Fire");
    let nets = "10.0.0.0/8,a\n 10.1.0.0/16 ,b\n10.1.2.3,c\n::ffff:9.0.0.0/104,d\n2001:db8::/32,e\n";
    folder.write("nets.csv", format!("range,owner\n{nets}10.9.9.9/8,a\n"));
    let keys = ["10.2.0.1", "10.1.0.1:80", "::ffff:10.1.2.3", "9.1.1.1", "[2001:db8::1]", "x"];
    assert_eq!(answers(&folder, NETS, &["nets.owner"], &keys), ["a", "b", "c", "d", "e", ""]);

    folder.write("bots.csv", "pattern,name\n^a.c$,first\n\"b{1,2}\",second\n^a.c$,never\n");
    let found = answers(&folder, BOTS, &["bots.name"], &["abc", "abcd", "B", "abc"]);
    assert_eq!(found, ["first", "second", "", "first"]);

    let geo = GEO.replace("columns.", "columns.lat = 'decimal', columns.");
    let keys = ["1.2.3.4", " [::ffff:1.2.3.4]:80", "200.0.0.1", "::1", ""];
    let found = answers(&folder, &geo, &["geo.country", "geo.lat"], &keys);
    assert_eq!(found, ["Fire|1.5", "Fire|1.5", "|", "|", "|"]);

    let columns =
        ["agents.browser", "agents.browser_major", "agents.os", "agents.os_major", "agents.device"];
    let found = answers(&folder, AGENTS, &columns, &["Fox/7 (Win11; PIXEL 8)", "curl"]);
    assert_eq!(found, ["FireFox|7|Windows|11|PIXEL 8", "Other||Other||Other"]);
    let report = folder.bidtally("check -c config.toml keys.json").exits(0).stdout;
    assert!(report.contains("lookup agents: 3 rules for user agents"), "{report}");
    assert!(report.contains("1 record missed the lookup agents, and got Other"), "{report}");
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let whole = database("SE");
    let misspelt = GEO.replace("iso_code", "isocode");
    let (as_number, too_short) = (GEO.replace("'string'", "'uint'"), GEO.replace(".iso_code", ""));
    let broken_rule = RULES.replace("(Fox)", "(Fox");
    let cases: [(&str, &str, &[u8], &str); 12] = [
        (NETS, "nets.csv", b"range,owner\n1.0.0.0/33,a", "line 2: the key \"1.0.0.0/33\" is not"),
        (NETS, "nets.csv", b"range,owner\n1.0.0.0/8,a\n1.2.0.0/8,b", "line 3: an earlier row"),
        (BOTS, "bots.csv", b"pattern,name\na(,a", "line 2: the key \"a(\" is not a regular exp"),
        (GEO, "geo.mmdb", &whole[..40], "it is not a MaxMind DB, or not all of one"),
        (GEO, "geo.mmdb", b"\x1f\x8b\x08\0", "compressed; unpack it"),
        (&misspelt, "geo.mmdb", &whole, "no record of Test of 1970-01-01 has `country.isocode`"),
        (&as_number, "geo.mmdb", &whole, "`country.iso_code` as uint: a record has \"SE\""),
        (&too_short, "geo.mmdb", &whole, "cannot read `country` as string"),
        (AGENTS, "regexes.yaml", b"", "the file has no rule"),
        (AGENTS, "regexes.yaml", b"os_parsers:\n- regex: a\n- os: b", "line 3: a rule has texts"),
        (AGENTS, "regexes.yaml", b"os_parsers:\n- regex: a", "has no rule for that column"),
        (AGENTS, "regexes.yaml", broken_rule.as_bytes(), "is not a regular expression: unclosed"),
    ];
    for (lookup, name, bytes, cause) in cases {
        let columns: &[&str] = if lookup == AGENTS { &["agents.browser"] } else { &[] };
        let folder = Folder::with_config(&format!("{lookup}{}", counting(columns)));
        folder.write(name, bytes);
        folder.bidtally("check -c config.toml").exits(2).says(cause);
    }
}

#[test]
fn each_kind_reloads_replays_and_is_backed_up() {
    let counting = counting(&["geo.country", "nets.owner", "bots.name", "agents.browser"]);
    let folder = folder_for(&format!("{SINK}{GEO}{NETS}{BOTS}{AGENTS}{counting}"), "threads = 1");
    let post = |server: &Server, n: u8| {
        let body = format!(r#"{{"n": {n}, "key": "10.0.0.1, Fox/1"}}"#);
        server.post("s", body).gives(200);
    };
    write_files(&folder, "A");
    let server = Server::start(&folder);
    post(&server, 1);
    // The files are written over in place, which changes nothing until the reload.
    write_files(&folder, "B");
    post(&server, 2);
    assert_eq!(server.hang_up(), None);
    post(&server, 3);
    folder.write("geo.mmdb", "");
    assert!(server.hang_up().unwrap().contains("not a MaxMind DB"));
    server.post("s", r#"{"n": 4, "key": "?"}"#).gives(200);
    let status = server.api("GET", "/v1/status").gives(200).json().unwrap();
    for name in ["geo", "nets", "bots", "agents"] {
        assert_eq!(status["lookups"][name]["misses"], 1, "{status}");
    }
    assert_eq!(status["lookups"]["geo"]["edition"], "Test of 1970-01-01");
    post(&server, 5);
    folder.bidtally(&format!("backup --api {} copy", server.api)).exits(0);
    server.kill();

    write_files(&folder, "C");
    folder.write("config.toml", format!("{}\ndata_dir = 'copy'", folder.read("config.toml")));
    let server = Server::start(&folder);
    post(&server, 6);
    server.flush();
    let row = |n: u8, it: &str| format!("{n},{it},{it},{it},{it}Fox,1");
    let missed = "4,,,,Other,1".to_owned();
    let expected = [row(1, "A"), row(2, "A"), row(3, "B"), missed, row(5, "B"), row(6, "C")];
    assert_eq!(totals(&folder, "r"), expected);
}

fn public_json(name: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(public_data(name)).unwrap()).unwrap()
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn maxminds_test_database_gives_what_it_was_made_from() {
    let folder = Folder::with_config("");
    fs::copy(public_data("maxmind/GeoLite2-Country-Test.mmdb"), folder.path("geo.mmdb")).unwrap();
    let more = "columns.id = { type = 'uint', path = 'continent.geoname_id' }, \
                columns.eu = { type = 'bool', path = 'country.is_in_european_union' }, columns.";
    let networks = public_json("maxmind/GeoLite2-Country-Test.json");
    let (mut keys, mut expected) = (Vec::new(), Vec::new());
    for (network, record) in networks.iter().flat_map(|it| it.as_object().unwrap()) {
        keys.push(network.split('/').next().unwrap());
        let paths = ["/country/iso_code", "/continent/geoname_id", "/country/is_in_european_union"];
        let cells = paths.map(|path| record.pointer(path).map_or(String::new(), Value::to_string));
        expected.push(cells.join("|").replace('"', ""));
    }
    let columns = ["geo.country", "geo.id", "geo.eu"];
    assert!(keys.len() > 200);
    assert_eq!(answers(&folder, &GEO.replace("columns.", more), &columns, &keys), expected);
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn ua_parsers_own_cases_give_their_browsers() {
    let folder = Folder::with_config("");
    fs::copy(public_data("user-agents/regexes.yaml"), folder.path("regexes.yaml")).unwrap();
    let text = fs::read_to_string(public_data("user-agents/test_ua.yaml")).unwrap();
    let file = yaml_rust2::YamlLoader::load_from_str(&text).unwrap();
    let cases = file[0]["test_cases"].as_vec().unwrap();
    let keys: Vec<_> = cases.iter().map(|it| it["user_agent_string"].as_str().unwrap()).collect();
    let columns = ["agents.browser", "agents.browser_major", "agents.os", "agents.device"];
    assert!(keys.len() > 1500);
    for (case, found) in cases.iter().zip(answers(&folder, AGENTS, &columns, &keys)) {
        let [family, major] = ["family", "major"].map(|it| case[it].as_str().unwrap_or_default());
        assert!(found.starts_with(&format!("{family}|{major}|")), "{found} for {case:?}");
    }
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn each_crawler_matches_its_own_pattern_or_an_earlier_one() {
    let (folder, crawlers) = (Folder::with_config(""), public_json("user-agents/crawlers.json"));
    let mut file = csv::Writer::from_path(folder.path("bots.csv")).unwrap();
    file.write_record(["pattern", "name"]).unwrap();
    let (mut keys, mut owners) = (vec!["Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"], vec![]);
    for (place, crawler) in crawlers.iter().enumerate() {
        file.write_record([crawler["pattern"].as_str().unwrap(), &place.to_string()]).unwrap();
        keys.extend(crawler["instances"].as_array().unwrap().iter().filter_map(Value::as_str));
        owners.resize(keys.len() - 1, place);
    }
    file.flush().unwrap();
    let found = answers(&folder, BOTS, &["bots.name"], &keys);
    assert!(found[0].is_empty() && owners.len() > 1500);
    let places: Vec<usize> = found[1..].iter().map(|place| place.parse().unwrap()).collect();
    assert!(places.iter().zip(&owners).all(|(place, owner)| place <= owner));
    let own = places.iter().zip(&owners).filter(|(place, owner)| place == owner).count();
    assert!(own > owners.len() * 9 / 10, "{own} of {}", owners.len());
}
