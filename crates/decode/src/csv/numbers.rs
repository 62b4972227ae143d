//! Numbers as spreadsheets and reports write them: decimal commas, thousands and currency signs.

use bidtally_expr::Type;
use bidtally_plan::DecimalMark;

use crate::reject::Misfit;

/// Separators that can only part thousands: a space, two that do not break, and two apostrophes.
const GAPS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];
const CURRENCY_SYMBOLS: &str = "$€£¥￥₹₩₽₺₪₫₱₴₦฿円元";
const CURRENCY_WORDS: [&str; 14] =
    ["USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "kr", "kr.", "zł", "Kč", "Ft", "lei", "Rp"];

/// What is known of a file's decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileMark {
    /// The config or the file's numbers say which.
    Known(DecimalMark),
    /// Nothing says which, and the delimiter goes with a point.
    LikelyPoint,
    /// Its numbers have both, and more have a point.
    MostlyPoint,
    /// It could be either.
    Unknown,
}

impl FileMark {
    /// Whether the one mark in a number such as `1,234` parts thousands, if that can be told.
    fn groups(self, mark: DecimalMark, ty: Type, delimiter: u8) -> Option<bool> {
        match (self, mark, ty == Type::Decimal) {
            (Self::Known(decimal), ..) => Some(mark != decimal),
            (Self::Unknown, ..) => None,
            // In a whole number, `1.000` is as likely to be a thousand as to be one.
            (_, DecimalMark::Point, is_decimal) => is_decimal.then_some(false),
            (_, DecimalMark::Comma, false) => Some(true),
            // Where the comma is the decimal mark, it seldom parts the cells too.
            (Self::LikelyPoint, ..) if delimiter == b',' => Some(true),
            _ => None,
        }
    }

    /// Whether a number that can only be read one way may have this decimal mark.
    fn allows(self, mark: DecimalMark) -> bool {
        match self {
            Self::Known(decimal) => mark == decimal,
            Self::LikelyPoint | Self::MostlyPoint => mark == DecimalMark::Point,
            Self::Unknown => true,
        }
    }
}

/// Spreadsheets save whole numbers of twelve digits or more as `1.23457E+11`, losing the rest.
/// They do the same to a Unix time in a narrow column.
pub(crate) fn is_rounded(text: &[u8], ty: Type) -> bool {
    let [digits @ .., b'E', b'+', tens @ b'0'..=b'9', ones] = text else { return false };
    match ty {
        Type::Uint | Type::Int => [*tens, *ones] > *b"10",
        // With a mark and ten digits, it is right to the second.
        Type::Time => digits.len() < 11,
        _ => false,
    }
}

/// A cell that is digits and separators, perhaps with a currency sign.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Written<'a> {
    is_negative: bool,
    /// Empty if it has none.
    pub currency: &'a str,
    /// From the first digit or mark to the last digit, less any exponent.
    digits: &'a str,
    exponent: &'a str,
}

/// What the separators of a number say by themselves.
enum Shape {
    /// It reads one way, with or without a fraction after this decimal mark.
    Evident(DecimalMark),
    /// Its one mark may start a fraction of three places, or part thousands.
    Either(DecimalMark),
    /// It has no point or comma.
    Whole,
}

impl<'a> Written<'a> {
    pub fn of(cell: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(cell).ok()?.trim();
        // Accountants write a negative amount in brackets.
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let text = bracketed.unwrap_or(text);
        let (before, rest) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
        let has_leading_mark = before.ends_with(['.', ',']) && !before.ends_with("kr.");
        let (before, rest) = text.split_at(text.len() - rest.len() - usize::from(has_leading_mark));
        let (number, after) = rest.split_at(rest.rfind(|c: char| c.is_ascii_digit())? + 1);
        let (digits, exponent) = number.split_at(number.find(['e', 'E']).unwrap_or(number.len()));

        let is_sign = |c: char| matches!(c, '-' | '−' | '+');
        let currency = match before.trim_matches(|c: char| is_sign(c) || c.is_whitespace()) {
            "" => after.trim(),
            currency => after.is_empty().then_some(currency)?,
        };
        let signs = before.matches(is_sign).count() + usize::from(bracketed.is_some());
        let is_known =
            if currency.is_empty() { bracketed.is_none() } else { is_currency(currency) };
        let is_negative = signs > 0 && !before.contains('+');
        (is_known && signs <= 1).then_some(Self { is_negative, currency, digits, exponent })
    }

    /// `None` if its grouping is not valid under either mark.
    fn shape(&self) -> Option<Shape> {
        let fits = |mark| self.groups(mark).is_some();
        let has_point = self.digits.contains('.');
        Some(match (fits(DecimalMark::Point), fits(DecimalMark::Comma)) {
            (true, true) if has_point => Shape::Either(DecimalMark::Point),
            (true, true) if self.digits.contains(',') => Shape::Either(DecimalMark::Comma),
            (true, true) => Shape::Whole,
            (true, false) => Shape::Evident(DecimalMark::Point),
            (false, true) => Shape::Evident(DecimalMark::Comma),
            (false, false) => return None,
        })
    }

    /// Its whole part and its fraction under a decimal mark, if its grouping is then valid.
    fn groups(&self, mark: DecimalMark) -> Option<(&'a str, &'a str)> {
        let (decimal, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        let (whole, fraction) = self.digits.split_once(decimal).unwrap_or((self.digits, ""));
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let is_grouped = |separator: char| {
            let mut groups = whole.split(separator);
            let (Some(first), Some(last)) = (groups.next(), groups.next_back()) else {
                return false;
            };
            // India groups by two above the thousands.
            let middles = |len| groups.clone().all(|it| it.len() == len && is_digits(it));
            let fits = |len| (1..=len).contains(&first.len()) && middles(len);
            is_digits(first)
                && !first.starts_with('0')
                && last.len() == 3
                && is_digits(last)
                && (fits(3) || (separator == ',' && fits(2)))
        };
        let is_valid = is_digits(whole)
            || (self.exponent.is_empty() && GAPS.into_iter().chain([other]).any(is_grouped));
        (is_valid && is_digits(fraction)).then_some((whole, fraction))
    }

    /// Its decimal mark, if it can only be read one way.
    pub fn evident_mark(&self) -> Option<DecimalMark> {
        if let Shape::Evident(mark) = self.shape()? { Some(mark) } else { None }
    }

    /// Whether it is like `1.200`.
    pub fn may_be_round_thousand(&self) -> bool {
        self.digits.ends_with('0')
            && matches!(self.shape(), Some(Shape::Either(DecimalMark::Point)))
    }

    /// Writes it plainly to `out`, or refuses to guess. `Ok(false)` if it is no number at all.
    pub fn plain(
        &self,
        (file_mark, delimiter): (FileMark, u8),
        ty: Type,
        out: &mut Vec<u8>,
    ) -> Result<bool, Misfit> {
        let other =
            |mark| if mark == DecimalMark::Point { DecimalMark::Comma } else { DecimalMark::Point };
        let mark = match self.shape() {
            Some(Shape::Whole) => DecimalMark::Point,
            Some(Shape::Evident(mark)) if file_mark.allows(mark) => mark,
            // An amount of money seldom has three places, so `1.200 €` is not taken on trust.
            Some(Shape::Either(DecimalMark::Point))
                if !self.currency.is_empty() && !matches!(file_mark, FileMark::Known(_)) =>
            {
                return Err(Misfit::DecimalMark);
            }
            Some(Shape::Either(mark)) => match file_mark.groups(mark, ty, delimiter) {
                Some(groups) => {
                    if groups {
                        other(mark)
                    } else {
                        mark
                    }
                }
                None => return Err(Misfit::DecimalMark),
            },
            None if !self.digits.contains(',') => return Ok(false),
            _ if self.digits.contains(char::is_alphabetic) => return Ok(false),
            _ => return Err(Misfit::DecimalMark),
        };
        let Some((whole, fraction)) = self.groups(mark) else { return Ok(false) };
        out.clear();
        out.extend(self.is_negative.then_some(b'-'));
        out.extend(whole.bytes().filter(u8::is_ascii_digit));
        out.extend((!fraction.is_empty()).then_some(b'.'));
        out.extend([fraction, self.exponent].iter().flat_map(|text| text.bytes()));
        Ok(true)
    }
}

/// A symbol may follow a country's letters, as in `US$` or `R$`.
fn is_currency(text: &str) -> bool {
    let symbol = text.trim_start_matches(|c: char| c.is_ascii_uppercase());
    let mut symbols = symbol.chars();
    CURRENCY_WORDS.contains(&text)
        || (text.len() - symbol.len() <= 3
            && symbols.next().is_some_and(|first| CURRENCY_SYMBOLS.contains(first))
            && symbols.next().is_none())
}

/// Whether a cell needs no rewriting, which nearly all do not.
#[inline]
pub(crate) fn is_plain(text: &[u8], file_mark: FileMark) -> bool {
    let has_point = file_mark == FileMark::Known(DecimalMark::Point);
    text.iter().all(|byte| byte.is_ascii_digit() || (has_point && *byte == b'.'))
}

/// A currency sign as a number, never 0, in which packed chunks store it.
pub(crate) fn currency_code(sign: &str) -> u32 {
    sign.bytes().fold(1_u32, |code, byte| code.wrapping_mul(257).wrapping_add(byte.into())).max(1)
}
