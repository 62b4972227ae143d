//! A reply whose body is read as it comes, so that its size does not matter.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::runtime::Runtime;

use super::Connection;

/// The body of a successful reply. Reading blocks, and dropping it closes the connection.
pub struct Download {
    pub(super) body: Incoming,
    pub(super) unread: Bytes,
    pub(super) silence_max: Duration,
    pub(super) _connection: Connection,
    pub(super) runtime: Runtime,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { body, unread, silence_max, runtime, .. } = self;
        while unread.is_empty() {
            let next = async { tokio::time::timeout(*silence_max, body.frame()).await };
            let silent = |_| io::Error::other(format!("nothing came for {silence_max:?}"));
            let Some(frame) = runtime.block_on(next).map_err(silent)? else { return Ok(0) };
            let broken = |error| io::Error::other(format!("the connection broke ({error})"));
            *unread = frame.map_err(broken)?.into_data().unwrap_or_default();
        }
        let len = unread.len().min(buffer.len());
        buffer[..len].copy_from_slice(&unread.split_to(len));
        Ok(len)
    }
}
