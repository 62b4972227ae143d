//! Accepts connections, and finds each a place: a worker, the API, or a quick 503.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bidtally_plan::Timeouts;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{oneshot, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use crate::ServerError;
use crate::api::Api;
use crate::budget::{Slot, Slots};
use crate::connection::{Connection, Unavailable};
use crate::ingest::CurrentIntake;
use crate::replies::Recorder;
use crate::server::{Phase, Running, Shared};
use crate::switch::{CurrentApi, Switch};
use crate::tls::Certificates;

const BACKLOG: u32 = 4096;
/// Connections that are being told 503. Any more wait in the kernel's backlog.
const TURNED_AWAY_MAX: usize = 64;
/// Short, so that silent clients do not keep others from hearing 503.
const TURNED_AWAY_WAIT_MAX: Duration = Duration::from_secs(2);
/// Before trying again when there is no slot or no file descriptor.
const PAUSE: Duration = Duration::from_millis(20);
const WARN_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Ingest,
    Api,
}

/// Dropping it closes the socket and ends the thread.
pub(crate) struct Listener {
    pub url: String,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Listener {
    pub fn start(role: Role, switch: &Arc<Switch>) -> Result<Listener, ServerError> {
        let shared = switch.shared();
        let settings = &shared.settings;
        let (name, address, files) = match role {
            Role::Ingest => ("ingest", settings.ingest_listen, &settings.ingest_tls),
            Role::Api => ("api", settings.api_listen, &settings.api_tls),
        };
        let certificates = files.clone().map(|files| Certificates::load(name, files)).transpose();
        let certificates =
            certificates.map_err(|cause| ServerError::Tls { key: format!("{name}_tls"), cause })?;
        let acceptor = Acceptor {
            role,
            name,
            switch: switch.clone(),
            phase: shared.phase.subscribe(),
            tls: certificates.as_ref().map(Certificates::acceptor),
            turned_away: Slots::new(1, TURNED_AWAY_MAX, usize::MAX, false),
            warned_at: None,
        };
        Listener::spawn(address, acceptor, certificates).map_err(|source| ServerError::Listen {
            role: name,
            address,
            source,
        })
    }

    fn spawn(
        address: SocketAddr,
        acceptor: Acceptor,
        certificates: Option<Certificates>,
    ) -> io::Result<Listener> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let socket = runtime.block_on(async { listen(address) })?;
        let scheme = if certificates.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", socket.local_addr()?);
        let (stop, stopped) = oneshot::channel::<()>();
        let thread = thread::Builder::new().name(acceptor.name.into()).spawn(move || {
            let tasks = LocalSet::new();
            tasks.spawn_local(acceptor.accept_all(socket));
            if let Some(certificates) = certificates {
                tasks.spawn_local(certificates.keep_fresh());
            }
            tasks.block_on(&runtime, stopped).ok();
        })?;
        Ok(Listener { url, thread: Some((stop, thread)) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restart must not wait for the last process's connections to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

struct Acceptor {
    role: Role,
    name: &'static str,
    switch: Arc<Switch>,
    phase: watch::Receiver<Phase>,
    tls: Option<TlsAcceptor>,
    turned_away: Arc<Slots>,
    warned_at: Option<Instant>,
}

impl Acceptor {
    async fn accept_all(mut self, listener: TcpListener) {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset};
        loop {
            // Leaving this runtime lets the thread that takes the socket wait on it.
            match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
                Ok(socket) => self.place(socket).await,
                Err(error) if matches!(error.kind(), ConnectionAborted | ConnectionReset) => {}
                Err(error) => {
                    self.warn(format_args!("cannot accept a connection: {error}"));
                    sleep(PAUSE).await;
                }
            }
        }
    }

    async fn place(&mut self, socket: std::net::TcpStream) {
        loop {
            let (phase, shared) = {
                let phase = self.phase.borrow();
                (phase.clone(), self.switch.shared())
            };
            let for_nodes = match (&phase, self.role) {
                (Phase::Draining(running), Role::Api) if running.cluster.is_some() => {
                    Some(running.clone())
                }
                _ => None,
            };
            let unavailable = match phase {
                Phase::Recovering => Unavailable::Recovering,
                Phase::Draining(_) | Phase::Closing => Unavailable::Stopping,
                Phase::Ready(running) => match self.slots(&running).take() {
                    Some(slot) => {
                        return self.serve(self.connection(socket, slot), shared, running);
                    }
                    None => {
                        let open = self.slots(&running).open();
                        self.warn(format_args!("full at {open} connections; turning more away"));
                        Unavailable::Full
                    }
                },
            };
            if let Some(slot) = self.turned_away.take() {
                let mut connection = self.connection(socket, slot);
                let header = connection.timeouts.header.min(TURNED_AWAY_WAIT_MAX);
                connection.timeouts = Timeouts { header, idle: header, ..connection.timeouts };
                if let Some(running) = for_nodes {
                    connection.outlasts_drain = true;
                    spawn_local(connection.serve(Api::new(shared, running, true)));
                } else {
                    connection.phase = None;
                    spawn_local(connection.serve(unavailable));
                }
                return;
            }
            sleep(PAUSE).await;
        }
    }

    fn slots<'a>(&self, running: &'a Running) -> &'a Arc<Slots> {
        match self.role {
            Role::Ingest => &running.budget.ingest,
            Role::Api => &running.budget.api,
        }
    }

    fn connection(&self, socket: std::net::TcpStream, slot: Slot) -> Connection {
        let (timeouts, phase) = (self.switch.shared().settings.timeouts, self.phase.clone());
        Connection {
            socket,
            slot,
            tls: self.tls.clone(),
            timeouts,
            recorder: Recorder { switch: self.switch.clone(), role: self.role },
            phase: Some(phase),
            outlasts_drain: false,
        }
    }

    fn serve(&self, connection: Connection, shared: Arc<Shared>, running: Arc<Running>) {
        match self.role {
            Role::Ingest => {
                let worker = &running.engine.workers()[connection.slot.worker()];
                worker.spawn(move |_| connection.serve(CurrentIntake));
            }
            Role::Api => {
                let api = Api::new(shared.clone(), running, false);
                spawn_local(connection.serve(CurrentApi::new(self.switch.clone(), shared, api)));
            }
        }
    }

    fn warn(&mut self, message: std::fmt::Arguments) {
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("{} listener: {message}", self.name);
        }
    }
}
