//! What a campaign, or an account with caps, remembers of one device.

use std::time::Duration;

use bidtally_expr::Nanos;

use super::calendar::DayNumber;
use super::holds::Live;
use super::touch_history::TouchHistory;
use crate::Cap;
use crate::records::codec::{Record, RecordDecoder, Seconds, Writer, nanos};

/// So that a cap that is added later has something to go by.
const IMPRESSIONS_MIN: usize = 5;

const TOUCHED_BY_MAX: usize = 256;

/// How much of a device's past some caps need.
#[derive(Clone, Copy)]
pub struct History {
    pub impressions: usize,
    pub life: Duration,
}

impl History {
    pub fn new(caps: &[Cap]) -> Self {
        let impressions = caps.iter().map(|cap| cap.impressions as usize);
        let life = caps.iter().map(|cap| cap.per.duration()).max().unwrap_or_default();
        Self { impressions: impressions.fold(IMPRESSIONS_MIN, usize::max), life }
    }
}

/// A hold's place under the caps.
#[derive(Clone, Copy)]
pub struct Slot {
    pub serial: u64,
    pub end: Seconds,
}

#[derive(Default)]
pub struct Device {
    /// The newest, in ascending order.
    impressions: Vec<Nanos>,
    impressions_until: Seconds,
    /// A day whose uniques are known to hold the device. It lasts as the impressions do.
    pub counted_on: Option<DayNumber>,
    slots: Vec<Slot>,
    slots_until: Seconds,
    pub touch_history: TouchHistory,
    /// Its id as it was sent. Kept events refer to it here, so that forgetting it is one removal.
    pub id: Vec<u8>,
    /// The id lasts at least until then, and as long as the rest does.
    id_until: Seconds,
    /// Of an account's record: the campaigns with an `app` that touched the device, and until when.
    pub touched_by: Vec<(u32, Seconds)>,
}

impl Device {
    #[inline]
    pub fn add_impression(&mut self, time: Nanos, kept: usize, until: Seconds) {
        self.impressions.insert(self.impressions.partition_point(|&known| known <= time), time);
        self.impressions.drain(..self.impressions.len().saturating_sub(kept));
        self.impressions_until = self.impressions_until.max(until);
    }

    /// The newest, in ascending order.
    pub fn impressions(&self) -> &[Nanos] {
        &self.impressions
    }

    #[inline]
    pub fn keep_id(&mut self, id: &[u8], until: Seconds) {
        id.clone_into(&mut self.id);
        self.id_until = self.id_until.max(until);
    }

    pub fn add_touch_by(&mut self, campaign: u32, until: Seconds) {
        let known = self.touched_by.iter().position(|&(known, _)| known == campaign);
        let before = known.map_or(0, |place| self.touched_by.remove(place).1);
        self.touched_by.push((campaign, until.max(before)));
        self.touched_by.drain(..self.touched_by.len().saturating_sub(TOUCHED_BY_MAX));
    }

    pub fn add_slot(&mut self, slot: Slot, live: Live, until: Seconds) {
        self.slots.retain(|slot| live.contains(slot.end));
        self.slots.push(slot);
        self.slots_until = self.slots_until.max(until);
    }

    /// Says whether it was there.
    pub fn remove_slot(&mut self, serial: u64) -> bool {
        let place = self.slots.iter().position(|slot| slot.serial == serial);
        place.map(|place| self.slots.remove(place)).is_some()
    }

    /// Whether one more impression would break a cap.
    pub fn is_capped(&self, caps: &[Cap], now: Nanos, live: Live) -> bool {
        let held = self.slots.iter().filter(|slot| live.contains(slot.end)).count();
        caps.iter().any(|cap| {
            let since = now.saturating_sub(nanos(cap.per.duration()));
            let older = self.impressions.partition_point(|&time| time <= since);
            self.impressions.len() - older + held >= cap.impressions as usize
        })
    }
}

impl Record for Device {
    #[inline]
    fn expiry(&self) -> Seconds {
        let slots_until = if self.slots.is_empty() { 0 } else { self.slots_until };
        let own = self
            .impressions_until
            .max(slots_until)
            .max(self.id_until)
            .max(self.touch_history.expiry());
        self.touched_by.iter().fold(own, |latest, &(_, until)| latest.max(until))
    }

    fn put(&self, out: &mut Writer) {
        let (has_impressions, has_slots) = (!self.impressions.is_empty(), !self.slots.is_empty());
        let (has_id, was_touched) = (!self.id.is_empty(), !self.touched_by.is_empty());
        out.flags([has_impressions, self.counted_on.is_some(), has_slots, has_id, was_touched]);
        if has_impressions {
            out.until(self.impressions_until);
            out.count(self.impressions.len());
            self.impressions.iter().for_each(|&time| out.time(time));
        }
        if let Some(day) = self.counted_on {
            out.signed(day);
        }
        if has_slots {
            out.until(self.slots_until);
            out.count(self.slots.len());
        }
        for slot in &self.slots {
            out.number(slot.serial);
            out.number(slot.end);
        }
        if has_id {
            out.bytes(&self.id);
            out.until(self.id_until);
        }
        if was_touched {
            out.count(self.touched_by.len());
        }
        for &(campaign, until) in &self.touched_by {
            out.number(campaign);
            out.until(until);
        }
        self.touch_history.put(out);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        let [has_impressions, is_counted, has_slots, has_id, was_touched] = from.flags()?;
        if has_impressions {
            self.impressions_until = from.until()?;
            for _ in 0..from.count()? {
                self.impressions.push(from.time()?);
            }
        }
        if is_counted {
            self.counted_on = Some(from.signed()?);
        }
        if self.impressions_until == 0 {
            self.impressions.clear();
            self.counted_on = None;
        }
        if has_slots {
            self.slots_until = from.until()?;
            for _ in 0..from.count()? {
                let slot = Slot { serial: from.number()?, end: from.number()? };
                self.slots.extend((self.slots_until != 0).then_some(slot));
            }
        }
        if has_id {
            self.id.extend_from_slice(from.bytes()?);
            self.id_until = from.until()?;
        }
        for _ in 0..if was_touched { from.count()? } else { 0 } {
            let (campaign, until) = (from.number()?, from.until()?);
            self.touched_by.extend((until != 0).then_some((campaign, until)));
        }
        self.touch_history.take(from)
    }

    #[inline]
    fn clear(&mut self) {
        self.impressions.clear();
        self.slots.clear();
        self.id.clear();
        self.touched_by.clear();
        (self.impressions_until, self.counted_on, self.slots_until, self.id_until) =
            (0, None, 0, 0);
        self.touch_history.clear();
    }
}
