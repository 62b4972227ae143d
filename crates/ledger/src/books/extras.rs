//! What the books work out only for sinks: news of devices, and revisions.

use std::sync::Arc;

use bidtally_expr::Nanos;

use super::posting::{Booking, Scratch};
use super::{Books, Time};
use crate::Cap;
use crate::records::codec::{Record, RecordDecoder, Writer, nanos};

/// Leaves room below 2^53, whatever the clock says.
const CLOCK_MICROS_MAX: i64 = 1 << 52;

/// What the steps give beside their rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    /// [`Row::id`](crate::Row::id).
    pub row_ids: bool,
    /// See [`Books::take_device_news`].
    pub device_news: bool,
}

/// An impression under caps, or a device that is to be forgotten.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceNews {
    /// As [`device_id`](crate::device_id) gives it, and never empty.
    pub device: String,
    /// As [`Books::revision`].
    pub revision: u64,
    /// `None` if it is to be forgotten.
    pub count: Option<CapCount>,
}

/// What a device has seen of one campaign or account.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapCount {
    /// The campaign's or the account's id.
    pub owner: Arc<str>,
    /// Which of the two.
    pub is_account: bool,
    /// Those within the longest cap's period, up to the highest cap.
    pub impressions: u64,
    /// Until when they fill a cap, if they do.
    pub capped_until: Option<Nanos>,
    /// When the last of them stops counting.
    pub expires: Nanos,
}

/// The last number given out. It keeps up with the clock's microseconds, so that books that start
/// afresh or from an old export still pass what a sink holds.
#[derive(Default)]
pub(super) struct Revision(pub u64);

impl Books {
    /// This is no logged step, so a replay needs the extras that the steps first had.
    pub fn set_extras(&mut self, extras: Extras) {
        self.extras = extras;
    }

    /// Below 2^53. It never falls, and is stored with the books.
    pub fn revision(&self) -> u64 {
        self.revision.0
    }

    /// A step that only raises the [revision](Self::revision).
    pub fn revise(&mut self, time: Time) {
        self.revision.raise(time.now);
    }

    /// What the steps have had to tell since the last call, in order.
    pub fn take_device_news(&mut self) -> impl Iterator<Item = DeviceNews> {
        self.device_news.drain(..)
    }

    /// The device's records must be loaded, with the impression in them.
    #[inline(never)]
    pub(super) fn tell_of_impression(&mut self, booking: &Booking, scratch: &Scratch) {
        let campaign = &self.campaigns[booking.campaign];
        let account = &self.accounts[campaign.account];
        let owners = [
            (&campaign.id, false, &campaign.settings.caps, &scratch.device.record),
            (&account.id, true, &account.settings.caps, &scratch.other_device),
        ];
        let counts = owners.map(|(owner, is_account, caps, device)| {
            count(owner, is_account, caps, device.impressions(), booking.now)
        });
        for count in counts.into_iter().flatten() {
            self.tell(booking.now, booking.event.device, Some(count));
        }
    }

    pub(super) fn tell(&mut self, now: Nanos, device: &str, count: Option<CapCount>) {
        let revision = self.revision.raise(now);
        self.device_news.push(DeviceNews { device: device.into(), revision, count });
    }
}

/// `None` if there is no cap, or no impression that still counts.
fn count(
    owner: &Arc<str>,
    is_account: bool,
    caps: &[Cap],
    times: &[Nanos],
    now: Nanos,
) -> Option<CapCount> {
    let longest = caps.iter().map(|cap| nanos(cap.per.duration())).max()?;
    let highest = caps.iter().map(|cap| u64::from(cap.impressions)).max()?;
    let recent = &times[times.partition_point(|&time| time <= now.saturating_sub(longest))..];
    let expires = recent.last()?.saturating_add(longest);
    let full_until = |cap: &Cap| {
        let oldest = recent.get(recent.len().checked_sub(cap.impressions as usize)?)?;
        Some(oldest.saturating_add(nanos(cap.per.duration())))
    };
    Some(CapCount {
        owner: owner.clone(),
        is_account,
        impressions: highest.min(recent.len() as u64),
        capped_until: caps.iter().filter_map(full_until).max().filter(|&until| until > now),
        expires,
    })
}

impl Revision {
    pub fn raise(&mut self, now: Nanos) -> u64 {
        self.0 = (self.0 + 1).max((now / 1000).clamp(0, CLOCK_MICROS_MAX).unsigned_abs());
        self.0
    }
}

impl Record for Revision {
    fn put(&self, out: &mut Writer) {
        out.number(self.0);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.0 = from.number()?;
        Some(())
    }
}
