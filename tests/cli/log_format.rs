//! `serve --log-format`.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::server::{Expect, HITS, Server, folder_for, totals};
use crate::support::{Folder, finish};

/// Asserts that each line is an object with the members that the docs promise.
fn lines_of(log: &str) -> Vec<Value> {
    let read = |text: &str| {
        let line: Value = serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {text}"));
        let timestamp = line["timestamp"].as_str().unwrap();
        assert!(bidtally_expr::TimeFormat::default().parse(timestamp.as_bytes()).is_some());
        assert!(["level", "target", "message"].iter().all(|name| line[name].is_string()), "{line}");
        line
    };
    log.lines().map(read).collect()
}

#[test]
fn every_line_from_start_to_stop_is_json() {
    let folder = folder_for(HITS, "");
    let mut command = folder.command("serve -c config.toml --log debug");
    let server = Server::start_as(&folder, command.env("BIDTALLY_LOG_FORMAT", "json"));
    let listening = format!("listening: ingest={} api={}", server.ingest, server.api);

    let second = folder.bidtally("serve -c config.toml --log-format json --log error").exits(1);
    let last = lines_of(&second.stderr).pop().unwrap();
    assert_eq!((&last["level"], &last["fields"]["exit_code"]), (&"ERROR".into(), &1.into()));

    server.terminate();
    let lines = lines_of(&folder.read("stderr.log"));
    assert!(lines.iter().any(|line| line["message"] == *listening && line["level"] == "INFO"));
    assert!(lines.iter().any(|line| line["message"].as_str().unwrap().starts_with("stopping")));
}

#[test]
fn a_bad_config_is_one_line_of_json_or_the_same_text() {
    let folder = Folder::with_config(&HITS.replace("[\"site\"]", "[\"stie\"]"));
    let json = folder.bidtally("serve -c config.toml --log-format json").exits(2).stderr;
    let [line] = &lines_of(&json)[..] else { panic!("not one line: {json}") };
    assert_eq!(line["fields"]["exit_code"], 2);

    let mut command = folder.command("serve -c config.toml --log-format text");
    let text = finish(command.env("BIDTALLY_LOG_FORMAT", "json"), b"").exits(2).says("`stie`");
    assert_eq!(text.stderr, format!("error: {}\n", line["message"].as_str().unwrap()));
    folder.bidtally("serve -c config.toml --log-format xml").exits(2).says("text, json");
}

#[test]
fn a_standard_error_that_nobody_reads_holds_up_no_request() {
    let folder = folder_for(HITS, "threads = 1");
    let (stderr, writer) = std::io::pipe().unwrap();
    let mut command = folder.command("serve -c config.toml --log trace");
    let server = Server::start_with_stderr(&folder, &mut command, writer.into(), "config.toml");
    drop(command);
    // The log quotes a name that is refused, so this fills the pipe and the queue.
    let good = folder.read("config.toml");
    folder.write("config.toml", format!("{good}\n[streams.'{} ']", "x".repeat(600_000)));
    for _ in 0..4 {
        assert!(server.hang_up().is_some());
        server.post("hits", r#"{"site": "a"}"#).gives(200);
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,4"]);

    let mut lines = BufReader::new(stderr).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("lines of the log were dropped")));
    // Nor does a stop wait for a reader.
    assert!(server.hang_up().is_some());
    server.terminate();
}
