//! The shared suite against CSV files in a folder.

use std::fs;

use super::suite::{self, Case, Connector, Fault, Row, TotalsSink};

struct CsvFolder;

impl Connector for CsvFolder {
    fn create(&mut self, _: &Case) -> String {
        "type = 'files'\nurl = 'out'".into()
    }

    fn faults(&mut self, _: &Case, _: &str) -> Vec<Fault> {
        Vec::new()
    }

    fn outage(&mut self, case: &Case, while_down: &mut dyn FnMut()) {
        let (folder, away) = (case.folder.path("out"), case.folder.path("away"));
        fs::rename(&folder, &away).unwrap();
        fs::write(&folder, "a file is in the way").unwrap();
        while_down();
        fs::remove_file(&folder).unwrap();
        fs::rename(&away, &folder).unwrap();
    }
}

impl TotalsSink for CsvFolder {
    fn totals(&mut self, case: &Case) -> Vec<Row> {
        suite::csv_totals(case, "out")
    }
}

#[test]
fn a_folder_of_csv_passes_the_suite() {
    suite::totals(&mut CsvFolder);
}
