//! An automaton that is learned from a stream's records, and reads later ones by comparing bytes.
//!
//! Most of a record is names and punctuation that other records have too. A [`Step`] is the bytes
//! from one value to the next, such as `}],"site":{"domain":`, with what they mean. They were
//! checked when the step was learned, so one comparison replaces reading them.
//!
//! A state is a place in the records' nesting, such as "after `imp[].banner.w`", whether or not a
//! field reads it. So the automaton needs no stack, and an optional member costs one wrong guess.

mod learn;

use std::ops::Range;

use foldhash::HashMap;

use super::member::UNDECLARED;
use super::run::Backoff;
use super::tree::{NodeId, Tree};
pub(crate) use learn::Lesson;
use learn::{Child, Phase, Site, SiteId};

/// An index into [`Automaton::steps`]. A state goes by the first of the steps that lead out of it.
pub(crate) type StepId = u16;

/// It holds a step that is taken once and not kept. As a link it means that there is none.
pub(crate) const SPARE: StepId = 0;
/// The state after a record's opening brace.
pub(crate) const START: StepId = 1;

/// What stands where a step's bytes end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Then {
    /// More names and punctuation, which did not fit in this step.
    #[default]
    Nothing,
    String,
    Number,
    /// `true`, `false` or `null`.
    Word,
    /// A value that is left to the recursive reader.
    Other,
    RecordEnd,
}

/// Bytes that may follow a state, and what to do if they do. It fills one cache line.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub(crate) struct Step {
    pub bytes: [u8; 32],
    /// A bit for each of those that must agree. That may take in the value's first byte.
    pub needed: u32,
    pub len: u32,
    /// The declared members that it names, as bits of [`Automaton::seen`] in the word `seen_word`.
    pub members: u64,
    pub seen_word: u16,
    /// The level in which it starts a row before it names those, or 0.
    pub opens: u8,
    pub then: Then,
    /// The value's node or [`UNDECLARED`], its level, and the containers around it.
    pub node: NodeId,
    pub level: u8,
    pub depth: u8,
    /// Whether passing over it and its value is all that there is to do.
    pub is_plain: bool,
    /// The state that it leads to.
    pub to: StepId,
    /// The step to try if this is not the one.
    pub otherwise: StepId,
}

const _: () = assert!(size_of::<Step>() == 64);

impl Step {
    /// It stands in a new state, and fits no JSON.
    fn unlearned() -> Self {
        Self { needed: u32::MAX, then: Then::Number, node: UNDECLARED, ..Self::default() }
    }
}

/// One array level, or the record.
#[derive(Clone, Debug, Default)]
pub(crate) struct Level {
    pub parent: usize,
    /// Its members' words in [`Automaton::seen`].
    pub seen_words: Range<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Automaton {
    /// Empty until the first record, since many streams get none.
    pub steps: Vec<Step>,
    /// By step, the state that it leads out of.
    states: Vec<(SiteId, Phase)>,
    sites: Vec<Site>,
    children: HashMap<(SiteId, Child), SiteId>,
    pub levels: Vec<Level>,
    /// The declared members that the newest row of each level has had, to notice a repeated one.
    pub seen: Vec<u64>,
    /// By node, a member's place among those bits.
    seen_bits: Vec<usize>,
    /// The steps that had to be learned for the newest record, and for all of them.
    pub lessons: usize,
    lessons_ever: u64,
    pub backoff: Backoff,
}

impl Automaton {
    pub fn new(tree: &Tree, level_count: usize) -> Self {
        let (mut levels, mut seen_bits) = (vec![Level::default(); level_count], Vec::new());
        seen_bits.resize(tree.nodes.len(), 0);
        let (mut roots, mut words) = (vec![(0, 0)], 0);
        while let Some((level, root)) = roots.pop() {
            let (mut in_row, mut bits) = (vec![root], 0);
            while let Some(id) = in_row.pop() {
                let node = &tree.nodes[id as usize];
                seen_bits[id as usize] = 64 * words + bits;
                bits += 1;
                in_row.extend(node.children_in_row());
                if let Some((inner, element)) = node.each {
                    levels[inner].parent = level;
                    roots.push((inner, element));
                }
            }
            levels[level].seen_words = words..words + bits.div_ceil(64);
            words = levels[level].seen_words.end;
        }
        Self { levels, seen: vec![0; words], seen_bits, ..Self::default() }
    }
}
