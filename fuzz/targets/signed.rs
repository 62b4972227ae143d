//! No query string passes without its signature, and any that can be signed then passes.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use bidtally_plan::Config;
use bidtally_server::Signer;

const CONFIG: &str = r#"
    streams.pixels = { public = true, fields = { site = "string", id = "uint" } }
    signing.pixels = { keys = ["not-a-secret-0123456789"], params = ["site", "id"] }
"#;

static SIGNER: LazyLock<Signer> = LazyLock::new(|| {
    let config = Config::parse(CONFIG, Path::new("fuzz.toml"), &|_| None).expect("it is valid");
    Signer::of(&config, 0).expect("the stream is signed")
});

libfuzzer_sys::fuzz_target!(|query: &str| {
    assert!(SIGNER.verify(query, 0).is_err());
    for query in [query.to_owned(), format!("id=1&{query}")] {
        if let Ok(signed) = SIGNER.sign(&query, 10) {
            assert_eq!(SIGNER.verify(&signed, 9), Ok(()));
            assert!(SIGNER.verify(&format!("{signed}&site=other"), 9).is_err());
        }
    }
});
