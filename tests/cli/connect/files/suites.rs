//! The shared suite against the sink and the source, in a folder and in MinIO.

use std::fs;

use super::super::suite::{
    self, Case, Connector, EventsSink, Fault, Row, Source, TotalsSink, WRONG_PASSWORD,
};
use super::place::{Bucket, drop_in, duckdb, gzip};

/// Reads or writes `out`, which is a prefix if there is a bucket.
struct Files {
    bucket: Option<Bucket>,
    keys: &'static str,
}

const PARQUET: &str = "format = 'parquet'";
const PARQUET_EVENTS: &str = "format = 'parquet'\ncompression = 'zstd'\nbatch_wait = '200ms'";
const CSV_EVENTS: &str = "compression = 'gzip'\nbatch_wait = '200ms'\nbatch_rows = 70";
const SOURCE: &str = "poll_every = '20ms'\nsettle = '0s'";

impl Files {
    fn in_folder(keys: &'static str) -> Self {
        Self { bucket: None, keys }
    }

    fn in_bucket(keys: &'static str) -> Self {
        Self { bucket: Some(Bucket::new()), keys }
    }

    fn rows(&self, case: &Case, folder: &str) -> Vec<Row> {
        if let Some(bucket) = &self.bucket {
            bucket.mirror(&case.folder);
        }
        let folder = format!("out/{folder}");
        let table = match self.keys.contains("parquet") {
            _ if case.folder.files(&folder).is_empty() => return Vec::new(),
            true => format!("FROM read_parquet('{folder}/*/*.parquet')"),
            false => format!("FROM read_csv('{folder}/*/*.csv*', all_varchar = true)"),
        };
        duckdb(&case.folder, &[&table]).remove(0)
    }
}

impl Connector for Files {
    fn create(&mut self, case: &Case) -> String {
        fs::create_dir(case.folder.path("out")).unwrap();
        let url = self.bucket.as_ref().map_or("out".into(), |it| format!("s3://{}/out", it.name));
        format!("type = 'files'\nurl = '{url}'\n{}", self.keys)
    }

    fn faults(&mut self, _: &Case, table: &str) -> Vec<Fault> {
        let Some(bucket) = &self.bucket else {
            return vec![Fault::new(
                table.replace("'out'", "'config.toml/out'"),
                "not a directory",
            )];
        };
        let mut wrong_key = Fault::new(table, "access is denied");
        wrong_key.env.push(("AWS_SECRET_ACCESS_KEY".into(), WRONG_PASSWORD.into()));
        let missing = table.replace(&bucket.name, "missing");
        vec![wrong_key, Fault::new(missing, "the bucket `missing` does not exist")]
    }

    fn outage(&mut self, case: &Case, while_down: &mut dyn FnMut()) {
        if let Some(bucket) = &mut self.bucket {
            return bucket.minio.outage(while_down).unwrap();
        }
        let (folder, away) = (case.folder.path("out"), case.folder.path("away"));
        fs::rename(&folder, &away).unwrap();
        fs::write(&folder, "a file is in the way").unwrap();
        while_down();
        fs::remove_file(&folder).unwrap();
        fs::rename(&away, &folder).unwrap();
    }

    fn env(&self) -> Vec<(String, String)> {
        self.bucket.iter().flat_map(|bucket| bucket.minio.aws_env()).collect()
    }
}

impl TotalsSink for Files {
    fn totals(&mut self, case: &Case) -> Vec<Row> {
        self.rows(case, &case.name)
    }
}

impl EventsSink for Files {
    fn events(&mut self, case: &Case) -> Vec<Row> {
        self.rows(case, "ledger.events")
    }
}

impl Source for Files {
    /// Names come in no order.
    fn produce(&mut self, case: &Case, records: &[String]) {
        let name = format!("out/{}/{:x}.json.gz", fastrand::u8(..3), fastrand::u64(..));
        match &self.bucket {
            Some(bucket) => bucket.put(&case.folder, &name, gzip(records.join("\n"))),
            None => drop_in(&case.folder, &name, gzip(records.join("\n"))),
        }
    }
}

#[test]
fn totals_as_parquet_in_a_folder() {
    suite::totals(&mut Files::in_folder(PARQUET));
}

#[test]
fn totals_as_csv_in_a_bucket() {
    suite::totals(&mut Files::in_bucket(""));
}

#[test]
fn events_as_csv_in_a_folder() {
    suite::events(&mut Files::in_folder(CSV_EVENTS));
}

#[test]
fn events_as_parquet_in_a_bucket() {
    suite::events(&mut Files::in_bucket(PARQUET_EVENTS));
}

#[test]
fn records_from_a_folder() {
    suite::source(&mut Files::in_folder(SOURCE));
}

#[test]
fn records_from_a_bucket() {
    suite::source(&mut Files::in_bucket(SOURCE));
}
