//! Query strings: as a record, and inside a URL that a field holds.

use bidtally_plan::{Field, FieldSource};

use crate::records::{Pass, Records, is_null};
use crate::reject::Fault;

/// Reads the input as one record.
pub(crate) fn read(records: &mut Records, pass: &mut Pass, value: &mut Vec<u8>) {
    let input = pass.input;
    let record = records.begin();
    let mut fault = None;
    for field in 0..records.stream.fields.len() {
        let declared = &records.stream.fields[field];
        let Some(found) = find(input, declared) else { continue };
        let level = declared.column.level;
        value.clear();
        value.extend(form_decoded(found));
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

/// A field's value, still encoded. A parameter is named by the field's path, with or without `[]`.
pub(crate) fn find<'a>(query: &'a [u8], field: &Field) -> Option<&'a [u8]> {
    let FieldSource::Path(path) = &field.source else { return None };
    let bare = || path.text.split("[]").flat_map(str::bytes);
    last_value(query, |name| {
        decoded(name).eq(path.text.bytes()) || (field.column.level > 0 && decoded(name).eq(bare()))
    })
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
    value.clear();
    value.extend(form_decoded(found));
    true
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
