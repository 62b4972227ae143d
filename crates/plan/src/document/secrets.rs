//! Finds what an error must not quote. It errs on the side of hiding.

use toml::de::DeTable;

use super::Span;

const SECRET_WORDS: [&str; 7] =
    ["token", "tokens", "secret", "password", "passphrase", "signing", "credentials"];

/// Whether a key's name, or a slip of the finger away from it, announces a secret.
fn names_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.contains("_keys")
        || key.split(|c: char| !c.is_ascii_alphabetic()).any(|word| {
            matches!(
                word,
                "jaas"
                    | "oauthbearer"
                    | "key"
                    | "apikey"
                    | "auth"
                    | "pass"
                    | "passwd"
                    | "sign"
                    | "tls"
            ) || SECRET_WORDS.iter().any(|secret| strsim::osa_distance(word, secret) <= 1)
        })
}

/// Whether `text`, found under these keys, is or may hold a secret.
pub(super) fn is_secret(keys: &[&str], text: &str) -> bool {
    let settings = match keys {
        // A setting added at the end of a file can land in one of these tables by mistake.
        ["streams", _, "fields", _]
        | ["rollups", _, "measures", _]
        | ["lookups", _, "columns", _] => &keys[3..],
        // These names are the user's, and what is under them is never secret.
        ["streams", _, "fields", ..] | ["rollups", ..] | ["tokens", "scopes"] => return false,
        ["functions", _, "args" | "expr", ..] => return false,
        ["signing", _, "params"]
        | ["streams", _, "dedup", "key"]
        | ["joins", _, "on" | "take", _]
        | ["lookups", _, "key"]
        | ["lookups", _, "columns", ..] => {
            return false;
        }
        ["lookups" | "streams" | "sinks" | "sources", _, settings @ ..] if !settings.is_empty() => {
            settings
        }
        _ => keys,
    };
    let is_url = text.contains("://") || keys.last().is_some_and(|key| key.ends_with("url"));
    // Such as a JAAS line, which holds settings of its own.
    let has_secret_pair = text
        .split_whitespace()
        .any(|word| word.split_once('=').is_some_and(|(name, _)| names_secret(name)));
    settings.iter().any(|key| names_secret(key))
        || has_secret_pair
        || is_url && text.contains(['@', '?', '='])
}

/// A secret value, and the pieces of it that a message might quote alone, longest first.
pub(super) fn pieces(secret: &str) -> Vec<&str> {
    let mut pieces = vec![secret];
    let after_scheme = secret.split_once("://").map_or(secret, |(_, rest)| rest);
    if let Some((user, _)) = after_scheme.rsplit_once('@') {
        pieces.push(user.split_once(':').map_or(user, |(_, password)| password));
    }
    let parameters = secret.split(['?', '&', ';', ' ']).filter_map(|pair| pair.split_once('='));
    pieces.extend(parameters.filter(|(name, _)| names_secret(name)).map(|(_, value)| value));
    pieces.retain(|piece| !piece.is_empty());
    pieces.sort_by_key(|piece| usize::MAX - piece.len());
    pieces
}

/// The line that holds an offset, less its line end.
pub(super) fn line_at(text: &str, offset: usize) -> Span {
    // An error at the very end belongs to the last line that has something on it.
    let offset = text.floor_char_boundary(offset.min(text.trim_end().len()));
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].split('\n').next().unwrap_or_default();
    start..start + line.trim_end_matches('\r').len()
}

/// What to hide of the line with a syntax error. There is no tree to say where a value ends, so
/// if the statement or its table hints at a secret, all but a recognised key goes.
pub(super) fn in_broken_line(text: &str, offset: usize) -> Option<Span> {
    let span = line_at(text, offset);
    let line = &text[span.clone()];
    let Some(start) = statement_start(text, span.start) else { return Some(span) };
    let statement = text[start..span.end].trim_start();
    let header = text[..start].lines().rfind(|line| line.trim_start().starts_with('['));

    let hints = |text: &str| names_secret(text) || text.contains('@') || text.contains("://");
    let key = statement.split_once('=').map(|(key, _)| key.trim());
    let is_safe = match key {
        Some(key) => {
            !([key, statement].into_iter().chain(header).any(hints) || key.ends_with("url"))
        }
        // With no key it is a table's header, or else a stray value that could be anything.
        None => statement.starts_with('[') && !statement.contains(['"', '\'', '#', '@']),
    };
    if is_safe {
        return None;
    }
    let is_plain = |key: &str| key.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    let shown = line.split_once('=').filter(|(key, value)| {
        start == span.start && is_plain(key.trim()) && value.starts_with([' ', '"', '\'', '['])
    });
    Some(shown.map_or(span.start, |(_, value)| span.end - value.trim_start().len())..span.end)
}

/// A statement starts on the last line before which the text is whole TOML.
fn statement_start(text: &str, line_start: usize) -> Option<usize> {
    const LINES_BACK_MAX: usize = 100;
    let starts = text[..line_start].rmatch_indices('\n').map(|(newline, _)| newline + 1);
    starts.chain([0]).take(LINES_BACK_MAX).find(|&start| DeTable::parse(&text[..start]).is_ok())
}
