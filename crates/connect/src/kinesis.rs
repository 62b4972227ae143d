//! Amazon Kinesis Data Streams, as a source and as a sink.

mod aggregate;
mod client;
mod clock;
mod pace;
mod page;
mod position;
mod read_back;
mod reader;
mod retention;
mod shards;
mod sink;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use sink::sink;
pub(crate) use source::source;
