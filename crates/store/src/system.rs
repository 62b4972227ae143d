//! The little that every layer takes from the process: the time, a seed and a lock.

use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::waits::Wait;

/// One reading of both clocks. Code that is handed these can be run by a simulation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// As [`now`] gives it. This clock may step either way.
    pub wall: i64,
    /// Since some earlier time, by a clock that never steps.
    pub steady: Duration,
}

impl Moment {
    /// By the real clocks.
    pub fn now() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self { wall: now(), steady: START.elapsed() }
    }

    /// How long ago the steady clock showed `earlier`.
    pub fn since(self, earlier: Duration) -> Duration {
        self.steady.saturating_sub(earlier)
    }
}

/// Nanoseconds since 1970, by the wall clock.
pub fn now() -> i64 {
    let since = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since.as_nanos()).unwrap_or(i64::MAX)
}

/// A number that nobody outside the process can guess.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0)
}

/// Locks a mutex, even a poisoned one. A release build aborts on a panic, so poison is seen only by
/// a test that has already failed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    if let Ok(guard) = mutex.try_lock() {
        return guard;
    }
    Wait::Lock.during(|| mutex.lock()).unwrap_or_else(PoisonError::into_inner)
}
