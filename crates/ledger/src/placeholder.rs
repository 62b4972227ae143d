//! Tells a real value from what senders write when they have none.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// Programs print these for a variable that has no value.
const NULL_WORDS: [&str; 3] = ["undefined", "null", "none"];
/// No macro is longer, even when it is percent-encoded.
const MACRO_BYTES_MAX: usize = 256;
/// A name such as `SHA256_IDFA` has a few digits. An id has more.
const NAME_DIGITS_MAX: usize = 4;
/// A run of hex digits this long is an id, even if all of them are letters.
const HEX_ID_BYTES_MIN: usize = 8;

/// Whether an id stands for no id at all: a word such as `undefined`, or an unreplaced macro.
///
/// ```
/// use bidtally_ledger::is_placeholder;
///
/// assert!(is_placeholder("NULL") && is_placeholder("[IFA]") && is_placeholder("%7Bidfa%7D"));
/// assert!(!is_placeholder("{AB0D1E2F-0000-4000-8000-000000000001}"));
/// ```
pub fn is_placeholder(text: &str) -> bool {
    let text = text.trim_ascii();
    text == "-1" || is_no_number(text)
}

/// As [`is_placeholder`], for a price or a quantity. There `-1` is a number, and a wrong one.
pub(crate) fn is_no_number(text: &str) -> bool {
    is_null_word(text) || is_unknown(text)
}

/// Whether the sender says that there is no such value.
fn is_null_word(text: &str) -> bool {
    NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether there may be a value, which the sender did not fill in.
pub(crate) fn is_unknown(text: &str) -> bool {
    text.eq_ignore_ascii_case("unknown") || is_macro(text.as_bytes()) || has_openrtb_macro(text)
}

/// Whether a campaign's id is a macro of OpenRTB or of Google, as written or percent-encoded.
/// Other styles are left alone, since people give campaigns names such as `[test]`.
pub(crate) fn is_campaign_macro(text: &str) -> bool {
    const BRACKETS: [(&str, &str); 5] =
        [("{", "}"), ("%7B", "%7D"), ("%7b", "%7d"), ("%%", "%%"), ("%25%25", "%25%25")];
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_:%".contains(&byte);
    let is_around_name = |(open, close): &(&str, &str)| {
        let name = text.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
        name.is_some_and(|name| {
            name.starts_with(char::is_alphabetic) && name.bytes().all(is_in_name)
        })
    };
    (text.starts_with(['{', '%']) && BRACKETS.iter().any(is_around_name)) || has_openrtb_macro(text)
}

/// Finds `${NAME}` anywhere, since an id may be made of several parts.
fn has_openrtb_macro(text: &str) -> bool {
    let is_suspect = text.bytes().fold(false, |any, byte| any | matches!(byte, b'{' | b'%'));
    is_suspect
        && ["${", "$%7B", "$%7b", "%24{", "%24%7B", "%24%7b"].iter().any(|start| {
            text.split(start).skip(1).any(|name| name.starts_with(char::is_alphabetic))
        })
}

/// Whether the whole text is a macro in any network's style, as written or percent-encoded.
fn is_macro(text: &[u8]) -> bool {
    if !text.first().is_some_and(is_opening_mark) || text.len() > MACRO_BYTES_MAX {
        return false;
    }
    if is_name_in_marks(text) {
        return true;
    }
    let decoded: Cow<[u8]> = percent_decode(text).into();
    decoded.len() < text.len() && is_macro(&decoded)
}

fn is_opening_mark(byte: &u8) -> bool {
    matches!(byte, b'{' | b'[' | b'(' | b'<' | b'%' | b'$' | b'#' | b'@' | b'!' | b'_')
}

fn is_name_in_marks(text: &[u8]) -> bool {
    let start = text.iter().position(|byte| !is_opening_mark(byte)).unwrap_or(text.len());
    let (opening, rest) = text.split_at(start);
    let is_closed = match rest {
        [.., b'}'] => opening.contains(&b'{'),
        [.., b']'] => opening.contains(&b'['),
        [.., b')'] => opening.contains(&b'('),
        [.., b'>'] => opening.contains(&b'<'),
        // Ids in base64 often have one underscore at an end.
        [.., b'_', b'_'] => opening.starts_with(b"__"),
        [.., mark @ (b'%' | b'$' | b'#' | b'@')] => opening.contains(mark),
        _ => false,
    };
    let end = rest.iter().rposition(|byte| !b"}])>%$#@!_".contains(byte));
    is_closed && end.is_some_and(|end| is_name(rest[..=end].trim_ascii()))
}

fn is_name(text: &[u8]) -> bool {
    let is_hex_id = text.len() >= HEX_ID_BYTES_MIN
        && text.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    text.first().is_some_and(u8::is_ascii_alphabetic)
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:| ".contains(byte))
        && text.iter().filter(|byte| byte.is_ascii_digit()).count() <= NAME_DIGITS_MAX
        && !is_hex_id
}

/// An id that was sent, or nothing if it is absent or a placeholder.
pub(crate) fn id_or_empty(id: &Option<String>) -> &str {
    id.as_deref().filter(|id| !is_placeholder(id)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_macros_of_every_style_are_placeholders() {
        let texts = "undefined NULL None Unknown -1 [IFA] (idfa) (null) __IDFA__ __IDFA_SHA256__ \
                     %%ADVERTISING_IDENTIFIER_PLAIN%% %DEVICE_ID% {gaid} {{device.ifa}} ${IFA} \
                     ${AUCTION_PRICE:B64} $(ifa) #{ifa} ##IFA## <ifa> [%ifa%] [[device-id]] {sub1} \
                     %5BIFA%5D %28idfa%29 %7b%7bifa%7d%7d %25%25IFA%25%25 %255BIFA%255D \
                     %24%7BA%3AB64%7D ${AUCTION_ID}-${AUCTION_IMP_ID} req1-%24%7BIMP%7D";
        for text in texts.split(' ').chain([" null ", "{{ device.ifa }}", "[object Object]"]) {
            assert!(is_placeholder(text), "{text}");
        }
    }

    #[test]
    fn an_id_is_no_placeholder_for_its_brackets() {
        let texts = "d1 nullable -10 -2 50% %% %%% {} [] ____ $5 ${1} {é} {5e-a1} [12] (a)(b) \
                     _abc_ __abc [abc) a[b] {deadbeef} [user12345] %5B12%5D \
                     {AB0D1E2F-0000-4000-8000-000000000001} [ab0d1e2f-0000-4000-8000-000000000001] \
                     {ab0d1e2f000040008000000000000001} %7BAB0D1E2F-0000-4000-8000-000000000001%7D";
        for text in texts.split(' ').chain([""]) {
            assert!(!is_placeholder(text), "{text}");
        }
    }
}
