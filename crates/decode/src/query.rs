//! Query strings: as a record, and inside a URL that a field holds.

use std::cmp::Reverse;
use std::ops::Range;

use bidtally_plan::{Field, FieldSource, Stream};
use encoding_rs::WINDOWS_1252;
use foldhash::HashMap;

use crate::records::{Pass, Records, is_null};
use crate::reject::Fault;

/// Reads query strings as records, in one pass however many fields the stream has.
#[derive(Debug)]
pub(crate) struct Parameters {
    /// The fields that each name gives a value to.
    fields: HashMap<Vec<u8>, Vec<usize>>,
    /// Each field that the input names, and where its value lies.
    found: Vec<(usize, Range<usize>)>,
}

impl Parameters {
    pub fn new(stream: &Stream) -> Self {
        let mut fields = HashMap::<_, Vec<_>>::default();
        for (index, field) in stream.fields.iter().enumerate() {
            names_of(field)
                .for_each(|name| fields.entry(name.into_bytes()).or_default().push(index));
        }
        Self { fields, found: Vec::new() }
    }

    /// Reads the input as one record.
    pub fn read(&mut self, records: &mut Records, pass: &mut Pass, value: &mut Vec<u8>) {
        let input = pass.input;
        self.find_values(input, value);
        let record = records.begin();
        let mut fault = None;
        for (field, place) in self.found.drain(..) {
            let (found, level) = (&input[place], records.stream.fields[field].column.level);
            decode_text(found, value);
            if is_null(&records.stream, value) {
                continue;
            }
            let row = only_row(records, level, record);
            if let Err(misfit) = records.set_text(field, row, value) {
                fault = Some(Fault::Unfit { field, misfit, found, is_json: false });
                break;
            }
        }
        records.end(pass, 0..input.len(), fault);
    }

    /// Leaves the last value of each field in `found`, in the order of the fields.
    fn find_values(&mut self, input: &[u8], name: &mut Vec<u8>) {
        // A body may repeat a name without end, and must not take memory for each time.
        let found_max = 4 * self.fields.len() + 64;
        let mut start = 0;
        for pair in input.split(|byte| *byte == b'&') {
            let written = pair.split(|byte| *byte == b'=').next().unwrap_or_default();
            let end = start + pair.len();
            let place = end.min(start + written.len() + 1)..end;
            start = end + 1;
            name.clear();
            name.extend(decoded(parameter_name(written)));
            if let Some(fields) = self.fields.get(&name[..]) {
                self.found.extend(fields.iter().map(|&field| (field, place.clone())));
            }
            if self.found.len() > found_max {
                self.keep_last_values();
            }
        }
        self.keep_last_values();
    }

    fn keep_last_values(&mut self) {
        self.found.sort_unstable_by_key(|(field, place)| (*field, Reverse(place.end)));
        self.found.dedup_by_key(|(field, _)| *field);
    }
}

/// A parameter is named by the field's path, with or without `[]`.
fn names_of(field: &Field) -> impl Iterator<Item = String> {
    let path = match &field.source {
        FieldSource::Path(path) => Some(&path.text),
        _ => None,
    };
    let bare = path.filter(|_| field.column.level > 0).map(|text| text.replace("[]", ""));
    path.cloned().into_iter().chain(bare)
}

/// Whether a query string has a parameter for a field.
pub(crate) fn names(query: &[u8], field: &Field) -> bool {
    names_of(field)
        .any(|wanted| last_value(query, |name| decoded(name).eq(wanted.bytes())).is_some())
}

/// A lone value is an array of one. The batch holds only this record.
fn only_row(records: &mut Records, level: usize, record: usize) -> usize {
    if level == 0 {
        return record;
    }
    if records.batch.rows(level).is_empty() {
        let parent_row = only_row(records, records.stream.layout.parent(level), record);
        records.batch.push_row(level, parent_row);
    }
    0
}

/// Writes a parameter of a URL, a request line or a query string to `value`, and says whether it was there.
pub(crate) fn url_parameter(url: &[u8], name: &str, value: &mut Vec<u8>) -> bool {
    let url = url.split(|byte| *byte == b'#').next().unwrap_or(url);
    // Logs often hold the query string alone. Its first `=` comes before anything of a URL.
    let mut query = match url.iter().position(|byte| b"=?/: ".contains(byte)) {
        Some(first) if url[first] == b'=' => url,
        _ => match memchr::memchr(b'?', url) {
            Some(mark) => &url[mark + 1..],
            None => return false,
        },
    };
    if let Some(version) = memchr::memmem::rfind(query, b" HTTP/") {
        query = &query[..version];
    }
    let Some(found) = last_value(query, |known| decoded(known).eq(name.bytes())) else {
        return false;
    };
    decode_text(found, value);
    true
}

/// A page in Latin-1 has its browser send `é` as `%E9`, and nobody sends a pixel again. So a byte
/// that is not part of UTF-8 is read as browsers read Latin-1.
fn decode_text(encoded: &[u8], text: &mut Vec<u8>) {
    text.clear();
    text.extend(form_decoded(encoded));
    if text.is_ascii() || str::from_utf8(text).is_ok() {
        return;
    }
    for chunk in std::mem::take(text).utf8_chunks() {
        text.extend(chunk.valid().bytes());
        text.extend(WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0.bytes());
    }
}

fn last_value(query: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Option<&[u8]> {
    query.rsplit(|byte| *byte == b'&').find_map(|pair| {
        let mut parts = pair.splitn(2, |byte| *byte == b'=');
        is_wanted(parameter_name(parts.next()?)).then(|| parts.next().unwrap_or_default())
    })
}

/// A parameter's name, still encoded, less what is left of `&amp;` in a URL copied from markup.
///
/// ```
/// assert_eq!(bidtally_decode::parameter_name(b"amp;price"), b"price");
/// ```
pub fn parameter_name(mut written: &[u8]) -> &[u8] {
    while let Some(rest) = written.strip_prefix(b"amp;") {
        written = rest;
    }
    written
}

/// The bytes that a parameter's value stands for. An unreplaced macro such as `%%DEVICE%%` stands
/// for itself, although `%DE` looks like an escape.
///
/// ```
/// assert!(bidtally_decode::form_decoded(b"a+%26").eq(*b"a &"));
/// assert!(bidtally_decode::form_decoded(b"%%DEVICE%%").eq(*b"%%DEVICE%%"));
/// ```
pub fn form_decoded(value: &[u8]) -> impl Iterator<Item = u8> {
    let (literal, encoded) = value.split_at(if is_percent_macro(value) { value.len() } else { 0 });
    literal.iter().copied().chain(decoded(encoded))
}

/// Whether it is a name between percent signs. Any escape that it seems to start with would give a
/// byte that cannot stand alone in UTF-8, so no text that was properly encoded is taken for one.
fn is_percent_macro(value: &[u8]) -> bool {
    let ([b'%', b'%', name @ .., b'%', b'%'] | [b'%', name @ .., b'%']) = value else {
        return false;
    };
    name.first().is_some_and(u8::is_ascii_alphabetic) && name.is_ascii() && !name.contains(&b'%')
}

/// The bytes that form-encoded text stands for. A `%` that starts no escape stands for itself.
fn decoded(mut text: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let (&first, rest) = text.split_first()?;
        let digit = |index: usize| char::from(*rest.get(index)?).to_digit(16);
        if let (b'%', Some(high), Some(low)) = (first, digit(0), digit(1)) {
            text = &rest[2..];
            return Some((high * 16 + low) as u8);
        }
        text = rest;
        Some(if first == b'+' { b' ' } else { first })
    })
}
