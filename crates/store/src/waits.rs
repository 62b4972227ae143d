//! Where a worker's time goes, so that a slow reply can name its cause.
//!
//! Each thread keeps running totals of the time that holds up all of its requests. A request's
//! [`Stopwatch`] compares them at its start and its end, and adds what it alone has waited for.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// What a reply can wait for. Some of these overlap, and an earlier one is blamed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The engine that a reload of the config starts.
    Reload,
    /// Full tables, until they are checkpointed or spilled.
    Table,
    /// The ledger, until it has caught up.
    Ledger,
    /// Another request with the same idempotency key, or a read of stored keys.
    Key,
    /// A large body's turn, and its inflating.
    LargeBody,
    /// A lock that another thread holds.
    Lock,
    /// The journal's write and sync.
    Fsync,
    /// The worker's own work, on this request and on others.
    Counting,
    /// None of those: the worker was ready, and something else had its core.
    Core,
}

impl Wait {
    /// In the order of their numbers.
    pub const ALL: [Self; 9] = {
        use Wait::*;
        [Reload, Table, Ledger, Key, LargeBody, Lock, Fsync, Counting, Core]
    };

    /// Its label in metrics.
    pub fn name(self) -> &'static str {
        ["reload", "table", "ledger", "key", "large_body", "lock", "fsync", "counting", "core"]
            [self as usize]
    }

    /// Notes time for which this has held up all of the thread's requests.
    pub fn add(self, time: Duration) {
        self.set(TOTALS.get()[self as usize].wrapping_add(time.as_micros() as u32));
    }

    /// Runs `work`, and notes the time that it took.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), work());
        self.add(start.elapsed());
        result
    }

    fn set(self, micros: u32) {
        let mut totals = TOTALS.get();
        totals[self as usize] = micros;
        TOTALS.set(totals);
    }
}

/// Microseconds by [`Wait`]. They wrap, which does no harm to their differences.
type Totals = [u32; Wait::ALL.len()];

thread_local!(static TOTALS: Cell<Totals> = const { Cell::new([0; _]) });

/// Brings the total of [`Wait::Counting`] up to date. It takes a system call, so a worker does it
/// once for each fsync, and not for each request.
pub fn note_cpu_time() {
    let time = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    Wait::Counting.set(time.as_micros() as u32);
}

/// Times one request, on the thread that serves it.
#[derive(Clone)]
pub struct Stopwatch {
    start: Instant,
    before: Totals,
}

impl Stopwatch {
    /// Starts now.
    pub fn start() -> Self {
        Self { start: Instant::now(), before: TOTALS.get() }
    }

    /// Waits for something that holds up only this request.
    pub async fn during<T>(&mut self, wait: Wait, future: impl Future<Output = T>) -> T {
        let (start, result) = (Instant::now(), future.await);
        let before = &mut self.before[wait as usize];
        *before = before.wrapping_sub(start.elapsed().as_micros() as u32);
        result
    }

    /// The cause and the time so far, if that is over `slow`.
    pub fn verdict(&self, slow: Duration) -> Option<(Wait, Duration)> {
        let time = Some(self.start.elapsed()).filter(|time| *time > slow)?;
        note_cpu_time();
        let totals = TOTALS.get();
        let waited = std::array::from_fn(|index| totals[index].wrapping_sub(self.before[index]));
        Some((blame(waited, time), time))
    }
}

/// The first cause that took half of the time. Failing that, the one that took most.
fn blame(mut waited: Totals, time: Duration) -> Wait {
    let micros = time.as_micros() as u32;
    waited[Wait::Core as usize] = waited.iter().fold(micros, |left, it| left.saturating_sub(*it));
    let share = |wait: &Wait| waited[*wait as usize].min(micros / 2);
    Wait::ALL.into_iter().rev().max_by_key(share).unwrap_or(Wait::Core)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blame_goes_to_what_took_the_time() {
        let of = |parts: &[(Wait, u32)]| {
            let mut waited = Totals::default();
            parts.iter().for_each(|&(wait, ms)| waited[wait as usize] = ms * 1000);
            blame(waited, Duration::from_millis(100)).name()
        };
        assert_eq!(of(&[(Wait::Fsync, 95), (Wait::Counting, 50)]), "fsync");
        // Other requests' fsyncs go on while this one waits for its tables.
        assert_eq!(of(&[(Wait::Table, 70), (Wait::Fsync, 99)]), "table");
        assert_eq!(of(&[(Wait::Lock, 1), (Wait::Fsync, 3), (Wait::Counting, 90)]), "counting");
        assert_eq!(of(&[(Wait::Fsync, 10), (Wait::Counting, 20)]), "core");
        assert_eq!(of(&[(Wait::Lock, 40), (Wait::Fsync, 30)]), "lock");
    }

    #[test]
    fn a_stopwatch_sees_only_what_came_after_its_start() {
        Wait::Table.add(Duration::from_secs(4000));
        Wait::Fsync.add(Duration::from_secs(4000));
        let stopwatch = Stopwatch::start();
        // This makes the total wrap.
        Wait::Fsync.add(Duration::from_secs(1000));
        assert_eq!(stopwatch.verdict(Duration::MAX), None);
        while stopwatch.start.elapsed() < Duration::from_micros(10) {}
        assert_eq!(stopwatch.verdict(Duration::ZERO).map(|it| it.0), Some(Wait::Fsync));
    }
}
