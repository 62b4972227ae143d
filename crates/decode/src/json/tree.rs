//! A stream's paths merged into one tree, which tells the reader what each value is for.

use bidtally_expr::{Column, Type};
use bidtally_plan::{FieldSource, Step, Stream};

/// An index into [`Tree::nodes`]. The record is node 0.
pub(crate) type NodeId = u32;

/// A place in a record that some path reaches.
#[derive(Debug, Default)]
pub(crate) struct Node {
    pub role: Role,
    /// A bit that tells it from its siblings, to notice repeated members. It may be shared.
    pub sibling_bit: u64,
    /// The fields that take the value here.
    pub fields: Vec<usize>,
    pub members: Vec<(Box<[u8]>, NodeId)>,
    pub indexes: Vec<(usize, NodeId)>,
    /// The level that gets a row per element, and the elements' node.
    pub each: Option<(usize, NodeId)>,
    /// Where the guesses for this node's members start.
    pub first_guess: usize,
}

/// The one thing that a node is for, so that the reader can go straight to it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Role {
    /// One `uint` or `int` field.
    Integer(Column),
    /// Any other fields, and no path that goes on.
    Leaf,
    /// Only members.
    Object,
    /// Anything else.
    #[default]
    Mixed,
}

/// Members of one object that get a guess of their own. Later ones share the last.
pub(crate) const GUESSES_PER_OBJECT: usize = 32;

#[derive(Debug)]
pub(crate) struct Tree {
    pub nodes: Vec<Node>,
    pub guess_count: usize,
}

impl Tree {
    pub fn new(stream: &Stream) -> Self {
        let mut tree = Self { nodes: vec![Node::default()], guess_count: 0 };
        for path in &stream.levels {
            tree.reach(stream, path);
        }
        for (index, field) in stream.fields.iter().enumerate() {
            if let FieldSource::Path(path) = &field.source {
                let node = tree.reach(stream, &path.steps);
                tree.nodes[node].fields.push(index);
            }
        }
        for (index, node) in tree.nodes.iter_mut().enumerate() {
            node.role = role(node, stream);
            if index == 0 || !node.members.is_empty() {
                node.first_guess = tree.guess_count;
                tree.guess_count += GUESSES_PER_OBJECT;
            }
        }
        tree
    }

    /// Finds the node at the end of a path, adding those that are missing.
    fn reach(&mut self, stream: &Stream, steps: &[Step]) -> usize {
        let mut at = 0;
        for (depth, step) in steps.iter().enumerate() {
            let new = self.nodes.len() as NodeId;
            let node = &mut self.nodes[at];
            let sibling_bit = 1 << (node.members.len() % 64);
            let child = match step {
                Step::Member(name) => find_or_add(&mut node.members, name.as_bytes().into(), new),
                Step::Index(index) => find_or_add(&mut node.indexes, *index, new),
                Step::Each => {
                    let level = stream.levels.iter().position(|path| path[..] == steps[..=depth]);
                    let level = level.expect("a plan has a level for each array in its paths");
                    node.each.get_or_insert((level, new)).1
                }
            };
            if child == new {
                self.nodes.push(Node { sibling_bit, ..Node::default() });
            }
            at = child as usize;
        }
        at
    }

    /// Whether a field's path goes through a node.
    pub fn leads_to(&self, node: NodeId, field: usize) -> bool {
        let node = &self.nodes[node as usize];
        let each = node.each.map(|(_, element)| element);
        node.fields.contains(&field)
            || node.children_in_row().chain(each).any(|child| self.leads_to(child, field))
    }
}

impl Node {
    /// Whether no path goes on from here.
    pub fn is_leaf(&self) -> bool {
        self.members.is_empty() && self.indexes.is_empty() && self.each.is_none()
    }

    /// The children whose fields lie in the same row as this node's.
    pub fn children_in_row(&self) -> impl Iterator<Item = NodeId> {
        let members = self.members.iter().map(|(_, child)| *child);
        members.chain(self.indexes.iter().map(|(_, child)| *child))
    }
}

fn find_or_add<K: PartialEq>(children: &mut Vec<(K, NodeId)>, key: K, new: NodeId) -> NodeId {
    if let Some((_, child)) = children.iter().find(|(known, _)| *known == key) {
        return *child;
    }
    children.push((key, new));
    new
}

fn role(node: &Node, stream: &Stream) -> Role {
    if !node.indexes.is_empty() {
        return Role::Mixed;
    }
    match (&node.fields[..], node.members.is_empty(), node.each.is_none()) {
        ([], false, true) => Role::Object,
        (&[field], true, true) => {
            let field = &stream.fields[field];
            let whole =
                matches!(&field.source, FieldSource::Path(path) if path.parameter.is_none());
            let integer = matches!(field.column.ty, Type::Uint | Type::Int);
            if whole && integer { Role::Integer(field.column) } else { Role::Leaf }
        }
        ([_, ..], true, true) => Role::Leaf,
        _ => Role::Mixed,
    }
}
