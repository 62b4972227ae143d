//! Asks the sinks what publishing a run would do to each window, and changes nothing.

use bidtally_connector::{Holder, NamedSink, SinkError, Weight};

use crate::{Counted, Publication, Published, RunError, Window};

/// One window on its way to one sink.
pub struct Step<'a> {
    /// The sink's name.
    pub sink: &'a str,
    /// The run's totals.
    pub window: &'a Window<'a>,
    /// What the sink has in their place, if anything.
    pub replaced: Option<Replaced>,
    /// Whether all of the window lies between two ends that the user named.
    pub is_enclosed: bool,
}

/// A window that someone else wrote.
#[derive(Clone, Debug)]
pub struct Replaced {
    /// Where it is, such as a file's name.
    pub place: String,
    /// Who wrote it.
    pub holder: Holder,
    /// How much it holds.
    pub weight: Weight,
    /// How much the run has, in the same unit.
    pub own_weight: f64,
}

impl Replaced {
    /// What it holds for each unit that the run has, if that is known.
    fn ratio(&self) -> Option<f64> {
        match self.weight {
            Weight::Events(events) => Some(events as f64 / self.own_weight),
            Weight::Gauged(sum) => Some(sum / self.own_weight),
            Weight::Unknown => None,
            Weight::Foreign => Some(0.0),
        }
    }

    /// Whether the run has fewer events than it. Floats that are summed in another order may differ
    /// in their last digits.
    pub fn is_larger(&self) -> bool {
        self.ratio().is_some_and(|ratio| ratio > 1.0 + 1e-12)
    }

    /// Whether the run has less than half of its events, or may have.
    pub fn may_be_far_larger(&self) -> bool {
        self.ratio().is_none_or(|ratio| ratio > 2.0)
    }
}

impl Counted {
    /// Shows `visit` each window of each sink, in order if `sinks` is for one thread. Returns the
    /// windows that would be published.
    pub fn survey(
        &self,
        sinks: &mut [Vec<NamedSink>],
        publication: Publication,
        visit: impl Fn(Step) + Sync,
    ) -> Result<Published, RunError> {
        let look = |named: &mut NamedSink, window: &Window| {
            let target = publication.revision(window).target;
            let replaced = match named.sink.check(&target) {
                Ok(()) => None,
                Err(SinkError::Taken { place, holder, revision }) if revision < u64::MAX => {
                    let (weight, own_weight) = compare(named.sink.weigh(&target)?, window)?;
                    Some(Replaced { place, holder, weight, own_weight })
                }
                Err(error) => return Err(error),
            };
            let is_enclosed = publication.period_of(window).encloses(window);
            visit(Step { sink: &named.name, window, replaced, is_enclosed });
            Ok(())
        };
        let published = self.for_each_group(sinks, publication, 1, |named, windows| {
            windows.iter().try_for_each(|window| look(named, window))
        })?;
        Ok(Published { events: self.rows_for(sinks), ..published })
    }
}

/// Weighs the run's window as the sink has weighed its own.
fn compare(weight: Weight, window: &Window) -> Result<(Weight, f64), SinkError> {
    match (weight, Weight::gauge(window.rollup)) {
        (Weight::Gauged(sum), Some(gauge)) if sum > 0.0 => {
            let unreadable = |error| SinkError::Failed(format!("cannot read the totals: {error}"));
            Ok((weight, Weight::sum_of(&mut window.totals(), gauge).map_err(unreadable)?))
        }
        // A sum of nothing but zeros says nothing of how many there were.
        (Weight::Gauged(_), _) => Ok((Weight::Unknown, window.events as f64)),
        _ => Ok((weight, window.events as f64)),
    }
}
