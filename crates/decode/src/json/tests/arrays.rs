//! Long arrays of flat objects, which the quick readers take, with odd elements among them.

use fastrand::Rng;

use super::{oracle, random};
use crate::Decoder;
use crate::tests::*;

const NAMES: [&str; 20] = [
    "a",
    "b",
    "c",
    "d",
    "e",
    "f",
    "g",
    "h",
    "i",
    "j",
    "k",
    "l",
    "m",
    "n",
    "o",
    "p",
    "a",
    "x",
    "y",
    "a_name_that_fills_a_literal",
];

fn fields(rng: &mut Rng, is_integers: bool) -> String {
    let mut config = String::new();
    for name in &NAMES[..pick(rng, &[1, 2, 3, 4, 6, 7, 14, 16])] {
        let ty = pick(rng, &["uint", "uint", "uint", "int", "decimal", "string"]);
        let more = pick(rng, &["", "", "", "", "", "", "", "", "[]"]);
        let (ty, more) = if is_integers { ("uint", "") } else { (ty, more) };
        let path = format!("v[].{name}{more}");
        let on_error = pick(rng, &["null", "null", "null", "reject"]);
        config +=
            &format!("{name} = {{ type = '{ty}', path = '{path}', on_error = '{on_error}' }}\n");
    }
    format!("{config}[server]\nmax_depth = {}", pick(rng, &[2, 3, 128, 128, 128]))
}

fn body(rng: &mut Rng, is_integers: bool) -> Vec<u8> {
    let names = |rng: &mut Rng| Vec::from_iter((0..rng.usize(..6)).map(|_| pick(rng, &NAMES)));
    let usual = if is_integers { NAMES[..rng.usize(1..6)].to_vec() } else { names(rng) };
    let oddness = pick(rng, &[3, 30, 1000]);
    let is_shuffled = rng.bool() && !is_integers;
    let (comma, colon) = pick(rng, &[(",", ":"), (",", ":"), (", ", ": "), (" ,\n ", " :")]);
    let element = |rng: &mut Rng| {
        let mut names = if rng.usize(..oddness) == 0 { names(rng) } else { usual.clone() };
        if is_shuffled {
            rng.shuffle(&mut names);
        }
        let members = names.iter().map(|name| {
            let value = match rng.usize(..4 * oddness) {
                0 => random::scalar(rng),
                1 => pick(rng, &["[1]", "{}", "0", "00", "1.", "1e5", "7 "]).to_owned(),
                2.. if is_integers && rng.usize(..40) > 0 => {
                    (rng.u32(..10_000_000) >> rng.u32(..25)).to_string()
                }
                _ if *name == "x" => format!("\"{}\"", "x".repeat(rng.usize(..40))),
                _ if rng.usize(..8) == 0 => {
                    format!("{}.{}", rng.u8(..), "5".repeat(rng.usize(1..33)))
                }
                _ => (rng.u64(..10_u64.pow(12)) >> rng.u32(..40)).to_string(),
            };
            format!("\"{name}\"{colon}{value}")
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(comma))
    };
    let record = |_| {
        let elements = Vec::from_iter((0..pick(rng, &[0, 1, 2, 9, 70])).map(|_| element(rng)));
        format!("{{\"v\"{colon}[{}]}}\n", elements.join(comma))
    };
    (0..5).map(record).collect::<String>().into_bytes()
}

#[test]
fn they_read_as_serde_json_reads_them() {
    let (mut checked, mut accepted, mut learned) = (0, 0, 0);
    for seed in 0..500 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let is_integers = seed % 3 == 0;
        let plan = plan("", &fields(rng, is_integers));
        let mut decoders = [Decoder::new(&plan, 0), Decoder::new(&plan, 0).portable()];
        for round in 0..4 {
            let mut body = body(rng, is_integers);
            if round == 2 {
                random::damage(rng, &mut body);
            }
            let outcome = read_body(&plan, &mut decoders[0], &body).unwrap();
            assert_eq!(read_body(&plan, &mut decoders[1], &body).unwrap(), outcome);
            checked += usize::from(oracle::check(&plan, &body, &outcome));
            accepted += outcome.records.len();
            learned += usize::from(format!("{:?}", decoders[0]).contains("is_trusted: true"));
        }
    }
    assert!(checked > 1500 && accepted > 2000 && learned > 200, "{checked} {accepted} {learned}");
}
