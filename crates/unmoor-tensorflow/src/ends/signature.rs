//! The ends that a SavedModel's signatures declare.

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{
    MetaGraphDef, SignatureDef, SignatureEntry, TensorInfo, TensorInfoEntry,
};
use unmoor_model::{Code, Finding, list_names, suggest};
use unmoor_options::Request;

use super::EXPORT_INSIDE_GRAPH;
use super::end::{End, result_name};
use crate::body::Body;

/// The signatures that users call, sorted by key.
pub fn public_signatures(meta_graph: &MetaGraphDef) -> Vec<&SignatureEntry> {
    let all = meta_graph.signature_def.iter();
    let public = all.filter(|entry| !entry.key.starts_with("__saved_model"));
    public.sorted_by_key(|entry| &entry.key).collect()
}

/// The tensors of one side of a signature, sorted by key.
pub fn signature_ends(entries: &[TensorInfoEntry]) -> Vec<End> {
    let sorted = entries.iter().sorted_by_key(|entry| &entry.key);
    sorted
        .flat_map(|entry| tensors_of(&entry.key, &entry.value))
        .collect()
}

/// The tensors under one key. A sparse or ragged value has several.
fn tensors_of(key: &str, info: &TensorInfo) -> Vec<End> {
    if let Some(sparse) = &info.coo_sparse {
        let part = |part: &str, tensor: &str| End {
            name: format!("{key}/{part}"),
            ..End::tensor(tensor)
        };
        return vec![
            part("indices", &sparse.indices_tensor_name),
            part("values", &sparse.values_tensor_name),
            part("dense_shape", &sparse.dense_shape_tensor_name),
        ];
    }
    let Some(composite) = &info.composite_tensor else {
        return vec![dense(key.to_owned(), info)];
    };
    let components = composite.components.iter().enumerate();
    components
        .map(|(index, part)| dense(format!("{key}/{index}"), part))
        .collect()
}

fn dense(name: String, info: &TensorInfo) -> End {
    let shape = info.tensor_shape.as_ref().and_then(|shape| shape.sizes());
    End {
        name,
        declared: Some((DataType(info.dtype), shape)),
        ..End::tensor(&info.name)
    }
}

/// The ends of the signature that is converted.
#[derive(Default)]
pub struct Signature {
    pub inputs: Vec<End>,
    pub outputs: Vec<End>,
}

impl Signature {
    /// The one that the request means, unless the model has none or the request needs none.
    pub fn choose(
        meta_graph: &MetaGraphDef,
        graph: &Body,
        request: &Request,
    ) -> Result<Option<Self>, Finding> {
        let Some(definition) = choose_definition(meta_graph, request)? else {
            return Ok(None);
        };
        let mut inputs = signature_ends(&definition.inputs);
        let mut outputs = signature_ends(&definition.outputs);
        for end in inputs.iter().chain(&outputs) {
            if graph.position(&end.node).is_none() {
                let cause = format!(
                    "the signature names the tensor '{}', which is not in the graph",
                    end.graph_name
                );
                return Err(
                    Finding::new(Code::EmptyGraph, cause, EXPORT_INSIDE_GRAPH).at(&end.name)
                );
            }
        }
        // In TensorFlow 2, Python shows the tensors of the signature's function, not of the graph.
        if !meta_graph.object_graph_def.is_empty() {
            for end in &mut inputs {
                end.graph_name = format!("{}:0", end.name);
            }
            for (position, end) in outputs.iter_mut().enumerate() {
                end.graph_name = result_name(position);
            }
        }
        Ok(Some(Self { inputs, outputs }))
    }
}

fn choose_definition<'g>(
    meta_graph: &'g MetaGraphDef,
    request: &Request,
) -> Result<Option<&'g SignatureDef>, Finding> {
    let signatures = public_signatures(meta_graph);
    let keys = || signatures.iter().map(|entry| &*entry.key);
    let choices = format!("Pass --signature_def with one of: {}.", list_names(keys()));
    let wanted = request.signature().as_deref().unwrap_or("serving_default");
    if let Some(entry) = signatures.iter().find(|entry| entry.key == wanted) {
        return Ok(Some(&entry.value));
    }
    if request.signature().is_some() {
        let cause = format!("the model has no signature '{wanted}'");
        let advice = if signatures.is_empty() {
            "The model has no signatures, so leave the option out.".to_owned()
        } else {
            suggest(wanted, keys()) + &choices
        };
        return Err(Finding::new(Code::UnknownName, cause, advice).at("--signature_def"));
    }
    match signatures[..] {
        [] => Ok(None),
        [only] => Ok(Some(&only.value)),
        _ if !request.outputs().is_empty() => Ok(None),
        _ => {
            let cause = "the model has several signatures, and none is 'serving_default'";
            Err(Finding::new(Code::SeveralChoices, cause, choices))
        }
    }
}
