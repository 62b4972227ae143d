//! HTTP/1.1 and HTTP/2: one blocking call, and the connection that nodes and the load generator use.

mod call;
mod connection;
mod download;
mod endpoint;
mod tls;

pub use call::Call;
pub use connection::{Connection, Protocol, Reply, TooLong};
pub use download::Download;
pub use endpoint::Endpoint;
pub use tls::Trust;

/// A runtime for one thread's calls.
pub fn runtime() -> anyhow::Result<tokio::runtime::Runtime> {
    use anyhow::Context;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the HTTP client")
}
