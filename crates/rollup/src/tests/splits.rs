//! Any split of the input into workers, cuts and merges gives the model's totals.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

/// Sections, each with its bytes.
type Stored = Vec<(Section, Vec<u8>)>;

#[test]
fn any_split_gives_the_totals_of_the_model() {
    let mut rows_checked = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let config = random::config(&mut rng);
        println!("seed {seed}");
        let plan = plan_of(&config);
        let variety = rng.choice([1, 3, 10, 500]).unwrap();
        let batches: Vec<_> = (0..rng.usize(1..16))
            .map(|number| (number % 2, random::batch(&mut rng, &plan.streams[number % 2], variety)))
            .collect();

        let mut whole = Tables::new(plan.clone(), seed);
        batches.iter().for_each(|(stream, batch)| whole.count(*stream, batch));
        let (whole_segment, whole_sections) = segment_of(&whole);
        let mut whole_sections = whole_sections.iter();

        let mut stored = count_in_parts(&mut rng, &plan, &batches);
        for rollup in &plan.rollups {
            for (window, expected) in model::windows(rollup, &batches) {
                let is_here = |(section, _): &mut (Section, _)| {
                    (section.rollup, section.window) == (rollup.id, window)
                };
                let parts = stored.extract_if(.., is_here).collect();
                let parts = merge_some(&mut rng, rollup, window, parts);
                check_totals(rollup, &slices(&parts), &expected);
                rows_checked += expected.len();

                let (section, bytes) = merged(rollup, window, slices(&parts)).unwrap();
                assert_eq!(
                    section.events,
                    expected.values().map(|all| all.len() as u64).sum::<u64>()
                );
                let unsplit = bytes_of(&whole_segment, whole_sections.next().unwrap());
                assert!(bytes == unsplit, "merging changed the bytes");
            }
        }
        assert!(stored.is_empty() && whole_sections.next().is_none(), "a window has no events");
    }
    assert!(rows_checked > 50_000);
}

#[test]
fn a_sieve_lets_through_the_whole_totals_of_just_its_keys() {
    let rows_of = |mut totals: Totals| {
        let mut rows: Vec<(Vec<String>, String)> = Vec::new();
        while let Some(row) = totals.next_row().unwrap() {
            let keys: Vec<_> = row.keys().map(|key| format!("{key:?}")).collect();
            let repeated = row.repeated_keys();
            assert_eq!(rows.last().map_or(&[][..], |last| &last.0[..repeated]), &keys[..repeated]);
            rows.push((keys, format!("{:?}", row.measures().collect::<Vec<_>>())));
        }
        rows
    };
    let (mut kept, mut skipped) = (0, 0);
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let plan = plan_of(&random::config(&mut rng));
        let variety = rng.choice([3, 10, 500]).unwrap();
        let batches: Vec<_> =
            (0..6).map(|_| (0, random::batch(&mut rng, &plan.streams[0], variety))).collect();
        let stored = count_in_parts(&mut rng, &plan, &batches);
        let Some(&(first, _)) = stored.first() else { continue };
        let rollup = plan.rollups.iter().find(|rollup| rollup.id == first.rollup).unwrap();
        let is_here =
            |section: &Section| (section.rollup, section.window) == (rollup.id, first.window);
        let all: Vec<_> =
            stored.iter().filter(|part| is_here(&part.0)).map(|part| &part.1[..]).collect();
        let some: Vec<_> = all.iter().copied().filter(|_| rng.bool()).collect();

        let wanted: BTreeMap<_, _> = rows_of(totals_of(rollup, &some)).into_iter().collect();
        let mut expected = rows_of(totals_of(rollup, &all));
        skipped += expected.extract_if(.., |row| !wanted.contains_key(&row.0)).count();
        kept += expected.len();
        let [all, some] =
            [all, some].map(|parts| parts.into_iter().map(|part| Box::new(part) as _).collect());
        assert_eq!(rows_of(Totals::sifted(rollup, all, some)), expected, "seed {seed}");
    }
    assert!(kept > 300 && skipped > 300, "{kept} kept, {skipped} skipped");
}

fn slices(stored: &[(Section, Vec<u8>)]) -> Vec<&[u8]> {
    stored.iter().map(|(_, bytes)| &bytes[..]).collect()
}

fn count_in_parts(rng: &mut Rng, plan: &Arc<Plan>, batches: &[(usize, Batch)]) -> Stored {
    let mut workers: Vec<_> = (0..rng.usize(1..=4))
        .map(|_| Tables::new(plan.clone(), rng.u64(..)).keeping(rng.usize(..4) << 20))
        .collect();
    let mut stored = Stored::new();
    let mut store = |tables: &Tables| {
        let (segment, sections) = segment_of(tables);
        assert_eq!(index_of(&segment).unwrap(), sections);
        assert_eq!(tables.is_empty(), sections.is_empty());
        stored.extend(sections.iter().map(|at| (*at, bytes_of(&segment, at).to_vec())));
    };
    for (stream, batch) in batches {
        let worker = rng.choice(&mut workers).unwrap();
        worker.count(*stream, batch);
        if rng.bool() {
            let mut cut = worker.take();
            assert!(worker.is_empty());
            store(&cut);
            cut.clear();
            worker.recycle(cut);
        }
    }
    workers.iter().for_each(store);
    stored
}

fn merge_some(rng: &mut Rng, rollup: &Rollup, window: Nanos, mut parts: Stored) -> Stored {
    while rng.bool() {
        rng.shuffle(&mut parts);
        let taken = parts.split_off(rng.usize(..=parts.len()));
        parts.push(merged(rollup, window, slices(&taken)).unwrap());
    }
    parts
}

fn check_totals(rollup: &Rollup, inputs: &[&[u8]], expected: &model::Window) {
    let mut totals = totals_of(rollup, inputs);
    let mut last_key: &[Value] = &[];
    for (key, events) in expected {
        let row = totals.next_row().unwrap().unwrap();
        assert_eq!(row.keys().collect::<Vec<_>>(), *key);
        let repeated = last_key.iter().zip(key).take_while(|(last, this)| last == this).count();
        assert_eq!(row.repeated_keys(), repeated);
        let measures = model::totals(rollup, &events.iter().collect::<Vec<_>>());
        assert_eq!(row.measures().collect::<Vec<_>>(), measures, "{key:?}");
        last_key = key;
    }
    assert!(totals.next_row().unwrap().is_none());
    assert!(totals.next_row().unwrap().is_none());
}
