//! What a file says of its model, without importing it.

use std::collections::{BTreeMap, HashSet};

use unmoor_formats::lite::{Element, LiteFile, Subgraph};
use unmoor_model::{Declared, Signature, Summary};

use crate::opcodes;

fn declared(graph: &Subgraph, ends: &[(String, usize)]) -> Vec<Declared> {
    let describe = |(key, position): &(String, usize)| {
        let tensor = &graph.tensors[*position];
        let dtype = match tensor.element {
            Element::Plain(dtype) => dtype.to_string(),
            _ => "other".to_owned(),
        };
        Declared {
            key: key.clone(),
            dtype,
            shape: tensor.shape.clone(),
        }
    };
    ends.iter().map(describe).collect()
}

/// The number of elements and of bytes in the float and quantised constants.
fn weights(file: &LiteFile) -> (u64, u64) {
    #[expect(
        clippy::mutable_key_type,
        reason = "what a tensor caches is not hashed"
    )]
    let mut seen = HashSet::new();
    let (mut count, mut bytes) = (0, 0);
    for tensor in file.subgraphs.iter().flat_map(|graph| &graph.tensors) {
        if let Some(Ok(content)) = &tensor.content
            && (content.dtype().is_float() || tensor.quantisation.is_some())
            && !content.shape().is_empty()
            && (seen.insert(content) || content.len() <= 256)
        {
            count += content.len() as u64;
            bytes += match tensor.element {
                Element::Packed(_, bits) => (content.len() * bits).div_ceil(8) as u64,
                _ => content.byte_len() as u64,
            };
        }
    }
    (count, bytes)
}

pub fn of(file: &LiteFile) -> Summary {
    let mut op_counts = BTreeMap::new();
    for operator in file.subgraphs.iter().flat_map(|graph| &graph.operators) {
        *op_counts.entry(opcodes::name(&operator.code)).or_default() += 1;
    }
    let mut signatures = Vec::new();
    for signature in &file.signatures {
        let graph = &file.subgraphs[signature.subgraph];
        signatures.push(Signature {
            name: signature.key.clone(),
            tags: Vec::new(),
            inputs: declared(graph, &signature.inputs),
            outputs: declared(graph, &signature.outputs),
        });
    }
    Summary {
        producer: Some(format!("{:.200}", file.description)).filter(|text| !text.is_empty()),
        signatures,
        op_counts,
        metadata: file.metadata.clone(),
        stored: weights(file),
        ..Summary::default()
    }
}
