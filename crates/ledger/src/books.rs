//! The books: opening them, and checkpoints.
//!
//! [`Books::book`], [`Books::change`], [`Books::hold`] and [`Books::revise`] are the logged steps.
//! Replayed from any checkpoint, they give the same books and the same rows in the same order.
//! Every other call changes only caches, pacers and what campaigns were lately asked about.

mod actions;
mod attribution;
mod auctions;
mod backlog;
mod changes;
mod claims;
mod decide;
mod draft;
mod entries;
mod extras;
mod forgetting;
mod holding;
mod installs;
mod limits;
mod notices;
mod passing;
mod posting;
mod preview;
mod pricing;
mod queues;
mod reads;
mod released;
mod reversals;
mod routing;
mod row_ids;
mod shards;
mod split;
mod standing;
mod survey;
#[cfg(test)]
mod tests;
mod upkeep;
mod warming;
mod watch;

use std::io;
use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_plan::Terms;
use serde::de::DeserializeOwned;

pub use self::backlog::Touched;
pub use self::draft::Draft;
use self::extras::Revision;
pub use self::extras::{CapCount, DeviceNews, Extras};
use self::posting::Scratch;
pub use self::preview::Preview;
use self::shards::Dealing;
pub use self::shards::{Steps, Team, Workload};
pub use self::split::{Portion, Split};
pub use self::survey::Survey;
pub use self::watch::{Changed, Watch};
use crate::records::codec::{Blob, NEVER, Record, nanos};
use crate::records::key::{Family, Hasher, Key};
use crate::records::{BooksCheckpoint, Records, damaged};
use crate::routing::partition_of;
use crate::state::account::Account;
use crate::state::campaign::Campaign;
use crate::state::head::{Head, StoredSettings, Upgrade, VERSION};
use crate::state::holds::Live;
use crate::state::roster::Roster;
use crate::state::waiting::Waiting;
use crate::{CampaignSettings, Money, Row, Store, max_cpm};

/// About what a changed campaign or account adds to a checkpoint.
const SAVED_BYTES: usize = 1024;

/// When a step happens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    /// The wall clock, which may step either way.
    pub now: Nanos,
    /// A time that has surely come. The books forget by the latest so far.
    pub trusted: Nanos,
}

/// Takes the rows of the `ledger` stream.
pub type Rows<'a> = &'a mut dyn FnMut(&Row);

/// Accounts, campaigns, and all that is remembered of their events.
///
/// After an [`io::Error`] they may be half changed, and must be opened again.
///
/// ```
/// use std::sync::Arc;
///
/// use bidtally_ledger::{Books, Catalog, Event, Kind, MemoryStore, Money, Price, Time};
///
/// let (mut books, _) = Books::open(Arc::new(MemoryStore::new()), 7)?;
/// let catalog = r#"{"accounts": {"acme": {}}, "campaigns": {"c1": {"account": "acme"}}}"#;
/// for change in serde_json::from_str::<Catalog>(catalog)?.changes() {
///     books.check(&change)??;
///     books.change(Time::default(), &change, &mut |_| {})?;
/// }
///
/// let (kind, price) = (Kind::Impression, Price::Cpm(Money::whole(2).0));
/// let mut events = Vec::new();
/// for _ in 0..3 {
///     Event { kind, campaign: "c1", auction: "a1", price, ..Event::default() }.put(&mut events);
/// }
/// books.book(Time::default(), &events, &mut |_| {})?;
/// assert_eq!(books.account("acme", 0)?.ok_or("no account")?.balance.to_string(), "-0.002");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Books {
    head: Head,
    terms: Arc<Terms>,
    /// What the terms make of it.
    max_cpm: Money,
    records: Records,
    hasher: Hasher,
    accounts: Roster<Account>,
    campaigns: Roster<Campaign>,
    waiting: Waiting,
    extras: Extras,
    revision: Revision,
    device_news: Vec<DeviceNews>,
    /// Lent to each step, so that none allocates.
    scratch: Option<Box<Scratch>>,
    dealing: Dealing,
}

impl Books {
    /// Opens the books in a store, and gives the mark of their last checkpoint.
    ///
    /// An empty store gives new books and an empty mark. They hash keys with `seed`, which should
    /// be secret, and need a checkpoint before any step is logged.
    pub fn open(store: Arc<dyn Store>, seed: u64) -> io::Result<(Books, Vec<u8>)> {
        Self::open_in_shards(store, seed, 1)
    }

    /// As [`open`](Self::open), with the accounts dealt out to so many shards, for
    /// [`book_together`](Self::book_together). What is stored does not depend on their number.
    pub fn open_in_shards(
        store: Arc<dyn Store>,
        seed: u64,
        shards: usize,
    ) -> io::Result<(Books, Vec<u8>)> {
        let mut records = Records::new(store);
        let head = records.find(Key::HEAD)?;
        let head = head.unwrap_or(Head { version: VERSION, seed, ..Head::default() });
        head.check_version()?;
        records.forget_until(head.forgotten);
        let Blob(mark) = records.find(Key::MARK)?.unwrap_or_default();
        let terms = records.find(Key::TERMS)?.unwrap_or_default();
        let mut books = Books {
            max_cpm: max_cpm::of_ledger(&terms),
            terms: Arc::new(terms),
            waiting: records.find(Key::WAITING)?.unwrap_or_default(),
            extras: Extras::default(),
            revision: records.find(Key::REVISION)?.unwrap_or_default(),
            device_news: Vec::new(),
            hasher: Hasher::new(head.seed),
            accounts: Roster::new(head.seed, shards),
            campaigns: Roster::new(head.seed, shards),
            scratch: None,
            dealing: Dealing::default(),
            records,
            head,
        };
        books.load_catalog()?;
        Ok((books, mark))
    }

    fn load_catalog(&mut self) -> io::Result<()> {
        for number in 0..self.head.accounts {
            let key = Key::of(Family::AccountSettings, number);
            let Some((id, settings)) = self.load_settings(key)? else {
                self.accounts.push_vacancy();
                continue;
            };
            let mut account = Account::new(id, number, settings);
            self.load_state(Key::of(Family::Account, number), &mut account)?;
            self.add_account(account);
        }
        for number in 0..self.head.campaigns {
            let key = Key::of(Family::CampaignSettings, number);
            let Some((id, settings)) = self.load_settings::<CampaignSettings>(key)? else {
                self.campaigns.push_vacancy();
                continue;
            };
            let account = self.accounts.find(&settings.account).ok_or_else(|| damaged(key))?;
            let mut campaign = Campaign::new(id, number, account, settings)?;
            self.load_state(Key::of(Family::Campaign, number), &mut campaign)?;
            self.add_campaign(campaign);
            self.look_ahead(number, self.head.forgotten, 0);
        }
        Ok(())
    }

    fn add_account(&mut self, account: Account) {
        let shard = partition_of(account.id.as_bytes(), self.accounts.shard_count() as u32);
        self.accounts.push(account.id.clone(), shard as usize, account);
    }

    fn add_campaign(&mut self, campaign: Campaign) {
        let (id, account) = (campaign.id.clone(), campaign.account);
        self.accounts.cached(account).campaigns.insert(id.clone());
        self.campaigns.push(id, self.accounts.shard_of(account), campaign);
    }

    fn load_settings<T: DeserializeOwned>(
        &mut self,
        key: Key,
    ) -> io::Result<Option<(Arc<str>, T)>> {
        let StoredSettings { id, json } = self.records.require(key)?;
        if id.is_empty() {
            return Ok(None);
        }
        Ok(Some((id.into(), serde_json::from_slice(&json).map_err(|_| damaged(key))?)))
    }

    fn load_state(&mut self, key: Key, state: &mut impl Record) -> io::Result<()> {
        if self.records.load(key, state)? { Ok(()) } else { Err(damaged(key)) }
    }

    /// The currency of the books, once they hold any money. It must not change then.
    pub fn currency(&self) -> Option<&str> {
        self.head.has_money.then_some(&self.terms.currency)
    }

    /// Replaces the terms. This is no logged step, so a checkpoint must follow before the next.
    /// A new rate may make a [backlog](Self::has_backlog).
    pub fn set_terms(&mut self, terms: &Terms) {
        (self.terms, self.max_cpm) = (Arc::new(terms.clone()), max_cpm::of_ledger(terms));
        if self.is_replaying_release() {
            self.head.upgrade = Upgrade::Due;
        }
        self.waiting.set_rated(terms.rates.keys().chain([&terms.currency]));
    }

    #[inline]
    fn live(&self, now: Nanos) -> Live {
        Live::at(now, &self.terms, self.head.exp_max)
    }

    /// When the first event came.
    pub fn began(&self) -> Option<Nanos> {
        self.head.began
    }

    /// Does a logged step: lets time pass, and lends it the scratch space.
    fn step(
        &mut self,
        time: Time,
        step: impl FnOnce(&mut Self, &mut Scratch) -> io::Result<()>,
    ) -> io::Result<()> {
        self.pass_time(time)?;
        self.with_scratch(step)
    }

    fn pass_time(&mut self, time: Time) -> io::Result<()> {
        self.records.forget_until(time.trusted);
        if self.head.upgrade == Upgrade::Due {
            self.finish_upgrade(time.now)?;
        }
        let Head { began, bids_from, events_from, .. } = &mut self.head;
        let spans = [(bids_from, self.terms.billing_wait), (events_from, self.terms.dedup_for)];
        for (from, span) in spans {
            let floor = self.records.forgotten().saturating_sub(nanos(span));
            // It never falls: a longer span brings back nothing that was forgotten.
            if began.is_some_and(|began| began <= floor) {
                *from = Some(floor).max(*from);
            }
        }
        Ok(())
    }

    fn with_scratch<T>(&mut self, work: impl FnOnce(&mut Self, &mut Scratch) -> T) -> T {
        let mut scratch = self.scratch.take().unwrap_or_default();
        let result = work(self, &mut scratch);
        self.scratch = Some(scratch);
        result
    }

    /// The heap that the changes since the last checkpoint hold.
    pub fn dirty_bytes(&self) -> usize {
        let unsaved = self.accounts.dirty_count() + self.campaigns.dirty_count();
        self.records.dirty_bytes() + unsaved * SAVED_BYTES
    }

    /// Freezes the changes so far, with the caller's place in its log. They stay readable until
    /// [`checkpoint_done`](Self::checkpoint_done).
    pub fn checkpoint(&mut self, mark: &[u8]) -> Arc<BooksCheckpoint> {
        let records = &mut self.records;
        self.accounts.save_dirty(|account| account.save(records));
        self.campaigns.save_dirty(|campaign| campaign.save(records));
        if std::mem::take(&mut self.waiting.is_dirty) {
            records.save(Key::WAITING, &self.waiting);
        }
        (self.head.accounts, self.head.campaigns) = (self.accounts.len(), self.campaigns.len());
        self.head.forgotten = records.forgotten();
        records.save(Key::HEAD, &self.head);
        if self.revision.0 > 0 {
            records.save(Key::REVISION, &self.revision);
        }
        records.save(Key::TERMS, &*self.terms);
        records.save_with(Key::MARK, NEVER, |out| out.rest().extend_from_slice(mark));
        records.freeze()
    }

    /// Says that the store has the last checkpoint.
    pub fn checkpoint_done(&mut self) {
        self.records.thaw();
    }
}
