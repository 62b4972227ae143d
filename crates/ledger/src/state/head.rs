//! The records that describe the ledger itself: its head, its terms, and stored settings.

use std::io;
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_plan::Terms;

use crate::EventCounts;
use crate::records::codec::{Record, RecordDecoder, Seconds, Writer};

/// Of every stored form of this crate, holds in the log included.
pub const VERSION: u32 = 2;

/// Its records are read as they are: each of today's only adds to one of those.
const RELEASED_VERSION: u32 = 1;

/// Where books stand that began in the released format.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Upgrade {
    /// They began in today's.
    #[default]
    Needless,
    /// The end of their log may have yet to be replayed, which takes the rules it was written
    /// under.
    Replaying,
    /// The next step finishes it.
    Due,
    /// It was finished at this time.
    Done(Seconds),
}

#[derive(Clone, Copy, Default)]
pub struct Head {
    pub version: u32,
    pub seed: u64,
    pub forgotten: Nanos,
    pub began: Option<Nanos>,
    /// A bid or a loss dated before this could be a duplicate of a forgotten one.
    pub bids_from: Option<Nanos>,
    /// The same, for the other events.
    pub events_from: Option<Nanos>,
    pub has_money: bool,
    pub accounts: u32,
    pub campaigns: u32,
    /// The last number given to a hold or a claim.
    pub serial: u64,
    /// All but `waiting`, which the queues count.
    pub events: EventCounts,
    /// The longest `exp` that a hold has had.
    pub exp_max: Seconds,
    pub upgrade: Upgrade,
}

impl Head {
    pub fn check_version(&self) -> io::Result<()> {
        let found = self.version;
        if (RELEASED_VERSION..=VERSION).contains(&found) {
            return Ok(());
        }
        let cause = format!("the ledger has format {found}, and this build reads up to {VERSION}");
        Err(io::Error::new(io::ErrorKind::InvalidData, cause))
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

impl Record for Head {
    fn put(&self, out: &mut Writer) {
        out.number(VERSION);
        out.number(self.seed);
        out.signed(self.forgotten);
        let times = [self.began, self.bids_from, self.events_from];
        let [began, bids_from, events_from] = times.map(|time| time.is_some());
        out.flags([began, bids_from, events_from, self.has_money]);
        times.into_iter().flatten().for_each(|time| out.signed(time));
        out.number(self.accounts);
        out.number(self.campaigns);
        let EventCounts { booked, duplicates, unattributed, audits, too_old, .. } = self.events;
        for count in [self.serial, booked, duplicates, unattributed, audits, too_old] {
            out.number(count);
        }
        let EventCounts { expired, dropped, reversed, .. } = self.events;
        let upgrade = match self.upgrade {
            Upgrade::Needless => 0,
            Upgrade::Replaying => 1,
            Upgrade::Due => 2,
            Upgrade::Done(time) => 3 + u64::from(time),
        };
        for number in [expired, dropped, reversed, self.exp_max.into(), upgrade] {
            out.number(number);
        }
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.version = from.number()?;
        if self.check_version().is_err() {
            // The caller names the version, which says more than "damaged".
            *from.rest() = &[];
            return Some(());
        }
        (self.seed, self.forgotten) = (from.number()?, from.signed()?);
        let [has_times @ .., has_money] = from.flags::<4>()?;
        self.has_money = has_money;
        let times = [&mut self.began, &mut self.bids_from, &mut self.events_from];
        for (time, is_stored) in times.into_iter().zip(has_times) {
            *time = if is_stored { Some(from.signed()?) } else { None };
        }
        (self.accounts, self.campaigns) = (from.number()?, from.number()?);
        let EventCounts { booked, duplicates, unattributed, audits, too_old, .. } =
            &mut self.events;
        for count in [&mut self.serial, booked, duplicates, unattributed, audits, too_old] {
            *count = from.number()?;
        }
        if self.version == RELEASED_VERSION {
            self.upgrade = Upgrade::Replaying;
            return Some(());
        }
        let EventCounts { expired, dropped, reversed, .. } = &mut self.events;
        for count in [expired, dropped, reversed] {
            *count = from.number()?;
        }
        self.exp_max = from.number()?;
        self.upgrade = match from.number::<u64>()? {
            0 => Upgrade::Needless,
            1 => Upgrade::Replaying,
            2 => Upgrade::Due,
            time => Upgrade::Done((time - 3).try_into().ok()?),
        };
        Some(())
    }
}

impl Record for Terms {
    fn put(&self, out: &mut Writer) {
        out.bytes(&self.currency);
        out.count(self.rates.len());
        for (currency, &rate) in &self.rates {
            out.bytes(currency);
            out.amount(rate);
        }
        let Terms { dedup_for, click_window, view_window, action_window, .. } = *self;
        let windows = [dedup_for, click_window, view_window, action_window];
        for duration in windows.into_iter().chain([self.hold_for, self.billing_wait]) {
            put_duration(duration, out);
        }
        put_duration(self.bids_for, out);
        out.amount(self.max_cpm.unwrap_or_default());
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.currency = from.text()?.into();
        for _ in 0..from.count()? {
            self.rates.insert(from.text()?.into(), from.amount()?);
        }
        let Terms { dedup_for, click_window, view_window, action_window, .. } = self;
        let windows = [dedup_for, click_window, view_window, action_window];
        for duration in windows.into_iter().chain([&mut self.hold_for, &mut self.billing_wait]) {
            *duration = Duration::from_nanos(from.number()?);
        }
        if !from.rest().is_empty() {
            self.bids_for = Duration::from_nanos(from.number()?);
            self.max_cpm = Some(from.amount()?).filter(|max| max.0 != 0);
        }
        Some(())
    }
}

fn put_duration(duration: Duration, out: &mut Writer) {
    out.number(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX));
}

/// An account's or a campaign's id, and its settings in the JSON of the API. With no id, its
/// number is vacant.
#[derive(Default)]
pub struct StoredSettings {
    pub id: String,
    pub json: Vec<u8>,
}

impl Record for StoredSettings {
    fn put(&self, out: &mut Writer) {
        out.bytes(&self.id);
        out.bytes(&self.json);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.id, self.json) = (from.text()?.into(), from.bytes()?.into());
        Some(())
    }
}
