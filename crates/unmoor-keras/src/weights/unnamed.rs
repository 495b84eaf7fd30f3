//! Names the author's layers whose configs leave their names out. Keras made each name of the class
//! and a number, and the names of the stored arrays still have it.

use std::collections::HashSet;

use itertools::Itertools;

use crate::config::{Layer, Provider, snake_case};

fn is_unnamed(layer: &Layer) -> bool {
    layer.provider == Provider::User && layer.option("name").is_none() && layer.name == layer.class
}

/// Whether Keras may have given a layer of this class this name.
fn is_made_of(name: &str, class: &str) -> bool {
    let stem = name
        .trim_end_matches(char::is_numeric)
        .trim_end_matches('_');
    stem == snake_case(class)
}

/// Gives layers the names among `stored` in order, where there is just one for each.
pub fn name<'a>(mut layers: Vec<&mut Layer>, stored: impl Iterator<Item = &'a str>) {
    let taken: HashSet<String> = layers.iter().map(|layer| layer.name.clone()).collect();
    let free = stored
        .unique()
        .filter(|&name| !taken.contains(name))
        .collect_vec();
    layers.retain(|layer| is_unnamed(layer));
    let by_class = layers
        .into_iter()
        .into_group_map_by(|layer| layer.class.clone());
    for (class, layers) in by_class {
        let names = free
            .iter()
            .filter(|name| is_made_of(name, &class))
            .collect_vec();
        if names.len() == layers.len() {
            for (layer, &name) in layers.into_iter().zip(names) {
                layer.name = name.into();
            }
        }
    }
}
