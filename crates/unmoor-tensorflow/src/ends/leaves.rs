//! The outputs of an inference graph: the tensors that nothing uses.

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_model::{Code, Finding};

use super::end::End;
use super::flow::{Flow, scopes};
use super::network::Network;
use crate::body::{Edge, Role};

/// How many outputs there may be beyond the first of each node. A node only states their number.
const MAX_EXTRA_OUTPUTS: usize = 1 << 16;

/// Ops that give several tensors of equal standing. Of any other, only the first is an output.
const FAN_OUT: &[&str] = &[
    "Split",
    "SplitV",
    "Unpack",
    "ShapeN",
    "IdentityN",
    "DynamicPartition",
    "TopKV2",
    "Unique",
    "UniqueWithCounts",
    "ListDiff",
    "MaxPoolWithArgmax",
    "NonMaxSuppressionV4",
    "NonMaxSuppressionV5",
    "CombinedNonMaxSuppression",
    "StringSplit",
    "StringSplitV2",
    "StringNGrams",
    "SparseReshape",
    "SparseFillEmptyRows",
    "PartitionedCall",
    "StatefulPartitionedCall",
];

/// The tensors that nothing uses. If any tensors are `fed`, only those that follow from them.
pub fn outputs(flow: &Flow, fed: &[End]) -> Result<Vec<End>, Finding> {
    let leaves = leaves(flow, fed);
    let most = leaves.len() + MAX_EXTRA_OUTPUTS;
    let all = leaves
        .into_iter()
        .flat_map(|node| tensors(&flow.graph.nodes[node]));
    let outputs = all.take(most + 1).collect_vec();
    if outputs.len() > most {
        let cause = format!(
            "the graph has over {most} tensors that no node reads, which is too many to take as \
             outputs"
        );
        return Err(Finding::new(
            Code::TooLarge,
            cause,
            "Name the outputs with --outputs.",
        ));
    }
    Ok(outputs)
}

fn leaves(flow: &Flow, fed: &[End]) -> Vec<usize> {
    let graph = flow.graph;
    let follows_input = if fed.is_empty() {
        flow.downstream(flow.placeholders())
    } else {
        flow.downstream(fed.iter().filter_map(|end| graph.position(&end.node)))
    };
    let is_nested = flow.nested_nodes();
    let is_candidate = |node: usize| !flow.is_machinery[node] && !is_nested[node];
    let unused = |ignores_checks: bool| {
        let is_used = used_nodes(flow, ignores_checks);
        let is_leaf = |node: usize| !is_used[node] && is_candidate(node) && is_result(flow, node);
        flow.nodes().filter(|&node| is_leaf(node)).collect_vec()
    };
    let mut leaves = unused(false);
    if leaves.is_empty() {
        // The result may be checked, and otherwise unused.
        leaves = unused(true);
    }
    if leaves.is_empty() {
        let is_unused_exit =
            |node: usize| graph.role(node) == Role::Exit && flow.consumers[node].is_empty();
        leaves.extend(
            flow.nodes()
                .filter(|&node| is_unused_exit(node) && is_candidate(node)),
        );
    }
    if leaves.iter().any(|&node| follows_input[node]) {
        // What follows from no input and feeds machinery is a setting, such as a learning rate.
        let stands_alone = |node: usize| fed.is_empty() && flow.consumers[node].is_empty();
        leaves.retain(|&node| follows_input[node] || stands_alone(node));
    }
    // With no input and no weights, random numbers are what is left of initial values.
    let is_random = |&node: &usize| {
        matches!(
            graph.op(node),
            "RandomStandardNormal" | "RandomUniform" | "TruncatedNormal"
        )
    };
    let has_layer = flow
        .nodes()
        .any(|node| matches!(graph.op(node), "MatMul" | "Conv2D"));
    if fed.is_empty() && !has_layer && flow.placeholders().next().is_none() {
        let is_drawn = flow.downstream(flow.nodes().filter(is_random));
        leaves.retain(|&node| !is_drawn[node]);
    }
    if flow.has_variables() {
        drop_leftovers(flow, fed, &mut leaves);
    }
    leaves
}

/// Freezing prunes a graph. One that still has its variables also has all that its author's Python
/// built and never used, such as the shapes that were asked for.
fn drop_leftovers(flow: &Flow, fed: &[End], leaves: &mut Vec<usize>) {
    let network = Network::new(flow, fed);
    let depends_on_data = |node: usize| network.sources_of[node] != 0;
    if leaves.iter().any(|&node| depends_on_data(node)) {
        leaves.retain(|&node| depends_on_data(node));
    }
    // What only feeds machinery, and follows from no variable either, is an initial value.
    let follows_variable = flow.downstream(flow.nodes().filter(|&node| flow.is_variable(node)));
    leaves.retain(|&node| {
        depends_on_data(node) || follows_variable[node] || flow.consumers[node].is_empty()
    });
    // Exporters name each output with a `tf.identity` outside all scopes.
    let is_unscoped = |node: usize| !flow.name(node).contains('/');
    let is_named = |node: usize| {
        flow.graph.op(node) == "Identity"
            && is_unscoped(node)
            && !flow.name(node).starts_with("Identity")
    };
    if leaves.iter().any(|&node| is_named(node)) {
        leaves.retain(|&node| is_unscoped(node));
    }
}

/// Whether a node belongs to `tf.Assert`, or to one of the `tf.assert_*` functions.
fn is_check(node: &NodeDef) -> bool {
    let is_check_scope = |scope: &str| scope == "Assert" || scope.starts_with("assert_");
    node.op == "Assert" || scopes(&node.name).any(is_check_scope)
}

/// For each node, whether a computation or a check uses it. A check counts as used itself.
fn used_nodes(flow: &Flow, ignores_checks: bool) -> Vec<bool> {
    let mut is_used = vec![false; flow.graph.nodes.len()];
    for (node, def) in flow.graph.nodes.iter().enumerate() {
        if is_check(def) {
            is_used[node] = true;
            if ignores_checks {
                continue;
            }
        } else if flow.is_machinery[node] {
            continue;
        }
        for edge in flow.graph.inputs[node].edges() {
            is_used[edge.node] = true;
        }
    }
    is_used
}

/// Whether a node computes something, and does not just hold or route a value.
fn is_result(flow: &Flow, node: usize) -> bool {
    let graph = flow.graph;
    let source = graph.behind(Edge::first_of(node), &[Role::Identity]).node;
    if flow.is_variable(source)
        || matches!(
            graph.op(source),
            "Switch" | "Enter" | "ReadVariableOp" | "TensorArrayV3"
        )
    {
        return false;
    }
    match graph.op(node) {
        "Const" => flow.consumers[node].is_empty(),
        // A loop gives back its counters too. An Exit that matters has a consumer.
        "Exit" => false,
        "Placeholder" | "PlaceholderWithDefault" | "TensorArrayWriteV3" => false,
        // Each `tf.cond` makes one of its condition.
        "Identity" if flow.name(node).ends_with("/pred_id") => false,
        "LookupTableFindV2" => true,
        op => !op.contains("Dataset") && !op.contains("Table"),
    }
}

/// The tensors of a node that may be outputs. All but the first may turn out not to exist.
fn tensors(node: &NodeDef) -> impl Iterator<Item = End> {
    let count = if FAN_OUT.contains(&&*node.op) {
        most_outputs(node)
    } else {
        1
    };
    (0..count).map(|index| End {
        is_optional: index > 0,
        ..End::output_of(&node.name, index)
    })
}

fn most_outputs(node: &NodeDef) -> usize {
    let counts = ["num_split", "num", "num_partitions", "N"];
    if let Some(count) = counts.iter().find_map(|name| node.attr(name)?.i) {
        return count.try_into().unwrap_or(0);
    }
    let types = ["Tout", "T"]
        .iter()
        .find_map(|name| node.attr(name)?.list.as_ref());
    // No op with a fixed number of outputs has more than four.
    types.map_or(4, |list| list.r#type.len())
}
