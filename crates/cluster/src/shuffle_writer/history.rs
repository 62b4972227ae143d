//! Tells an edge's latest data folder from one that was put back from a copy.
//!
//! The cluster notes each shuffle batch before it is sent, so a copy is behind that note. An edge
//! that starts while Kafka is down cannot ask, and takes records all the same. It marks such a
//! start, and the cluster notes the mark before anything is sent. So if the folder turns out to be
//! a copy, the first mark that the cluster lacks is where the copy's own records begin.

use bidtally_state::manifest::{History, Manifest};
use bidtally_state::window_store::WindowStore;

use super::Unsent;
use crate::Setback;
use crate::protocol::{Posted, SendLog};

/// Fails if the data folder has sent shuffle batches that it does not remember, since its journal
/// would then count their records again. Gives the shuffle batch that is out, which must be
/// recorded before any of it is sent.
pub fn check(send_log: &dyn SendLog, store: &WindowStore) -> Result<Option<Posted>, Unsent> {
    let (shuffle_batches, out, is_put_back) = store.inspect(|manifest| {
        let shuffle_batches = manifest.progress.shuffle_batches.unwrap_or(0);
        let shuffle = manifest.shuffle.as_ref().filter(|shuffle| shuffle.shuffle_batch.is_some());
        let out = shuffle.map(|shuffle| Posted { shuffle_batches, epoch: shuffle.epoch });
        (shuffle_batches, out, manifest.history().is_put_back)
    });
    let is_forgotten = |last: Posted| {
        last.shuffle_batches > shuffle_batches
            || last.shuffle_batches == shuffle_batches && out.is_some_and(|out| out != last)
    };
    if is_put_back || send_log.last()?.is_some_and(is_forgotten) {
        return Err(Unsent::PutBack(format!(
            "the data folder {} was put back from a copy: this edge has sent counts since that \
             copy was made, and would count them again; start it on its latest folder, or if \
             that is gone, on an empty one",
            store.folder().root.display()
        )));
    }
    Ok(out)
}

/// Tells the cluster of the offline starts, which must be done before anything is posted. After
/// [`Unsent::PutBack`], the folder holds only counts that no other folder has.
pub fn settle(send_log: &dyn SendLog, store: &WindowStore) -> Result<(), Unsent> {
    let History { offline_starts, is_put_back, .. } = store.inspect(Manifest::history);
    let checked = match check(send_log, store) {
        Err(unknown @ Unsent::Post(_)) => return Err(unknown),
        checked => checked.map(drop),
    };
    if !offline_starts.is_empty() {
        if checked.is_err() && !is_put_back {
            let own = offline_starts.iter().find(|start| !send_log.knows_start(start.id));
            store.drop_copied_counts(own)?;
        }
        let ids = Vec::from_iter(offline_starts.iter().map(|start| start.id));
        send_log.record_starts(&ids).map_err(Setback::Passing)?;
        store.edit_history(|history| history.offline_starts.clear())?;
    }
    checked
}
