//! How long to wait before trying something again.

use std::time::Duration;

/// A wait that doubles with each failure in a row, between two bounds.
///
/// ```
/// use std::time::Duration;
///
/// let mut backoff = bidtally_store::Backoff::new(Duration::from_secs(1), Duration::from_secs(3));
/// assert_eq!([(); 3].map(|()| backoff.fail().as_secs()), [1, 2, 3]);
/// backoff.reset();
/// assert!(backoff.wait().is_zero());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    min: Duration,
    max: Duration,
    wait: Duration,
}

impl Backoff {
    /// It starts with no failure, and so with no wait.
    pub const fn new(min: Duration, max: Duration) -> Self {
        Self { min, max, wait: Duration::ZERO }
    }

    /// Notes a failure, and gives the wait that follows it.
    pub fn fail(&mut self) -> Duration {
        self.wait = (self.wait * 2).clamp(self.min, self.max);
        self.wait
    }

    /// Forgets the failures so far.
    pub fn reset(&mut self) {
        self.wait = Duration::ZERO;
    }

    /// The wait that the last failure set.
    pub fn wait(&self) -> Duration {
        self.wait
    }
}
