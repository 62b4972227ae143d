//! How many records `bidtally run` may lose, and that it counts none twice.

use crate::run::{VIEWS, view};
use crate::support::Folder;

const BAD: &str = "{\"at\": \"soon\"}\n";

#[test]
fn past_max_rejects_nothing_is_published_or_printed() {
    let folder = Folder::with_config(VIEWS);
    let log =
        |good, bad| folder.write("log", view("12:00:00", "a").repeat(good) + &BAD.repeat(bad));
    let run = |flags: &str| folder.bidtally(&format!("run -c config.toml {flags} log"));
    log(763, 4237);
    for flags in ["", "--print sites", "--dry-run", "--max-rejects 84.7%", "--max-rejects 4236"] {
        let done = run(flags).exits(1).says("4,237 of 5,000 records (84.74%)");
        let done = done.says("nothing was published: 4,237 rejected (type: 4,237)");
        assert!(done.stdout.is_empty() && !folder.path("out").exists(), "{flags}");
    }
    for limit in ["84.74%", "4237", "100%"] {
        assert!(
            run(&format!("--print sites --max-rejects {limit}"))
                .exits(0)
                .stdout
                .ends_with(",763\n")
        );
    }
    for limit in ["=-1", "=101%", "=NaN%", "=1.5", "=%", "=1 --strict"] {
        run(&format!("--max-rejects{limit}")).exits(2).says("--max-rejects");
    }

    // One row of a small file is as large a share of its totals.
    log(98, 1);
    run("").exits(1).says("1 of 99 records");
    log(99, 1);
    run("--max-rejects 0").exits(1);
    run("").exits(0);
    assert_eq!(folder.rows("out"), ["2026-01-05T12:00:00Z,a,99"]);
}

#[test]
fn a_large_stream_does_not_hide_the_loss_of_a_small_one() {
    let folder = Folder::with_config(&format!("streams.clicks.fields.at = 'time'\n{VIEWS}"));
    folder.write("views", view("12:00:00", "a").repeat(1000));
    folder.write("clicks", BAD.repeat(3));
    let run =
        |flags| folder.bidtally(&format!("run -c config.toml {flags} views=views clicks=clicks"));
    run("").exits(1).says("3 of 3 records of `clicks`");
    run("--max-rejects 3").exits(0);
}

#[test]
fn records_that_are_skipped_with_a_broken_one_count_as_lost() {
    let folder = Folder::with_config(VIEWS);
    let elements = |count| view("12:00:00", "a").replace('\n', ",").repeat(count);
    folder.write("log", format!("[{}{{\"at\" oops}},{}]", elements(500), elements(4500)));
    let done = folder.bidtally("run -c config.toml log").exits(1);
    done.says("500 accepted, 0 filtered, 1 rejected").says("about 4,500 of 5,000 records");

    // A broken record that spans lines hides nothing.
    let records = view("12:00:00", "a").repeat(500);
    folder.write("log", format!("{records}{{\n\"at\" oops\n}}\n{records}"));
    folder.bidtally("run -c config.toml --max-rejects 1 log").exits(0);
}

#[test]
fn a_file_that_is_named_twice_counts_once() {
    let folder = Folder::with_config(VIEWS);
    folder.write("logs/a", view("12:00:00", "a"));
    folder.write("logs/copy", view("12:00:00", "a"));
    std::os::unix::fs::symlink("logs/a", folder.path("latest")).unwrap();
    let mut run = folder.command("run -c config.toml logs/a logs/copy logs/a ./logs/a latest -");
    let done = run.stdin(std::fs::File::open(folder.path("latest")).unwrap()).output().unwrap();
    let said = String::from_utf8(done.stderr).unwrap();
    for alias in ["", ", also as ./logs/a", ", also as latest", ", also as standard input"] {
        let warning = format!("warning: logs/a is named twice{alias}; it is counted once");
        assert!(said.contains(&warning), "{said}");
    }
    assert_eq!(folder.rows("out"), ["2026-01-05T12:00:00Z,a,2"]);
}

#[test]
fn two_streams_may_each_read_one_file() {
    let folder = Folder::with_config(
        "streams = { a = {}, b = {} }\nrollups.all = { stream = ['a', 'b'], keys = [] }",
    );
    folder.write("log", "{}");
    let done = folder.bidtally("run -c config.toml --print all a=log b=log").exits(0);
    assert!(done.stdout.ends_with("Z,2\n") && !done.stderr.contains("twice"), "{done:?}");
}
