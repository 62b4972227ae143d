//! Reads names and punctuation that no step fits, and adds a step for them.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::super::member::{CLOSED, UNDECLARED, read_next};
use super::super::scan::Portable;
use super::super::token::{self, byte, space};
use super::super::tree::{Node, NodeId, Role, Tree};
use super::{Automaton, SPARE, START, Step, StepId, Then};

/// Past this many steps or sites it starts afresh, which bounds its memory.
const SIZE_MAX: usize = if cfg!(test) { 256 } else { 16 << 10 };
/// Steps out of one state. Trying more of them would cost more than reading does.
const CHOICES_MAX: usize = if cfg!(test) { 4 } else { 32 };
/// An object's undeclared names past this many share a site, since they may be ids.
const NAMES_MAX: usize = if cfg!(test) { 3 } else { 64 };
/// In one record, so that a huge one takes little longer than the recursive reader would.
const LESSONS_MAX: usize = 256;
const DEPTH_MAX: usize = 32;
/// How much of an array's first element is looked at, to tell whether it is flat.
const FLAT_BYTES_MAX: usize = 1 << 10;

/// An index into [`Automaton::sites`]. The record is site 0.
pub(super) type SiteId = usize;

/// A place in the nesting of records where values stand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Site {
    parent: SiteId,
    child: Child,
    node: NodeId,
    level: usize,
    /// The containers around its values.
    depth: usize,
    /// How many undeclared names have a site under it.
    names: usize,
    /// By phase, its state, or [`SPARE`] if no step has led there.
    states: [StepId; 3],
}

/// How a site is reached from its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Child {
    Declared(NodeId),
    /// By a hash of the name. Two that collide only share their guesses.
    Undeclared(u64),
    /// By its index, as far as paths tell elements apart.
    Element(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    ObjectOpened,
    ArrayOpened,
    AfterValue,
}

/// What a step is learned from.
pub(crate) struct Lesson<'a> {
    pub input: &'a [u8],
    pub tree: &'a Tree,
    pub max_depth: usize,
}

/// One closing bracket, or one name or comma and the opening bracket after it, if there is one.
struct Hop {
    end: usize,
    to: (SiteId, Phase),
    /// The place in [`Automaton::seen`] of the member that it names.
    seen_bit: Option<usize>,
    opens: Option<usize>,
    then: Then,
}

impl Automaton {
    /// Makes ready for a record.
    #[inline(always)]
    pub fn begin(&mut self) {
        if self.steps.is_empty() || self.is_full() {
            self.start_afresh();
        }
        self.lessons = 0;
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.steps.len().max(self.sites.len()) >= SIZE_MAX
    }

    #[cold]
    fn start_afresh(&mut self) {
        let (child, states) = (Child::Element(0), [START, SPARE, SPARE]);
        self.sites = vec![Site { parent: 0, child, node: 0, level: 0, depth: 0, names: 0, states }];
        self.steps = vec![Step::unlearned(); 2];
        self.states = vec![(0, Phase::ObjectOpened); 2];
        self.children.clear();
    }

    /// Gives a step that fits at `start`, out of the state whose last step is `last`. `None` if
    /// the JSON is broken there, or the record must be left to the recursive reader.
    #[cold]
    pub fn learn(&mut self, lesson: &Lesson, last: StepId, start: usize) -> Option<StepId> {
        // A stream's first lessons are not held against it, since they are how it comes to pay.
        self.lessons_ever += 1;
        self.lessons += usize::from(self.lessons_ever > SIZE_MAX as u64);
        (last != SPARE && !self.is_full() && self.lessons <= LESSONS_MAX).then_some(())?;
        let from = self.states[usize::from(last)];
        let (mut step, mut to, mut end) = (Step::default(), from, start);
        while step.then == Then::Nothing {
            let hop = self.hop(lesson, to, end)?;
            if end > start && !self.has_room(&step, &hop, hop.end - start) {
                break;
            }
            if let Some(level) = hop.opens {
                step.opens = level.try_into().ok()?;
            }
            if let Some(bit) = hop.seen_bit {
                (step.members >> (bit % 64) & 1 == 0).then_some(())?;
                step.members |= 1 << (bit % 64);
                step.seen_word = (bit / 64).try_into().ok()?;
            }
            (step.then, to, end) = (hop.then, hop.to, hop.end);
        }
        let Site { node, level, depth, .. } = self.sites[to.0];
        (step.node, step.level, step.depth) = (node, level.try_into().ok()?, depth as u8);
        (step.len, step.to) = ((end - start).try_into().ok()?, self.state(to));
        step.is_plain = (step.opens, step.members) == (0, 0)
            && match step.then {
                Then::Nothing => true,
                Then::String | Then::Number | Then::Word => node == UNDECLARED,
                Then::Other | Then::RecordEnd => false,
            };

        let shown = end + usize::from(matches!(step.then, Then::String | Then::Other));
        Some(self.keep(step, &lesson.input[start..shown], from))
    }

    /// Whether one step can do a hop too. It starts one row at most, and then names members of one
    /// word of bits.
    fn has_room(&self, step: &Step, hop: &Hop, len: usize) -> bool {
        let has_named = |word: usize| step.members != 0 && word == usize::from(step.seen_word);
        let may_open =
            |level: usize| step.opens == 0 && !self.levels[level].seen_words.clone().any(has_named);
        len < step.bytes.len()
            && hop.opens.is_none_or(may_open)
            && hop.seen_bit.is_none_or(|bit| step.members == 0 || has_named(bit / 64))
    }

    /// Adds a step to those out of a state. If there is no room, it serves once.
    fn keep(&mut self, mut step: Step, bytes: &[u8], from: (SiteId, Phase)) -> StepId {
        let first = self.state(from);
        let next = |id: &StepId| Some(self.steps[usize::from(*id)].otherwise);
        let choices = std::iter::successors(Some(first), next).take_while(|id| *id != SPARE);
        let (count, last) = choices.fold((0, first), |(count, _), id| (count + 1, id));
        let mut id = SPARE;
        if let Some(room) = step.bytes.get_mut(..bytes.len()).filter(|_| count < CHOICES_MAX) {
            room.copy_from_slice(bytes);
            step.needed = ((1_u64 << bytes.len()) - 1) as u32;
            let is_unlearned = self.steps[usize::from(first)].to == SPARE;
            id = if is_unlearned { first } else { self.add_step(from) };
            self.steps[usize::from(last)].otherwise = id;
        }
        self.steps[usize::from(id)] = step;
        id
    }

    fn add_step(&mut self, state: (SiteId, Phase)) -> StepId {
        self.steps.push(Step::unlearned());
        self.states.push(state);
        (self.steps.len() - 1) as StepId
    }

    fn state(&mut self, (site, phase): (SiteId, Phase)) -> StepId {
        if self.sites[site].states[phase as usize] == SPARE {
            self.sites[site].states[phase as usize] = self.add_step((site, phase));
        }
        self.sites[site].states[phase as usize]
    }

    fn hop(&mut self, lesson: &Lesson, (site, phase): (SiteId, Phase), at: usize) -> Option<Hop> {
        let &Lesson { input, tree, .. } = lesson;
        let (container, index) = match (phase, self.sites[site]) {
            (Phase::ObjectOpened, _) => (site, None),
            (Phase::ArrayOpened, _) => (site, Some(0)),
            (_, Site { parent, child: Child::Element(index), .. }) => (parent, Some(index + 1)),
            (_, Site { parent, .. }) => (parent, None),
        };
        let closed = |end| {
            let then = if container == 0 { Then::RecordEnd } else { Then::Nothing };
            Hop { end, to: (container, Phase::AfterValue), seen_bit: None, opens: None, then }
        };
        let (is_first, undeclared) = (phase != Phase::AfterValue, Node::default());
        let outer = tree.nodes.get(self.sites[container].node as usize).unwrap_or(&undeclared);
        let Some(index) = index else {
            let (node, value) =
                read_next(Portable, input, at - usize::from(is_first), is_first, outer).ok()?;
            let child = match node {
                CLOSED => return Some(closed(value)),
                UNDECLARED => {
                    let name = input[at..value].trim_ascii();
                    let name = name.strip_prefix(b",").unwrap_or(name).trim_ascii();
                    Child::Undeclared(FixedState::default().hash_one(name))
                }
                _ => Child::Declared(node),
            };
            let site = self.site(container, child, node, None);
            // The recursive reader knows what to do if a flattened name and a nested one both come.
            let may_enter = !outer.flattened.iter().any(|(_, flattened)| *flattened == node);
            let hop = self.enter(lesson, site, value, may_enter)?;
            return Some(Hop { seen_bit: self.seen_bits.get(node as usize).copied(), ..hop });
        };
        let mut value = space(input, at);
        match byte(input, value) {
            b']' => return Some(closed(value + 1)),
            _ if is_first => {}
            b',' => value = space(input, value + 1),
            _ => return None,
        }
        let index = index.min(outer.indexes.iter().map(|(it, _)| it + 1).max().unwrap_or(0));
        let indexed = outer.indexes.iter().copied().find(|(wanted, _)| *wanted == index);
        let node = outer.each.or(indexed).map_or(UNDECLARED, |(_, node)| node);
        let opens = outer.each.map(|(level, _)| level);
        let site = self.site(container, Child::Element(index), node, opens);
        Some(Hop { opens, ..self.enter(lesson, site, value, true)? })
    }

    /// The hop that ends at a site's value, or just inside it.
    fn enter(
        &self,
        &Lesson { input, tree, max_depth }: &Lesson,
        site: SiteId,
        at: usize,
        may_enter: bool,
    ) -> Option<Hop> {
        let Site { node, depth, .. } = self.sites[site];
        let (node, first) = (tree.nodes.get(node as usize), byte(input, at));
        let hop = |end, phase, then| {
            Some(Hop { end, to: (site, phase), seen_bit: None, opens: None, then })
        };
        if let b'{' | b'[' = first {
            let has_one_use = |node: &Node| has_one_use(node, tree, &input[at..]);
            let is_shallow = depth < max_depth.min(DEPTH_MAX);
            return match (may_enter && is_shallow && node.is_none_or(has_one_use), first) {
                (true, b'{') => hop(at + 1, Phase::ObjectOpened, Then::Nothing),
                (true, _) => hop(at + 1, Phase::ArrayOpened, Then::Nothing),
                (false, _) => hop(at, Phase::AfterValue, Then::Other),
            };
        }
        token::scalar(Portable, input, at).ok()?;
        let then = match first {
            _ if node.is_some_and(|node| !node.is_leaf()) => Then::Other,
            b'"' => Then::String,
            b't' | b'f' | b'n' => token::any_word(input, at).map(|_| Then::Word)?,
            _ => Then::Number,
        };
        hop(at, Phase::AfterValue, then)
    }

    /// Finds a site, or adds it.
    fn site(&mut self, parent: SiteId, child: Child, node: NodeId, opens: Option<usize>) -> SiteId {
        let Site { level, depth, names, .. } = self.sites[parent];
        let is_one_too_many = matches!(child, Child::Undeclared(_))
            && names >= NAMES_MAX
            && !self.children.contains_key(&(parent, child));
        let child = if is_one_too_many { Child::Undeclared(0) } else { child };
        *self.children.entry((parent, child)).or_insert_with(|| {
            self.sites[parent].names += usize::from(matches!(child, Child::Undeclared(_)));
            let (level, depth, states) = (opens.unwrap_or(level), depth + 1, [SPARE; 3]);
            self.sites.push(Site { parent, child, node, level, depth, names: 0, states });
            self.sites.len() - 1
        })
    }
}

/// Whether paths do nothing with the container that starts `text` but go on into it in one way.
fn has_one_use(node: &Node, tree: &Tree, text: &[u8]) -> bool {
    node.fields.is_empty()
        && match (text[0], node.each, node.indexes.is_empty()) {
            (b'{', None, true) | (b'[', None, _) => true,
            // The readers of runs are quicker for an array of flat objects.
            (b'[', Some((_, element)), true) => {
                !matches!(tree.nodes[element as usize].role, Role::Object) || !starts_flat(text)
            }
            _ => false,
        }
}

/// Whether an array's first element seems to be an object with no container in it.
fn starts_flat(array: &[u8]) -> bool {
    let Some(element) = array[1..array.len().min(FLAT_BYTES_MAX)].trim_ascii().strip_prefix(b"{")
    else {
        return false;
    };
    memchr::memchr3(b'{', b'[', b'}', element).is_some_and(|at| element[at] == b'}')
}
