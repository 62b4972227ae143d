//! One session with the server. Each has its own socket, so no reply can belong to another.

use std::time::{Duration, Instant};

use anyhow::anyhow;

use crate::Options;
use crate::tracker::Batch;
use crate::wire::{self, Reply, SessionKey, Welcome};

const HELLO_WAIT: Duration = Duration::from_secs(5);
const ACK_WAIT: Duration = Duration::from_secs(30);
/// ZeroMQ reconnects in silence. An empty batch makes a restarted server say that it is one.
const PROBE_EVERY: Duration = Duration::from_millis(500);
const POLL_MS: i64 = 100;
const REPLY_BYTES_MAX: i64 = 32 << 20;
/// More than a round's batches and all the probes of one wait.
const QUEUE_MESSAGES_MAX: i32 = 256;
const ZSTD_LEVEL: i32 = 1;

/// Why a session ended, by what to do next.
pub enum End {
    Stopped,
    Retry(String),
    Fatal(anyhow::Error),
}

/// Called about ten times a second during a wait. An error ends the wait.
pub type Meanwhile<'a> = &'a mut dyn FnMut() -> Result<(), End>;

pub struct Link<'a> {
    socket: zmq::Socket,
    name: &'a str,
    session: SessionKey,
    compressor: zstd::bulk::Compressor<'static>,
    /// The number of the last batch.
    sent: u64,
    sent_at: Instant,
}

impl From<zmq::Error> for End {
    fn from(error: zmq::Error) -> Self {
        Self::Retry(error.to_string())
    }
}

impl<'a> Link<'a> {
    pub fn open(
        context: &zmq::Context,
        options: &Options,
        name: &'a str,
        meanwhile: Meanwhile,
    ) -> Result<(Self, Welcome), End> {
        let socket = context.socket(zmq::DEALER)?;
        socket.set_linger(0)?;
        socket.set_ipv6(options.to.contains('['))?;
        socket.set_maxmsgsize(REPLY_BYTES_MAX)?;
        socket.set_sndhwm(QUEUE_MESSAGES_MAX)?;
        socket.set_rcvhwm(QUEUE_MESSAGES_MAX)?;
        let unusable = |error| End::Fatal(anyhow!("cannot connect to {}: {error}", options.to));
        socket.connect(&options.to).map_err(unusable)?;
        let token = options.token.as_deref().unwrap_or_default();
        socket.send(wire::hello(&options.stream, name, token), zmq::DONTWAIT)?;

        let compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(fatal)?;
        let sent_at = Instant::now();
        let mut link = Self { socket, name, session: [0; 16], compressor, sent: 0, sent_at };
        while sent_at.elapsed() < HELLO_WAIT {
            if let Some(Reply::Welcome(welcome)) = link.receive()? {
                link.session = welcome.session;
                return Ok((link, welcome));
            }
            meanwhile()?;
        }
        Err(End::Retry("no answer".into()))
    }

    /// Whether it has been silent for long enough to send an empty batch.
    pub fn is_due_a_probe(&self) -> bool {
        self.sent_at.elapsed() >= PROBE_EVERY
    }

    /// Returns once the server has all the batches in its journal.
    pub fn deliver(&mut self, batches: Vec<Batch>, meanwhile: Meanwhile) -> Result<(), End> {
        batches.into_iter().try_for_each(|batch| self.send(&batch))?;
        let (last, mut heard_at) = (self.sent, Instant::now());
        while heard_at.elapsed() < ACK_WAIT {
            match self.receive()? {
                Some(Reply::Ack(number)) if number >= last => return Ok(()),
                Some(_) => heard_at = Instant::now(),
                None if self.is_due_a_probe() => self.send(&Batch::default())?,
                None => meanwhile()?,
            }
        }
        Err(End::Retry("no acknowledgement".into()))
    }

    fn send(&mut self, batch: &Batch) -> Result<(), End> {
        let lines = match batch.text.is_empty() {
            true => Vec::new(),
            false => self.compressor.compress(&batch.text).map_err(fatal)?,
        };
        (self.sent, self.sent_at) = (self.sent + 1, Instant::now());
        let message = wire::batch(self.name, self.session, self.sent, batch, &lines);
        // A slice is copied, so the queue does not keep the vector's spare room.
        Ok(self.socket.send(&message[..], zmq::DONTWAIT)?)
    }

    fn receive(&self) -> Result<Option<Reply>, End> {
        let message = self.socket.poll(zmq::POLLIN, POLL_MS);
        let message = match message.and_then(|_| self.socket.recv_msg(zmq::DONTWAIT)) {
            Err(zmq::Error::EAGAIN | zmq::Error::EINTR) => return Ok(None),
            message => message?,
        };
        match wire::reply(&message) {
            Some(Reply::Stale(cause)) => Err(End::Retry(cause)),
            Some(Reply::Refused(cause)) => Err(End::Fatal(anyhow!("the server refused: {cause}"))),
            None => Err(End::Fatal(anyhow!("the reply is not that of a bidtally `zmq` source"))),
            reply => Ok(reply),
        }
    }
}

fn fatal(error: std::io::Error) -> End {
    End::Fatal(anyhow::Error::new(error).context("cannot compress"))
}
