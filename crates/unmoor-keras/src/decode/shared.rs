//! Layers that several models share.

use std::collections::HashMap;

use itertools::Itertools;

use crate::config::Layer;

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
    let layers = layers.filter(|layer| layer.names_module);
    let lacking: HashMap<_, _> = layers
        .into_group_map_by(|layer| identity(layer))
        .into_iter()
        .filter_map(|(identity, copies)| Some((identity, lacking_id(&copies)?)))
        .collect();
    model.for_each(&mut |layer| {
        layer.shared_id = layer.shared_id.or(lacking.get(&identity(layer)).copied());
    });
}
