//! `${NAME}` in strings, and its escape `$${`.

const ESCAPE_HELP: &str = "write `$${` for a literal `${`";

/// Why a string could not be filled in. It quotes none of the string but a variable's name.
pub(super) struct Failure {
    pub message: String,
    pub help: String,
}

/// Replaces each `${NAME}`. What the environment gives is not searched again.
pub(super) fn fill(text: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<String, Failure> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        filled += before;
        if before.ends_with('$') {
            filled.push('{');
            rest = after;
            continue;
        }
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            let message = "expected a variable's name and `}` after `${`".into();
            return Err(Failure { message, help: ESCAPE_HELP.into() });
        };
        filled += &env(name).ok_or_else(|| Failure {
            message: format!("the environment variable `{name}` is not set"),
            help: format!("set it, or {ESCAPE_HELP}"),
        })?;
        rest = after;
    }
    Ok(filled + rest)
}

/// The text that [`fill`] turns back into `text`.
pub(super) fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_once_and_honours_the_escape() {
        let env = |name: &str| (name == "A").then(|| "${B}$".to_owned());
        assert_eq!(fill("$1 ${A}${A} $${A}", &env).ok().unwrap(), "$1 ${B}$${B}$ ${A}");
        for broken in ["${B}", "${A", "${}", "${A:-x}"] {
            assert!(fill(broken, &env).is_err(), "{broken}");
        }
    }

    #[test]
    fn any_text_survives_escaping() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..8).map(|_| random.choice(['$', '{', '}', 'A']).unwrap()).collect();
            assert_eq!(fill(&escape(&text), &|_| None).ok(), Some(text));
        }
    }
}
