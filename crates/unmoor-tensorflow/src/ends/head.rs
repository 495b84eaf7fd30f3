//! The *head* of a network is what follows a last layer by the steps that end a network: a bias, an
//! activation, a reshape. Some of its nodes are *results*: the activations, and whatever is
//! compared with a label or has a telling name. The rest may just prepare a loss.

use itertools::Itertools;

use super::flow::{Flow, mentioned};
use super::network::Network;
use crate::body::Role;

pub const OUTPUT_WORDS: &[&str] = &[
    "output", "pred", "logit", "prob", "score", "action", "policy",
];
pub const LOSS_WORDS: &[&str] = &[
    "loss", "cost", "accuracy", "entropy", "metric", "ssim", "psnr",
];

/// What an op does after a network's last layer.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// It is part of the network, such as an activation.
    Finishes,
    /// It may be part of the network, or prepare a loss.
    Adjusts,
    /// It may pool, or sum up a loss.
    Reduces,
}

fn step_of(op: &str) -> Option<Step> {
    Some(match op {
        "Softmax" | "LogSoftmax" | "Sigmoid" | "Tanh" | "Relu" | "Relu6" | "LeakyRelu" | "Elu"
        | "Selu" | "Softplus" | "Softsign" | "BiasAdd" | "MaxPool" | "AvgPool" | "DepthToSpace"
        | "BatchToSpaceND" => Step::Finishes,
        _ if op.starts_with("FusedBatchNorm") || op.starts_with("Resize") => Step::Finishes,
        "Add" | "AddV2" | "AddN" | "Sub" | "Mul" | "Div" | "RealDiv" | "Minimum" | "Maximum"
        | "ClipByValue" | "Cast" | "Identity" | "Reshape" | "Squeeze" | "ExpandDims"
        | "Transpose" | "Slice" | "StridedSlice" | "Split" | "Unpack" | "Pack" | "Concat"
        | "ConcatV2" | "ReverseSequence" | "Switch" | "Merge" | "Enter" | "Exit" => Step::Adjusts,
        _ if op.starts_with("TensorArray") && !op.contains("Size") => Step::Adjusts,
        "Mean" | "Sum" => Step::Reduces,
        _ => return None,
    })
}

pub fn is_cross_entropy(flow: &Flow, node: usize) -> bool {
    flow.graph.op(node).ends_with("CrossEntropyWithLogits")
}

pub struct Head<'a, 'g> {
    network: &'a Network<'a, 'g>,
    flow: &'a Flow<'a, 'g>,
    is_nested: Vec<bool>,
    /// For each node of the head, the last layer that it follows.
    pub layer_of: Vec<Option<usize>>,
    /// For each node, whether it follows a last layer with no sum or mean between.
    is_unreduced: Vec<bool>,
    /// For each node, whether it follows a softmax within the head.
    pub is_after_softmax: Vec<bool>,
}

impl<'a, 'g> Head<'a, 'g> {
    pub fn new(network: &'a Network<'a, 'g>) -> Self {
        let flow = network.flow;
        let mut head = Self {
            network,
            flow,
            is_nested: flow.nested_nodes(),
            layer_of: vec![None; flow.graph.nodes.len()],
            is_unreduced: Vec::new(),
            is_after_softmax: Vec::new(),
        };
        let last_layers = head.last_layers();
        for &layer in &last_layers {
            head.extend_from(layer);
        }
        let keeps_axes = |&node: &usize| step_of(flow.graph.op(node)) != Some(Step::Reduces);
        head.is_unreduced = flow.reach(last_layers, |node| head.next(node).filter(keeps_axes));
        let softmaxes = head
            .nodes()
            .filter(|&node| flow.graph.op(node) == "Softmax");
        head.is_after_softmax = flow.reach(softmaxes, |node| head.next(node));
        head
    }

    /// The layers that no other follows. Those in a loop follow each other, so that does not count.
    fn last_layers(&self) -> Vec<usize> {
        let operands = |node: usize| self.network.operands(node).map(|edge| edge.node);
        let layers = || self.network.layers.iter().copied();
        let outer_layers = layers().filter(|&layer| !self.is_nested[layer]);
        let is_before_layer = self.flow.reach(outer_layers.flat_map(operands), operands);
        layers().filter(|&layer| !is_before_layer[layer]).collect()
    }

    fn extend_from(&mut self, layer: usize) {
        let flow = self.flow;
        let is_in_loss_scope = |node: usize| mentioned(flow.name(node), LOSS_WORDS).is_some();
        let mut pending = vec![layer];
        while let Some(node) = pending.pop() {
            if self.layer_of[node].is_some() {
                continue;
            }
            self.layer_of[node] = Some(layer);
            for user in flow.users(node) {
                let is_step = self.is_nested[user]
                    || step_of(flow.graph.op(user)).is_some()
                    || self.is_frozen_layer(user);
                let starts_loss = is_in_loss_scope(user) && !is_in_loss_scope(layer);
                let takes_value = self.network.operands(user).next().is_some();
                if is_step && takes_value && !starts_loss && !self.network.is_labelled(user) {
                    pending.push(user);
                }
            }
        }
    }

    /// Whether a node is a dense layer whose weights are constants.
    fn is_frozen_layer(&self, node: usize) -> bool {
        let graph = self.flow.graph;
        let weights = graph.input(node, 1).map(|edge| graph.op(edge.node));
        graph.op(node) == "MatMul" && weights == Some("Const")
    }

    fn contains(&self, node: usize) -> bool {
        self.layer_of[node].is_some()
    }

    fn nodes(&self) -> impl Iterator<Item = usize> {
        self.flow.nodes().filter(|&node| self.contains(node))
    }

    fn next(&self, node: usize) -> impl Iterator<Item = usize> {
        self.flow.users(node).filter(|&user| self.contains(user))
    }

    /// Whether a node is one of the reshapes that TensorFlow puts before a cross entropy.
    fn is_flattened_logits(&self, node: usize) -> bool {
        let flow = self.flow;
        let has_computed_shape = flow
            .graph
            .input(node, 1)
            .is_some_and(|shape| flow.graph.op(shape.node).starts_with("Concat"));
        flow.graph.op(node) == "Reshape"
            && has_computed_shape
            && flow.users(node).any(|user| is_cross_entropy(flow, user))
    }

    fn is_compared_with_label(&self, node: usize) -> bool {
        // A sum with a labelled value only adds one more term to the loss.
        let compares = |user: usize| {
            self.network.is_labelled(user) && !self.flow.graph.op(user).starts_with("Add")
        };
        self.flow
            .users(node)
            .any(|user| compares(user) || self.is_flattened_logits(user))
    }

    /// The word by which a node's own name, without its scopes, tells of an output.
    fn output_word(&self, node: usize) -> Option<&'static str> {
        mentioned(self.flow.name(node).rsplit('/').next()?, OUTPUT_WORDS)
    }

    fn is_result(&self, node: usize) -> bool {
        let flow = self.flow;
        let op = flow.graph.op(node);
        let is_routing = matches!(
            flow.graph.role(node),
            Role::Switch | Role::Enter | Role::Exit
        );
        let is_array = op.starts_with("TensorArray") && !op.contains("Gather");
        if self.is_nested[node] || is_routing || is_array || self.is_flattened_logits(node) {
            return false;
        }
        if self.layer_of[node] == Some(node) || step_of(op) == Some(Step::Finishes) {
            return true;
        }
        if self.is_compared_with_label(node) || self.output_word(node).is_some() {
            return true;
        }
        let is_weighted = self.network.weight_of(node).is_some();
        let is_unused = flow.consumers[node].is_empty();
        let ends_construct = matches!(op, "Merge" | "TensorArrayGatherV3");
        self.is_unreduced[node] && (is_weighted || is_unused || ends_construct || op == "Identity")
    }

    /// Each result, and whether it is a last one: one that leads to no other.
    pub fn results(&self) -> Vec<(usize, bool)> {
        let flow = self.flow;
        let results = self
            .nodes()
            .filter(|&node| self.is_result(node))
            .collect_vec();
        let earlier = |node: usize| flow.producers(node).filter(|&input| self.contains(input));
        let leads_on = flow.reach(results.iter().flat_map(|&node| earlier(node)), earlier);
        results
            .into_iter()
            .map(|node| (node, !leads_on[node]))
            .collect()
    }
}
