//! What a model's files say of it, without importing it.

use std::collections::BTreeMap;

use itertools::Itertools;
use unmoor_formats::checkpoint::Variable;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{GraphDef, MetaGraphDef, TensorInfoEntry};
use unmoor_model::{Declared, Likely, Signature, Summary};
use unmoor_options::Request;

use crate::body::Body;
use crate::ends::{Candidate, Chooser, End, optimiser, public_signatures, signature_ends};
use crate::library::Library;
use crate::source::Source;

/// The starts of the keys under which checkpoints count the steps of training.
const STEP_COUNTERS: [&str; 3] = ["global_step", "optimizer/iter", "optimizer/_iterations"];

impl Source {
    /// Describes the model, with the meta graph that the request chooses or else the first.
    pub fn summary(&self, request: &Request) -> Summary {
        let mut summary = Summary {
            signatures: self.meta_graphs.iter().flat_map(signatures).collect(),
            ..Summary::default()
        };
        for (_, variable) in self.variables() {
            add_floats(&mut summary.stored, variable.data_type, &variable.shape);
        }
        let Some(meta_graph) = self.meta_graph(request).ok().or(self.meta_graphs.first()) else {
            summary.tensors = self.variables().map(stored_tensor).collect();
            summary.training = self.training_state(None);
            return summary;
        };
        let graph = &meta_graph.graph_def;
        let library = Library::new(graph);
        if self.checkpoint.is_none() {
            summary.stored = floats_in_constants(graph, &library);
        }
        for tensor in self
            .constants
            .values()
            .filter(|tensor| !tensor.shape().is_empty())
        {
            add_floats(&mut summary.stored, tensor.dtype().into(), tensor.shape());
        }
        summary.producer = producer(meta_graph);
        summary.op_counts = op_counts(graph, &library);
        summary.training = self.training_state(optimiser(&graph.node));
        if public_signatures(meta_graph).is_empty() {
            summary.likely = likely_ends(meta_graph, &library, request);
        }
        summary
    }

    fn variables(&self) -> impl Iterator<Item = (&String, &Variable)> {
        self.checkpoint
            .iter()
            .flat_map(|checkpoint| &checkpoint.variables)
    }

    /// What the graph and the checkpoint keep for training.
    fn training_state(&self, optimiser: Option<&str>) -> Option<String> {
        let mut parts = Vec::new();
        if let Some(name) = optimiser {
            parts.push(format!("a training graph with {name}"));
        }
        let is_slot = |key: &str| {
            key.contains("OPTIMIZER_SLOT")
                || key.starts_with("optimizer/")
                || optimiser.is_some_and(|name| key.contains(&format!("/{name}")))
        };
        let slots = self.variables().filter(|(key, _)| is_slot(key)).count();
        if slots > 0 {
            parts.push(format!("{slots} tensors of optimiser state"));
        }
        if let Some(step) = self.training_step() {
            parts.push(format!("step {step}"));
        }
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    fn training_step(&self) -> Option<i64> {
        let is_counter = |key: &str| STEP_COUNTERS.iter().any(|start| key.starts_with(start));
        let (_, counter) = self.variables().find(|(key, _)| is_counter(key))?;
        if !counter.shape.is_empty() {
            return None;
        }
        counter.read(&counter.whole())?.tensor.ints().pop()
    }
}

fn producer(meta_graph: &MetaGraphDef) -> Option<String> {
    let release = &meta_graph.meta_info_def.tensorflow_version;
    if !release.is_empty() {
        return Some(format!("TensorFlow {release}"));
    }
    let version = meta_graph.graph_def.versions.as_ref()?.producer;
    Some(format!("TensorFlow (graph version {version})"))
}

fn signatures(meta_graph: &MetaGraphDef) -> impl Iterator<Item = Signature> {
    public_signatures(meta_graph)
        .into_iter()
        .map(|entry| Signature {
            name: entry.key.clone(),
            tags: meta_graph.meta_info_def.tags.clone(),
            inputs: declared(&entry.value.inputs),
            outputs: declared(&entry.value.outputs),
        })
}

fn declared(entries: &[TensorInfoEntry]) -> Vec<Declared> {
    let describe = |end: End| {
        let (dtype, shape) = end.declared.unzip();
        Declared {
            key: end.name,
            dtype: dtype.map(|dtype| dtype.to_string()).unwrap_or_default(),
            shape: shape.flatten(),
        }
    };
    signature_ends(entries).into_iter().map(describe).collect()
}

fn stored_tensor((key, variable): (&String, &Variable)) -> Declared {
    let shape = variable.shape.iter().map(|&size| size as i64).collect();
    Declared {
        key: key.clone(),
        dtype: variable.data_type.to_string(),
        shape: Some(shape),
    }
}

fn op_counts(graph: &GraphDef, library: &Library) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for op in graph
        .node
        .iter()
        .map(|node| node.op.clone())
        .chain(library.ops())
    {
        *counts.entry(op).or_default() += 1;
    }
    counts
}

/// Adds a tensor to a count of elements and of bytes, if it holds floats.
fn add_floats((elements, bytes): &mut (u64, u64), data_type: DataType, shape: &[usize]) {
    if let Some(dtype) = data_type.plain()
        && dtype.is_float()
    {
        let count = shape.iter().product::<usize>() as u64;
        *elements = elements.saturating_add(count);
        *bytes = bytes.saturating_add(count * dtype.width() as u64);
    }
}

/// With no checkpoint, the weights are the constants that are no scalars.
fn floats_in_constants(graph: &GraphDef, library: &Library) -> (u64, u64) {
    let mut total = (0, 0);
    let in_functions = library.functions().flat_map(|function| &function.node_def);
    for node in graph.node.iter().chain(in_functions) {
        if let Some(tensor) = node.attr("value").and_then(|value| value.tensor.as_ref())
            && let Some(shape) = tensor.tensor_shape.stored_sizes()
            && !shape.is_empty()
        {
            add_floats(&mut total, DataType(tensor.dtype), &shape);
        }
    }
    total
}

/// The candidates for a training graph's prediction, and the inputs of those that are chosen.
fn likely_ends(
    meta_graph: &MetaGraphDef,
    library: &Library,
    request: &Request,
) -> [Vec<Likely>; 2] {
    let graph = Body::new(&meta_graph.graph_def.node, []);
    let candidates = match Chooser::new(meta_graph, &graph, library, request) {
        Ok(chooser) => chooser.predictions(),
        Err(_) => Vec::new(),
    };
    let mut inputs = Vec::new();
    for output in candidates.iter().filter(|candidate| candidate.is_chosen) {
        inputs.extend(output.needs.iter().map(|input| Likely {
            name: input.name.clone(),
            reason: format!("needed by {}", output.end.name),
            needs: Vec::new(),
        }));
    }
    let inputs = inputs.into_iter().unique_by(|input| input.name.clone());
    let output = |candidate: Candidate| Likely {
        name: candidate.end.name,
        reason: candidate.reason,
        needs: candidate
            .needs
            .into_iter()
            .map(|input| input.name)
            .collect(),
    };
    [
        inputs.collect(),
        candidates.into_iter().map(output).collect(),
    ]
}
