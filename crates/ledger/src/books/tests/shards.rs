//! Books whose shards are booked on several threads, against those that one thread books.

use std::{io, thread};

use fastrand::Rng;

use super::format::records_of;
use super::random::{amount, pick, random_caps, random_event, random_settings};
use super::*;

const CAMPAIGNS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

/// Keeps each row's account and its stored form.
#[derive(Default)]
struct Threads {
    count: usize,
    rows: Vec<(String, Vec<u8>)>,
    shared_batches: u32,
}

fn owned(row: &Row) -> (String, Vec<u8>) {
    let mut stored = vec![row.recount as u8];
    row.put(&mut stored);
    (row.account.into(), stored)
}

impl Team for Threads {
    fn threads_for(&self, _: usize) -> usize {
        self.count
    }

    fn push(&mut self, row: &Row) {
        self.rows.push(owned(row));
    }

    fn run(&mut self, workloads: &mut Vec<Workload>) -> io::Result<()> {
        assert!((2..=self.count).contains(&workloads.len()));
        self.shared_batches += 1;
        let book = |workload: &mut Workload| {
            let mut rows = Vec::new();
            workload.book(&mut |row| rows.push(owned(row))).map(|()| rows)
        };
        thread::scope(|scope| {
            let threads =
                Vec::from_iter(workloads.iter_mut().map(|it| scope.spawn(move || book(it))));
            threads.into_iter().try_for_each(|it| it.join().unwrap().map(|it| self.rows.extend(it)))
        })
    }
}

/// The books, and all that they have given out.
struct Side {
    store: Arc<MemoryStore>,
    books: Books,
    threads: Threads,
    news: Vec<DeviceNews>,
}

impl Side {
    fn new(terms: &Terms) -> Self {
        let store = Arc::new(MemoryStore::new());
        let (mut books, _) = Books::open(store.clone(), 7).unwrap();
        books.set_terms(terms);
        Self { store, books, threads: Threads::default(), news: Vec::new() }
    }

    fn restart(&mut self, threads: usize) {
        self.books.checkpoint(&[]).commit(&*self.store).unwrap();
        self.news.extend(self.books.take_device_news());
        (self.books, _) = Books::open_in_shards(self.store.clone(), 0, 2 * threads - 1).unwrap();
        self.books.set_extras(Extras { row_ids: true, device_news: true });
        self.threads.count = threads;
    }

    fn change(&mut self, time: Time, change: &Value) {
        let change = serde_json::from_value(change.clone()).unwrap();
        self.books.change(time, &change, &mut |row| self.threads.push(row)).unwrap();
    }

    fn decide(&mut self, time: Time, question: &Value) -> Vec<Decision> {
        let question = serde_json::from_value(question.clone()).unwrap();
        let decided = self.books.decide(time.now, &question, &mut Rng::with_seed(1));
        let (answer, hold) = decided.unwrap().unwrap();
        hold.inspect(|hold| self.books.hold(time, hold).unwrap());
        answer.decisions
    }
}

/// Two campaigns have each account. The last is made late, so that events wait for it.
fn campaign(rng: &mut Rng, place: usize) -> Value {
    let mut settings = random_settings(rng, 0);
    (settings["account"], settings["budget"]) = (json!(CAMPAIGNS[place / 2]), json!({}));
    json!({"campaign": {"id": CAMPAIGNS[place], "settings": settings}})
}

/// Gives how many batches were booked on several threads.
fn run(seed: u64) -> u32 {
    let (rng, mut time) = (&mut Rng::with_seed(seed), Time { now: START, trusted: START });
    let terms = Terms { dedup_for: parse_duration("4h").unwrap(), ..terms_with_euro("1.1") };
    let [mut one, mut many] = [(); 2].map(|()| Side::new(&terms));
    let account = |id| json!({"account": {"id": id, "settings": {"caps": random_caps(rng)}}});
    let mut changes = Vec::from_iter(CAMPAIGNS[..6].iter().map(account));
    changes.extend((0..11).map(|place| campaign(rng, place)));
    for round in 0..60 {
        if round % 10 == 0 {
            one.restart(1);
            many.restart(rng.usize(2..6));
            assert!(records_of(&one.store) == records_of(&many.store), "seed {seed}, {round}");
        }
        changes.extend((round == 35).then(|| campaign(rng, 11)));
        changes.extend((round % 3 == 0).then(|| json!("resume")));
        for change in changes.drain(..) {
            [&mut one, &mut many].into_iter().for_each(|side| side.change(time, &change));
        }
        // Several exchanges share each auction's id, so accounts meet in the record of its holds.
        for _ in 0..8 {
            let bid = random_event(rng, time.now);
            let candidate = json!({"campaign": pick(rng, &CAMPAIGNS), "price": amount(rng, 900)});
            let question = json!({
                "auction": pick(rng, &["a", "b", "c"]), "exchange": pick(rng, &["x", "y", "z"]),
                "device": bid.device, "hold": true, "candidates": [candidate],
            });
            assert_eq!(one.decide(time, &question), many.decide(time, &question), "seed {seed}");
        }
        let mut steps = Steps::default();
        for _ in 0..rng.usize(1..6) {
            time.now += if rng.u8(..30) == 0 { span("1h") } else { rng.i64(0..span("3s")) };
            time.trusted = if rng.u8(..4) == 0 { time.now } else { time.trusted };
            let mut events = Vec::new();
            for _ in 0..rng.usize(..40) {
                let mut event = random_event(rng, time.now);
                event.campaign = pick(rng, &CAMPAIGNS);
                event.currency = if rng.u8(..40) == 0 { "GBP" } else { event.currency };
                event.price = if rng.u8(..40) == 0 { Price::Audit } else { event.price };
                event.put(&mut events);
            }
            one.books.book(time, &events, &mut |row| one.threads.push(row)).unwrap();
            steps.push(time, &events);
        }
        many.books.book_together(&mut steps, &mut many.threads).unwrap();
    }
    for side in [&mut one, &mut many] {
        side.restart(1);
        side.threads.rows.sort_by(|row, other| row.0.cmp(&other.0));
    }
    assert!(records_of(&one.store) == records_of(&many.store), "seed {seed}");
    assert!(one.threads.rows == many.threads.rows && one.news == many.news, "seed {seed}");
    assert!(!one.news.is_empty() && one.threads.rows.len() > 500, "seed {seed} shows little");
    many.threads.shared_batches
}

#[test]
fn any_shards_store_the_same_bytes_and_give_each_account_the_same_rows() {
    assert!((0..30).map(run).all(|shared_batches| shared_batches > 50));
}
