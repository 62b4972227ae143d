//! The suite's steps for sources.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use super::case::KILLS;
use super::rows::compare;
use super::*;
use crate::server::{Expect, Server};

/// Every record that the source is given counts once.
pub fn source(source: &mut impl Source) {
    let case = &Case::new();
    case.set_up(source, &format!("{}[sources.tested]\nstream = 'hits'", traffic::hits_plan(case)));
    let mut batches = 0;
    let mut take = |count: u64| {
        batches += count;
        batches - count..batches
    };

    for round in 0..KILLS {
        produce(source, case, take(3));
        let server = case.serve(source);
        case.expect("the source reads", || {
            let status = &server.get("status")["sources"]["tested"];
            if status["records"].as_u64() > Some(0) { Ok(()) } else { Err(status.to_string()) }
        });
        // Positions are recovered from the journal in some rounds, and from a cut in the others.
        if round % 2 == 1 {
            server.flush();
        }
        produce(source, case, take(2));
        thread::sleep(Duration::from_millis(fastrand::u64(..20)));
        server.kill();
    }
    let server = case.serve(source);
    let end = produce(source, case, take(1));
    expect_exact("the totals are exact after the kills", case, &server, end);

    let notices_outage = source.notices_outage();
    source.outage(case, &mut || {
        if notices_outage {
            case.expect_error(&server, "sources", true);
        }
        let batch = take(1);
        server.post("hits", traffic::hit_records(case, batch.start).join("\n")).gives(200);
        expect_exact("ingest carries on", case, &server, batch.end);
    });
    let end = produce(source, case, take(2));
    expect_exact("the source catches up after the outage", case, &server, end);
    case.expect_error(&server, "sources", false);

    server.terminate();
    let end = produce(source, case, take(1));
    let server = case.serve(source);
    expect_exact("late records revise the totals", case, &server, end);
    // Nothing is read a second time on the way out.
    case.finish(server);
    agrees(case, end).unwrap();
}

/// Returns how many batches there now are.
fn produce(source: &mut impl Source, case: &Case, batches: Range<u64>) -> u64 {
    for batch in batches.clone() {
        source.produce(case, &traffic::hit_records(case, batch));
    }
    batches.end
}

#[track_caller]
fn expect_exact(what: &str, case: &Case, server: &Server, batches: u64) {
    case.expect(what, || {
        server.flush();
        agrees(case, batches)
    });
}

fn agrees(case: &Case, batches: u64) -> Result<(), String> {
    compare(&csv_totals(case, "witness"), &traffic::hit_totals(case, batches), &TOTAL_COLUMNS)
}
