//! Rows to the bytes of a data file, in any format and compression.

use std::io::{self, Write};

use bidtally_connector::{EventBatch, Target};
use bidtally_rollup::Totals;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use super::Format;
use super::columnar::Parquet;
use super::relay::relayed;

#[derive(Clone, Copy, Debug)]
pub(super) enum Encoding {
    Text(Format, Option<Compression>),
    Parquet(Parquet),
}

/// How a whole text file is compressed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

/// What a data file holds.
pub(super) enum Rows<'a, 'b> {
    Window(&'a Target<'a>, &'a mut Totals<'b>),
    Events(&'a EventBatch<'a>),
}

pub(super) struct Written {
    pub rows: u64,
    /// The digest of the bytes as they are stored, in hex.
    pub sha256: String,
}

impl Encoding {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Text(format, _) => format.extension(),
            Self::Parquet(_) => "parquet",
        }
    }

    /// What follows the extension.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Text(_, Some(Compression::Gzip)) => ".gz",
            Self::Text(_, Some(Compression::Zstd)) => ".zst",
            _ => "",
        }
    }

    /// The same rows always give the same bytes.
    pub fn write(self, rows: Rows, out: &mut (dyn Write + Send)) -> io::Result<Written> {
        let mut out = Hashing::new(out);
        let rows = match self {
            Self::Parquet(parquet) => parquet.write(rows, &mut out)?,
            Self::Text(format, None) => write_text(format, rows, &mut out)?,
            Self::Text(format, Some(Compression::Gzip)) => {
                let mut encoder = GzEncoder::new(&mut out, flate2::Compression::default());
                let rows = write_text(format, rows, &mut encoder)?;
                encoder.finish().map(|_| rows)?
            }
            Self::Text(format, Some(Compression::Zstd)) => {
                let mut encoder = zstd::Encoder::new(&mut out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                let rows = write_text(format, rows, &mut encoder)?;
                encoder.finish().map(|_| rows)?
            }
        };
        Ok(Written { rows, sha256: out.sha256() })
    }
}

fn write_text(format: Format, rows: Rows, out: &mut (dyn Write + Send)) -> io::Result<u64> {
    relayed(out, |out| match rows {
        Rows::Window(target, totals) => {
            out.write_all(&format.header(target.rollup))?;
            format.write_rows(target.rollup, target.window, totals, out)
        }
        Rows::Events(batch) => format.write_events(batch, out),
    })
}

pub(super) struct Hashing<'a> {
    out: &'a mut (dyn Write + Send),
    hasher: Sha256,
}

impl<'a> Hashing<'a> {
    pub fn new(out: &'a mut (dyn Write + Send)) -> Self {
        Self { out, hasher: Sha256::new() }
    }

    /// The digest of all that has been written, in hex.
    pub fn sha256(self) -> String {
        crate::hex(&self.hasher.finalize())
    }
}

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
