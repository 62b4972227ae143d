//! PULL and SUB. Nothing is acknowledged, so what is on its way during a crash is lost.

use std::time::{Duration, Instant};

use bidtally_connector::{Delivery, Inlet, Source, SourceError};

use super::access::Access;
use super::sockets::{Endpoint, drain, failed, wait};

/// Messages queued from each sender. Past it, PUSH waits and PUB drops.
const QUEUE_MESSAGES_MAX: i32 = 1000;
/// Where libzmq asks whether a peer may connect, as ZeroMQ's RFC 27 lays down.
const ZAP_ENDPOINT: &str = "inproc://zeromq.zap.01";
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

pub struct Plain {
    pub name: String,
    pub endpoint: Endpoint,
    pub kind: zmq::SocketType,
    /// With none, a SUB socket takes everything.
    pub topics: Vec<String>,
    pub access: Access,
    pub stream: usize,
    pub message_bytes_max: usize,
}

impl Source for Plain {
    fn connect(&mut self) -> Result<(), SourceError> {
        self.endpoint.probe()
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        let (socket, gate) = self.sockets().map_err(failed)?;
        self.endpoint.attach(&socket, &self.name)?;
        inlet.report(None);
        let mut complained_at = None;
        loop {
            inlet.pause(Duration::ZERO)?;
            wait(&[&socket, &gate])?;
            drain(&gate, |request| self.answer(&gate, request, &mut complained_at))?;
            let mut deliveries = Vec::<Delivery>::new();
            drain(&socket, |frames| {
                let open = deliveries.pop_if(|last| !last.is_full());
                let mut delivery = open.unwrap_or_else(|| Delivery::new(self.stream));
                self.bodies(frames).for_each(|body| delivery.push(body));
                deliveries.push(delivery);
                Ok(())
            })?;
            if !deliveries.is_empty() {
                inlet.deliver(deliveries)?;
            }
        }
    }
}

impl Plain {
    /// The socket for messages, and the socket that libzmq asks about passwords.
    fn sockets(&self) -> zmq::Result<(zmq::Socket, zmq::Socket)> {
        let context = zmq::Context::new();
        let (socket, gate) = (context.socket(self.kind)?, context.socket(zmq::REP)?);
        gate.set_linger(0)?;
        if !self.access.is_open() {
            gate.bind(ZAP_ENDPOINT)?;
            socket.set_plain_server(true)?;
            socket.set_zap_domain("bidtally")?;
        }
        socket.set_maxmsgsize(self.message_bytes_max as i64)?;
        socket.set_rcvhwm(QUEUE_MESSAGES_MAX)?;
        if self.kind == zmq::SUB && self.topics.is_empty() {
            socket.set_subscribe(b"")?;
        }
        self.topics.iter().try_for_each(|topic| socket.set_subscribe(topic.as_bytes()))?;
        Ok((socket, gate))
    }

    /// The password must be a token. The user's name is ignored.
    fn answer(
        &self,
        gate: &zmq::Socket,
        request: &[Vec<u8>],
        complained_at: &mut Option<Instant>,
    ) -> Result<(), SourceError> {
        let frame = |index: usize| request.get(index).map_or(&[][..], Vec::as_slice);
        let (id, address, password) = (frame(1), String::from_utf8_lossy(frame(3)), frame(7));
        let verdict = self.access.admit(password);
        if let Err(cause) = verdict
            && complained_at.is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY)
        {
            tracing::warn!("source {}: refused a sender at {address}: {cause}", self.name);
            *complained_at = Some(Instant::now());
        }
        let status: &[u8] = if verdict.is_ok() { b"200" } else { b"400" };
        gate.send_multipart([&b"1.0"[..], id, status, b"", b"", b""], 0).map_err(failed)
    }

    /// A publisher's topic is its first frame of several, or else a word before a space.
    fn bodies<'a>(&'a self, frames: &'a [Vec<u8>]) -> impl Iterator<Item = &'a [u8]> {
        let is_alone = frames.len() == 1;
        let less_topic = move |frame: &'a Vec<u8>| {
            let after = |topic: &String| frame.strip_prefix(topic.as_bytes())?.strip_prefix(b" ");
            self.topics.iter().filter(|_| is_alone).find_map(after).unwrap_or(frame)
        };
        let topic_frames = usize::from(self.kind == zmq::SUB && !is_alone);
        frames.iter().skip(topic_frames).map(less_topic).filter(|body| !body.is_empty())
    }
}
