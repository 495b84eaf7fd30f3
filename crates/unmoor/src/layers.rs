use std::collections::HashMap;

use serde::Serialize;
use unmoor_model::Block;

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

/// A block of the model, as the page draws it.
#[derive(Serialize)]
pub(crate) struct Node {
    name: String,
    kind: String,
    shape: Option<Vec<Dim>>,
    inputs: Vec<usize>,
    parameters: u64,
    is_input: bool,
    outputs: Vec<String>,
}

impl Node {
    pub fn of_block(block: Block) -> Self {
        Self {
            name: block.origin.name.clone(),
            kind: block.origin.kind.clone(),
            shape: shape_of(&block),
            inputs: block.inputs,
            parameters: block.parameters,
            is_input: block.is_input,
            outputs: block.outputs,
        }
    }
}

/// The scopes, with their slashes, that nearly all blocks lie in: the model's own name.
fn shared_prefix(blocks: &[Block]) -> &str {
    let names = || {
        blocks
            .iter()
            .filter(|block| !block.is_input)
            .map(|block| &*block.origin.name)
    };
    let Some(middle) = names().nth(names().count() / 2) else {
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

impl Layer {
    pub(crate) fn of_blocks(blocks: &[Block]) -> Vec<Self> {
        let prefix = shared_prefix(blocks);
        // Each layer, with the number of weights in its heaviest block.
        let mut layers: Vec<(Self, u64)> = Vec::new();
        let mut positions = HashMap::new();
        for block in blocks.iter().filter(|block| !block.is_input) {
            let path = &block.origin.name;
            let path = path.strip_prefix(prefix).unwrap_or(path);
            let name = path.split_once('/').map_or(path, |(scope, _)| scope);
            let position = *positions.entry(name).or_insert(layers.len());
            if position == layers.len() {
                layers.push((Self::empty(name), 0));
            }
            let (layer, heaviest) = &mut layers[position];
            if block.parameters >= *heaviest {
                layer.kind.clone_from(&block.origin.kind);
                *heaviest = block.parameters;
            }
            layer.parameters = layer.parameters.saturating_add(block.parameters);
            layer.shape = shape_of(block);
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

fn shape_of(block: &Block) -> Option<Vec<Dim>> {
    let dims = block.result.shape.as_ref()?;
    Some(dims.iter().copied().map(Dim::unnamed).collect())
}
