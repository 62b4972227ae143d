//! A scripted server on loopback, which keeps every request that it reads.
#![allow(clippy::unwrap_used, missing_docs, reason = "only tests use it")]

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::sync::oneshot;

pub enum Answer {
    Accept,
    AcceptAfter(Duration),
    AcceptAndClose,
    With(u16, &'static str),
    /// 503 with this `Retry-After`.
    Busy(&'static str),
    HangUp,
    Silence,
}

struct State {
    /// Given how many requests came before this one.
    script: Box<dyn Fn(usize) -> Answer + Send + Sync>,
    seen: Mutex<Vec<Request<Bytes>>>,
    connections: AtomicUsize,
}

pub struct Mock {
    pub url: String,
    state: Arc<State>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Mock {
    pub fn start(script: impl Fn(usize) -> Answer + Send + Sync + 'static) -> Mock {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let script = Box::new(script);
        let state = Arc::new(State { script, seen: Mutex::default(), connections: 0.into() });
        let (stop, stopped) = oneshot::channel();
        let accepting = accept(listener, state.clone());
        let thread = thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(accepting);
            runtime.block_on(stopped).ok();
        });
        Mock { url, state, running: Some((stop, thread)) }
    }

    pub fn seen(&self) -> Vec<Request<Bytes>> {
        self.state.seen.lock().unwrap().clone()
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

async fn accept(listener: std::net::TcpListener, state: Arc<State>) {
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        state.connections.fetch_add(1, Ordering::Relaxed);
        let state = state.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| answer(state.clone(), request));
            let builder = auto::Builder::new(TokioExecutor::new());
            builder.serve_connection(TokioIo::new(socket), service).await.ok();
        });
    }
}

async fn answer(
    state: Arc<State>,
    request: Request<Incoming>,
) -> io::Result<Response<Full<Bytes>>> {
    const ACCEPTED: &str = r#"{"accepted":10,"filtered":0,"rejected":0,"errors":[]}"#;
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let earlier = {
        let mut seen = state.seen.lock().unwrap();
        seen.push(Request::from_parts(head, body));
        seen.len() - 1
    };
    let response = Response::builder();
    let (response, body) = match (state.script)(earlier) {
        Answer::Accept => (response, ACCEPTED),
        Answer::AcceptAfter(delay) => {
            tokio::time::sleep(delay).await;
            (response, ACCEPTED)
        }
        Answer::AcceptAndClose => (response.header("connection", "close"), ACCEPTED),
        Answer::With(status, body) => (response.status(status), body),
        Answer::Busy(wait) => {
            (response.status(503).header("retry-after", wait), r#"{"error":"busy"}"#)
        }
        Answer::HangUp => return Err(io::Error::other("hanging up")),
        Answer::Silence => std::future::pending().await,
    };
    Ok(response.body(Full::from(body)).unwrap())
}
