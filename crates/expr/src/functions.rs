//! The table of SQL functions: each one's name, types and implementation.

mod ids;
pub(crate) mod interval;
mod json;
pub(crate) mod number;
mod regexp;
mod setup;
mod strftime;
pub(crate) mod text;
mod time;
mod url;

use crate::kernel::{Arguments, Computed, Kernel, Nulls};
use crate::tree::Node;
use crate::{CompileError, Type};
use Gives::{Chosen, Common, Fixed};
use Takes::{Any, Comparable, Integer, Number, Quoted, Text, Time};
pub(crate) use setup::Setup;

const STRING: Gives = Fixed(Type::String);
const BOOL: Gives = Fixed(Type::Bool);
const INT: Gives = Fixed(Type::Int);
const TIME: Gives = Fixed(Type::Time);

/// Every function that an expression may call, in the order that error messages list them.
///
/// Names are in lower case. Rollup ids hash them, so a name never changes. Of several rows with
/// one name, a call takes the first that its arguments fit.
pub(crate) const FUNCTIONS: &[(&str, Definition)] = &[
    ("coalesce", Definition::Coalesce),
    ("nullif", Definition::NullIf),
    ("lookup", Definition::Lookup),
    ("lower", plain(&[Text], STRING, text::lower)),
    ("upper", plain(&[Text], STRING, text::upper)),
    ("length", plain(&[Text], Fixed(Type::Uint), text::length)),
    ("trim", plain(&[Text, Text], STRING, text::trim::<true, true>).optional(1)),
    ("ltrim", plain(&[Text, Text], STRING, text::trim::<true, false>).optional(1)),
    ("rtrim", plain(&[Text, Text], STRING, text::trim::<false, true>).optional(1)),
    ("substring", plain(&[Text, Integer, Integer], STRING, text::substring).optional(1)),
    ("left", plain(&[Text, Integer], STRING, text::left)),
    ("right", plain(&[Text, Integer], STRING, text::right)),
    ("replace", plain(&[Text, Text, Text], STRING, text::replace)),
    ("split_part", plain(&[Text, Text, Integer], STRING, text::split_part)),
    ("concat", plain(&[Any], STRING, text::concat).repeated().seeing_nulls()),
    ("starts_with", plain(&[Text, Text], BOOL, text::starts_with)),
    ("ends_with", plain(&[Text, Text], BOOL, text::ends_with)),
    ("contains", plain(&[Text, Text], BOOL, text::contains)),
    ("regexp_matches", prepared(&[Text, Quoted, Quoted], BOOL, regexp::matches).optional(1)),
    (
        "regexp_extract",
        prepared(&[Text, Quoted, Integer, Quoted], STRING, regexp::extract).optional(2),
    ),
    ("regexp_extract", prepared(&[Text, Quoted, Quoted], STRING, regexp::extract)),
    (
        "regexp_replace",
        prepared(&[Text, Quoted, Text, Quoted], STRING, regexp::replace).optional(1),
    ),
    ("json_extract_string", prepared(&[Text, Quoted], STRING, json::at_path)),
    ("json_extract_string", plain(&[Text, Integer], STRING, json::at_index)),
    ("abs", plain(&[Number], Common, number::abs)),
    ("floor", plain(&[Number], Common, number::floor)),
    ("ceil", plain(&[Number], Common, number::ceil)),
    ("round", plain(&[Number, Integer], Common, number::round).optional(1)),
    ("greatest", plain(&[Comparable], Common, number::greatest).repeated().seeing_nulls()),
    ("least", plain(&[Comparable], Common, number::least).repeated().seeing_nulls()),
    ("date_trunc", prepared(&[Quoted, Time, Text], TIME, time::date_trunc).optional(1)),
    (
        "date_part",
        prepared(&[Quoted, Time, Text], Chosen(time::type_of_part), time::date_part).optional(1),
    ),
    ("date_diff", prepared(&[Quoted, Time, Time, Text], INT, time::date_diff).optional(1)),
    ("strftime", prepared(&[Time, Quoted, Text], STRING, strftime::prepare).optional(1)),
    ("epoch_ms", plain(&[Time], INT, time::to_epoch_ms)),
    ("epoch_ms", plain(&[Integer], TIME, time::from_epoch_ms)),
    ("md5", plain(&[Text], STRING, ids::md5)),
    ("sha256", plain(&[Text], STRING, ids::sha256)),
    ("from_base64", plain(&[Text], STRING, ids::from_base64)),
    ("url_host", plain(&[Text], STRING, url::host)),
    ("url_path", plain(&[Text], STRING, url::path)),
    ("url_param", plain(&[Text, Text], STRING, url::parameter)),
    ("url_decode", plain(&[Text], STRING, url::decode)),
    ("registered_domain", plain(&[Text], STRING, url::registered_domain)),
];

#[derive(Clone, Copy)]
pub(crate) enum Definition {
    /// A function of its arguments' values.
    Computed(Signature, Implementation),
    /// `COALESCE`, which evaluates only the arguments that it needs.
    Coalesce,
    /// `NULLIF`, which compares its arguments as `=` does.
    NullIf,
    /// `LOOKUP`, whose first argument names a table's column and is not a value.
    Lookup,
}

/// The types that a function takes and gives.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    pub takes: &'static [Takes],
    /// How many of the last arguments may be left out.
    pub optional: usize,
    /// Whether the last argument may come any number of times.
    pub is_repeated: bool,
    pub gives: Gives,
}

/// What one argument may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    Text,
    /// A literal text, which the function reads once, when the expression is compiled.
    Quoted,
    /// A `uint` or an `int`.
    Integer,
    Number,
    /// A time, or a literal text that spells one.
    Time,
    /// Any value, which the function gets as text.
    Any,
    /// Any type that the other arguments share.
    Comparable,
}

/// The type of a function's result.
#[derive(Clone, Copy)]
pub(crate) enum Gives {
    Fixed(Type),
    /// The type of its `Number` argument, or the one that its `Comparable` arguments share.
    Common,
    /// A type that depends on a literal argument.
    Chosen(fn(&[Node]) -> Type),
}

type Compute = fn(Arguments, &mut String) -> Computed;
type Prepare = fn(&mut Setup) -> Result<Kernel, CompileError>;

#[derive(Clone, Copy)]
pub(crate) enum Implementation {
    /// Every call runs the same code.
    Plain(Nulls, Compute),
    /// Each call makes a kernel of its own from its literals, such as a regex or a zone.
    Prepared(Prepare),
}

const fn plain(takes: &'static [Takes], gives: Gives, compute: Compute) -> Definition {
    let signature = Signature { takes, optional: 0, is_repeated: false, gives };
    Definition::Computed(signature, Implementation::Plain(Nulls::Strict, compute))
}

const fn prepared(takes: &'static [Takes], gives: Gives, prepare: Prepare) -> Definition {
    let signature = Signature { takes, optional: 0, is_repeated: false, gives };
    Definition::Computed(signature, Implementation::Prepared(prepare))
}

impl Definition {
    const fn optional(mut self, count: usize) -> Self {
        if let Self::Computed(signature, _) = &mut self {
            signature.optional = count;
        }
        self
    }

    const fn repeated(mut self) -> Self {
        if let Self::Computed(signature, _) = &mut self {
            signature.is_repeated = true;
        }
        self
    }

    const fn seeing_nulls(mut self) -> Self {
        if let Self::Computed(_, Implementation::Plain(nulls, _)) = &mut self {
            *nulls = Nulls::Seen;
        }
        self
    }
}

/// The functions' names as error messages list them: "A, B and C".
pub(crate) fn listed() -> String {
    let mut names: Vec<_> = FUNCTIONS.iter().map(|(name, _)| name.to_uppercase()).collect();
    names.dedup();
    let (last, others) = names.split_last().expect("the table is not empty");
    format!("{} and {last}", others.join(", "))
}
