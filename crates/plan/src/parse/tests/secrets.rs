//! No error, debug output or stored plan shows a secret.

use super::*;

#[test]
fn errors_hide_secrets() {
    for lines in [
        "[[tokens]]\ntoken = 'hunter2'\nscopes = ['x']",
        "[[tokens]]\ntoken = 'hunter2 '\nscopes = ['read']",
        "[[tokens]]\ntoken = '${SPACED}'\nscopes = ['read']",
        "[[tokens]]\ntoken = 'hunter2${UNSET}'",
        "[[tokens]]\ntoken = 'a${hunter2'",
        "[[tokens]]\ntoken = ['hunter2']",
        "[[tokens]]\ntoken = '' # was hunter2",
        "[[tokens]]\ntoken = 'a'\nscopes = [] # hunter2",
        "[[tokens]]\nvalue = 'hunter2'",
        "[[tokens]]\ntoken = hunter2",
        "[[tokens]]\ntoken = 'hunter2",
        "[[tokens]]\ntoken 'hunter2'",
        "[[tokens]]\ntoken: hunter2==",
        "[[tokens]]\ntoken = 'a'\ntoken = 'hunter2'",
        "[[tokens]]\ntoken = 'a'\nhunter2",
        "[[tokens]]\ntoken = \"\"\"\nhunter2 = \\q\"\"\"",
        "[[tokens]]\ntoken = \"\"\"\nhunter2",
        "[[tokens]] token = 'hunter2'",
        "tokens = [{ token = 'hunter2', scopes = ['x'] }]",
        "tokens = [{ token = 'hunter2', scopes = [x] }]",
        "tokens = ['hunter2']",
        "[streams.a.fields]\nsigning_key = 'hunter2'",
        "[server]\nbearer = 'hunter2'",
        "[streams.a]\nsigning_keys = ['hunter2']",
        "[streams.a]\nhmac_keys = [\n'a',\n'hunter2' 'b']",
        "[streams.a.signing]\nkeys = [hunter2]",
        "sinks.a = { url = 'postgres://me:hunter2@db', rollups = ['x'] }",
        "sinks.a = { url = 'postgres://db?password=hunter2', rollups = ['x'] }",
        "sinks.a = { properties = { 'sasl.jaas.config' = 'Login hunter2' }, rollups = ['x'] }",
        "sinks.a = { properties = { 'sasl.oauthbearer.config' = 'hunter2' }, rollups = ['x'] }",
        "sinks.a = { properties = { other = 'user=me password=hunter2' }, rollups = ['x'] }",
        "sinks.a = 'postgres://me:hunter2@db'",
        "[sinks.a]\nurl = 'postgres://me:hunter2",
        "[sinks.a]\nurl = 'me:hunter2@db/${UNSET}'",
        "cluster = { state_url = 's3://me:hunter2@bucket', roles = 1 }",
    ] {
        for text in [lines.to_owned(), format!("{lines}\n{BASE}")] {
            let error = parse(&text).unwrap_err();
            let shown = format!("{error}\n{error:?}");
            assert!(!shown.contains("hunter2") && shown.contains("tally.toml:"), "{shown}");
        }
    }
}

#[test]
fn the_caret_follows_a_masked_line() {
    let error = parse("tokens = [{ token = 'hunter2hunter2', scopes = ['x'] }]").unwrap_err();
    let snippet = "1 | tokens = [{ token = ***, scopes = ['x'] }]\n  \
                     |                                    ^^^\n";
    assert!(error.to_string().contains(snippet), "{error}");
}

#[test]
fn a_syntax_error_far_from_secrets_shows_its_line() {
    let text = format!("[[tokens]]\ntoken = 'hunter2'\n{BASE}window = 5m");
    assert!(parse(&text).unwrap_err().to_string().contains("| window = 5m\n"));
}

#[test]
fn a_valid_config_hides_them_too() {
    let config = parse(&format!(
        "{BASE}[[tokens]]\ntoken = 'hunter2'\nscopes = ['read']\n\
         [sinks.db]\nurl = 'postgres://me:${{PASSWORD}}@db'"
    ))
    .unwrap();
    let mut settings = config.sinks[0].settings.clone();
    settings.declare(&[crate::settings! {
        /// Where it is.
        url: crate::Takes::Text;
    }]);
    let url = settings.required_string("url").unwrap();
    assert_eq!(url, "postgres://me:hunter2@db");
    let error = settings.error("url", format!("cannot reach {url} with `hunter2`"));
    assert_eq!(error.message(), "cannot reach *** with `***`");
    assert!(!format!("{config:?} {error} {}", config.plan.stored_text()).contains("hunter2"));
}
