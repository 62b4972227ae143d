//! A stream's paths merged into one tree, which tells the reader what each value is for.

use bidtally_expr::{Column, Type};
use bidtally_plan::{FieldSource, Step, Stream};
use foldhash::HashMap;

use crate::records::is_presence;

/// An index into [`Tree::nodes`]. The record is node 0.
pub(crate) type NodeId = u32;

/// A place in a record that some path reaches.
#[derive(Debug, Default)]
pub(crate) struct Node {
    pub role: Role,
    /// A bit that tells it from its siblings, to notice repeated members. In a
    /// [wide](Tree::is_wide) tree, all have the same.
    pub sibling_bit: u64,
    /// The fields that take the value here.
    pub fields: Vec<usize>,
    /// Whether all of those only ask if it is there, so that they need not read it.
    pub is_only_noticed: bool,
    pub members: Vec<(Box<[u8]>, NodeId)>,
    /// The members of its members, under the names that flattening gives them, as `site.domain`.
    pub flattened: Vec<(Box<[u8]>, NodeId)>,
    /// A bit for the length of each of those names, modulo 64, to rule most names out at once.
    pub flattened_lengths: u64,
    /// All its [names](Self::names), if they are too many to look through.
    pub by_name: Option<Box<HashMap<Box<[u8]>, NodeId>>>,
    /// Whether a path goes on to a member, here or in an element. A string here may hold JSON.
    pub holds_members: bool,
    pub indexes: Vec<(usize, NodeId)>,
    /// The level that gets a row per element, and the elements' node.
    pub each: Option<(usize, NodeId)>,
}

/// The one thing that a node is for, so that the reader can go straight to it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Role {
    /// One field, which takes the value as it is.
    Plain(Column),
    /// Any other fields, and no path that goes on.
    Leaf,
    /// Only members.
    Object,
    /// Anything else.
    #[default]
    Mixed,
}

/// Up to this many names, looking through them is as quick as a hash.
const NAMES_SEARCHED_MAX: usize = 12;

#[derive(Debug)]
pub(crate) struct Tree {
    pub nodes: Vec<Node>,
    /// Whether it has more members than a word has bits.
    pub is_wide: bool,
}

impl Tree {
    pub fn new(stream: &Stream) -> Self {
        let mut tree = Self { nodes: vec![Node::default()], is_wide: false };
        for path in &stream.levels {
            tree.reach(stream, path);
        }
        for (index, field) in stream.fields.iter().enumerate() {
            if let FieldSource::Path(path) = &field.source {
                let node = tree.reach(stream, &path.steps);
                tree.nodes[node].fields.push(index);
            }
        }
        // Children come after their parents.
        for index in (0..tree.nodes.len()).rev() {
            tree.look_down(index);
        }
        // A flattened name stands beside an outer object's members, so bits run on across the tree.
        let members = tree.nodes.iter().flat_map(|node| &node.members).map(|(_, child)| *child);
        let members: Vec<_> = members.collect();
        tree.is_wide = members.len() > 64;
        for (place, member) in members.into_iter().enumerate() {
            tree.nodes[member as usize].sibling_bit = if tree.is_wide { 1 } else { 1 << place };
        }
        for node in &mut tree.nodes {
            node.role = role(node, stream);
            node.is_only_noticed =
                node.fields.iter().map(|it| &stream.fields[*it]).all(is_presence);
            if node.names().count() > NAMES_SEARCHED_MAX {
                node.by_name = Some(Box::new(node.names().cloned().collect()));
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
                self.nodes.push(Node::default());
            }
            at = child as usize;
        }
        at
    }

    /// Works out what a node takes from its children, which must have had their turn.
    fn look_down(&mut self, index: usize) {
        let node = &self.nodes[index];
        let mut flattened = Vec::new();
        for (outer, child) in &node.members {
            for (inner, target) in self.nodes[*child as usize].names() {
                let name: Box<[u8]> = [outer, &b"."[..], inner].concat().into();
                if !node.members.iter().chain(&flattened).any(|(known, _)| *known == name) {
                    flattened.push((name, *target));
                }
            }
        }
        let mut elements = node.indexes.iter().copied().chain(node.each);
        let holds_members = !node.members.is_empty()
            || elements.any(|(_, element)| self.nodes[element as usize].holds_members);
        let node = &mut self.nodes[index];
        node.flattened_lengths =
            flattened.iter().fold(0, |bits, (name, _)| bits | 1 << (name.len() % 64));
        (node.flattened, node.holds_members) = (flattened, holds_members);
    }

    /// Whether a field's path goes through a node.
    pub fn leads_to(&self, node: &Node, field: usize) -> bool {
        node.fields.contains(&field) || self.passes(node, field)
    }

    /// Whether a field's path goes on beyond a node.
    pub fn passes(&self, node: &Node, field: usize) -> bool {
        let each = node.each.map(|(_, element)| element);
        let mut children = node.children_in_row().chain(each);
        children.any(|child| self.leads_to(&self.nodes[child as usize], field))
    }
}

impl Node {
    /// Whether no path goes on from here.
    pub fn is_leaf(&self) -> bool {
        self.members.is_empty() && self.indexes.is_empty() && self.each.is_none()
    }

    /// The column of the one `uint` or `int` field that it is for.
    pub fn integer(&self) -> Option<Column> {
        let Role::Plain(column) = self.role else { return None };
        matches!(column.ty, Type::Uint | Type::Int).then_some(column)
    }

    /// Each name that an object here is read by, and the node that it leads to.
    pub fn names(&self) -> impl Iterator<Item = &(Box<[u8]>, NodeId)> {
        self.members.iter().chain(&self.flattened)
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
            if whole && !is_presence(field) { Role::Plain(field.column) } else { Role::Leaf }
        }
        ([_, ..], true, true) => Role::Leaf,
        _ => Role::Mixed,
    }
}
