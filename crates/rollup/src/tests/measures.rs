//! Derived measures and quantiles: the states that they share, and their corner cases.

use bidtally_expr::Decimal;

use super::*;

fn plan_with(measures: &str) -> Arc<Plan> {
    plan_of(&format!(
        "streams.s.fields = {{ site = 'string', n = 'uint', price = 'decimal' }}
         [rollups.r]
         stream = 's'
         keys = ['site']
         [rollups.r.measures]
         {measures}"
    ))
}

/// Each record is a site, an `n`, and a price in billionths.
fn lines(plan: &Arc<Plan>, records: &[(&str, u64, i128)]) -> Vec<String> {
    let records = records.iter().map(|&(site, n, price)| {
        (0, [Value::String(site), Value::Uint(n), Value::Decimal(Decimal(price))])
    });
    let (segment, sections) = segment_of(&count_records(plan, records));
    lines_of(&plan.rollups[0], &[bytes_of(&segment, &sections[0])]).unwrap()
}

#[test]
fn equal_aggregates_share_a_state_unless_both_are_whole_measures() {
    let states = |measures| plan_with(measures).rollups[0].accumulators.len();
    assert_eq!(states("a = 'sum(n) / count(*)'\nb = 'COUNT(*)'\nc = 'SUM( n ) + sum(n)'"), 2);
    assert_eq!(states("a = 'approx_quantile(n, 0.5)'\nb = 'approx_quantile(n, 0.9)'"), 1);
    assert_eq!(states("a = 'max(n) - max(n) FILTER (WHERE n < 5) - min(n)'"), 3);
    assert_eq!(states("a = 'count(*)'\nb = 'count(*)'"), 2);
}

#[test]
fn a_formula_and_a_quantile_are_part_of_the_id() {
    let id =
        |sql: &str| plan_with(&format!("a = 'count(*)'\nb = 'a + 1'\nc = '{sql}'")).rollups[0].id;
    assert_eq!(id("sum(n)/a"), id("(SUM( n ) / a)"));
    assert_eq!(id("approx_quantile(n, 0.5)"), id("approx_quantile(n, .50)"));
    let different = [
        "sum(n) / a",
        "sum(n) / b",
        "sum(n) * a",
        "a / sum(n)",
        "max(n) / a",
        "approx_quantile(n, 0.5)",
        "approx_quantile(n, 0.9)",
    ];
    assert_eq!(std::collections::BTreeSet::from(different.map(id)).len(), different.len());
    // Stored windows are kept under this id.
    assert_eq!(
        id("1000 * approx_quantile(price, 0.5) / (a + b + count(*))"),
        6_099_708_113_722_979_137
    );
}

#[test]
fn a_name_is_the_field_inside_an_aggregate_and_the_measure_outside() {
    let plan = plan_with("n = 'sum(n)'\nshare = 'max(n) / n'\nlabel = \"min(site) || ':' || n\"");
    assert_eq!(
        lines(&plan, &[("a", 1, 0), ("a", 3, 0), ("b", 0, 0)]),
        ["a,4,0.75,a:4", "b,0,,b:0"]
    );
}

#[test]
fn sums_past_64_bits_work_and_a_failure_costs_one_cell() {
    let plan = plan_with(
        "mean = '1000 * sum(n) / count(*)'
         square = 'sum(n) * sum(n)'
         narrow = 'CAST(sum(n) AS uint)'
         events = 'count(*)'",
    );
    let mut records = vec![("a", 2, 0), ("c", 3, 0)];
    records.extend([("b", u64::MAX, 0); 1000]);
    let expected = ["a,2000,4,2,1", "b,18446744073709551615000,,,1000", "c,3000,9,3,1"];
    assert_eq!(lines(&plan, &records), expected);
}

#[test]
fn a_quantile_is_the_value_at_the_nearest_rank_to_three_digits() {
    let plan = plan_with(
        "median = 'approx_quantile(price, 0.5)'
         top = 'approx_quantile(price, 1)'
         large = 'approx_quantile(n, 0.51)'",
    );
    let records =
        [("a", 1, 2_500_000_000), ("b", 12_345, -1), ("b", 0, 0), ("c", u64::MAX, -12_345_000_000)];
    let expected = ["a,2.5,2.5,1", "b,-0.000000001,0,12300", "c,-12.3,-12.3,18400000000000000000"];
    assert_eq!(lines(&plan, &records), expected);
}
