//! Where a cluster saves its state: a prefix in a bucket, or a shared folder.
//!
//! ```text
//! STATE_URL/NAME/cluster.json   its id, its number of partitions and its token; written once
//! STATE_URL/NAME/moved          says that the lone node which founded it has brought its books
//! STATE_URL/NAME/topics         says that its topics have been made
//! STATE_URL/NAME/rosters/       every version of the list of edges that take idempotency keys
//! STATE_URL/NAME/sending/       the last shuffle batch of each edge that reads pulled sources
//! STATE_URL/NAME/sinks/         which destination each sink is
//! STATE_URL/NAME/totals-003/    a partition's claims, its latest state, and that state's files
//! STATE_URL/NAME/probes/        trial writes, each removed at once
//! ```
//!
//! Every call that reaches the store blocks, and must not be made on a thread of tokio's.

mod folder;
mod identity;
mod probe;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use bidtally_connect::files::StatePlace;
use bidtally_connector::Objects;
use bidtally_plan::{ConfigError, Section};

use folder::SharedFolder;
pub use identity::Identity;

/// One cluster's place in the store. Clones share a client.
#[derive(Clone)]
pub struct State {
    objects: Arc<dyn Objects>,
    place: String,
}

impl State {
    /// Reads `state_url` and `[cluster.state]`. It touches no file or server.
    pub fn read(settings: &mut Section, name: &str) -> Result<Self, ConfigError> {
        Ok(match StatePlace::read(settings, name)? {
            StatePlace::Bucket { place, objects } => Self { objects, place },
            StatePlace::Folder(root) => {
                let place = root.display().to_string();
                Self { objects: Arc::new(SharedFolder::new(root)), place }
            }
        })
    }

    /// What is under `STATE_URL/NAME`.
    pub fn objects(&self) -> Arc<dyn Objects> {
        self.objects.clone()
    }

    /// That folder or URL, with no secret.
    pub fn place(&self) -> &str {
        &self.place
    }
}

/// So many bytes that nobody can guess, in hex.
fn random_hex(count: usize) -> Result<String, String> {
    let mut bytes = vec![0; count];
    let read = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes));
    read.map_err(|error| format!("cannot read /dev/urandom: {error}"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
