//! Batches of booked events.

use bidtally_connector::{EventBatch, EventColumn};
use bidtally_expr::Type;

use super::*;

const STEM: &str = "ledger.events/date=2026-01-05/20260105T120000Z-a-000000000007";

fn write_batch(disk: &SimDisk, settings: &str) -> Result<(), SinkError> {
    let columns = [("row_id", Type::String), ("event_time", Type::Time), ("spend", Type::Decimal)];
    let columns = columns.map(|(name, ty)| EventColumn { name: name.into(), ty });
    let (time, spend) = (Value::Time(NOON), Value::Decimal(Decimal(1)));
    let values = [Value::String("0a"), time, spend, Value::String("0b"), time, Value::Null];
    let batch = EventBatch {
        writer: "a",
        number: 7,
        booked_at: NOON,
        is_backfill: false,
        replace: false,
        columns: &columns,
        values: &values,
    };
    Writer::new(disk, "a", settings).sink.sink.write_events(&batch)
}

#[test]
fn a_repeated_batch_replaces_itself_after_power_loss_at_any_step() {
    let (data, manifest) = (format!("out/{STEM}.csv"), format!("out/_manifests/{STEM}.json"));
    let text = "row_id,event_time,spend\n\
        0a,2026-01-05T12:00:00Z,0.000000001\n0b,2026-01-05T12:00:00Z,\n";
    for steps in 0..60 {
        let disk = SimDisk::new(steps);
        disk.die_after(steps);
        let is_durable = write_batch(&disk, "").is_ok();
        assert!(is_durable || steps < 59, "not every step was tried");
        disk.power_loss();
        assert!(read(&disk, &manifest).is_some() || !is_durable);
        assert!(read(&disk, &manifest).is_none() || read(&disk, &data).unwrap() == text);

        write_batch(&disk, "").unwrap();
        assert_eq!(files(&disk), [manifest.clone(), data.clone()]);
        let manifest: serde_json::Value = read(&disk, &manifest).unwrap().parse().unwrap();
        assert!(manifest["rows"] == 2 && manifest["file"] == format!("{STEM}.csv"));
    }
}

#[test]
fn a_batch_that_a_loader_took_does_not_come_back_as_a_version() {
    let (disk, data) = (SimDisk::new(1), format!("out/{STEM}.ndjson"));
    let settings = "format = 'ndjson'\npublish = 'versions'";
    write_batch(&disk, settings).unwrap();
    let last = r#"{"row_id":"0b","event_time":"2026-01-05T12:00:00Z","spend":null}"#;
    assert_eq!(read(&disk, &data).unwrap().lines().nth(1), Some(last));
    disk.remove(Path::new(&data)).unwrap();
    write_batch(&disk, settings).unwrap();
    assert_eq!(read(&disk, &data), None);
}
