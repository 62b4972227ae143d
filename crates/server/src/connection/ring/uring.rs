//! The ring, through Linux's io_uring.
//!
//! No send waits for its socket, and none outlives the call, so the ring never holds a buffer.
#![allow(unsafe_code, reason = "the kernel is lent buffers, tested against plain writes")]

use std::io;
use std::os::fd::AsRawFd;

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};

use super::{MESSAGES_MAX, Message};

pub struct Ring(IoUring);

impl Ring {
    /// Fails before Linux 6.1, and where a sandbox or the administrator forbids io_uring.
    pub fn new() -> io::Result<Ring> {
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().build(MESSAGES_MAX as u32).map(Ring)
    }

    /// Offers the first [`MESSAGES_MAX`] to their sockets. Returns the ring, unless it has failed.
    pub fn send(mut self, messages: &mut [Message]) -> io::Result<Ring> {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let mut queue = self.0.submission();
        for (index, Message { socket, bytes, .. }) in messages.iter().enumerate() {
            let len = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
            let send = opcode::Send::new(Fd(socket.as_raw_fd()), bytes.as_ptr(), len).flags(flags);
            // SAFETY: the socket and the bytes are borrowed for this call. It returns only when
            // each send has ended, or has not been handed over and is dropped with the ring.
            if unsafe { queue.push(&send.build().user_data(index as u64)) }.is_err() {
                break;
            }
        }
        let mut open = queue.len();
        drop(queue);
        while open > 0 {
            let outcome = self.0.submit_and_wait(open);
            for ended in self.0.completion() {
                messages[ended.user_data() as usize].sent = ended.result().max(0) as usize;
                open -= 1;
            }
            match outcome {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if self.0.submission().len() == open => return Err(error),
                _ => {}
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// An empty one, one that is full, and one whose reader has gone.
    fn sockets() -> [(UnixStream, UnixStream); 3] {
        let sockets = [(); 3].map(|()| UnixStream::pair().unwrap());
        sockets.iter().for_each(|(writer, _)| writer.set_nonblocking(true).unwrap());
        while (&sockets[1].0).write(&[0; 4096]).is_ok() {}
        sockets[2].1.shutdown(std::net::Shutdown::Both).unwrap();
        sockets
    }

    #[test]
    #[ignore = "needs io_uring"]
    fn it_sends_what_plain_writes_do_and_waits_for_no_socket() {
        let mut ring = Ring::new().expect("the kernel must allow io_uring");
        for bytes in [vec![7; 100], vec![8; 4 << 20]] {
            let plain = sockets().map(|(mut writer, _reader)| writer.write(&bytes).unwrap_or(0));
            let sockets = sockets();
            let mut messages = sockets.each_ref().map(|(writer, _)| Message {
                socket: writer.as_fd(),
                bytes: &bytes,
                sent: 0,
            });
            ring = ring.send(&mut messages).unwrap();
            assert_eq!(messages.map(|message| message.sent), plain);
            let mut found = vec![0; plain[0]];
            (&sockets[0].1).read_exact(&mut found).unwrap();
            assert!(!found.is_empty() && bytes.starts_with(&found));
        }
    }
}
