//! A sender's side of the merger: posts what has been committed, and lets go of what was sent.

use bidtally_store::hold;

use super::Merger;
use super::compact::FAN_IN_MAX;
use crate::Error;
use crate::catalog::{Catalog, Edit, Letter, Queue, Sequences, Urgency};
use crate::keys::KeyPage;

/// Bounds what a failure makes a courier send again. One window or file may go past it.
const LETTER_BYTES_MAX: u64 = 32 << 20;
const LETTER_PIECES_MAX: usize = 4096;

impl Merger {
    /// Fixes the next letter, unless one is out or there is nothing to send. Says whether all that
    /// has been committed is now in the letter or sent.
    pub fn post(&self, epoch: u64) -> Result<bool, Error> {
        // A merge that is under way would put the pieces back.
        let _turn = hold(&self.compaction_turn);
        let mut state = self.state();
        if state.catalog.letter().is_some() {
            return Ok(is_posted(&state.catalog));
        }
        let mut outcome = Ok(());
        // Only sending can free a full disk, and a short letter fits the catalog's spare room.
        for pieces_max in [LETTER_PIECES_MAX, 32] {
            let Some(letter) = compose(&state.catalog, pieces_max) else { return Ok(true) };
            let edits = vec![Edit::Post { epoch, letter }];
            outcome = self.write(&mut state, edits, None, Urgency::FreesSpace);
            if !matches!(outcome, Err(Error::Disk { .. })) {
                break;
            }
        }
        outcome.map(|()| is_posted(&state.catalog))
    }

    /// Notes that Kafka has the letter, and removes its files.
    pub fn end_letter(&self, confirmed: Sequences) -> Result<(), Error> {
        self.write(&mut self.state(), vec![Edit::Sent { confirmed }], None, Urgency::FreesSpace)
    }

    /// Makes a drained edge's idempotency keys durable here.
    pub fn inherit_keys(&self, page: KeyPage) -> Result<(), Error> {
        self.keys.inherit(page, self.running_ms())?;
        self.write(&mut self.state(), Vec::new(), None, Urgency::Usual)
    }

    /// The clock by which idempotency keys expire.
    pub fn running_ms(&self) -> u64 {
        self.state().clock.running_ms
    }

    /// What a sender has committed and not sent.
    pub fn unsent_bytes(&self) -> u64 {
        self.inspect(|catalog| {
            let events = catalog.outboxes.get(&Queue::Forward).into_iter().flat_map(|o| &o.files);
            catalog.pieces().map(|piece| piece.len).chain(events.map(|file| file.len)).sum()
        })
    }
}

fn is_posted(catalog: &Catalog) -> bool {
    let posted = catalog.letter().map_or(catalog.first_unsent_row(), |letter| letter.events_end);
    let events = catalog.outboxes.get(&Queue::Forward);
    catalog.windows().next().is_none() && events.is_none_or(|rows| rows.file_from(posted).is_none())
}

fn compose(catalog: &Catalog, pieces_max: usize) -> Option<Letter> {
    let first_row = catalog.first_unsent_row();
    let mut letter = Letter { windows: Vec::new(), events_end: first_row };
    let mut bytes = 0;
    for file in catalog.outboxes.get(&Queue::Forward).into_iter().flat_map(|rows| &rows.files) {
        if bytes >= LETTER_BYTES_MAX {
            break;
        }
        (letter.events_end, bytes) = (file.end(), bytes + file.len);
    }
    let (mut bytes, mut room) = (0, pieces_max);
    for (id, window) in catalog.windows() {
        if bytes >= LETTER_BYTES_MAX || room == 0 {
            break;
        }
        let pieces = window.pieces[..window.pieces.len().min(FAN_IN_MAX).min(room)].to_vec();
        bytes += pieces.iter().map(|piece| piece.len).sum::<u64>();
        room -= pieces.len().max(1);
        letter.windows.push((id, pieces));
    }
    (letter.events_end > first_row || !letter.windows.is_empty()).then_some(letter)
}
