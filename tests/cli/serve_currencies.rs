//! A server never adds up amounts that came with different currency signs.

use crate::server::*;

fn plan(keys: &str) -> String {
    format!(
        "sinks.files = {{ type = 'files', url = 'out' }}\n[streams.spend]\nformat = 'csv'\n{keys}\nfields = {{ site = 'string', cost = 'uint' }}\n\
         [rollups.sites]\nstream = 'spend'\nkeys = ['site']\nmeasures = {{ cost = 'sum(cost)' }}\n"
    )
}

/// The reason for which the one record of a body is rejected, if it is.
fn post(server: &Server, cost: &str) -> Option<String> {
    let call = server.post("spend", format!("site,cost\na,{cost}\n"));
    let reply = call.send().unwrap().json().unwrap();
    reply["errors"][0]["reason"].as_str().map(str::to_owned)
}

#[test]
fn a_field_keeps_its_first_sign_through_a_crash_until_the_config_names_others() {
    let folder = folder_for(&plan(""), "");
    let server = Server::start(&folder);
    assert_eq!([post(&server, "€1"), post(&server, "2 €"), post(&server, "4")], [None, None, None]);
    assert!(post(&server, "$100").unwrap().contains("amounts in another currency"));
    server.kill();

    let server = Server::start(&folder);
    assert!(post(&server, "$100").unwrap().contains("`currency_signs`"));
    assert_eq!(post(&server, "€8"), None);
    server.terminate();

    let config = folder.read("config.toml");
    folder.write("config.toml", config.replace(&plan(""), &plan("currency_signs = ['$']")));
    let server = Server::start(&folder);
    assert!(post(&server, "€100").unwrap().contains("not in the stream's `currency_signs`"));
    assert_eq!(post(&server, "$16"), None);
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,31"]);
}
