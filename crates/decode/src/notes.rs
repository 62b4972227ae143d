//! What was passed over without rejecting a record, so that no loss goes unseen.

use std::fmt;

/// What a [`Note`] tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// Values of a field that did not fit it, and became NULL.
    BadValue,
    /// Elements of an array that were dropped for a bad value of a field.
    SkippedElement,
    /// Records with a key that a lookup lacks.
    LookupMiss,
    /// Records that asked a lookup for NULL.
    LookupNull,
    /// Records with a user agent whose browser a lookup does not know.
    UnknownAgent,
    /// Rows of totals that were left out.
    TotalsRow,
    /// Rows that were counted although they are labelled as totals, since their sums disagree.
    DoubtfulTotal,
    /// Last rows that were counted although they hold the sums of the others, for want of a label.
    UnlabelledTotal,
    /// Lines of notes below a report's table, which were left out.
    Footer,
    /// Events that one rollup skipped, because they came after its `keep`.
    LateEvent,
}

/// How often one thing happened, in records that were not rejected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// What happened.
    pub topic: Topic,
    /// The field, the lookup or the rollup, if the topic has one.
    pub name: String,
    /// How often.
    pub count: u64,
    /// The line of the first record that it happened in.
    pub line: u64,
    /// The first reason, key or label, on one line and safe to print.
    pub example: String,
}

impl Topic {
    /// Whether it counts records that a lookup had no answer for.
    pub fn is_of_lookup(self) -> bool {
        matches!(self, Self::LookupMiss | Self::LookupNull | Self::UnknownAgent)
    }
}

impl Note {
    /// Adds this note to those of earlier records.
    pub fn add_to(&self, notes: &mut Vec<Note>) {
        match notes.iter_mut().find(|it| (it.topic, &it.name) == (self.topic, &self.name)) {
            Some(same) => same.count += self.count,
            None => notes.push(self.clone()),
        }
    }
}

/// A sentence that says what happened, with the first case as an example.
impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, count, example, .. } = self;
        let [s, was, has] = if *count == 1 { ["", "was", "has"] } else { ["s", "were", "have"] };
        match self.topic {
            Topic::BadValue => write!(out, "{count} bad value{s} of {name} became NULL: {example}"),
            Topic::SkippedElement => {
                write!(out, "{count} element{s} {was} skipped for a bad {name}: {example}")
            }
            Topic::LookupMiss => write!(
                out,
                "{count} record{s} missed the lookup {name}, and got NULL: it has no \"{example}\""
            ),
            Topic::UnknownAgent => write!(
                out,
                "{count} record{s} missed the lookup {name}, and got Other: no rule for \"{example}\""
            ),
            Topic::LookupNull => {
                write!(out, "{count} record{s} had no key for the lookup {name}, and got NULL")
            }
            Topic::TotalsRow => {
                write!(out, "{count} row{s} of totals {was} left out: \"{example}\"")
            }
            Topic::Footer => {
                write!(out, "{count} line{s} below the table {was} left out: \"{example}\"")
            }
            Topic::LateEvent => {
                write!(out, "{count} event{s} {was} too late for the rollup {name}")
            }
            Topic::DoubtfulTotal => write!(
                out,
                "{count} row{s} labelled like totals {has} other sums than the rows above, \
                 and {was} counted: \"{example}\""
            ),
            Topic::UnlabelledTotal => write!(
                out,
                "{count} last row{s} {has} the sums of the rows above, and {was} counted; \
                 remove a row of totals, or label it Total: \"{example}\""
            ),
        }
    }
}

/// Gathers a pass's notes. Only the first of a kind is put into words, so many cost little.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    entries: Vec<Entry>,
    /// Whether the newest record has added any.
    pub has_pending: bool,
}

#[derive(Debug)]
struct Entry {
    /// The index of the field or the lookup.
    index: usize,
    /// It counts the records that have ended.
    note: Note,
    /// The newest record's count, which a reject takes back.
    pending: u64,
}

impl Notes {
    /// Counts one for the newest record. `describe` gives the name and an example.
    pub fn add(&mut self, topic: Topic, index: usize, describe: impl FnOnce() -> [String; 2]) {
        self.has_pending = true;
        match self.entries.iter_mut().find(|it| (it.note.topic, it.index) == (topic, index)) {
            Some(entry) => entry.pending += 1,
            None => {
                let [name, example] = describe();
                let note = Note { topic, name, count: 0, line: 0, example };
                self.entries.push(Entry { index, note, pending: 1 });
            }
        }
    }

    /// Keeps the notes of the newest record, which starts on the line that `line` gives.
    pub fn keep(&mut self, mut line: impl FnMut() -> u64) {
        for Entry { note, pending, .. } in &mut self.entries {
            if note.count == 0 {
                note.line = line();
            }
            note.count += std::mem::take(pending);
        }
        self.has_pending = false;
    }

    /// Drops the notes of the newest record.
    pub fn discard(&mut self) {
        self.entries.retain(|entry| entry.note.count > 0);
        self.entries.iter_mut().for_each(|entry| entry.pending = 0);
        self.has_pending = false;
    }

    /// Ends the pass, and gives each note with the index of its field or lookup.
    pub fn take(&mut self) -> impl Iterator<Item = (usize, Note)> {
        self.entries.drain(..).map(|entry| (entry.index, entry.note))
    }
}
