//! Books that were split, against whole ones that take the same further steps.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::random::{CAMPAIGNS, amount, ask, pick, random_caps, random_event, random_settings};
use super::*;

const SHARDS: usize = 4;

/// One shard gets nothing, and one only events of a campaign that is never made. Those of `c4` wait
/// where it will be made, since to pass them on is the engine's work.
fn shard_of(id: &str) -> usize {
    match id {
        "rival" | "c3" | "c4" => 0,
        "ghost" => 1,
        _ => 3,
    }
}

/// The whole books, and once they are split their shards too.
struct Both {
    whole: Desk,
    shards: Vec<Desk>,
}

impl Both {
    /// Does something to the whole and to the shard that owns `id`, with the same outcome.
    fn at<T: PartialEq + std::fmt::Debug>(&mut self, id: &str, act: impl Fn(&mut Desk) -> T) -> T {
        let outcome = act(&mut self.whole);
        if let Some(shard) = self.shards.get_mut(shard_of(id)) {
            assert_eq!(act(shard), outcome);
        }
        outcome
    }

    fn everywhere(&mut self, act: impl Fn(&mut Desk)) {
        self.shards.iter_mut().chain([&mut self.whole]).for_each(act);
    }

    fn put_campaign(&mut self, number: usize, rng: &mut Rng) {
        let settings = random_settings(rng, number);
        self.at(CAMPAIGNS[number], |desk| desk.put_campaign(CAMPAIGNS[number], settings.clone()));
    }

    fn split(&mut self) {
        self.whole.checkpoint();
        let mut split = Split::open(self.whole.store.clone()).unwrap();
        assert!(split.campaigns().contains(&("c3".into(), "rival".into())));
        for index in 0..SHARDS {
            let (owns, store) = (&|id: &str| shard_of(id) == index, Arc::new(MemoryStore::new()));
            let portion = Portion { owns, has_counts: index == 1, mark: &0usize.to_le_bytes() };
            split.write(portion, &*store).unwrap();
            let rows = self.whole.rows.iter().filter(|row| owns(&row.account)).cloned().collect();
            let mut books = Books::open(store.clone(), 99).unwrap().0;
            books.set_extras(self.whole.books.extras);
            let (time, rng) = (self.whole.time, self.whole.rng.clone());
            self.shards.push(Desk { store, books, time, rows, log: Vec::new(), rng });
        }
    }

    fn step(&mut self, rng: &mut Rng) -> Option<Reason> {
        let leap = if rng.u8(..60) == 0 { span("3h") } else { span("9s") };
        let now = self.whole.time.now + rng.i64(0..leap);
        self.everywhere(|desk| {
            desk.go_to(now);
            desk.change(json!("tick"));
            desk.books.pace(now);
        });
        let event = random_event(rng, now);
        let campaign = if rng.u8(..20) == 0 { "ghost" } else { event.campaign };
        // To keep an auction to one hold over several shards is the API's work.
        let auction = event.auction.repeat(1 + shard_of(campaign));
        let event = Event { campaign, auction: &auction, ..event };
        let (id, sum) = (rng.u8(..4).to_string(), amount(rng, 100));
        match rng.u8(..40) {
            0 => {
                let account = pick(rng, &["acme", "rival"]);
                let deposit = json!({"id": id, "amount": pick(rng, &["5", "6"])});
                let change = json!({"deposit": {"account": account, "deposit": deposit}});
                _ = self.at(account, |desk| desk.try_change(change.clone()));
            }
            1 => _ = self.at("c", |desk| desk.adjust(&id, "c", "-0.5")),
            2 => self.everywhere(|desk| desk.change(json!({"forget_device": {"id": "d1"}}))),
            3 => self.everywhere(Desk::restart),
            4 => self.everywhere(Desk::crash),
            5..15 if !auction.is_empty() => {
                return self.at(campaign, |desk| ask(desk, &event, sum)).reason;
            }
            _ => {
                let copy = Event { currency: pick(rng, &["", "EUR", "GBP"]), ..event };
                self.at(campaign, |desk| desk.book(&[event, copy]));
            }
        }
        None
    }

    fn compare(&mut self) {
        let (mut views, mut sums) = (Vec::new(), BTreeMap::new());
        for (index, shard) in self.shards.iter_mut().enumerate() {
            let rows = self.whole.rows.iter().filter(|row| shard_of(&row.account) == index);
            assert_eq!(shard.rows, rows.cloned().collect::<Vec<_>>());
            let audit = shard.audit();
            let (overview, others) = audit.as_array().unwrap().split_first().unwrap();
            add_counts(&mut sums, "", overview);
            views.extend(others.iter().map(Value::to_string));
            let seen = shard.books.look(&mut Watch::default(), shard.time.now).unwrap();
            assert_eq!(json!(seen.accounts.len()), overview["accounts"]);
            assert_eq!(json!(seen.campaigns.len()), overview["campaigns"]);
        }
        let (audit, mut expected_sums) = (self.whole.audit(), BTreeMap::new());
        let (overview, others) = audit.as_array().unwrap().split_first().unwrap();
        add_counts(&mut expected_sums, "", overview);
        let mut expected: Vec<_> = others.iter().map(Value::to_string).collect();
        views.sort();
        expected.sort();
        assert_eq!((views, sums), (expected, expected_sums));
    }
}

fn add_counts(sums: &mut BTreeMap<String, u64>, path: &str, value: &Value) {
    for (name, member) in value.as_object().into_iter().flatten() {
        add_counts(sums, &format!("{path}/{name}"), member);
    }
    if let Some(count) = value.as_u64() {
        *sums.entry(path.into()).or_default() += count;
    }
}

fn terms(rated: &[&str]) -> Terms {
    let [view_window, click_window, dedup_for] = [1, 2, 20].map(std::time::Duration::from_hours);
    let rates = rated.iter().map(|&currency| (currency.into(), money("1.25").0)).collect();
    Terms { view_window, click_window, dedup_for, rates, ..Terms::default() }
}

#[test]
fn split_books_go_on_as_whole_ones_do() {
    let (mut reasons, mut had_holds, mut had_backlog) = (BTreeSet::new(), 0, 0);
    for seed in 0..30 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let mut both = Both { whole: Desk::empty(&terms(&[])), shards: Vec::new() };
        both.whole.books.set_extras(Extras { row_ids: true, device_news: false });
        for account in ["rival", "acme"] {
            both.whole
                .put_account(account, json!({"prepaid": rng.bool(), "caps": random_caps(rng)}));
        }
        [0, 3, 1].into_iter().for_each(|number| both.put_campaign(number, rng));
        (0..300).for_each(|_| _ = both.step(rng));
        if rng.bool() {
            both.put_campaign(2, rng);
            both.whole.set_terms(&terms(&["EUR"]));
        }
        let counts = both.whole.counts();
        assert!(counts.waiting > 0 && counts.unattributed > 0 && counts.duplicates > 0);
        had_holds += u32::from(both.whole.account().held > Money::ZERO);
        had_backlog += u32::from(both.whole.books.has_backlog());

        both.split();
        both.compare();
        assert_eq!(both.shards[2].store.len(), 4 + 2 + both.whole.books.campaigns.len() as usize);
        for (number, rated) in [(1, &["EUR"][..]), (2, &["EUR"]), (4, &["EUR", "GBP"])] {
            both.everywhere(Desk::resume);
            reasons.extend((0..80).filter_map(|_| both.step(rng)));
            both.compare();
            both.put_campaign(number, rng);
            both.everywhere(|desk| desk.set_terms(&terms(rated)));
        }
        both.everywhere(Desk::resume);
        both.compare();
        let waiting = both.whole.books.overview().unwrap().waiting;
        assert_eq!((waiting.for_rate, waiting.for_campaign), (0, waiting.campaigns["ghost"]));
    }
    assert!(had_holds > 0 && had_backlog > 0 && reasons.contains(&Reason::FrequencyCap));
}

#[test]
fn the_queues_of_unlisted_campaigns_go_to_their_own_shards() {
    let mut both = Both { whole: Desk::new(json!({})), shards: Vec::new() };
    both.whole.put_account("rival", json!({}));
    both.whole.put_campaign("c3", json!({"account": "rival"}));
    for campaign in (0..1000).map(|number| format!("x{number}")).chain(["c4".into()]) {
        both.whole.send(Event { campaign: &campaign, ..priced(Impression, "a", "2") });
    }
    both.split();
    both.at("c4", |desk| desk.put_campaign("c4", json!({"account": "rival"})));
    both.everywhere(Desk::resume);
    both.compare();
    assert_eq!(both.shards[0].view("c4").totals.impressions, 1);
}
