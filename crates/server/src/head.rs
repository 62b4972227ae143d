//! A request's head, whichever reader parsed it.

use hyper::header::HeaderName;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method};

#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub method: &'a Method,
    /// The URL's host and port, which HTTP/2 sends in place of `Host`.
    pub authority: Option<&'a Authority>,
    pub path: &'a str,
    /// Empty if there is none.
    pub query: &'a str,
    pub headers: Headers<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Headers<'a> {
    Map(&'a HeaderMap),
    List(&'a [httparse::Header<'a>]),
}

impl<'a> From<&'a Parts> for Head<'a> {
    fn from(Parts { method, uri, headers, .. }: &'a Parts) -> Self {
        let query = uri.query().unwrap_or_default();
        Head {
            method,
            authority: uri.authority(),
            path: uri.path(),
            query,
            headers: headers.into(),
        }
    }
}

impl<'a> From<&'a HeaderMap> for Headers<'a> {
    fn from(map: &'a HeaderMap) -> Self {
        Headers::Map(map)
    }
}

impl<'a> Headers<'a> {
    /// The values under a name, in the order sent.
    #[inline(always)]
    pub fn all(self, name: &'static HeaderName) -> impl Iterator<Item = &'a [u8]> {
        let (mut mapped, list) = match self {
            Headers::Map(map) => (Some(map.get_all(name).iter()), &[][..]),
            Headers::List(list) => (None, list),
        };
        let mut listed = list.iter().filter(|it| it.name.eq_ignore_ascii_case(name.as_str()));
        std::iter::from_fn(move || match &mut mapped {
            Some(values) => values.next().map(|value| value.as_bytes()),
            None => listed.next().map(|header| header.value),
        })
    }
}
