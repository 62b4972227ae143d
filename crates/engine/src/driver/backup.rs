//! Fixes the parts of a [`Backup`] in their order, while every thread goes on.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use bidtally_state::window_store::BackupTurn;
use bidtally_state::{Backup, BackupError, Error};
use bidtally_store::{DiskStore, lock, now, random_seed};

use super::{Engine, FLUSH_WAIT_MAX, WorkerHandle};

const WORKER_WAIT_MAX: Duration = Duration::from_secs(25);

impl Engine {
    /// A copy of the data folder with all that was acknowledged before the call. It does not keep
    /// the engine from stopping; if another then starts on the folder, reading the copy may fail.
    pub async fn backup(&self) -> Result<Backup, BackupError> {
        let failed = |cause: &dyn std::fmt::Display| BackupError::Failed(cause.to_string());
        if self.0.shared.role.shuffle().is_some() {
            return Err(BackupError::Cluster);
        }
        let turn = self.0.shared.window_store.backup_turn().ok_or(BackupError::Busy)?;
        // This has the ledger's log synced past every hold, and leaves a restore little to replay.
        let deadline = tokio::time::Instant::now() + FLUSH_WAIT_MAX;
        self.commit_all(deadline).await.map_err(|error| failed(&error))?;
        let engine = self.clone();
        let pinned = tokio::task::spawn_blocking(move || engine.pin(turn)).await;
        pinned.map_err(|error| failed(&error))?.map_err(|error| failed(&error))
    }

    fn pin(&self, turn: BackupTurn) -> Result<Backup, Error> {
        let (window_store, mut backup) = (&self.0.shared.window_store, Backup::new(turn));
        let folder = window_store.folder();
        let _no_joined_events = lock(&self.0.shared.joined_turn);
        let _no_trimming = window_store.pause_trimming();

        match self.ledger() {
            Some(ledger) => {
                let (store, _) = ledger.tail().map_err(Error::Unusable)?;
                let store = (&*store as &dyn Any).downcast_ref::<DiskStore>();
                backup.add_books(store.expect("an engine keeps its books on disk"))?;
            }
            None => {
                backup.add_idle(&folder.books())?;
                backup.add_idle(&folder.ledger_log())?;
            }
        }
        let lanes = backup.add_manifest(now(), random_seed())?;
        if let Some(ledger) = self.ledger() {
            let (_, end) = ledger.tail().map_err(Error::Unusable)?;
            backup.add_lane(&folder.ledger_log(), window_store.generation(), 0..end)?;
        }
        // Lanes are numbered in the order of their workers.
        for ((lane, covered), worker) in lanes.into_iter().zip(self.workers()) {
            backup.add_lane(&folder.journal(), lane, covered..synced(worker)?)?;
        }

        // A stop retires the lanes, and the next start does not know of the pause.
        if self.0.shared.is_stopping.load(Ordering::SeqCst) {
            return Err(Error::Unusable("the engine is stopping".into()));
        }
        Ok(backup)
    }
}

fn synced(worker: &WorkerHandle) -> Result<u64, Error> {
    let (reply, answer) = mpsc::channel();
    worker.spawn(move |ingest| async move { _ = reply.send(ingest.synced()) });
    let synced = answer.recv_timeout(WORKER_WAIT_MAX).ok().flatten();
    synced.ok_or_else(|| Error::Unusable("a worker does not answer".into()))
}
