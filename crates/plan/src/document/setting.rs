//! The one definition of a key, which the parser reads by and the JSON Schema is made from.

/// A key of the config. Lists of them are written with [`settings!`](crate::settings).
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// As it is written.
    pub name: &'static str,
    /// What its value may be.
    pub takes: Takes,
    /// What it means, in a line.
    pub help: &'static str,
    /// What a getter reads if the key is absent.
    pub default: Option<&'static str>,
    /// Whether every table of its kind has it.
    pub is_required: bool,
}

/// A kind of value.
#[derive(Clone, Copy, Debug)]
pub enum Takes {
    /// A string.
    Text,
    /// `true` or `false`.
    Bool,
    /// A whole number, from the first to the second.
    Integer(u64, u64),
    /// Such as `5m`.
    Duration,
    /// A duration, or calendar months such as `1mo`.
    Length,
    /// Such as `16MiB`, or a number of bytes.
    Size,
    /// One of these names.
    Choice(&'static [&'static str]),
    /// The name of a type of sink or source, which decides its table's other keys.
    Type,
    /// A list of one kind.
    List(&'static Takes),
    /// A table with these keys.
    Table(&'static [Setting]),
    /// A table whose keys the user names.
    Named(&'static Takes),
    /// A table with these keys, and more that another crate declares.
    Extended(Extension, &'static [Setting]),
    /// Any of these.
    Either(&'static [Takes]),
    /// A string, a whole number, a boolean or a table of the same, for a library to judge.
    Property,
}

/// A table whose other keys are declared outside this crate.
#[derive(Clone, Copy, Debug)]
pub enum Extension {
    /// `[sinks.NAME]`.
    Sink,
    /// `[sources.NAME]`.
    Source,
    /// `[cluster]`.
    Cluster,
}

/// A list of [`Setting`]s. Each one's doc comment is its description in the schema.
///
/// ```
/// use bidtally_plan::{Setting, Takes, settings};
///
/// const KEYS: &[Setting] = settings! {
///     /// Where it is.
///     url: Takes::Text, required;
///     /// For each call.
///     timeout: Takes::Duration, or "10s";
/// };
/// assert_eq!((KEYS[1].help, KEYS[1].default), ("For each call.", Some("10s")));
/// ```
#[macro_export]
macro_rules! settings {
    ($(
        $(#[doc = $help:literal])+
        $name:ident: $takes:expr $(, $rule:ident $($value:expr)?)?;
    )+) => {
        const {
            &[$($crate::Setting::new(stringify!($name), $takes, concat!($($help),+))
                $(.$rule($($value)?))?),+]
        }
    };
}

impl Setting {
    /// A key that may be left out, and then has no value.
    pub const fn new(name: &'static str, takes: Takes, help: &'static str) -> Self {
        Self { name, takes, help: help.trim_ascii(), default: None, is_required: false }
    }

    /// The same with a default, spelled as in a config but with no quotes.
    pub const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    /// The same, but it must be written.
    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }
}

impl Takes {
    /// Itself, or what it is either of.
    pub(super) fn forms(&self) -> &[Takes] {
        match self {
            Self::Either(forms) => forms,
            only => std::slice::from_ref(only),
        }
    }
}
