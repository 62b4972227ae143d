//! The stored format does not drift. A new version adds a golden file, and keeps the old ones.

use std::fs;

use super::*;
use crate::RealDisk;

const NAME: &str = "000000000000002a-0000000000000000.log";

#[test]
fn version_1_is_written_and_read_as_released() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/journal-v1");
    let folder = tempfile::tempdir().unwrap();
    let options = Options { reserve_bytes: 256, ..Options::default() };
    let (mut appender, mut writer) = create(Arc::new(RealDisk), folder.path(), LANE, options, 7);
    let mut flush = |appender: &mut Appender| {
        while let Some(batch) = appender.take_batch() {
            appender.finish_batch(writer.write(batch).unwrap());
        }
    };
    appender.want_room(0);
    flush(&mut appender);
    appender.append(&[b"one"]);
    appender.append(&[]);
    flush(&mut appender);
    appender.append(&[b"th", b"ree"]);
    appender.seal();
    flush(&mut appender);

    // Some file systems get their reserved zeros in whole blocks.
    let [written, released] = [folder.path(), &golden].map(|it| fs::read(it.join(NAME)).unwrap());
    let (same, more) = written.split_at(released.len());
    assert_eq!(same, released);
    assert!(more.len() < 4096 && more.iter().all(|&byte| byte == 0));
    let entries = [(b"one".to_vec(), 43), (Vec::new(), 51), (b"three".to_vec(), 96)];
    assert_eq!(read(Arc::new(RealDisk), &golden, 0).unwrap(), entries);
}
