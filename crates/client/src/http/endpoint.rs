//! A checked URL, and the requests that are addressed to it.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{HOST, HeaderValue};
use hyper::{HeaderMap, Method, Request, Uri, Version};

use super::Protocol;
use super::tls::{Tls, Trust};

/// Where requests go, and the headers that each of them has.
pub struct Endpoint {
    pub(super) protocol: Protocol,
    pub(super) host_and_port: (String, u16),
    /// Empty if the host is to be looked up for each connection.
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) tls: Option<Tls>,
    url: Uri,
    /// What the request line names: the path alone in HTTP/1.1, the whole URL in HTTP/2.
    target: Uri,
    host: HeaderValue,
}

impl Endpoint {
    /// Checks `url` and looks up its host. A URL with no path gets `default_path`.
    pub fn resolve(url: &str, default_path: &str, protocol: Protocol) -> Result<Endpoint> {
        let mut endpoint =
            Endpoint::parse(url, default_path, protocol, &Trust::system("SSL_CERT_FILE"))?;
        let found = endpoint.host_and_port.to_socket_addrs();
        let found =
            found.with_context(|| format!("cannot find the host {}", endpoint.host_and_port.0))?;
        endpoint.addresses = found.collect();
        Ok(endpoint)
    }

    /// An HTTP/1.1 server whose address may change, so that each connection looks it up.
    pub fn unresolved(url: &str, trust: &Trust) -> Result<Endpoint> {
        Endpoint::parse(url, "/", Protocol::Http1, trust)
    }

    fn parse(url: &str, default_path: &str, protocol: Protocol, trust: &Trust) -> Result<Endpoint> {
        // No message repeats the URL before it is known to hold no password.
        let given: Uri = url.parse().context("the URL is not like http://HOST:PORT/PATH")?;
        let (scheme, authority) = match (given.scheme_str(), given.authority()) {
            (Some(scheme @ ("http" | "https")), Some(authority)) => (scheme, authority.as_str()),
            _ => bail!("the URL must start with http:// or https://"),
        };
        let is_secure = scheme == "https";
        ensure!(!authority.contains('@'), "the URL may not hold a user or password: use a token");
        let host = given.host().filter(|host| !host.is_empty()).context("the URL has no host")?;
        let port = match given.port_u16() {
            Some(port) => port,
            None if authority == host && is_secure => 443,
            None if authority == host => 80,
            None => bail!("the port of {authority} is not a number up to 65535"),
        };
        let host = host.trim_matches(['[', ']']);
        let tls = is_secure.then(|| Tls::new(host, protocol, trust)).transpose()?;
        let (host_and_port, addresses) = ((host.to_owned(), port), Vec::new());

        let path = if given.path() == "/" { default_path } else { given.path() };
        let path = given.query().map_or(path.to_owned(), |query| format!("{path}?{query}"));
        let url: Uri = format!("{scheme}://{authority}{path}").parse()?;
        let target = match protocol {
            Protocol::Http1 => path.parse()?,
            Protocol::Http2 => url.clone(),
        };
        let host = authority.parse()?;
        Ok(Endpoint { protocol, host_and_port, addresses, tls, url, target, host })
    }

    /// The value of `Host` in its requests.
    pub fn host_header(&self) -> HeaderValue {
        self.host.clone()
    }

    /// A request for this endpoint.
    pub fn request(
        &self,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(body));
        match self.protocol {
            Protocol::Http1 => {
                headers.entry(HOST).or_insert_with(|| self.host.clone());
            }
            Protocol::Http2 => *request.version_mut() = Version::HTTP_2,
        }
        *request.method_mut() = method;
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = headers;
        request
    }
}

/// Leaves out the query, which may hold a signature.
impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        let scheme = self.url.scheme_str().unwrap_or_default();
        write!(formatter, "{scheme}://{authority}{}", self.url.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(url: &str) -> Result<Endpoint> {
        Endpoint::resolve(url, "/default", Protocol::Http1)
    }

    #[test]
    fn a_bare_origin_gets_the_default_path() {
        for (url, target, address) in [
            ("http://127.0.0.1:81", "/default", "127.0.0.1:81"),
            ("http://127.0.0.1/", "/default", "127.0.0.1:80"),
            ("http://[::1]:81/a/b?c=1", "/a/b?c=1", "[::1]:81"),
        ] {
            let endpoint = resolve(url).unwrap();
            assert_eq!(endpoint.target, target);
            assert_eq!(endpoint.addresses, [address.parse().unwrap()]);
        }
    }

    #[test]
    fn bad_urls_are_refused_without_showing_a_password() {
        for (url, message) in [
            ("127.0.0.1:8080", "must start with http://"),
            ("ftp://127.0.0.1", "or https://"),
            ("http://me:secret@127.0.0.1", "user or password"),
            ("http://127.0.0.1:99999", "port"),
            ("http://a b", "not like"),
            ("", "not like"),
        ] {
            let error = format!("{:#}", resolve(url).err().unwrap());
            assert!(error.contains(message) && !error.contains("secret"), "{url}: {error}");
        }
    }
}
