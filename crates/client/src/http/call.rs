//! One blocking request on a connection of its own.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request};

use super::{Connection, Download, Endpoint, Protocol, Reply};

const REPLY_BYTES_MAX: usize = 1 << 30;
const REFUSAL_BYTES_MAX: usize = 1 << 20;

/// A request to build and then send.
///
/// ```no_run
/// use bidtally_client::http::Call;
///
/// let reply = Call::post("http://127.0.0.1:8081/v1/flush").token("secret").send()?;
/// assert!(reply.is_success(), "{}", reply.describe());
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "nothing happens until `send`"]
pub struct Call {
    method: String,
    url: String,
    headers: Vec<(String, String)>,
    body: Bytes,
    protocol: Protocol,
    timeout: Duration,
}

impl Call {
    /// An HTTP/1.1 request with no body, which waits 30 seconds at most.
    pub fn new(method: &str, url: impl Into<String>) -> Call {
        Call {
            method: method.to_owned(),
            url: url.into(),
            headers: Vec::new(),
            body: Bytes::new(),
            protocol: Protocol::Http1,
            timeout: Duration::from_secs(30),
        }
    }

    /// A `GET`.
    pub fn get(url: impl Into<String>) -> Call {
        Call::new("GET", url)
    }

    /// A `POST`.
    pub fn post(url: impl Into<String>) -> Call {
        Call::new("POST", url)
    }

    /// Adds a header. In HTTP/1.1, `Host` replaces the URL's.
    pub fn header(mut self, name: &str, value: &str) -> Call {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds a bearer token.
    pub fn token(self, token: &str) -> Call {
        self.header("authorization", &format!("Bearer {token}"))
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Call {
        Call { body: Bytes::from(body.into()), ..self }
    }

    /// Chooses HTTP/1.1 or HTTP/2.
    pub fn protocol(self, protocol: Protocol) -> Call {
        Call { protocol, ..self }
    }

    /// Limits the time from connecting to the reply's last byte.
    pub fn timeout(self, timeout: Duration) -> Call {
        Call { timeout, ..self }
    }

    /// Sends the request and reads the reply, whatever its status. It blocks the thread, so
    /// async code must not call it.
    pub fn send(&self) -> Result<Reply> {
        let (endpoint, request) = self.request()?;
        super::runtime()?.block_on(async {
            let exchange = async {
                let mut connection = Connection::open(&endpoint).await?;
                let reply = connection.send(request, REPLY_BYTES_MAX).await;
                reply.with_context(|| format!("{} {endpoint} failed", self.method))
            };
            tokio::time::timeout(self.timeout, exchange)
                .await
                .map_err(|_| anyhow!("no reply from {endpoint} within {:?}", self.timeout))?
        })
    }

    /// As [`send`](Self::send), but the body of a success is left to be read, and the timeout
    /// then limits each silence. Any other reply comes whole, as the inner error.
    pub fn download(&self) -> Result<Result<Download, Box<Reply>>> {
        let ((endpoint, request), runtime) = (self.request()?, super::runtime()?);
        let exchange = async {
            let mut connection = Connection::open(&endpoint).await?;
            let response = connection.begin(request).await;
            let response =
                response.with_context(|| format!("{} {endpoint} failed", self.method))?;
            anyhow::Ok(match response.status().is_success() {
                true => Ok((connection, response.into_body())),
                false => Err(Box::new(Reply::read(response, REFUSAL_BYTES_MAX).await?)),
            })
        };
        let begun = runtime
            .block_on(async { tokio::time::timeout(self.timeout, exchange).await })
            .map_err(|_| anyhow!("no reply from {endpoint} within {:?}", self.timeout))??;
        let (unread, silence_max) = (Bytes::new(), self.timeout);
        Ok(begun.map(|(_connection, body)| Download {
            body,
            unread,
            silence_max,
            _connection,
            runtime,
        }))
    }

    fn request(&self) -> Result<(Endpoint, Request<Full<Bytes>>)> {
        let endpoint = Endpoint::resolve(&self.url, "/", self.protocol)?;
        let method = Method::from_bytes(self.method.as_bytes())
            .with_context(|| format!("{:?} is not an HTTP method", self.method))?;
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            headers.try_append(
                HeaderName::try_from(name).with_context(|| format!("bad header name {name:?}"))?,
                HeaderValue::try_from(value).with_context(|| format!("bad value for {name}"))?,
            )?;
        }
        let request = endpoint.request(method, headers, self.body.clone());
        Ok((endpoint, request))
    }
}

#[cfg(test)]
mod tests {
    use hyper::Version;

    use super::*;
    use bidtally_testbed::mock::{Answer, Mock};

    #[test]
    fn a_call_carries_everything_both_ways() {
        for (protocol, version) in
            [(Protocol::Http1, Version::HTTP_11), (Protocol::Http2, Version::HTTP_2)]
        {
            let mock = Mock::start(|_| Answer::Busy("7"));
            let call = Call::new("PUT", format!("{}/a?b=1", mock.url)).protocol(protocol);
            let reply = call.token("t").body("text").send().unwrap();
            assert_eq!((reply.status, reply.header("Retry-After")), (503, Some("7")));
            assert_eq!(reply.json().unwrap()["error"], "busy");
            assert_eq!(reply.describe(), "503 Service Unavailable: busy");
            let seen = &mock.seen()[0];
            assert_eq!((seen.method(), seen.version()), (&Method::PUT, version));
            assert_eq!(seen.uri().path_and_query().unwrap(), "/a?b=1");
            assert_eq!(seen.headers()["authorization"], "Bearer t");
            assert_eq!(seen.body(), "text");
        }
    }

    #[test]
    fn a_silent_server_times_out() {
        let mock = Mock::start(|_| Answer::Silence);
        let error = Call::get(&mock.url).timeout(Duration::from_millis(20)).send().unwrap_err();
        assert!(error.to_string().contains("within 20ms"), "{error}");
    }
}
