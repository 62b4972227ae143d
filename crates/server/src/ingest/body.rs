//! Reads a whole body within the limits on size, time and memory.
//!
//! Memory is claimed as bytes arrive, never for a length that is only declared. While a request
//! waits for memory nothing more is read from it, which is what slows its sender.

use std::time::Duration;

use bidtally_plan::{Server, format_duration};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, sleep, timeout_at};

use crate::budget::Claim;
use crate::reply::Failure;

/// While others lack memory, a body that holds some must bring this many bytes in each period.
const PACE_BYTES_MIN: usize = 16 << 10;
const PACE_PERIOD: Duration = Duration::from_millis(500);
/// Long enough for a body that stalls to be thrown out.
const FIRST_WAIT_MAX: Duration = Duration::from_secs(2);
/// Short, because bodies that hold memory and wait for more may be waiting for each other.
const LATER_WAIT_MAX: Duration = Duration::from_millis(100);
const RETRY_EVERY: Duration = Duration::from_millis(10);

pub(super) struct Reader<'a, 'b> {
    pub body: Incoming,
    pub is_http2: bool,
    pub claim: &'a mut Claim<'b>,
    pub settings: &'a Server,
}

/// Where a body stood at the start of a period.
struct Lap {
    end: Instant,
    bytes: usize,
    /// `None` until the body holds shared memory.
    shortages: Option<usize>,
}

impl Reader<'_, '_> {
    pub async fn read(mut self) -> Result<Bytes, Failure> {
        let declared = self.body.size_hint().exact().map(|length| length as usize);
        self.check_size(declared.unwrap_or(0))?;
        let start = Instant::now();
        let deadline = start + self.settings.timeouts.body;
        let mut lap = self.lap(start, 0);
        let mut whole = Vec::new();
        loop {
            // The timer is registered only if the frame is not there yet.
            let frame = match timeout_at(lap.end.min(deadline), self.body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                // An HTTP/2 stream that its client resets can end with no error.
                Ok(None) if !self.is_http2 || self.body.is_end_stream() => return Ok(whole.into()),
                Ok(_) => {
                    let cause = "the body is cut short, or its framing is broken";
                    return Err(Failure::new(StatusCode::BAD_REQUEST, cause));
                }
                Err(_) => {
                    self.check_pace(&lap, whole.len(), deadline)?;
                    lap = self.lap(Instant::now(), whole.len());
                    continue;
                }
            };
            let Ok(piece) = frame.into_data() else { continue };
            let length = whole.len() + piece.len();
            self.check_size(length)?;
            if whole.is_empty() && self.body.is_end_stream() {
                reserve(self.claim, length).await?;
                return Ok(piece);
            }
            if length > whole.capacity() {
                let doubled = (2 * whole.capacity()).min(declared.unwrap_or(self.bytes_max()));
                let capacity = doubled.max(length);
                reserve(self.claim, capacity - whole.capacity()).await?;
                whole.reserve_exact(capacity - whole.len());
                // Time spent waiting for memory is not the client's fault.
                lap = self.lap(Instant::now(), whole.len());
            }
            whole.extend_from_slice(&piece);
        }
    }

    fn bytes_max(&self) -> usize {
        self.settings.max_body.min(self.claim.pool().bytes_max())
    }

    fn check_size(&self, length: usize) -> Result<(), Failure> {
        let bytes_max = self.bytes_max();
        if length <= bytes_max {
            return Ok(());
        }
        let limit = if bytes_max == self.settings.max_body { "max_body" } else { "memory_limit" };
        let cause = format!("the body is longer than the {bytes_max} bytes that {limit} allows");
        Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, cause))
    }

    fn lap(&self, start: Instant, bytes: usize) -> Lap {
        let shortages = self.claim.holds_shared_memory().then(|| self.claim.pool().shortages());
        Lap { end: start + PACE_PERIOD, bytes, shortages }
    }

    fn check_pace(&self, lap: &Lap, bytes: usize, deadline: Instant) -> Result<(), Failure> {
        if Instant::now() >= deadline {
            let limit = format_duration(self.settings.timeouts.body);
            let cause = format!("the body did not arrive within body_timeout ({limit})");
            return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, cause));
        }
        let is_in_the_way = lap.shortages.is_some_and(|seen| seen != self.claim.pool().shortages());
        if is_in_the_way && bytes - lap.bytes < PACE_BYTES_MIN {
            let cause = "the server is short of memory, and this body was arriving too slowly";
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        Ok(())
    }
}

/// Waits a bounded time for memory.
pub(super) async fn reserve(claim: &mut Claim<'_>, bytes: usize) -> Result<(), Failure> {
    let wait_max = if claim.holds_shared_memory() { LATER_WAIT_MAX } else { FIRST_WAIT_MAX };
    let mut deadline = None;
    while !claim.try_grow(bytes) {
        let now = Instant::now();
        if now >= *deadline.get_or_insert(now + wait_max) {
            let cause = "the server is overloaded: bodies in flight fill their share of memory";
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        sleep(RETRY_EVERY).await;
    }
    Ok(())
}
