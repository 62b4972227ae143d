//! Reads one JSON record: declared values go to their columns, and the rest is only checked.

mod follow;

use std::mem;
use std::ops::Range;

use bidtally_expr::{Column, Type, Value};
use bidtally_plan::Field;
use memchr::memmem;

use super::automaton::Automaton;
use super::member::{CLOSED, UNDECLARED, read_next};
use super::run::{Deferred, Run, Target};
use super::scan::{Scan, chunk_at};
use super::skip;
use super::template::Template;
use super::token::{self, Broken, Expected, byte, space};
use super::tree::{Node, NodeId, Role, Tree};
use super::unordered::Unordered;
use crate::excerpt;
use crate::records::Records;
use crate::reject::{Fault, Misfit};

/// A value that did not fit. It rejects the record unless a repeated member replaces it.
#[derive(Clone, Debug)]
pub(crate) struct Unfit {
    field: usize,
    misfit: Misfit,
    text: Range<usize>,
}

/// What a reader keeps from one body to the next.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    /// By level, the quick readers of its elements.
    pub arrays: Vec<(Template, Option<Unordered>)>,
    /// For a wide tree: how many objects have been begun, and by node, in which it was last read.
    objects: u64,
    pub last_read_in: Vec<u64>,
    deferred: Vec<Deferred>,
    unfit: Vec<Unfit>,
    pub unescaped: Vec<u8>,
}

impl Memory {
    /// Whether a member whose bit is set has been read since the object of this number began.
    #[inline(always)]
    fn is_repeat(&mut self, member: NodeId, object: u64) -> bool {
        let last = self.last_read_in.get_mut(member as usize);
        last.is_none_or(|last| mem::replace(last, object) >= object)
    }
}

pub(crate) struct RecordReader<'a, S> {
    pub scan: S,
    pub input: &'a [u8],
    pub tree: &'a Tree,
    pub memory: &'a mut Memory,
    pub records: &'a mut Records,
    pub deepest: usize,
    pub elements: usize,
}

/// Where in the record a value is: the row that its fields go to, and the containers around it.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    depth: usize,
}

impl Place {
    fn inside(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

impl<'a, S: Scan> RecordReader<'a, S> {
    /// Reads the object at `at` into a new row. Returns its end, and what rejects it if anything.
    #[inline(always)]
    pub fn record(
        &mut self,
        automaton: &mut Automaton,
        at: usize,
    ) -> Result<(usize, Option<Fault<'a>>), Broken> {
        let end = match self.follow(automaton, at) {
            Some(end) => end,
            None => {
                let place = Place { row: self.begin(), depth: 0 };
                self.scan.enter(
                    #[inline(always)]
                    || self.object(self.node(0), place, at),
                )?
            }
        };
        let limits = &self.records.limits;
        let fault = if self.deepest > limits.max_depth {
            Some(Fault::TooDeep)
        } else if end - at > limits.max_inflated {
            Some(Fault::TooLong)
        } else if self.elements > limits.elements_max {
            Some(Fault::TooManyElements)
        } else {
            self.memory.unfit.first().map(|unfit| Fault::Unfit {
                field: unfit.field,
                misfit: unfit.misfit,
                found: &self.input[unfit.text.clone()],
                is_json: true,
            })
        };
        Ok((end, fault))
    }

    /// Starts a record, and returns its row.
    #[inline(always)]
    fn begin(&mut self) -> usize {
        self.memory.unfit.clear();
        (self.deepest, self.elements) = (0, 0);
        self.records.begin()
    }

    #[inline(always)]
    fn node(&self, id: NodeId) -> &'a Node {
        &self.tree.nodes[id as usize]
    }

    #[inline(always)]
    fn object(&mut self, object: &Node, place: Place, start: usize) -> Result<usize, Broken> {
        let (scan, input, place) = (self.scan, self.input, place.inside());
        self.deepest = self.deepest.max(place.depth);
        // In a wide tree every member seems to be seen already, and its last reading decides.
        let mut seen = u64::from(self.tree.is_wide);
        self.memory.objects += seen;
        let (mut at, number) = (start, self.memory.objects);
        loop {
            let next;
            (next, at) = read_next(scan, input, at, at == start, object)?;
            if next == CLOSED {
                return Ok(at);
            }
            if next == UNDECLARED {
                at = self.skip(place, at)?;
                continue;
            }
            let member = self.node(next);
            if seen & member.sibling_bit != 0 && self.memory.is_repeat(next, number) {
                self.forget(next, place.row, start);
            }
            seen |= member.sibling_bit;
            if let Role::Plain(_) | Role::Leaf = member.role {
                at = self.fields(member, place, at)?;
            } else {
                at = self.value(member, place, at)?;
            }
        }
    }

    #[inline(always)]
    fn skip(&mut self, place: Place, at: usize) -> Result<usize, Broken> {
        if !matches!(byte(self.input, at), b'{' | b'[') {
            return token::scalar(self.scan, self.input, at);
        }
        let (end, depth) = skip::value(self.scan, self.input, at)?;
        self.deepest = self.deepest.max(place.depth + depth);
        Ok(end)
    }

    /// Reads any value for any node. The only call that recurses, and no deeper than the paths.
    #[inline(always)]
    fn value(&mut self, node: &Node, place: Place, at: usize) -> Result<usize, Broken> {
        self.scan.enter(
            #[inline(always)]
            move || {
                // Paths that overlap each read the value for themselves.
                let mut end = None;
                if !node.fields.is_empty() {
                    if node.is_only_noticed && matches!(byte(self.input, at), b'{' | b'[') {
                        // Any value fits them, so the object is read only once, below.
                        for &field in &node.fields {
                            let _ = self.records.set_truth(field, place.row, true);
                        }
                    } else {
                        end = Some(self.fields(node, place, at)?);
                    }
                }
                if node.holds_members
                    && byte(self.input, at) == b'"'
                    && let Some(end) = self.embedded(node, place, at)?
                {
                    return Ok(end);
                }
                match self.contents(node, place, at)?.or(end) {
                    Some(end) => Ok(end),
                    None => self.skip(place, at),
                }
            },
        )
    }

    /// Follows the paths that go on from a value. Returns its end, if any does.
    #[inline(always)]
    fn contents(&mut self, node: &Node, place: Place, at: usize) -> Result<Option<usize>, Broken> {
        let (first, mut end) = (byte(self.input, at), None);
        if first == b'{' && !node.members.is_empty() {
            end = Some(self.object(node, place, at)?);
        }
        if let (Some((level, element)), true) = (node.each, first != b'n') {
            end = Some(self.each(level, self.node(element), place, at)?);
        }
        if !node.indexes.is_empty() {
            end = Some(self.indexes(node, place, at)?);
        }
        Ok(end)
    }

    /// Follows paths into a string that holds an object or an array, and then returns its end.
    #[inline(never)]
    fn embedded(&mut self, node: &Node, place: Place, at: usize) -> Result<Option<usize>, Broken> {
        let (end, _) = token::string(self.scan, self.input, at)?;
        let mut text = Vec::new();
        token::unescape(&self.input[at + 1..end - 1], &mut text);
        let (scan, input) = (self.scan, text.trim_ascii());
        if !matches!(input, [b'{' | b'[', ..]) {
            return Ok(None);
        }
        if !skip::value(scan, input, 0).is_ok_and(|(end, _)| end == input.len()) {
            // A log shipper cuts long lines, and the values in them must not vanish unseen.
            if input.starts_with(b"{\"") {
                for field in 0..self.records.stream.fields.len() {
                    let Field { is_implied, candidate, .. } = self.records.stream.fields[field];
                    if is_implied && candidate.is_none() || !self.tree.passes(node, field) {
                        continue;
                    }
                    let field = candidate.map_or(field, |candidate| candidate.owner);
                    let reason =
                        || format!("it lies in broken JSON, in the text `{}`", excerpt(input));
                    self.records.note_bad_value(field, reason);
                }
            }
            return Ok(None);
        }
        // The places of misfits are in one text or the other, and must not be compared.
        let outer = mem::take(&mut self.memory.unfit);
        let Self { tree, deepest, elements, .. } = *self;
        let (memory, records) = (&mut *self.memory, &mut *self.records);
        let mut inner = RecordReader { scan, input, tree, memory, records, deepest, elements };
        let read = inner.contents(node, place, 0);
        (self.deepest, self.elements) = (inner.deepest, inner.elements);
        let misfits = mem::replace(&mut self.memory.unfit, outer);
        self.memory.unfit.extend(misfits.into_iter().map(|unfit| {
            let value = &input[unfit.text];
            let value = value.strip_prefix(b"\"").map_or(value, |rest| &rest[..rest.len() - 1]);
            let found = memmem::find(&self.input[at..end], value).map(|start| at + start);
            Unfit { text: found.map_or(at..end, |start| start..start + value.len()), ..unfit }
        }));
        read.map(|_| Some(end))
    }

    /// Gives each element a row of `level`. A lone value is an array of one.
    #[inline(always)]
    fn each(
        &mut self,
        level: usize,
        node: &Node,
        place: Place,
        at: usize,
    ) -> Result<usize, Broken> {
        let input = self.input;
        let rows = self.records.batch.rows(level);
        // A record may have the array both under its flattened name and in its place.
        if !rows.is_empty() && rows.row(rows.len() - 1)[0] == place.row as u64 {
            self.records.drop_elements(level, place.row);
        }
        if byte(input, at) != b'[' {
            self.elements += 1;
            let row = self.records.batch.push_row(level, place.row);
            return self.value(node, Place { row, ..place }, at);
        }
        let array = place.inside();
        let unfit_before = self.memory.unfit.len();
        let (mut at, mut more) = self.open_array(array, at);
        while more {
            if let Some(end) = self.run_of_elements(level, node, array, at) {
                self.read_deferred(array, unfit_before)?;
                (at, more) = after_element(input, end)?;
                continue;
            }
            self.elements += 1;
            if self.elements > self.records.limits.elements_max {
                at = self.skip(array, at)?;
            } else {
                let element = Place { row: self.records.batch.push_row(level, place.row), ..array };
                at = match node.role {
                    Role::Object if byte(input, at) == b'{' => self.object(node, element, at)?,
                    _ => self.value(node, element, at)?,
                };
                // Elements can only be replaced all together, so one complaint stands for all.
                self.memory.unfit.truncate(unfit_before + 1);
            }
            (at, more) = after_element(input, at)?;
        }
        Ok(at)
    }

    /// Reads the elements from `at` that a quick reader takes, if any, and gives their end.
    #[inline(always)]
    fn run_of_elements(
        &mut self,
        level: usize,
        node: &Node,
        array: Place,
        at: usize,
    ) -> Option<usize> {
        let (scan, input) = (self.scan, self.input);
        let Memory { arrays, deferred, .. } = self.memory;
        let (template, unordered) = &mut arrays[level];
        if !matches!(node.role, Role::Object) || byte(input, at) != b'{' {
            return None;
        }
        let target = Target {
            elements_max: self.records.limits.elements_max.saturating_sub(self.elements),
            rows: self.records.batch.rows_mut(level),
            parent_row: array.row,
            deferred,
        };
        let Run { count, end } = if template.is_ready(scan, input, at, (self.tree, node)) {
            scan.enter(
                #[inline(always)]
                || template.run(scan, input, at, target),
            )
        } else {
            let unordered = unordered.as_mut()?;
            unordered.backoff.takes_turn().then_some(())?;
            scan.enter(
                #[inline(always)]
                || unordered.run(scan, input, at, target),
            )
        };
        self.elements += count;
        self.deepest = self.deepest.max(array.depth + 1);
        (count > 0).then_some(end)
    }

    /// Hands fields the values that a template has left for them.
    #[inline(always)]
    fn read_deferred(&mut self, array: Place, unfit_before: usize) -> Result<(), Broken> {
        for index in 0..self.memory.deferred.len() {
            let Deferred { node, row, at } = self.memory.deferred[index];
            self.fields(self.node(node), Place { row, ..array.inside() }, at)?;
            self.memory.unfit.truncate(unfit_before + 1);
        }
        self.memory.deferred.clear();
        Ok(())
    }

    fn indexes(&mut self, node: &Node, place: Place, at: usize) -> Result<usize, Broken> {
        let read = |reader: &mut Self, index, place, at| match node
            .indexes
            .iter()
            .find(|(wanted, _)| *wanted == index)
        {
            Some((_, element)) => reader.value(reader.node(*element), place, at),
            None => reader.skip(place, at),
        };
        if byte(self.input, at) != b'[' {
            return read(self, 0, place, at);
        }
        let (mut at, mut more) = self.open_array(place.inside(), at);
        let mut index = 0;
        while more {
            (at, more) = after_element(self.input, read(self, index, place.inside(), at)?)?;
            index += 1;
        }
        Ok(at)
    }

    /// Returns the first element and `true`, or the end of an empty array and `false`.
    #[inline(always)]
    fn open_array(&mut self, array: Place, at: usize) -> (usize, bool) {
        self.deepest = self.deepest.max(array.depth);
        let at = space(self.input, at + 1);
        if byte(self.input, at) == b']' { (at + 1, false) } else { (at, true) }
    }

    /// Hands a value to the fields that take it.
    #[inline(always)]
    fn fields(&mut self, node: &Node, place: Place, at: usize) -> Result<usize, Broken> {
        let (end, is_escaped) = match byte(self.input, at) {
            b'"' => token::string(self.scan, self.input, at)?,
            _ => (self.skip(place, at)?, false),
        };
        self.give(node, place.row, at..end, is_escaped);
        Ok(end)
    }

    /// The same, for a value that has been checked.
    #[inline(always)]
    fn give(&mut self, node: &Node, row: usize, value: Range<usize>, is_escaped: bool) {
        if !is_escaped
            && let Role::Plain(column) = &node.role
            && self.give_plain(column, row, value.clone()).is_some()
        {
            return;
        }
        let mut text = &self.input[value.clone()];
        let first = text[0];
        if first == b'"' {
            text = &text[1..text.len() - 1];
            if is_escaped {
                token::unescape(text, &mut self.memory.unescaped);
                text = &self.memory.unescaped;
            }
        }
        for &field in &node.fields {
            let fits = match first {
                b'n' => Ok(()),
                b't' | b'f' => self.records.set_truth(field, row, first == b't'),
                b'{' | b'[' => self.records.misfit(field, row, Misfit::Type, text),
                _ => self.records.set_text(field, row, text),
            };
            if let Err(misfit) = fits {
                self.memory.unfit.push(Unfit { field, misfit, text: value.clone() });
            }
        }
    }

    /// Stores a short value of the column's own type, with no branch on its length or its digits.
    #[inline(always)]
    fn give_plain(&mut self, column: &Column, row: usize, value: Range<usize>) -> Option<()> {
        let (input, Range { start, end }) = (self.input, value);
        let value = match column.ty {
            Type::String if byte(input, start) == b'"' => {
                let padded = chunk_at(input, start + 1)?;
                return self.records.set_padded_text(column, row, padded, end - start - 2);
            }
            Type::Uint | Type::Int => Value::Uint(token::plain_integer(input, start)?.0),
            Type::Decimal => {
                Value::Decimal(token::short_decimal(chunk_at(input, start)?, end - start)?)
            }
            Type::Bool => {
                let first = byte(input, start);
                ((first == b't') | (first == b'f')).then_some(Value::Bool(first == b't'))?
            }
            Type::String | Type::Time => return None,
        };
        self.records.batch.set(column, row, value);
        Some(())
    }

    /// Takes back all that a member gave, because its object, begun at `start`, repeats it.
    #[cold]
    fn forget(&mut self, member: NodeId, row: usize, start: usize) {
        let tree = self.tree;
        let is_replaced = |unfit: &Unfit| {
            unfit.text.start > start && tree.leads_to(&tree.nodes[member as usize], unfit.field)
        };
        self.memory.unfit.retain(|unfit| !is_replaced(unfit));
        self.clear(self.node(member), row);
    }

    fn clear(&mut self, node: &Node, row: usize) {
        for &field in &node.fields {
            self.records.clear(field, row);
        }
        if let Some((level, _)) = node.each {
            self.records.drop_elements(level, row);
        }
        for child in node.children_in_row() {
            self.clear(self.node(child), row);
        }
    }
}

/// Returns the next element and `true`, or the array's end and `false`.
#[inline(always)]
fn after_element(input: &[u8], at: usize) -> Result<(usize, bool), Broken> {
    let at = space(input, at);
    match byte(input, at) {
        b',' => Ok((space(input, at + 1), true)),
        b']' => Ok((at + 1, false)),
        _ => Expected::CommaOrBracket.at(at),
    }
}
