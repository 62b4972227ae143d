//! Reads the CSV parts that a cluster's `files` sink wrote to `out`, as a careful loader would.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use bidtally_client::http::Call;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Cluster, MINIO, eventually};
use crate::server::Expect;

impl Cluster {
    /// A rollup's rows from all parts, sorted as text. It waits out a file that is being replaced.
    #[track_caller]
    pub fn rows(&self, rollup: &str) -> Vec<String> {
        eventually("files and manifests agree", || self.try_rows(rollup))
    }

    /// The same, or else how a file differs from its manifest.
    pub fn try_rows(&self, rollup: &str) -> Result<Vec<String>, String> {
        let (mut rows, mut parts) = (Vec::new(), BTreeSet::new());
        let files = self.read_all(&format!("out/{rollup}"));
        for manifest in self.manifests(rollup) {
            assert_eq!(manifest["parts"], self.partitions, "{manifest}");
            let part = manifest["part"].as_u64().filter(|&part| part < self.partitions.into());
            assert!(parts.insert((manifest["window_start"].to_string(), part.unwrap())));
            let Some(file) = manifest["file"].as_str() else {
                assert_eq!(manifest["rows"], 0, "{manifest}");
                continue;
            };
            let text = files.get(&format!("out/{file}")).ok_or(format!("{file} is missing"))?;
            let sum: String = Sha256::digest(text).iter().map(|it| format!("{it:02x}")).collect();
            if manifest["sha256"] != sum || manifest["rows"] != text.lines().skip(1).count() {
                return Err(format!("{file} is not the file of {manifest}"));
            }
            rows.extend(text.lines().skip(1).map(str::to_owned));
        }
        rows.sort();
        Ok(rows)
    }

    /// The rows of a rollup with one count as `KEYS,COUNT`, summed over their windows.
    #[track_caller]
    pub fn totals(&self, rollup: &str) -> Vec<String> {
        let mut sums = BTreeMap::<String, u64>::new();
        for row in self.rows(rollup) {
            let (keys, count) = row.split_once(',').unwrap().1.rsplit_once(',').unwrap();
            *sums.entry(keys.to_owned()).or_default() += count.parse::<u64>().unwrap();
        }
        sums.iter().map(|(keys, count)| format!("{keys},{count}")).collect()
    }

    /// By window, and then by part.
    pub fn manifests(&self, rollup: &str) -> Vec<Value> {
        let mut files = self.read_all(&format!("out/_manifests/{rollup}"));
        files.retain(|name, _| name.ends_with(".json") && !name.contains("/."));
        files.values().map(|text| text.parse().unwrap()).collect()
    }

    /// The texts below a folder, by name. An object is fetched again only if its tag has changed.
    fn read_all(&self, folder: &str) -> BTreeMap<String, String> {
        if !self.is_in_bucket(folder) {
            let with_text = |name: String| self.read(&name).map(|text| (name, text));
            return self.list(folder).into_iter().filter_map(with_text).collect();
        }
        let mut fetched = self.fetched.lock().unwrap();
        let with_text = |(name, tag): (String, String)| {
            if fetched.get(&name).is_none_or(|(known, _)| *known != tag) {
                fetched.insert(name.clone(), (tag, self.read(&name)?));
            }
            let text = fetched[&name].1.clone();
            Some((name, text))
        };
        self.list_objects(folder).into_iter().filter_map(with_text).collect()
    }

    fn is_in_bucket(&self, name: &str) -> bool {
        self.has_bucket && (name.starts_with("state") || self.plan.contains("s3://${BUCKET}/out"))
    }

    /// The sorted names below a folder such as `out` or `state`, be that in the bucket or not.
    pub fn list(&self, folder: &str) -> Vec<String> {
        if !self.is_in_bucket(folder) {
            return self.folder.files(folder);
        }
        self.list_objects(folder).into_iter().map(|(name, _)| name).collect()
    }

    /// Each with its tag.
    fn list_objects(&self, folder: &str) -> Vec<(String, String)> {
        let mut objects: Vec<(String, String)> = Vec::new();
        loop {
            let after = objects.last().map_or("", |(name, _)| name).replace('=', "%3D");
            let query = format!("prefix={folder}/&marker={after}");
            let reply = Call::get(format!("{}/{}?{query}", MINIO.endpoint(), self.name)).gives(200);
            let page = reply.text();
            for entry in page.split("<Contents>").skip(1) {
                let text = |tag| entry.split(tag).nth(1).unwrap().trim_end_matches("</").to_owned();
                objects.push((text("Key>"), text("ETag>")));
            }
            if !page.contains("<IsTruncated>true") {
                return objects;
            }
        }
    }

    /// The text of what [`list`](Self::list) names, unless it has gone.
    pub fn read(&self, name: &str) -> Option<String> {
        if !self.is_in_bucket(name) {
            return fs::read_to_string(self.folder.path(name)).ok();
        }
        let reply = Call::get(format!("{}/{}/{name}", MINIO.endpoint(), self.name)).send().ok()?;
        reply.is_success().then(|| reply.text().into_owned())
    }
}
