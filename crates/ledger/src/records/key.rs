//! The keys of records: a kind, and then numbers or a hash, big-endian.
//!
//! ```text
//! numbered   kind | owner 4 | part 4 | index 7
//! hashed     kind | hash 15
//! device     kind | hash of the device 11 | campaign, or account with the top bit set 4
//! queued     kind | hash of the queue 9 | place 6
//! ```
//!
//! Hashes are xxh3-128 under the ledger's secret seed, so that no sender can aim for a collision.

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::event::put_bytes;

/// The key of the caller's mark. Its value is four bytes of expiry, and then the mark.
pub const MARK_KEY: &[u8] = &Key::MARK.bytes();

/// How many bytes all of one device's keys share.
pub const DEVICE_PREFIX_LEN: usize = 12;

/// A key's first byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Ledger = 0,
    AccountSettings = 1,
    Account = 2,
    StatementDay = 3,
    StatementEntry = 4,
    /// A deposit or an adjustment, by its id.
    Receipt = 5,
    CampaignSettings = 6,
    Campaign = 7,
    CampaignDay = 8,
    Uniques = 9,
    Queue = 10,
    Queued = 11,
    /// Of the released format: the queue that a win or an impression waits in.
    QueuedNotice = 12,
    /// Of the released format: an unattributed event.
    Pending = 13,
    Hold = 14,
    /// Of the released format: an event, by what tells its duplicates.
    Seen = 15,
    Auction = 16,
    Device = 17,
    /// How many rows have had one identity.
    Twins = 18,
    /// A conversion or an action, by its serial.
    Claim = 19,
    /// A click, by what tells its duplicates.
    Click = 20,
    Link = 21,
    Dispute = 22,
    /// Says that events joined a queue, so that they are found when they expire.
    Arrival = 23,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u128);

impl Key {
    pub const HEAD: Key = Key::numbered(Family::Ledger, 0, 0, 0);
    pub const MARK: Key = Key::numbered(Family::Ledger, 0, 0, 1);
    pub const TERMS: Key = Key::numbered(Family::Ledger, 0, 0, 2);
    pub const WAITING: Key = Key::numbered(Family::Ledger, 0, 0, 3);
    pub const REVISION: Key = Key::numbered(Family::Ledger, 0, 0, 4);

    pub const fn numbered(family: Family, owner: u32, part: i32, index: u64) -> Key {
        let (owner, part) = (owner as u128, part as u32 as u128);
        Key((family as u128) << 120 | owner << 88 | part << 56 | (index << 8 >> 8) as u128)
    }

    pub const fn of(family: Family, owner: u32) -> Key {
        Key::numbered(family, owner, 0, 0)
    }

    pub fn is_in(self, family: Family) -> bool {
        self.0 >> 120 == family as u128
    }

    /// Of a numbered key: its account or campaign.
    pub fn owner(self) -> u32 {
        (self.0 >> 88) as u32
    }

    /// Of a device's record: whether it is an account's, and the account or campaign.
    pub fn device_owner(self) -> (bool, u32) {
        (self.0 & 1 << 31 != 0, self.0 as u32 & !(1 << 31))
    }

    /// From a device's key: its record for a campaign.
    pub fn in_campaign(self, campaign: u32) -> Key {
        Key(self.0 | u128::from(campaign))
    }

    /// From a device's key: its record for an account.
    pub fn in_account(self, account: u32) -> Key {
        self.in_campaign(account | 1 << 31)
    }

    /// From a queue's key: one of its events.
    pub fn queued(self, place: u64) -> Key {
        let hash = self.0 << 8 >> 56 << 48;
        Key((Family::Queued as u128) << 120 | hash | u128::from(place << 16 >> 16))
    }

    /// From the key of a queued event: that of its queue's place 0.
    pub fn first_queued(self) -> Key {
        Key(self.0 >> 48 << 48)
    }

    pub const fn bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Key> {
        Some(Key(u128::from_be_bytes(bytes.try_into().ok()?)))
    }
}

/// Makes the keys that hold a hash.
pub struct Hasher {
    seed: u64,
    buffer: Vec<u8>,
}

impl Hasher {
    pub fn new(seed: u64) -> Self {
        Self { seed, buffer: Vec::new() }
    }

    /// `tag` keeps apart ids of different meanings within one family.
    #[inline]
    pub fn key(&mut self, family: Family, owner: u32, tag: u8, ids: &[&[u8]]) -> Key {
        self.buffer.clear();
        self.buffer.extend_from_slice(&owner.to_le_bytes());
        self.buffer.push(tag);
        for id in ids {
            put_bytes(&mut self.buffer, id);
        }
        Key((family as u128) << 120 | xxh3_128_with_seed(&self.buffer, self.seed) >> 8)
    }

    /// What the keys of a device start with. `None` if it is anonymous.
    #[inline]
    pub fn device(&mut self, id: &str) -> Option<Key> {
        (!id.is_empty())
            .then(|| Key(self.key(Family::Device, 0, 0, &[id.as_bytes()]).0 >> 32 << 32))
    }
}
