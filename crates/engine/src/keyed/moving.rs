//! Sends what a lone node's operators held to the cluster, once the node has become an edge.
//!
//! All of it becomes records in the edge's outbox, ahead of any new ones. What was remembered goes
//! first, so that the records which waited find it. A crash may send some of that twice, and the
//! shards keep the first copy.

use bidtally_keyed::{Bundle, Bundles, shape_to_remember};
use bidtally_state::Error;
use bidtally_state::checkpoint::{Checkpoint, Covers};
use bidtally_state::keyed::hash_run::HashRun;
use bidtally_state::manifest::{KeyedState, Queue};
use bidtally_state::outbox::Outgoing;
use bidtally_state::window_store::WindowStore;

use super::{enqueue, read_bundles};

/// It does nothing to a folder that holds no such state.
pub fn send_to_cluster(store: &WindowStore, bytes_max: usize) -> Result<(), Error> {
    let files = store.keyed_files();
    let (state, queued) =
        store.inspect(|it| (it.keyed.clone(), Vec::from_iter(it.queued_files().copied())));
    for (&id, stored) in
        state.operators.iter().flat_map(|(id, it)| it.runs.iter().map(move |run| (id, run)))
    {
        let (shape, mut scan) =
            (shape_to_remember(id), HashRun::open(files, *stored, false)?.scan());
        let (mut bundles, unreadable) =
            (Bundles::default(), |cause| files.unreadable(stored.file, cause));
        while scan.next_hash().map_err(unreadable)?.is_some() {
            bundles.push(&shape, scan.take().map_err(unreadable)?);
            if bundles.bytes() > bytes_max {
                send(store, bundles.take(), None, None)?;
            }
        }
        send(store, bundles.take(), None, Some(stored.file))?;
    }
    let waiting = state.operators.values().flat_map(|it| &it.waiting).map(|it| &it.stored);
    waiting
        .chain(&state.held)
        .try_for_each(|&file| send(store, read_bundles(files, file)?, None, Some(file.file)))?;
    queued.into_iter().try_for_each(|file| {
        send(store, read_bundles(store.outbox_files(), file)?, Some(file.file), None)
    })
}

/// The same write lets go of the file that the records were in, whether `queued` or of the state.
fn send(
    store: &WindowStore,
    bundles: Vec<Bundle>,
    queued: Option<u64>,
    emptied: Option<u64>,
) -> Result<(), Error> {
    let mut rows = Outgoing::new(Queue::Forward);
    enqueue(bundles, &mut rows);
    let mut checkpoint = Checkpoint::new(store.plan().clone(), Covers::Keyed);
    checkpoint.outgoing.extend(rows.checkpoint());
    store.commit_keyed(&mut checkpoint, queued.as_slice(), |state: &mut KeyedState| {
        emptied.into_iter().for_each(|file| state.drop_file(file));
    })
}
