//! The time by the clock of Kinesis, from the `Date` of its answers. The SDK corrects its signatures
//! for a wrong clock here, so calls that work do not show that the two agree.

use std::sync::{Arc, Mutex};

use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::BoxError;
use aws_sdk_kinesis::primitives::{DateTime, DateTimeFormat};

#[derive(Clone, Debug, Default)]
pub struct ServerClock(Arc<Mutex<Option<i64>>>);

impl ServerClock {
    /// When the latest answer with a date was sent.
    pub fn last_heard_ms(&self) -> Option<i64> {
        *self.0.lock().ok()?
    }
}

impl Intercept for ServerClock {
    fn name(&self) -> &'static str {
        "ServerClock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(text) = context.response().headers().get("date")
            && let Ok(date) = DateTime::from_str(text, DateTimeFormat::HttpDate)
            && let Ok(mut heard) = self.0.lock()
        {
            *heard = date.to_millis().ok();
        }
        Ok(())
    }
}
