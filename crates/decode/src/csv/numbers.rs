//! Decimal commas, and telling them from thousands separators.

use bidtally_expr::Type;
use bidtally_plan::DecimalMark;

use crate::reject::Misfit;

/// What is known of a file's decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileMark {
    /// The config or the file's numbers say which.
    Known(DecimalMark),
    /// Nothing says which, and the delimiter goes with a point.
    LikelyPoint,
    /// It could be either.
    Unknown,
}

impl FileMark {
    /// The mark to read a type by. In a whole number, `1.000` is as likely to be a thousand.
    pub fn for_type(self, ty: Type) -> Option<DecimalMark> {
        match self {
            Self::Known(mark) => Some(mark),
            Self::LikelyPoint if ty == Type::Decimal => Some(DecimalMark::Point),
            Self::LikelyPoint | Self::Unknown => None,
        }
    }
}

/// Spreadsheets save whole numbers of twelve digits or more as `1.23457E+11`, losing the rest.
pub(crate) fn is_rounded(text: &[u8]) -> bool {
    matches!(*text, [.., b'E', b'+', tens @ b'1'..=b'9', ones] if [tens, ones] > *b"10")
}

/// The only mark in a plain number, and whether it could also be a thousands separator.
fn lone_mark(text: &[u8]) -> Option<(DecimalMark, bool)> {
    let unsigned = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    let (whole, rest) = unsigned.split_at(unsigned.iter().position(|byte| !byte.is_ascii_digit())?);
    let (mark, fraction) = match rest.split_first()? {
        (b'.', fraction) => (DecimalMark::Point, fraction),
        (b',', fraction) => (DecimalMark::Comma, fraction),
        _ => return None,
    };
    let digits = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_number = digits > 0 && matches!(fraction.get(digits), None | Some(b'e' | b'E'));
    let could_group = fraction.len() == 3 && (1..=3).contains(&whole.len()) && whole[0] != b'0';
    is_number.then_some((mark, could_group))
}

/// The decimal mark of a number that can only be read one way.
pub(crate) fn evident_mark(text: &[u8]) -> Option<DecimalMark> {
    lone_mark(text).filter(|(_, could_group)| !could_group).map(|(mark, _)| mark)
}

/// Rewrites a number with a decimal point, or refuses to guess.
pub(crate) fn with_point<'a>(
    text: &'a [u8],
    file_mark: Option<DecimalMark>,
    scratch: &'a mut Vec<u8>,
) -> Result<&'a [u8], Misfit> {
    if file_mark == Some(DecimalMark::Point) && !text.contains(&b',') {
        return Ok(text);
    }
    let Some((mark, could_group)) = lone_mark(text) else {
        let is_grouped =
            text.contains(&b',') && text.iter().all(|byte| b"0123456789+-.,".contains(byte));
        return if is_grouped { Err(Misfit::DecimalMark) } else { Ok(text) };
    };
    if file_mark.map_or(could_group, |file_mark| file_mark != mark) {
        return Err(Misfit::DecimalMark);
    }
    scratch.clear();
    scratch.extend(text.iter().map(|&byte| if byte == b',' { b'.' } else { byte }));
    Ok(scratch)
}
