//! `POST /v1/backup`: streams a copy of the data folder. The caller writes it, so it names no path.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bidtally_routes::reply::{self, Failure};
use bidtally_state::{Backup, BackupError};
use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::budget::BUFFER_BYTES;
use crate::connection::LongReply;
use crate::server::Running;

/// Enough that the disk is read while the socket is written.
const PIECES_AHEAD_MAX: usize = 8;

/// A caller that takes nothing for `stall_max` is given up.
pub(super) async fn answer(
    running: &Running,
    stall_max: Duration,
) -> Result<Response<Body>, Failure> {
    let backup = running.engine.backup().await.map_err(|error| match error {
        BackupError::Failed(_) => Failure::unavailable(error.to_string()),
        _ => Failure::new(StatusCode::CONFLICT, error.to_string()),
    })?;
    let (pieces, mut unsent) = mpsc::channel(PIECES_AHEAD_MAX);
    tokio::spawn(feed(backup, pieces, stall_max));
    let body = futures_util::stream::poll_fn(move |context| {
        unsent.poll_recv(context).map(|piece| piece.map(Ok::<Bytes, Infallible>))
    });
    let mut response = reply::bytes(StatusCode::OK, Bytes::new()).map(|_| Body::from_stream(body));
    let binary = HeaderValue::from_static("application/octet-stream");
    response.headers_mut().insert(CONTENT_TYPE, binary);
    response.extensions_mut().insert(LongReply);
    Ok(response)
}

/// All that touches the disk is on another thread, since bidders share this one.
async fn feed(mut backup: Backup, pieces: mpsc::Sender<Bytes>, stall_max: Duration) {
    loop {
        let read = spawn_blocking(move || backup.next_chunk().map(|chunk| (backup, chunk)));
        let Ok(Some((rest, chunk))) = read.await else { return };
        backup = rest;
        let mut chunk = Bytes::from(chunk);
        while !chunk.is_empty() {
            let piece = chunk.split_to(chunk.len().min(BUFFER_BYTES));
            if pieces.send_timeout(piece, stall_max).await.is_err() {
                let _ = spawn_blocking(move || drop(backup)).await;
                return tracing::warn!("a backup has failed: its caller left, or stopped reading");
            }
        }
    }
}
