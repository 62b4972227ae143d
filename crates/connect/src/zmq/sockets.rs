//! Where a socket listens or connects, and how it is read within bounds.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use bidtally_connector::SourceError;

/// What one fsync covers, at most, beyond the message that passes the limit.
const ROUND_BYTES_MAX: usize = 4 << 20;
const ROUND_MESSAGES_MAX: usize = 10_000;
/// How soon a stop is noticed.
const POLL_MS: i64 = 100;
const CONNECT_WAIT: Duration = Duration::from_secs(5);
const KEEPALIVE_SECONDS: i32 = 30;

pub enum Endpoint {
    Bind(SocketAddr),
    /// `HOST:PORT`.
    Connect(String),
}

impl Endpoint {
    /// The error says what to write instead.
    pub fn parse(url: &str, connects: bool) -> Result<Self, &'static str> {
        let parts = || {
            let (host, port) = url.strip_prefix("tcp://")?.rsplit_once(':')?;
            let is_plain =
                |letter: char| letter.is_ascii_alphanumeric() || ".-_:[]*".contains(letter);
            (!host.is_empty() && host.chars().all(is_plain)).then_some((host, port.parse().ok()?))
        };
        let (host, port): (_, u16) = parts().ok_or("write it like \"tcp://127.0.0.1:5555\"")?;
        match host {
            _ if connects && (port == 0 || host == "*") => Err("name the sender's host and port"),
            _ if connects => Ok(Self::Connect(format!("{host}:{port}"))),
            "*" => Ok(Self::Bind((Ipv4Addr::UNSPECIFIED, port).into())),
            "localhost" => Ok(Self::Bind((Ipv4Addr::LOCALHOST, port).into())),
            _ => format!("{host}:{port}").parse().map(Self::Bind).map_err(|_| {
                "listen on an IP address of this machine, on `localhost`, or on `*` for them all"
            }),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Bind(address) => format!("tcp://{address}"),
            Self::Connect(address) => format!("tcp://{address}"),
        }
    }

    /// Whether other machines can reach it.
    pub fn is_exposed(&self) -> bool {
        matches!(self, Self::Bind(address) if !address.ip().to_canonical().is_loopback())
    }

    /// Says whether the port is free, or the sender is there.
    pub fn probe(&self) -> Result<(), SourceError> {
        let outcome = match self {
            Self::Bind(address) => TcpListener::bind(address).map(drop),
            Self::Connect(address) => address.to_socket_addrs().and_then(|mut addresses| {
                // ZeroMQ takes an IPv6 address only where one is written out.
                let found = addresses.find(|each| each.is_ipv6() == address.contains('['));
                let found = found.ok_or(std::io::ErrorKind::AddrNotAvailable)?;
                TcpStream::connect_timeout(&found, CONNECT_WAIT).map(drop)
            }),
        };
        outcome.map_err(|error| self.failure(&error))
    }

    /// Binds or connects a socket whose own options are set.
    pub fn attach(&self, socket: &zmq::Socket, source: &str) -> Result<(), SourceError> {
        let url = self.url();
        let attach = || {
            socket.set_linger(0)?;
            socket.set_ipv6(url.contains('['))?;
            // Without these, a peer that lost its power would keep its connection for good.
            socket.set_tcp_keepalive(1)?;
            socket.set_tcp_keepalive_idle(KEEPALIVE_SECONDS)?;
            if let Self::Connect(_) = self {
                tracing::info!("source {source}: connecting to {url}");
                return socket.connect(&url);
            }
            socket.bind(&url)?;
            let bound = socket.get_last_endpoint()?.unwrap_or_default();
            tracing::info!("source {source}: listening on {bound}");
            Ok(())
        };
        attach().map_err(|error| self.failure(&error))
    }

    fn failure(&self, cause: &dyn std::error::Error) -> SourceError {
        let action = if let Self::Bind(_) = self { "listen on" } else { "connect to" };
        SourceError::Failed(format!("cannot {action} {}: {cause}", self.url()))
    }
}

/// Waits a little for any of the sockets to have a message.
pub fn wait(sockets: &[&zmq::Socket]) -> Result<(), SourceError> {
    let mut items: Vec<_> = sockets.iter().map(|each| each.as_poll_item(zmq::POLLIN)).collect();
    match zmq::poll(&mut items, POLL_MS) {
        Ok(_) | Err(zmq::Error::EINTR) => Ok(()),
        Err(error) => Err(failed(error)),
    }
}

/// Hands `take` the frames of each message that has come, up to a round's worth.
pub fn drain(
    socket: &zmq::Socket,
    mut take: impl FnMut(&[Vec<u8>]) -> Result<(), SourceError>,
) -> Result<(), SourceError> {
    let mut bytes = 0;
    for _ in 0..ROUND_MESSAGES_MAX {
        let frames = match socket.recv_multipart(zmq::DONTWAIT) {
            Err(zmq::Error::EAGAIN | zmq::Error::EINTR) => break,
            frames => frames.map_err(failed)?,
        };
        take(&frames)?;
        bytes += frames.iter().map(Vec::len).sum::<usize>();
        if bytes >= ROUND_BYTES_MAX {
            break;
        }
    }
    Ok(())
}

pub fn failed(error: zmq::Error) -> SourceError {
    SourceError::Failed(format!("ZeroMQ failed: {error}"))
}
