//! The benchmark's floor: an HTTP server on one thread that inflates each zlib body and answers.
//!
//! It listens on a free loopback port, which it prints. At SIGTERM it prints how many bytes it
//! inflated, so that the benchmark can tell that the work was done.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use libdeflater::Decompressor;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

/// For a body, and for its text.
const BYTES_MAX: usize = 1 << 20;

struct Inflater {
    decompressor: Decompressor,
    text: Vec<u8>,
    inflated_bytes: u64,
}

impl Inflater {
    fn new() -> Inflater {
        Inflater { decompressor: Decompressor::new(), text: vec![0; BYTES_MAX], inflated_bytes: 0 }
    }

    fn inflate(&mut self, body: &[u8]) -> StatusCode {
        let Ok(length) = self.decompressor.zlib_decompress(body, &mut self.text) else {
            return StatusCode::BAD_REQUEST;
        };
        self.inflated_bytes += length as u64;
        StatusCode::OK
    }
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    LocalSet::new().block_on(&runtime, serve())
}

async fn serve() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let inflater = Rc::new(RefCell::new(Inflater::new()));
    println!("floor: ready http://{}", listener.local_addr()?);
    let accepting = spawn_local(accept(listener, inflater.clone()));
    tokio::select! {
        failed = accepting => failed??,
        _ = terminate.recv() => {}
    }
    println!("floor: inflated {}", inflater.borrow().inflated_bytes);
    Ok(())
}

async fn accept(listener: TcpListener, inflater: Rc<RefCell<Inflater>>) -> Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        spawn_local(converse(socket, inflater.clone()));
    }
}

async fn converse(socket: TcpStream, inflater: Rc<RefCell<Inflater>>) -> hyper::Result<()> {
    let service = service_fn(|request| answer(request, &inflater));
    http1::Builder::new().serve_connection(TokioIo::new(socket), service).await
}

async fn answer(
    request: Request<Incoming>,
    inflater: &RefCell<Inflater>,
) -> hyper::http::Result<Response<Empty<Bytes>>> {
    let status = match Limited::new(request.into_body(), BYTES_MAX).collect().await {
        Ok(body) => inflater.borrow_mut().inflate(&body.to_bytes()),
        Err(_) => StatusCode::BAD_REQUEST,
    };
    Response::builder().status(status).body(Empty::new())
}

#[cfg(test)]
mod tests {
    use libdeflater::{CompressionLvl, Compressor};

    use super::*;

    #[test]
    fn only_whole_bodies_are_accepted_and_counted() {
        let mut body = [0; 100];
        let mut compressor = Compressor::new(CompressionLvl::default());
        let length = compressor.zlib_compress(&[b'a'; 500], &mut body).unwrap();
        let mut inflater = Inflater::new();
        assert_eq!(inflater.inflate(&body[..length]), StatusCode::OK);
        assert_eq!(inflater.inflate(&body[..length - 1]), StatusCode::BAD_REQUEST);
        assert_eq!(inflater.inflated_bytes, 500);
    }
}
