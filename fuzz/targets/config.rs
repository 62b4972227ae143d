//! Configs, field paths and units. A plan's stored text gives the same plan again.
#![no_main]

use std::path::Path;

use bidtally_decode::Decoder;
use bidtally_plan::{Config, Plan, format_duration, format_size, parse_duration, parse_size};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(duration) = parse_duration(text) {
        assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
    }
    if let Ok(size) = parse_size(text) {
        assert_eq!(parse_size(&format_size(size)), Ok(size));
    }
    check(text);
    if text.len() < 100 {
        for format in ["json", "csv"] {
            let field = format!("fields.f = {{ type = 'uint', path = '{text}' }}");
            check(&format!("[streams.s]\nformat = '{format}'\n{field}"));
        }
    }
});

fn check(text: &str) {
    let env = |name: &str| (name.len() == 1).then(|| "${X}\"".to_owned());
    let plan = match Config::parse(text, Path::new("fuzz.toml"), &env) {
        Ok(config) => config.plan,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let stored = Plan::from_stored(plan.stored_text()).expect("a stored plan is a config");
    assert_eq!(stored.stored_text(), plan.stored_text());
    for (stored, rollup) in stored.rollups.iter().zip(&plan.rollups) {
        assert_eq!(stored.id, rollup.id);
        for time in [i64::MIN, -1, 1_767_614_400_000_000_000, i64::MAX - 1] {
            assert!(rollup.windows.containing(time).contains(&time));
        }
    }
    for stream in 0..plan.streams.len() {
        Decoder::new(&plan, stream).query(b"", Default::default(), &mut |_| {});
    }
}
