//! Reads a record by following the automaton's steps.

use super::super::automaton::{Automaton, Lesson, SPARE, START, Step, StepId, Then};
use super::super::member::UNDECLARED;
use super::super::scan::{Scan, chunk_at};
use super::super::token;
use super::{Place, RecordReader};

/// Learning a step takes about as long as the recursive reader does for this many bytes.
const BYTES_PER_LESSON: usize = 128;

impl<S: Scan> RecordReader<'_, S> {
    /// Reads the record at `start` and returns its end. After `None` there is no trace of it.
    #[inline(always)]
    pub(super) fn follow(&mut self, automaton: &mut Automaton, start: usize) -> Option<usize> {
        automaton.backoff.takes_turn().then_some(())?;
        automaton.begin();
        self.begin();
        let end = self.scan.enter(
            #[inline(always)]
            || self.take_steps(automaton, start + 1),
        );
        match end {
            Some(end) if automaton.lessons * BYTES_PER_LESSON <= end - start => {
                automaton.backoff.succeed();
            }
            Some(_) => automaton.backoff.fail(),
            None => {
                automaton.backoff.fail();
                self.records.abandon();
            }
        }
        end
    }

    #[inline(always)]
    fn take_steps(&mut self, automaton: &mut Automaton, mut at: usize) -> Option<usize> {
        let (scan, input) = (self.scan, self.input);
        clear_seen(&mut automaton.seen, automaton.levels[0].seen_words.clone());
        let mut id = START;
        loop {
            let Some(Fit { step, start, end, is_escaped }) =
                pass_plain_steps(scan, input, &automaton.steps, (&mut id, &mut at))
            else {
                let (tree, max_depth) = (self.tree, self.records.limits.max_depth);
                id = automaton.learn(&Lesson { input, tree, max_depth }, id, at)?;
                continue;
            };
            if step.opens != 0 {
                let level = &automaton.levels[usize::from(step.opens)];
                self.start_element(usize::from(step.opens), level.parent)?;
                clear_seen(&mut automaton.seen, level.seen_words.clone());
            }
            let seen = &mut automaton.seen[usize::from(step.seen_word)];
            (*seen & step.members == 0).then_some(())?;
            *seen |= step.members;

            match step.then {
                Then::RecordEnd => return Some(at),
                Then::Nothing => {}
                Then::Other if step.node == UNDECLARED => {
                    at = self.skip(self.place_of(step), start).ok()?;
                }
                Then::Other => {
                    at = self.value(self.node(step.node), self.place_of(step), start).ok()?;
                }
                _ if step.node == UNDECLARED => {}
                _ => {
                    self.give(self.node(step.node), self.place_of(step).row, start..end, is_escaped)
                }
            }
        }
    }

    #[inline(always)]
    fn start_element(&mut self, level: usize, parent: usize) -> Option<()> {
        self.elements += 1;
        (self.elements <= self.records.limits.elements_max).then_some(())?;
        // No member is repeated here, so the first complaint is the one that stands.
        self.memory.unfit.truncate(1);
        let parent_row = self.records.batch.rows(parent).len() - 1;
        self.records.batch.push_row(level, parent_row);
        Some(())
    }

    #[inline(always)]
    fn place_of(&self, step: &Step) -> Place {
        let row = self.records.batch.rows(step.level.into()).len() - 1;
        Place { row, depth: step.depth.into() }
    }
}

/// A step that fits, and the place of the string, number or word after it.
struct Fit<'a> {
    step: &'a Step,
    start: usize,
    end: usize,
    is_escaped: bool,
}

/// Takes steps up to one that has work to do. After `None`, no step out of the state fits, and `id`
/// is the last of them.
#[inline(always)]
fn pass_plain_steps<'a>(
    scan: impl Scan,
    input: &[u8],
    steps: &'a [Step],
    (id, at): (&mut StepId, &mut usize),
) -> Option<Fit<'a>> {
    loop {
        let step = &steps[usize::from(*id)];
        let Some((end, is_escaped)) = fit(scan, input, *at, step) else {
            *id = Some(step.otherwise).filter(|other| *other != SPARE)?;
            continue;
        };
        let start = *at + step.len as usize;
        (*id, *at) = (step.to, end);
        if !step.is_plain {
            return Some(Fit { step, start, end, is_escaped });
        }
    }
}

/// If a step fits at `at`: its end, with any string, number or word after it, and whether that
/// has escapes.
#[inline(always)]
fn fit(scan: impl Scan, input: &[u8], at: usize, step: &Step) -> Option<(usize, bool)> {
    let equal = match chunk_at(input, at) {
        Some(bytes) => scan.equal_bytes(bytes, &step.bytes),
        None => scan.equal_bytes(&padded(&input[at..]), &step.bytes),
    };
    (step.needed & !equal == 0).then_some(())?;
    let start = at + step.len as usize;
    match step.then {
        Then::String => token::string(scan, input, start).ok(),
        Then::Number => Some((token::number(input, start).ok()?, false)),
        Then::Word => Some((token::any_word(input, start)?, false)),
        Then::Nothing | Then::Other | Then::RecordEnd => Some((start, false)),
    }
}

/// The input's last bytes and then NULs, which JSON allows nowhere.
#[cold]
fn padded(rest: &[u8]) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes[..rest.len()].copy_from_slice(rest);
    bytes
}

#[inline(always)]
fn clear_seen(seen: &mut [u64], words: std::ops::Range<usize>) {
    // Most levels have one word, for which `fill` would still call `memset`.
    match &mut seen[words] {
        [only] => *only = 0,
        words => words.fill(0),
    }
}
