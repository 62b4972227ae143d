//! Hands a token to librdkafka.
//!
//! The `rdkafka` crate does so only from a poll, never for an admin client, and with no extensions.
#![allow(unsafe_code, reason = "two calls into C, tested against a real broker")]

use std::ffi::{CString, c_char};

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_oauthbearer_set_token_failure};
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext, ThreadedProducer};

use crate::oauth::Token;

/// Any kind of Kafka client.
pub trait KafkaClient: Send + Sync + 'static {
    /// The part that all kinds have.
    fn core(&self) -> &Client<impl ClientContext>;
}

impl<C: ConsumerContext + 'static> KafkaClient for BaseConsumer<C> {
    fn core(&self) -> &Client<impl ClientContext> {
        self.client()
    }
}

impl<C: ProducerContext + 'static> KafkaClient for BaseProducer<C> {
    fn core(&self) -> &Client<impl ClientContext> {
        self.client()
    }
}

impl<C: ProducerContext + 'static> KafkaClient for ThreadedProducer<C> {
    fn core(&self) -> &Client<impl ClientContext> {
        self.client()
    }
}

impl<C: ClientContext + 'static> KafkaClient for AdminClient<C> {
    fn core(&self) -> &Client<impl ClientContext> {
        self.inner()
    }
}

/// A failure reaches the client's context as a failed login does.
pub fn hand_in(client: &impl KafkaClient, token: &Result<Token, String>, extensions: &[String]) {
    let outcome = token.clone().and_then(|token| set_token(client, &token, extensions));
    let Err(failure) = outcome else { return };
    let failure = c_string(&failure);
    // SAFETY: The borrow keeps the client alive, any thread may make this call, and it copies the text.
    unsafe { rd_kafka_oauthbearer_set_token_failure(client.core().native_ptr(), failure.as_ptr()) };
}

fn set_token(
    client: &impl KafkaClient,
    token: &Token,
    extensions: &[String],
) -> Result<(), String> {
    let value = c_string(&token.value);
    let extensions: Vec<_> = extensions.iter().map(|text| c_string(text)).collect();
    let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
    // What it writes here may quote the token, so it is never shown.
    let mut reason: [c_char; 256] = [0; 256];
    // SAFETY: The borrow keeps the client alive, and any thread may make this call. Each string ends
    // in a NUL and outlives the call, which copies it. Each length is that of the buffer before it.
    let outcome = unsafe {
        rd_kafka_oauthbearer_set_token(
            client.core().native_ptr(),
            value.as_ptr(),
            token.expires_at.as_millisecond(),
            c"bidtally".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr(),
            reason.len(),
        )
    };
    match Code::from(outcome) {
        Code::NoError => Ok(()),
        code => Err(format!("the client refuses the token: {code}")),
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}
