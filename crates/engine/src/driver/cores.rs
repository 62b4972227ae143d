//! The workers' threads. They hold the connections, so they outlive an engine that is reloaded.

use std::rc::{Rc, Weak};
use std::sync::Mutex;
use std::thread::JoinHandle;

use bidtally_state::Error;
use bidtally_store::lock;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinSet, LocalSet, spawn_local};

use super::worker::Local;
use super::{Ingest, NICE_FOR_TOTALS, give_way, no_thread, spawn};

/// Makes a worker on its thread, with the tasks that serve it.
pub(super) type Install = Box<dyn FnOnce() -> (Rc<Local>, JoinSet<()>) + Send>;

pub(super) struct Cores {
    commands: Vec<UnboundedSender<Command>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// Reaches one worker from any thread.
#[derive(Clone)]
pub struct WorkerHandle {
    commands: UnboundedSender<Command>,
    generation: u64,
}

/// A number is the generation of the worker that is meant.
enum Command {
    Install(Install),
    Spawn(u64, Box<dyn FnOnce(Ingest) + Send>),
    Checkpoint(u64),
    Uninstall,
    End,
}

impl Cores {
    pub fn start(count: usize) -> Result<Self, Error> {
        let (mut commands, mut threads) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.thread_name("cut").on_thread_start(|| give_way(NICE_FOR_TOTALS));
            let runtime = runtime.enable_all().build().map_err(no_thread)?;
            let (sender, receiver) = unbounded_channel();
            commands.push(sender);
            let work = move || LocalSet::new().block_on(&runtime, obey(receiver));
            threads.push(spawn("worker", work)?);
        }
        Ok(Self { commands, threads: Mutex::new(threads) })
    }

    pub fn install(&self, index: usize, generation: u64, install: Install) -> WorkerHandle {
        let commands = self.commands[index].clone();
        let _ = commands.send(Command::Install(install));
        WorkerHandle { commands, generation }
    }

    /// Ends the workers, and leaves all else that runs on their threads.
    pub fn uninstall(&self) {
        self.commands.iter().for_each(|commands| _ = commands.send(Command::Uninstall));
    }

    pub fn end(&self) {
        self.commands.iter().for_each(|commands| _ = commands.send(Command::End));
        for thread in lock(&self.threads).drain(..) {
            thread.join().expect("a worker's thread does not panic");
        }
    }
}

impl WorkerHandle {
    /// Runs a future on the worker's thread, in a tokio `LocalSet` with I/O and timers. It runs
    /// on through a reload.
    pub fn spawn<F>(&self, make: impl FnOnce(Ingest) -> F + Send + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        let start = Box::new(|ingest| drop(spawn_local(make(ingest))));
        let _ = self.commands.send(Command::Spawn(self.generation, start));
    }

    /// Asks for a checkpoint, which the worker reports to the coordinator once it is committed.
    pub(super) fn checkpoint(&self) {
        let _ = self.commands.send(Command::Checkpoint(self.generation));
    }
}

async fn obey(mut commands: UnboundedReceiver<Command>) {
    let mut installed: Option<(Rc<Local>, JoinSet<()>)> = None;
    while let Some(command) = commands.recv().await {
        let worker_of = |generation| {
            let local = installed.as_ref().map(|(local, _)| local);
            local.filter(|local| local.shared.window_store.generation() == generation)
        };
        match command {
            Command::Install(install) => installed = Some(install()),
            Command::Spawn(generation, start) => {
                start(Ingest::new(worker_of(generation).map_or_else(Weak::new, Rc::downgrade)));
            }
            Command::Checkpoint(generation) => {
                worker_of(generation).iter().for_each(|it| it.want_checkpoint())
            }
            Command::Uninstall => installed = None,
            Command::End => return,
        }
    }
}
