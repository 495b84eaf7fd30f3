//! The order in which a model calls its layers.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use unmoor_model::{Code, Finding};

use super::{Network, Reference};
use crate::Result;

/// A layer's position, and one of its calls.
pub type Call = (usize, usize);

fn call_of(tensor: &Reference) -> Call {
    (tensor.layer, tensor.node)
}

/// What a walk from the outputs finds.
pub struct Schedule {
    /// The calls that the outputs need, each after those that feed it.
    pub calls: Vec<Call>,
    /// For each layer among them, how many were met before it.
    pub met: HashMap<usize, usize>,
}

impl Schedule {
    pub fn of(network: &Network) -> Result<Self> {
        let miswired = |cause| Finding::new(Code::InvalidGraph, cause, "Save the model again.");
        let mut done: HashSet<_> = network.inputs.iter().map(|&input| (input, 0)).collect();
        let mut pending = network
            .outputs
            .iter()
            .rev()
            .map(|output| (call_of(output), false))
            .collect_vec();
        let (mut calls, mut met, mut begun) = (Vec::new(), HashMap::new(), HashSet::new());
        while let Some((call, is_fed)) = pending.pop() {
            if is_fed {
                done.insert(call);
                calls.push(call);
            } else if !done.contains(&call) {
                let node = network.nodes[call.0]
                    .get(call.1)
                    .ok_or_else(|| miswired("the model uses a layer that nothing feeds"))?;
                if !begun.insert(call) {
                    return Err(miswired("a layer feeds itself"));
                }
                let count = met.len();
                met.entry(call.0).or_insert(count);
                pending.push((call, true));
                pending.extend(
                    node.tensors()
                        .iter()
                        .rev()
                        .map(|tensor| (call_of(tensor), false)),
                );
            }
        }
        Ok(Self { calls, met })
    }

    /// How far each call is from the outputs as Keras counts, in the order in which it meets them, and each layer.
    pub fn depths(&self, network: &Network) -> (Vec<(Call, usize)>, HashMap<usize, usize>) {
        let (mut met, mut of_calls, mut of_layers) = (Vec::new(), HashMap::new(), HashMap::new());
        let mut deepen = |call: Call, least: usize| {
            let depth = of_calls.entry(call).or_insert_with(|| {
                met.push(call);
                0
            });
            *depth = least.max(*depth);
            *depth
        };
        for &call in self.calls.iter().rev() {
            let depth = deepen(call, of_layers.get(&call.0).copied().unwrap_or(0));
            of_layers.insert(call.0, depth);
            for tensor in network.nodes[call.0][call.1].tensors() {
                deepen(call_of(&tensor), depth + 1);
            }
        }
        (
            met.into_iter()
                .map(|call| (call, of_calls[&call]))
                .collect(),
            of_layers,
        )
    }

    /// The calls in the order in which Keras 3 makes them: the deepest first.
    pub fn as_keras_runs(&self, network: &Network) -> Vec<Call> {
        let calls = self.depths(network).0.into_iter();
        calls
            .sorted_by_key(|&(_, depth)| Reverse(depth))
            .map(|(call, _)| call)
            .collect()
    }
}
