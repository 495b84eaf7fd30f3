use std::collections::HashMap;

use serde::Serialize;
use unmoor_model::outline::{Block, Outline};

use crate::tensor::Dim;

/// A layer, or a top-level scope of a graph.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// Its name.
    pub name: String,
    /// Its class; for a scope, the op in it that has the most weights, or else the last.
    pub kind: String,
    /// The shape of its result, unless even the rank is unknown.
    pub shape: Option<Vec<Dim>>,
    /// The number of its weights. Shared ones count where they are first used.
    pub parameters: u64,
}

/// The scopes, with their slashes, that nearly all blocks lie in: the model's own name.
fn shared_prefix<'b>(blocks: &[(&'b str, &Block)]) -> &'b str {
    let names = || blocks.iter().map(|&(name, _)| name);
    let nested = || names().filter(|name| name.matches('/').nth(1).is_some());
    let Some(middle) = nested().nth(nested().count() / 2) else {
        return "";
    };
    let is_shared = |prefix: &&str| {
        10 * names().filter(|name| name.starts_with(prefix)).count() >= 9 * names().count()
    };
    // A scope that holds no further scope is a layer itself.
    let scopes = middle
        .match_indices('/')
        .map(|(end, _)| &middle[..=end])
        .filter(|prefix| middle[prefix.len()..].contains('/'));
    scopes.take(8).take_while(is_shared).last().unwrap_or("")
}

/// The blocks that work on data, each with the name that says which layer it is in. The parts of a
/// loop or a branch go by the name of the whole.
fn working_blocks(outline: &Outline) -> Vec<(&str, &Block)> {
    let mut outermost: Vec<&str> = Vec::new();
    for region in &outline.regions {
        outermost.push(region.parent.map_or(&region.name, |at| outermost[at]));
    }
    let is_fed = |block: &Block| block.node.outputs.iter().any(|own| own.fed_as.is_some());
    let works = |block: &&Block| (block.varies || block.parameters > 0) && !is_fed(block);
    let named = |block: &'_ Block| block.region.map(|at| outermost[at]);
    let blocks = outline.blocks.iter().filter(works);
    blocks
        .map(|block| (named(block).unwrap_or(&block.node.name), block))
        .collect()
}

impl Layer {
    pub(crate) fn of_outline(outline: &Outline) -> Vec<Self> {
        let blocks = working_blocks(outline);
        let prefix = shared_prefix(&blocks);
        // Each layer, with the number of weights in its heaviest block.
        let mut layers: Vec<(Self, u64)> = Vec::new();
        let mut positions = HashMap::new();
        for (path, block) in blocks {
            let path = path.strip_prefix(prefix).unwrap_or(path);
            let name = path.split_once('/').map_or(path, |(scope, _)| scope);
            let position = *positions.entry(name).or_insert(layers.len());
            if position == layers.len() {
                layers.push((Self::empty(name), 0));
            }
            let (layer, heaviest) = &mut layers[position];
            if block.parameters >= *heaviest {
                layer.kind.clone_from(&block.node.op);
                *heaviest = block.parameters;
            }
            layer.parameters = layer.parameters.saturating_add(block.parameters);
            let result = block.node.outputs.first().and_then(|own| own.fact.as_ref());
            layer.shape = result.and_then(Dim::all_of);
        }
        layers.into_iter().map(|(layer, _)| layer).collect()
    }

    fn empty(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind: String::new(),
            shape: None,
            parameters: 0,
        }
    }
}
