//! Sends a thread's small replies together. An fsync frees dozens at once.
//!
//! A reply waits only for the tasks that were ready to run before it. Whatever of it the socket
//! does not take then is written in the plain way, so order and errors are as they would be.

use std::cell::{Cell, RefCell, RefMut};
use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::ring::{MESSAGES_MAX, Message, Ring};

/// The longest reply that is queued. A longer one is not worth copying.
const REPLY_BYTES_MAX: usize = 1 << 10;

/// A connection's stream, and the bytes that it has been given but not sent.
pub(super) struct Outlet {
    stream: RefCell<TcpStream>,
    unsent: RefCell<Vec<u8>>,
    is_queued: Cell<bool>,
    writer: RefCell<Waker>,
}

impl Outlet {
    pub fn new(stream: TcpStream) -> Rc<Outlet> {
        Rc::new(Outlet {
            stream: RefCell::new(stream),
            unsent: RefCell::default(),
            is_queued: Cell::new(false),
            writer: RefCell::new(Waker::noop().clone()),
        })
    }

    /// Write to it only after [`poll_sent`](Self::poll_sent).
    pub fn stream(&self) -> Pin<RefMut<'_, TcpStream>> {
        Pin::new(self.stream.borrow_mut())
    }

    /// Is ready once the socket has taken all that was queued.
    pub fn poll_sent(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_queued.get() {
            self.writer.borrow_mut().clone_from(context.waker());
            return Poll::Pending;
        }
        let mut unsent = self.unsent.borrow_mut();
        while !unsent.is_empty() {
            match ready!(self.stream().as_mut().poll_write(context, &unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => drop(unsent.drain(..sent)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Outlet {
    /// TLS ends a connection with an alert that it does not flush.
    fn drop(&mut self) {
        let unsent = self.unsent.get_mut();
        if !unsent.is_empty() {
            let _ = self.stream.get_mut().try_write(unsent);
        }
    }
}

/// The outlets of one thread that have a reply to send. Each is in it once at most.
#[derive(Default)]
pub(super) struct Queue {
    outlets: RefCell<Vec<Rc<Outlet>>>,
    has_any: Notify,
}

impl Queue {
    /// `None` where the system has no way to send together. It needs a `LocalSet`.
    pub fn of_this_thread() -> Option<Rc<Queue>> {
        thread_local! {
            static QUEUE: Weak<Queue> = match Ring::new() {
                Ok(ring) => Rc::downgrade(&Queue::start(Some(ring))),
                Err(error) => {
                    tracing::debug!("no io_uring, so each reply is sent by itself: {error}");
                    Weak::new()
                }
            };
        }
        QUEUE.with(Weak::upgrade)
    }

    fn start(ring: Option<Ring>) -> Rc<Queue> {
        let queue = Rc::new(Queue::default());
        spawn_local(queue.clone().send_all(ring));
        queue
    }

    /// Says whether it took the bytes. The outlet must have sent all others.
    pub fn offer(&self, outlet: &Rc<Outlet>, bytes: &[u8]) -> bool {
        if bytes.len() > REPLY_BYTES_MAX {
            return false;
        }
        outlet.unsent.borrow_mut().extend_from_slice(bytes);
        outlet.is_queued.set(true);
        let mut outlets = self.outlets.borrow_mut();
        if outlets.is_empty() {
            self.has_any.notify_one();
        }
        outlets.push(outlet.clone());
        true
    }

    async fn send_all(self: Rc<Self>, mut ring: Option<Ring>) {
        loop {
            self.has_any.notified().await;
            let mut outlets = self.outlets.borrow_mut();
            for some in outlets.chunks(MESSAGES_MAX).filter(|some| some.len() > 1) {
                ring = ring.and_then(|ring| send(ring, some));
            }
            for outlet in outlets.drain(..) {
                outlet.is_queued.set(false);
                outlet.writer.borrow().wake_by_ref();
            }
        }
    }
}

/// Returns the ring, unless it has failed.
fn send(ring: Ring, outlets: &[Rc<Outlet>]) -> Option<Ring> {
    let held: Vec<_> = outlets.iter().map(|it| (it.stream.borrow(), it.unsent.borrow())).collect();
    let messages = held.iter();
    let mut messages: Vec<_> = messages
        .map(|(stream, bytes)| Message { socket: stream.as_fd(), bytes, sent: 0 })
        .collect();
    let outcome = ring.send(&mut messages);
    let sent: Vec<usize> = messages.iter().map(|message| message.sent).collect();
    drop(held);
    for (outlet, sent) in outlets.iter().zip(sent) {
        outlet.unsent.borrow_mut().drain(..sent);
    }
    outcome.inspect_err(|error| tracing::warn!("each reply is now sent by itself: {error}")).ok()
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::AsyncReadExt;
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::task::{JoinSet, LocalSet, yield_now};

    use super::*;

    const REPLIES: usize = 60;

    fn reply(connection: usize, number: usize) -> Vec<u8> {
        format!("{connection}:{number};").repeat(1 + (connection + 37 * number) % 140).into_bytes()
    }

    /// Its small buffers fill, so that some replies are taken in part or not at all.
    async fn pair(listener: &TcpListener) -> (Rc<Outlet>, TcpStream) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_send_buffer_size(1).unwrap();
        let stream = socket.connect(listener.local_addr().unwrap()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        (Outlet::new(stream), listener.accept().await.unwrap().0)
    }

    async fn write(queue: &Queue, outlet: &Rc<Outlet>, bytes: &[u8]) -> io::Result<()> {
        assert!(queue.offer(outlet, bytes));
        poll_fn(|context| outlet.poll_sent(context)).await
    }

    async fn each_client_gets_its_own_replies_in_order(ring: Option<Ring>) {
        let (queue, mut tasks) = (Queue::start(ring), JoinSet::new());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut pairs = Vec::new();
        for _ in 0..MESSAGES_MAX + 3 {
            pairs.push(pair(&listener).await);
        }
        for (connection, (outlet, mut client)) in pairs.into_iter().enumerate() {
            let queue = queue.clone();
            if connection == 7 {
                drop(client);
                tasks.spawn_local(async move {
                    while write(&queue, &outlet, b"lost").await.is_ok() {
                        yield_now().await;
                    }
                });
                continue;
            }
            tasks.spawn_local(async move {
                for number in 0..REPLIES {
                    write(&queue, &outlet, &reply(connection, number)).await.unwrap();
                }
            });
            tasks.spawn_local(async move {
                let mut found = Vec::new();
                client.read_to_end(&mut found).await.unwrap();
                let expected = (0..REPLIES).flat_map(|number| reply(connection, number));
                assert!(found.into_iter().eq(expected), "connection {connection}");
            });
        }
        tasks.join_all().await;
    }

    #[tokio::test]
    async fn a_last_word_that_is_never_flushed_is_still_sent() {
        let work = async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let (outlet, mut client) = pair(&listener).await;
            assert!(Queue::start(Ring::new().ok()).offer(&outlet, b"alert"));
            drop(outlet);
            let mut found = String::new();
            client.read_to_string(&mut found).await.unwrap();
            assert_eq!(found, "alert");
        };
        LocalSet::new().run_until(work).await;
    }

    #[tokio::test]
    async fn replies_come_whole_with_a_ring_and_without() {
        for ring in [None, Ring::new().ok()] {
            LocalSet::new().run_until(each_client_gets_its_own_replies_in_order(ring)).await;
        }
    }
}
