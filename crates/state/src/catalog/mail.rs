//! The catalog's part of a sender: the letter that it is sending, and its sequence numbers.
//!
//! A sender keeps its counts as windows, and its ad events in an outbox. Posting moves some of them
//! into a letter, which is durable before any of it is sent. A letter always splits into the same
//! messages under the same numbers, so after a crash it is sent again and receivers drop repeats.

use serde::{Deserialize, Serialize};

use super::{Catalog, Cursor, Piece, Queue, WindowId};

/// The one reader of [`Queue::Forward`].
pub const COURIER: u64 = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mail {
    /// Each start that posts a letter picks a new one, and numbers its messages from 0. So a data
    /// folder that was copied or put back never reuses a number for other rows.
    pub epoch: u64,
    /// Kafka has every message of the epoch before these.
    pub confirmed: Sequences,
    pub letter: Option<Letter>,
}

/// The next number for each partition. One that is not listed is at 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequences {
    pub totals: Vec<u64>,
    pub ledger: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Letter {
    /// These pieces have left their windows.
    pub windows: Vec<(WindowId, Vec<Piece>)>,
    /// It has the rows of [`Queue::Forward`] from the courier's cursor up to this one.
    pub events_end: u64,
}

impl Letter {
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.windows.iter().flat_map(|(_, pieces)| pieces)
    }
}

impl Catalog {
    /// Makes it a sender's, unless it is.
    pub fn start_sending(&mut self) {
        self.mail.get_or_insert_default();
        self.outboxes.entry(Queue::Forward).or_default().adopt(&[COURIER]);
    }

    pub fn letter(&self) -> Option<&Letter> {
        self.mail.as_ref()?.letter.as_ref()
    }

    /// The first row of [`Queue::Forward`] that has not been sent.
    pub fn first_unsent_row(&self) -> u64 {
        let cursor = self.outboxes.get(&Queue::Forward).and_then(|rows| rows.cursors.get(&COURIER));
        cursor.map_or(0, |cursor| cursor.next)
    }

    pub(super) fn post(&mut self, epoch: u64, letter: &Letter) {
        for (id, pieces) in &letter.windows {
            let Some(rollup) = self.rollups.get_mut(&id.rollup) else { continue };
            let Some(window) = rollup.windows.get_mut(&id.start) else { continue };
            window.pieces.retain(|piece| !pieces.contains(piece));
            if !pieces.is_empty() {
                rollup.posted_through = rollup.posted_through.max(Some(window.end));
            }
            if window.pieces.is_empty() {
                rollup.windows.remove(&id.start);
            }
        }
        let mail = self.mail.get_or_insert_default();
        if mail.epoch != epoch {
            *mail = Mail { epoch, ..Mail::default() };
        }
        mail.letter = Some(letter.clone());
    }

    /// Lets go of the letter. With no numbers, it is given up.
    pub fn end_letter(&mut self, confirmed: Option<&Sequences>) {
        let Some(mail) = &mut self.mail else { return };
        let Some(letter) = mail.letter.take() else { return };
        if let Some(confirmed) = confirmed {
            mail.confirmed = confirmed.clone();
        }
        let cursor = Cursor { next: letter.events_end, batch: None };
        self.outboxes.entry(Queue::Forward).or_default().cursors.insert(COURIER, cursor);
    }
}
