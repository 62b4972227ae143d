//! What can go wrong with the data folder, classed by what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use bidtally_store::journal;

/// Why the engine could not start, or could not store something.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk refused. Nothing has changed, so it can be tried again.
    #[error("cannot {action} {}: {cause}", path.display())]
    Disk {
        /// What was being done.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the disk said.
        cause: io::Error,
    },
    /// Memory and disk may disagree, and only a restart can put them right.
    #[error("{0}")]
    Fatal(String),
    /// Stored bytes are changed or gone.
    #[error("{0}; `bidtally repair` salvages the rest and says what was lost")]
    Damaged(String),
    /// The folder cannot be used, and no repair would help.
    #[error("{0}")]
    Unusable(String),
    /// The config gives a rollup that has stored windows another meaning.
    #[error(
        "the rollup `{rollup}` has stored windows, and the config changes its meaning: {change}; \
         give the changed rollup a new name, or undo the change"
    )]
    MeaningChanged {
        /// The rollup's name.
        rollup: String,
        /// Which keys, measures or settings differ, in words.
        change: String,
    },
    /// The config gives a join that holds records another meaning.
    #[error(
        "the join `{join}` holds records, and the config changes its meaning: {change}; add the \
         changed join under a new name, and remove `{join}` once the new one has run for its `within`"
    )]
    JoinChanged {
        /// The join's name.
        join: String,
        /// Which settings differ, in words.
        change: String,
    },
    /// The config gives books that hold money another currency.
    #[error("the books are kept in {0}, so the ledger's `currency` cannot change")]
    CurrencyChanged(String),
    /// The books to import are in another currency than the config's.
    #[error(
        "the exported books are kept in {kept}, but the config's `currency` is {configured}; \
         nothing was imported"
    )]
    ImportCurrency {
        /// The export's.
        kept: String,
        /// The config's.
        configured: String,
    },
}

impl Error {
    /// Whether the config is at fault.
    pub fn is_config(&self) -> bool {
        matches!(
            self,
            Self::MeaningChanged { .. }
                | Self::JoinChanged { .. }
                | Self::CurrencyChanged(_)
                | Self::ImportCurrency { .. }
        )
    }

    pub fn disk(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Disk { action, path: path.to_owned(), cause }
    }

    /// A log may or may not hold its last write.
    pub fn not_durable(cause: io::Error) -> Self {
        Self::Fatal(format!("cannot make a write durable: {cause}"))
    }

    pub fn newer(what: &str, version: u64) -> Self {
        Self::Unusable(format!("{what} has format version {version}: a later release wrote it"))
    }
}

impl From<journal::Error> for Error {
    fn from(error: journal::Error) -> Self {
        match error {
            journal::Error::Io { path, source } => {
                Self::Disk { action: "read", path, cause: source }
            }
            journal::Error::Damaged { .. } => Self::Damaged(error.to_string()),
            journal::Error::NewerVersion { .. } => Self::Unusable(error.to_string()),
        }
    }
}
