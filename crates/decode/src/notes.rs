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

/// Gathers a pass's notes. Only the first few of a kind are put into words, so many cost little.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    /// The notes of settled records, each with the index of its field or lookup.
    entries: Vec<(usize, Note)>,
    /// The notes of the records that are not settled, which a reject would take back.
    pub pending: Vec<Pending>,
}

/// How often one thing happened in one record.
#[derive(Debug)]
pub(crate) struct Pending {
    /// The record's row in its batch.
    pub record: usize,
    topic: Topic,
    /// The index of the field or the lookup.
    index: usize,
    count: u64,
    /// The name and an example, unless a settled record has given them.
    words: Option<[String; 2]>,
}

impl Notes {
    /// Counts one for a record that is not settled. `describe` gives the name and an example.
    pub fn add(
        &mut self,
        record: usize,
        (topic, index): (Topic, usize),
        describe: impl FnOnce() -> [String; 2],
    ) {
        let mut own = self.pending.iter_mut().rev().take_while(|it| it.record == record);
        if let Some(same) = own.find(|it| (it.topic, it.index) == (topic, index)) {
            return same.count += 1;
        }
        let words = self.find(topic, index).is_none().then(describe);
        self.pending.push(Pending { record, topic, index, count: 1, words });
    }

    fn find(&mut self, topic: Topic, index: usize) -> Option<&mut Note> {
        let mut entries = self.entries.iter_mut();
        entries.find(|(own, note)| (note.topic, *own) == (topic, index)).map(|(_, note)| note)
    }

    /// Whether the newest record has a note of a kind that no settled record had.
    #[inline]
    pub fn has_news(&self, record: usize) -> bool {
        let mut own = self.pending.iter().rev().take_while(|it| it.record == record);
        own.any(|it| it.words.is_some())
    }

    /// Drops the notes of the newest record.
    pub fn discard(&mut self, record: usize) {
        while self.pending.pop_if(|it| it.record == record).is_some() {}
    }

    /// Keeps a pending note, of a record that starts on the line that `line` gives.
    pub fn keep(&mut self, pending: &mut Pending, line: impl FnOnce() -> u64) {
        let describe = || (pending.words.take().unwrap_or_default(), line());
        self.count((pending.topic, pending.index), pending.count, describe);
    }

    /// Counts for a settled record. `describe` gives the name, an example and the record's line.
    pub fn count(
        &mut self,
        (topic, index): (Topic, usize),
        count: u64,
        describe: impl FnOnce() -> ([String; 2], u64),
    ) {
        if let Some(note) = self.find(topic, index) {
            return note.count += count;
        }
        let ([name, example], line) = describe();
        self.entries.push((index, Note { topic, name, count, line, example }));
    }

    /// Ends the pass, and gives each note with the index of its field or lookup.
    pub fn take(&mut self) -> impl Iterator<Item = (usize, Note)> {
        self.entries.drain(..)
    }
}
