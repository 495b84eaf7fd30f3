//! Ranks what the inputs and outputs of a training graph may be. Its leaves are mostly losses and statistics,
//! and the prediction often is no leaf at all.

use std::cmp::Reverse;

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_model::{Likely, list_names};

use crate::body::Body;
use crate::guess::{self, consumers_and_machinery, spread};

const SHOWN: usize = 5;
/// Ops that apply weights to data.
const LAYERS: [&str; 6] = [
    "MatMul",
    "BatchMatMul",
    "Conv",
    "DepthwiseConv",
    "Gather",
    "ResourceGather",
];
const OUTPUT_WORDS: [&str; 7] = [
    "output", "predict", "logit", "prob", "score", "action", "policy",
];
const TRAINING_WORDS: [&str; 7] = [
    "loss", "train", "target", "old", "cost", "accuracy", "entropy",
];

fn mentions(name: &str, words: &[&'static str]) -> Option<&'static str> {
    words
        .iter()
        .copied()
        .find(|word| name.to_lowercase().contains(word))
}

/// The name of the optimiser, or just "gradients", if this is a training graph.
pub fn optimiser(nodes: &[NodeDef]) -> Option<&str> {
    let applied = nodes
        .iter()
        .find_map(|node| Some(node.op.split_once("Apply")?.1));
    let has_gradients = || {
        nodes
            .iter()
            .any(|node| node.name.split('/').any(|scope| scope == "gradients"))
    };
    applied.or_else(|| has_gradients().then_some("gradients"))
}

struct Ranking<'a, 'g> {
    graph: &'a Body<'g>,
    consumers: Vec<Vec<usize>>,
    machinery: Vec<bool>,
    /// Each placeholder, with the nodes that follow from it.
    feeds: Vec<(usize, Vec<bool>)>,
    /// The nodes that follow from a variable.
    learned: Vec<bool>,
}

impl<'a, 'g> Ranking<'a, 'g> {
    fn new(graph: &'a Body<'g>) -> Self {
        let (consumers, machinery) = consumers_and_machinery(graph);
        let following = |starts: &dyn Fn(usize) -> bool| {
            let mut marked = (0..graph.nodes.len()).map(starts).collect_vec();
            spread(&mut marked, &consumers);
            marked
        };
        let placeholders = guess::inputs(graph)
            .into_iter()
            .filter_map(|end| graph.position(&end.node))
            .take(256);
        let feeds = placeholders
            .map(|placeholder| (placeholder, following(&|node| node == placeholder)))
            .collect();
        let learned =
            following(&|node| matches!(graph.op(node), "Variable" | "VariableV2" | "VarHandleOp"));
        Self {
            graph,
            consumers,
            machinery,
            feeds,
            learned,
        }
    }

    fn is_layer(&self, node: usize) -> bool {
        self.learned[node]
            && !self.machinery[node]
            && LAYERS.iter().any(|op| self.graph.op(node).starts_with(op))
    }

    fn needs(&self, node: usize) -> impl Iterator<Item = usize> {
        self.feeds
            .iter()
            .filter(move |(_, follows)| follows[node])
            .map(|&(placeholder, _)| placeholder)
    }

    fn tensor(&self, node: usize) -> String {
        format!("{}:0", self.graph.nodes[node].name)
    }

    /// The nodes that data and weights give without any label, best first, each with its reason.
    fn outputs(&self, data: &[usize]) -> Vec<(usize, String)> {
        let is_prediction = |node: usize| {
            let is_labelled = self
                .needs(node)
                .any(|placeholder| !data.contains(&placeholder));
            self.learned[node]
                && !self.machinery[node]
                && !is_labelled
                && self.needs(node).next().is_some()
        };
        let scored = (0..self.graph.nodes.len())
            .filter(|&node| is_prediction(node))
            .map(|node| {
                let (name, op) = (&self.graph.nodes[node].name, self.graph.op(node));
                let word = mentions(name, &OUTPUT_WORDS);
                let is_last = !self.consumers[node]
                    .iter()
                    .any(|&next| is_prediction(next) && self.graph.op(next) != "Shape");
                let evidence = [
                    (op == "Softmax", 4, "a softmax".to_owned()),
                    (
                        matches!(op, "Sigmoid" | "ArgMax" | "Tanh") && is_last,
                        3,
                        format!("a final {op}"),
                    ),
                    (
                        word.is_some(),
                        2,
                        format!("named like '{}'", word.unwrap_or_default()),
                    ),
                    (is_last, 2, "the last step that needs no label".to_owned()),
                    (
                        matches!(op, "BiasAdd" | "Add" | "AddV2")
                            && self.graph.inputs[node]
                                .edges()
                                .any(|edge| self.is_layer(edge.node)),
                        1,
                        "a layer's result".to_owned(),
                    ),
                    (
                        mentions(name, &TRAINING_WORDS).is_some(),
                        -3,
                        "perhaps only for training".to_owned(),
                    ),
                    (
                        matches!(
                            op,
                            "Shape" | "Size" | "Switch" | "Enter" | "Exit" | "Sum" | "Mean"
                        ) || name.contains("while/"),
                        -9,
                        String::new(),
                    ),
                ];
                let found = evidence
                    .into_iter()
                    .filter(|(holds, ..)| *holds)
                    .collect_vec();
                (
                    found.iter().map(|(_, weight, _)| weight).sum::<i32>(),
                    node,
                    found.iter().map(|(.., reason)| reason).join(", "),
                )
            });
        let best = scored
            .filter(|&(score, ..)| score > 0)
            .sorted_by_key(|&(score, ..)| Reverse(score));
        best.take(SHOWN)
            .map(|(_, node, reason)| (node, reason))
            .collect()
    }
}

/// The likeliest inputs and outputs, best first.
pub fn ends(graph: &Body) -> [Vec<Likely>; 2] {
    let ranking = Ranking::new(graph);
    let layers = (0..graph.nodes.len())
        .filter(|&node| ranking.is_layer(node))
        .collect_vec();
    let data = layers
        .iter()
        .flat_map(|&layer| ranking.needs(layer))
        .unique()
        .collect_vec();
    let outputs = ranking.outputs(&data);
    let input = |placeholder: usize| {
        let rank = outputs
            .iter()
            .position(|&(output, _)| ranking.needs(output).contains(&placeholder));
        let fed = layers
            .iter()
            .filter(|&&layer| ranking.needs(layer).contains(&placeholder))
            .count();
        let reaches = rank.map_or_else(String::new, |rank| {
            format!(" and {}", ranking.tensor(outputs[rank].0))
        });
        (
            rank.unwrap_or(SHOWN),
            Likely {
                name: ranking.tensor(placeholder),
                reason: format!("feeds {fed} layers{reaches}"),
                needs: Vec::new(),
            },
        )
    };
    let inputs = data
        .iter()
        .map(|&placeholder| input(placeholder))
        .sorted_by_key(|&(rank, _)| rank)
        .take(SHOWN)
        .map(|(_, likely)| likely)
        .collect();
    let output = |(node, reason)| Likely {
        name: ranking.tensor(node),
        reason,
        needs: ranking
            .needs(node)
            .map(|node| ranking.tensor(node))
            .collect(),
    };
    [inputs, outputs.into_iter().map(output).collect()]
}

/// Outputs to propose in a message.
pub fn output_names(graph: &Body) -> String {
    match optimiser(graph.nodes).map(|_| ends(graph)) {
        Some([_, outputs]) if !outputs.is_empty() => {
            list_names(outputs.iter().map(|likely| &likely.name))
        }
        _ => list_names(
            guess::outputs(graph, &[])
                .iter()
                .flatten()
                .filter(|end| !end.is_optional)
                .map(|end| &end.name),
        ),
    }
}
