//! Sends to many sockets in one system call, where the system can.

#[cfg_attr(
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")),
    path = "ring/uring.rs"
)]
mod system;

use std::os::fd::BorrowedFd;

pub(super) use system::Ring;

/// Messages in one call.
pub(super) const MESSAGES_MAX: usize = 256;

#[allow(dead_code, reason = "a system that has no ring reads none")]
pub struct Message<'a> {
    pub socket: BorrowedFd<'a>,
    pub bytes: &'a [u8],
    /// How many the socket took. It stays zero after an error, which a plain write then meets too.
    pub sent: usize,
}
