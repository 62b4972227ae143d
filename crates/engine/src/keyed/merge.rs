//! Merges runs of a like size and age, so that a key is looked for in few.

use std::io;

use bidtally_expr::Nanos;
use bidtally_state::Error;
use bidtally_state::keyed::hash_run::{self, HashRun, Writer};
use bidtally_state::manifest::{HashRunFile, Span};
use bidtally_store::lock;

use super::{Shards, nanos};

const FAN_IN: usize = 8;
/// A run is dropped whole, so it spans at most this part of the time for which keys are kept.
const SPAN_DIVISOR: Nanos = 4;
/// Past this many runs, as when a silent edge holds up their expiry, any span will do.
const RUNS_MAX: usize = 64;
const RECORDS_PER_LOOK: u64 = 1 << 16;

impl Shards {
    /// Makes one merge if any is due, and says whether it did. It gives up once `must_stop` says so.
    pub fn merge(&self, must_stop: &dyn Fn() -> bool) -> Result<bool, Error> {
        let (store, turn) = (&self.window_store, lock(&self.runs));
        let files = store.keyed_files();
        let due = store.inspect(|manifest| {
            self.plan.operators.iter().find_map(|operator| {
                let wait = operator.join.as_ref().map_or(0, |join| nanos(join.wait));
                let runs = &manifest.keyed.operators.get(&operator.id)?.runs;
                let span_max = nanos(operator.within).saturating_add(wait) / SPAN_DIVISOR;
                Some((operator.id, choose(runs, span_max)?.to_vec()))
            })
        });
        let Some((operator, inputs)) = due else { return Ok(false) };
        let open = inputs.iter().map(|&run| HashRun::open(files, run, false));
        let open = open.collect::<Result<Vec<_>, _>>()?;
        drop(turn);

        let (records, mut unreadable) = (inputs.iter().map(|run| run.records).sum(), None);
        let fill = |out: &mut Writer| interleave(&open, out, must_stop, &mut unreadable);
        let merged = match (hash_run::write(files, records, fill), unreadable) {
            (Ok(merged), _) => merged,
            (Err(Error::Disk { cause, .. }), Some(file)) => {
                return Err(files.unreadable(file, cause));
            }
            (Err(_), _) if must_stop() => return Ok(false),
            (Err(error), _) => return Err(error),
        };
        let (_turn, mut is_used) = (lock(&self.runs), false);
        let edited = store.edit_keyed(|state| {
            let Some(runs) = state.operators.get_mut(&operator).map(|it| &mut it.runs) else {
                return;
            };
            // Some of them may have expired meanwhile.
            if let Some(place) = runs.windows(FAN_IN).position(|some| some == inputs) {
                runs.splice(place..place + FAN_IN, [merged]);
                is_used = true;
            }
        });
        if !is_used || matches!(edited, Err(Error::Disk { .. })) {
            files.remove(merged.file);
        }
        edited.map(|()| true)
    }
}

/// The smallest group of neighbours in which no run outweighs all the others.
fn choose(runs: &[HashRunFile], span_max: Nanos) -> Option<&[HashRunFile]> {
    let records = |group: &[HashRunFile]| group.iter().map(|run| run.records).sum::<u64>();
    let is_worth_it = |group: &&[HashRunFile]| {
        let ends = group.iter().flat_map(|run| [run.arrivals.0, run.arrivals.1]);
        let Span(first, last) = ends.fold(Span::EMPTY, Span::with);
        let is_even = group.iter().all(|run| 2 * run.records <= records(group));
        runs.len() > RUNS_MAX || is_even && last.saturating_sub(first) <= span_max
    };
    runs.windows(FAN_IN).filter(is_worth_it).min_by_key(|group| records(group))
}

/// `unreadable` names the input whose fault an error is.
fn interleave(
    runs: &[HashRun],
    out: &mut Writer,
    must_stop: &dyn Fn() -> bool,
    unreadable: &mut Option<u64>,
) -> io::Result<()> {
    let mut scans = Vec::from_iter(runs.iter().map(HashRun::scan));
    let mut blame = |place: usize| *unreadable = Some(runs[place].stored.file);
    // The top half of a hash fixes its bucket, and the order within a bucket does not matter.
    let rank = |hash: Option<u128>| hash.map_or(u128::MAX, |hash| hash >> 64);
    let mut heads = Vec::new();
    for (place, scan) in scans.iter_mut().enumerate() {
        heads.push(rank(scan.next_hash().inspect_err(|_| blame(place))?));
    }
    for count in 0_u64.. {
        let least = (0..heads.len()).min_by_key(|&place| heads[place]);
        let Some(place) = least.filter(|&place| heads[place] != rank(None)) else { break };
        out.push(scans[place].take().inspect_err(|_| blame(place))?)?;
        heads[place] = rank(scans[place].next_hash().inspect_err(|_| blame(place))?);
        if count.is_multiple_of(RECORDS_PER_LOOK) && must_stop() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    Ok(())
}
