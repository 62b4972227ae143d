//! Who may use a route: bearer tokens, or with none, only programs on this machine.

use std::net::IpAddr;

use bidtally_plan::{Scope, Token};
use bidtally_routes::reply::Failure;
use hyper::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN, USER_AGENT};
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode};
use ring::digest::{Digest, SHA256, digest};
use subtle::{ConditionallySelectable, ConstantTimeEq};

use crate::head::{Head, Headers};

static HOST_NAME: HeaderName = HOST;
static ORIGIN_NAME: HeaderName = ORIGIN;
static AGENT: HeaderName = USER_AGENT;
static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
static FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

/// Digests are compared, so that the time taken shows neither a token's bytes nor its length.
pub(crate) struct Tokens(Vec<(Digest, Token)>);

impl Tokens {
    pub fn new(tokens: &[Token]) -> Tokens {
        let hash = |token: &Token| digest(&SHA256, token.token.expose().as_bytes());
        Tokens(tokens.iter().map(|token| (hash(token), token.clone())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Passes a request whose token has the scope, and any request if there are no tokens.
    pub fn demand<'a>(&self, headers: impl Into<Headers<'a>>, scope: Scope) -> Result<(), Failure> {
        if self.is_empty() || self.identify(headers)?.allows(scope) {
            return Ok(());
        }
        let name = scope_name(scope);
        Err(Failure::new(StatusCode::FORBIDDEN, format!("this token lacks the `{name}` scope")))
    }

    /// The request's token, whatever its scopes.
    pub fn identify<'a>(&self, headers: impl Into<Headers<'a>>) -> Result<&Token, Failure> {
        let refuse = |cause| Failure::new(StatusCode::UNAUTHORIZED, cause);
        let offered = bearer(headers.into()).ok_or_else(|| {
            refuse("this route needs a token: send `Authorization: Bearer TOKEN`")
        })?;
        self.find(offered).ok_or_else(|| refuse("the token is not valid"))
    }

    /// Whether some text is one of the tokens.
    pub fn contains(&self, text: &str) -> bool {
        !self.is_empty() && self.find(text.as_bytes()).is_some()
    }

    fn find(&self, offered: &[u8]) -> Option<&Token> {
        let offered = digest(&SHA256, offered);
        let mut found = u64::MAX;
        for (index, (known, _)) in (0..).zip(&self.0) {
            found.conditional_assign(&index, known.as_ref().ct_eq(offered.as_ref()));
        }
        self.0.get(found as usize).map(|(_, token)| token)
    }
}

/// As the config spells it.
pub(crate) fn scope_name(scope: Scope) -> String {
    format!("{scope:?}").to_lowercase()
}

fn bearer(headers: Headers<'_>) -> Option<&[u8]> {
    static NAME: HeaderName = AUTHORIZATION;
    bidtally_routes::input::bearer(headers.all(&NAME).next()?)
}

/// Keeps web pages from an API with no token. A page that points its own name at 127.0.0.1 shows
/// in `Host`, and one that simply calls 127.0.0.1 shows in `Origin` or `Sec-Fetch-Site`.
pub(crate) fn demand_local(head: Head<'_>) -> Result<(), Failure> {
    // A link to the console may be on any site, and no `GET` of the API changes anything.
    let is_link =
        || head.method == Method::GET && head.headers.all(&FETCH_MODE).any(|it| it == b"navigate");
    let foreign = if !hosts(head).all(is_loopback) {
        "Host"
    } else if has_foreign_origin(head) {
        "Origin"
    } else if has_foreign_site(head) && !is_link() {
        "Sec-Fetch-Site"
    } else {
        return Ok(());
    };
    let cause = format!("an API with no token refuses a foreign {foreign}; add `[[tokens]]`");
    Err(Failure::new(StatusCode::FORBIDDEN, cause))
}

/// Keeps web pages from a stream that is not public, on a server with no token.
///
/// A browser sends no `Sec-Fetch-Site` over plain HTTP to a name other than `localhost`, although
/// that name may lead to 127.0.0.1. Other senders may use any name, as through a proxy.
#[inline]
pub(crate) fn demand_no_page(head: Head<'_>) -> Result<(), Failure> {
    let has = |name| head.headers.all(name).next().is_some();
    let is_browser = || head.headers.all(&AGENT).any(|agent| agent.starts_with(b"Mozilla/"));
    if !(has(&ORIGIN_NAME) || has(&FETCH_SITE) || is_browser()) {
        return Ok(());
    }
    let foreign = if has_foreign_origin(head) {
        "Origin"
    } else if has_foreign_site(head) {
        "Sec-Fetch-Site"
    } else if !has(&FETCH_SITE) && !hosts(head).all(is_loopback) {
        "Host from a browser"
    } else {
        return Ok(());
    };
    let cause = format!(
        "a stream that is not public refuses a foreign {foreign}; to take records from web \
         pages, give it `public = true`"
    );
    Err(Failure::new(StatusCode::FORBIDDEN, cause))
}

fn hosts(head: Head<'_>) -> impl Iterator<Item = &[u8]> {
    head.headers.all(&HOST_NAME).chain(head.authority.map(|it| it.as_str().as_bytes()))
}

fn has_foreign_origin(head: Head<'_>) -> bool {
    !head.headers.all(&ORIGIN_NAME).all(|origin| {
        let host = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
        host.is_some_and(|host| hosts(head).any(|own| own.eq_ignore_ascii_case(host)))
    })
}

/// `none` stands for an address that the user typed. `same-site` takes in every other port.
fn has_foreign_site(head: Head<'_>) -> bool {
    head.headers.all(&FETCH_SITE).any(|site| !matches!(site, b"same-origin" | b"none"))
}

fn is_loopback(host: &[u8]) -> bool {
    let Ok(authority) = Authority::try_from(host) else { return false };
    let name = authority.host();
    let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = name.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback());
    is_local && !host.contains(&b'@')
}

#[cfg(test)]
mod tests {
    use hyper::Request;
    use hyper::http::request::Builder;

    use super::*;

    #[test]
    fn only_loopback_hosts_and_their_own_pages_are_local() {
        for (host, origin, is_local) in [
            ("127.0.0.1:8081", None, true),
            ("LocalHost", None, true),
            ("[::1]:8081", Some("http://[::1]:8081"), true),
            ("localhost:8081", Some("https://localhost:8081"), true),
            ("evil.example:8081", None, false),
            ("evil.example", Some("http://evil.example"), false),
            ("127.0.0.1.evil.example", None, false),
            ("localhost.evil.example", None, false),
            ("evil.example@localhost", None, false),
            ("", None, false),
            ("localhost:8081", Some("http://localhost:3000"), false),
            ("localhost:8081", Some("http://localhost:8081.evil.example"), false),
            ("localhost:8081", Some("null"), false),
        ] {
            let mut request = Request::get("/").header(HOST, host);
            if let Some(origin) = origin {
                request = request.header(ORIGIN, origin);
            }
            assert_eq!(passes(request), is_local, "{host} {origin:?}");
        }
        assert!(!passes(Request::get("http://evil.example/")));
    }

    fn passes(request: Builder) -> bool {
        demand_local((&request.body(()).unwrap().into_parts().0).into()).is_ok()
    }
}
