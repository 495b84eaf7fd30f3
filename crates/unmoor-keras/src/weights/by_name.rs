//! The layout of TensorFlow.js, in which a weight's name holds that of its layer: `dense/kernel`,
//! `gru/gru_cell/kernel`. The order means nothing.

use std::collections::HashMap;

use super::by_order::{bind_layer, listed_names, stated};
use super::spoil;
use crate::Result;
use crate::config::{Layer, Named, misfit};
use crate::version::Version;

/// How many steps of a name are searched for its layer.
const MAX_STEPS: usize = 32;

/// The layers of a model, and those of the models inside it.
fn leaves(model: &mut Layer) -> Vec<&mut Layer> {
    match model.network {
        Some(_) => model.inner.iter_mut().flat_map(leaves).collect(),
        None => vec![model],
    }
}

/// The layer that a name mentions first. A layer's own name may hold slashes.
fn owner<'n>(name: &'n str, layers: &HashMap<String, Named>) -> Option<&'n str> {
    let slashes = name.match_indices('/').map(|(at, _)| at);
    let ends: Vec<usize> = slashes.take(MAX_STEPS).collect();
    let mut starts = std::iter::once(0).chain(ends.iter().map(|end| end + 1));
    starts.find_map(|start| {
        let mut scopes = ends.iter().rev().filter_map(|&end| name.get(start..end));
        scopes.find(|scope| layers.contains_key(*scope))
    })
}

/// The arrays of a layer in the order that Keras lists them in, as far as their names tell.
fn in_order(layer: &Layer, mut arrays: Named, version: Version) -> Named {
    arrays.sort_by_key(|(name, _)| name.contains("/backward_"));
    let mut ordered = Named::new();
    for wanted in listed_names(layer, version) {
        let last_step = wanted.rsplit('/').next().unwrap_or_default();
        let position = arrays
            .iter()
            .position(|(name, _)| stated(name).1 == last_step);
        ordered.extend(position.map(|position| arrays.remove(position)));
    }
    [ordered, arrays].concat()
}

pub fn bind(model: &mut Layer, named: &Named, version: Version) -> Result<()> {
    let layers = leaves(model);
    let no_arrays = |layer: &&mut Layer| (layer.name.clone(), Named::new());
    let mut by_layer: HashMap<String, Named> = layers.iter().map(no_arrays).collect();
    for entry @ (name, _) in named {
        let Some(arrays) = owner(name, &by_layer).and_then(|owner| by_layer.get_mut(owner)) else {
            return Err(misfit(format!(
                "the file has the weight '{name:.200}', and the model has no such layer"
            )));
        };
        arrays.push(entry.clone());
    }
    for layer in layers {
        let arrays = in_order(layer, by_layer[&layer.name].clone(), version);
        if let Err(fault) = bind_layer(layer, &arrays, version) {
            spoil(layer, &fault.at(layer.place()));
        }
    }
    Ok(())
}
