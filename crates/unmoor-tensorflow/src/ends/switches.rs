//! Finds the inputs that only switch dropout or batch norm between training and inference.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use unmoor_formats::proto::DataType;
use unmoor_graph::DType;

use super::flow::{Flow, mentioned};
use crate::body::{Edge, Role};

/// How many uses of one input are looked at. An input with more is taken for data.
const MAX_USES: usize = 10_000;
/// Words in the names of the branches that Keras, slim and `tf.layers` make for these layers.
const LAYER_WORDS: &[&str] = &["drop", "batch_norm", "batchnorm", "bn"];

/// A node that uses a placeholder's value for more than passing it on.
struct Use {
    node: usize,
    /// Whether the value arrives negated, or taken from 1.
    is_flipped: bool,
}

/// The value that means inference, if this placeholder does nothing but choose the mode.
pub fn inference_value(flow: &Flow, placeholder: usize) -> Option<&'static str> {
    let dtype = flow.graph.nodes[placeholder].attr("dtype")?.r#type?;
    let uses = uses(flow, placeholder)?;
    if DataType(dtype).plain()? == DType::Bool {
        inference_flag(flow, placeholder, &uses)
    } else {
        inference_rate(flow, &uses)
    }
}

fn uses(flow: &Flow, placeholder: usize) -> Option<Vec<Use>> {
    let graph = flow.graph;
    let mut uses = Vec::new();
    let mut seen = FxHashSet::default();
    let mut pending = vec![(placeholder, false)];
    while let Some((carrier, is_flipped)) = pending.pop() {
        for node in flow.users(carrier) {
            if !seen.insert((carrier, node)) {
                continue;
            }
            if seen.len() > MAX_USES {
                return None;
            }
            let first = graph.input(node, 0)?.node;
            let is_condition = graph
                .input(node, 1)
                .is_some_and(|edge| edge.node == carrier);
            match graph.op(node) {
                "Identity" | "Enter" | "Squeeze" | "Cast" => pending.push((node, is_flipped)),
                "Switch" if !is_condition => pending.push((node, is_flipped)),
                "LogicalNot" => pending.push((node, !is_flipped)),
                "Sub" if graph.op(first) == "Const" => pending.push((node, !is_flipped)),
                _ => uses.push(Use { node, is_flipped }),
            }
        }
    }
    Some(uses)
}

/// For a condition such as `is_training`, whose every use is a branch.
fn inference_flag(flow: &Flow, placeholder: usize, uses: &[Use]) -> Option<&'static str> {
    let is_branch = |node: usize| matches!(flow.graph.op(node), "Switch" | "If" | "StatelessIf");
    if !uses.iter().all(|used| is_branch(used.node)) {
        return None;
    }
    let name = flow.name(placeholder);
    let is_layer_branch = |used: &&Use| is_branch_of_layer(flow, used.node);
    if uses.is_empty() {
        None
    } else if mentioned(name, &["train", "learning_phase"]).is_some() {
        Some("false")
    } else if !uses.iter().any(|used| is_layer_branch(&used)) {
        None
    } else if mentioned(name, &["test", "infer", "eval"]).is_some() {
        Some("true")
    } else {
        // These layers train on the true side.
        let flips = uses
            .iter()
            .filter(is_layer_branch)
            .map(|used| used.is_flipped);
        let is_flipped = flips.dedup().exactly_one().ok()?;
        Some(if is_flipped { "true" } else { "false" })
    }
}

/// Whether a Switch or an If chooses the mode of a layer, and does not just have one inside it.
fn is_branch_of_layer(flow: &Flow, node: usize) -> bool {
    let graph = flow.graph;
    // A `tf.cond` has one Switch of the condition itself, and that bears the name of the branch.
    let bears_name =
        graph.role(node) != Role::Switch || graph.input(node, 0) == graph.input(node, 1);
    bears_name && mentioned(flow.name(node), LAYER_WORDS).is_some()
}

/// For a probability such as `keep_prob`, which is compared with noise and otherwise only scales.
fn inference_rate(flow: &Flow, uses: &[Use]) -> Option<&'static str> {
    let graph = flow.graph;
    let mut keeps_all_at_one = Vec::new();
    for &Use { node, is_flipped } in uses {
        let has_noise = flow
            .producers(node)
            .any(|input| is_uniform_noise(flow, input));
        match graph.op(node) {
            // `floor(keep_prob + noise)` until TensorFlow 1.13, and then `noise >= rate`.
            "Add" | "AddV2" if has_noise => keeps_all_at_one.push(!is_flipped),
            "GreaterEqual" if has_noise => keeps_all_at_one.push(is_flipped),
            "Div" | "RealDiv" => {}
            _ => return None,
        }
    }
    let is_one = keeps_all_at_one.into_iter().dedup().exactly_one().ok()?;
    Some(if is_one { "1" } else { "0" })
}

/// `tf.random.uniform` may scale and shift what the op draws.
fn is_uniform_noise(flow: &Flow, node: usize) -> bool {
    let graph = flow.graph;
    let start = graph.behind(Edge::first_of(node), &[Role::Identity]).node;
    let lineage = std::iter::successors(Some(start), |&node| flow.producers(node).next());
    lineage
        .take(3)
        .any(|node| graph.op(node) == "RandomUniform")
}
