//! The outputs of the converted model.

use std::collections::{HashMap, HashSet};
use std::iter::repeat;

use itertools::Itertools;
use unmoor_model::Port;

use super::{Request, meanings, unknown_name};
use crate::Result;
use crate::layers::Flow;

/// Names outputs after their layers. Those of one layer are `name`, `name_1` and so on, as in
/// Keras 2.
pub fn named<'a>(layers: impl Iterator<Item = &'a str>, outputs: &[Flow]) -> Vec<Port> {
    let mut taken = HashSet::new();
    let mut counts: HashMap<&str, usize> = HashMap::new();
    let mut ports = Vec::new();
    for (layer, output) in layers.zip(outputs) {
        let count = counts.entry(layer).or_default();
        let mut name = layer.to_owned();
        while !taken.insert(name.clone()) {
            *count += 1;
            name = format!("{layer}_{count}");
        }
        ports.push(Port::new(name, output.value));
    }
    ports
}

/// The outputs that a request asks for, among the model's own and the results of its layers.
pub fn picked(
    outputs: Vec<Port>,
    results: &HashMap<String, Vec<Flow>>,
    request: &Request,
) -> Result<Vec<Port>> {
    if request.outputs().is_empty() {
        return Ok(outputs);
    }
    let by_name: HashMap<_, _> = outputs.iter().map(|port| (&*port.name, port)).collect();
    let mut picked = Vec::new();
    for typed in request.outputs() {
        if let Some(&port) = meanings(typed).find_map(|name| by_name.get(name)) {
            picked.push(port.clone());
        } else if let Some(path) = meanings(typed).find(|&path| results.contains_key(path)) {
            picked.extend(named(repeat(path), &results[path]));
        } else {
            let own = outputs.iter().map(|port| &*port.name);
            let paths = results.keys().map(String::as_str).sorted();
            let names = own.chain(paths).unique().collect_vec();
            return Err(unknown_name("--outputs", "output or layer", typed, &names));
        }
    }
    let distinct = picked.into_iter().unique_by(|port| port.name.clone());
    Ok(distinct.collect())
}
