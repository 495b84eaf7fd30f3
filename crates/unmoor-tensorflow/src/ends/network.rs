//! Tells the parts of a training graph apart: weights, data, labels and layers.

use std::collections::VecDeque;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::end::End;
use super::flow::{Flow, mentioned};
use crate::body::Edge;

/// The starts of the names of ops that apply weights to data. The first kind that a graph has makes
/// its layers: the later ones are those of a linear regression.
const LAYER_OPS: [&[&str]; 3] = [
    &[
        "MatMul",
        "BatchMatMul",
        "Einsum",
        "Conv",
        "DepthwiseConv",
        "Gather",
        "ResourceGather",
        "SparseTensorDenseMatMul",
        "LSTMBlockCell",
        "BlockLSTM",
        "GRUBlockCell",
        "CudnnRNN",
    ],
    &["Mul"],
    &["Add", "BiasAdd"],
];
/// Words in the names of layers that judge a model, and are no part of it.
const JUDGE_WORDS: &[&str] = &["discrim", "critic", "loss"];

/// A set of sources, each with a bit. All sources past the 127th share the last bit.
pub type Sources = u128;

fn bit(position: usize) -> Sources {
    1 << position.min(127)
}

fn only_measures(op: &str) -> bool {
    matches!(
        op,
        "Shape" | "ShapeN" | "Size" | "Rank" | "ZerosLike" | "OnesLike"
    )
}

/// For each node, whether its value follows from a variable, or from one that was frozen.
fn learned_nodes(flow: &Flow) -> Vec<bool> {
    let has_variables = flow.has_variables();
    let is_start = |&node: &usize| {
        let name = flow.name(node);
        let is_read = name.ends_with("/read") || name.contains("/ReadVariableOp");
        flow.is_variable(node) || !has_variables && is_read
    };
    flow.reach(flow.nodes().filter(is_start), |node| {
        let consumers = flow.consumers[node].iter().copied();
        consumers.filter(|&consumer| !only_measures(flow.graph.op(consumer)))
    })
}

pub struct Network<'a, 'g> {
    pub flow: &'a Flow<'a, 'g>,
    /// The tensors through which data comes in. Those that the user named come first.
    sources: Vec<Edge<'g>>,
    /// For each node, the sources on whose values it depends.
    pub sources_of: Vec<Sources>,
    /// The sources that the user named.
    pub named: Sources,
    /// The sources that reach a layer. The others are labels, or settings of the training.
    pub data: Sources,
    /// For each node, whether it follows from a variable.
    is_learned: Vec<bool>,
    /// The nodes that apply weights to data, without those of a discriminator or a loss.
    pub layers: Vec<usize>,
}

impl<'a, 'g> Network<'a, 'g> {
    pub fn new(flow: &'a Flow<'a, 'g>, fed: &[End]) -> Self {
        let edge = |end: &End| {
            Some(Edge {
                index: end.index,
                ..Edge::first_of(flow.graph.position(&end.node)?)
            })
        };
        let mut sources = fed.iter().filter_map(edge).collect_vec();
        let named = (0..sources.len()).fold(0, |all, position| all | bit(position));
        let edges = flow
            .graph
            .inputs
            .iter()
            .flat_map(|inputs| inputs.data.iter().flatten());
        sources.extend(edges.filter(|edge| flow.is_placeholder(edge.node)));
        let mut network = Self {
            flow,
            sources: sources.into_iter().unique().collect(),
            sources_of: Vec::new(),
            named,
            data: 0,
            is_learned: learned_nodes(flow),
            layers: Vec::new(),
        };
        network.sources_of = network.trace_sources();
        network.layers = network.find_layers();
        network.data = network
            .layers
            .iter()
            .fold(0, |all, &layer| all | network.sources_of[layer]);
        network
    }

    /// The inputs on whose values a node's value depends: not those that it only measures, and not
    /// the condition that routes it.
    pub fn operands(&self, node: usize) -> impl Iterator<Item = Edge<'g>> {
        let count = match self.flow.graph.op(node) {
            op if only_measures(op) => 0,
            "Switch" => 1,
            _ => usize::MAX,
        };
        let edges = self.flow.graph.inputs[node].data.iter().take(count);
        edges.flatten().copied()
    }

    /// A set only grows, and at most once for each bit, so this ends even in a loop.
    fn trace_sources(&self) -> Vec<Sources> {
        let flow = self.flow;
        let bits: FxHashMap<Edge, Sources> =
            self.sources.iter().copied().zip((0..).map(bit)).collect();
        let mut sources_of = vec![0; flow.graph.nodes.len()];
        let mut is_pending = vec![true; flow.graph.nodes.len()];
        let mut pending = VecDeque::from(flow.graph.forward_order());
        while let Some(node) = pending.pop_front() {
            is_pending[node] = false;
            let arriving = |edge: Edge| bits.get(&edge).copied().unwrap_or(sources_of[edge.node]);
            let all = self
                .operands(node)
                .fold(0, |all, edge| all | arriving(edge));
            if all == sources_of[node] {
                continue;
            }
            sources_of[node] = all;
            for user in flow.users(node) {
                if !is_pending[user] {
                    is_pending[user] = true;
                    pending.push_back(user);
                }
            }
        }
        sources_of
    }

    /// The operand of a node that follows from variables and from no data.
    pub fn weight_of(&self, node: usize) -> Option<usize> {
        let mut operands = self.operands(node).map(|edge| edge.node);
        operands.find(|&operand| self.is_learned[operand] && self.sources_of[operand] == 0)
    }

    /// The variable behind a node's weight.
    pub fn variable_of(&self, node: usize) -> Option<usize> {
        let earlier = |&node: &usize| {
            self.flow
                .producers(node)
                .find(|&input| self.is_learned[input])
        };
        // A weight is at most read, masked, normalised and reshaped.
        let mut lineage = std::iter::successors(self.weight_of(node), earlier).take(16);
        lineage.find(|&node| self.flow.is_variable(node))
    }

    pub fn is_labelled(&self, node: usize) -> bool {
        self.sources_of[node] & !self.data != 0
    }

    fn find_layers(&self) -> Vec<usize> {
        let flow = self.flow;
        let applies_weights = |node: usize| {
            !flow.is_machinery[node] && self.sources_of[node] != 0 && self.weight_of(node).is_some()
        };
        let weighted = flow
            .nodes()
            .filter(|&node| applies_weights(node))
            .collect_vec();
        for starts in LAYER_OPS {
            let is_layer = |&node: &usize| {
                starts
                    .iter()
                    .any(|start| flow.graph.op(node).starts_with(start))
            };
            let layers = weighted.iter().copied().filter(is_layer);
            let (judges, others): (Vec<_>, Vec<_>) =
                layers.partition(|&layer| self.is_judge(layer));
            if !others.is_empty() {
                return others;
            }
            if !judges.is_empty() {
                return judges;
            }
        }
        Vec::new()
    }

    fn is_judge(&self, layer: usize) -> bool {
        let variable = self
            .variable_of(layer)
            .map_or("", |node| self.flow.name(node));
        let is_named_so = |name: &str| mentioned(name, JUDGE_WORDS).is_some();
        // `actor_critic` is the name of a whole model.
        let is_actor = mentioned(self.flow.name(layer), &["actor"]).is_some();
        !is_actor && (is_named_so(self.flow.name(layer)) || is_named_so(variable))
    }

    /// The sources that must be fed to compute a node.
    pub fn needs(&self, node: usize) -> Vec<End> {
        let graph = self.flow.graph;
        let sources: FxHashSet<Edge> = self.sources.iter().copied().collect();
        let is_reached = self.flow.reach([node], |node| {
            let edges = graph.inputs[node].edges();
            edges
                .filter(|edge| !sources.contains(edge))
                .map(|edge| edge.node)
        });
        let reached = self.flow.nodes().filter(|&node| is_reached[node]);
        let edges = reached.flat_map(|node| graph.inputs[node].data.iter().flatten());
        let needed = edges
            .filter(|edge| sources.contains(edge))
            .map(|edge| (edge.node, edge.index));
        let end = |(node, index)| End::output_of(self.flow.name(node), index);
        needed.sorted().dedup().map(end).collect()
    }
}
