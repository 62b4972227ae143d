//! JSON text to records.

mod automaton;
mod framing;
mod member;
mod reader;
mod run;
mod scan;
mod skip;
mod survey;
mod template;
#[cfg(test)]
mod tests;
mod token;
mod tree;
mod unordered;

use std::ops::Range;

use bidtally_plan::Stream;

pub(crate) use framing::Framing;
pub use survey::Found;
pub(crate) use survey::survey;
pub(crate) use token::Broken;

use crate::bounds::give_back;
use crate::format::{ChunkContext, InputFormat, Rest, context_as};
use crate::records::{Pass, Records};
use crate::reject::Fault;
use automaton::Automaton;
use framing::Visitor;
use reader::{Memory, RecordReader};
use scan::{Kernel, Portable, Scan};
use tree::Tree;
use unordered::Unordered;

/// In the order of their numbers in a packed chunk.
const FRAMINGS: [Framing; 2] = [Framing::Outside, Framing::InArray];

/// The JSON format: the stream's paths, and the layout learned from its records.
#[derive(Debug)]
pub(crate) struct Json {
    kernel: Kernel,
    tree: Tree,
    memory: Memory,
    automaton: Automaton,
    /// While a file is split, the framing at the end of the last chunk.
    framing: Framing,
}

impl InputFormat for Json {
    fn new(stream: &Stream) -> Self {
        let tree = Tree::new(stream);
        let mut memory = Memory::default();
        memory.last_read_in.resize(if tree.is_wide { tree.nodes.len() } else { 0 }, 0);
        memory.arrays.resize_with(stream.layout.level_count(), Default::default);
        for (level, element) in tree.nodes.iter().filter_map(|node| node.each) {
            memory.arrays[level].1 = Unordered::new(&tree, &tree.nodes[element as usize]);
        }
        let automaton = Automaton::new(&tree, stream.layout.level_count());
        Self { kernel: Kernel::best(), tree, memory, automaton, framing: Framing::Outside }
    }

    fn is_record(_: &Stream, _: &[u8]) -> bool {
        false
    }

    fn read(&mut self, context: &ChunkContext, records: &mut Records, pass: &mut Pass) {
        let framing = framing_of(context);
        match self.kernel {
            Kernel::Portable => self.read_with(Portable, framing, records, pass),
            Kernel::Vector(vector) => self.read_with(vector, framing, records, pass),
        }
        give_back(&mut self.memory.unescaped);
    }

    fn make_portable(&mut self) {
        self.kernel = Kernel::Portable;
    }

    fn detects_truncation(&self) -> bool {
        true
    }

    fn split(&mut self, text: &[u8], rest: Rest) -> Option<(usize, ChunkContext)> {
        let (end, framing) = match rest {
            Rest::Nothing => (text.len(), Framing::Outside),
            Rest::More => last_boundary(text, self.framing)?,
            // A record that is still open this far on is broken. So may each line in it be, and
            // reading this far again for each would take quadratic time.
            Rest::MoreThanFits => last_boundary(text, self.framing)
                .or_else(|| Some((memchr::memmem::rfind(text, b"\n{")? + 1, Framing::Outside)))?,
        };
        Some((end, Some(Box::new([std::mem::replace(&mut self.framing, framing), framing]))))
    }

    fn resume(&mut self, text: &[u8]) -> Option<usize> {
        self.framing = Framing::Outside;
        framing::next_line_with_brace(text, 0)
    }

    fn pack(&self, context: &ChunkContext, skipped: &[u8]) -> (Vec<u64>, &[u8]) {
        let [start, end] = framing_of(context);
        let start = if skipped.is_empty() { start } else { Framing::Outside };
        (vec![0, start as u64, end as u64], &[])
    }

    fn unpack(&self, _: &Stream, numbers: &[u64], _: &mut &[u8]) -> Option<ChunkContext> {
        let &[0, start, end] = numbers else { return None };
        Some(Some(Box::new([*FRAMINGS.get(start as usize)?, *FRAMINGS.get(end as usize)?])))
    }
}

/// The context of a chunk of JSON is the framing at its start and at its end.
fn framing_of(context: &ChunkContext) -> [Framing; 2] {
    context_as(context).copied().unwrap_or([Framing::Outside; 2])
}

impl Json {
    fn read_with(
        &mut self,
        scan: impl Scan,
        framing: [Framing; 2],
        records: &mut Records,
        pass: &mut Pass,
    ) {
        let (input, tree, memory) = (pass.input, &self.tree, &mut self.memory);
        let reader = RecordReader { scan, input, tree, memory, records, deepest: 0, elements: 0 };
        let mut visitor = Reading { reader, automaton: &mut self.automaton, pass };
        scan.enter(
            #[inline(always)]
            || framing::walk(input, framing, &mut visitor),
        );
    }
}

/// The last place where the front of a longer input can be split off, and the framing there.
pub(crate) fn last_boundary(input: &[u8], framing: Framing) -> Option<(usize, Framing)> {
    match Kernel::best() {
        Kernel::Portable => framing::last_boundary(Portable, input, framing),
        Kernel::Vector(vector) => framing::last_boundary(vector, input, framing),
    }
}

struct Reading<'a, 'b, 'c, S> {
    reader: RecordReader<'a, S>,
    automaton: &'b mut Automaton,
    pass: &'b mut Pass<'c>,
}

impl<S: Scan> Visitor for Reading<'_, '_, '_, S> {
    #[inline(always)]
    fn record(&mut self, at: usize) -> Result<usize, Broken> {
        let reader = &mut self.reader;
        let (end, fault) = if reader.input[at] == b'{' {
            reader.record(self.automaton, at)?
        } else {
            (framing::stray_element(reader.scan, reader.input, at)?, Some(Fault::NotAnObject))
        };
        reader.records.end(self.pass, at..end, fault);
        Ok(end)
    }

    fn broken(&mut self, skipped: Range<usize>, broken: Broken) {
        self.reader.records.end(self.pass, skipped, Some(Fault::BrokenJson(broken)));
    }

    fn unclosed(&mut self, at: usize) {
        let at = self.reader.input[..at].trim_ascii_end().len();
        self.reader.records.end(self.pass, at..at, Some(Fault::UnclosedArray));
    }
}
