//! Hashes and base64.

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use md5::Md5;
use sha2::{Digest, Sha256};

use crate::kernel::{Arguments, Computed, NULL, WRITTEN, write_bytes};
use crate::tree::Scalar::Text;

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_padding_mode(DecodePaddingMode::Indifferent)
    .with_decode_allow_trailing_bits(true);
static STANDARD_BASE64: GeneralPurpose = GeneralPurpose::new(&STANDARD, LENIENT);
static URL_SAFE_BASE64: GeneralPurpose = GeneralPurpose::new(&URL_SAFE, LENIENT);

pub(super) fn md5(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    hexadecimal(&Md5::digest(text), out)
}

pub(super) fn sha256(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    hexadecimal(&Sha256::digest(text), out)
}

fn hexadecimal(bytes: &[u8], out: &mut String) -> Computed {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
    WRITTEN
}

pub(super) fn from_base64(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    let engine = if text.contains(['-', '_']) { &URL_SAFE_BASE64 } else { &STANDARD_BASE64 };
    write_bytes(out, |bytes| engine.decode_vec(text, bytes).is_ok())
}
