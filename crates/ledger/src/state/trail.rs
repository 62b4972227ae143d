//! What attribution knows of one auction or one device, within a campaign.

use std::collections::VecDeque;
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_plan::Terms;

use crate::records::codec::{Reader, Seconds, Writer, nanos};

const RUNS_MAX: usize = 32;
const PENDING_CONVERSIONS_MAX: usize = 32;
const PENDING_ACTIONS_MAX: usize = 256;

/// The times of clicks or of impressions. Those within a window of each other are one run, which
/// covers the same conversions as they do.
#[derive(Default)]
pub struct Touches {
    runs: Vec<Run>,
}

#[derive(Clone, Copy)]
struct Run {
    first: Nanos,
    last: Nanos,
    until: Seconds,
}

impl Touches {
    #[inline]
    pub fn add(&mut self, time: Nanos, window: Duration, until: Seconds) {
        let window = nanos(window);
        let from = self.runs.partition_point(|run| run.last.saturating_add(window) < time);
        let to = self.runs.partition_point(|run| run.first <= time.saturating_add(window));
        let alone = Run { first: time, last: time, until };
        let joined = self.runs.drain(from..to.max(from)).fold(alone, |joined, run| Run {
            first: joined.first.min(run.first),
            last: joined.last.max(run.last),
            until: joined.until.max(run.until),
        });
        self.runs.insert(from, joined);
        if self.runs.len() > RUNS_MAX {
            self.runs.remove(0);
        }
    }

    fn cover(&self, time: Nanos, window: Duration) -> bool {
        let covers =
            |run: &Run| run.first <= time && time <= run.last.saturating_add(nanos(window));
        self.runs.iter().any(covers)
    }

    fn put(&self, out: &mut Writer) {
        if !self.runs.is_empty() {
            out.count(self.runs.len());
        }
        for run in &self.runs {
            out.time(run.first);
            out.time(run.last);
            out.until(run.until);
        }
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        for _ in 0..from.count()? {
            let run = Run { first: from.time()?, last: from.time()?, until: from.until()? };
            self.runs.extend((run.until != 0).then_some(run));
        }
        Some(())
    }
}

/// Where an unattributed event is stored, and enough of it to tell when it is due.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub serial: u64,
    pub time: Nanos,
    pub is_action: bool,
    pub until: Seconds,
}

#[derive(Default)]
pub struct Trail {
    pub views: Touches,
    pub clicks: Touches,
    /// The time of the latest attributed conversion, and how long it is kept.
    install: Option<(Nanos, Seconds)>,
    /// Until when a conversion with no `event_id` is a duplicate.
    pub converted_until: Seconds,
    pub pending: Vec<Pointer>,
}

impl Trail {
    pub fn add_install(&mut self, time: Nanos, until: Seconds) {
        let (known, known_until) = self.install.unwrap_or((time, until));
        self.install = Some((known.max(time), known_until.max(until)));
    }

    /// Whether a conversion, or else an action, at this time is attributed.
    pub fn attributes(&self, time: Nanos, is_action: bool, terms: &Terms) -> bool {
        if is_action {
            let window = nanos(terms.action_window);
            return self.install.is_some_and(|(install, _)| time <= install.saturating_add(window));
        }
        self.clicks.cover(time, terms.click_window) || self.views.cover(time, terms.view_window)
    }

    /// Each kind has its own room, so that no flood of actions shuts out their conversion.
    pub fn has_room(&self, is_action: bool) -> bool {
        let taken = self.pending.iter().filter(|pointer| pointer.is_action == is_action).count();
        taken < if is_action { PENDING_ACTIONS_MAX } else { PENDING_CONVERSIONS_MAX }
    }

    /// Moves the serials of the pending events that are now attributed to `due`.
    #[inline]
    pub fn take_due(&mut self, terms: &Terms, due: &mut VecDeque<u64>) {
        if self.pending.is_empty() {
            return;
        }
        let mut pending = std::mem::take(&mut self.pending);
        let is_due =
            |pointer: &mut Pointer| self.attributes(pointer.time, pointer.is_action, terms);
        due.extend(pending.extract_if(.., is_due).map(|pointer| pointer.serial));
        self.pending = pending;
    }

    /// Zero if it is empty.
    #[inline]
    pub fn expiry(&self) -> Seconds {
        let runs = self.views.runs.iter().chain(&self.clicks.runs).map(|run| run.until);
        let pending = self.pending.iter().map(|pointer| pointer.until);
        let install = self.install.map_or(0, |(_, until)| until);
        runs.chain(pending).fold(install.max(self.converted_until), Seconds::max)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.views.runs.clear();
        self.clicks.runs.clear();
        self.pending.clear();
        (self.install, self.converted_until) = (None, 0);
    }

    pub fn put(&self, out: &mut Writer) {
        out.flags([
            !self.views.runs.is_empty(),
            !self.clicks.runs.is_empty(),
            self.install.is_some(),
            self.converted_until != 0,
            !self.pending.is_empty(),
        ]);
        self.views.put(out);
        self.clicks.put(out);
        if let Some((time, until)) = self.install {
            out.time(time);
            out.until(until);
        }
        if self.converted_until != 0 {
            out.until(self.converted_until);
        }
        if !self.pending.is_empty() {
            out.count(self.pending.len());
        }
        for pointer in &self.pending {
            out.number(pointer.serial << 1 | u64::from(pointer.is_action));
            out.time(pointer.time);
            out.until(pointer.until);
        }
    }

    pub fn take(&mut self, from: &mut Reader) -> Option<()> {
        let [has_views, has_clicks, has_install, has_converted, has_pending] = from.flags()?;
        if has_views {
            self.views.take(from)?;
        }
        if has_clicks {
            self.clicks.take(from)?;
        }
        if has_install {
            self.install = Some((from.time()?, from.until()?)).filter(|&(_, until)| until != 0);
        }
        if has_converted {
            self.converted_until = from.until()?;
        }
        for _ in 0..if has_pending { from.count()? } else { 0 } {
            let (tagged, time, until) = (from.number::<u64>()?, from.time()?, from.until()?);
            let pointer = Pointer { serial: tagged >> 1, time, is_action: tagged & 1 == 1, until };
            self.pending.extend((until != 0).then_some(pointer));
        }
        Some(())
    }
}
