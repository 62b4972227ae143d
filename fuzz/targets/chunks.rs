//! A file reads the same in chunks of any size, and any file reads under a small limit.
#![no_main]

use std::sync::LazyLock;

use bidtally_decode::{Compression, Inflater};
use bidtally_fuzz::{CSV, JSON, testing};
use bidtally_plan::Plan;

static LIMITED: LazyLock<[Plan; 2]> = LazyLock::new(|| {
    ["", "format = 'csv'\ncolumns = ['n']"]
        .map(|keys| testing::plan(keys, "n = 'uint'\n[server]\nmax_inflated = 8"))
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, file @ ..] = data else { return };
    let size = usize::from(choice >> 2) + 1;
    let compression = Compression::detect(file);
    if compression != Compression::None {
        if let Ok(text) = Inflater::default().inflate(compression, file, 1 << 16)
            && let Ok(streamed) = testing::read_file(&JSON, file, size)
            && Compression::detect(text) == Compression::None
        {
            assert_eq!(testing::read_file(&JSON, text, size).ok(), Some(streamed));
        }
        return;
    }
    let plan = [&*JSON, &*JSON, &CSV[0], &CSV[1]][usize::from(choice & 3)];
    let _ = testing::read_every_way(plan, file, &[size]);
    let _ = testing::read_file(&LIMITED[usize::from(choice >> 1 & 1)], file, size);
});
