//! Layers that several models share.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use unmoor_model::{Code, Finding};

use crate::Result;
use crate::config::{Layer, Node};

fn identity(layer: &Layer) -> (String, String) {
    (layer.name.clone(), layer.class.clone())
}

/// The number that the first of these copies lacks, if all the later ones have it.
fn lacking_id(copies: &[&Layer]) -> Option<u64> {
    let (first, later) = copies.split_first()?;
    let id = later.iter().map(|copy| copy.shared_id).all_equal_value();
    let id = id.ok()??;
    // The objects among the options, such as initialisers, have the same fault.
    let mut options = first.options.iter();
    let is_alike =
        options.all(|(key, own)| own.is_object() || later[0].options.get(key) == Some(own));
    (first.shared_id.is_none() && is_alike).then_some(id)
}

/// In a `.keras` file of Keras 2, a shared layer that is first met in a nested model lacks its
/// number there. This gives it back.
pub fn unite(model: &mut Layer) {
    let layers = model.descendants().into_iter();
    let layers = layers.filter(|layer| layer.module.is_some());
    let lacking: HashMap<_, _> = layers
        .into_group_map_by(|layer| identity(layer))
        .into_iter()
        .filter_map(|(identity, copies)| Some((identity, lacking_id(&copies)?)))
        .collect();
    model.for_each(&mut |layer| {
        layer.shared_id = layer.shared_id.or(lacking.get(&identity(layer)).copied());
    });
}

/// Keras 3.2 saved each use of a layer's result as that of its first call, so which was meant is
/// lost. The later calls then feed nothing.
pub fn check_each_call_is_used(model: &Layer) -> Result<()> {
    let Some(network) = &model.network else {
        return Ok(());
    };
    let fed = network.nodes.iter().flatten().flat_map(Node::tensors);
    let used: HashSet<_> = fed
        .chain(network.outputs.iter().copied())
        .map(|tensor| tensor.call())
        .collect();
    for (at, layer) in model.inner.iter().enumerate() {
        let mut later_calls = 1..network.nodes[at].len();
        if layer.shared_id.is_none() && later_calls.any(|call| !used.contains(&(at, call))) {
            let cause = "this layer is called several times, and Keras 3.2 did not save which \
                result goes where";
            let advice = "Build the model again, give it these weights with load_weights, and save \
                it with a later Keras.";
            return Err(Finding::new(Code::InvalidGraph, cause, advice).at(layer.place()));
        }
        check_each_call_is_used(layer)?;
    }
    Ok(())
}
