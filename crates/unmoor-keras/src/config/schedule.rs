//! The order in which a model calls its layers.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use unmoor_model::{Code, Finding};

use super::{CallId, Network};
use crate::Result;

/// What a walk from the outputs finds.
pub struct Schedule {
    /// The calls that the outputs need, each after those that feed it.
    pub calls: Vec<CallId>,
    /// For each layer among them, how many were met before it.
    met: HashMap<usize, usize>,
}

/// How far from the outputs Keras takes each call and each layer to be.
#[derive(Default)]
struct Depths {
    /// The calls in the order in which Keras meets them.
    met: Vec<CallId>,
    of_calls: HashMap<CallId, usize>,
    of_layers: HashMap<usize, usize>,
}

impl Depths {
    /// Puts a call at least so deep, and gives its depth.
    fn deepen(&mut self, call: CallId, least: usize) -> usize {
        if !self.of_calls.contains_key(&call) {
            self.met.push(call);
        }
        let depth = self.of_calls.entry(call).or_default();
        *depth = least.max(*depth);
        *depth
    }
}

impl Schedule {
    /// Walks a network, and refuses one that is wired wrongly.
    pub fn of(network: &Network) -> Result<Self> {
        let miswired = |cause| Finding::new(Code::InvalidGraph, cause, "Save the model again.");
        let mut done: HashSet<_> = network.inputs.iter().map(|&input| (input, 0)).collect();
        let outputs = network.outputs.iter().rev();
        let mut pending = outputs.map(|output| (output.call(), false)).collect_vec();
        let mut calls = Vec::new();
        let mut met = HashMap::new();
        let mut begun = HashSet::new();
        while let Some((call @ (layer, position), is_fed)) = pending.pop() {
            if is_fed {
                done.insert(call);
                calls.push(call);
            } else if !done.contains(&call) {
                let Some(node) = network.nodes[layer].get(position) else {
                    return Err(miswired(
                        "the model uses a layer that is not connected to any input",
                    ));
                };
                if !begun.insert(call) {
                    return Err(miswired("a layer takes its own output as an input"));
                }
                let count = met.len();
                met.entry(layer).or_insert(count);
                pending.push((call, true));
                let feeders = node.tensors().into_iter().rev();
                pending.extend(feeders.map(|tensor| (tensor.call(), false)));
            }
        }
        Ok(Self { calls, met })
    }

    fn depths(&self, network: &Network) -> Depths {
        let mut depths = Depths::default();
        for &call @ (layer, position) in self.calls.iter().rev() {
            let least = depths.of_layers.get(&layer).copied().unwrap_or(0);
            let depth = depths.deepen(call, least);
            depths.of_layers.insert(layer, depth);
            for tensor in network.nodes[layer][position].tensors() {
                depths.deepen(tensor.call(), depth + 1);
            }
        }
        depths
    }

    /// The calls in the order in which Keras 3 makes them: the deepest first.
    pub fn as_keras_runs(&self, network: &Network) -> Vec<CallId> {
        let Depths {
            mut met, of_calls, ..
        } = self.depths(network);
        met.sort_by_key(|call| Reverse(of_calls[call]));
        met
    }

    /// The positions of the layers as Keras 3's `model.layers` lists them: the deepest first.
    pub fn as_keras_lists(&self, network: &Network) -> Vec<usize> {
        let depths = self.depths(network).of_layers;
        let rank = |layer: &usize| {
            let depth = depths.get(layer).copied().unwrap_or(usize::MAX);
            (Reverse(depth), self.met.get(layer))
        };
        (0..network.nodes.len()).sorted_by_key(rank).collect()
    }
}
