//! Deals one ledger's books out to the shards of a cluster, by account.
//!
//! Keys hold the numbers of accounts and campaigns, some of them inside a hash. Every portion
//! therefore keeps the seed and the numbering, with the numbers of other portions left vacant.
//!
//! | Records | Go to |
//! |---|---|
//! | accounts, campaigns, days, statements, deposit ids, devices, disputes, claims | their account's portion |
//! | waiting events | their account's portion, or that of the campaign's id if it is unknown |
//! | auctions, holds and other marks of events, whose owner is hashed | every portion with a campaign, until they expire |
//! | the counts of the ledger as a whole | one portion, but each has its own of unattributed events |

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::Books;
use crate::records::codec::{Blob, NEVER, Record, Writer};
use crate::records::key::{Family, Key};
use crate::records::{Records, damaged, decode};
use crate::state::claim::Claim;
use crate::state::head::{Head, StoredSettings};
use crate::state::released::Pending;
use crate::state::waiting::Sieve;
use crate::{Entry, Event, EventCounts, MemoryStore, Store, Visit, expiry_of};

const OF_ACCOUNTS: [Family; 4] =
    [Family::AccountSettings, Family::Account, Family::StatementDay, Family::StatementEntry];
const OF_CAMPAIGNS: [Family; 5] = [
    Family::CampaignSettings,
    Family::Campaign,
    Family::CampaignDay,
    Family::Uniques,
    Family::Dispute,
];

/// Whole books, as of their last checkpoint. It only reads them.
pub struct Split {
    store: Arc<dyn Store>,
    books: Books,
}

/// What one shard gets.
#[derive(Clone, Copy)]
pub struct Portion<'a> {
    /// Whether it owns the account, or the unknown campaign, of this id. Just one portion does.
    pub owns: &'a dyn Fn(&str) -> bool,
    /// Whether it gets the counts of the ledger as a whole. Just one portion does.
    pub has_counts: bool,
    /// What [`Books::open`] will give as its mark.
    pub mark: &'a [u8],
}

impl Split {
    /// Opens the books in a store.
    pub fn open(store: Arc<dyn Store>) -> io::Result<Self> {
        Ok(Self { books: Books::open(store.clone(), 0)?.0, store })
    }

    /// Each campaign's id, with its account's.
    pub fn campaigns(&self) -> Vec<(String, String)> {
        self.books.campaign_accounts().map(|(id, account)| (id.into(), account.into())).collect()
    }

    /// Writes a portion to an empty store, which is of no use after an error.
    pub fn write(&mut self, portion: Portion, to: &dyn Store) -> io::Result<()> {
        let forgotten = self.books.head.forgotten;
        let mut dealer = Dealer::new(&mut self.books, portion);
        to.commit(forgotten, &mut |put| {
            self.store.scan(&[], &mut |key, value| {
                let key = Key::from_bytes(key).ok_or_else(|| damaged(Key::HEAD))?;
                if expiry_of(value) > forgotten { dealer.deal(key, value, put) } else { Ok(()) }
            })
        })?;
        dealer.finish(to)
    }
}

/// Is shown every record in order, and passes on those of one portion.
struct Dealer<'a> {
    books: &'a mut Books,
    portion: Portion<'a>,
    /// By number: whether the portion has it.
    accounts: Vec<bool>,
    campaigns: Vec<bool>,
    has_campaign: bool,
    /// Those of the statement entries so far.
    receipts: BTreeSet<Key>,
    sieve: Sieve,
}

impl<'a> Dealer<'a> {
    fn new(books: &'a mut Books, portion: Portion<'a>) -> Self {
        let accounts: Vec<bool> = (0..books.accounts.len())
            .map(|number| books.accounts.has(number) && (portion.owns)(&books.accounts[number].id))
            .collect();
        let is_ours = |number| accounts[books.campaigns[number].account as usize];
        let campaigns: Vec<bool> = (0..books.campaigns.len())
            .map(|number| books.campaigns.has(number) && is_ours(number))
            .collect();
        let (has_campaign, receipts, sieve) =
            (campaigns.contains(&true), BTreeSet::new(), Sieve::default());
        Self { books, portion, accounts, campaigns, has_campaign, receipts, sieve }
    }

    fn deal(&mut self, key: Key, value: &[u8], put: Visit) -> io::Result<()> {
        if key.is_in(Family::Queued) {
            let Blob(event) = read(key, value)?;
            let event = Event::take(&mut &event[..]).ok_or_else(|| damaged(key))?;
            if self.owns_event(&event) && !self.books.waiting.is_dropped(key, &event) {
                put(&self.sieve.keep(&mut self.books.hasher, key, &event)?.bytes(), value)?;
            }
        } else if key.is_in(Family::Queue) {
            self.sieve.see_queue(key);
        } else if self.takes(key, value)? {
            put(&key.bytes(), value)?;
        } else if key.is_in(Family::AccountSettings) || key.is_in(Family::CampaignSettings) {
            let mut vacancy = Vec::new();
            StoredSettings::default().put(&mut Writer::new(&mut vacancy, NEVER));
            put(&key.bytes(), &vacancy)?;
        }
        Ok(())
    }

    /// Whether the portion gets a record as it stands.
    fn takes(&mut self, key: Key, value: &[u8]) -> io::Result<bool> {
        let has = |owned: &[bool], number: u32| owned.get(number as usize) == Some(&true);
        let is_in = |families: &[Family]| families.iter().any(|&family| key.is_in(family));
        if key.is_in(Family::StatementEntry) && has(&self.accounts, key.owner()) {
            self.receipts.insert(self.books.receipt_key(key.owner(), &read::<Entry>(key, value)?));
        }
        Ok(match key {
            Key::HEAD | Key::MARK | Key::WAITING => false,
            _ if key.is_in(Family::Ledger) => true,
            _ if key.is_in(Family::Arrival) => self.sieve.has_events(),
            _ if is_in(&[Family::Claim, Family::Click]) => {
                has(&self.campaigns, read::<Claim>(key, value)?.campaign)
            }
            _ if is_in(&OF_ACCOUNTS) => has(&self.accounts, key.owner()),
            _ if is_in(&OF_CAMPAIGNS) => has(&self.campaigns, key.owner()),
            _ if key.is_in(Family::Receipt) => self.receipts.remove(&key),
            _ if key.is_in(Family::Device) => match key.device_owner() {
                (true, account) => has(&self.accounts, account),
                (false, campaign) => has(&self.campaigns, campaign),
            },
            _ if key.is_in(Family::Pending) => {
                let Pending { event, .. } = read(key, value)?;
                self.owns_event(&Event::take(&mut &event[..]).ok_or_else(|| damaged(key))?)
            }
            _ => self.has_campaign,
        })
    }

    fn owns_event(&self, event: &Event) -> bool {
        match self.books.campaigns.find(event.campaign) {
            Some(number) => self.campaigns[number as usize],
            None => (self.portion.owns)(event.campaign),
        }
    }

    /// Writes the records that sum the others up.
    fn finish(self, to: &dyn Store) -> io::Result<()> {
        let Self { books, portion, campaigns, sieve, .. } = self;
        let owned = (0..).zip(campaigns).filter(|&(_, is_owned)| is_owned);
        let unattributed =
            owned.map(|(number, _)| books.campaigns[number].tally.counts().unattributed);
        let counts = if portion.has_counts { books.head.events } else { EventCounts::default() };
        let events = EventCounts { unattributed: unattributed.sum(), ..counts };

        let mut records = Records::new(Arc::new(MemoryStore::new()));
        records.forget_until(books.head.forgotten);
        records.save(Key::HEAD, &Head { events, ..books.head });
        records.save(Key::MARK, &Blob(portion.mark.to_vec()));
        sieve.save(&books.waiting, &mut records, &mut books.hasher);
        records.freeze().commit(to)
    }
}

fn read<R: Record + Default>(key: Key, value: &[u8]) -> io::Result<R> {
    let mut record = R::default();
    if decode(key, value, 0, &mut record)? { Ok(record) } else { Err(damaged(key)) }
}
