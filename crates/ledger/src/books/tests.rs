//! The books, driven as the engine drives them: logged steps, checkpoints, crashes and replay.

mod any_order;
mod attribution;
mod changes;
mod corrections;
mod costs;
mod decisions;
mod edits;
mod extras;
mod format;
mod holds;
mod limits;
mod memory;
mod model;
mod once;
mod prices;
mod random;
mod shards;
mod simulations;
mod split;
mod stages;
mod upgrade;
mod upkeep;
mod waiting;

use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_plan::{Terms, parse_duration};
use serde_json::{Value, json};

use crate::records::codec::{SECOND, nanos};
use crate::*;
use Kind::*;

/// Noon on a Monday.
const START: Nanos = 1_767_614_400 * SECOND;

fn at(text: &str) -> Nanos {
    text.parse::<Moment>().unwrap().0
}

fn span(text: &str) -> Nanos {
    nanos(parse_duration(text).unwrap())
}

fn money(text: &str) -> Money {
    text.parse().unwrap()
}

fn cpm(text: &str) -> Price {
    Price::Cpm(money(text).0)
}

/// An event of the campaign `c`, at the start.
fn event(kind: Kind, auction: &str) -> Event<'_> {
    Event { kind, time: START, campaign: "c", auction, ..Event::default() }
}

fn priced<'a>(kind: Kind, auction: &'a str, price: &str) -> Event<'a> {
    Event { price: cpm(price), ..event(kind, auction) }
}

fn terms_with_euro(rate: &str) -> Terms {
    Terms { rates: [("EUR".into(), money(rate).0)].into(), ..Terms::default() }
}

#[derive(Clone, Debug, PartialEq)]
struct OwnedRow {
    id: u128,
    time: Nanos,
    booked_at: Nanos,
    fields: Vec<u8>,
    is_adjustment: bool,
    recount: i8,
    campaign: String,
    account: String,
    media_cost: Money,
    spend: Money,
}

impl OwnedRow {
    /// What it adds to a report's count of events.
    fn count(&self) -> i64 {
        i64::from(!self.is_adjustment) + i64::from(self.recount)
    }
}

#[derive(Clone)]
enum Step {
    Book(Vec<u8>),
    /// As JSON, which is how it is logged.
    Change(String),
    Hold(Vec<u8>),
}

struct Desk {
    store: Arc<MemoryStore>,
    books: Books,
    time: Time,
    rows: Vec<OwnedRow>,
    /// Each step, and how many rows came before it.
    log: Vec<(Time, Step, usize)>,
    rng: fastrand::Rng,
}

impl Desk {
    fn empty(terms: &Terms) -> Self {
        let store = Arc::new(MemoryStore::new());
        let (books, mark) = Books::open(store.clone(), 7).unwrap();
        assert!(mark.is_empty());
        let (time, rng) = (Time { now: START, trusted: START }, fastrand::Rng::with_seed(1));
        let mut desk = Self { store, books, time, rows: Vec::new(), log: Vec::new(), rng };
        desk.set_terms(terms);
        desk
    }

    /// With the account `acme`, and its campaign `c` of these settings.
    fn new(settings: Value) -> Self {
        let mut desk = Self::empty(&Terms::default());
        desk.put_account("acme", json!({}));
        desk.put_campaign("c", settings);
        desk
    }

    fn set_terms(&mut self, terms: &Terms) {
        self.books.set_terms(terms);
        self.checkpoint();
    }

    fn freeze(&mut self) -> Arc<BooksCheckpoint> {
        self.books.checkpoint(&self.log.len().to_le_bytes())
    }

    fn checkpoint(&mut self) {
        self.freeze().commit(&*self.store).unwrap();
        self.books.checkpoint_done();
    }

    /// Loses all but the store and the log. Replay must give the same rows again.
    fn crash(&mut self) {
        let extras = self.books.extras;
        let mark;
        (self.books, mark) = Books::open(self.store.clone(), 99).unwrap();
        self.books.set_extras(extras);
        let replayed = self.log.split_off(usize::from_le_bytes(mark.try_into().unwrap()));
        let rows = self.rows.clone();
        self.rows.truncate(replayed.first().map_or(rows.len(), |&(_, _, before)| before));
        replayed.into_iter().for_each(|(time, step, _)| self.apply(time, step));
        assert_eq!(self.rows, rows);
    }

    fn restart(&mut self) {
        self.checkpoint();
        self.crash();
    }

    fn apply(&mut self, time: Time, step: Step) {
        self.log.push((time, step.clone(), self.rows.len()));
        let rows = &mut |row: &Row| {
            self.rows.push(OwnedRow {
                id: row.id,
                time: row.time,
                booked_at: row.booked_at,
                fields: row.fields.into(),
                is_adjustment: row.is_adjustment,
                recount: row.recount,
                campaign: row.campaign.into(),
                account: row.account.into(),
                media_cost: Money(row.media_cost),
                spend: Money(row.spend),
            });
        };
        match step {
            Step::Book(events) => self.books.book(time, &events, rows),
            Step::Change(json) => {
                self.books.change(time, &serde_json::from_str(&json).unwrap(), rows)
            }
            Step::Hold(hold) => self.books.hold(time, &hold),
        }
        .unwrap();
    }

    fn go_to(&mut self, now: Nanos) {
        self.time = Time { now, trusted: now };
    }

    fn wait(&mut self, duration: &str) {
        self.go_to(self.time.now + span(duration));
    }

    fn book(&mut self, events: &[Event]) {
        let mut bytes = Vec::new();
        events.iter().for_each(|event| event.put(&mut bytes));
        self.apply(self.time, Step::Book(bytes));
    }

    /// Books an event that is dated now.
    fn send(&mut self, event: Event) {
        self.book(&[Event { time: self.time.now, ..event }]);
    }

    fn try_change(&mut self, change: Value) -> Result<(), Refused> {
        let change = serde_json::from_value(change).map_err(|e| Refused::Invalid(e.to_string()))?;
        self.books.check(&change).unwrap()?;
        self.apply(self.time, Step::Change(serde_json::to_string(&change).unwrap()));
        Ok(())
    }

    fn change(&mut self, change: Value) {
        self.try_change(change).unwrap();
    }

    fn put_account(&mut self, id: &str, settings: Value) {
        self.change(json!({"account": {"id": id, "settings": settings}}));
    }

    fn try_campaign(&mut self, id: &str, mut settings: Value) -> Result<(), Refused> {
        settings.as_object_mut().unwrap().entry("account").or_insert("acme".into());
        self.try_change(json!({"campaign": {"id": id, "settings": settings}}))
    }

    fn put_campaign(&mut self, id: &str, settings: Value) {
        self.try_campaign(id, settings).unwrap();
    }

    fn deposit(&mut self, id: &str, amount: &str) -> Result<(), Refused> {
        let deposit = json!({"id": id, "amount": amount});
        self.try_change(json!({"deposit": {"account": "acme", "deposit": deposit}}))
    }

    fn adjust(&mut self, id: &str, campaign: &str, amount: &str) -> Result<(), Refused> {
        let adjustment = json!({"id": id, "campaign": campaign, "amount": amount, "reason": "why"});
        self.try_change(json!({"adjustment": {"account": "acme", "adjustment": adjustment}}))
    }

    fn resume(&mut self) {
        while self.books.has_backlog() || self.books.has_expired(self.time) {
            self.change(json!("resume"));
        }
    }

    fn try_decide(&mut self, question: Value) -> Result<Vec<Decision>, Refused> {
        let question =
            serde_json::from_value(question).map_err(|e| Refused::Invalid(e.to_string()))?;
        let (answer, hold) = self.books.decide(self.time.now, &question, &mut self.rng).unwrap()?;
        if let Some(hold) = hold {
            self.apply(self.time, Step::Hold(hold));
        }
        Ok(answer.decisions)
    }

    /// Why `c` may not bid this CPM for a device.
    fn refusal(&mut self, device: &str, price: &str) -> Option<Reason> {
        let candidates = json!([{"campaign": "c", "price": price}]);
        self.try_decide(json!({"device": device, "candidates": candidates})).unwrap()[0].reason
    }

    /// Whether `c` gets the auction's hold.
    fn hold(&mut self, auction: &str, device: &str, price: &str) -> bool {
        let candidates = json!([{"campaign": "c", "price": price}]);
        let question =
            json!({"auction": auction, "device": device, "hold": true, "candidates": candidates});
        self.try_decide(question).unwrap()[0].held
    }

    /// Bids for `c` this many times, and has `then` answer each bid that gets its hold. Says how
    /// many did.
    fn buy(&mut self, bids: u32, price: &str, mut then: impl FnMut(&mut Self, &str)) -> u32 {
        let mut granted = 0;
        for _ in 0..bids {
            let auction = &format!("bid {}", self.log.len());
            if self.hold(auction, "", price) {
                then(self, auction);
                granted += 1;
            }
        }
        granted
    }

    /// As [`buy`](Self::buy), with each bid won and shown at its price.
    fn buy_and_show(&mut self, bids: u32, price: &str) -> u32 {
        self.buy(bids, price, |desk, auction| desk.send(priced(Impression, auction, price)))
    }

    fn view(&mut self, campaign: &str) -> CampaignView {
        self.books.campaign(campaign, self.time.now).unwrap().unwrap()
    }

    fn account(&mut self) -> AccountView {
        self.books.account("acme", self.time.now).unwrap().unwrap()
    }

    /// Those of `c`, once the books are seen to balance.
    fn totals(&mut self) -> Totals {
        self.audit();
        self.view("c").totals
    }

    fn day(&mut self, date: &str) -> Totals {
        self.view("c").days.unwrap()[&date.parse().unwrap()]
    }

    fn counts(&mut self) -> EventCounts {
        self.books.overview().unwrap().events
    }

    /// Checks that rows, days, campaigns, statements and balances agree, and gives every view.
    fn audit(&mut self) -> Value {
        let sum =
            |amounts: &mut dyn Iterator<Item = Money>| amounts.fold(Money::ZERO, |a, b| a + b);
        let (now, mut views) = (self.time.now, vec![json!(self.books.overview().unwrap())]);
        for account in self.books.accounts(None, 1000, now).unwrap().items {
            let campaigns = self.books.campaigns(None, 1000, Some(&account.id), now).unwrap().items;
            let spend = sum(&mut campaigns.iter().map(|campaign| campaign.totals.spend));
            assert_eq!((account.spend, account.balance), (spend, account.deposits - spend));
            let rows = self.rows.iter().filter(|row| row.account == account.id);
            assert_eq!(sum(&mut rows.map(|row| row.spend)), spend);
            let statement = self.books.statement(&account.id, None, None).unwrap().unwrap();
            assert_eq!(statement.opening_balance, Money::ZERO);
            assert_eq!(statement.closing_balance, account.balance);
            for CampaignView { id, totals, .. } in campaigns {
                let view = self.view(&id);
                let days = || view.days.iter().flat_map(|days| days.values());
                let rows = || self.rows.iter().filter(|row| row.campaign == id);
                assert_eq!(sum(&mut rows().map(|row| row.spend)), totals.spend);
                assert_eq!(sum(&mut rows().map(|row| row.media_cost)), totals.media_cost);
                assert_eq!(sum(&mut days().map(|day| day.spend)), totals.spend);
                assert_eq!(sum(&mut days().map(|day| day.overspend)), totals.overspend);
                let Totals {
                    bids, wins, losses, impressions, clicks, conversions, actions, ..
                } = totals;
                let events = bids + wins + losses + impressions + clicks + conversions + actions;
                assert_eq!(rows().map(OwnedRow::count).sum::<i64>(), events.cast_signed());
                views.push(json!(view));
            }
            // Its campaigns' forecasts have just been brought up to date.
            let account = self.books.account(&account.id, now).unwrap();
            views.extend([json!(account), json!(statement)]);
        }
        views.into()
    }
}
