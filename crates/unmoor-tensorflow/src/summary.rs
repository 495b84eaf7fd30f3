//! What a model's files say of it, without importing it.

use std::collections::BTreeMap;

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{MetaGraphDef, NodeDef, TensorInfoEntry};
use unmoor_model::{Declared, Signature, Summary};

use crate::ends::{End, is_public, signature_ends};
use crate::import::Library;
use crate::{Request, Source};

fn declared(entries: &[TensorInfoEntry]) -> Vec<Declared> {
    let describe = |end: End| {
        let (dtype, shape) =
            end.declared.map_or((String::new(), None), |(dtype, shape)| (dtype.to_string(), shape));
        Declared { key: end.name, dtype, shape }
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

impl Source {
    /// Describes the model, with the meta graph that the request chooses or else the first.
    pub fn summary(&self, request: &Request) -> Summary {
        let meta_graph = self.meta_graph(request.tags.as_deref()).ok().or(self.meta_graphs.first());
        let (mut op_counts, mut stored) = (BTreeMap::new(), (0u64, 0u64));
        let mut add = |data_type: DataType, shape: &[usize]| {
            let (count, width) = (
                shape.iter().product::<usize>() as u64,
                data_type.plain().filter(|d| d.is_float()).map(|d| d.width()),
            );
            stored = width.map_or(stored, |width| {
                (stored.0.saturating_add(count), stored.1.saturating_add(count * width as u64))
            });
        };
        let mut count = |nodes: &[NodeDef]| {
            for node in nodes {
                *op_counts.entry(node.op.clone()).or_default() += 1;
                let tensor = node
                    .attr("value")
                    .and_then(|value| value.tensor.as_ref())
                    .filter(|tensor| self.checkpoint.is_none() && !tensor.tensor_shape.dim.is_empty());
                if let Some((tensor, shape)) =
                    tensor.and_then(|tensor| Some((tensor, tensor.tensor_shape.stored_sizes()?)))
                {
                    add(DataType(tensor.dtype), &shape);
                }
            }
        };
        if let Some(meta_graph) = meta_graph {
            count(&meta_graph.graph_def.node);
            Library::new(&meta_graph.graph_def).functions().for_each(|function| count(&function.node_def));
        }
        self.checkpoint
            .iter()
            .flat_map(|checkpoint| checkpoint.variables.values())
            .for_each(|v| add(v.data_type, &v.shape));
        let producer =
            meta_graph.and_then(|meta_graph| match &*meta_graph.meta_info_def.tensorflow_version {
                "" => Some(format!(
                    "TensorFlow (graph version {})",
                    meta_graph.graph_def.versions.as_ref()?.producer
                )),
                version => Some(format!("TensorFlow {version}")),
            });
        Summary {
            producer,
            signatures: self.meta_graphs.iter().flat_map(signatures).collect(),
            op_counts,
            stored,
            ..Summary::default()
        }
    }
}
