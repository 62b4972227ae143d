//! A node's dealings with Kafka: one producer, one reader, and on a merger one group member.
//!
//! | Thread | Does |
//! |---|---|
//! | `join` | verifies the topics and the saved state, starts the rest, and then watches the topics |
//! | `control` | reads the control topic |
//! | `announce` | writes this node's record to it |
//! | `group` | starts and ends partitions as the group says, and renews their leases |
//! | `proof`, one per sink | checks that a merger's sink is the cluster's |
//! | `survey` | asks where its partitions end |
//! | `commit` | commits offsets, which also proves that the node is still a member |

mod announce;
mod control;
mod fingerprint;
mod group;
mod identity;
mod join;
mod meanings;
mod member;
mod moving;
mod node;
mod problems;
mod producer;
mod reader;
mod settings;
mod sinks;
mod topics;

use std::thread;

use bidtally_connect::kafka::rdkafka::error::KafkaError;
pub use node::Node;
pub use settings::Settings;

/// Held with each client, and hung up once all are gone. A process should not exit before that,
/// since OpenSSL then frees what their threads use.
type Alive = std::sync::mpsc::Sender<()>;

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let spawned = thread::Builder::new().name(name.into()).spawn(run);
    spawned.map(drop).map_err(|error| format!("cannot start a thread: {error}"))
}

/// An error's cause, without the client's name for the call that failed.
fn cause(error: &KafkaError) -> String {
    match error {
        KafkaError::AdminOp(code) => code.to_string(),
        error => error.rdkafka_error_code().map_or(error.to_string(), |code| code.to_string()),
    }
}
