//! Who may use a route: bearer tokens, or with none, only programs on this machine.

use std::net::IpAddr;

use bidtally_plan::{Scope, Secret, Token};
use hyper::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode, Uri};
use ring::digest::{Digest, SHA256, digest};
use subtle::{ConditionallySelectable, ConstantTimeEq};

use crate::head::Headers;
use crate::reply::Failure;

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
        let offered = digest(&SHA256, offered);
        let mut found = u64::MAX;
        for (index, (known, _)) in (0..).zip(&self.0) {
            found.conditional_assign(&index, known.as_ref().ct_eq(offered.as_ref()));
        }
        let found = self.0.get(found as usize);
        found.map(|(_, token)| token).ok_or_else(|| refuse("the token is not valid"))
    }
}

/// As the config spells it.
pub(crate) fn scope_name(scope: Scope) -> String {
    format!("{scope:?}").to_lowercase()
}

/// Passes only the token that nodes show each other.
pub(crate) fn demand_node(headers: &HeaderMap, token: &Secret) -> Result<(), Failure> {
    let known = digest(&SHA256, token.expose().as_bytes());
    let offered = bearer(headers.into()).filter(|offered| !offered.is_empty());
    if offered.is_some_and(|it| digest(&SHA256, it).as_ref().ct_eq(known.as_ref()).into()) {
        return Ok(());
    }
    let cause = "this route is for the cluster's own nodes, and needs their token";
    Err(Failure::new(StatusCode::UNAUTHORIZED, cause))
}

fn bearer(headers: Headers<'_>) -> Option<&[u8]> {
    static NAME: HeaderName = AUTHORIZATION;
    let (scheme, token) = headers.all(&NAME).next()?.split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

/// Keeps web pages from an API with no token. A page that points its own name at 127.0.0.1 shows
/// in `Host`, and one that simply calls 127.0.0.1 shows in `Origin`.
pub(crate) fn demand_local(uri: &Uri, headers: &HeaderMap) -> Result<(), Failure> {
    let refuse = |what| {
        let cause = format!("an API with no token refuses a foreign {what}; add `[[tokens]]`");
        Err(Failure::new(StatusCode::FORBIDDEN, cause))
    };
    let in_headers = headers.get_all(HOST).iter().map(|host| host.as_bytes());
    let in_uri = uri.authority().map(|authority| authority.as_str().as_bytes());
    let hosts: Vec<&[u8]> = in_headers.chain(in_uri).collect();
    if !hosts.iter().all(|host| is_loopback(host)) {
        return refuse("Host");
    }
    let is_own = |origin: &[u8]| {
        let host = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
        host.is_some_and(|host| hosts.iter().any(|own| own.eq_ignore_ascii_case(host)))
    };
    if !headers.get_all(ORIGIN).iter().all(|origin| is_own(origin.as_bytes())) {
        return refuse("Origin");
    }
    Ok(())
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
            let mut headers = HeaderMap::new();
            headers.insert(HOST, host.parse().unwrap());
            headers.extend(origin.map(|origin| (ORIGIN, origin.parse().unwrap())));
            let outcome = demand_local(&Uri::from_static("/"), &headers);
            assert_eq!(outcome.is_ok(), is_local, "{host} {origin:?}");
        }
        assert!(
            demand_local(&Uri::from_static("http://evil.example/"), &HeaderMap::new()).is_err()
        );
    }
}
