//! Failures, classed by whether another attempt could do better.
//!
//! A bare `String` error in this crate is a passing failure: Kafka, the store or the disk is out of
//! reach. So `?` turns it into the passing kind of each error here. A parser is the exception: it
//! says in words what is wrong with some bytes, and its caller classes that.

/// A failure of something that can fail in both ways.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    /// It may be tried again.
    #[error("{0}")]
    Passing(String),
    /// Another try would end the same way, until someone changes the config or what is stored.
    #[error("{0}")]
    Lasting(String),
}

/// Why a node cannot take its place.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The config does not suit the cluster or the data folder, and someone must change one.
    #[error("{0}")]
    Mismatch(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

impl Setback {
    /// The same kind, with `context` before its cause.
    pub fn within(self, context: &str) -> Self {
        match self {
            Self::Passing(cause) => Self::Passing(format!("{context}: {cause}")),
            Self::Lasting(cause) => Self::Lasting(format!("{context}: {cause}")),
        }
    }
}

impl From<String> for Setback {
    fn from(cause: String) -> Self {
        Self::Passing(cause)
    }
}

/// For a status or a reply, which shows either kind in the same way.
impl From<Setback> for String {
    fn from((Setback::Passing(cause) | Setback::Lasting(cause)): Setback) -> Self {
        cause
    }
}

impl From<String> for StartError {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

impl From<Setback> for StartError {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Passing(cause) => Self::Failed(cause),
            Setback::Lasting(cause) => Self::Mismatch(cause),
        }
    }
}
