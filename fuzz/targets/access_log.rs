//! A log reads the same in chunks of any size, and text that nginx escapes reads back as it was.
#![no_main]

use std::sync::LazyLock;

use bidtally_fuzz::testing;
use bidtally_plan::Plan;

static PLANS: LazyLock<[Plan; 3]> = LazyLock::new(|| {
    [
        r#"log_format = '[$n] "$s" $t'"#,
        "log_format = '$time_local $upstream_a $n$x $t $n $args $s'",
        "log_format = '$n \"$s\"'\nlog_escape = 'none'",
    ]
    .map(|keys| {
        let keys = format!("format = 'access_log'\nnulls = []\n{keys}");
        testing::plan(&keys, "s = 'string'\nn = 'uint'\n's?a' = 'string'")
    })
});

static QUOTED: LazyLock<Plan> = LazyLock::new(|| {
    let keys = "format = 'access_log'\nnulls = []\nlog_format = '\"$s\" $n'";
    testing::plan(keys, "s = 'string'\nn = 'uint'")
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [size, log @ ..] = data else { return };
    if bidtally_decode::Compression::detect(log) == bidtally_decode::Compression::None {
        for plan in &*PLANS {
            let _ = testing::read_every_way(plan, log, &[usize::from(*size) + 1]);
        }
    }

    let Ok(text) = str::from_utf8(log) else { return };
    if text.contains('\0') || text.len() > QUOTED.limits.max_string {
        return;
    }
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\x{byte:02X}"),
        _ => char::from(byte).to_string(),
    };
    let by_default = format!("\"{}\"", text.bytes().map(escape).collect::<String>());
    let as_json = serde_json::to_string(text).expect("a string is JSON");
    for quoted in [by_default, as_json] {
        let outcome = testing::read_every_way(&QUOTED, format!("{quoted} 7").as_bytes(), &[]);
        assert_eq!(outcome.expect("it is text").records, [format!("{text},7")]);
    }
});
