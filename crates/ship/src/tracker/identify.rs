//! Decides which file each position belongs to, and which files are new.
//!
//! 1. A position stays with its inode while that still starts with the bytes that were read.
//! 2. When it no longer does, or is gone, a copy of it takes the position on.
//! 3. A file that only repeats the start of another may be a copy in the making, so it waits.
//! 4. Any other file is new.
//!
//! Rotation goes on meanwhile, so the order of the steps matters. A copy is whole before its
//! original is truncated. Strangers are therefore compared with the originals first, and the
//! originals are checked second: a copy that the comparison missed shows as a truncation, and then
//! nothing is decided until the folders have been listed again.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;

use super::{Entry, Tracker};
use crate::lines::foreign_kind;
use crate::log::{Facts, FileId, Listing, Log, Nanos, Open, SECOND};
use crate::position::{Fingerprint, Position, State};

/// A large copy takes a while to sync, and only then is its original truncated.
const COPY_BYTES_PER_SECOND: u64 = 1 << 20;

/// A file that has no position.
struct Stranger {
    id: FileId,
    facts: Facts,
    whole: Fingerprint,
    must_wait: bool,
}

impl Tracker {
    /// The new files, each with what it held. `None` asks for a fresh listing first.
    pub(super) fn identify<L: Log>(
        &mut self,
        files: &mut Listing<L>,
        clock: &dyn Fn() -> Nanos,
    ) -> Option<Vec<(FileId, Fingerprint)>> {
        let mut followed = self.entries.values().filter_map(|entry| entry.file).collect();
        let mut has_lost = self.attach(files, &mut followed, clock);
        let mut strangers = self.strangers(files, &followed, clock());
        for key in self.entries.keys().copied().collect::<Vec<_>>() {
            let Some(id) = self.entries[&key].file else { continue };
            let Some(file) = files.open.get(&id) else { continue };
            let is_lost = self.check(key, id, file, clock);
            has_lost |= self.or_warn(id, file, is_lost).unwrap_or(false);
        }
        if has_lost {
            return None;
        }
        self.hand_over(files, &mut strangers);
        strangers.retain(|stranger| !stranger.must_wait);
        Some(strangers.into_iter().map(|stranger| (stranger.id, stranger.whole)).collect())
    }

    /// Finds the inodes of positions that have no open file. Says whether one is newly missing.
    fn attach<L: Log>(
        &mut self,
        files: &Listing<L>,
        followed: &mut BTreeSet<FileId>,
        clock: &dyn Fn() -> Nanos,
    ) -> bool {
        let mut has_lost = false;
        for entry in self.entries.values_mut().filter(|entry| entry.file.is_none()) {
            let Position { inode, ref read, state, .. } = entry.position;
            let same = files.open.range(FileId { inode, device: 0 }..=FileId { inode, device: !0 });
            let same = same.filter(|(id, file)| {
                !matches!(state, State::Truncated(_))
                    && !followed.contains(id)
                    && entry.position.is_of(**id, file)
            });
            // Devices may share an inode's number. If none agrees, `check` finds it truncated.
            let best = same.max_by_key(|(_, file)| read.starts(&file.log).unwrap_or(false));
            if let Some((&id, _)) = best {
                (entry.file, entry.checked, entry.lost_at) = (Some(id), None, None);
                followed.insert(id);
            } else if entry.lost_at.is_none() {
                (entry.lost_at, has_lost) = (Some(clock()), true);
            }
        }
        has_lost
    }

    fn strangers<L: Log>(
        &mut self,
        files: &Listing<L>,
        followed: &BTreeSet<FileId>,
        now: Nanos,
    ) -> Vec<Stranger> {
        let mut strangers = Vec::new();
        for (&id, file) in files.open.iter().filter(|(id, _)| !followed.contains(id)) {
            let looked = self.look_at(id, file);
            let Some((facts, whole)) = self.or_warn(id, file, looked).flatten() else { continue };
            let sync_wait = ((facts.len / COPY_BYTES_PER_SECOND) as Nanos).saturating_mul(SECOND);
            let is_recent = now - facts.changed < self.waits.copy.saturating_add(sync_wait);
            let is_original = |(other_id, other): (&FileId, &Open<L>)| {
                let len = other.log.facts().map_or(0, |facts| facts.len);
                // Of two equal strangers, one must go first.
                let is_ahead = len > facts.len
                    || followed.contains(other_id)
                    || (other.name.len(), *other_id) < (file.name.len(), id);
                *other_id != id
                    && is_ahead
                    && !is_rotation_of(&other.name, &file.name)
                    && whole.starts(&other.log).unwrap_or(false)
            };
            let must_wait = is_recent && files.open.iter().any(is_original);
            strangers.push(Stranger { id, facts, whole, must_wait });
        }
        strangers
    }

    /// `None` if the file has nothing to send.
    fn look_at<L: Log>(
        &mut self,
        id: FileId,
        file: &Open<L>,
    ) -> io::Result<Option<(Facts, Fingerprint)>> {
        let facts = file.log.facts()?;
        if self.finished.get(&id) == Some(&facts) {
            return Ok(None);
        }
        let foreign = foreign_kind(&file.log)?;
        if let Some(kind) = foreign.filter(|_| self.warned.insert(id)) {
            tracing::warn!("skipping {}, which is {kind}", file.name);
        }
        if foreign.is_some() || facts.len == 0 {
            self.finished.insert(id, facts);
            return Ok(None);
        }
        Ok(Fingerprint::of(&file.log, facts.len)?.map(|whole| (facts, whole)))
    }

    /// Holds a position against its file. Says whether that is newly truncated or deleted.
    fn check<L: Log>(
        &mut self,
        key: u64,
        id: FileId,
        file: &Open<L>,
        clock: &dyn Fn() -> Nanos,
    ) -> io::Result<bool> {
        let facts = file.log.facts()?;
        let Some(Entry { position, checked, lost_at, file: attached }) = self.entries.get_mut(&key)
        else {
            return Ok(false);
        };
        if *checked == Some(facts) && position.name == file.name {
            return Ok(false);
        }
        if !position.read.starts(&file.log)? {
            tracing::info!("{} was truncated after {} bytes", file.name, position.read.len);
            // A file server's clock may be ahead of ours.
            let now = clock().max(facts.changed);
            (position.state, *lost_at, *attached) = (State::Truncated(now), Some(now), None);
            self.moved.insert(key);
        } else if position.state == State::Spent && facts.len > position.read.len {
            // A copy does not grow, so this was a new file that began like the truncated one.
            self.forget(key);
        } else {
            *checked = Some(facts);
            // Only now, since the copy of a truncated file is named after its earlier name.
            if position.name != file.name {
                position.name.clone_from(&file.name);
                self.moved.insert(key);
            }
            let is_newly_deleted = facts.is_deleted && lost_at.is_none();
            if is_newly_deleted {
                *lost_at = Some(clock().max(facts.changed));
            }
            return Ok(is_newly_deleted);
        }
        self.finished.remove(&id);
        Ok(true)
    }

    /// Gives the positions of lost files to their copies, which are then strangers no more.
    fn hand_over<L: Log>(&mut self, files: &mut Listing<L>, strangers: &mut Vec<Stranger>) {
        let mut lost: Vec<_> =
            self.entries.iter_mut().filter(|(_, entry)| entry.lost_at.is_some()).collect();
        lost.sort_by_key(|(_, entry)| Reverse(entry.position.read.len));
        // A copy that holds all that was read is better evidence, so those are given out first.
        for find in [full_copy::<L>, short_copy::<L>] {
            for (key, entry) in &mut lost {
                let Some(index) = find(entry, strangers, files) else { continue };
                let Stranger { id, whole, .. } = strangers.swap_remove(index);
                let (file, position) = (&files.open[&id], &mut entry.position);
                tracing::info!("{} is a copy of {}, and takes its place", file.name, position.name);
                (position.name, position.inode, position.born) =
                    (file.name.clone(), id.inode, file.born);
                if whole.len < position.read.len {
                    (position.read, position.state) = (whole, State::Spent);
                } else if let State::Truncated(_) = position.state {
                    let last = file.log.read(position.read.len.saturating_sub(1), 1);
                    let is_mid_line = last.is_ok_and(|last| !matches!(last[..], [b'\n' | 0]));
                    position.state = if is_mid_line { State::Skipping } else { State::Reading };
                }
                if let Some(deleted) = entry.file.replace(id) {
                    files.open.remove(&deleted);
                }
                (entry.checked, entry.lost_at) = (None, None);
                self.moved.insert(**key);
            }
        }
    }
}

/// The oldest stranger that starts with all that was read.
fn full_copy<L: Log>(entry: &Entry, strangers: &[Stranger], files: &Listing<L>) -> Option<usize> {
    let Position { read, state, .. } = &entry.position;
    // Files are deleted all the time, and many share a first line.
    if !matches!(state, State::Truncated(_)) && !read.has_lines(2) {
        return None;
    }
    let copies = suspects(entry, strangers, files).filter(|(_, stranger)| {
        read.may_start(&stranger.whole)
            && read.starts(&files.open[&stranger.id].log).unwrap_or(false)
    });
    copies.min_by_key(|(_, stranger)| stranger.facts.modified).map(|(index, _)| index)
}

/// The longest stranger that is the start of what was read: more was written, and read, between
/// the copy and the truncation.
fn short_copy<L: Log>(entry: &Entry, strangers: &[Stranger], files: &Listing<L>) -> Option<usize> {
    let Position { name, read, state: State::Truncated(_), .. } = &entry.position else {
        return None;
    };
    let copies = suspects(entry, strangers, files).filter(|(_, Stranger { id, whole, .. })| {
        // A first line alone proves little, unless the name agrees.
        let lines_min = if is_rotation_of(&files.open[id].name, name) { 1 } else { 2 };
        whole.len < read.len && whole.has_lines(lines_min) && whole.may_start(read)
    });
    copies.max_by_key(|(_, stranger)| stranger.whole.len).map(|(index, _)| index)
}

/// A copy has another inode than its original, and was written before that was lost.
fn suspects<'a, L>(
    entry: &'a Entry,
    strangers: &'a [Stranger],
    files: &'a Listing<L>,
) -> impl Iterator<Item = (usize, &'a Stranger)> {
    strangers.iter().enumerate().filter(|(_, stranger)| {
        stranger.id.inode != entry.position.inode
            && entry.lost_at.is_some_and(|lost_at| stranger.facts.modified <= lost_at)
            && !is_rotation_of(&entry.position.name, &files.open[&stranger.id].name)
    })
}

/// As `app.log.1` is of `app.log`. No rotation copies the first to the second.
fn is_rotation_of(name: &str, live_name: &str) -> bool {
    name.strip_prefix(live_name).is_some_and(|rest| rest.starts_with(['.', '-', '_']))
}
