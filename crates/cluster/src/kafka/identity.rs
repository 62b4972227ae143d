//! `node.json` in the data folder: this node's name, and the cluster that it has joined.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use bidtally_plan::ClusterConfig;
use bidtally_store::{Disk, RealDisk, random_seed};
use serde::{Deserialize, Serialize};

use crate::StartError::{self, Failed, Mismatch};

const FILE: &str = "node.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub(super) version: u32,
    /// The name that it last ran under.
    pub node: String,
    /// Tells this data folder from another that is given the same name.
    pub folder: String,
    pub cluster: Option<Joined>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Joined {
    pub name: String,
    pub id: String,
    pub partitions: u32,
}

impl Identity {
    /// Reads or makes it. The caller holds the folder's lock.
    pub fn open(data_dir: &Path, cluster: &ClusterConfig) -> Result<Self, StartError> {
        let stored = Self::read(data_dir)?;
        let mut identity = stored.clone().unwrap_or_else(|| Self {
            version: VERSION,
            node: make_name(),
            folder: unique_id(),
            cluster: None,
        });
        identity.check(data_dir, cluster)?;
        if let Some(name) = cluster.node.as_ref().filter(|name| **name != identity.node) {
            if identity.cluster.is_some() {
                let old = &identity.node;
                tracing::warn!(
                    "this node was named `{old}`, which stays listed until it is drained"
                );
            }
            identity.node = name.clone();
        }
        if stored.as_ref() != Some(&identity) {
            identity.write(data_dir)?;
        }
        Ok(identity)
    }

    pub fn read(data_dir: &Path) -> Result<Option<Self>, StartError> {
        let path = data_dir.join(FILE);
        let unusable = |cause: String| Failed(format!("cannot read {}: {cause}", path.display()));
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| unusable(error.to_string()))?,
        };
        match serde_json::from_slice::<Self>(&bytes).map_err(|error| unusable(error.to_string()))? {
            Self { version: VERSION, node, .. } if !ClusterConfig::is_name(&node) => {
                Err(unusable("it holds no valid name".into()))
            }
            identity @ Self { version: VERSION, .. } => Ok(Some(identity)),
            _ => Err(unusable("a later release wrote it".into())),
        }
    }

    /// Checks the config against the cluster that this folder has joined. It asks no server.
    pub fn check(&self, data_dir: &Path, cluster: &ClusterConfig) -> Result<(), StartError> {
        match &self.cluster {
            Some(joined) if joined.name != cluster.name => Err(Mismatch(format!(
                "the data folder {} belongs to the cluster `{}`, not `{}`; correct `name`, or \
                 give this node another `data_dir`",
                data_dir.display(),
                joined.name,
                cluster.name
            ))),
            Some(joined) => check_partitions(cluster, joined.partitions),
            None => Ok(()),
        }
    }

    pub fn write(&self, data_dir: &Path) -> Result<(), String> {
        let (path, draft) = (data_dir.join(FILE), data_dir.join("node.json.new"));
        let write = || -> io::Result<()> {
            fs::write(&draft, serde_json::to_vec(self)?)?;
            fs::File::open(&draft)?.sync_all()?;
            fs::rename(&draft, &path)?;
            RealDisk.sync_folder(data_dir)
        };
        write().map_err(|error| format!("cannot write {}: {error}", path.display()))
    }
}

pub fn check_partitions(cluster: &ClusterConfig, made_with: u32) -> Result<(), StartError> {
    if cluster.partitions == made_with {
        return Ok(());
    }
    Err(Mismatch(format!(
        "the cluster `{}` was made with {made_with} partitions, and `partitions` is {}; the number \
         cannot change, so set `partitions = {made_with}`",
        cluster.name, cluster.partitions
    )))
}

pub fn unique_id() -> String {
    format!("{:016x}", random_seed())
}

/// `None` if the host has no name that could mean anything to another.
pub fn host_name() -> Option<String> {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().to_owned();
    (ClusterConfig::is_name(&name) && !name.starts_with("localhost")).then_some(name)
}

fn make_name() -> String {
    let host = host_name().unwrap_or_else(|| "node".into());
    format!("{}-{}", host.split('.').next().unwrap_or_default(), &unique_id()[..6])
}

#[cfg(test)]
mod tests {
    use bidtally_plan::Config;

    use super::*;

    const STORED: &str = r#"{"version":1,"node":"a","folder":"f1","cluster":{"name":"prod","id":"c1","partitions":4}}"#;

    fn open(folder: &Path, keys: &str) -> Result<Identity, StartError> {
        let text = format!("[streams.a.fields]\nb = 'uint'\n[cluster]\n{keys}");
        let config = Config::parse(&text, "a.toml".as_ref(), &|_| None).unwrap();
        Identity::open(folder, &config.cluster.unwrap())
    }

    #[test]
    fn a_name_is_made_once() {
        let folder = tempfile::tempdir().unwrap();
        let first = open(folder.path(), "").unwrap();
        assert!(ClusterConfig::is_name(&first.node));
        assert_eq!(open(folder.path(), "").unwrap(), first);
        assert_eq!(open(folder.path(), "node = 'b'").unwrap().node, "b");
    }

    #[test]
    fn the_stored_form_is_fixed_and_ties_the_folder_to_its_cluster() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), STORED).unwrap();
        let identity = open(folder.path(), "name = 'prod'\npartitions = 4").unwrap();
        assert_eq!(serde_json::to_string(&identity).unwrap(), STORED);
        let refusal = |keys| open(folder.path(), keys).unwrap_err().to_string();
        assert!(refusal("name = 'test'").contains("belongs to the cluster `prod`"));
        assert!(refusal("name = 'prod'").contains("set `partitions = 4`"));
    }
}
