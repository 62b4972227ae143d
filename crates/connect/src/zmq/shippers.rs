//! The socket that shippers connect to. All that has come from them shares one fsync.

use std::time::Duration;

use bidtally_connector::{Inlet, Source, SourceError};

use super::sessions::Sessions;
use super::sockets::{Endpoint, drain, failed, wait};
use super::wire::MESSAGE_BYTES_MAX;

/// Messages queued from each shipper. Past it, TCP holds the shipper back.
const QUEUE_IN_MESSAGES_MAX: i32 = 16;
/// Replies queued for each shipper. More are dropped, and the shipper starts another session.
const QUEUE_OUT_MESSAGES_MAX: i32 = 256;

pub struct Shippers {
    pub name: String,
    pub endpoint: Endpoint,
    pub sessions: Sessions,
}

impl Source for Shippers {
    fn connect(&mut self) -> Result<(), SourceError> {
        self.endpoint.probe()
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        // After a failure, old sessions may count batches that were never delivered.
        self.sessions.end_all();
        let socket = router().map_err(failed)?;
        self.endpoint.attach(&socket, &self.name)?;
        inlet.report(None);
        loop {
            inlet.pause(Duration::ZERO)?;
            wait(&[&socket])?;
            let (mut deliveries, mut answers) = (Vec::new(), Vec::new());
            drain(&socket, |frames| {
                let Some((peer, message)) = frames.split_first() else { return Ok(()) };
                let answer = self.sessions.take(message, inlet.positions(), &mut deliveries);
                answers.push((peer.clone(), answer));
                Ok(())
            })?;
            if !deliveries.is_empty() {
                inlet.deliver(deliveries)?;
            }
            // Only now is an acknowledgement true, and a welcome's positions the last word.
            for (peer, answer) in answers {
                let reply = self.sessions.reply(answer, inlet.positions());
                socket.send_multipart([peer, reply], zmq::DONTWAIT).map_err(failed)?;
            }
        }
    }
}

fn router() -> zmq::Result<zmq::Socket> {
    let socket = zmq::Context::new().socket(zmq::ROUTER)?;
    socket.set_maxmsgsize(MESSAGE_BYTES_MAX as i64)?;
    socket.set_rcvhwm(QUEUE_IN_MESSAGES_MAX)?;
    socket.set_sndhwm(QUEUE_OUT_MESSAGES_MAX)?;
    Ok(socket)
}
