//! The ledger's keyed step: it turns decoded records into ad events, and rejects the others.

use bidtally_decode::{Cause, Decoded, Decoder, KeyedStep, Origin, excerpt};
use bidtally_expr::Batch;
use bidtally_ledger::{Intake, Unfit};
use bidtally_plan::{Plan, PriceKey};

/// The memory that an unusually large batch took beyond this is given back.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// A stream's decoder, with the ledger's step if the ledger reads the stream.
pub fn decoder_for(plan: &Plan, stream: usize, keys: &[PriceKey]) -> Decoder {
    let decoder = Decoder::new(plan, stream);
    match Intake::new(plan, stream, keys) {
        Some(intake) => decoder.with_step(LedgerStep { intake, events: Vec::new() }),
        None => decoder,
    }
}

/// A batch's ad events in their stored form. There are none unless the ledger reads its stream.
pub fn ad_events<'a>(decoded: &'a Decoded) -> &'a [u8] {
    decoded.step::<LedgerStep>().map_or(&[], |step| &step.events)
}

struct LedgerStep {
    intake: Intake,
    /// One event for each record of the batch that is being filled.
    events: Vec<u8>,
}

impl KeyedStep for LedgerStep {
    fn read(
        &mut self,
        batch: &Batch,
        record: usize,
        origin: &Origin,
    ) -> Result<(), (Cause, String)> {
        let Self { intake, events } = self;
        intake
            .put_event(batch, record, origin.arrival, origin.ledger_began, events)
            .map_err(refusal)
    }

    fn end_batch(&mut self) {
        self.events.clear();
        self.events.shrink_to(KEPT_BYTES_MAX);
    }

    fn means_null(&self, field: usize, text: &str) -> bool {
        self.intake.means_null(field, text)
    }
}

/// Why a record is no ad event, as a reject says it.
pub fn refusal(unfit: Unfit) -> (Cause, String) {
    match unfit {
        Unfit::Missing(field) => {
            (Cause::Missing, format!("{field}: the ledger needs it, but it is missing"))
        }
        Unfit::Wrong { field, found, cause } => {
            (Cause::Type, format!("{field}: found \"{}\": {cause}", excerpt(found.as_bytes())))
        }
        Unfit::Forgotten(reason) => (Cause::Late, reason),
    }
}
