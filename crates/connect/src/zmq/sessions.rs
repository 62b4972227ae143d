//! Decides which of the shippers' batches count. It does no I/O.
//!
//! A shipper has one session at a time, which starts from its stored positions and takes only the
//! next batch in order. Sessions live in memory. So a batch that was made from any other positions,
//! before a crash of either side, finds no session and adds nothing.
//!
//! A position is stored under `SHIPPER/KEY`.

use std::collections::HashMap;

use bidtally_connector::{Delivery, Positions};
use subtle::ConstantTimeEq;

use super::access::Access;
use super::wire::{self, Batch, Code, Refusal, Request, Rules, SessionKey};

const SESSIONS_MAX: usize = 10_000;
const POSITIONS_PER_SHIPPER_MAX: usize = 10_000;
const POSITIONS_MAX: usize = 200_000;

pub struct Sessions {
    stream: usize,
    stream_name: String,
    access: Access,
    rules: Rules,
    by_shipper: HashMap<String, Session>,
    /// Counts messages, to tell which session has been silent longest.
    messages: u64,
}

struct Session {
    key: SessionKey,
    /// The number of the last batch that counted.
    taken: u64,
    last_message: u64,
}

/// What to reply, once the deliveries so far are durable.
pub enum Answer {
    Welcome(String, SessionKey),
    Ack(u64),
    Refuse(Refusal),
}

impl Sessions {
    pub fn new(stream: usize, stream_name: String, access: Access, rules: Rules) -> Self {
        Self { stream, stream_name, access, rules, by_shipper: HashMap::new(), messages: 0 }
    }

    pub fn end_all(&mut self) {
        self.by_shipper.clear();
    }

    /// Adds to `deliveries` if the message is a batch that counts.
    pub fn take(
        &mut self,
        frames: &[Vec<u8>],
        stored: &Positions,
        deliveries: &mut Vec<Delivery>,
    ) -> Answer {
        self.messages += 1;
        let answer = wire::request(frames).and_then(|request| match request {
            Request::Hello { stream, shipper, token } => self.hello(stream, shipper, token),
            Request::Batch(batch) => self.batch(&batch, stored, deliveries),
        });
        answer.unwrap_or_else(Answer::Refuse)
    }

    pub fn reply(&self, answer: Answer, stored: &Positions) -> Vec<u8> {
        match answer {
            Answer::Welcome(shipper, key) => {
                wire::welcome(key, self.rules, &positions_of(&shipper, stored).collect::<Vec<_>>())
            }
            Answer::Ack(number) => wire::ack(number),
            Answer::Refuse(refusal) => wire::refusal(&refusal),
        }
    }

    fn hello(&mut self, stream: &str, shipper: &str, token: &str) -> Result<Answer, Refusal> {
        self.access.admit(token.as_bytes()).map_err(|cause| Refusal(Code::Token, cause.into()))?;
        if stream != self.stream_name {
            let cause = format!("unknown stream `{stream:.128}`: this source feeds only");
            return Err(Refusal(Code::Stream, format!("{cause} `{}`", self.stream_name)));
        }
        let mut key = SessionKey::default();
        #[allow(deprecated, reason = "the provider that the server is built with too")]
        let filled = rustls::crypto::ring::default_provider().secure_random.fill(&mut key);
        filled.map_err(|_| Refusal(Code::Stale, "the server has no random numbers".into()))?;
        let session = Session { key, taken: 0, last_message: self.messages };
        if self.by_shipper.insert(shipper.into(), session).is_none() {
            tracing::info!("the shipper {shipper} has connected to the stream {stream}");
        }
        if self.by_shipper.len() > SESSIONS_MAX {
            let oldest = self.by_shipper.values().map(|session| session.last_message).min();
            self.by_shipper.retain(|_, session| Some(session.last_message) != oldest);
        }
        Ok(Answer::Welcome(shipper.into(), key))
    }

    fn batch(
        &mut self,
        batch: &Batch,
        stored: &Positions,
        deliveries: &mut Vec<Delivery>,
    ) -> Result<Answer, Refusal> {
        let stale = |cause: &str| Err(Refusal(Code::Stale, cause.into()));
        let Some(session) = self.by_shipper.get_mut(batch.shipper) else {
            return stale("the server has restarted");
        };
        if !bool::from(session.key[..].ct_eq(&batch.session)) {
            return stale("another shipper has taken this one's name; each needs its own");
        }
        session.last_message = self.messages;
        if batch.number <= session.taken {
            return Ok(Answer::Ack(batch.number));
        } else if batch.number > session.taken + 1 {
            return stale("a batch was lost on the way");
        }

        let (mut delivery, mut added) = (Delivery::new(self.stream), 0);
        for &(key, position) in &batch.moves {
            let part = format!("{}/{key}", batch.shipper);
            if position.is_empty() {
                delivery.forget(part);
            } else {
                added += usize::from(!stored.contains_key(&part));
                delivery.set_position(part, position);
            }
        }
        if added > 0 {
            check_room(added, batch.shipper, stored)?;
        }
        if !batch.lines.is_empty() {
            delivery.push(batch.lines);
        }
        if !batch.file.is_empty() {
            delivery.set_file(batch.file);
        }
        deliveries.extend(Some(delivery).filter(|delivery| !delivery.is_empty()));
        session.taken = batch.number;
        Ok(Answer::Ack(batch.number))
    }
}

fn check_room(added: usize, shipper: &str, stored: &Positions) -> Result<(), Refusal> {
    let full = |most, whom| Err(Refusal(Code::Limit, format!("it keeps {most} positions {whom}")));
    if stored.len() + added > POSITIONS_MAX {
        return full(POSITIONS_MAX, "in all, and has no room for more");
    } else if positions_of(shipper, stored).count() + added > POSITIONS_PER_SHIPPER_MAX {
        return full(POSITIONS_PER_SHIPPER_MAX, "for one shipper, and has no room for more");
    }
    Ok(())
}

fn positions_of<'a>(
    shipper: &str,
    stored: &'a Positions,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let prefix = format!("{shipper}/");
    let from = stored.range(prefix.clone()..);
    from.map_while(move |(part, position)| Some((part.strip_prefix(&prefix)?, position.as_str())))
}
