//! Deals events out to the shards of their accounts, and books them on one thread or on several.
//!
//! The books and each account's rows come out as if [`Books::book`] had taken the steps one by one.
//! So the log and the store know nothing of shards, and their number may differ at each start.
//!
//! # Invariants
//!
//! 1. One account's events are booked in the order of the log, by one thread.
//! 2. An event that joins a queue of waiting events is left to the whole books, which own those.
//! 3. Only an auction's holds are in a record that several accounts share. Each changes its own
//!    hold, under a lock, and their order does not matter.
//! 4. Nothing is forgotten while events are dealt out and not yet booked.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use bidtally_expr::Nanos;

use super::posting::Scratch;
use super::warming::{Needs, STAGES};
use super::{Books, DeviceNews, Rows, Time};
use crate::records::key::{Hasher, Key};
use crate::{Event, Kind, Row};

const HOLD_TURNS: usize = 64;
/// So many campaigns are looked up one after another, so that their cache misses overlap.
const FOUND_TOGETHER_MAX: usize = 32;
/// Booking this many events takes longer than a load from memory does.
const EVENTS_PER_STAGE: usize = 2;
const EVENTS_UNDER_WAY: usize = (STAGES * EVENTS_PER_STAGE + 1).next_power_of_two();
/// The room for more events than this is given back.
const DEALT_KEPT_MAX: usize = 1 << 15;

/// Some steps that each book events, in the order of the log.
#[derive(Default)]
pub struct Steps {
    events: Vec<u8>,
    /// Each step's time, and where its events end.
    ends: Vec<(Time, usize)>,
}

/// The threads that book together, and the place where their rows go.
pub trait Team {
    /// How many threads it is worth sharing so many events among.
    fn threads_for(&self, events: usize) -> usize;

    /// Takes a row that the calling thread has booked by itself.
    fn push(&mut self, row: &Row);

    /// Has each workload [booked](Workload::book), all at the same time.
    fn run(&mut self, workloads: &mut Vec<Workload>) -> io::Result<()>;
}

/// Some shards, on loan from the books, and the events that they are to book.
pub struct Workload {
    books: Books,
    shards: Range<usize>,
    events: Vec<u8>,
    dealt: Vec<Dealt>,
    /// Each with the event that it comes of.
    news: Vec<(Dealt, DeviceNews)>,
}

/// An event that its campaign's shard has yet to book.
#[derive(Clone, Copy)]
struct Dealt {
    /// Where it is among the steps' events.
    start: usize,
    end: usize,
    now: Nanos,
    /// The last serial before the one that it may take.
    serial: u64,
    /// How many were dealt before it.
    order: u32,
    campaign: u32,
}

/// What the books reuse from one dealing to the next.
#[derive(Default)]
pub(super) struct Dealing {
    dealt: Vec<Dealt>,
    #[allow(clippy::vec_box, reason = "they are lent as boxes")]
    scratches: Vec<Box<Scratch>>,
    hold_turns: Option<Arc<HoldTurns>>,
}

/// Keeps two threads from changing one auction's holds at once.
pub struct HoldTurns([Mutex<()>; HOLD_TURNS]);

impl HoldTurns {
    pub fn take(&self, key: Key) -> MutexGuard<'_, ()> {
        self.0[key.0 as usize % HOLD_TURNS].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Steps {
    /// Adds a step, whose events are as [`Books::book`] takes them.
    pub fn push(&mut self, time: Time, events: &[u8]) {
        self.events.extend_from_slice(events);
        self.ends.push((time, self.events.len()));
    }

    /// Whether it has no step.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The size of all its events.
    pub fn bytes(&self) -> usize {
        self.events.len()
    }
}

/// A thread by itself.
struct Alone<'a>(Rows<'a>);

impl Team for Alone<'_> {
    fn threads_for(&self, _: usize) -> usize {
        1
    }

    fn push(&mut self, row: &Row) {
        (self.0)(row);
    }

    fn run(&mut self, workloads: &mut Vec<Workload>) -> io::Result<()> {
        workloads.iter_mut().try_for_each(|workload| workload.book(self.0))
    }
}

fn unreadable() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "damaged ad event")
}

impl Books {
    /// Books events, which are [`Event::put`] one after another.
    pub fn book(&mut self, time: Time, events: &[u8], rows: Rows) -> io::Result<()> {
        self.book_alone(time, events, false, rows)
    }

    pub(super) fn book_alone(
        &mut self,
        time: Time,
        events: &[u8],
        has_waited: bool,
        rows: Rows,
    ) -> io::Result<()> {
        let team = &mut Alone(rows);
        self.deal((time, has_waited), (events, 0..events.len()), team)?;
        self.book_dealt(events, team)
    }

    /// Books the steps' events, and leaves `steps` empty.
    pub fn book_together(&mut self, steps: &mut Steps, team: &mut dyn Team) -> io::Result<()> {
        let mut start = 0;
        for (time, end) in steps.ends.drain(..) {
            if time.trusted > self.records.forgotten() {
                self.book_dealt(&steps.events, team)?;
            }
            self.deal((time, false), (&steps.events, mem::replace(&mut start, end)..end), team)?;
        }
        self.book_dealt(&steps.events, team)?;
        steps.events.clear();
        Ok(())
    }

    fn deal(
        &mut self,
        (time, has_waited): (Time, bool),
        (events, step): (&[u8], Range<usize>),
        team: &mut dyn Team,
    ) -> io::Result<()> {
        let mut rest = &events[step.clone()];
        self.begin_booking(time, rest)?;
        let mut group = Vec::with_capacity(FOUND_TOGETHER_MAX);
        while !rest.is_empty() {
            while group.len() < FOUND_TOGETHER_MAX && !rest.is_empty() {
                let start = step.end - rest.len();
                let event = Event::skim(&mut rest).ok_or_else(unreadable)?;
                group.push((event, start..step.end - rest.len(), None));
            }
            group
                .iter_mut()
                .for_each(|(event, _, known)| *known = self.campaigns.find(event.campaign));
            for (event, bytes, known) in &group {
                let campaign = known.filter(|_| self.may_enter(event, has_waited));
                self.deal_one((time.now, has_waited), (event, campaign), (events, bytes), team)?;
            }
            group.clear();
        }
        Ok(())
    }

    /// The event is only skimmed. It has a campaign if it goes to one now.
    #[inline]
    fn deal_one(
        &mut self,
        (now, has_waited): (Nanos, bool),
        (event, campaign): (&Event, Option<u32>),
        (events, &Range { start, end }): (&[u8], &Range<usize>),
        team: &mut dyn Team,
    ) -> io::Result<()> {
        let whole = || Event::take(&mut &events[start..end]).ok_or_else(unreadable);
        let Some(campaign) = campaign else { return self.turn_aside(now, &whole()?, has_waited) };
        if self.lacks_rate(event, false) || self.is_replaying_release() {
            // It draws on its account while it waits, so earlier events go first.
            self.book_dealt(events, team)?;
            let (event, rows) = (whole()?, &mut |row: &Row| team.push(row));
            return self.with_scratch(|books, it| books.enter(now, &event, campaign, it, rows));
        }
        // Its serial must not depend on whether other accounts' events took theirs.
        let (serial, order) = (self.head.serial, self.dealing.dealt.len() as u32);
        self.head.serial += u64::from(event.kind == Kind::Win || event.kind >= Kind::Conversion);
        self.dealing.dealt.push(Dealt { start, end, now, serial, order, campaign });
        Ok(())
    }

    fn book_dealt(&mut self, events: &[u8], team: &mut dyn Team) -> io::Result<()> {
        let (mut dealt, serial) = (mem::take(&mut self.dealing.dealt), self.head.serial);
        let ranges = match team.threads_for(dealt.len()) {
            ..=1 => Vec::new(),
            threads => self.even_ranges(&dealt, threads),
        };
        if ranges.len() > 1 {
            let lend = |shards| self.lend(shards, events, &dealt);
            let mut workloads = Vec::from_iter(ranges.into_iter().map(lend));
            team.run(&mut workloads)?;
            self.take_back(workloads);
        } else if !dealt.is_empty() {
            self.enter_all(events, &dealt, &mut |row| team.push(row), &mut |_, _| {})?;
        }
        dealt.clear();
        dealt.shrink_to(DEALT_KEPT_MAX);
        (self.dealing.dealt, self.head.serial) = (dealt, serial);
        Ok(())
    }

    /// At most so many ranges of shards, with about as many of these events in each.
    fn even_ranges(&self, dealt: &[Dealt], threads: usize) -> Vec<Range<usize>> {
        let mut counts = vec![0; self.campaigns.shard_count()];
        dealt.iter().for_each(|dealt| counts[self.campaigns.shard_of(dealt.campaign)] += 1);
        let (mut ranges, mut before, mut last_thread) = (Vec::<Range<usize>>::new(), 0, None);
        for (shard, count) in counts.into_iter().enumerate().filter(|&(_, count)| count > 0) {
            // A shard goes to the thread whose part of all the events has the shard's middle one.
            let thread = (before + count / 2) * threads / dealt.len();
            match ranges.last_mut().filter(|_| last_thread == Some(thread)) {
                Some(range) => range.end = shard + 1,
                None => ranges.push(shard..shard + 1),
            }
            (before, last_thread) = (before + count, Some(thread));
        }
        ranges
    }

    fn lend(&mut self, shards: Range<usize>, all: &[u8], dealt: &[Dealt]) -> Workload {
        let is_own = |dealt: &&Dealt| shards.contains(&self.campaigns.shard_of(dealt.campaign));
        let mut dealt = Vec::from_iter(dealt.iter().filter(is_own).copied());
        let mut events = Vec::with_capacity(dealt.iter().map(|it| it.end - it.start).sum());
        for Dealt { start, end, .. } in &mut dealt {
            events.extend_from_slice(&all[*start..*end]);
            (*start, *end) = (events.len() - (*end - *start), events.len());
        }
        let Dealing { scratches, hold_turns, .. } = &mut self.dealing;
        let turns =
            hold_turns.get_or_insert_with(|| Arc::new(HoldTurns([const { Mutex::new(()) }; _])));
        let new = || Box::new(Scratch { hold_turns: Some(turns.clone()), ..Scratch::default() });
        let books = Books {
            head: self.head,
            terms: self.terms.clone(),
            max_cpm: self.max_cpm,
            records: self.records.share(),
            hasher: Hasher::new(self.head.seed),
            accounts: self.accounts.lend(shards.clone()),
            campaigns: self.campaigns.lend(shards.clone()),
            waiting: Default::default(),
            extras: self.extras,
            revision: Default::default(),
            device_news: Vec::new(),
            scratch: Some(scratches.pop().unwrap_or_else(new)),
            dealing: Dealing::default(),
        };
        Workload { books, shards, events, dealt, news: Vec::new() }
    }

    fn take_back(&mut self, workloads: Vec<Workload>) {
        let (counts_when_lent, mut all_news) = (self.head.events, Vec::new());
        for Workload { mut books, shards, news, .. } in workloads {
            self.accounts.exchange(&mut books.accounts, shards.clone());
            self.campaigns.exchange(&mut books.campaigns, shards);
            self.head.events.follow(counts_when_lent, books.head.events);
            self.head.has_money |= books.head.has_money;
            self.records.take_back(books.records);
            self.dealing.scratches.extend(books.scratch);
            all_news.extend(news);
        }
        all_news.sort_by_key(|(dealt, _)| dealt.order);
        for (dealt, news) in all_news {
            self.device_news.push(DeviceNews { revision: self.revision.raise(dealt.now), ..news });
        }
    }

    /// `after` is called once each event is booked.
    fn enter_all(
        &mut self,
        events: &[u8],
        dealt: &[Dealt],
        rows: Rows,
        after: &mut dyn FnMut(&mut Self, Dealt),
    ) -> io::Result<()> {
        self.records.begin_reads();
        let outcome = self.with_scratch(|books, scratch| {
            let mut coming = [(Event::default(), Needs::default()); EVENTS_UNDER_WAY];
            for turn in 0..dealt.len() + STAGES * EVENTS_PER_STAGE {
                let place_in = |stage| {
                    turn.checked_sub(stage * EVENTS_PER_STAGE).filter(|&place| place < dealt.len())
                };
                if let Some(place) = place_in(0) {
                    let Dealt { start, end, campaign, .. } = dealt[place];
                    let (event, needs) = &mut coming[place % EVENTS_UNDER_WAY];
                    *event = Event::take(&mut &events[start..end]).ok_or_else(unreadable)?;
                    *needs = books.needs_of(event, campaign);
                }
                for stage in 0..STAGES {
                    if let Some(place) = place_in(stage) {
                        books.warm(&coming[place % EVENTS_UNDER_WAY].1, stage);
                    }
                }
                if let Some(place) = place_in(STAGES) {
                    let (event, dealt) = (&coming[place % EVENTS_UNDER_WAY].0, dealt[place]);
                    books.head.serial = dealt.serial;
                    books.enter(dealt.now, event, dealt.campaign, scratch, rows)?;
                    after(books, dealt);
                }
            }
            Ok(())
        });
        self.records.end_reads();
        outcome
    }
}

impl Workload {
    /// Books its events.
    pub fn book(&mut self, rows: Rows) -> io::Result<()> {
        let Self { books, events, dealt, news, .. } = self;
        books.enter_all(events, dealt, rows, &mut |books, dealt| {
            news.extend(books.device_news.drain(..).map(|told| (dealt, told)));
        })
    }
}
