//! Each edge looks records up in its own file.

use serde_json::json;

use super::harness::*;
use crate::lookups::{CONFIG, VIEW, write_ads};
use crate::server::Expect;

#[test]
fn nodes_whose_rows_differ_for_a_while_count_each_record_once() {
    let cluster = Cluster::new(CONFIG);
    write_ads(&cluster.folder, "first");
    let (a, mut b) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    write_ads(&cluster.folder, "second");
    assert_eq!(a.hang_up(), None);
    a.post("views", VIEW).gives(200);
    b.post("views", VIEW).gives(200);
    b.kill();
    b.start();
    b.post("views", VIEW).gives(200);
    cluster.wait_until_serving(&[&a, &b]);
    a.flush();
    b.flush();
    assert_eq!(cluster.totals("campaigns"), ["first,1", "second,2"]);
    [a, b].iter_mut().for_each(Node::stop);
}

#[test]
fn other_rows_show_at_once_and_are_a_problem_once_they_outlast_a_roll_out() {
    let cluster = Cluster::new(CONFIG);
    write_ads(&cluster.folder, "first");
    let (a, mut b) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    cluster.wait_until_serving(&[&a, &b]);
    let agreement = || {
        let status = json_of(&a.api("GET", "/v1/status")).unwrap();
        let b = &status["cluster"]["nodes"][1];
        json!([b["plan_agrees"], b["differing_lookups"]])
    };
    assert_eq!(agreement(), json!([true, []]));

    write_ads(&cluster.folder, "second");
    assert_eq!(b.hang_up(), None);
    cluster.status_says(&a, 0, "differs in the rows of ads");
    assert_eq!(agreement(), json!([false, ["ads"]]));

    b.keys = "lookup_rollout = '1s'".into();
    b.restart();
    cluster.status_says(&a, 1, "the lookup `ads` has had other rows here than on `a` for over 1s");

    // The order of the rows is no difference.
    cluster.folder.write("ads.csv", "ad,campaign,bid\nb,other,0\na,first,3\n");
    assert_eq!(b.hang_up(), None);
    cluster.status_says(&a, 0, "");
    assert_eq!(agreement(), json!([true, []]));
}
