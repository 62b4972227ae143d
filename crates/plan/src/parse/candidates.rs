//! Fields with a list of paths, or with `exists`. A hidden field reads each path, so that no
//! format's reader need know of them, and the decoder then chooses among those candidates.

use bidtally_expr::{TimeFormat, Type};

use super::field;
use super::stream::Draft;
use crate::{Candidate, ConfigError, Field, FieldPath, FieldSource, Section, Stream};

const PATHS_MAX: usize = 16;

/// The source of a field of the type `ty` that reads these paths.
pub(super) fn source(
    mut paths: Vec<FieldPath>,
    ty: Type,
    section: &mut Section,
) -> Result<FieldSource, ConfigError> {
    let exists = exists(ty, section)?;
    match paths.len() {
        1 if !exists => Ok(FieldSource::Path(paths.remove(0))),
        1..=PATHS_MAX => Ok(FieldSource::FirstOf { paths, exists }),
        _ => Err(section.error("path", format!("`path` takes from 1 to {PATHS_MAX} paths"))),
    }
}

/// The key `exists` of a field of the type `ty`.
pub(super) fn exists(ty: Type, section: &mut Section) -> Result<bool, ConfigError> {
    let exists = section.bool_or_default("exists")?;
    if exists && ty != Type::Bool {
        return Err(section
            .key_error("exists", format!("`exists` is true or false, but the field's type is {ty}"))
            .with_help("set `type = \"bool\"`"));
    }
    Ok(exists)
}

/// The deepest of the paths' levels, whose rows must see all the others.
pub(super) fn level(
    paths: &[FieldPath],
    section: &Section,
    draft: &mut Draft,
) -> Result<usize, ConfigError> {
    let levels: Vec<_> = paths.iter().map(|path| draft.level_of(&path.steps)).collect();
    let deepest = levels.iter().copied().max().unwrap_or(0);
    let Some(&beside) = levels.iter().find(|&&it| !draft.stream.layout.sees(deepest, it)) else {
        return Ok(deepest);
    };
    let (one, other) = (draft.level_name(beside), draft.level_name(deepest));
    Err(section.error("path", format!("`{one}` and `{other}` are different arrays")).with_help(
        "the paths may lie in one array, and in what contains it; `[0]` takes one element",
    ))
}

/// Call it last, since a candidate copies what has been worked out for its field.
pub(super) fn add_all(stream: &mut Stream) {
    for (owner, field) in stream.fields.clone().into_iter().enumerate() {
        let FieldSource::FirstOf { paths, exists } = &field.source else { continue };
        let has_format = field.time_format.meaning() != TimeFormat::default().meaning();
        for path in paths {
            let level = stream.levels.iter().rposition(|level| path.steps.starts_with(level));
            let implied = field::implied_time_format(stream, path).filter(|_| !has_format);
            stream.fields.push(Field {
                column: stream.layout.add_column(level.unwrap_or(0), field.column.ty),
                required: false,
                time_format: implied.unwrap_or_else(|| field.time_format.clone()),
                source: FieldSource::Path(path.clone()),
                is_implied: true,
                candidate: Some(Candidate { owner, is_presence: *exists }),
                ..field.clone()
            });
        }
    }
}
