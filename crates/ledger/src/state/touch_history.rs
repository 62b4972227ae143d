//! What attribution knows of one auction or one device, within a campaign.

use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_plan::Terms;

use super::claim::Touch;
use crate::records::codec::{RecordDecoder, Seconds, Writer, nanos};

pub const RUNS_MAX: usize = 32;

/// The times of clicks or of impressions. The newest are kept one by one. Older ones within a
/// window of each other become one run, which covers the same conversions as they do.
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
    /// Adds a time, and joins runs while there are more than `apart_max`.
    #[inline]
    pub fn add(&mut self, time: Nanos, (window, apart_max): (Duration, usize), until: Seconds) {
        let place = self.runs.partition_point(|run| run.last < time);
        match self.runs.get_mut(place).filter(|run| run.first <= time) {
            Some(run) => run.until = run.until.max(until),
            None => self.runs.insert(place, Run { first: time, last: time, until }),
        }
        let are_close = |pair: &[Run]| pair[1].first.saturating_sub(pair[0].last) <= nanos(window);
        while self.runs.len() > apart_max
            && let Some(place) = self.runs.windows(2).position(are_close)
        {
            let Run { last, until, .. } = self.runs.remove(place + 1);
            let run = &mut self.runs[place];
            (run.last, run.until) = (last, run.until.max(until));
        }
        if self.runs.len() > RUNS_MAX {
            self.runs.remove(0);
        }
    }

    /// The last one in the window before `time`. Within a run, only its first is known to be
    /// before.
    fn last_before(&self, time: Nanos, window: Duration) -> Option<Nanos> {
        let run = self.runs.iter().rfind(|run| run.first <= time)?;
        let last = if run.last <= time { run.last } else { run.first };
        (time <= run.last.saturating_add(nanos(window))).then_some(last)
    }

    pub fn first(&self) -> Option<Nanos> {
        self.runs.first().map(|run| run.first)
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

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        for _ in 0..from.count()? {
            let run = Run { first: from.time()?, last: from.time()?, until: from.until()? };
            self.runs.extend((run.until != 0).then_some(run));
        }
        Some(())
    }
}

/// Where a claim is stored, and enough of it to tell whether a touch bears on it.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub serial: u64,
    pub time: Nanos,
    pub is_action: bool,
    pub until: Seconds,
}

#[derive(Default)]
pub struct TouchHistory {
    pub views: Touches,
    pub clicks: Touches,
    /// The conversions and actions that name this auction or device.
    pub claims: Vec<Pointer>,
    /// Of the released format: the time of the latest attributed conversion, and how long it is
    /// kept.
    pub install: Option<(Nanos, Seconds)>,
    /// Whether that conversion's device was forgotten, so that it only tells its own copies.
    pub is_install_forgotten: bool,
    /// Of the released format: until when a conversion with no `event_id` is a duplicate.
    pub converted_until: Seconds,
}

impl TouchHistory {
    /// What a conversion at this time is owed to, if this touch history is that campaign's.
    pub fn best_touch(&self, campaign: u32, time: Nanos, terms: &Terms) -> Option<Touch> {
        let touch = |is_click| move |time| Touch { is_click, time, campaign };
        let click = self.clicks.last_before(time, terms.click_window).map(touch(true));
        click.or_else(|| self.views.last_before(time, terms.view_window).map(touch(false)))
    }

    /// The time of the released format's conversion, if an action at this time follows it.
    pub fn install_before(&self, time: Nanos, terms: &Terms) -> Option<Nanos> {
        let install = self.install.filter(|_| !self.is_install_forgotten)?.0;
        (time <= install.saturating_add(nanos(terms.action_window))).then_some(install)
    }

    pub fn has_touches(&self) -> bool {
        !self.views.runs.is_empty() || !self.clicks.runs.is_empty()
    }

    /// The serials of its conversions, or of its actions.
    pub fn serials(&self, is_action: bool) -> impl Iterator<Item = u64> {
        let pointers = self.claims.iter().filter(move |pointer| pointer.is_action == is_action);
        pointers.map(|pointer| pointer.serial)
    }

    /// Zero if it is empty.
    #[inline]
    pub fn expiry(&self) -> Seconds {
        let runs = self.views.runs.iter().chain(&self.clicks.runs).map(|run| run.until);
        let claims = self.claims.iter().map(|pointer| pointer.until);
        let install = self.install.map_or(0, |(_, until)| until);
        runs.chain(claims).fold(install.max(self.converted_until), Seconds::max)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.views.runs.clear();
        self.clicks.runs.clear();
        self.claims.clear();
        (self.install, self.is_install_forgotten, self.converted_until) = (None, false, 0);
    }

    pub fn put(&self, out: &mut Writer) {
        out.flags([
            !self.views.runs.is_empty(),
            !self.clicks.runs.is_empty(),
            self.install.is_some(),
            self.converted_until != 0,
            !self.claims.is_empty(),
            self.is_install_forgotten,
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
        if !self.claims.is_empty() {
            out.count(self.claims.len());
        }
        for pointer in &self.claims {
            out.number(pointer.serial << 1 | u64::from(pointer.is_action));
            out.time(pointer.time);
            out.until(pointer.until);
        }
    }

    pub fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        let [has_views, has_clicks, has_install, has_converted, has_claims, is_forgotten] =
            from.flags()?;
        self.is_install_forgotten = is_forgotten;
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
        for _ in 0..if has_claims { from.count()? } else { 0 } {
            let (tagged, time, until) = (from.number::<u64>()?, from.time()?, from.until()?);
            let pointer = Pointer { serial: tagged >> 1, time, is_action: tagged & 1 == 1, until };
            self.claims.extend((until != 0).then_some(pointer));
        }
        Some(())
    }
}
