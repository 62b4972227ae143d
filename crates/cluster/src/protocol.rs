//! What nodes send each other through Kafka, and the traits that stand for Kafka.

mod links;
pub mod message;
mod partition;

pub use links::{Feed, FeedError, Post, Posted, SendLog};
pub use message::farewell;
pub use partition::{Partition, Topic};
