//! JSON text to records.

mod framing;
mod guess;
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

pub(crate) use framing::{Framing, next_line_with_brace};
pub(crate) use scan::Kernel;
pub use survey::Found;
pub(crate) use survey::survey;
pub(crate) use token::Broken;

use crate::bounds::give_back;
use crate::records::{Pass, Records};
use crate::reject::Fault;
use framing::Visitor;
use reader::{Memory, Reader};
use scan::{Portable, Scan};
use tree::Tree;
use unordered::Unordered;

/// The JSON side of a decoder: the stream's paths, and the layout learned from its records.
#[derive(Debug)]
pub(crate) struct Json {
    pub kernel: Kernel,
    tree: Tree,
    memory: Memory,
}

impl Json {
    pub fn new(stream: &Stream) -> Self {
        let tree = Tree::new(stream);
        let mut memory = Memory::default();
        memory.guesses.resize_with(tree.guess_count, Default::default);
        memory.last_read_in.resize(if tree.is_wide { tree.nodes.len() } else { 0 }, 0);
        memory.arrays.resize_with(stream.layout.level_count(), Default::default);
        for (level, element) in tree.nodes.iter().filter_map(|node| node.each) {
            memory.arrays[level].1 = Unordered::new(&tree, &tree.nodes[element as usize]);
        }
        Self { kernel: Kernel::best(), tree, memory }
    }

    pub fn read(&mut self, framing: [Framing; 2], records: &mut Records, pass: &mut Pass) {
        match self.kernel {
            Kernel::Portable => self.read_with(Portable, framing, records, pass),
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx2(avx2) => self.read_with(avx2, framing, records, pass),
        }
        give_back(&mut self.memory.unescaped);
    }

    fn read_with(
        &mut self,
        scan: impl Scan,
        framing: [Framing; 2],
        records: &mut Records,
        pass: &mut Pass,
    ) {
        let (input, tree, memory) = (pass.input, &self.tree, &mut self.memory);
        let reader = Reader { scan, input, tree, memory, records, deepest: 0, elements: 0 };
        let mut visitor = Reading { reader, pass };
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
        #[cfg(target_arch = "x86_64")]
        Kernel::Avx2(avx2) => framing::last_boundary(avx2, input, framing),
    }
}

struct Reading<'a, 'b, 'c, S> {
    reader: Reader<'a, S>,
    pass: &'b mut Pass<'c>,
}

impl<S: Scan> Visitor for Reading<'_, '_, '_, S> {
    #[inline(always)]
    fn record(&mut self, at: usize) -> Result<usize, Broken> {
        let reader = &mut self.reader;
        let (end, fault) = if reader.input[at] == b'{' {
            reader.record(at)?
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
