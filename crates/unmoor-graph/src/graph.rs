use std::rc::Rc;

use crate::{Call, Fact};

/// A value of the graph. It is defined once and never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

/// A node of the graph. A node's inputs come from nodes with lower ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl From<Value> for usize {
    fn from(value: Value) -> Self {
        value.0 as usize
    }
}

impl From<NodeId> for usize {
    fn from(id: NodeId) -> Self {
        id.0 as usize
    }
}

/// The top level of the graph, or one region of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    id: u32,
    depth: u32,
}

impl Scope {
    /// The top level. Constants and the model's inputs live here.
    pub const ROOT: Scope = Scope { id: 0, depth: 0 };

    /// How many regions lie around it.
    pub fn depth(self) -> usize {
        self.depth as usize
    }
}

/// The place in the source file that something came from.
#[derive(Debug, Default)]
pub struct Origin {
    /// The name of the node or layer.
    pub name: String,
    /// Its op or class.
    pub kind: String,
}

/// A branch or a loop body. Its nodes use outer values directly.
#[derive(Clone)]
pub struct Region {
    /// The scope of its nodes.
    pub scope: Scope,
    /// The values that the owning node supplies.
    pub params: Vec<Value>,
    /// The values that it hands back.
    pub results: Vec<Value>,
}

/// One application of an op.
pub struct Node<Op> {
    /// What it computes.
    pub op: Op,
    /// What from.
    pub inputs: Vec<Value>,
    /// What it defines.
    pub outputs: Vec<Value>,
    /// The regions that it owns.
    pub regions: Vec<Region>,
    /// Where it runs.
    pub scope: Scope,
    /// Where it came from.
    pub origin: Rc<Origin>,
}

/// What defines a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A constant, an input of the model, or a parameter of a region.
    Given,
    /// The output of a node, by position.
    Node(NodeId, usize),
}

struct Definition {
    fact: Rc<Fact>,
    source: Source,
    scope: Scope,
    origin: Rc<Origin>,
}

/// An SSA graph that only grows. A rewrite adds nodes and points the outputs at them; whatever the
/// outputs no longer reach is dead, and is never written.
pub struct Graph<Op> {
    nodes: Vec<Rc<Node<Op>>>,
    values: Vec<Definition>,
    scopes: u32,
}

impl<Op> Default for Graph<Op> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            values: Vec::new(),
            scopes: 0,
        }
    }
}

impl<Op> Graph<Op> {
    /// A new scope inside `parent`.
    pub fn add_scope(&mut self, parent: Scope) -> Scope {
        self.scopes += 1;
        Scope {
            id: self.scopes,
            depth: parent.depth + 1,
        }
    }

    /// Adds a value that no node defines.
    pub fn add_given(&mut self, fact: Fact, scope: Scope, origin: Rc<Origin>) -> Value {
        self.define(fact, Source::Given, scope, origin)
    }

    /// Adds a node, with one new output for each fact.
    pub fn add_node(&mut self, mut node: Node<Op>, facts: Vec<Fact>) -> Vec<Value> {
        let id = NodeId(self.nodes.len() as u32);
        for (position, fact) in facts.into_iter().enumerate() {
            let output = self.define(
                fact,
                Source::Node(id, position),
                node.scope,
                node.origin.clone(),
            );
            node.outputs.push(output);
        }
        let outputs = node.outputs.clone();
        self.nodes.push(Rc::new(node));
        outputs
    }

    fn define(&mut self, fact: Fact, source: Source, scope: Scope, origin: Rc<Origin>) -> Value {
        // Every importer and every pass comes by here.
        Call::stop_if_cancelled();
        self.values.push(Definition {
            fact: Rc::new(fact),
            source,
            scope,
            origin,
        });
        Value(self.values.len() as u32 - 1)
    }

    /// How many values were ever added.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// Every node that was ever added, oldest first.
    pub fn nodes(&self) -> &[Rc<Node<Op>>] {
        &self.nodes
    }

    /// A node by its id.
    pub fn node(&self, id: NodeId) -> &Rc<Node<Op>> {
        &self.nodes[id.0 as usize]
    }

    /// What is known of a value.
    pub fn fact(&self, value: Value) -> &Rc<Fact> {
        &self.values[value.0 as usize].fact
    }

    /// What defines a value.
    pub fn source(&self, value: Value) -> Source {
        self.values[value.0 as usize].source
    }

    /// Where a value is defined.
    pub fn scope(&self, value: Value) -> Scope {
        self.values[value.0 as usize].scope
    }

    /// Where a value came from.
    pub fn origin(&self, value: Value) -> &Rc<Origin> {
        &self.values[value.0 as usize].origin
    }
}
