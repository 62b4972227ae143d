//! Every line counts once, whatever happens to its file.

use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[test]
fn a_copy_and_truncation_while_stopped_gives_130() {
    let site = Site::new(PLAN, "");
    site.append("app.log", lines(0..40));
    let (server, mut shipper) = (site.serve(), site.ship("logs/app.log*"));
    site.counts(&server, 0..40);
    kill_process(Pid::from_child(&shipper.0), Signal::TERM).unwrap();
    assert!(shipper.0.wait().unwrap().success());

    site.append("app.log", lines(40..60));
    fs::copy(site.path("app.log"), site.path("app.log.1")).unwrap();
    fs::write(site.path("app.log"), lines(60..130)).unwrap();
    let _shipper = site.ship("logs/app.log*");
    site.counts(&server, 0..130);
}

#[test]
fn a_half_made_copy_waits_and_one_that_lacks_the_last_lines_adds_nothing() {
    let site = Site::new(PLAN, "");
    site.append("app.log", lines(0..40));
    let (server, shipper) = (site.serve(), site.ship("logs/* --copy-wait 1h"));
    site.append("app.log.1", &lines(0..40)[..200]);
    site.append("app.log", lines(40..50));
    site.counts(&server, 0..50);
    shipper.kill();

    let _shipper = site.ship("logs/* --copy-wait 1h");
    site.append("app.log.1", &lines(0..50)[200..]);
    site.append("app.log", lines(50..55));
    site.counts(&server, 0..55);
    fs::write(site.path("app.log"), lines(55..60)).unwrap();
    site.logs("app.log.1 is a copy of app.log");
    site.append("app.log", lines(60..61));
    site.counts(&server, 0..61);
}

#[test]
fn rotations_race_with_the_shipper_while_both_sides_are_killed() {
    let site = Site::new(PLAN, "");
    let ship = || site.ship("logs/* --copy-wait 1h");
    let (mut server, mut shipper) = (site.serve(), ship());
    for turn in 0..24 {
        let (first, rotated) = (turn * 100, site.path(&format!("app.log.{turn}")));
        site.append("app.log", lines(first..first + 50));
        if turn % 3 == 0 {
            site.counts(&server, 0..first + 50);
        }
        site.append("app.log", lines(first + 50..first + 100));
        if turn % 4 == 3 {
            fs::rename(site.path("app.log"), rotated).unwrap();
        } else {
            fs::copy(site.path("app.log"), rotated).unwrap();
            File::create(site.path("app.log")).unwrap();
        }
        thread::sleep(std::time::Duration::from_millis(fastrand::u64(..30)));
        if turn % 5 == 1 {
            shipper.kill();
            shipper = ship();
        } else if turn % 7 == 2 {
            server.kill();
            server = site.serve();
        }
    }
    site.counts(&server, 0..2400);
}

#[test]
fn a_renamed_file_is_followed_even_out_of_the_glob_and_half_a_line_waits() {
    let site = Site::new(PLAN, "");
    site.append("app.log", lines(0..5) + r#"{"id":"5"}"#);
    let (server, shipper) = (site.serve(), site.ship("logs/app.log"));
    site.counts(&server, 0..5);
    fs::rename(site.path("app.log"), site.path("app.log.1")).unwrap();
    site.append("app.log", lines(6..10));
    site.counts(&server, (0..5).chain(6..10));
    site.append("app.log.1", "\n");
    site.counts(&server, 0..10);

    shipper.kill();
    fs::rename(site.path("app.log"), site.path("app.log.2")).unwrap();
    site.append("app.log.2", lines(10..15));
    site.append("app.log", lines(15..20));
    let _shipper = site.ship("logs/app.log");
    site.counts(&server, 0..20);
}

#[test]
fn files_that_start_alike_are_told_apart() {
    let site = Site::new(PLAN, "");
    site.append("a.log", lines(0..3));
    site.append("b.log", lines(0..1) + &lines(3..5));
    site.append("twin.log", lines(0..3));
    let (server, shipper) = (site.serve(), site.ship("logs/* --copy-wait 1s"));
    let so_far = [0, 1, 2, 0, 3, 4, 0, 1, 2];
    site.counts(&server, so_far);
    shipper.kill();

    // The first keeps its inode for certain, and the second does on most file systems.
    fs::write(site.path("a.log"), lines(0..1) + &lines(5..9)).unwrap();
    fs::remove_file(site.path("b.log")).unwrap();
    site.append("b.log", lines(0..1) + &lines(9..13));
    let _shipper = site.ship("logs/* --copy-wait 1s");
    site.counts(&server, so_far.into_iter().chain([0, 0]).chain(5..13));
}

#[test]
fn a_lost_state_folder_repeats_nothing_and_a_shared_one_is_refused() {
    let site = Site::new(PLAN, "");
    site.append("app.log", lines(0..5));
    let (server, shipper) = (site.serve(), site.ship("logs/*"));
    site.counts(&server, 0..5);
    let run = |rest| crate::support::finish(&mut site.command(rest), b"").exits(1);
    run("--stream hits --state state logs/*").says("another shipper is using the state folder");
    shipper.kill();
    run("--stream hits --state state --name other logs/*").says("belongs to the shipper");

    fs::remove_dir_all(site.folder.path("state")).unwrap();
    site.append("app.log", lines(5..10));
    let _shipper = site.ship("logs/*");
    site.counts(&server, 0..10);
}

#[test]
fn the_position_of_a_file_that_is_gone_is_forgotten() {
    let site = Site::new(PLAN, "");
    site.append("old.log", lines(0..5));
    let (server, shipper) = (site.serve(), site.ship("logs/* --forget-after 100ms"));
    site.counts(&server, 0..5);
    fs::rename(site.path("old.log"), site.folder.path("old.log")).unwrap();
    site.logs("forgetting a file that was named old.log");
    site.append("new.log", lines(5..6));
    site.counts(&server, 0..6);
    shipper.kill();

    fs::rename(site.folder.path("old.log"), site.path("old.log")).unwrap();
    let _shipper = site.ship("logs/*");
    site.counts(&server, (0..6).chain(0..5));
}
