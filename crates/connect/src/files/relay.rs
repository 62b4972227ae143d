//! Lets a second thread compress, hash and store a large file while the first spells its rows.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, Scope, ScopedJoinHandle};

/// A smaller file is not worth a thread.
const ALONE_BYTES_MAX: usize = 1 << 20;
const PIECE_BYTES: usize = 256 << 10;
const PIECES_MAX: usize = 8;

type Out<'a> = &'a mut (dyn Write + Send);

/// Calls `fill` with a writer whose bytes all reach `out`, in order, before this returns.
pub(super) fn relayed<T>(
    out: Out,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    thread::scope(|scope| {
        let mut relay = Relay { scope, out: Some(out), helper: None, piece: Vec::new(), len: 0 };
        let filled = fill(&mut relay).and_then(|filled| relay.pass_on().map(|()| filled));
        // If the helper failed, that is why `fill` did.
        relay.helper.map_or(Ok(()), Helper::finish).and(filled)
    })
}

struct Relay<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    /// Until the helper takes it.
    out: Option<Out<'scope>>,
    helper: Option<Helper<'scope>>,
    piece: Vec<u8>,
    len: usize,
}

struct Helper<'scope> {
    full: SyncSender<Vec<u8>>,
    spent: Receiver<Vec<u8>>,
    thread: ScopedJoinHandle<'scope, io::Result<()>>,
}

impl<'scope> Helper<'scope> {
    fn start(scope: &'scope Scope<'scope, '_>, out: Out<'scope>) -> io::Result<Self> {
        let (full, pieces) = mpsc::sync_channel::<Vec<u8>>(PIECES_MAX);
        let (give_back, spent) = mpsc::channel();
        let work = move || {
            pieces.into_iter().try_for_each(|mut piece| {
                out.write_all(&piece)?;
                piece.clear();
                let _ = give_back.send(piece);
                Ok(())
            })
        };
        let thread = thread::Builder::new().name("sink-write".into()).spawn_scoped(scope, work)?;
        Ok(Self { full, spent, thread })
    }

    fn finish(self) -> io::Result<()> {
        drop(self.full);
        self.thread.join().unwrap_or_else(|bug| std::panic::resume_unwind(bug))
    }
}

impl Relay<'_, '_> {
    fn pass_on(&mut self) -> io::Result<()> {
        let Some(helper) = &self.helper else { return Ok(()) };
        let piece = std::mem::replace(&mut self.piece, helper.spent.try_recv().unwrap_or_default());
        helper.full.send(piece).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Relay<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.len = self.len.saturating_add(bytes.len());
        if let Some(out) = self.out.take_if(|_| self.len > ALONE_BYTES_MAX) {
            self.helper = Some(Helper::start(self.scope, out)?);
        }
        if let Some(out) = &mut self.out {
            return out.write_all(bytes).map(|()| bytes.len());
        }
        self.piece.extend_from_slice(bytes);
        if self.piece.len() >= PIECE_BYTES {
            self.pass_on()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(bytes: &[u8], out: Out) -> io::Result<()> {
        relayed(out, |relay| bytes.chunks(7_001).try_for_each(|some| relay.write_all(some)))
    }

    #[test]
    fn every_byte_arrives_in_order_or_the_cause_comes_back() {
        let bytes: Vec<u8> = (0..2_000_000_u32).flat_map(u32::to_le_bytes).collect();
        for len in [0, 10, ALONE_BYTES_MAX, ALONE_BYTES_MAX + 1, bytes.len()] {
            let mut out = Vec::new();
            send(&bytes[..len], &mut out).unwrap();
            assert!(out == bytes[..len], "{len}");
        }
        for room in [10, 2 * ALONE_BYTES_MAX, bytes.len() - 1] {
            let error = send(&bytes, &mut &mut vec![0; room][..]).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::WriteZero, "{room}");
        }
    }
}
