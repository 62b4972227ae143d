//! Has the waiting records judged, reports what became of each, and hands the accepted ones on.

use std::ops::Range;

use bidtally_expr::LookupKind;

use super::verdicts::Verdict;
use super::{Pass, Records};
use crate::bounds::Bounds;
use crate::reject::Fault;
use crate::{Decoded, Topic, excerpt};

impl Records {
    /// Leaves the batch empty.
    #[inline(never)]
    pub(super) fn flush(&mut self, pass: &mut Pass) {
        let (records, notes_read) = (0..self.waiting.len(), self.notes.pending.len());
        if records.len() == 1 {
            self.judge_alone(pass, 0);
        } else if records.is_empty() {
            self.batch.clear();
        } else if self.judge(pass, records.clone(), Bounds::RECORD_BYTES_MIN).is_ok() {
            self.settle(pass, records);
        } else {
            self.notes.pending.truncate(notes_read);
            self.scratch.misses.take();
            self.judge_one_by_one(pass);
        }
        self.waiting.clear();
        self.kept_text = 0;
    }

    /// Records that compute much text are each held to their own limit, and are each counted before
    /// the next is judged. Only the last can be large as it was read, so the others are copied.
    #[cold]
    fn judge_one_by_one(&mut self, pass: &mut Pass) {
        let last = self.waiting.len() - 1;
        self.batch.truncate_text(self.kept_text);
        let empty = self.batch.first_records(0, 0);
        let whole = std::mem::replace(&mut self.batch, empty);
        for record in 0..last {
            self.batch = whole.first_records(record + 1, self.waiting[record].text_end);
            self.judge_alone(pass, record);
        }
        self.batch = whole;
        self.judge_alone(pass, last);
    }

    /// Judges and settles the batch's last record, and drops those before it.
    fn judge_alone(&mut self, pass: &mut Pass, record: usize) {
        let text_start = record.checked_sub(1).map_or(0, |before| self.waiting[before].text_end);
        let text_end_max = text_start + self.limits.text_bytes_max;
        if let Err(fault) = self.judge(pass, record..record + 1, text_end_max) {
            self.verdicts.reject(record, fault);
            self.verdicts.narrow(&self.batch, &mut self.selection);
        }
        self.settle(pass, record..record + 1);
    }

    fn settle(&mut self, pass: &mut Pass, records: Range<usize>) {
        self.selection.compact(&mut self.batch);
        // This comes last, so that the step never has to take a record back.
        if let Some(step) = &mut self.step {
            let mut refused = Vec::new();
            for (row, &record) in self.selection.rows(0).iter().enumerate() {
                if let Err(verdict) = step.read(&self.batch, row, &pass.origin) {
                    self.verdicts.reject(record as usize, Fault::Keyed(verdict.into()));
                    refused.push(row);
                }
            }
            self.batch.remove_rows(0, &refused);
        }
        let (accepted, rejected) = (self.batch.rows(0).len(), self.verdicts.faults.len());
        pass.report.counts.accepted += accepted as u64;
        pass.report.counts.filtered += (records.len() - accepted - rejected) as u64;
        if rejected > 0 || !self.notes.pending.is_empty() || !self.scratch.misses.is_empty() {
            self.report(pass, records);
        }
        if accepted > 0 {
            (pass.count)(&Decoded { batch: &self.batch, step: self.step.as_deref() });
            if let Some(step) = &mut self.step {
                step.end_batch();
            }
        }
        self.batch.clear();
    }

    /// Reports rejects and notes in the order of their records. A record that is rejected has told
    /// its loss already, so its notes are dropped.
    #[inline(never)]
    fn report(&mut self, pass: &mut Pass, records: Range<usize>) {
        let mut faults = std::mem::take(&mut self.verdicts.faults);
        let mut pending = std::mem::take(&mut self.notes.pending);
        let mut misses = std::mem::take(&mut self.scratch.misses);
        faults.sort_by_key(|(record, _)| *record);
        pending.sort_by_key(|note| note.record);
        let mut next_faults = faults.iter().peekable();
        let mut next_notes = pending.iter_mut().peekable();
        let mut next_misses = misses.take().iter().peekable();
        for record in records.clone() {
            let span = self.waiting[record].span.clone();
            let is_kept = self.verdicts.each[record] != Verdict::Rejected;
            while let Some(note) = next_notes.next_if(|note| note.record == record) {
                if is_kept {
                    self.notes.keep(note, || pass.line_at(span.start));
                }
            }
            while let Some(miss) = next_misses.next_if(|miss| miss.record == record) {
                let topic = match self.lookups[miss.lookup].table.kind() {
                    _ if miss.is_null => Topic::LookupNull,
                    LookupKind::Uap => Topic::UnknownAgent,
                    _ => Topic::LookupMiss,
                };
                if is_kept {
                    self.notes.count((topic, miss.lookup), 1, || {
                        let name = self.lookups[miss.lookup].name.clone();
                        ([name, excerpt(miss.key.as_bytes())], pass.line_at(span.start))
                    });
                }
            }
            if let Some((_, fault)) = next_faults.next_if(|(failed, _)| *failed == record) {
                self.reject(pass, span, fault);
            }
        }
        pending.retain(|note| note.record >= records.end);
        (self.notes.pending, self.scratch.misses) = (pending, misses);
    }
}
