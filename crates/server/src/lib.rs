//! HTTP ingest and the API.
//!
//! Each listener accepts on a thread of its own. The ingest listener hands each connection to one
//! of the engine's workers, which then does everything for it. The API stays on its thread.

mod access;
mod api;
mod body;
mod budget;
mod connection;
mod head;
mod ingest;
mod listener;
mod openapi;
mod operation;
mod replies;
mod server;
mod signing;
mod switch;
mod tls;

pub use server::{Server, ServerError};
pub use signing::{SignError, Signer};
pub use switch::Held;
pub use tls::{check_certificates, check_peer_ca};
