//! Books a run's ad events, in books that last only as long as the run.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bidtally_expr::{Batch, Nanos};
use bidtally_ledger::{Books, Change, Extras, Money, Overview, Row, RowBatch, Store, Time};
use bidtally_plan::{Ledger, Plan, PriceKey};
use bidtally_store::{DiskStore, random_seed};
use tempfile::TempDir;

use crate::events::{EventSpool, SpooledEvents};
use crate::{Options, RunError};

const PAGE_LEN: usize = 1000;

/// What a run needs to book ad events, and to keep rows for sinks.
#[derive(Clone, Debug, Default)]
pub struct Backfill {
    /// Applied before any event.
    pub catalog: Vec<Change>,
    /// For exchanges that encrypt prices.
    pub price_keys: Vec<PriceKey>,
    /// Whether to keep each booked row, for sinks that want events.
    pub keeps_events: bool,
    /// The joins and de-duplicated streams whose rows are kept for sinks, with those rows' times.
    pub row_streams: BTreeMap<usize, Range<Nanos>>,
}

/// What the ledger made of a run's events.
#[derive(Debug)]
pub struct Booked {
    /// How many were booked, were duplicates, or still wait.
    pub overview: Overview,
    /// The spend of all campaigns.
    pub spend: Money,
    /// Impressions whose price was not believed.
    pub disputed: u64,
}

/// What is left of the books: their summary, and their rows if those were kept.
pub(super) type Closed = (Booked, Option<SpooledEvents>);

/// Takes a batch of the `ledger` stream.
pub(super) type Count<'a> = &'a mut dyn FnMut(&Batch) -> io::Result<()>;

pub(super) struct Bookkeeper {
    books: Books,
    store: Arc<dyn Store>,
    rows: RowBatch,
    events: Option<EventSpool>,
    time: Time,
    dirty_bytes_max: usize,
    /// Last, so that the store is closed before it is removed.
    _folder: TempDir,
}

impl Bookkeeper {
    /// Opens new books, within `bytes_max` of memory.
    pub fn open(
        plan: &Plan,
        ledger: &Ledger,
        options: &Options,
        bytes_max: usize,
    ) -> io::Result<Self> {
        let folder =
            tempfile::Builder::new().prefix("bidtally-books-").tempdir_in(&options.temp_folder)?;
        let store: Arc<dyn Store> = Arc::new(DiskStore::open(folder.path(), bytes_max / 4)?);
        let (mut books, _) = Books::open(store.clone(), random_seed())?;
        books.set_terms(&ledger.terms);
        let row_ids = options.backfill.keeps_events;
        books.set_extras(Extras { row_ids, device_news: false });
        Ok(Self {
            events: row_ids.then(|| EventSpool::create(&options.temp_folder)).transpose()?,
            books,
            store,
            rows: RowBatch::new(plan),
            time: Time { now: options.arrival, trusted: options.arrival },
            // A checkpoint needs room to sort, and a table that grows is briefly there twice.
            dirty_bytes_max: bytes_max / 3,
            _folder: folder,
        })
    }

    /// A catalog makes no rows, since no event has come yet.
    pub fn apply(&mut self, options: &Options) -> Result<(), RunError> {
        for change in &options.backfill.catalog {
            let verdict = self.books.check(change).map_err(|cause| options.spill_error(cause))?;
            verdict.map_err(RunError::Catalog)?;
            let changed = self.books.change(self.time, change, &mut |_| {});
            changed.map_err(|cause| options.spill_error(cause))?;
        }
        Ok(())
    }

    pub fn book(&mut self, ad_events: &[u8], count: Count) -> io::Result<()> {
        let (rows, events, mut counted) = (&mut self.rows, &mut self.events, Ok(()));
        self.books.book(self.time, ad_events, &mut |row: &Row| {
            if let (Some(events), Ok(())) = (events.as_mut(), &counted) {
                counted = events.push(row);
            }
            rows.push(row);
            if rows.is_full() && counted.is_ok() {
                counted = drain(rows, count);
            }
        })?;
        counted?;
        if self.books.dirty_bytes() > self.dirty_bytes_max {
            self.checkpoint()?;
        }
        Ok(())
    }

    #[cold]
    fn checkpoint(&mut self) -> io::Result<()> {
        self.books.checkpoint(b"run").commit(&*self.store)?;
        self.books.checkpoint_done();
        while self.store.tidy()? {}
        Ok(())
    }

    pub fn finish(mut self, count: Count) -> io::Result<Closed> {
        drain(&mut self.rows, count)?;
        let (mut spend, mut after) = (Money::ZERO, None);
        loop {
            let page = self.books.accounts(after.as_deref(), PAGE_LEN, self.time.now)?;
            page.items.iter().for_each(|account| spend += account.spend);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        let events = self.events.take().map(EventSpool::finish).transpose()?;
        let (overview, disputed) = (self.books.overview()?, self.books.disputed());
        Ok((Booked { overview, spend, disputed }, events))
    }
}

fn drain(rows: &mut RowBatch, count: Count) -> io::Result<()> {
    let mut counted = Ok(());
    rows.drain(&mut |batch| {
        if counted.is_ok() {
            counted = count(batch);
        }
    });
    counted
}
