//! The `kafka` source and sink, against Apache Kafka.

mod access;
pub mod broker;
mod sink;
mod source;

use bidtally_testbed::{PASSWORD, USER};

use super::suite::{self, Case, Connector, EventsSink, Fault, Row, TotalsSink, WRONG_PASSWORD};
use broker::Broker;

/// bidtally logs in over TLS, where the broker allows it.
struct Tested {
    broker: Broker,
    mechanism: &'static str,
    has_events: bool,
}

impl Tested {
    fn new(mechanism: &'static str) -> Self {
        Self { broker: Broker::start(), mechanism, has_events: false }
    }
}

impl Connector for Tested {
    fn create(&mut self, case: &Case) -> String {
        self.broker.create(&case.name, 3);
        let mut table = self.broker.secure_table(&case.name, self.mechanism);
        if self.has_events {
            self.broker.create(&format!("{}-events", case.name), 2);
            table += &format!("\nevents_topic = '{}-events'\nbatch_wait = '200ms'", case.name);
        }
        table + "\ntimeout = '5s'"
    }

    fn faults(&mut self, case: &Case, table: &str) -> Vec<Fault> {
        let mut faults =
            vec![Fault::new(table.replace(&case.name, "none"), "`none` does not exist")];
        if table.contains(USER) && table.contains("tls_ca") {
            faults
                .push(Fault::new(table.replace(PASSWORD, WRONG_PASSWORD), "authentication failed"));
            let trusting_others = table.replace("tls_ca", "tls = true\n#");
            faults.push(Fault::new(trusting_others, "certificate verify failed"));
            faults.push(Fault::new(table.replace("ca.pem", "none.pem"), "no such file"));
        }
        faults
    }

    fn outage(&mut self, _: &Case, while_down: &mut dyn FnMut()) {
        self.broker.service.outage(while_down).unwrap();
    }
}

impl suite::Source for Tested {
    fn produce(&mut self, case: &Case, records: &[String]) {
        for (partition, share) in (0..).zip(records.chunks(records.len().div_ceil(3))) {
            self.broker.produce(&case.name, partition, share);
        }
    }
}

impl TotalsSink for Tested {
    fn totals(&mut self, case: &Case) -> Vec<Row> {
        suite::latest_revisions(
            self.broker.read(&case.name).into_iter().map(|(_, row)| row).collect(),
        )
    }
}

impl EventsSink for Tested {
    fn events(&mut self, case: &Case) -> Vec<Row> {
        let messages = self.broker.read(&format!("{}-events", case.name));
        assert!(messages.iter().all(|(key, row)| row["row_id"] == **key));
        messages.into_iter().map(|(_, row)| row).collect()
    }
}

#[test]
fn the_source_passes_the_suite() {
    suite::source(&mut Tested::new("scram-sha-512"));
}

#[test]
fn totals_pass_the_suite() {
    suite::totals(&mut Tested::new("plain"));
}

#[test]
fn events_pass_the_suite() {
    suite::events(&mut Tested { has_events: true, ..Tested::new("scram-sha-256") });
}
