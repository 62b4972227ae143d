//! Turns files and the server's positions into batches. It is handed the files and the clock.
//!
//! A tracker assumes that its batches are stored, in order. After any doubt it is thrown away, and
//! another starts from the server's positions.

mod identify;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{io, mem};

use anyhow::Context;

use crate::lines::{self, Rules, Step};
use crate::log::{Facts, FileId, Listing, Log, Nanos, Open, SECOND};
use crate::position::{Fingerprint, Position, State};

/// With as many that are gone, it stays under the positions that a server keeps for one shipper.
pub const FILES_MAX: usize = 4096;
const MOVES_PER_BATCH_MAX: usize = 1024;
const PIECES_PER_ROUND_MAX: usize = 32;
const BYTES_PER_ROUND_MAX: u64 = 2 << 20;
/// An open file keeps its disk space, so a deleted one is soon let go.
const DELETED_WAIT: Nanos = 30 * SECOND;

/// Lines of one file, and the positions that change with them.
#[derive(Debug, Default)]
pub struct Batch {
    pub file: String,
    /// An empty position is forgotten.
    pub moves: Vec<(String, String)>,
    pub text: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Waits {
    /// For a file that repeats the start of another to prove a copy, or not.
    pub copy: Nanos,
    /// For a file that is gone to come back.
    pub forget: Nanos,
}

pub struct Tracker {
    rules: Rules,
    waits: Waits,
    entries: BTreeMap<u64, Entry>,
    next_key: u64,
    /// The keys of entries that the server has yet to hear about.
    moved: BTreeSet<u64>,
    /// Files with nothing more to send while they have these facts.
    finished: BTreeMap<FileId, Facts>,
    /// Files whose trouble has been logged.
    warned: BTreeSet<FileId>,
    /// The next round starts after this file, so that a backlog starves no other.
    last_read: FileId,
}

#[derive(Default)]
struct Entry {
    position: Position,
    file: Option<FileId>,
    /// The file's facts when it last agreed with the position.
    checked: Option<Facts>,
    /// When the file was found deleted, truncated or missing.
    lost_at: Option<Nanos>,
}

/// Where the reading of a file goes on.
enum Start {
    Entry(u64),
    /// At the top of a file that began like this when it was judged new.
    New(Fingerprint),
}

impl Tracker {
    pub fn new(stored: Vec<(String, String)>, rules: Rules, waits: Waits) -> anyhow::Result<Self> {
        let mut entries = BTreeMap::new();
        for (key, text) in stored {
            let parsed = key.parse::<u32>().ok().zip(serde_json::from_str::<Position>(&text).ok());
            let (key, position) = parsed.context(
                "the server has positions under this shipper's name that another program wrote",
            )?;
            let lost_at = if let State::Truncated(at) = position.state { Some(at) } else { None };
            entries.insert(key.into(), Entry { position, lost_at, ..Entry::default() });
        }
        Ok(Self {
            rules,
            waits,
            next_key: entries.keys().next_back().map_or(0, |last| last + 1),
            entries,
            moved: BTreeSet::new(),
            finished: BTreeMap::new(),
            warned: BTreeSet::new(),
            last_read: FileId::default(),
        })
    }

    pub fn positions(&self) -> impl Iterator<Item = &Position> {
        self.entries.values().map(|entry| &entry.position)
    }

    /// What there is to send. Each call needs a fresh listing, and closes the files it is done with.
    pub fn round<L: Log>(
        &mut self,
        files: &mut Listing<L>,
        clock: &dyn Fn() -> Nanos,
    ) -> Vec<Batch> {
        let mut starts = BTreeMap::new();
        if let Some(new) = self.identify(files, clock) {
            self.let_go(files, clock());
            starts.extend(new.into_iter().map(|(id, start)| (id, Start::New(start))));
        }
        let followed = self.entries.iter().filter_map(|(&key, entry)| Some((entry.file?, key)));
        starts.extend(followed.map(|(id, key)| (id, Start::Entry(key))));

        let moves: Vec<_> =
            mem::take(&mut self.moved).iter().map(|&key| self.move_of(key)).collect();
        let to_batch = |moves: &[_]| Batch { moves: moves.to_vec(), ..Batch::default() };
        let mut batches: Vec<_> = moves.chunks(MOVES_PER_BATCH_MAX).map(to_batch).collect();

        let mut queue: VecDeque<_> = starts.into_iter().collect();
        let had_turn = queue.partition_point(|(id, _)| *id <= self.last_read);
        queue.rotate_left(had_turn);
        let mut bytes = 0;
        while bytes < BYTES_PER_ROUND_MAX && batches.len() < PIECES_PER_ROUND_MAX {
            let Some((id, start)) = queue.pop_front() else { break };
            let Some(file) = files.open.get(&id) else { continue };
            let piece = self.read(id, file, &start, clock());
            if let Some((key, text, len)) = self.or_warn(id, file, piece).flatten() {
                batches.push(Batch {
                    file: file.name.clone(),
                    moves: vec![self.move_of(key)],
                    text,
                });
                queue.push_back((id, Start::Entry(key)));
                (self.last_read, bytes) = (id, bytes + len);
            }
        }
        batches
    }

    /// Moves a position on. Gives its key, the text to send, and the bytes that it moved by.
    fn read<L: Log>(
        &mut self,
        id: FileId,
        file: &Open<L>,
        start: &Start,
        now: Nanos,
    ) -> io::Result<Option<(u64, Vec<u8>, u64)>> {
        let facts = file.log.facts()?;
        if self.finished.get(&id) == Some(&facts) {
            return Ok(None);
        }
        let (key, known, offset, state) = match start {
            Start::New(known) => (self.next_key, known, 0, State::Reading),
            Start::Entry(key) => {
                let Position { read, state, .. } = &self.entries[key].position;
                (*key, read, read.len, *state)
            }
        };
        let is_quiet = now.saturating_sub(facts.changed) >= self.waits.copy;
        let step = match state {
            State::Spent => Step::End,
            _ => lines::next(&file.log, (offset, state), known, self.rules, is_quiet)?,
        };
        let piece = match step {
            Step::Piece(piece) => piece,
            Step::Later => return Ok(None),
            Step::End => {
                self.finished.insert(id, facts);
                return Ok(None);
            }
        };
        if (state, piece.state) == (State::Reading, State::Skipping) {
            let (name, most) = (&file.name, self.rules.line_bytes_max);
            tracing::warn!(
                "{name}: skipping the line at byte {offset}, which is over {most} bytes"
            );
        }
        let len = piece.read.len - offset;
        self.next_key = self.next_key.max(key + 1);
        let entry = self.entries.entry(key).or_default();
        let (name, inode, born) = (file.name.clone(), id.inode, file.born);
        entry.position = Position { name, inode, born, read: piece.read, state: piece.state };
        (entry.file, entry.checked) = (Some(id), None);
        Ok(Some((key, piece.text, len)))
    }

    /// Closes quiet files that no glob matches, and forgets the positions of those long gone.
    fn let_go<L: Log>(&mut self, files: &mut Listing<L>, now: Nanos) {
        files.open.retain(|id, file| {
            let Some(facts) = self.finished.get(id).filter(|_| !file.is_matched) else {
                return true;
            };
            let wait = if facts.is_deleted { DELETED_WAIT } else { Nanos::MAX };
            let stays = now.saturating_sub(facts.changed) < wait.min(self.waits.forget)
                || file.log.facts().is_ok_and(|fresh| fresh != *facts);
            if !stays {
                let entry = self.entries.values().find(|entry| entry.file == Some(*id));
                let sent = entry.map_or(0, |entry| entry.position.read.len);
                if sent < facts.len {
                    let (name, left) = (&file.name, facts.len - sent);
                    tracing::warn!("{name}: closing it with {left} bytes unsent, from byte {sent}");
                }
            }
            stays
        });
        self.finished.retain(|id, _| files.open.contains_key(id));
        self.warned.retain(|id| files.open.contains_key(id));

        let mut lost = Vec::new();
        for (&key, entry) in &mut self.entries {
            entry.file = entry.file.filter(|id| files.open.contains_key(id));
            if entry.file.is_none() {
                let may_be_there = files.is_partial || files.shut.contains(&entry.position.inode);
                lost.push((may_be_there, *entry.lost_at.get_or_insert(now), key));
            }
        }
        lost.sort_unstable();
        let excess = lost.len().saturating_sub(FILES_MAX);
        for (index, (may_be_there, lost_at, key)) in lost.into_iter().enumerate() {
            if index < excess || (!may_be_there && now.saturating_sub(lost_at) >= self.waits.forget)
            {
                self.forget(key);
            }
        }
    }

    fn forget(&mut self, key: u64) {
        if let Some(entry) = self.entries.remove(&key) {
            tracing::info!("forgetting a file that was named {}", entry.position.name);
            self.moved.insert(key);
        }
    }

    fn move_of(&self, key: u64) -> (String, String) {
        let text =
            |entry: &Entry| serde_json::to_string(&entry.position).expect("it is plain data");
        (key.to_string(), self.entries.get(&key).map(text).unwrap_or_default())
    }

    fn or_warn<L, T>(&mut self, id: FileId, file: &Open<L>, outcome: io::Result<T>) -> Option<T> {
        if let Err(error) = &outcome
            && self.warned.insert(id)
        {
            tracing::warn!("cannot read {}: {error}; it will be tried again", file.name);
        }
        outcome.ok()
    }
}
