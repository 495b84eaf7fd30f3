//! The order of a model's layers. Keras 3 works it out from the graph, and finds weights by it.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;

use crate::Result;
use unmoor_keras::config::{Layer, Reference, Schedule};

/// Leaves a model just the layers at these positions, in this order. The others must be unused.
pub fn rearrange(model: &mut Layer, order: &[usize]) {
    let Some(network) = &mut model.network else {
        return;
    };
    let new: HashMap<_, _> = order
        .iter()
        .enumerate()
        .map(|(new, &old)| (old, new))
        .collect();
    let moved = |tensor: Reference| Reference {
        layer: new[&tensor.layer],
        ..tensor
    };
    network.nodes = order
        .iter()
        .map(|&at| {
            network.nodes[at]
                .iter()
                .map(|node| node.map(moved))
                .collect()
        })
        .collect();
    network
        .inputs
        .iter_mut()
        .for_each(|input| *input = new[input]);
    network
        .outputs
        .iter_mut()
        .for_each(|output| *output = moved(*output));
    let kept = model
        .inner
        .drain(..)
        .enumerate()
        .filter_map(|(old, layer)| Some((new.get(&old)?, layer)));
    model.inner = kept
        .sorted_by_key(|&(new, _)| new)
        .map(|(_, layer)| layer)
        .collect();
}

/// Sorts the layers of each functional model as `model.layers` will list them: the deepest first.
pub fn sort_as_keras_will(model: &mut Layer) -> Result<()> {
    if let Some(network) = model
        .network
        .as_ref()
        .filter(|_| model.class == "Functional")
    {
        let schedule = Schedule::of(network)?;
        let (_, depths) = schedule.depths(network);
        let key = |at: &usize| {
            (
                Reverse(*depths.get(at).unwrap_or(&usize::MAX)),
                schedule.met.get(at),
            )
        };
        let order = (0..model.inner.len()).sorted_by_key(key).collect_vec();
        rearrange(model, &order);
    }
    model.inner.iter_mut().try_for_each(sort_as_keras_will)
}
