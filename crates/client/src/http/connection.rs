//! One client connection in either protocol, and the replies that it reads.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;

use super::Endpoint;

const DESCRIPTION_CHARS_MAX: usize = 300;

/// Which HTTP to speak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/1.1 with keep-alive.
    #[default]
    Http1,
    /// HTTP/2, by prior knowledge or, with TLS, by ALPN.
    Http2,
}

/// A reply was longer than its caller allows, and would be so again.
#[derive(Debug, thiserror::Error)]
#[error("the reply is longer than {0} bytes")]
pub struct TooLong(usize);

/// A server's whole answer.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, as it was sent.
    pub body: Bytes,
}

impl Reply {
    pub(super) async fn read(response: Response<Incoming>, bytes_max: usize) -> Result<Reply> {
        let (head, body) = response.into_parts();
        let body = match Limited::new(body, bytes_max).collect().await {
            Ok(body) => body,
            Err(error) if error.is::<LengthLimitError>() => bail!(TooLong(bytes_max)),
            Err(error) => bail!("cannot read the reply: {error}"),
        };
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body: body.to_bytes() })
    }

    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The first header of that name, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as text.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The body as JSON.
    pub fn json(&self) -> Result<serde_json::Value> {
        serde_json::from_slice(&self.body)
            .with_context(|| format!("the reply is not JSON: {}", self.describe()))
    }

    /// One short line for a message: the status, and the body's `error` text or else the body.
    pub fn describe(&self) -> String {
        let json: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let text = json["error"].as_str().map_or_else(|| self.text(), Cow::Borrowed);
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let cause: String = text.chars().take(DESCRIPTION_CHARS_MAX).map(printable).collect();
        let status = StatusCode::from_u16(self.status)
            .map_or_else(|_| self.status.to_string(), |status| status.to_string());
        match cause.trim() {
            "" => status,
            cause => format!("{status}: {cause}"),
        }
    }
}

/// Dropping it closes the socket, even in the middle of a request.
pub struct Connection {
    sender: Sender,
    driver: AbortHandle,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    /// Connects, and shakes hands.
    pub async fn open(endpoint: &Endpoint) -> Result<Connection> {
        Connection::handshake(endpoint)
            .await
            .with_context(|| format!("cannot connect to {endpoint}"))
    }

    async fn handshake(endpoint: &Endpoint) -> Result<Connection> {
        let socket = match endpoint.addresses.as_slice() {
            [] => TcpStream::connect(&endpoint.host_and_port).await?,
            addresses => TcpStream::connect(addresses).await?,
        };
        socket.set_nodelay(true)?;
        match &endpoint.tls {
            None => Connection::speak(socket, endpoint.protocol).await,
            Some(tls) => Connection::speak(tls.secure(socket).await?, endpoint.protocol).await,
        }
    }

    async fn speak(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        protocol: Protocol,
    ) -> Result<Connection> {
        let socket = TokioIo::new(socket);
        // A driver's error reaches the caller through the request that it fails.
        Ok(match protocol {
            Protocol::Http1 => {
                let (sender, driver) = http1::handshake(socket).await?;
                let driver = tokio::spawn(driver).abort_handle();
                Connection { sender: Sender::Http1(sender), driver }
            }
            Protocol::Http2 => {
                let (sender, driver) = http2::handshake(TokioExecutor::new(), socket).await?;
                let driver = tokio::spawn(driver).abort_handle();
                Connection { sender: Sender::Http2(sender), driver }
            }
        })
    }

    /// Whether it is already known that the server has closed the connection.
    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    /// Waits until a request can be sent; false if the server has closed the connection.
    pub async fn ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    /// Sends a request, and reads its whole reply.
    pub async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
        reply_bytes_max: usize,
    ) -> Result<Reply> {
        Reply::read(self.begin(request).await?, reply_bytes_max).await
    }

    /// Returns once the reply's head has come.
    pub(super) async fn begin(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>> {
        let response = match &mut self.sender {
            Sender::Http1(sender) => sender.send_request(request).await,
            Sender::Http2(sender) => sender.send_request(request).await,
        };
        response.context("the connection broke before a reply")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
