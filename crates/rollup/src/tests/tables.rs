//! What callers rely on at the edges: memory, failed writes, overflow and the ends of time.

use bidtally_expr::Decimal;

use super::*;

fn plan_with(keys: &str, measure: &str) -> Arc<Plan> {
    plan_of(&format!(
        "streams.s.fields = {{ id = 'uint', name = 'string', price = 'decimal' }}
         rollups.r = {{ stream = 's', keys = [{keys}], measures.m = '{measure}' }}"
    ))
}

fn only_section(tables: &Tables) -> Vec<u8> {
    let (segment, sections) = segment_of(tables);
    assert_eq!(sections.len(), 1);
    bytes_of(&segment, &sections[0]).to_vec()
}

#[test]
fn memory_covers_rows_strings_distinct_values_and_sketches() {
    let names: Vec<_> = (0..20_000).map(|id| format!("{id:0100}")).collect();
    for (keys, measure, bytes) in [
        ("'id'", "count(*)", 20_000 * 32..20_000 * 100),
        ("'name'", "count(*)", 20_000 * 140..20_000 * 500),
        ("", "count(DISTINCT id)", 20_000 * 32..20_000 * 100),
        ("", "approx_count_distinct(name)", 65_536..100_000),
    ] {
        let records =
            (0..).zip(&names).map(|(id, name)| (0, [Value::Uint(id), Value::String(name)]));
        let mut tables = count_records(&plan_with(keys, measure), records);
        let used = tables.memory_bytes();
        assert!(bytes.contains(&used), "{used} bytes for [{keys}] {measure}");
        assert_eq!(tables.take().memory_bytes(), used);
        assert_eq!(tables.memory_bytes(), 0);
    }
}

#[test]
fn cleared_tables_keep_their_memory_only_while_it_is_used_and_within_bounds() {
    let names: Vec<_> = (0..20_000).map(|id| id.to_string()).collect();
    for keys in ["'id'", "'name'"] {
        let filled = |kept_bytes_max| {
            let records =
                (0..).zip(&names).map(|(id, name)| (0, [Value::Uint(id), Value::String(name)]));
            count_records(&plan_with(keys, "count(*)"), records).keeping(kept_bytes_max)
        };
        let mut tables = filled(usize::MAX);
        let used = tables.memory_bytes();
        tables.clear();
        assert!(tables.is_empty() && tables.memory_bytes() > used / 2, "{keys}");
        tables.clear();
        assert_eq!(tables.memory_bytes(), 0, "{keys}");

        let mut tables = filled(used - 1);
        tables.clear();
        assert_eq!(tables.memory_bytes(), 0, "{keys}");
    }
}

#[test]
fn a_write_to_a_full_disk_can_be_tried_again() {
    let plan = plan_with("'id'", "count(*)");
    let tables = count_records(&plan, (0..100_000).map(|id| (0, [Value::Uint(id)])));
    let mut disk = [0; 1000];
    let mut writer = SegmentWriter::new(&mut disk[..]);
    assert_eq!(tables.write(&mut writer).unwrap_err().kind(), io::ErrorKind::WriteZero);
    assert!(tables.write(&mut writer).is_err() && writer.finish().is_err());

    let lines = lines_of(&plan.rollups[0], &[&only_section(&tables)]).unwrap();
    assert!(lines.into_iter().eq((0..100_000).map(|id| format!("{id},1"))));
}

#[test]
fn a_sum_that_overflows_in_a_table_or_a_merge_is_null() {
    let plan = plan_with("", "sum(price)");
    let section = |prices: &[i128]| {
        let record = |&price| (0, [Value::Null, Value::Null, Value::Decimal(Decimal(price))]);
        only_section(&count_records(&plan, prices.iter().map(record)))
    };
    let lines = |inputs: &[&[u8]]| lines_of(&plan.rollups[0], inputs).unwrap();
    let (largest, one) = (section(&[i128::MAX]), section(&[1]));
    assert_eq!(lines(&[&one, &one]), ["0.000000002"]);
    assert_eq!(lines(&[&largest, &one]), [""]);
    assert_eq!(lines(&[&section(&[i128::MIN, -1, 5]), &one]), [""]);
}

#[test]
fn events_at_the_ends_of_time_have_windows() {
    let plan = plan_with("", "count(*)");
    let times = [i64::MAX, 0, i64::MIN, i64::MAX, -1];
    let (_, sections) = segment_of(&count_records(&plan, times.map(|time| (time, []))));
    let start = |time| plan.rollups[0].windows.containing(time).start;
    let expected = [(start(i64::MIN), 1), (start(-1), 1), (0, 1), (start(i64::MAX), 2)];
    assert!(sections.iter().map(|section| (section.window, section.events)).eq(expected));
}

#[test]
fn the_last_of_32_keys_can_be_null() {
    let fields: String = (0..32).map(|n| format!("k{n} = 'uint'\n")).collect();
    let keys: Vec<_> = (0..32).map(|n| format!("k{n}")).collect();
    let plan =
        plan_of(&format!("[streams.s.fields]\n{fields}[rollups.r]\nstream = 's'\nkeys = {keys:?}"));
    let (zeros, mut with_null) = ([Value::Uint(0); 32], [Value::Uint(0); 32]);
    with_null[31] = Value::Null;
    let section = only_section(&count_records(&plan, [(0, zeros), (0, with_null), (0, zeros)]));
    let start = "0,".repeat(31);
    let lines = lines_of(&plan.rollups[0], &[&section]).unwrap();
    assert_eq!(lines, [format!("{start},1"), format!("{start}0,2")]);
}

#[test]
fn keys_too_wide_to_pack_sort_among_those_that_are_not() {
    let plan = plan_of(
        "streams.s.fields = { a = 'int', b = 'uint' }
         rollups.r = { stream = 's', keys = ['a', 'b'], window = '1s' }",
    );
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut record = |number: i64| {
        // The first ones decide how keys are packed.
        let mut bits = || if number < 300 { rng.u64(..4) } else { u64::MAX >> rng.u32(..64) };
        let (a, b) = (Value::Int(bits() as i64 >> 1), Value::Uint(bits()));
        let values = [a, b].map(|value| if rng.u8(..9) == 0 { Value::Null } else { value });
        // More windows than can be packed, too.
        (if number % 2 == 0 { 0 } else { number % 9_001 * 1_000_000_000 }, values)
    };
    let records: Vec<_> = (0..30_000).map(&mut record).collect();
    let mut model = std::collections::BTreeMap::new();
    records.iter().for_each(|record| *model.entry(record).or_insert(0) += 1);
    let expected = model.iter().map(|((time, [a, b]), count)| (*time, format!("{a},{b},{count}")));

    let (segment, sections) = segment_of(&count_records(&plan, records.iter().copied()));
    let found = sections.iter().flat_map(|section| {
        let lines = lines_of(&plan.rollups[0], &[bytes_of(&segment, section)]).unwrap();
        lines.into_iter().map(|line| (section.window, line))
    });
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
}

#[test]
fn no_sections_give_no_rows() {
    assert!(lines_of(&plan_with("", "count(*)").rollups[0], &[]).unwrap().is_empty());
}
