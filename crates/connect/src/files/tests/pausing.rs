//! A writer that stops at a chosen step, as under `SIGSTOP`.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use bidtally_store::File;

use super::*;

pub struct Paused {
    /// False if the work ended before that step.
    pub has_stopped: bool,
    resume: Sender<()>,
    thread: JoinHandle<Result<(), SinkError>>,
}

impl Paused {
    /// Returns once `work` has made this many calls to the disk, or has ended.
    pub fn after(
        steps: u64,
        disk: &SimDisk,
        work: impl FnOnce(Arc<dyn Disk>) -> Result<(), SinkError> + Send + 'static,
    ) -> Self {
        let ((stopped, has_stopped), (resume, resumed)) = (channel(), channel());
        let (disk, steps, resumed) = (disk.clone(), steps.into(), resumed.into());
        let thread =
            thread::spawn(|| work(Arc::new(PausingDisk { disk, steps, stopped, resumed })));
        Self { has_stopped: has_stopped.recv().is_ok(), resume, thread }
    }

    pub fn resume(self) -> Result<(), SinkError> {
        drop(self.resume);
        self.thread.join().unwrap()
    }
}

#[derive(Debug)]
struct PausingDisk {
    disk: SimDisk,
    steps: AtomicU64,
    stopped: Sender<()>,
    resumed: Mutex<Receiver<()>>,
}

impl PausingDisk {
    fn step(&self) -> &SimDisk {
        if self.steps.fetch_sub(1, Ordering::Relaxed) == 0 {
            self.stopped.send(()).unwrap();
            self.resumed.lock().unwrap().recv().unwrap_err();
        }
        &self.disk
    }
}

impl Disk for PausingDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.step().create(path)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.step().open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step().rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step().remove(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.step().list(folder)
    }

    fn lock(&self, folder: &Path, wait: bool) -> io::Result<Box<dyn Send + Sync>> {
        self.step().lock(folder, wait)
    }

    // No other writer can tell a stop at these two from one at the next step.
    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk.create_folder(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk.sync_folder(folder)
    }
}
