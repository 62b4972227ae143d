//! Files of request bodies, each behind its length as a little-endian u32.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use bytes::{Buf, Bytes};
use libdeflater::{CompressionLvl, Compressor};

/// A request's text as a zlib body.
pub fn zlib(text: &[u8]) -> Vec<u8> {
    let mut compressor = Compressor::new(CompressionLvl::default());
    let mut packed = vec![0; compressor.zlib_compress_bound(text.len())];
    let length = compressor
        .zlib_compress(text, &mut packed)
        .expect("the buffer is as long as the compressor's own bound");
    // A copy, so that a kept body does not hold the whole bound.
    packed[..length].to_vec()
}

/// Appends one body to a file of bodies.
pub fn write_body(out: &mut impl Write, body: &[u8]) -> io::Result<()> {
    let length = u32::try_from(body.len())
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, "a body must be under 4 GiB"))?;
    out.write_all(&length.to_le_bytes())?;
    out.write_all(body)
}

/// Reads a whole file of bodies into memory.
pub fn read_bodies(path: &Path) -> Result<Vec<Bytes>> {
    let content = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut rest = Bytes::from(content);
    let mut bodies = Vec::new();
    while !rest.is_empty() {
        match rest.try_get_u32_le() {
            Ok(length) if length as usize <= rest.len() => {
                bodies.push(rest.split_to(length as usize));
            }
            _ => bail!(
                "{} ends inside body {}: it is cut short, or is not a file of bodies that each \
                 follow a little-endian u32 length",
                path.display(),
                bodies.len() + 1
            ),
        }
    }
    Ok(bodies)
}
