//! Tells a form from a body of records, which `curl -d` and many libraries label as a form too.

use bidtally_plan::{FieldSource, Stream};

use crate::{format, query};

/// The text of a body that is labelled as a form, if it is one.
///
/// It is one if it is a single line of `name=value` pairs that is not in the stream's format, and
/// if it or the request's `query` names a field. Anything else is left to be read, or rejected, as
/// records, so that a broken record never passes for a form with nothing in it.
///
/// ```
/// use bidtally_decode::as_form;
///
/// let plan = bidtally_plan::Plan::from_stored("[streams.bids.fields]\nprice = 'decimal'")?;
/// assert_eq!(as_form(&plan.streams[0], "", b"price=1.5\n"), Some("price=1.5"));
/// assert_eq!(as_form(&plan.streams[0], "", br#"{"url": "/?a=1&price=1.5"}"#), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn as_form<'a>(stream: &Stream, query: &str, body: &'a [u8]) -> Option<&'a str> {
    let body = body.strip_prefix(crate::text::UTF8_BOM).unwrap_or(body).trim_ascii();
    let is_in_name = |byte: &u8| byte.is_ascii_graphic() && !b"={\"'".contains(byte);
    let names_len = body.iter().take_while(|byte| is_in_name(byte)).count();
    if body.get(names_len) != Some(&b'=') || matches!(body[0], b'[' | b'=') {
        return None;
    }
    let form = str::from_utf8(body).ok().filter(|form| !form.contains(['\n', '\r', '\0']))?;
    let is_in_format = (format::of(stream).is_record)(stream, body);
    (!is_in_format && names_a_field(stream, [form, query])).then_some(form)
}

/// Whether either text names a field of the stream. Always true if the stream reads no field.
fn names_a_field(stream: &Stream, texts: [&str; 2]) -> bool {
    let mut read = stream.fields.iter().filter(|it| matches!(it.source, FieldSource::Path(_)));
    read.clone().next().is_none()
        || read.any(|field| texts.iter().any(|text| query::names(text.as_bytes(), field)))
}
