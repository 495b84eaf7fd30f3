//! The nodes of a graph or a function, with their edges looked up by name.

use rustc_hash::FxHashMap;
use unmoor_formats::proto::tensorflow::NodeDef;

/// One output of a node, as an input names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge<'g> {
    /// The node's position. Those past the last node are a function's arguments.
    pub node: usize,
    /// In a function, the output argument that `index` counts within.
    pub group: Option<&'g str>,
    pub index: usize,
}

impl Edge<'_> {
    /// The first output of a node.
    pub fn first_of(node: usize) -> Self {
        Self {
            node,
            group: None,
            index: 0,
        }
    }
}

/// What a node waits for.
#[derive(Default)]
pub struct Inputs<'g> {
    /// In order. A name that no node has is kept for the message.
    pub data: Vec<Result<Edge<'g>, &'g str>>,
    pub control: Vec<usize>,
}

impl<'g> Inputs<'g> {
    /// Every edge, with a control input as one from the first output.
    pub fn edges(&self) -> impl Iterator<Item = Edge<'g>> {
        let control = self.control.iter().copied().map(Edge::first_of);
        self.data.iter().flatten().copied().chain(control)
    }
}

/// The part that a node plays in control flow, so that walks need not compare the names of ops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Identity,
    Switch,
    Merge,
    Enter,
    Exit,
    NextIteration,
    LoopCond,
    Other,
}

impl Role {
    fn of(node: &NodeDef) -> Self {
        match node.op.strip_prefix("Ref").unwrap_or(&node.op) {
            "Identity" => Self::Identity,
            "Switch" => Self::Switch,
            "Merge" => Self::Merge,
            "Enter" => Self::Enter,
            "Exit" => Self::Exit,
            "NextIteration" => Self::NextIteration,
            "LoopCond" => Self::LoopCond,
            _ => Self::Other,
        }
    }
}

pub struct Body<'g> {
    pub nodes: &'g [NodeDef],
    /// For each node and then each argument.
    pub inputs: Vec<Inputs<'g>>,
    roles: Vec<Role>,
    positions: FxHashMap<&'g str, usize>,
}

/// `name:2` as the node's name and the output's number, which is 0 if it is left out.
pub fn split_tensor_name(name: &str) -> (&str, usize) {
    name.rsplit_once(':')
        .and_then(|(node, index)| Some((node, index.parse().ok()?)))
        .unwrap_or((name, 0))
}

impl<'g> Body<'g> {
    pub fn new(nodes: &'g [NodeDef], arguments: impl IntoIterator<Item = &'g str>) -> Self {
        let names: Vec<&str> = nodes
            .iter()
            .map(|node| &*node.name)
            .chain(arguments)
            .collect();
        let mut body = Self {
            nodes,
            inputs: Vec::new(),
            roles: nodes.iter().map(Role::of).collect(),
            positions: names.iter().copied().zip(0..).collect(),
        };
        let inputs = |node: &'g NodeDef| {
            let mut inputs = Inputs {
                data: Vec::with_capacity(node.input.len()),
                control: Vec::new(),
            };
            for name in &node.input {
                match name.strip_prefix('^') {
                    Some(name) => inputs.control.extend(body.position(name)),
                    None => inputs.data.push(body.edge(name).ok_or(name)),
                }
            }
            inputs
        };
        body.inputs = nodes.iter().map(inputs).collect();
        body.inputs.resize_with(names.len(), Inputs::default);
        body
    }

    pub fn position(&self, node: &str) -> Option<usize> {
        self.positions.get(node).copied()
    }

    /// The edge for `node`, `node:1` or `node:group:1`.
    pub fn edge(&self, name: &'g str) -> Option<Edge<'g>> {
        let (rest, index) = split_tensor_name(name);
        let (node, group) = rest
            .split_once(':')
            .map_or((rest, None), |(node, group)| (node, Some(group)));
        Some(Edge {
            node: self.position(node)?,
            group,
            index,
        })
    }

    /// A node's op, without the prefix that marks the variant for references. Empty for an
    /// argument.
    pub fn op(&self, node: usize) -> &'g str {
        self.nodes
            .get(node)
            .map_or("", |node| node.op.strip_prefix("Ref").unwrap_or(&node.op))
    }

    pub fn role(&self, node: usize) -> Role {
        self.roles.get(node).copied().unwrap_or(Role::Other)
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub fn input(&self, node: usize, position: usize) -> Option<Edge<'g>> {
        self.inputs[node].data.get(position)?.ok()
    }

    /// Follows first inputs back for as long as the role is one of these.
    pub fn behind(&self, mut edge: Edge<'g>, roles: &[Role]) -> Edge<'g> {
        // The limit ends the walk in a damaged graph whose edges form a cycle.
        for _ in 0..self.nodes.len().min(1000) {
            match self.input(edge.node, 0) {
                Some(input) if roles.contains(&self.role(edge.node)) => edge = input,
                _ => break,
            }
        }
        edge
    }

    /// The nodes that a node waits for, but for those of a loop's previous round.
    pub fn forward_inputs(&self, node: usize) -> impl Iterator<Item = Edge<'g>> {
        let edges = self.inputs[node].edges();
        edges.filter(|edge| self.role(edge.node) != Role::NextIteration)
    }

    pub fn is_loop_merge(&self, node: usize) -> bool {
        let is_back_edge = |edge: Edge| self.role(edge.node) == Role::NextIteration;
        self.role(node) == Role::Merge && self.inputs[node].edges().any(is_back_edge)
    }

    /// Whether an edge leads from a Switch into one more side of a branch.
    pub fn enters_side(&self, edge: Edge) -> bool {
        let (Some(data), Some(condition)) = (self.input(edge.node, 0), self.input(edge.node, 1))
        else {
            return false;
        };
        if self.role(edge.node) != Role::Switch || self.role(condition.node) == Role::LoopCond {
            return false;
        }
        // Early releases switch an outer value twice when a side returns it as it is.
        let is_repeated = self.role(data.node) == Role::Switch
            && self.input(data.node, 1) == Some(condition)
            && (data.group, data.index) == (edge.group, edge.index);
        !is_repeated
    }

    /// Whether a node gives a result of a branch or of a loop.
    pub fn closes_construct(&self, node: usize) -> bool {
        match self.role(node) {
            Role::Exit => true,
            Role::Merge => self.inputs[node].data.len() > 1 && !self.is_loop_merge(node),
            _ => false,
        }
    }

    /// All nodes, each after its [forward inputs](Self::forward_inputs) unless they form a cycle.
    pub fn forward_order(&self) -> Vec<usize> {
        let mut order = Vec::with_capacity(self.nodes.len());
        let mut is_seen = vec![false; self.inputs.len()];
        let mut pending: Vec<_> = (0..self.nodes.len())
            .rev()
            .map(|node| (node, false))
            .collect();
        while let Some((node, is_leaving)) = pending.pop() {
            if is_leaving {
                order.push(node);
            } else if !is_seen[node] {
                is_seen[node] = true;
                pending.push((node, true));
                pending.extend(self.forward_inputs(node).map(|edge| (edge.node, false)));
            }
        }
        order
    }
}
