//! What a model's files say of it, without importing it.

use std::collections::BTreeMap;

use itertools::Itertools;
use unmoor_formats::checkpoint::Variable;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{MetaGraphDef, TensorInfoEntry};
use unmoor_model::{Declared, Signature, Summary};

use crate::body::Body;
use crate::ends::{End, is_public, signature_ends};
use crate::import::Library;
use crate::{Request, Source, likely};

fn declared(entries: &[TensorInfoEntry]) -> Vec<Declared> {
    let describe = |end: End| {
        let (dtype, shape) = end
            .declared
            .map_or((String::new(), None), |(dtype, shape)| {
                (dtype.to_string(), shape)
            });
        Declared {
            key: end.name,
            dtype,
            shape,
        }
    };
    signature_ends(entries).into_iter().map(describe).collect()
}

fn signatures(meta_graph: &MetaGraphDef) -> impl Iterator<Item = Signature> {
    let public = meta_graph
        .signature_def
        .iter()
        .filter(|entry| is_public(&entry.key))
        .sorted_by_key(|entry| &entry.key);
    public.map(|entry| Signature {
        name: entry.key.clone(),
        tags: meta_graph.meta_info_def.tags.clone(),
        inputs: declared(&entry.value.inputs),
        outputs: declared(&entry.value.outputs),
    })
}

fn stored_tensor((key, variable): (&String, &Variable)) -> Declared {
    let shape = variable.shape.iter().map(|&size| size as i64).collect();
    Declared {
        key: key.clone(),
        dtype: variable.data_type.to_string(),
        shape: Some(shape),
    }
}

/// What the graph and the checkpoint keep for training.
fn training<'c>(
    optimiser: Option<&str>,
    mut variables: impl Iterator<Item = (&'c String, &'c Variable)> + Clone,
) -> Option<String> {
    let is_slot = |key: &str| {
        key.contains("OPTIMIZER_SLOT")
            || key.starts_with("optimizer/")
            || optimiser.is_some_and(|name| key.contains(&format!("/{name}")))
    };
    let slots = variables.clone().filter(|(key, _)| is_slot(key)).count();
    let counter = variables.find(|(key, _)| {
        ["global_step", "optimizer/iter", "optimizer/_iterations"]
            .iter()
            .any(|name| key.starts_with(name))
    });
    let step = counter
        .filter(|(_, step)| step.shape.is_empty())
        .and_then(|(_, step)| step.read(&step.whole())?.tensor.ints().pop());
    let parts = [
        optimiser.map(|name| format!("a training graph with {name}")),
        (slots > 0).then(|| format!("{slots} tensors of optimiser state")),
        step.map(|step| format!("step {step}")),
    ];
    Some(parts.into_iter().flatten().join(", ")).filter(|text| !text.is_empty())
}

impl Source {
    /// Describes the model, with the meta graph that the request chooses or else the first.
    pub fn summary(&self, request: &Request) -> Summary {
        let meta_graph = self.meta_graph(request).ok().or(self.meta_graphs.first());
        let (mut op_counts, mut stored) = (BTreeMap::new(), (0u64, 0u64));
        let mut add = |data_type: DataType, shape: &[usize]| {
            let (count, width) = (
                shape.iter().product::<usize>() as u64,
                data_type
                    .plain()
                    .filter(|d| d.is_float())
                    .map(|d| d.width()),
            );
            stored = width.map_or(stored, |width| {
                (
                    stored.0.saturating_add(count),
                    stored.1.saturating_add(count * width as u64),
                )
            });
        };
        if let Some(graph) = meta_graph.map(|meta_graph| &meta_graph.graph_def) {
            let library = Library::new(graph);
            for op in graph
                .node
                .iter()
                .map(|node| node.op.clone())
                .chain(library.ops())
            {
                *op_counts.entry(op).or_default() += 1;
            }
            // With no checkpoint, the weights are the constants.
            let in_functions = library.functions().flat_map(|function| &function.node_def);
            let nodes = self
                .checkpoint
                .is_none()
                .then(|| graph.node.iter().chain(in_functions));
            for tensor in nodes
                .into_iter()
                .flatten()
                .filter_map(|node| node.attr("value")?.tensor.as_ref())
            {
                let shape = tensor
                    .tensor_shape
                    .stored_sizes()
                    .filter(|shape| !shape.is_empty());
                shape
                    .into_iter()
                    .for_each(|shape| add(DataType(tensor.dtype), &shape));
            }
        }
        self.checkpoint
            .iter()
            .flat_map(|checkpoint| checkpoint.variables.values())
            .for_each(|v| add(v.data_type, &v.shape));
        let producer =
            meta_graph.and_then(
                |meta_graph| match &*meta_graph.meta_info_def.tensorflow_version {
                    "" => Some(format!(
                        "TensorFlow (graph version {})",
                        meta_graph.graph_def.versions.as_ref()?.producer
                    )),
                    version => Some(format!("TensorFlow {version}")),
                },
            );
        let nodes = meta_graph.map(|meta_graph| &meta_graph.graph_def.node[..]);
        let (optimiser, variables) = (
            nodes.and_then(likely::optimiser),
            self.checkpoint
                .iter()
                .flat_map(|checkpoint| &checkpoint.variables),
        );
        let has_signature =
            meta_graph.is_some_and(|meta_graph| signatures(meta_graph).next().is_some());
        Summary {
            producer,
            signatures: self.meta_graphs.iter().flat_map(signatures).collect(),
            op_counts,
            stored,
            tensors: variables
                .clone()
                .filter(|_| meta_graph.is_none())
                .map(stored_tensor)
                .collect(),
            training: training(optimiser, variables),
            likely: nodes
                .filter(|_| optimiser.is_some() && !has_signature)
                .map(|nodes| likely::ends(&Body::new(nodes, [])))
                .unwrap_or_default(),
        }
    }
}
