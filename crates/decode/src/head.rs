//! The start of a file, read with no config, to learn what a config for it should say.

use std::io::Read;

use bidtally_plan::Step;
use encoding_rs::Encoding;

use crate::BodyError;
use crate::chunks::{Opened, open_text, read_error};
use crate::csv::Table;
use crate::json::{self, Found, Framing};
use crate::text::UTF8_BOM;

/// The first whole records of a file, inflated and in UTF-8.
#[derive(Debug)]
pub struct Head {
    text: Vec<u8>,
    /// Whether the file goes on after them.
    pub is_partial: bool,
}

impl Head {
    /// The most text that is read.
    pub const BYTES_MAX: usize = 4 << 20;

    /// Finds the compression and the encoding as [`Chunks`](crate::Chunks) does.
    pub fn read(file: impl Read + Send, encoding: &'static Encoding) -> Result<Self, BodyError> {
        let Opened { text: reader, compression, .. } = open_text(file, encoding)?;
        let mut text = Vec::new();
        let read = reader.take(Self::BYTES_MAX as u64 + 1).read_to_end(&mut text);
        let is_partial = read.map_err(|error| read_error(compression, error))? > Self::BYTES_MAX;
        let mut head = Self { text, is_partial };
        if is_partial {
            head.drop_cut_record();
        }
        Ok(head)
    }

    fn drop_cut_record(&mut self) {
        let (end, framing) = if self.is_json() {
            json::last_boundary(&self.text, Framing::Outside).unwrap_or_default()
        } else {
            (memchr::memrchr2(b'\n', b'\r', &self.text).unwrap_or(0), Framing::Outside)
        };
        self.text.truncate(end);
        if framing == Framing::InArray {
            self.text.push(b']');
        }
    }

    /// Its text, which is malformed wherever the file's is.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// A body that reads as these records do in the file, whatever the stream's `encoding`.
    pub fn body(&self) -> Vec<u8> {
        [UTF8_BOM, &self.text].concat()
    }

    /// Whether it starts as JSON does. A piece cut from a log may start in the middle of a line.
    pub fn is_json(&self) -> bool {
        let text = self.text.trim_ascii_start();
        let second_line = memchr::memchr(b'\n', text).map(|end| &text[end + 1..]);
        match text {
            [b'{', ..] => true,
            // A column may be called `[id]`.
            [b'[', next, ..] if !next.is_ascii_alphabetic() => true,
            _ => second_line.is_some_and(|line| line.starts_with(b"{\"")),
        }
    }

    /// Shows `visit` each value of each sound JSON record. A record itself has the empty path.
    pub fn visit_json(&self, visit: &mut dyn FnMut(&[Step], Found)) {
        json::survey(&self.text, visit);
    }

    /// Its rows and cells, as CSV.
    pub fn table(&self) -> Table {
        Table::read(&self.text)
    }
}
