//! Lines of an nginx access log to records.

mod line;
#[cfg(test)]
mod tests;

use bidtally_plan::{FieldSource, LogFormat, Stream};

pub(crate) use line::Mismatch;

use crate::bounds::give_back;
use crate::format::{ChunkContext, InputFormat};
use crate::records::{Pass, Records, is_null};
use crate::reject::Fault;
use crate::text::{UTF8_BOM, nuls_at};

/// Variables that hold a query string with no `?` before it.
const BARE_QUERIES: [&str; 3] = ["args", "query_string", "request_body"];

/// The reader of one stream's lines.
#[derive(Debug)]
pub(crate) struct AccessLog {
    format: LogFormat,
    readings: Vec<Reading>,
    /// Whether the last variable stands for whatever else a line has.
    takes_rest: bool,
    /// Scratch space for one value.
    text: Vec<u8>,
}

/// Where a field's value lies.
#[derive(Debug)]
struct Reading {
    field: usize,
    slot: usize,
    /// Whether the field takes a parameter, from a value that needs a `?` to be read as a URL.
    needs_mark: bool,
}

impl InputFormat for AccessLog {
    fn new(stream: &Stream) -> Self {
        let format = stream.log_format.clone().expect("an access log has a `log_format`");
        let mut readings = Vec::new();
        for (field, declared) in stream.fields.iter().enumerate() {
            let FieldSource::Path(path) = &declared.source else { continue };
            let slot = format.slot_of(&path.text).expect("the plan has checked each path");
            let is_bare = BARE_QUERIES.contains(&format.slots[slot].variable());
            readings.push(Reading { field, slot, needs_mark: is_bare && path.parameter.is_some() });
        }
        let last = format.slots.last().expect("a `log_format` has a variable");
        let is_read = readings.iter().any(|reading| reading.slot + 1 == format.slots.len());
        let takes_rest = last.end.is_empty() && (!is_read || last.variable() == "rest");
        Self { format, readings, takes_rest, text: Vec::new() }
    }

    fn is_record(stream: &Stream, line: &[u8]) -> bool {
        let fits = |format| line::split(format, line, false, &mut Vec::new()).is_ok();
        stream.log_format.as_ref().is_some_and(fits)
    }

    fn read(&mut self, _: &ChunkContext, records: &mut Records, pass: &mut Pass) {
        let (input, mut next) = (pass.input, 0);
        let mut values = Vec::with_capacity(self.format.slots.len());
        for end in memchr::memchr_iter(b'\n', input).chain([input.len()]) {
            let start = std::mem::replace(&mut next, end + 1);
            let span = start + nuls_at(input, start)..end;
            let line = &input[span.clone()];
            let line = line.strip_prefix(UTF8_BOM).unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if line.trim_ascii_start().is_empty() {
                continue;
            }
            let fault = if line.len() > records.limits.max_inflated {
                Some(Fault::TooLong)
            } else if let Err(mismatch) =
                line::split(&self.format, line, self.takes_rest, &mut values)
            {
                Some(Fault::Mismatch(mismatch))
            } else {
                self.set_fields(records, &values).err()
            };
            records.end(pass, span, fault);
        }
        give_back(&mut self.text);
    }
}

impl AccessLog {
    fn set_fields<'a>(
        &mut self,
        records: &mut Records,
        values: &[&'a [u8]],
    ) -> Result<(), Fault<'a>> {
        let (record, text) = (records.begin(), &mut self.text);
        for &Reading { field, slot, needs_mark } in &self.readings {
            let found = values[slot];
            let is_escaped = self.format.is_escaped && memchr::memchr(b'\\', found).is_some();
            let mut value = found;
            if needs_mark || is_escaped {
                text.clear();
                text.extend(needs_mark.then_some(b'?'));
                if is_escaped {
                    line::unescape(found, text)
                } else {
                    text.extend(found)
                }
                value = text;
            }
            if !is_null(&records.stream, value) {
                let unfit = |misfit| Fault::Unfit { field, misfit, found, is_json: false };
                records.set_text(field, record, value).map_err(unfit)?;
            }
        }
        Ok(())
    }
}
