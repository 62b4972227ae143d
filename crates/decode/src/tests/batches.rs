//! Records that are judged together fare just as they would alone.

use bidtally_plan::{Config, LookupFile};

use super::*;
use crate::Decoder;

const CONFIG: &str = r#"
    lookups.fx = { path = 'fx', key = 'code', columns = { code = 'string', name = 'string' } }
    [streams.s]
    where = "n IS NULL OR n <> 3 AND (n < 8 OR CAST(text AS uint) > 0)"
    [streams.s.fields]
    n = 'uint'
    text = 'string'
    lax = { type = 'uint', on_error = 'null' }
    name = { type = 'string', expr = 'LOOKUP(fx.name, text)' }
    loud = { type = 'string', expr = "CASE WHEN n > 4 THEN upper(text) || n ELSE 'quiet' END" }
    parsed = { type = 'uint', expr = 'CASE WHEN n = 1 THEN CAST(text AS uint) END', on_error = 'null' }
    v = { type = 'int', path = 'a[].v', required = true, on_error = 'skip' }
    w = { type = 'uint', path = 'a[].b[]' }
    half = { type = 'int', expr = 'v / 2', on_error = 'skip' }
    total = { type = 'int', expr = 'sum(v * w)' }
    label = { type = 'string', expr = 'COALESCE(upper(text), LOOKUP(fx.name, v::text)) || v * w' }
    [rollups.r]
    stream = 's'
    keys = ['name', 'loud', 'label', 'total']
    each = 'a[].b[]'
    measures.m = 'sum(CAST(text AS uint) * w) FILTER (WHERE n = 2 AND v * w > 2)'"#;

fn record(rng: &mut Rng) -> String {
    let element = |rng: &mut Rng| {
        let v = pick(rng, &["2", "4", "-6", "8", "3", "null", "\"bad\""]);
        format!(r#"{{"v":{v},"b":{}}}"#, pick(rng, &["[]", "[1]", "[1,2,null]"]))
    };
    let elements: Vec<_> = (0..pick(rng, &[0, 1, 2, 3, 70])).map(|_| element(rng)).collect();
    let n = if rng.u8(..40) == 0 { "\"x\"".into() } else { rng.u8(..10).to_string() };
    let (text, lax) = (pick(rng, &["\"eur\"", "7", "0", "null"]), pick(rng, &["1", "1", "-1"]));
    format!("{{\"n\":{n},\"text\":{text},\"lax\":{lax},\"a\":[{}]}}\n", elements.join(","))
}

/// Reads each line as a body of its own, with the line numbers that it has among the others.
fn one_by_one(plan: &Plan, lines: &[String]) -> Outcome {
    let (mut all, mut decoder) = (Outcome::default(), Decoder::new(plan, 0));
    for (before, line) in lines.iter().enumerate() {
        let one = read_body(plan, &mut decoder, ("\n".repeat(before) + line).as_bytes()).unwrap();
        all.records.extend(one.records);
        all.report.absorb(one.report);
    }
    all
}

#[test]
fn a_record_fares_the_same_among_others() {
    let mut load =
        |file: &LookupFile| crate::read_lookup(file, b"code,name\neur,euro\n2,two\n".to_vec());
    let plan = Config::parse_with(CONFIG, "a.toml".as_ref(), &|_| None, &mut load).unwrap().plan;
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let lines: Vec<_> = (0..300).map(|_| record(&mut rng)).collect();
        let together = read_body(&plan, &mut Decoder::new(&plan, 0), lines.concat().as_bytes());
        let (together, alone) = (together.unwrap(), one_by_one(&plan, &lines));
        assert_eq!(together.report, alone.report);
        assert_eq!(together.records, alone.records);
        let counts = alone.report.counts;
        assert!(counts.accepted > 100 && counts.filtered > 10 && counts.rejected() > 10);
        assert!(alone.report.notes.len() >= 5);
    }
}

#[test]
fn records_that_compute_much_text_are_each_held_to_their_own_limit() {
    let fields = format!(
        "n = {{ type = 'uint', path = 'a[]', on_error = 'skip' }}
        long = {{ type = 'string', expr = \"upper('{0}' || n)\" }}
        same = {{ type = 'bool', expr = \"upper('{0}' || n) = long\" }}
        [server]\nmax_inflated = '1MiB'",
        "x".repeat(100_000)
    );
    let plan = plan("", &fields);
    let record = |count: usize| format!("{{\"a\":[{}-1]}}\n", "1,".repeat(count));
    let lines = [1, 30, 30, 50, 0, 30].map(record);
    let mut decoder = Decoder::new(&plan, 0);
    let together = read_body(&plan, &mut decoder, lines.concat().as_bytes()).unwrap();
    assert!(together == one_by_one(&plan, &lines));
    assert_eq!(together.rejects(), ["4: its fields hold more than 4194304 bytes of text"]);
    assert_eq!(together.records.concat().matches("X1,true").count(), 91);
    assert_eq!(together.report.notes[0].count, 5);
}
