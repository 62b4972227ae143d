//! Hands the owner of the process an error after which no engine may go on.
//!
//! After a failed fsync nobody can say what is on the disk, so no reply would be true. The thread
//! that met the error stops for good, which keeps its requests unanswered. The owner must then end
//! the process, and the next start recovers from the journal.

use std::sync::OnceLock;
use std::thread;

use bidtally_state::Error;

static FIRST: OnceLock<String> = OnceLock::new();

/// Blocks until a thread of any engine or partition in this process has halted, and says why.
pub fn await_fatal_error() -> &'static str {
    FIRST.wait()
}

/// Stops this thread for good, for a cause that is given in words.
pub fn halt_for(cause: String) -> ! {
    let _ = FIRST.set(cause);
    loop {
        thread::park();
    }
}

pub fn halt(error: &Error) -> ! {
    halt_for(format!("{error}; exiting, to recover from the journal at the next start"))
}

/// Halts on a fatal error, and gives the words of any other.
pub fn survive(error: Error) -> String {
    match error {
        Error::Fatal(_) => halt(&error),
        error => error.to_string(),
    }
}
