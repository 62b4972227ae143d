//! Any query gives the model's answer, alone or over any number of partitions.

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::atomic::AtomicBool;

use bidtally_expr::{Decimal, Function};
use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64;

use super::*;
use crate::query::{Chosen, Clauses, Fill, Input, Limits, Query, QueryError, Scan, Spill};
use crate::{Csv, SectionReader, Total, WINDOW_COLUMN, key};

pub const ROOMY: Limits = Limits { memory_bytes: 64 << 20, spill_bytes: 1 << 30 };
pub static NEVER: AtomicBool = AtomicBool::new(false);

/// By window, its sections.
pub type Stored = BTreeMap<Nanos, Vec<Vec<u8>>>;

/// Counts the files that it is asked for.
#[derive(Default)]
pub struct InMemory(pub Cell<usize>);

impl Spill for InMemory {
    fn store(&self, fill: Fill) -> Result<Input, QueryError> {
        self.0.set(self.0.get() + 1);
        let mut file = Vec::new();
        let range = fill(&mut file)?;
        Ok(input(&file[range.start as usize..range.end as usize]))
    }
}

pub fn input(bytes: &[u8]) -> Input {
    Box::new(Cursor::new(bytes.to_vec()))
}

pub fn store(tables: &Tables, rollup: &Rollup, stored: &mut Stored) {
    let (segment, sections) = segment_of(tables);
    for section in sections.iter().filter(|section| section.rollup == rollup.id) {
        stored.entry(section.window).or_default().push(bytes_of(&segment, section).to_vec());
    }
}

/// Returns how many windows the scan wanted.
pub fn feed(scan: &mut Scan, stored: &Stored) -> Result<usize, QueryError> {
    let mut windows: Vec<_> = stored.iter().collect();
    if scan.query().is_newest_first() {
        windows.reverse();
    }
    let mut wanted = 0;
    for (&start, sections) in windows {
        if scan.wants(start)? {
            scan.add_window(start, sections.iter().map(|bytes| input(bytes)).collect())?;
            wanted += 1;
        }
    }
    Ok(wanted)
}

/// The CSV, and whether rows were left out.
pub fn csv_of(scan: Scan) -> Result<(String, bool), QueryError> {
    let (answer, mut csv) = (scan.into_answer()?, Vec::new());
    let is_truncated = answer.is_truncated();
    answer.write_csv(Csv::default(), &mut csv)?;
    Ok((String::from_utf8(csv).unwrap(), is_truncated))
}

/// A term of `where`, on columns by number.
#[derive(Clone, Copy, Debug)]
enum Term {
    HasValue(usize),
    IsNullOrEarly(usize),
    IsLate,
    IsSeveral(usize),
}

#[derive(Clone, Debug)]
struct Case {
    by: Vec<usize>,
    per: Option<Vec<usize>>,
    order: Vec<(usize, bool)>,
    before_grouping: Vec<Term>,
    after_grouping: Vec<Term>,
    limit: Option<usize>,
}

impl Term {
    fn sql(self, names: &[&str]) -> String {
        match self {
            Self::HasValue(column) => format!("{} IS NOT NULL", names[column]),
            Self::IsNullOrEarly(key) => {
                format!("({} IS NULL OR window_start < '1970-01-01')", names[key])
            }
            Self::IsLate => "window_start >= '1970-01-01'".into(),
            Self::IsSeveral(measure) => format!("{} > 1", names[measure]),
        }
    }

    fn holds(self, row: &[Value]) -> bool {
        match self {
            Self::HasValue(column) => row[column] != Value::Null,
            Self::IsNullOrEarly(key) => row[key] == Value::Null || row[0] < Value::Time(0),
            Self::IsLate => row[0] >= Value::Time(0),
            Self::IsSeveral(measure) => row[measure] > Value::Uint(1),
        }
    }
}

impl Case {
    fn new(rng: &mut Rng, rollup: &Rollup) -> Self {
        let (keys, keeps_keys) = (rollup.keys.len(), rng.bool());
        let mut by: Vec<_> = (0..=keys).filter(|&n| (n > 0 && keeps_keys) || rng.bool()).collect();
        rng.shuffle(&mut by);
        let measures = keys + 1..=keys + rollup.measures.len();
        let mut order: Vec<_> = by.iter().copied().chain(measures.clone()).collect();
        rng.shuffle(&mut order);
        order.truncate(rng.usize(..4));
        let (column, measure) = (rng.usize(..=keys), rng.usize(measures));
        let function = rollup.measures[measure - keys - 1].accumulator().map(|it| it.function);
        let is_count = matches!(function, Some(Function::Count | Function::CountDistinct));
        let mut before_grouping =
            vec![Term::HasValue(rng.usize(..=keys)), Term::IsNullOrEarly(column), Term::IsLate];
        let mut after_grouping =
            vec![if is_count { Term::IsSeveral(measure) } else { Term::HasValue(measure) }];
        before_grouping.retain(|_| rng.u8(..4) == 0);
        after_grouping.retain(|_| rng.bool());
        let order = order.into_iter().map(|column| (column, rng.bool())).collect();
        let limit = rng.choice([None, Some(1), Some(4), Some(50)]).unwrap();
        let mut per: Vec<_> = (1..=keys).filter(|_| rng.bool()).collect();
        rng.shuffle(&mut per);
        let per = rng.bool().then_some(per);
        Self { by, per, order, before_grouping, after_grouping, limit }
    }

    fn query(&self, rollup: &Rollup, names: &[&str], stored: &Stored) -> Query {
        let by: Vec<_> = self.by.iter().map(|&column| names[column]).collect();
        let sort = |&(column, is_descending): &(usize, bool)| {
            format!("{}{}", if is_descending { "-" } else { "" }, names[column])
        };
        let order: Vec<_> = self.order.iter().map(sort).collect();
        let terms = self.after_grouping.iter().chain(&self.before_grouping);
        let terms: Vec<_> = terms.map(|term| term.sql(names)).collect();
        let (filter, by, order) = (terms.join(" AND "), by.join(","), order.join(","));
        let (filter, by, order) = (Some(&filter[..]), Some(&by[..]), Some(&order[..]));
        let named = |per: &Vec<usize>| per.iter().map(|&key| names[key]).collect::<Vec<_>>();
        let per = self.per.as_ref().map(|per| named(per).join(","));
        let clauses = Clauses {
            filter,
            by,
            per: per.as_deref(),
            order,
            limit: self.limit,
            ..Clauses::default()
        };
        let query = Query::new(rollup, clauses).unwrap();
        if !query.needs_groups() {
            return query;
        }
        let (choosing, spill) =
            (Query::new(rollup, clauses.choosing()).unwrap(), InMemory::default());
        let (mut scan, mut sent) = (Scan::new(&choosing, ROOMY, &spill, &NEVER), Vec::new());
        feed(&mut scan, stored).unwrap();
        scan.into_answer().unwrap().into_chosen().unwrap().encode(&mut sent);
        query.among(Chosen::decode(&sent).unwrap())
    }

    /// The answer's rows in any order, each as values to compare and as cells to write.
    fn rows<'a>(
        &self,
        rollup: &Rollup,
        windows: &'a BTreeMap<Nanos, model::Window>,
    ) -> Vec<(Vec<Value<'a>>, Vec<Total<'a>>)> {
        let chosen = self.per.as_ref().map(|per| {
            (per, Case { by: per.clone(), per: None, ..self.clone() }.rows(rollup, windows))
        });
        let is_chosen = |row: &[Value]| {
            chosen.as_ref().is_none_or(|(per, groups)| {
                groups.iter().any(|(group, _)| per.iter().all(|&key| group[key] == row[key]))
            })
        };
        let mut groups = BTreeMap::<Vec<Value>, Vec<&Vec<Value>>>::new();
        if self.by.is_empty() {
            groups.insert(vec![Value::Null; 1 + rollup.keys.len()], Vec::new());
        }
        for (&start, window) in windows {
            for (keys, events) in window {
                let row = [&[Value::Time(start)], &keys[..]].concat();
                let kept = |(n, &value)| if self.by.contains(&n) { value } else { Value::Null };
                if self.before_grouping.iter().all(|term| term.holds(&row)) && is_chosen(&row) {
                    let group = row.iter().enumerate().map(kept).collect();
                    groups.entry(group).or_default().extend(events);
                }
            }
        }
        let mut rows = Vec::new();
        for (keys, events) in groups {
            let totals = model::totals(rollup, &events);
            let cells: Vec<_> = keys.into_iter().map(Total::Value).chain(totals).collect();
            let values: Vec<_> = cells.iter().map(sortable).collect();
            if chosen.is_some() || self.after_grouping.iter().all(|term| term.holds(&values)) {
                rows.push((values, cells));
            }
        }
        rows
    }

    fn expected(
        &self,
        rollup: &Rollup,
        names: &[&str],
        windows: &BTreeMap<Nanos, model::Window>,
    ) -> (String, bool) {
        let mut rows = self.rows(rollup, windows);
        rows.sort_by(|(left, _), (right, _)| {
            let sorts = self.order.iter().copied().chain(self.by.iter().map(|&n| (n, false)));
            sorts.fold(Ordering::Equal, |order, (n, is_descending)| {
                order.then(if is_descending {
                    right[n].cmp(&left[n])
                } else {
                    left[n].cmp(&right[n])
                })
            })
        });
        let limit = self.limit.unwrap_or(usize::MAX);
        let header: Vec<_> = names.iter().map(|name| Total::Value(Value::String(name))).collect();
        let mut csv = Vec::new();
        for cells in [&header].into_iter().chain(rows.iter().take(limit).map(|row| &row.1)) {
            for column in self.by.iter().copied().chain(1 + rollup.keys.len()..names.len()) {
                Csv::default().put(cells[column], &mut csv);
                csv.push(b',');
            }
            *csv.last_mut().unwrap() = b'\n';
        }
        (String::from_utf8(csv).unwrap(), rows.len() > limit)
    }
}

fn sortable<'a>(total: &Total<'a>) -> Value<'a> {
    match *total {
        Total::Count(count) => Value::Uint(count),
        Total::Integer(sum) => Value::Decimal(Decimal(sum)),
        Total::Value(value) => value,
    }
}

/// The rows whose keys hash to one of `count` partitions.
fn partition(rollup: &Rollup, stored: &Stored, index: u64, count: u64) -> Stored {
    let share = |bytes: &Vec<u8>| {
        let (mut rows, mut writer) =
            (SectionReader::new(&bytes[..]).unwrap(), SegmentWriter::new(vec![]));
        let mut out = writer.section(rollup.id, rows.window()).unwrap();
        while let Some((row, value)) = rows.next_row().unwrap() {
            let mut rest = row;
            rollup.keys.iter().for_each(|_| assert!(key::take(&mut rest).is_some()));
            if xxh3_64(&row[..row.len() - rest.len()]) % count == index {
                out.push(row, value).unwrap();
            }
        }
        let section = out.finish(0).unwrap();
        bytes_of(&writer.finish().unwrap().0, &section).to_vec()
    };
    stored.iter().map(|(&start, all)| (start, all.iter().map(share).collect())).collect()
}

#[test]
fn any_query_gives_the_answer_of_the_model() {
    let (spill, mut rows_checked) = (InMemory::default(), 0);
    for seed in 0..80 {
        let mut rng = Rng::with_seed(seed);
        let plan = plan_of(&random::config(&mut rng));
        let (rollup, variety) = (&plan.rollups[0], rng.choice([1, 3, 10, 300]).unwrap());
        let batches: Vec<_> = (0..rng.usize(1..8))
            .map(|number| (number % 2, random::batch(&mut rng, &plan.streams[number % 2], variety)))
            .collect();
        let mut stored = Stored::new();
        for (stream, batch) in &batches {
            let mut tables = Tables::new(plan.clone(), seed);
            tables.count(*stream, batch);
            store(&tables, rollup, &mut stored);
        }
        let count = rng.u64(1..6);
        let partitions: Vec<_> = (0..count).map(|n| partition(rollup, &stored, n, count)).collect();
        let windows = model::windows(rollup, &batches);
        let mut names = vec![WINDOW_COLUMN];
        names.extend(rollup.keys.iter().map(|key| key.name.as_str()));
        names.extend(rollup.measures.iter().map(|measure| measure.name.as_str()));

        for _ in 0..8 {
            let case = Case::new(&mut rng, rollup);
            let (query, expected) =
                (case.query(rollup, &names, &stored), case.expected(rollup, &names, &windows));
            let is_short = case.limit.is_some_and(|limit| limit < 5);
            let limits = if is_short { Limits { memory_bytes: 16 << 10, ..ROOMY } } else { ROOMY };
            let scan = || Scan::new(&query, limits, &spill, &NEVER);

            let mut alone = scan();
            feed(&mut alone, &stored).unwrap();
            assert_eq!(csv_of(alone).unwrap(), expected, "seed {seed}, alone: {case:?}");

            let mut joined = scan();
            for owned in partitions.chunks(2) {
                let mut node = scan();
                for stored in owned {
                    feed(&mut node, stored).unwrap();
                }
                joined.add_part(input(&node.into_part(usize::MAX).unwrap())).unwrap();
            }
            assert_eq!(csv_of(joined).unwrap(), expected, "seed {seed}, in parts: {case:?}");
            rows_checked += expected.0.lines().count() - 1;
        }
    }
    assert!(rows_checked > 5000 && spill.0.get() > 500, "{rows_checked}, {:?}", spill.0);
}
