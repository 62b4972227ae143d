//! Runs an installed binary's `demo`, and checks its console and its files from outside.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;

use crate::meter::Metered;

/// Returns how many rows it published. The demo finds free loopback ports itself.
pub fn check(binary: &Path, folder: &Path) -> Result<usize> {
    let empty = folder.join("empty");
    fs::create_dir_all(&empty)?;
    // With none of cargo's variables, one of which leads to libraries in the target folder.
    let mut command = Command::new("env");
    command.args(["-i", "-C"]).arg(empty).arg(format!("TMPDIR={}", folder.display()));
    // It is stopped as soon as it has published.
    command.arg(binary).args(["demo", "--for", "5m"]);
    let mut demo = Metered::start(&command, folder)?;

    check_console(&demo.line_after("  console ")?)?;
    demo.line_after("published ")?;
    demo.terminate()?;
    demo.line_after("The published totals equal what was sent")?;
    let rows = count_rows(Path::new(&demo.line_after("The files stay in ")?))?;
    ensure!(rows > 0, "its files hold no rows");
    Ok(rows)
}

/// Fetches the page, and each file that it names.
fn check_console(url: &str) -> Result<()> {
    let page = fetch(Call::get(url).header("accept", "text/html")).context("no console")?;
    ensure!(page.contains("<title>bidtally</title>"), "{url} is not the console:\n{page}");
    let files: Vec<_> = page.split('"').filter(|text| text.starts_with("console/")).collect();
    ensure!(files.iter().any(|file| file.ends_with(".js")), "the console names no script");
    for file in files {
        fetch(Call::get(format!("{url}{file}"))).with_context(|| format!("no {file}"))?;
    }
    Ok(())
}

fn fetch(call: Call) -> Result<String> {
    let reply = call.send()?;
    ensure!(reply.is_success() && !reply.body.is_empty(), "{}", reply.describe());
    Ok(reply.text().into_owned())
}

/// In every CSV file under `folder`, less the headers.
fn count_rows(folder: &Path) -> Result<usize> {
    let mut rows = 0;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            rows += count_rows(&path)?;
        } else if path.extension() == Some("csv".as_ref()) {
            rows += fs::read_to_string(&path)?.lines().skip(1).count();
        }
    }
    Ok(rows)
}
