//! Paths that pick an element by its key, such as `imp[id = impid].bidfloor`.
//!
//! Hidden fields read the key and the value of every element, and the field itself becomes an
//! expression that finds the first match.

use bidtally_expr::{Column, CompileError, Expr, TimeFormat, Type};

use super::stream::Draft;
use crate::{Field, FieldPath, FieldSource, Format, OnError};

/// A path with at least one `[key = value]`.
struct Matched {
    /// The path to the value, with `[]` for each match.
    value: String,
    matches: Vec<Match>,
}

struct Match {
    /// The path to the elements, which ends in `[]`.
    array: String,
    /// The whole path to their key.
    key: String,
    /// The SQL that the key must equal.
    sought: String,
}

/// The settings of the field that has the path, which its hidden fields follow.
pub(super) struct Owner<'a> {
    pub name: &'a str,
    pub ty: Type,
    pub time_format: &'a TimeFormat,
    pub on_error: Option<OnError>,
    pub exists: bool,
}

pub(super) fn picks_element(written: &str, draft: &Draft) -> bool {
    draft.stream.format == Format::Json && Matched::parse(written).is_some()
}

/// What a field gives whose list of paths has at least one that picks an element.
pub(super) fn expr<'a>(
    paths: impl Iterator<Item = &'a str>,
    owner: &Owner,
    draft: &mut Draft,
) -> Result<Expr, CompileError> {
    let each = paths.map(|written| match Matched::parse(written) {
        Some(matched) => matched.expr(owner, draft),
        None => Ok(Expr::column(hidden(plain(written)?, owner, draft))),
    });
    let each = each.collect::<Result<_, _>>()?;
    Expr::first_of(&draft.stream.layout, each, owner.exists)
}

impl Matched {
    /// `None` if the path is a plain one, or is broken in a way that reading it as one will tell.
    fn parse(written: &str) -> Option<Self> {
        let (mut value, mut matches, mut rest) = (String::new(), Vec::new(), written);
        while let Some(open) = rest.find(['[', '?']).filter(|at| rest[*at..].starts_with('[')) {
            let (equals, close) = scan(&rest[open + 1..])?;
            let inside = &rest[open + 1..][..close];
            value += &rest[..=open];
            rest = &rest[open + close + 2..];
            let Some(equals) = equals else {
                value = value + inside + "]";
                continue;
            };
            value.push(']');
            let key = match inside[..equals].trim() {
                quoted if quoted.starts_with('"') => format!("{value}[{quoted}]"),
                steps if steps.starts_with('[') => format!("{value}{steps}"),
                steps => format!("{value}.{steps}"),
            };
            matches.push(Match { array: value.clone(), key, sought: inside[equals + 1..].into() });
        }
        (!matches.is_empty()).then(|| Self { value: value + rest, matches })
    }

    /// Adds the hidden fields, and gives the expression over them.
    fn expr(&self, owner: &Owner, draft: &mut Draft) -> Result<Expr, CompileError> {
        let mut keys = Vec::new();
        let mut levels = Vec::new();
        for Match { array, key, sought } in &self.matches {
            if key.ends_with(['!', '<', '>']) {
                return Err(invalid("an element is picked only by `=`"));
            }
            let sought = Expr::compile(sought, &draft.scope()).map_err(|error| {
                let help = error.help.map_or(String::new(), |help| format!("; {help}"));
                let help = format!("after the `=` comes an earlier field, or a literal{help}");
                CompileError { message: error.message, help: Some(help) }
            })?;
            let level = draft.level_of(&plain(array)?.steps);
            let (ty, time_format) = (sought.key_type(), &TimeFormat::default());
            let of_key = Owner { ty, time_format, exists: false, ..*owner };
            let key = hidden(plain(key)?, &of_key, draft);
            if key.level != level {
                return Err(invalid("the key before the `=` cannot have `[]`"));
            }
            keys.push((key, sought));
            levels.push(level);
        }
        let value = hidden(plain(&self.value)?, owner, draft);
        if levels.last() != Some(&value.level) {
            return Err(invalid("`[]` cannot follow the last `[key = value]`; `[0]` can"));
        }
        Expr::first_match(&draft.stream.layout, levels[0], keys, value)
    }
}

/// The first `=` and the closing `]` in the text after a `[`, outside quotes and inner brackets.
fn scan(text: &str) -> Option<(Option<usize>, usize)> {
    let (mut equals, mut quote, mut depth) = (None, None, 0);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(b'"'), b'\\') if equals.is_none() => _ = bytes.next(),
            (Some(open), _) => quote = quote.filter(|_| byte != open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'[') => depth += 1,
            (None, b']') if depth == 0 => return Some((equals, at)),
            (None, b']') => depth -= 1,
            (None, b'=') if depth == 0 => equals = equals.or(Some(at)),
            _ => {}
        }
    }
    None
}

fn invalid(cause: &str) -> CompileError {
    let help = "write it like `imp[id = impid].bidfloor`, where `impid` is an earlier field";
    CompileError { message: format!("invalid path: {cause}"), help: Some(help.into()) }
}

fn plain(written: &str) -> Result<FieldPath, CompileError> {
    FieldPath::parse_json(written).map_err(|cause| invalid(&cause))
}

/// The column of a field that reads a path: an earlier one that is just the same, or a new one.
fn hidden(path: FieldPath, owner: &Owner, draft: &mut Draft) -> Column {
    let level = draft.level_of(&path.steps);
    let own = owner.on_error.filter(|it| level > 0 || *it != OnError::Skip);
    let on_error = own.unwrap_or(draft.default_on_error(level));
    let is_same = |field: &&Field| {
        matches!(&field.source, FieldSource::Path(own) if *own == path)
            && !owner.exists
            && (field.column.ty, field.on_error) == (owner.ty, on_error)
            && field.time_format.meaning() == owner.time_format.meaning()
    };
    if let Some(same) = draft.stream.fields.iter().find(is_same) {
        return same.column;
    }
    let column = draft.stream.layout.add_column(level, owner.ty);
    draft.add_unnamed_field(Field {
        name: format!("{} ({})", owner.name, path.text),
        column,
        required: false,
        on_error,
        is_price: false,
        time_format: owner.time_format.clone(),
        source: match owner.exists {
            true => FieldSource::FirstOf { paths: vec![path], exists: true },
            false => FieldSource::Path(path),
        },
        is_implied: false,
        candidate: None,
    });
    column
}
