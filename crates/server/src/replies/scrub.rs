//! Takes out of a refused request whatever could be a token, a signature or another secret.
//!
//! A refused URL is often a mangled one, in which `_sig` may stand anywhere and under any spelling.
//! So no parameter's value is kept, and a path or a name is kept only as far as it is plain.

const GAP: &str = "…";
const TEXT_BYTES_MAX: usize = 400;
const PARAMETERS_MAX: usize = 32;
/// Letters and digits in a run this long are more likely a secret than a word.
const SECRET_LEN_MIN: usize = 20;

/// The method, path and query of a request line that may be malformed or cut short.
pub(super) fn parts_of_line(line: &str) -> [&str; 3] {
    let Some((method, rest)) = line.split_once(' ') else { return [""; 3] };
    let url = rest.rsplit_once(" HTTP/").map_or(rest, |(url, _)| url);
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let is_request = method.bytes().all(|byte| byte.is_ascii_uppercase()) && path.starts_with('/');
    if is_request { [method, path, query] } else { [""; 3] }
}

/// Such as `GET /v1/streams/hits.gif?site=…&_sig=…`.
pub(super) fn outline([method, path, query]: [&str; 3]) -> String {
    let mut text = format!("{method} {}", plain_start(path)).trim().to_owned();
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).take(PARAMETERS_MAX);
    for (index, pair) in pairs.enumerate() {
        text.push(if index == 0 { '?' } else { '&' });
        // What has no value may be a value itself, as base64 with its padding is.
        match pair.trim_end_matches('=').split_once('=') {
            Some((name, _)) => text.extend([plain_start(name).as_str(), "=", GAP]),
            None => text += GAP,
        }
    }
    text
}

/// An error's text, in which the names between backticks come from the request's path.
pub(super) fn quoted_names(cause: &str) -> String {
    let mut parts = cause.splitn(3, '`');
    let (before, name, after) = (parts.next().unwrap_or_default(), parts.next(), parts.next());
    match (name, after) {
        (Some(name), _) if plain_start(name) != name => format!("{before}`{}`", plain_start(name)),
        // A backtick in the name itself would leave the rest of the name outside the quotes.
        (Some(name), Some(after)) if after.matches('`').count() % 2 == 1 => {
            format!("{before}`{name}{GAP}`")
        }
        _ => cause.into(),
    }
}

/// The scheme and host of a page's address.
pub(super) fn site(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    Some(format!("{}://{}", plain_start(scheme), authority.rsplit('@').next()?))
}

/// The start of a text, less each word that is a token or looks like a secret.
pub(super) fn masked(text: &str, is_token: impl Fn(&str) -> bool) -> String {
    let is_in_word =
        |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    let mut kept = String::new();
    for piece in text.split_inclusive(|character| !is_in_word(character)) {
        if kept.len() + piece.len() > TEXT_BYTES_MAX {
            return kept + GAP;
        }
        let word = piece.trim_end_matches(|character| !is_in_word(character));
        let is_secret = !word.is_empty() && (looks_secret(word) || is_token(word));
        kept.extend([if is_secret { GAP } else { word }, &piece[word.len()..]]);
    }
    kept
}

fn looks_secret(word: &str) -> bool {
    let has_digit = |run: &str| run.bytes().any(|byte| byte.is_ascii_digit());
    word.split('_').any(|run| run.len() >= SECRET_LEN_MIN && has_digit(run))
}

/// Ends after the first character that a path or a name does not usually hold.
fn plain_start(text: &str) -> String {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "/-_.[]".contains(character);
    match text.char_indices().find(|(_, character)| !is_plain(*character)) {
        Some((index, odd)) => format!("{}{}{GAP}", &text[..index], odd.escape_debug()),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_kept_wherever_a_mangled_url_puts_it() {
        for (line, expected) in [
            ("GET /a.gif?b=1&c[]=2&_sig=secret HTTP/1.1\r", "GET /a.gif?b=…&c[]=…&_sig=…"),
            ("GET /a.gif?b=1&amp;_sig=secret HTTP/1.1", "GET /a.gif?b=…&amp;…=…"),
            ("GET /a.gif&_sig=secret HTTP/1.1", "GET /a.gif&…"),
            ("GET /a.gif%3F_sig%3Dsecret HTTP/1.1", "GET /a.gif%…"),
            ("GET /a?_sig%3Dsecret&secret==&secret", "GET /a?…&…&…"),
            ("GET http://user:secret@host/a HTTP/1.1", ""),
            ("token=secret /a", ""),
        ] {
            assert_eq!(outline(parts_of_line(line)), expected);
        }
        for (cause, expected) in [
            ("unknown stream `a&_sig=secret`; did you mean `a`?", "unknown stream `a&…`"),
            ("unknown stream `a`_sig=secret`", "unknown stream `a…`"),
            ("unknown stream `b`; did you mean `a`?", "unknown stream `b`; did you mean `a`?"),
        ] {
            assert_eq!(quoted_names(cause), expected);
        }
        let page = "https://user:secret@news.example:8443/a?key=secret";
        assert_eq!(site(page).as_deref(), Some("https://news.example:8443"));
    }

    #[test]
    fn tokens_and_long_ids_are_masked_and_a_long_text_is_cut() {
        let mask = |text: &str| masked(text, |word| word == "open-sesame");
        assert_eq!(mask("/open-sesame/a/0123456789abcdef01234567.gif é"), "/…/a/….gif é");
        assert_eq!(
            mask("/v1/streams/impressions_of_2026_q4"),
            "/v1/streams/impressions_of_2026_q4"
        );
        assert_eq!(mask(&"é".repeat(1000)), "é".repeat(TEXT_BYTES_MAX / 2) + GAP);
    }
}
