//! Timeouts, TLS and signing: settings that lie outside the plan.

use std::time::Duration;

use super::*;

const SIGNED: &str = r#"
[streams.pixels]
public = true
fields = { campaign = { type = "uint", path = "camp" }, id = { type = "uint", path = "ids[]" } }

[signing.pixels]
keys = ["${PASSWORD}-0123456789", "hunter2-abcdefghij"]
params = ["camp", "ids"]
"#;

#[test]
fn keys_and_tls_paths_are_read_but_never_shown() {
    let server = "[server]\nbody_timeout = '2s'\napi_tls = { cert = 'hunter2', key = '/hunter2' }";
    let config = parse(&format!("{server}{BASE}{SIGNED}")).unwrap();
    assert_eq!(config.server.timeouts.body, Duration::from_secs(2));
    assert!(config.server.ingest_tls.is_none());
    assert_eq!(config.server.api_tls.as_ref().unwrap().cert, Path::new("etc/hunter2"));
    let signing = &config.signing[0];
    assert_eq!((signing.stream, signing.keys[0].expose()), (1, "hunter2-0123456789"));
    assert_eq!(signing.params, ["camp", "ids"]);
    assert!(!format!("{config:?} {}", config.plan.stored_text()).contains("hunter2"));
}

#[test]
fn mistakes_are_named_and_show_no_secret() {
    let server = |line: &str| format!("[server]\n{line}\n{BASE}");
    for (text, message) in [
        (edit(SIGNED, "signing.pixels", "signing.pixel"), "did you mean `pixels`?"),
        (edit(SIGNED, "public = true", ""), "set `public = true`"),
        (edit(SIGNED, "-abcdefghij", ""), "at least 16 bytes"),
        (edit(SIGNED, "keys =", "key ="), "did you mean `keys`?"),
        (edit(SIGNED, r#"["camp", "ids"]"#, "[]"), "`params` is empty"),
        (edit(SIGNED, r#"["camp", "#, r#"["cmap", "#), "did you mean `camp`?"),
        (edit(SIGNED, r#"["camp", "#, r#"["ids", "#), "`ids` is listed twice"),
        (server("idle_timeout = '0s'"), "above zero"),
        (server("max_connections = 0"), "from 1 to"),
        (server("ingest_tls = { cert = 'hunter2' }"), "needs the key `key`"),
        (server("ingest_tls = 'hunter2'"), "takes a table"),
    ] {
        let shown = parse(&text).unwrap_err().to_string();
        assert!(shown.contains(message) && !shown.contains("hunter2"), "{message}: {shown}");
    }
}
