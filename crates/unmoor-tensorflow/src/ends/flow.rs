//! How data flows through a graph, as far as its nodes tell without being run.

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::NodeDef;

use crate::body::{Body, Edge, Role};

/// The starts of the names of ops that save, initialise, train, check or log.
const MACHINERY_OPS: &[&str] = &[
    "Save",
    "Restore",
    "MergeV2Checkpoints",
    "ShardedFile",
    "Assign",
    "Apply",
    "ResourceApply",
    "SparseApply",
    "ResourceSparseApply",
    "ResourceScatter",
    "Initialize",
    "LookupTableImport",
    "IsVariableInitialized",
    "VarIsInitializedOp",
    "QueueEnqueue",
    "QueueClose",
    "QueueSize",
    "MakeIterator",
    "IteratorToStringHandle",
    "NoOp",
    "Assert",
    "PrintV2",
    "TensorArrayClose",
    "ControlTrigger",
];
/// The scopes in which TensorFlow builds such things.
const MACHINERY_SCOPES: &[&str] = &[
    "save",
    "gradients",
    "gradient_tape",
    "AssignMovingAvg",
    "Initializer",
    "report_uninitialized_variables",
    "report_uninitialized_resources",
];

/// The scopes around a node, each without the number that makes it unique.
pub fn scopes(name: &str) -> impl Iterator<Item = &str> {
    let scopes = name.rsplit('/').skip(1);
    scopes.map(|scope| scope.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_'))
}

/// The first of these words that a name holds, in any letter case.
pub fn mentioned(name: &str, words: &[&'static str]) -> Option<&'static str> {
    let name = name.to_lowercase();
    words.iter().copied().find(|word| name.contains(word))
}

/// Whether a node belongs to saving, initialising, training, checking or logging.
fn is_machinery(node: &NodeDef) -> bool {
    // These are named after the first node that needs their value, and then shared with the rest.
    if matches!(&*node.op, "Switch" | "RefSwitch" | "Enter" | "RefEnter") {
        return false;
    }
    MACHINERY_OPS.iter().any(|start| node.op.starts_with(start))
        || node.op.contains("Summary")
        || scopes(&node.name).any(|scope| MACHINERY_SCOPES.contains(&scope))
}

/// The name of the optimiser, or just "gradients", if the graph trains.
pub fn optimiser(nodes: &[NodeDef]) -> Option<&str> {
    if let Some((_, name)) = nodes.iter().find_map(|node| node.op.split_once("Apply")) {
        return Some(name);
    }
    let is_gradient = |node: &NodeDef| scopes(&node.name).contains(&"gradients");
    nodes.iter().any(is_gradient).then_some("gradients")
}

/// The edges of a graph, seen from their sources.
pub struct Flow<'a, 'g> {
    pub graph: &'a Body<'g>,
    /// For each node, those that read one of its tensors.
    pub consumers: Vec<Vec<usize>>,
    /// For each node, whether it is machinery or follows from any.
    pub is_machinery: Vec<bool>,
}

impl<'a, 'g> Flow<'a, 'g> {
    pub fn new(graph: &'a Body<'g>) -> Self {
        let mut consumers = vec![Vec::new(); graph.nodes.len()];
        for (node, inputs) in graph.inputs.iter().enumerate() {
            for edge in inputs.data.iter().flatten() {
                consumers[edge.node].push(node);
            }
        }
        let mut flow = Self {
            graph,
            consumers,
            is_machinery: Vec::new(),
        };
        flow.is_machinery = flow.downstream(
            flow.nodes()
                .filter(|&node| is_machinery(&graph.nodes[node])),
        );
        flow
    }

    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.graph.nodes.len()
    }

    pub fn name(&self, node: usize) -> &'g str {
        &self.graph.nodes[node].name
    }

    /// The nodes whose tensors a node reads.
    pub fn producers(&self, node: usize) -> impl Iterator<Item = usize> {
        let edges = self.graph.inputs[node].data.iter().flatten();
        edges.map(|edge| edge.node)
    }

    /// The consumers that are no machinery.
    pub fn users(&self, node: usize) -> impl Iterator<Item = usize> {
        let consumers = self.consumers[node].iter().copied();
        consumers.filter(|&consumer| !self.is_machinery[consumer])
    }

    pub fn is_variable(&self, node: usize) -> bool {
        matches!(
            self.graph.op(node),
            "Variable" | "VariableV2" | "VarHandleOp"
        )
    }

    pub fn has_variables(&self) -> bool {
        self.nodes().any(|node| self.is_variable(node))
    }

    /// Whether a node stands for data from outside.
    pub fn is_placeholder(&self, node: usize) -> bool {
        let op = self.graph.op(node);
        let is_fed = matches!(op, "Placeholder" | "PlaceholderV2" | "IteratorGetNext")
            || op.starts_with("QueueDequeue");
        is_fed && !is_machinery(&self.graph.nodes[node])
    }

    pub fn placeholders(&self) -> impl Iterator<Item = usize> {
        self.nodes().filter(|&node| self.is_placeholder(node))
    }

    /// Marks the starts, and all that `next` leads to from there.
    pub fn reach<I: IntoIterator<Item = usize>>(
        &self,
        starts: impl IntoIterator<Item = usize>,
        next: impl Fn(usize) -> I,
    ) -> Vec<bool> {
        let mut is_reached = vec![false; self.graph.nodes.len()];
        let mut pending = Vec::from_iter(starts);
        while let Some(node) = pending.pop() {
            if !is_reached[node] {
                is_reached[node] = true;
                pending.extend(next(node));
            }
        }
        is_reached
    }

    /// Marks these nodes, and all that follow from them.
    pub fn downstream(&self, starts: impl IntoIterator<Item = usize>) -> Vec<bool> {
        self.reach(starts, |node| self.consumers[node].iter().copied())
    }

    /// For each node, whether it lies inside a branch or loop of TensorFlow 1. Its tensors then do
    /// not exist outside.
    pub fn nested_nodes(&self) -> Vec<bool> {
        let graph = self.graph;
        let mut depths = vec![0_usize; graph.nodes.len()];
        if graph.has(Role::Switch) {
            for node in graph.forward_order() {
                let edges = graph.inputs[node].edges();
                let arrivals = edges.map(|edge| depths[edge.node] + usize::from(self.opens(edge)));
                let deepest = arrivals.max().unwrap_or(0);
                depths[node] = deepest.saturating_sub(usize::from(graph.closes_construct(node)));
            }
        }
        depths.into_iter().map(|depth| depth > 0).collect()
    }

    /// Whether an edge leads into one more branch or loop.
    fn opens(&self, edge: Edge) -> bool {
        self.graph.role(edge.node) == Role::Enter || self.graph.enters_side(edge)
    }
}
