//! Inflating, against what `flate2` and `zstd` compress.

use std::io::{Read, Write};

use fastrand::Rng;

use super::*;
use crate::tests::{check_outcome, gzip, pick, plan, read_file};

const LIMIT: usize = 1 << 20;

fn zlib(text: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(level));
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

/// The text as zlib, gzip and Zstandard, which can be detected, and then as raw DEFLATE.
fn every_packing(text: &[u8], level: u32) -> [(Compression, Vec<u8>); 4] {
    let zlib = zlib(text, level);
    let raw = zlib[2..zlib.len() - 4].to_vec();
    [
        (Compression::Deflate, zlib),
        (Compression::Gzip, gzip(text)),
        (Compression::Zstd, zstd::encode_all(text, 1).unwrap()),
        (Compression::Deflate, raw),
    ]
}

fn streamed(compression: Compression, file: &[u8]) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    reader(compression, io::BufReader::with_capacity(61, file))?.read_to_end(&mut text)?;
    Ok(text)
}

#[test]
fn what_other_libraries_compress_comes_back() {
    let mut inflater = Inflater::default();
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let (len, variety) = (pick(rng, &[0, 1, 300, 70_000, 300_000]), pick(rng, &[0, 3, 255]));
        let text: Vec<_> = (0..len).map(|_| rng.u8(..=variety)).collect();
        let packings = every_packing(&text, seed as u32 % 10);
        if rng.bool() {
            inflater = Inflater::default();
        }
        for (compression, body) in &packings {
            assert!(inflater.inflate(*compression, body, LIMIT).unwrap() == text, "seed {seed}");
        }
        for (compression, body) in &packings[..3] {
            assert_eq!(Compression::detect(body), *compression, "seed {seed}");
            assert!(streamed(*compression, body).unwrap() == text, "seed {seed}");
        }
    }
}

#[test]
fn three_lines_joined_to_two_count_five() {
    let plan = plan("", "a = 'uint'");
    let (three, two) = ("{\"a\":1}\n".repeat(3), "{\"a\":2}\n".repeat(2));
    let pairs =
        every_packing(three.as_bytes(), 6).into_iter().zip(every_packing(two.as_bytes(), 6));
    for ((compression, first), (_, second)) in pairs.take(3) {
        let joined = [first, second].concat();
        let text = Inflater::default().inflate(compression, &joined, LIMIT).unwrap().to_vec();
        assert_eq!(text, format!("{three}{two}").as_bytes());
        check_outcome(&read_file(&plan, &joined, 9).unwrap(), &["1", "1", "1", "2", "2"], &[]);
    }
}

#[test]
fn earlier_members_survive_the_growth_of_the_buffer() {
    let texts = [vec![1; 60_000], vec![2; 200_000], vec![3; 500_000]];
    let body: Vec<_> = texts.iter().flat_map(|text| gzip(text)).collect();
    assert!(
        Inflater::default().inflate(Compression::Gzip, &body, LIMIT).unwrap() == texts.concat()
    );
}

#[test]
fn a_body_cut_anywhere_gives_nothing() {
    let text: String = (0..200).map(|line| format!("{{\"a\":{}}}\n", line * line)).collect();
    let (plan, mut inflater) = (plan("", "a = 'uint'"), Inflater::default());
    for (index, (compression, body)) in every_packing(text.as_bytes(), 6).iter().enumerate() {
        for len in 1..body.len() {
            let result = inflater.inflate(*compression, &body[..len], LIMIT);
            assert!(matches!(result, Err(BodyError::Damaged(_))), "{index} cut at {len}");
            if index < 3 && len >= 4 {
                let result = read_file(&plan, &body[..len], 500);
                assert!(matches!(result, Err(BodyError::Damaged(_))), "{index} cut at {len}");
            }
        }
    }
}

#[test]
fn a_wrong_checksum_trailing_bytes_or_a_wrong_name_is_damage() {
    let mut inflater = Inflater::default();
    let mut check = |compression: Compression, body: &[u8]| {
        let error = inflater.inflate(compression, body, LIMIT).unwrap_err().to_string();
        assert!(error.ends_with(&format!("damaged, or not {}", compression.name())), "{error}");
    };
    for (compression, mut body) in every_packing(b"{\"a\":1}", 6).into_iter().take(3) {
        check(compression, &[&body[..], b"{\"a\":2}"].concat());
        check(compression, b"{\"a\":1}");
        if compression != Compression::Zstd {
            *body.last_mut().unwrap() ^= 1;
            check(compression, &body);
        }
    }
}

#[test]
fn the_limit_is_exact() {
    let text = vec![b' '; 100_000];
    let plain = (Compression::None, text.clone());
    let mut inflater = Inflater::default();
    for (compression, body) in every_packing(&text, 6).into_iter().chain([plain]) {
        assert!(inflater.inflate(compression, &body, text.len()).unwrap() == text);
        let error = inflater.inflate(compression, &body, text.len() - 1).unwrap_err();
        assert_eq!(error.to_string(), "the body holds more than max_inflated (99999 bytes)");
    }
}

#[test]
fn text_that_starts_like_zlib_is_text() {
    for text in ["HK,1\n", "XG;é\n", "x^2,y\n", "(S),1\n", "80,1\n", "H\r\n1\r\n"] {
        assert_eq!(Compression::detect(text.as_bytes()), Compression::None, "{text}");
    }
}

#[test]
fn a_compressed_body_that_is_called_identity_is_named() {
    let mut inflater = Inflater::default();
    for (body, name) in [
        (crate::tests::gzip(b"{}"), "gzip"),
        (zstd::encode_all(&b"{}"[..], 1).unwrap(), "zstd"),
        (b"\x78\x9c\x03\x00\x00\x00\x00\x01".to_vec(), "deflate"),
    ] {
        let error = inflater.inflate(Compression::None, &body, LIMIT).unwrap_err().to_string();
        assert!(error.ends_with(&format!("{name}, but Content-Encoding says identity")), "{error}");
    }
    let latin1 = b"x\xdaltimo,n\na,1\n";
    assert_eq!(inflater.inflate(Compression::None, latin1, LIMIT).unwrap(), latin1);
}
