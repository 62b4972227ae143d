//! The four kinds of generated traffic.

use std::fmt;
use std::str::FromStr;

use anyhow::anyhow;

/// What generated records look like, and how many keys they spread over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Only the counted fields; about 0.4 million keys in 50,000 requests.
    Lean,
    /// The same, with about 4 million keys.
    Many,
    /// `Lean`, among strings, floats and nested objects that are not counted.
    Rich,
    /// `Rich`, with member order, spacing and optional members varying per record.
    Shuffled,
}

impl Shape {
    /// Every shape, from the cheapest to read to the dearest.
    pub const ALL: [Shape; 4] = [Shape::Lean, Shape::Many, Shape::Rich, Shape::Shuffled];

    /// The name that users type.
    pub fn name(self) -> &'static str {
        match self {
            Shape::Lean => "lean",
            Shape::Many => "many",
            Shape::Rich => "rich",
            Shape::Shuffled => "shuffled",
        }
    }

    pub(super) fn placements_and_buyers(self) -> (usize, usize) {
        match self {
            Shape::Many => (200_000, 500),
            Shape::Lean | Shape::Rich | Shape::Shuffled => (2_000, 50),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Shape> {
        Shape::ALL.into_iter().find(|shape| shape.name() == text).ok_or_else(|| {
            anyhow!("unknown shape {text:?}: use one of {}", Shape::ALL.map(Shape::name).join(", "))
        })
    }
}
