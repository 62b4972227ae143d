//! Has the decoder reject the records that are no ad events.

use std::fmt;
use std::sync::Arc;

use bidtally_decode::{Cause, Check, Decoder, Origin, excerpt};
use bidtally_expr::Batch;
use bidtally_ledger::{Intake, Unfit};
use bidtally_plan::{Plan, PriceKey};

/// A stream's decoder. If the ledger reads the stream, each batch has its events attached.
pub fn decoder_for(plan: &Plan, stream: usize, keys: &[PriceKey]) -> Decoder {
    let decoder = Decoder::new(plan, stream);
    match Intake::new(plan, stream, keys) {
        Some(intake) => decoder.checked_by(Arc::new(IsAdEvent(intake))),
        None => decoder,
    }
}

struct IsAdEvent(Intake);

impl fmt::Debug for IsAdEvent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("IsAdEvent")
    }
}

impl Check for IsAdEvent {
    fn check(
        &self,
        batch: &mut Batch,
        record: usize,
        origin: &Origin,
    ) -> Result<(), (Cause, String)> {
        self.0.attach(batch, record, origin.arrival, origin.ledger_began).map_err(|unfit| {
            match unfit {
                Unfit::Missing(field) => {
                    (Cause::Missing, format!("{field}: the ledger needs it, but it is missing"))
                }
                Unfit::Wrong { field, found, cause } => (
                    Cause::Type,
                    format!("{field}: found \"{}\": {cause}", excerpt(found.as_bytes())),
                ),
                Unfit::Forgotten(reason) => (Cause::Late, reason),
            }
        })
    }

    fn means_null(&self, field: usize, text: &str) -> bool {
        self.0.means_null(field, text)
    }
}
