//! The records that only the released format wrote. They are read until they expire.

use super::calendar::DayNumber;
use crate::records::codec::{Record, RecordDecoder, Seconds, Writer};

/// Says that an event came, and no more.
#[derive(Default)]
pub struct Seen(pub Seconds);

impl Record for Seen {
    fn expiry(&self) -> Seconds {
        self.0
    }

    fn put(&self, _: &mut Writer) {}

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.0 = from.expiry();
        Some(())
    }
}

/// A conversion or an action that is not attributed yet.
#[derive(Default)]
pub struct Pending {
    pub until: Seconds,
    /// Where it counts as unattributed.
    pub day: DayNumber,
    pub event: Vec<u8>,
}

impl Record for Pending {
    fn expiry(&self) -> Seconds {
        self.until
    }

    fn put(&self, out: &mut Writer) {
        out.signed(self.day);
        out.bytes(&self.event);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.until, self.day) = (from.expiry(), from.signed()?);
        self.event.extend_from_slice(from.bytes()?);
        Some(())
    }

    fn clear(&mut self) {
        self.event.clear();
    }
}
