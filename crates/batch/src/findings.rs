//! What a run noticed in its files, beyond the records that it rejected.

use std::collections::BTreeMap;

use bidtally_decode::{Chunk, Note};
use bidtally_expr::Batch;
use bidtally_plan::Stream;

/// The signs that a report may not be the one that its user meant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// By the input's number.
    pub inputs: BTreeMap<usize, InputFindings>,
    /// By the index of each stream that had input.
    pub unmatched: BTreeMap<usize, Unmatched>,
}

/// What was noticed in one file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputFindings {
    /// Each with its first line.
    pub notes: Vec<Note>,
    /// Its last line, if that may have been cut short.
    pub unended_line: Option<u64>,
    /// See [`Chunk::currencies`].
    pub currencies: Vec<u32>,
}

/// What no accepted record of a stream has filled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unmatched {
    /// The declared fields that were always NULL.
    pub fields: Vec<usize>,
    /// The levels that never had an element, with level 0 if no record was accepted.
    pub levels: Vec<usize>,
}

impl Findings {
    /// What is unmatched so far in the stream with this index.
    pub fn of_stream(&mut self, index: usize, stream: &Stream) -> &mut Unmatched {
        self.unmatched.entry(index).or_insert_with(|| Unmatched {
            fields: (0..stream.declared_fields().len()).collect(),
            levels: (0..stream.levels.len()).collect(),
        })
    }

    /// Looks at a batch of the stream with this index.
    pub fn add_batch(&mut self, index: usize, stream: &Stream, batch: &Batch) {
        let Unmatched { fields, levels } = self.of_stream(index, stream);
        levels.retain(|level| batch.rows(*level).is_empty());
        fields.retain(|field| {
            let column = &stream.fields[*field].column;
            let rows = batch.rows(column.level);
            !rows.words().chunks_exact(rows.stride()).any(|row| column.is_present(row))
        });
    }

    /// Looks at a chunk of the input with this number, and the notes of reading it.
    pub fn add_chunk(&mut self, input: usize, chunk: &Chunk, notes: &[Note]) {
        let (unended_line, currencies) = (chunk.unended_line(), chunk.currencies().to_vec());
        let found = InputFindings { notes: notes.to_vec(), unended_line, currencies };
        if found != InputFindings::default() {
            self.inputs.entry(input).or_default().absorb(found);
        }
    }

    pub(super) fn absorb(&mut self, other: Self) {
        for (input, found) in other.inputs {
            self.inputs.entry(input).or_default().absorb(found);
        }
        for (stream, theirs) in other.unmatched {
            let ours = self.unmatched.entry(stream).or_insert_with(|| theirs.clone());
            ours.fields.retain(|field| theirs.fields.contains(field));
            ours.levels.retain(|level| theirs.levels.contains(level));
        }
    }
}

impl InputFindings {
    fn absorb(&mut self, mut other: Self) {
        // Threads take chunks in any order, and a note shows the first case in the file.
        other.notes.append(&mut self.notes);
        other.notes.sort_by_key(|note| note.line);
        other.notes.iter().for_each(|note| note.add_to(&mut self.notes));
        self.unended_line = self.unended_line.or(other.unended_line);
        if self.currencies.is_empty() {
            self.currencies = other.currencies;
        }
    }
}
