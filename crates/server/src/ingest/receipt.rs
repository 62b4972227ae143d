//! The reply to a request that the engine has judged.

use bidtally_cluster::keyed::Relayed;
use bidtally_engine::Receipt;
use bidtally_routes::receipt::counts_of;
use bidtally_routes::reply::{JSON, NO_STORE};
use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{HeaderMap, Response, StatusCode};

/// One transparent dot.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff!\xf9\x04\x01\0\0\0\0\
                     ,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

/// How a route says yes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Counts,
    Empty,
    Pixel,
}

/// What became of a request, at whichever edge it was judged.
pub(super) enum Taken {
    Here(Receipt),
    Elsewhere(Relayed),
}

impl Taken {
    fn is_repeated(&self) -> bool {
        match self {
            Self::Here(receipt) => receipt.repeated,
            Self::Elsewhere(relayed) => relayed.is_repeated,
        }
    }

    fn is_all_rejected(&self) -> bool {
        match self {
            Self::Here(receipt) => receipt.all_rejected(),
            Self::Elsewhere(relayed) => relayed.is_all_rejected,
        }
    }

    fn counts(&self) -> Bytes {
        match self {
            Self::Here(receipt) => counts_of(receipt),
            Self::Elsewhere(relayed) => relayed.counts.clone(),
        }
    }
}

impl Form {
    /// It takes a used header map, to save allocating another.
    pub(super) fn reply(self, taken: Option<&Taken>, mut headers: HeaderMap) -> Response<Bytes> {
        headers.clear();
        if self != Form::Counts {
            headers.insert(CACHE_CONTROL, NO_STORE);
        }
        if let Some(Taken::Elsewhere(relayed)) = taken {
            headers.insert(HeaderName::from_static("bidtally-key-owner"), relayed.owner.clone());
        }
        if taken.is_some_and(Taken::is_repeated) {
            let name = HeaderName::from_static("idempotent-replayed");
            headers.insert(name, HeaderValue::from_static("true"));
        }
        let (status, body) = match taken {
            Some(taken) if taken.is_all_rejected() => {
                headers.insert(CONTENT_TYPE, JSON);
                headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                (StatusCode::BAD_REQUEST, taken.counts())
            }
            Some(taken) if self == Form::Counts => {
                headers.insert(CONTENT_TYPE, JSON);
                (StatusCode::OK, taken.counts())
            }
            _ if self == Form::Pixel => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("image/gif"));
                (StatusCode::OK, Bytes::from_static(GIF))
            }
            _ => (StatusCode::NO_CONTENT, Bytes::new()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }
}
