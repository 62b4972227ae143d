//! A cluster's `state_url`, which is read as a `files` sink's `url` is.

use std::path::PathBuf;
use std::sync::Arc;

use bidtally_connector::Objects;
use bidtally_plan::{ConfigError, Section};

use super::bucket::Bucket;
use super::location::{Keys, Location, absolute};

const KEYS: Keys = Keys { url: "state_url", options: "state", user: "state_url" };

/// Where one cluster saves its state.
pub enum StatePlace {
    /// A folder that every node has mounted.
    Folder(PathBuf),
    /// A prefix in a bucket.
    Bucket {
        /// Its URL and its server, with no secret.
        place: String,
        /// What is under it.
        objects: Arc<dyn Objects>,
    },
}

impl StatePlace {
    /// Reads `state_url` and the table `state`, and goes one step down, to the cluster's `name`. It
    /// touches no file or server.
    pub fn read(section: &mut Section, name: &str) -> Result<Self, ConfigError> {
        section.declare(&[crate::keys::STATE]);
        let mut address = match Location::read_keys(section, KEYS)? {
            Location::Folder(folder) => return Ok(Self::Folder(absolute(&folder).join(name))),
            Location::Bucket(address) => address,
        };
        if !address.options.has_conditional_puts() {
            let message = "a cluster's state needs conditional puts, so they cannot be disabled";
            return Err(section.error(KEYS.options, message));
        }
        address.prefix = address.prefix.join(name);
        let place = Location::Bucket(address.clone()).place();
        Ok(Self::Bucket { place, objects: Arc::new(Bucket::new(address)) })
    }
}
