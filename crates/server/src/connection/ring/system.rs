//! A system that has no ring.

use std::io;

use super::Message;

pub enum Ring {}

impl Ring {
    pub fn new() -> io::Result<Ring> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn send(self, _: &mut [Message]) -> io::Result<Ring> {
        match self {}
    }
}
