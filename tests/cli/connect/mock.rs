//! An HTTP server on loopback, for services that have no server to install.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use percent_encoding::percent_decode_str;

/// It serves until the tests end.
pub struct Mock {
    pub url: String,
    heard: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The path and the query.
    pub target: String,
    headers: BTreeMap<String, String>,
    body: String,
}

impl Mock {
    /// `answer` gives a whole response, as [`response`] does.
    pub fn start(answer: impl Fn(&Request) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let heard = Arc::<Mutex<Vec<Request>>>::default();
        let mock = Self { url, heard: heard.clone() };
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = Request::read(&stream) else { continue };
                heard.lock().unwrap().push(request.clone());
                stream.write_all(&answer(&request)).ok();
            }
        });
        mock
    }

    pub fn heard(&self) -> Vec<Request> {
        self.heard.lock().unwrap().clone()
    }
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut stream = BufReader::new(stream);
        let mut lines = stream.by_ref().lines().map_while(Result::ok);
        let target = lines.next()?.split(' ').nth(1)?.to_owned();
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let mut request =
            Self { target, headers: lines.map_while(header).collect(), body: String::new() };
        let length = request.header("content-length").parse().unwrap_or(0);
        stream.take(length).read_to_string(&mut request.body).ok()?;
        Some(request)
    }

    /// Empty if there is no such header. `name` is in lower case.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// A field of the form in its body, or nothing.
    pub fn field(&self, name: &str) -> String {
        let found = self.body.split('&').find_map(|it| it.strip_prefix(&format!("{name}=")));
        percent_decode_str(&found.unwrap_or_default().replace('+', " ")).decode_utf8_lossy().into()
    }
}

/// Each of `headers` ends in a line end. The body is sent as one chunk, with no `Content-Length`.
pub fn response(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let head = format!(
        "HTTP/1.1 {status} \r\nConnection: close\r\nTransfer-Encoding: chunked\r\n{headers}\r\n{:x}\r\n",
        body.len()
    );
    [head.as_bytes(), body, b"\r\n0\r\n\r\n"].concat()
}
