//! Salvages a damaged data folder, and says what was lost.

use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_plan::Config;
use bidtally_state::Error;
use bidtally_state::loss::Loss;
use bidtally_state::manifest::{self, Span};
use bidtally_state::repair::drop_damaged_files;
use bidtally_store::Disk;
use fastrand::Rng;

use super::replay::OnDamage;
use super::{Settled, Start, settle};

/// A log's entries that the manifest does not cover are no older than this at its last write.
const UNCOVERED_MAX: Nanos = 60_000_000_000;

/// Checks every stored byte of the config's data folder, and leaves it fit to start from.
///
/// Damaged files that hold nothing more of use move to `damaged/`. `seed` is any random number.
pub fn repair(config: &Config, disk: Arc<dyn Disk>, seed: u64) -> Result<Vec<Loss>, Error> {
    repair_from(&Start::new(config, disk, seed))
}

pub fn repair_from(start: &Start) -> Result<Vec<Loss>, Error> {
    let folder = &start.folder;
    let no_data = || Error::Unusable(format!("{} holds no catalog", folder.root.display()));
    folder.disk.list(&folder.root).map_err(Error::disk("open", &folder.root))?;
    let _lock = folder.lock()?;
    let (mut manifest, lost_records) = manifest::load(folder)?.ok_or_else(no_data)?;

    let mut losses = drop_damaged_files(folder, &mut manifest, lost_records, start.now)?;
    let uncovered_from = manifest.progress.clock.trusted.saturating_sub(UNCOVERED_MAX);

    let Settled { window_store, ledger, losses: skipped, .. } =
        settle(start, manifest, OnDamage::Skip, &mut Rng::with_seed(start.seed))?;
    if let Some(Err(cause)) =
        ledger.map(|ledger| ledger.shard.store().scan(&[], &mut |_, _| Ok(())))
    {
        let (path, advice) =
            (folder.books(), "restore the data folder from a backup, or import an export");
        return Err(Error::Unusable(format!(
            "cannot read the books in {}: {cause}; {advice}",
            path.display()
        )));
    }
    for times in skipped.iter().filter_map(|loss| loss.arrivals(Span(uncovered_from, start.now))) {
        window_store.note_loss(times)?;
    }
    window_store.retire_lanes()?;
    skipped.iter().filter_map(Loss::path).for_each(|path| folder.set_aside(path));
    window_store.remove_retired_lanes()?;
    losses.extend(skipped);
    Ok(losses)
}
