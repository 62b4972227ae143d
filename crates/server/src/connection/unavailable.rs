//! The answer of a connection that cannot be served.

use bidtally_routes::reply::{self, Failure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::Response;
use hyper::http::request::Parts;

use super::{Incoming, Peer, Routes};
use crate::head::Head;

/// Why a connection takes no more work.
#[derive(Clone, Copy)]
pub(crate) enum Unavailable {
    Recovering,
    Stopping,
    Full,
    TimedOut,
}

impl Unavailable {
    /// 503, but `/healthz` still says that the process is alive.
    pub fn reply(self, head: Head) -> Response<Bytes> {
        if head.path == "/healthz" {
            return reply::healthy(head.method);
        }
        let cause = match self {
            Self::Recovering => "the server is starting, and has not yet recovered its data",
            Self::Stopping => "the server is stopping",
            Self::Full => {
                "the server has all the connections that max_connections and \
                           memory_limit allow"
            }
            Self::TimedOut => "this connection timed out; open another",
        };
        Failure::unavailable(cause).into()
    }
}

/// Answers once and closes, so that the client's next try can get a real slot.
impl Routes for Unavailable {
    type Body = Full<Bytes>;

    async fn answer(&self, head: &Parts, _: Incoming, peer: &Peer) -> Response<Full<Bytes>> {
        peer.close(*self);
        self.reply(head.into()).map(Full::new)
    }
}
