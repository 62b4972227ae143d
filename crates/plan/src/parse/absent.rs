//! In a rollup of several streams, a field that one of them lacks is NULL there.

use bidtally_expr::Type;

use super::stream::Draft;
use crate::{ConfigError, Section};

/// The fields of any of its streams that a rollup may name, each with its type.
pub(super) fn named_fields(
    section: &mut Section,
    streams: &[usize],
    drafts: &[Draft],
) -> Result<Vec<(String, Type)>, ConfigError> {
    let mut texts = section.strings("keys")?.unwrap_or_default();
    texts.extend(section.string("where")?);
    let mut measures = section.table("measures")?;
    for name in measures.keys() {
        texts.extend(measures.string(&name)?);
    }
    // A name in a literal counts too, which at worst makes rows one column wider.
    let is_named = |name: &str| texts.iter().any(|text| has_word(text, name));
    let fields = streams.iter().flat_map(|&stream| &drafts[stream].stream.fields);
    let named = fields.filter(|field| is_named(&field.name));
    Ok(named.map(|field| (field.name.clone(), field.column.ty)).collect())
}

fn has_word(text: &str, word: &str) -> bool {
    let is_letter = |next: char| next.is_alphanumeric() || next == '_';
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(is_letter) && !text[at + word.len()..].starts_with(is_letter)
    })
}
