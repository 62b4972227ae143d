//! The systemd unit, the Dockerfile and their config, as far as they can be tried with no engine.

use std::process::Command;

use crate::server::{Expect, Server};
use crate::support::Folder;

const UNIT: &str = include_str!("../../deploy/bidtally.service");
const CONFIG: &str = include_str!("../../deploy/bidtally.toml");
const DOCKERFILE: &str = include_str!("../../Dockerfile");

fn after(text: &'static str, prefix: &str) -> &'static str {
    text.lines().find_map(|line| line.strip_prefix(prefix)).unwrap()
}

#[test]
fn the_unit_and_the_image_start_a_server_with_the_sample_config() {
    let arguments = after(UNIT, "ExecStart=/usr/local/bin/bidtally ");
    let in_image: Vec<String> = serde_json::from_str(after(DOCKERFILE, "CMD ")).unwrap();
    assert_eq!(in_image.join(" "), arguments);
    assert!(after(DOCKERFILE, "FROM rust:").starts_with(env!("CARGO_PKG_RUST_VERSION")));

    let config =
        CONFIG.replace("0.0.0.0:8080", "127.0.0.1:0").replace("0.0.0.0:8081", "127.0.0.1:0");
    let folder = Folder::with_config(&config.replace(after(UNIT, "WorkingDirectory="), "state"));
    let mut command = folder.command(&arguments.replace("/etc/bidtally/bidtally", "config"));
    let (ingest, admin) = ("a-token-for-the-bidders", "a-token-for-the-operators");
    command.env("INGEST_TOKEN", ingest).env("ADMIN_TOKEN", admin);
    let server = Server::start_as(&folder, &mut command);
    let record = server.post("auctions", r#"{"site": {"domain": "news.example"}}"#);
    record.gives(401);
    record.token(ingest).gives(200);
    server.api("POST", "/v1/flush").token(admin).gives(200);
    server.terminate();
    assert!(folder.rows("state/out/sites")[0].ends_with(",news.example,1"));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_the_unit() {
    let folder = Folder::with_config("");
    let unit = UNIT.replace("/usr/local/bin/bidtally", env!("CARGO_BIN_EXE_bidtally"));
    folder.write("bidtally.service", unit);
    let mut verify = Command::new("systemd-analyze");
    let output = verify.arg("verify").arg(folder.path("bidtally.service")).output();
    let output = output.expect("systemd-analyze must be installed");
    // An unknown key is only warned of.
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !said.contains("bidtally.service"), "{said}");
}
