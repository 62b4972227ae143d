//! HTTP written by hand, for clients that stall or stop halfway.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use crate::server::PATIENCE;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

/// A connection to one of the test's own listeners.
pub struct Wire<S = TcpStream>(pub S);

/// The head of an HTTP/1.1 POST to `hits`. Each of `more` ends in CRLF.
pub fn post_head(length: usize, more: &str) -> String {
    format!(
        "POST /v1/streams/hits HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{more}\r\n"
    )
}

impl Wire {
    pub fn open(url: &str) -> Wire {
        let socket = TcpStream::connect(url.split_once("://").unwrap().1).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Wire(socket)
    }

    /// Starts a POST to `hits`, and returns once the server is waiting for its body.
    pub fn begin_post(url: &str, length: usize) -> Wire {
        let mut wire = Wire::open(url);
        wire.send(post_head(length, "Expect: 100-continue\r\n"));
        assert_eq!(wire.reply().0, 100);
        wire
    }
}

impl<S: Read + Write> Wire<S> {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(bytes.as_ref()).unwrap();
        self
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// An HTTP/1.1 reply's status, and its whole text.
    pub fn reply(&mut self) -> (u16, String) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(self.take(1)[0].into());
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let body = self.take(length.map_or(0, |length| length.parse().unwrap()));
        (head[9..12].parse().unwrap(), head + &String::from_utf8_lossy(&body))
    }

    #[track_caller]
    pub fn expect(&mut self, status: u16, text: &str) {
        let reply = self.reply();
        assert!(reply.0 == status && reply.1.contains(text), "{}", reply.1);
    }

    /// Reads until the server hangs up.
    #[track_caller]
    pub fn expect_close(&mut self) {
        if let Err(error) = self.0.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stayed open");
        }
    }

    pub fn start_http2(&mut self, settings: &[u8]) -> &mut Self {
        self.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").frame(SETTINGS, 0, 0, settings)
    }

    pub fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> &mut Self {
        let length = (payload.len() as u32).to_be_bytes();
        self.send([&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat())
    }

    /// The headers of an HTTP/2 POST to `hits`, with no length.
    pub fn post_headers(&mut self, stream: u32) -> &mut Self {
        let block = b"\x83\x86\x04\x10/v1/streams/hits\x01\x09localhost";
        self.frame(HEADERS, END_HEADERS, stream, block)
    }

    /// An HTTP/2 GET of a short path, whatever its bytes.
    pub fn get(&mut self, stream: u32, path: &[u8]) -> &mut Self {
        let block = [b"\x82\x86\x04", &[path.len() as u8][..], path, b"\x01\x09localhost"];
        self.frame(HEADERS, END_HEADERS | END_STREAM, stream, &block.concat())
    }

    /// The payload of the next HTTP/2 frame of that kind and stream.
    pub fn next_frame(&mut self, kind: u8, stream: u32) -> Vec<u8> {
        loop {
            let head = self.take(9);
            let payload = self.take(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize);
            if head[3] == kind && head[5..] == stream.to_be_bytes() {
                return payload;
            }
        }
    }

    /// Returns once the server has read all the HTTP/2 frames before it.
    pub fn ping(&mut self) -> &mut Self {
        self.frame(PING, 0, 0, &[0; 8]).next_frame(PING, 0);
        self
    }

    #[track_caller]
    pub fn expect_data(&mut self, stream: u32, text: &str) {
        let body = String::from_utf8_lossy(&self.next_frame(DATA, stream)).into_owned();
        assert!(body.contains(text), "{body}");
    }
}
