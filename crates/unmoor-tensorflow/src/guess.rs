//! The ends of a graph that has no signature: its placeholders, and what nothing consumes.

use unmoor_model::{Code, Finding};

use crate::body::{Body, Edge, Role};
use crate::ends::End;

pub const EXPORT_INSIDE_GRAPH: &str = "Export from the graph that holds the model: in TensorFlow 1, inside `with model.graph.as_default():`.";

/// How many outputs there may be beyond the first of each node, which only states their number.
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

/// Whether a node belongs to saving, initialising, training or logging.
fn is_machinery(name: &str, op: &str) -> bool {
    const OPS: &[&str] = &[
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
    let is_scope = |part: &str| {
        let stem = part.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
        matches!(
            stem,
            "save"
                | "gradients"
                | "gradient_tape"
                | "Initializer"
                | "report_uninitialized_variables"
                | "report_uninitialized_resources"
        )
    };
    OPS.iter().any(|prefix| op.starts_with(prefix))
        || op.contains("Summary")
        || name.rsplit('/').skip(1).any(is_scope)
}

pub fn inputs(graph: &Body) -> Vec<End> {
    let is_input = |op: &str| {
        matches!(op, "Placeholder" | "PlaceholderV2" | "IteratorGetNext")
            || op.starts_with("QueueDequeue")
    };
    graph
        .nodes
        .iter()
        .filter(|node| is_input(&node.op) && !is_machinery(&node.name, &node.op))
        .map(|node| End::tensor(&node.name))
        .collect()
}

/// Marks the nodes that the marked ones reach along `next`.
pub fn spread(marked: &mut [bool], next: &[Vec<usize>]) {
    let mut pending: Vec<usize> = (0..marked.len()).filter(|&node| marked[node]).collect();
    while let Some(node) = pending.pop() {
        pending.extend(
            next[node]
                .iter()
                .filter(|&&other| !std::mem::replace(&mut marked[other], true)),
        );
    }
}

/// For each node, those that read it, and whether it is machinery or follows from any.
pub fn consumers_and_machinery(graph: &Body) -> (Vec<Vec<usize>>, Vec<bool>) {
    let count = graph.nodes.len();
    let mut consumers = vec![Vec::new(); count];
    for node in 0..count {
        graph.inputs[node]
            .data
            .iter()
            .flatten()
            .for_each(|edge| consumers[edge.node].push(node));
    }
    let mut machinery: Vec<bool> = graph
        .nodes
        .iter()
        .map(|node| is_machinery(&node.name, &node.op))
        .collect();
    spread(&mut machinery, &consumers);
    (consumers, machinery)
}

/// The tensors that nothing but machinery consumes. With `fed`, only those that follow from it.
pub fn outputs(graph: &Body, fed: &[End]) -> Result<Vec<End>, Finding> {
    let count = graph.nodes.len();
    let (consumers, machinery) = consumers_and_machinery(graph);
    let mut first_is_used = vec![false; count];
    for node in (0..count).filter(|&node| !machinery[node]) {
        graph.inputs[node]
            .edges()
            .filter(|edge| edge.index == 0)
            .for_each(|edge| first_is_used[edge.node] = true);
    }
    let is_result = |node: usize| {
        let source = graph
            .behind(
                Edge {
                    node,
                    group: None,
                    index: 0,
                },
                &[Role::Identity],
            )
            .node;
        let is_plumbing = matches!(
            graph.op(source),
            "Switch"
                | "Enter"
                | "Variable"
                | "VariableV2"
                | "VarHandleOp"
                | "ReadVariableOp"
                | "TensorArrayV3"
        );
        // A loop gives back its counters too. One that matters has a consumer.
        let is_idle = graph.op(node) == "Const" && !consumers[node].is_empty()
            || matches!(
                graph.op(node),
                "Exit" | "Placeholder" | "PlaceholderWithDefault" | "TensorArrayWriteV3"
            );
        !machinery[node]
            && !is_plumbing
            && !is_idle
            && !graph.op(node).contains("Dataset")
            && !graph.op(node).contains("Table")
            || graph.op(node) == "LookupTableFindV2"
    };
    let is_unused = |node: usize| {
        !first_is_used[node] && consumers[node].iter().all(|&consumer| machinery[consumer])
    };
    let mut leaves: Vec<usize> = (0..count)
        .filter(|&node| is_unused(node) && is_result(node))
        .collect();
    if leaves.is_empty() {
        leaves = (0..count)
            .filter(|&node| {
                graph.role(node) == Role::Exit && !machinery[node] && consumers[node].is_empty()
            })
            .collect();
    }

    // What only feeds machinery is a setting of it, such as a learning rate, unless it follows from an input.
    let mut downstream = vec![false; count];
    let starts = if fed.is_empty() {
        inputs(graph)
    } else {
        fed.to_vec()
    };
    starts
        .iter()
        .filter_map(|end| graph.position(&end.node))
        .for_each(|node| downstream[node] = true);
    spread(&mut downstream, &consumers);
    if leaves.iter().any(|&node| downstream[node]) {
        leaves.retain(|&node| downstream[node] || fed.is_empty() && consumers[node].is_empty());
    }

    let tensors = |node: usize| {
        let def = &graph.nodes[node];
        let listed = ["num_split", "num", "num_partitions", "N"]
            .iter()
            .find_map(|name| def.attr(name)?.i);
        let typed = ["Tout", "T"]
            .iter()
            .find_map(|name| Some(def.attr(name)?.list.as_ref()?.r#type.len() as i64));
        let most = if FAN_OUT.contains(&&*def.op) {
            listed.or(typed).unwrap_or(4)
        } else {
            1
        };
        (0..most).map(move |index| End {
            is_optional: index > 0,
            ..End::tensor(&format!("{}:{index}", def.name))
        })
    };
    let most = leaves.len() + MAX_EXTRA_OUTPUTS;
    let outputs: Vec<_> = leaves
        .into_iter()
        .flat_map(tensors)
        .take(most + 1)
        .collect();
    if outputs.len() > most {
        let cause = format!("the graph has over {most} tensors that nothing consumes");
        return Err(Finding::new(
            Code::TooLarge,
            cause,
            "Name the outputs with --outputs.",
        ));
    }
    Ok(outputs)
}
