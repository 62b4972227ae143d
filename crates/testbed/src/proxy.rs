//! A TCP proxy on loopback that can go silent, as a cut network does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::Port;

const POLL_EVERY: Duration = Duration::from_millis(20);

/// Passes connections on to another port on loopback, until it is dropped.
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    target_port: AtomicU16,
    is_cut: AtomicBool,
    is_dropped: AtomicBool,
    inbound_bytes: AtomicU64,
}

impl Proxy {
    /// Listens on a free port. Nothing need listen on `target_port` yet.
    pub fn start(target_port: u16) -> Result<Self> {
        let (port, shared) = (Port::reserve()?, Arc::new(Shared::default()));
        let listener = TcpListener::bind(("127.0.0.1", port.number))?;
        let proxy = Self { port, shared: shared.clone() };
        proxy.set_target(target_port);
        thread::spawn(move || {
            let clients = listener.incoming().take_while(|_| !shared.is_dropped.load(SeqCst));
            for client in clients.flatten() {
                let shared = shared.clone();
                thread::spawn(move || shared.relay(&client));
            }
        });
        Ok(proxy)
    }

    /// Where it listens.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Sends new connections elsewhere, as a change of DNS does. Open ones stay where they are.
    pub fn set_target(&self, port: u16) {
        self.shared.target_port.store(port, SeqCst);
    }

    /// While it is cut, nothing passes and nobody is told. What was sent meanwhile arrives late.
    pub fn set_cut(&self, is_cut: bool) {
        self.shared.is_cut.store(is_cut, SeqCst);
    }

    /// All that it has passed from clients to the target.
    pub fn inbound_bytes(&self) -> u64 {
        self.shared.inbound_bytes.load(SeqCst)
    }
}

impl Shared {
    fn relay(&self, client: &TcpStream) {
        self.wait_while_cut();
        let target_port = self.target_port.load(SeqCst);
        let Ok(target) = TcpStream::connect(("127.0.0.1", target_port)) else { return };
        thread::scope(|scope| {
            scope.spawn(|| self.copy(client, &target, &self.inbound_bytes));
            self.copy(&target, client, &AtomicU64::default());
        });
    }

    fn copy(&self, mut from: &TcpStream, mut to: &TcpStream, copied_bytes: &AtomicU64) {
        to.set_nodelay(true).ok();
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            self.wait_while_cut();
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                break;
            }
            copied_bytes.fetch_add(length as u64, SeqCst);
        }
        to.shutdown(Shutdown::Both).ok();
    }

    fn wait_while_cut(&self) {
        while self.is_cut.load(SeqCst) && !self.is_dropped.load(SeqCst) {
            thread::sleep(POLL_EVERY);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, SeqCst);
        // Wakes the thread that accepts.
        TcpStream::connect(("127.0.0.1", self.port.number)).ok();
    }
}
