//! Inflates large bodies on another thread, so that a worker's other requests need not wait.

use std::cell::Cell;
use std::sync::Arc;

use bidtally_decode::{BodyError, Compression, Inflater};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::Refusal;
use crate::counter::SMALL_BODY_BYTES_MAX;

/// About what JSON logs shrink by.
const USUAL_RATIO: usize = 8;

/// One worker's way to the room that all workers share for the text of large bodies.
pub(super) struct LargeBodies {
    /// A permit for each byte of `max_inflated`.
    room: Arc<Semaphore>,
    bytes_max: usize,
    /// How many times the last large body grew.
    ratio: Cell<usize>,
}

/// A large body's text. Its room is free again once it is dropped.
pub(super) struct Inflated {
    pub text: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl LargeBodies {
    pub fn new(room: Arc<Semaphore>, bytes_max: usize) -> Self {
        Self { room, bytes_max, ratio: Cell::new(USUAL_RATIO) }
    }

    /// Whether it is not worth trying to inflate a body on the worker's thread.
    pub fn seems_large(&self, body: &[u8], compression: Compression) -> bool {
        self.expected_bytes(body, compression).min(self.bytes_max) > SMALL_BODY_BYTES_MAX
    }

    fn expected_bytes(&self, body: &[u8], compression: Compression) -> usize {
        let ratio = if compression == Compression::None { 1 } else { self.ratio.get() };
        body.len().saturating_mul(ratio)
    }

    /// A body that seems large takes only part of the room, so that several can be inflated at
    /// once. If it outgrows that, it starts again with all of the room.
    pub async fn inflate(
        &self,
        body: &[u8],
        compression: Compression,
    ) -> Result<Inflated, Refusal> {
        let mut bytes = match self.seems_large(body, compression) {
            true => self.expected_bytes(body, compression).saturating_mul(2).min(self.bytes_max),
            false => self.bytes_max,
        };
        let inflated = loop {
            match self.inflate_within(bytes, body, compression).await {
                Err(Refusal::Body(BodyError::TooLarge { .. })) if bytes < self.bytes_max => {
                    bytes = self.bytes_max;
                }
                inflated => break inflated?,
            }
        };
        if compression != Compression::None {
            self.ratio.set(inflated.text.len().div_ceil(body.len().max(1)));
        }
        Ok(inflated)
    }

    async fn inflate_within(
        &self,
        bytes: usize,
        body: &[u8],
        compression: Compression,
    ) -> Result<Inflated, Refusal> {
        let room = self.room.clone().acquire_many_owned(bytes as u32).await;
        let (mut room, body) = (room.map_err(|_| Refusal::Stopping)?, body.to_vec());
        // The room goes with the job, which runs on even if the sender hangs up.
        let job = spawn_blocking(move || {
            let text = Inflater::inflate_once(compression, body, bytes)?;
            drop(room.split(bytes - text.len()));
            Ok(Inflated { text, _room: room })
        });
        job.await.map_err(|_| Refusal::Stopping)?
    }
}
