//! The automaton against the recursive reader, on what the oracle does not know.

use bidtally_plan::Plan;
use fastrand::Rng;

use super::super::Json;
use super::super::run::Backoff;
use super::random;
use crate::Decoder;
use crate::format::InputFormat;
use crate::tests::*;

fn only_recursive(plan: &Plan) -> Decoder {
    let (mut decoder, mut json) = (Decoder::new(plan, 0), Json::new(&plan.streams[0]));
    json.automaton.backoff = Backoff::forever();
    decoder.format = Box::new(json);
    decoder
}

fn fields(rng: &mut Rng) -> String {
    let mut config = String::new();
    if rng.u8(..4) == 0 {
        // These push the other members' bits over the end of a word.
        config.extend((0..rng.usize(55..70)).map(|index| format!("m{index} = 'uint'\n")));
    }
    for field in 0..rng.usize(1..7) {
        let mut path = pick(rng, &["a", "b"]).to_owned();
        path.extend((0..rng.usize(..4)).map(|_| pick(rng, &[".a", ".a", ".b", "[]", "[0]"])));
        let on_error = if path.contains("[]") { "skip" } else { "reject" };
        let options = match (rng.u8(..6), pick(rng, &["uint", "decimal", "string", "bool"])) {
            (0, _) => format!("type = 'bool', path = '{path}', exists = true"),
            (1, ty) => format!("type = '{ty}', path = ['{path}', 'b'], on_error = 'null'"),
            (2, ty) => format!("type = '{ty}', path = '{path}', on_error = '{on_error}'"),
            (_, ty) => format!("type = '{ty}', path = '{path}', on_error = 'null'"),
        };
        config += &format!("f{field} = {{ {options} }}\n");
    }
    config
}

#[test]
fn it_agrees_on_flattened_names_embedded_json_and_every_kind_of_field() {
    let (mut accepted, mut learned) = (0, 0);
    for seed in 0..700 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let plan = plan("", &fields(rng));
        let (mut decoder, mut recursive) = (Decoder::new(&plan, 0), only_recursive(&plan));
        for round in 0..8 {
            let body = String::from_utf8(random::body(rng)).unwrap();
            let body = body.replace("\"other\"", "\"a.a\"").replace("\"ab\"", "\"a.b\"");
            let mut body = body.replace("\"x\"", r#""{\"a\":[1]}""#).into_bytes();
            if round % 4 == 3 {
                random::damage(rng, &mut body);
            }
            let outcome = read_body(&plan, &mut decoder, &body).unwrap();
            assert_eq!(outcome, read_body(&plan, &mut recursive, &body).unwrap());
            accepted += outcome.records.len();
        }
        learned += usize::from(format!("{decoder:?}").contains("then: RecordEnd"));
    }
    assert!(accepted > 20_000 && learned > 600, "{accepted} {learned}");
}

#[test]
fn a_decimal_of_any_length_is_read_exactly() {
    let plan = plan("", "a = 'decimal'");
    for whole in (1..10).map(|len| &"912345678"[..len]).chain(["0"]) {
        for places in (0..10).map(|len| &"123456789"[..len]) {
            let number = format!("{whole}.{places}");
            let number = number.trim_end_matches('.');
            check(&plan, format!(r#"{{"a":{number},"b":12345678}}"#), &[number], &[]);
        }
    }
    check(
        &plan,
        r#"{"a":1.5e3,"b":1} {"a":2e2,"b":1} {"a":-1.5,"b":1}"#,
        &["1500", "200", "-1.5"],
        &[],
    );
}
