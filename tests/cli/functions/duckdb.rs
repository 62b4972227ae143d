//! Random expressions over random rows give the same values in `bidtally run` as in DuckDB.

use std::process::Command;

use bidtally_testbed::{output, python};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::Folder;

const ROWS: usize = 60;
const ROLLUPS: usize = 24;
/// With `id`, they are as many keys as a rollup may have.
const EXPRESSIONS_PER_ROLLUP: usize = 31;

const ZONES: [&str; 6] = [
    "UTC",
    "America/New_York",
    "Europe/London",
    "Australia/Sydney",
    "Asia/Kathmandu",
    "Asia/Tokyo",
];

/// Changes of those zones' clocks, and ends of months and years.
const MOMENTS: [&str; 9] = [
    "2026-03-08T07:00:00Z",
    "2026-11-01T06:00:00Z",
    "2026-03-29T01:00:00Z",
    "2026-10-25T01:00:00Z",
    "2026-04-04T16:00:00Z",
    "2026-10-03T16:00:00Z",
    "2027-01-01T00:00:00Z",
    "2024-02-29T23:00:00Z",
    "2025-01-31T15:00:00Z",
];

const CONFIG: &str = r#"
[sinks.files]
type = "files"
url = "out"
format = "ndjson"

[functions.twice]
args = { text = "string" }
expr = "text || lower(text)"

[functions.framed]
args = { text = "string", n = "int" }
expr = "concat(n % 10, twice(left(text, 3)), '|', upper(text))"

[streams.rows.fields]
id = "uint"
s = "string"
r = "string"
j = "string"
encoded = "string"
i = "int"
u = "uint"
d = "decimal"
e = "decimal"
b = "bool"
t = "time"
w = "time"
"#;

/// Each type's letter, its name, DuckDB's name for it, and the expressions that nest nothing.
const TYPES: [(char, &str, &str, &[&str]); 5] = [
    ('s', "string", "VARCHAR", &["s", "s", "s", "r", "r", "r", "''", "'a'", "'Éa.b'"]),
    ('i', "int", "BIGINT", &["i", "i", "i", "u", "u", "0", "2", "-3", "17"]),
    ('d', "decimal", "DECIMAL(24, 9)", &["d", "d", "e", "e", "0.5", "-2.25"]),
    ('b', "bool", "BOOLEAN", &["b", "b", "b", "TRUE", "FALSE"]),
    ('t', "time", "TIMESTAMPTZ", &["t", "t", "w", "w", "TIMESTAMPTZ '2026-11-01 05:59:59Z'"]),
];

struct Form {
    ty: char,
    /// Our spelling, and DuckDB's.
    sql: [&'static str; 2],
}

struct Generator {
    random: Rng,
    forms: Vec<Form>,
    /// The ways to give the current zone as a last argument.
    zone_arguments: Vec<String>,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let lines = include_str!("forms.txt").lines();
        let forms = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
            let sql = &line[3..];
            let ty = line.chars().next().unwrap();
            Form { ty, sql: sql.split_once(" => ").unwrap_or((sql, sql)).into() }
        });
        Self { random: Rng::with_seed(seed), forms: forms.collect(), zone_arguments: Vec::new() }
    }

    fn operand(&mut self, ty: char, depth: usize) -> [String; 2] {
        let (_, _, their_type, leaves) = TYPES.into_iter().find(|known| known.0 == ty).unwrap();
        let [ours, theirs] = match self.random.usize(..40) {
            0 => ["NULL"; 2].map(String::from),
            chance if chance < 12 || depth == 0 => {
                [*self.random.choice(leaves).unwrap(); 2].map(String::from)
            }
            _ => {
                let fitting = (0..self.forms.len()).filter(|&form| self.forms[form].ty == ty);
                let form = self.random.choice(fitting.collect::<Vec<_>>()).unwrap();
                self.fill(form, depth - 1)
            }
        };
        [format!("({ours})"), format!("CAST({theirs} AS {their_type})")]
    }

    fn fill(&mut self, form: usize, depth: usize) -> [String; 2] {
        let mut pair = self.forms[form].sql.map(String::from);
        while let Some((_, rest)) = pair[0].split_once('«') {
            let choices = rest.split_once('»').unwrap().0.to_owned();
            let choice = self.random.choice(choices.split('¦').collect::<Vec<_>>()).unwrap();
            pair = pair.map(|sql| sql.replace(&format!("«{choices}»"), choice));
        }
        let zone = self.random.choice(&self.zone_arguments).unwrap();
        pair = [pair[0].replace("{z}", zone), pair[1].replace("{z}", "")];
        for (ty, ..) in TYPES {
            for hole in (1..=3).map(|number| format!("{{{ty}{number}}}")) {
                if pair[0].contains(&hole) {
                    let [ours, theirs] = self.operand(ty, depth);
                    pair = [pair[0].replace(&hole, &ours), pair[1].replace(&hole, &theirs)];
                }
            }
        }
        pair
    }
}

fn text(random: &mut Rng) -> String {
    let pieces = "a|a|aa|ab|b|A|B|.|.|é|É|ж|Ж|中|👍| | |\u{a0}|\t|\n|7|٣|%|_|-|{|[|www.|'|\"";
    let pieces: Vec<_> = pieces.split('|').collect();
    (0..random.usize(..9)).map(|_| *random.choice(&pieces).unwrap()).collect()
}

fn row(id: usize, random: &mut Rng) -> String {
    use base64::Engine;
    let moment: Timestamp = random.choice(MOMENTS).unwrap().parse().unwrap();
    let mut time = || {
        let reach = random.choice([1, 2_000_000, 7_200_000_000, 900_000_000_000]).unwrap();
        (moment + SignedDuration::from_micros(random.i64(-reach..reach))).to_string()
    };
    let (t, w) = (time(), time());
    let values = ["1.50", "-0", "1e2", "2.5E-7", "12", "null", "true", r#""\u00e9\/\n""#, "[ ]"];
    let mut value = || random.choice(values).map(String::from).unwrap();
    let (one, two, three) = (value(), value(), value());
    let quoted = json!(text(random));
    let j = match random.u8(..4) {
        0 => format!(r#"[{one}, {{"a": {quoted}}}, {two}]"#),
        1 => format!(r#"{{"\u00e9": {one}, "a": {two}, "a": 0, "c": {quoted}}}"#),
        _ => format!(r#" {{"a": {quoted}, "b": [{one}, {two}], "c": {{"d": {three}}}, "e.f": 1}}"#),
    };
    let mut decimal = || {
        let hundredths = random.i64(-2000..2000) * random.choice([1, 50, 0, 125]).unwrap();
        let sign = if hundredths < 0 { "-" } else { "" };
        format!("{sign}{}.{:02}", hundredths.abs() / 100, hundredths.abs() % 100)
    };
    let (d, e) = (decimal(), decimal());
    let mut row = json!({
        "s": text(random), "r": text(random), "j": j,
        "encoded": base64::prelude::BASE64_STANDARD.encode(text(random)),
        "i": random.i64(-12..12) * random.choice([1, 1, 125]).unwrap(), "u": random.u64(..9),
        "d": d, "e": e, "b": random.bool(), "t": t, "w": w,
    });
    for value in row.as_object_mut().unwrap().values_mut().filter(|_| random.u8(..12) == 0) {
        *value = Value::Null;
    }
    row["id"] = id.into();
    format!("{row}\n")
}

#[test]
fn random_expressions_agree_with_duckdb() {
    // Set this variable to try other expressions and rows.
    let seed = std::env::var("BIDTALLY_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut generator = Generator::new(seed);
    let (mut fields, mut rollups, mut batches) = (String::new(), String::new(), Vec::new());
    for rollup in 0..ROLLUPS {
        let zone = ZONES[rollup % ZONES.len()];
        fields += &format!("z{rollup} = {{ type = 'string', expr = \"'{zone}'\" }}\n");
        generator.zone_arguments = vec![format!(", '{zone}'"), format!(", z{rollup}")];
        generator.zone_arguments.extend((zone == "UTC").then(String::new));
        let (mut keys, mut cases) = (vec!["id".to_owned()], Vec::new());
        for number in rollup * EXPRESSIONS_PER_ROLLUP..(rollup + 1) * EXPRESSIONS_PER_ROLLUP {
            // Each form is outermost several times, over operands that nest more and more.
            let (round, form) = (number / generator.forms.len(), number % generator.forms.len());
            let [ours, theirs] = generator.fill(form, round % 4);
            let letter = generator.forms[form].ty;
            let (_, ty, their_type, _) = TYPES.into_iter().find(|it| it.0 == letter).unwrap();
            let (name, theirs) = (format!("x{number}"), format!("CAST({theirs} AS {their_type})"));
            fields += &format!("{name} = {{ type = '{ty}', expr = {} }}\n", json!(ours));
            cases.push(json!({ "name": name, "type": ty, "ours": ours, "theirs": theirs }));
            keys.push(name);
        }
        rollups += &format!("[rollups.r{rollup}]\nstream = 'rows'\nkeys = {}\n", json!(keys));
        batches.push(json!({ "rollup": format!("r{rollup}"), "zone": zone, "cases": cases }));
    }
    let folder = Folder::with_config(&format!("{CONFIG}{fields}{rollups}"));
    let rows: String = (0..ROWS).map(|id| row(id, &mut generator.random)).collect();
    folder.write("rows.json", rows);
    folder.write("batches.json", json!(batches).to_string());
    folder.bidtally("run -c config.toml rows.json").exits(0);

    let mut compare = Command::new(python().unwrap());
    compare.current_dir(folder.path("")).args(["-c", include_str!("compare.py")]);
    let report: Value = output(&mut compare).unwrap().parse().unwrap();
    assert_eq!(report["differences"], json!([]), "seed {seed}: {report:#}");
    let values = ROWS * ROLLUPS * EXPRESSIONS_PER_ROLLUP;
    assert_eq!(report["compared"], values);
    assert!(report["nulls"].as_u64().unwrap() < values as u64 / 2, "{report}");
}
