//! The config and the engine that are in force on a worker's thread.
//!
//! Each thread has its own copy, so a request touches nothing that threads share to find them.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;

use super::{Body, Intake};
use crate::connection::{Incoming, Peer, Routes, direct};
use crate::head::Head;
use crate::server::{Running, Shared};

thread_local! {
    static INTAKE: RefCell<Option<Rc<Intake>>> = const { RefCell::new(None) };
    static HAS_CHANGED: Rc<Notify> = Rc::default();
}

/// The routes of an ingest connection, through every reload.
pub(crate) struct CurrentIntake;

impl CurrentIntake {
    /// Connections that are handed to a worker after this call find it in force.
    pub fn set(shared: &Arc<Shared>, running: &Arc<Running>) {
        for (index, worker) in running.engine.workers().iter().enumerate() {
            let (shared, running) = (shared.clone(), running.clone());
            worker.spawn(move |ingest| {
                INTAKE.set(Some(Rc::new(Intake { ingest, index, shared, running })));
                HAS_CHANGED.with(|has_changed| has_changed.notify_waiters());
                async {}
            });
        }
    }

    /// Waits for an engine other than this one, which is being replaced.
    pub(super) async fn after(running: &Arc<Running>) -> Rc<Intake> {
        loop {
            let intake = current();
            if !Arc::ptr_eq(&intake.running, running) {
                return intake;
            }
            HAS_CHANGED.with(Rc::clone).notified().await;
        }
    }
}

pub(super) fn current() -> Rc<Intake> {
    INTAKE.with_borrow(Clone::clone).expect("it is set before any connection is handed over")
}

impl Routes for CurrentIntake {
    type Body = Full<Bytes>;

    async fn answer(&self, parts: &Parts, body: Incoming, peer: &Peer) -> Response<Full<Bytes>> {
        let (intake, body) = (current(), Body::Coming(parts, body));
        intake.answer(parts.into(), body, peer, HeaderMap::new()).await.map(Full::new)
    }

    async fn speak_first(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        peer: &Peer,
    ) -> io::Result<Option<Vec<u8>>> {
        let answer = async |head: Head<'_>, body: &[u8], spare_headers| {
            current().answer(head, Body::Here(body), peer, spare_headers).await
        };
        direct::speak(stream, peer, answer).await
    }
}
