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
        let control = self.control.iter().map(|&node| Edge {
            node,
            group: None,
            index: 0,
        });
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

    /// A node's op, without the prefix that marks the variant for references. Empty for an argument.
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
        for _ in 0..self.nodes.len().min(1000) {
            match self
                .input(edge.node, 0)
                .filter(|_| roles.contains(&self.role(edge.node)))
            {
                Some(input) => edge = input,
                None => break,
            }
        }
        edge
    }
}
