//! Paths from a record to a value: `a.b`, `a[0]`, `a[]`, `a["x.y"]` and `url?price`.

use std::fmt::Write;

const STEPS_MAX: usize = 32;

/// Where a field lies in a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath {
    /// What a query string's name or a CSV column is matched against: the path as written, less
    /// any `?parameter`. A path that is one quoted name is that name, unquoted.
    pub text: String,
    /// From the record down. The first is always a member, and for CSV it is the only one.
    pub steps: Vec<Step>,
    /// The parameter to take from the URL or request line found there.
    pub parameter: Option<String>,
}

/// One step of a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Into an object.
    Member(String),
    /// To one element of an array.
    Index(usize),
    /// To each element of an array.
    Each,
}

impl FieldPath {
    pub(crate) fn parse_json(written: &str) -> Result<Self, String> {
        let mut steps = Vec::new();
        let mut rest = written;
        while steps.is_empty() || !(rest.is_empty() || rest.starts_with('?')) {
            if steps.len() == STEPS_MAX {
                return Err(format!("a path may have at most {STEPS_MAX} steps"));
            }
            let step;
            (step, rest) = match rest.strip_prefix('[') {
                Some(inside) => bracketed(inside)?,
                None if steps.is_empty() => member(rest)?,
                None => member(rest.strip_prefix('.').ok_or("expected `.` or `[` after `]`")?)?,
            };
            steps.push(step);
        }
        let text = match steps.as_slice() {
            [Step::Member(name)] => name,
            [Step::Member(_), ..] => &written[..written.len() - rest.len()],
            _ => return Err("a path starts with a name, because a record is an object".into()),
        };
        Ok(Self { text: text.to_owned(), parameter: parameter(rest)?, steps })
    }

    pub(crate) fn parse_csv(written: &str) -> Result<Self, String> {
        let (name, rest) = if let Some(inside) = written.strip_prefix("[\"") {
            quoted(inside)?
        } else if written.contains("[]") {
            return Err("a CSV stream has no arrays".into());
        } else {
            // A column may well be called "Clicked?".
            let mark = written.find('?').filter(|mark| mark + 1 < written.len());
            let (name, rest) = written.split_at(mark.unwrap_or(written.len()));
            (name.to_owned(), rest)
        };
        if name.trim().is_empty() {
            return Err("the column's name is empty".into());
        }
        Ok(Self {
            steps: vec![Step::Member(name.clone())],
            text: name,
            parameter: parameter(rest)?,
        })
    }
}

fn member(text: &str) -> Result<(Step, &str), String> {
    let (name, rest) = text.split_at(text.find(['.', '[', ']', '?']).unwrap_or(text.len()));
    if rest.starts_with(']') {
        return Err("a `]` has no `[` before it".into());
    }
    if name.is_empty() {
        return Err("a name is missing".into());
    }
    Ok((Step::Member(name.to_owned()), rest))
}

/// Reads on from just after a `[`.
fn bracketed(text: &str) -> Result<(Step, &str), String> {
    if let Some(inside) = text.strip_prefix('"') {
        return quoted(inside).map(|(name, rest)| (Step::Member(name), rest));
    }
    match text.split_once(']').ok_or("a `[` is not closed")? {
        ("", rest) => Ok((Step::Each, rest)),
        (index, rest) => match index.parse::<u32>() {
            Ok(index) => Ok((Step::Index(index as usize), rest)),
            Err(_) => Err(format!("`[{index}]` is not `[]`, an index or a name in double quotes")),
        },
    }
}

/// Reads on from just after a `["`.
fn quoted(text: &str) -> Result<(String, &str), String> {
    let mut name = String::new();
    let mut chars = text.chars();
    while let Some(next) = chars.next() {
        match next {
            '"' => {
                let rest = chars.as_str().strip_prefix(']');
                return Ok((name, rest.ok_or("expected `]` after the quoted name")?));
            }
            '\\' => match chars.next() {
                Some(escaped @ ('"' | '\\')) => name.push(escaped),
                _ => return Err("in a quoted name, `\\` comes only before `\"` or `\\`".into()),
            },
            other => name.push(other),
        }
    }
    Err("a quoted name is not closed".into())
}

fn parameter(rest: &str) -> Result<Option<String>, String> {
    match rest.strip_prefix('?') {
        None if rest.is_empty() => Ok(None),
        None => Err("only `?parameter` may follow a quoted column".into()),
        Some("") => Err("a parameter's name is missing after `?`".into()),
        Some(name) => Ok(Some(name.to_owned())),
    }
}

/// The one spelling of some steps. Rollup ids depend on it.
pub fn spell(steps: &[Step]) -> String {
    let mut text = String::new();
    for step in steps {
        // Writing to a `String` cannot fail.
        let _ = match step {
            Step::Each => write!(text, "[]"),
            Step::Index(index) => write!(text, "[{index}]"),
            Step::Member(name) if name.is_empty() || name.contains(['.', '[', ']', '?', '"']) => {
                write!(text, "[\"{}\"]", name.replace('\\', "\\\\").replace('"', "\\\""))
            }
            Step::Member(name) if text.is_empty() => write!(text, "{name}"),
            Step::Member(name) => write!(text, ".{name}"),
        };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Step {
        Step::Member(text.into())
    }

    #[test]
    fn reads_every_kind_of_step() {
        let path = FieldPath::parse_json(r#"a.b[0][]["x.\"?"].url?price"#).unwrap();
        let steps = [name("a"), name("b"), Step::Index(0), Step::Each, name("x.\"?"), name("url")];
        assert_eq!(path.steps, steps);
        assert_eq!(path.text, r#"a.b[0][]["x.\"?"].url"#);
        assert_eq!(path.parameter.as_deref(), Some("price"));
        assert_eq!(spell(&path.steps), path.text);
    }

    #[test]
    fn refuses_broken_paths() {
        let long = ["a"; STEPS_MAX + 1].join(".");
        for text in ["", ".a", "a.", "a..b", "a[", "a]", "a[*]", "a[-1]", "a[]b", "[]", "a?", &long]
        {
            assert!(FieldPath::parse_json(text).is_err(), "{text}");
        }
        assert!(FieldPath::parse_json(&long[2..]).is_ok());
    }

    #[test]
    fn a_csv_path_is_a_column_name() {
        for (written, column, parameter) in [
            ("Avg. cost [USD]", "Avg. cost [USD]", None),
            ("Clicked?", "Clicked?", None),
            ("page.url?id", "page.url", Some("id")),
            (r#"["a?b[]"]?id"#, "a?b[]", Some("id")),
        ] {
            let path = FieldPath::parse_csv(written).unwrap();
            assert_eq!((path.text.as_str(), path.parameter.as_deref()), (column, parameter));
            assert_eq!(path.steps, [name(column)]);
        }
    }
}
