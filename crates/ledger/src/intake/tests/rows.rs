//! An event's fields, on their way to the `ledger` stream.

use super::*;
use crate::{Row, RowBatch};

const FIELDS: &str = "s = 'string'\nu = 'uint'\ni = 'int'\nd = 'decimal'\nb = 'bool'\nt = 'time'";

fn rollup(keys: &str) -> String {
    format!("[rollups.r]\nstream = 'ledger'\nkeys = {:?}\n", Vec::from_iter(keys.split(' ')))
}

fn booked() -> Row<'static> {
    let record = format!("{WIN}&type=Impression&s=é&u=7&i=-7&d=-1.5&b=true&t=0");
    Row {
        id: 0,
        time: NOW,
        booked_at: DAY,
        fields: read(&config(FIELDS, ""), &record).unwrap().fields,
        is_adjustment: false,
        recount: 0,
        campaign: "c1",
        account: "acme",
        media_cost: decimal("0.002"),
        spend: decimal("0.003"),
    }
}

/// The rollup's keys and arguments for one row, with `-` for NULL.
fn show(config: &Config, row: &Row) -> String {
    let (mut rows, mut shown) = (RowBatch::new(&config.plan), Vec::new());
    let input = &config.plan.rollups[0].inputs[0];
    rows.push(row);
    rows.drain(&mut |batch| {
        assert_eq!(batch.event_time(0), row.time);
        let columns = input.keys.iter().chain(input.arguments.iter().flatten());
        shown.extend(columns.map(|column| match batch.get(column, 0) {
            Value::Null => "-".to_owned(),
            value => value.to_string(),
        }));
    });
    shown.join(" ")
}

#[test]
fn a_row_has_its_events_fields_and_the_books() {
    let sent = config(FIELDS, &rollup("s u i d b t device"));
    assert_eq!(show(&sent, &booked()), "é 7 -7 -1.5 true 1970-01-01T00:00:00Z -");
    let own = config(FIELDS, &rollup("type campaign account media_cost spend booked_at"));
    assert_eq!(show(&own, &booked()), "impression c1 acme 0.002 0.003 1970-01-02T00:00:00Z");
}

#[test]
fn an_adjustment_has_a_type_of_its_own() {
    let config = config(FIELDS, &rollup("type campaign s"));
    let late_price = Row { is_adjustment: true, ..booked() };
    assert_eq!(show(&config, &late_price), "adjustment c1 é");
    assert_eq!(show(&config, &Row { fields: &[], ..late_price }), "adjustment c1 -");
}

#[test]
fn through_a_changed_config_a_field_needs_the_same_name_and_type() {
    let changed = "new = 'string'\nd = 'decimal'\nu = 'int'\ns = 'string'\ncampaign = 'uint'";
    assert_eq!(show(&config(changed, &rollup("new d u s campaign")), &booked()), "- -1.5 - é c1");
}

#[test]
fn an_expression_that_fails_gives_null_and_is_counted() {
    let measures = "measures = { bad = 'sum(CAST(s AS int))', good = 'sum(spend * u)' }";
    let config = config(FIELDS, &(rollup("account") + measures));
    assert_eq!(show(&config, &booked()), "acme - 0.021");
    let mut rows = RowBatch::new(&config.plan);
    rows.push(&booked());
    rows.drain(&mut |_| {});
    assert_eq!(rows.failed_values(), 1);
}

#[test]
fn a_batch_fills_and_drains_unless_no_rollup_reads_it() {
    let row = booked();
    for (tables, expected) in [(rollup("s"), (true, 1000)), (String::new(), (false, 0))] {
        let (mut rows, mut drained) = (RowBatch::new(&config(FIELDS, &tables).plan), 0);
        (0..1000).for_each(|_| rows.push(&row));
        let was_full = rows.is_full();
        for _ in 0..2 {
            rows.drain(&mut |batch| drained += batch.rows(0).len());
        }
        assert_eq!((was_full, drained), expected);
    }
}
