//! The six types, and one value of any of them.

/// An instant, in nanoseconds since the Unix epoch.
pub type Nanos = i64;

/// The type of a field or an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// An unsigned 64-bit integer.
    Uint,
    /// A signed 64-bit integer.
    Int,
    /// A fixed-point number with nine places.
    Decimal,
    /// UTF-8 text with no NUL.
    String,
    /// True or false.
    Bool,
    /// An instant.
    Time,
}

/// A fixed-point number, as a count of billionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decimal(pub i128);

/// One value, borrowing its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the variants mirror `Type`")]
pub enum Value<'a> {
    Null,
    Uint(u64),
    Int(i64),
    Decimal(Decimal),
    String(&'a str),
    Bool(bool),
    Time(Nanos),
}
