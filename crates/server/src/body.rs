//! Reads a whole body within the limits on size, time and memory.
//!
//! Memory is claimed as bytes arrive. When it runs short, a body goes on only once it has room to
//! finish, and must then keep up. Nothing is read from one that waits, which slows its sender.

use std::time::Duration;

use bidtally_plan::{Server, format_duration};
use bidtally_routes::reply::Failure;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::http::request::Parts;
use hyper::{StatusCode, Version};
use tokio::time::{Instant, sleep, timeout_at};

use crate::budget::Claim;
use crate::connection::Incoming;

const PACE_PERIOD: Duration = Duration::from_millis(500);
/// While others lack memory, a body that holds some must bring this many bytes in each period,
const PACE_BYTES_MIN: usize = 16 << 10;
/// and enough to fill what it holds in this many periods.
const PACE_PERIODS_MAX: usize = 16;
/// Long enough for a body that stalls to be thrown out.
const WAIT_MAX: Duration = Duration::from_secs(2);
/// How many times its size so far a body of unknown length is assumed to have.
const UNDECLARED_FACTOR: usize = 8;
const RETRY_EVERY: Duration = Duration::from_millis(10);
/// The task and bookkeeping behind one HTTP/2 stream, roughly.
const STREAM_BYTES: usize = 2 << 10;
/// What HTTP/2 itself reckons that a header costs beyond its text.
const HEADER_BYTES: usize = 32;

pub(crate) struct BodyReader<'a, 'b> {
    pub body: Incoming,
    pub claim: &'a mut Claim<'b>,
    pub settings: &'a Server,
    /// The route's own limit, which may be below `max_body`.
    pub route_bytes_max: usize,
}

/// Where a body stood at the start of a period.
struct Lap {
    end: Instant,
    bytes: usize,
    /// `None` until the body holds shared memory.
    shortages: Option<usize>,
}

impl BodyReader<'_, '_> {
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
                Ok(None) => return Ok(whole.into()),
                Ok(Some(Err(_))) => {
                    let cause = "the body is cut short, or its framing is broken";
                    return Err(Failure::new(StatusCode::BAD_REQUEST, cause));
                }
                Err(_) => {
                    self.check_pace(&lap, &whole, deadline)?;
                    lap = self.lap(Instant::now(), whole.len());
                    continue;
                }
            };
            let Ok(piece) = frame.into_data() else { continue };
            let length = whole.len() + piece.len();
            self.check_size(length)?;
            if whole.is_empty() && self.body.is_end_stream() {
                reserve(self.claim, length, length).await?;
                return Ok(piece);
            }
            if length > whole.capacity() {
                let guess = || length.saturating_mul(UNDECLARED_FACTOR).min(self.bytes_max());
                let (held, last) = (whole.capacity(), declared.unwrap_or_else(guess).max(length));
                let next = (2 * held).clamp(length, last);
                let more = reserve(self.claim, next - held, last - held).await?;
                whole.reserve_exact(held + more - whole.len());
                // Time spent waiting for memory is not the client's fault.
                lap = self.lap(Instant::now(), whole.len());
            }
            whole.extend_from_slice(&piece);
        }
    }

    fn bytes_max(&self) -> usize {
        self.route_bytes_max.min(self.settings.max_body).min(self.claim.pool().bytes_max())
    }

    fn check_size(&self, length: usize) -> Result<(), Failure> {
        let bytes_max = self.bytes_max();
        if length <= bytes_max {
            return Ok(());
        }
        let limit = if bytes_max == self.settings.max_body {
            "max_body"
        } else if bytes_max == self.route_bytes_max {
            "this route"
        } else {
            "memory_limit"
        };
        Err(too_long(bytes_max, limit))
    }

    fn lap(&self, start: Instant, bytes: usize) -> Lap {
        let shortages = self.claim.holds_shared_memory().then(|| self.claim.pool().shortages());
        Lap { end: start + PACE_PERIOD, bytes, shortages }
    }

    fn check_pace(&self, lap: &Lap, whole: &Vec<u8>, deadline: Instant) -> Result<(), Failure> {
        if Instant::now() >= deadline {
            let limit = format_duration(self.settings.timeouts.body);
            let cause = format!("the body did not arrive within body_timeout ({limit})");
            return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, cause));
        }
        let is_in_the_way = lap.shortages.is_some_and(|seen| seen != self.claim.pool().shortages());
        let bytes_min = PACE_BYTES_MIN.max(whole.capacity() / PACE_PERIODS_MAX);
        if is_in_the_way && whole.len() - lap.bytes < bytes_min {
            let cause = "the server is short of memory, and this body was arriving too slowly";
            return Err(Failure::unavailable(cause));
        }
        Ok(())
    }
}

pub(crate) fn too_long(bytes_max: usize, limit: &str) -> Failure {
    let cause = format!("the body is longer than the {bytes_max} bytes that {limit} allows");
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
}

/// Claims the memory of an HTTP/2 request, less its body. In HTTP/1 the connection's buffer holds
/// it.
pub(crate) async fn reserve_head(claim: &mut Claim<'_>, head: &Parts) -> Result<(), Failure> {
    if head.version != Version::HTTP_2 {
        return Ok(());
    }
    let headers = head.headers.iter();
    let header_bytes =
        headers.map(|(name, value)| HEADER_BYTES + name.as_str().len() + value.len());
    let bytes = STREAM_BYTES + head.uri.query().map_or(0, str::len) + header_bytes.sum::<usize>();
    reserve(claim, bytes, bytes).await.map(drop)
}

/// Waits a bounded time for [`Claim::try_grow`].
async fn reserve(claim: &mut Claim<'_>, step: usize, rest: usize) -> Result<usize, Failure> {
    let mut deadline = None;
    loop {
        if let Some(taken) = claim.try_grow(step, rest) {
            return Ok(taken);
        }
        let now = Instant::now();
        if now >= *deadline.get_or_insert(now + WAIT_MAX) {
            let cause = "the server is overloaded: bodies in flight fill their share of memory";
            return Err(Failure::unavailable(cause));
        }
        sleep(RETRY_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::budget::Pool;

    #[tokio::test]
    async fn a_request_waits_for_memory_and_then_gets_503() {
        let (pool, prepaid) = (Pool::new(100), Cell::new(0));
        let (mut first, mut second) = (Claim::new(&prepaid, &pool), Claim::new(&prepaid, &pool));
        assert!(first.try_grow(100, 100).is_some());
        let (waited, ()) =
            tokio::join!(biased; reserve(&mut second, 60, 60), async { drop(first) });
        assert!(waited.is_ok() && pool.shortages() > 0);

        let refused = hyper::Response::from(reserve(&mut second, 60, 60).await.unwrap_err());
        assert_eq!(refused.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!((refused.headers()["retry-after"].as_bytes(), pool.used()), (&b"1"[..], 60));
    }
}
