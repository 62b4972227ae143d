//! The quick readers of array elements agree with `serde_json`, on every kernel.
#![no_main]

use bidtally_fuzz::{ARRAYS, oracle, testing};

/// Elements to learn a template from. The fuzzer's bytes come in the middle of a run of them.
const ELEMENTS: [&str; 7] = [
    r#"{"a":1},"#,
    r#"{"a":1,"b":20},"#,
    r#"{"a": 1, "b": 0, "c": 1234567}, "#,
    r#"{"d":4,"c":3,"b":2,"a":1},"#,
    r#"{"a":1,"x":1.5,"s":"t"},"#,
    r#"{"a":1,"b":2},{"b":2,"s":"t","a":1},"#,
    "{},",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, data)) = data.split_first() else { return };
    let element = ELEMENTS[usize::from(choice) % ELEMENTS.len()];
    let run = element.repeat(usize::from(choice) / 3);
    let (start, end) = (format!("{{\"v\":[{run}"), format!("{run}{{}}]}}{:256}", ""));
    // Each byte from 0x80 stands for a start of the element, which few mutations would spell.
    let middle = data.iter().flat_map(|byte| match byte.checked_sub(0x80) {
        Some(len) => &element.as_bytes()[..element.len().min(len.into())],
        None => std::slice::from_ref(byte),
    });
    let body: Vec<u8> = start.bytes().chain(middle.copied()).chain(end.bytes()).collect();
    let outcome = testing::read_every_way(&ARRAYS, &body, &[]).expect("it is ASCII");
    oracle::check(&ARRAYS, &body, &outcome);
});
