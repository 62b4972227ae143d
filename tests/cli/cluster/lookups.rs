//! Each edge looks records up in its own file.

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
