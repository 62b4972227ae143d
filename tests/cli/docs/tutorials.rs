//! Follows each tutorial in an empty folder, and compares the output that it shows.
//!
//! A block after a line that ends with "as `NAME`:" is saved under that name. In a `console`
//! block, each `$ ` command goes to a shell, must succeed, and must print the lines below it, where
//! `...` stands for any text within a line. Only the server's ports differ from a reader's,
//! and `python3` is one that has pandas.

use std::env;
use std::path::Path;
use std::process::Command;

use super::blocks_of;
use crate::server::{PATIENCE, Server};
use crate::support::{Folder, finish};

const FREE_PORTS: &str = "[server]\ningest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\n";

#[test]
fn the_counting_tutorial_goes_as_written() {
    follow("docs/tutorials/counting.md");
}

#[test]
fn the_books_tutorial_goes_as_written() {
    follow("docs/tutorials/books.md");
}

#[test]
fn the_exchange_tutorial_goes_as_written() {
    follow("docs/tutorials/exchange.md");
}

#[test]
fn the_page_on_charts_goes_as_written() {
    follow("docs/how-to/charts.md");
}

#[test]
fn only_dots_excuse_a_difference() {
    assert!(is_shown("a\nin ...s\n", "a\nin 0.02s\n"));
    assert!(is_shown("{...\"b\":2,...}", "{\"a\":1,\"b\":2,\"c\":3}"));
    for printed in ["a\n", "a\nin 1s\nmore\n", "ab\nin 1s\n", "a\nin 1m\n", "a\non 1s\n"] {
        assert!(!is_shown("a\nin ...s\n", printed), "{printed:?}");
    }
}

fn follow(page: &str) {
    let folder = Folder::with_config("");
    let (mut server, mut has_served, mut faults) = (None::<Server>, false, Vec::new());
    for block in blocks_of(page) {
        let place = &block.place;
        if block.language != "console" {
            let name =
                block.file_name().unwrap_or_else(|| panic!("{place} is neither run nor saved"));
            folder.write(name, &block.text);
            continue;
        }
        for (command, shown) in steps_of(&block.text) {
            let background = command.strip_suffix(" &");
            let printed = if let Some(serve) = background {
                server = Some(start(&folder, serve));
                has_served = true;
                // `Server` has read this line, with its own ports.
                "bidtally: ready ingest=http://127.0.0.1:8080 api=http://127.0.0.1:8081".to_owned()
            } else if command == "kill %1" {
                server.take().unwrap().terminate();
                String::new()
            } else {
                run(&folder, server.as_ref(), &command)
            };
            if !is_shown(&shown, &printed) {
                faults.push(format!("{place}: $ {command}\nshows:\n{shown}prints:\n{printed}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(has_served && server.is_none(), "{page} must start a server, and stop it");
}

/// Each command, with the output shown below it.
fn steps_of(console: &str) -> Vec<(String, String)> {
    let mut steps = Vec::<(String, String)>::new();
    for line in console.lines() {
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push((command.to_owned(), String::new()));
            continue;
        }
        let (command, shown) = steps.last_mut().expect("a console block starts with a command");
        if command.ends_with('\\') {
            *command += &format!("\n{line}");
        } else {
            *shown += &format!("{line}\n");
        }
    }
    steps
}

fn start<'a>(folder: &'a Folder, command: &str) -> Server<'a> {
    let config = command.strip_prefix("bidtally serve -c ").expect("only `serve` is left running");
    folder.write("config.toml", format!("{}\n{FREE_PORTS}", folder.read(config)));
    Server::start(folder)
}

/// Gives both of its outputs, as a terminal would show them.
fn run(folder: &Folder, server: Option<&Server>, command: &str) -> String {
    let binaries = Path::new(env!("CARGO_BIN_EXE_bidtally")).parent().unwrap();
    let mut shell = Command::new("timeout");
    shell.arg(PATIENCE.as_secs().to_string()).current_dir(folder.path(""));
    // No proxy, token or locale of the developer's applies.
    shell.env_clear().env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()));
    let mut script = format!("exec 2>&1\n{command}");
    if command.starts_with("python3 ") {
        script = script.replace("python3", bidtally_testbed::chdb().unwrap().to_str().unwrap());
    }
    if let Some(server) = server {
        script = script.replace("http://localhost:8081", &server.api);
        script = script.replace("localhost:8080", &server.ingest);
        script = script.replace("localhost:8081", &server.api);
        shell.env("BIDTALLY_API", &server.api);
    } else {
        let calls = ["curl", "bidtally apply", "bidtally query", "bidtally status"];
        assert!(!calls.iter().any(|call| command.contains(call)), "no server for: {command}");
    }
    let finished = finish(shell.args(["sh", "-c", &script]), b"");
    assert_eq!(finished.code, Some(0), "$ {command}\n{}{}", finished.stdout, finished.stderr);
    finished.stdout
}

fn is_shown(shown: &str, printed: &str) -> bool {
    shown.lines().count() == printed.lines().count()
        && shown.lines().zip(printed.lines()).all(|(shown, printed)| line_is_shown(shown, printed))
}

fn line_is_shown(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once("...") else { return shown == printed };
    let Some(tail) = printed.strip_prefix(start) else { return false };
    (0..=tail.len()).filter_map(|skip| tail.get(skip..)).any(|tail| line_is_shown(rest, tail))
}
