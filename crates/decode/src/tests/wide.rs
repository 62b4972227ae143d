//! Streams with hundreds of fields, which the readers look up in other ways than a few.

use crate::testing::{plan, read_every_way, read_query};

const FIELDS: usize = 300;

fn fields(more: &str) -> String {
    (0..FIELDS).map(|n| format!("f{n} = 'uint'\n")).collect::<String>() + more
}

#[test]
fn members_and_parameters_come_in_any_order_and_the_last_of_a_name_counts() {
    let (plan, mut random) = (plan("", &fields("")), fastrand::Rng::with_seed(5));
    let (mut body, mut expected) = (String::new(), Vec::new());
    for record in 0..20 {
        let mut values = vec!["NULL".to_owned(); FIELDS];
        let (mut members, mut parameters) = (Vec::new(), Vec::new());
        for place in 0..if record == 0 { 2000 } else { 400 } {
            let field = if record % 4 < 2 { random.usize(..FIELDS + 20) } else { place };
            let value = Some(random.u32(..).to_string()).filter(|_| random.u8(..5) > 0);
            members.push(format!(r#""f{field}":{}"#, value.as_deref().unwrap_or("null")));
            parameters.push(format!("f{field}={}", value.as_deref().unwrap_or_default()));
            if let Some(kept) = values.get_mut(field) {
                *kept = value.unwrap_or("NULL".into());
            }
        }
        body += &format!("{{{}}}\n", members.join(","));
        expected.push(values.join(","));
        assert_eq!(read_query(&plan, parameters.join("&").as_bytes()).records, expected[record..]);
    }
    assert_eq!(read_every_way(&plan, body.as_bytes(), &[1 << 16]).unwrap().records, expected);
}

#[test]
fn an_object_keeps_what_its_flattened_member_gave_among_many_others() {
    let plan = plan("", &fields("b = { type = 'uint', path = 'a.b' }"));
    let members: String = (0..FIELDS).map(|n| format!(r#""f{n}":1,"#)).collect();
    let record = format!(r#"{{{members}"a.b":7,"a":{{"c":2}}}}"#);
    let outcome = read_every_way(&plan, record.as_bytes(), &[1 << 16]).unwrap();
    assert!(outcome.records[0].ends_with(",1,7"), "{:?}", outcome.records);
}
