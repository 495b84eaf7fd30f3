//! Finds the prediction in a training graph. The graph's leaves are mostly losses and statistics,
//! and the prediction often is no leaf at all. The candidates are the results of each network's
//! [`Head`], and evidence ranks them.

use std::cmp::Reverse;

use itertools::Itertools;

use super::end::End;
use super::flow::{Flow, mentioned, optimiser};
use super::head::{Head, LOSS_WORDS, OUTPUT_WORDS, is_cross_entropy};
use super::network::Network;

/// How many candidates are named, unless more than these are chosen.
const SHOWN: usize = 5;
/// The most heads that are chosen together.
const MAX_CHOSEN: usize = 64;
/// Words in the names of a network's copy that only training uses.
const COPY_WORDS: &[&str] = &["train", "targ", "old"];

/// A tensor that may be the prediction.
pub struct Candidate {
    pub end: End,
    /// Why it may be, in words.
    pub reason: String,
    /// The inputs that it needs.
    pub needs: Vec<End>,
    /// Whether it is an output, and not just a runner-up.
    pub is_chosen: bool,
}

/// Whether a graph holds a model's training or evaluation beside the model.
pub fn is_training_graph(flow: &Flow) -> bool {
    if !flow.has_variables() {
        return was_frozen_at_its_loss(flow);
    }
    let is_loss = |node: usize| {
        let is_leaf = flow.users(node).next().is_none();
        let is_named_so = is_leaf && mentioned(flow.name(node), LOSS_WORDS).is_some();
        !flow.is_machinery[node] && (is_named_so || is_cross_entropy(flow, node))
    };
    optimiser(flow.graph.nodes).is_some() || flow.nodes().any(is_loss)
}

/// Whether all that a frozen graph gives is how well it meets some labels.
fn was_frozen_at_its_loss(flow: &Flow) -> bool {
    let follows_input = flow.downstream(flow.placeholders());
    let is_leaf = |&node: &usize| follows_input[node] && flow.consumers[node].is_empty();
    let leaves = flow.nodes().filter(is_leaf).collect_vec();
    let is_named_so = |&leaf: &usize| mentioned(flow.name(leaf), LOSS_WORDS).is_some();
    if leaves.is_empty() || !leaves.iter().all(is_named_so) {
        return false;
    }
    let network = Network::new(flow, &[]);
    leaves.iter().all(|&leaf| network.is_labelled(leaf))
}

/// The likeliest predictions, best first. If any tensors are `fed`, they should follow from those.
pub fn candidates(flow: &Flow, fed: &[End]) -> Vec<Candidate> {
    let network = Network::new(flow, fed);
    let ranking = Ranking {
        network: &network,
        head: Head::new(&network),
        is_trained: trained_nodes(flow),
    };
    let mut ranked = ranking.ranked();
    let chosen = ranking.chosen(&ranked);
    ranked.sort_unstable_by_key(|result| (!chosen.contains(&result.node), result.order()));
    ranked.truncate(SHOWN.max(chosen.len()));
    let describe = |result: Ranked| Candidate {
        end: End::output_of(flow.name(result.node), 0),
        reason: result.reason,
        needs: network.needs(result.node),
        is_chosen: chosen.contains(&result.node),
    };
    ranked.into_iter().map(describe).collect()
}

/// A result with the evidence for it.
struct Ranked {
    node: usize,
    is_last: bool,
    score: i32,
    reason: String,
    /// The variable of the last layer before it.
    variable: Option<usize>,
}

impl Ranked {
    /// Of equals the earlier comes first, since a graph's copies of a network come after it.
    fn order(&self) -> (bool, Reverse<i32>, usize) {
        (!self.is_last, Reverse(self.score), self.node)
    }
}

struct Ranking<'a, 'g> {
    network: &'a Network<'a, 'g>,
    head: Head<'a, 'g>,
    /// For each node, whether a gradient flows through it.
    is_trained: Vec<bool>,
}

impl Ranking<'_, '_> {
    fn ranked(&self) -> Vec<Ranked> {
        let results = self.head.results().into_iter();
        results
            .map(|(node, is_last)| self.rank(node, is_last))
            .collect()
    }

    fn rank(&self, node: usize, is_last: bool) -> Ranked {
        let network = self.network;
        let name = network.flow.name(node);
        let layer = self.head.layer_of[node];
        let mut score = 0;
        let mut reason = if is_last {
            "the last step of a network"
        } else {
            "computed from a network's last layer"
        }
        .to_owned();
        let mut weigh = |weight: i32, evidence: &str| {
            score += weight;
            reason = format!("{reason}, {evidence}");
        };
        if self.head.is_after_softmax[node] {
            weigh(4, "a softmax");
        }
        if let Some(word) = mentioned(name, OUTPUT_WORDS) {
            weigh(2, &format!("named like '{word}'"));
        }
        if layer.is_some_and(|layer| self.is_trained[layer]) {
            weigh(1, "trained");
        }
        if mentioned(name, COPY_WORDS).is_some() {
            weigh(-3, "perhaps only for training");
        }
        if network.named != 0 && network.sources_of[node] & network.named == 0 {
            weigh(-20, "but not computed from the inputs that you named");
        }
        let variable = layer.and_then(|layer| network.variable_of(layer));
        Ranked {
            node,
            is_last,
            score,
            reason,
            variable,
        }
    }

    /// The best result. A network with several heads of one kind, such as one for each digit of a
    /// number, gives them all.
    fn chosen(&self, ranked: &[Ranked]) -> Vec<usize> {
        let network = self.network;
        let flow = network.flow;
        let Some(first) = ranked.iter().min_by_key(|result| result.order()) else {
            return Vec::new();
        };
        let is_equal = |result: &&Ranked| {
            let is_same_op = flow.graph.op(result.node) == flow.graph.op(first.node);
            result.is_last && result.score == first.score && is_same_op
        };
        let equals = ranked
            .iter()
            .filter(is_equal)
            .unique_by(|result| result.variable)
            .collect_vec();
        // Running a notebook's cell again builds the network again, and only the last is trained.
        let stem = |result: &Ranked| {
            flow.name(result.node)
                .replace(|c: char| c.is_ascii_digit() || c == '_', "")
        };
        let rebuilt = equals.iter().rfind(|result| stem(result) == stem(first));
        let best = rebuilt.unwrap_or(&first).node;

        let is_before_best = flow.reach([best], |node| flow.producers(node));
        let trunk = network
            .layers
            .iter()
            .copied()
            .filter(|&layer| is_before_best[layer]);
        let follows_trunk = flow.downstream(trunk);
        let is_sibling = |&node: &usize| {
            follows_trunk[node] && network.sources_of[node] == network.sources_of[best]
        };
        let heads = equals
            .iter()
            .map(|result| result.node)
            .filter(is_sibling)
            .collect_vec();
        if heads.contains(&best) && heads.len() <= MAX_CHOSEN {
            heads
        } else {
            vec![best]
        }
    }
}

/// The nodes for which the graph holds a gradient. TensorFlow names it `gradients/NODE_grad/...`.
fn trained_nodes(flow: &Flow) -> Vec<bool> {
    let mut is_trained = vec![false; flow.graph.nodes.len()];
    for def in flow.graph.nodes {
        if let Some((_, rest)) = def.name.split_once("gradients")
            && let Some((_, rest)) = rest.split_once('/')
            && let Some((name, _)) = rest.split_once("_grad/")
            && let Some(node) = flow.graph.position(name)
        {
            is_trained[node] = true;
        }
    }
    is_trained
}
