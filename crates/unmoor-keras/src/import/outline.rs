//! Tells the outline of each call of a layer.

use std::iter::repeat;

use itertools::Itertools;
use serde_json::Value as Json;
use unmoor_graph::{DType, Dim, Fact, Kind};
use unmoor_model::outline::{Argument, Given, Link, Naming, Recorder, SourceNode};
use unmoor_model::{Builder, Port};

use super::outputs::named;
use super::walk::Importer;
use crate::config::{CallId, Layer, Network, Reference};
use crate::layers::{Flow, SEQUENTIAL, Walker};

/// Options that say nothing of what a layer computes.
const FOR_TRAINING: [&str; 4] = ["_initializer", "_regularizer", "_constraint", "trainable"];

/// Calls take the even positions of a model's graph, and weights the odd ones.
fn position_of(model: &Layer, (layer, call): CallId) -> usize {
    call.wrapping_mul(model.inner.len())
        .wrapping_add(layer)
        .wrapping_mul(2)
}

fn link(recorder: &mut Recorder, model: &Layer, tensor: &Reference) -> Link {
    recorder.link(position_of(model, tensor.call()), tensor.output)
}

fn fact_of(flow: &Flow) -> Option<Fact> {
    Some((*flow.value.fact()).clone())
}

fn attributes(layer: &Layer) -> Vec<(String, String)> {
    let mut spelt = Vec::new();
    for (key, value) in &layer.options {
        if key == "name" || FOR_TRAINING.iter().any(|end| key.ends_with(end)) {
            continue;
        }
        let text = match (value, layer.policy()) {
            (Json::Null, _) => continue,
            (_, Some(policy)) if key == "dtype" => policy.to_owned(),
            (Json::String(text), _) => text.clone(),
            _ => value.to_string(),
        };
        spelt.push((key.clone(), text));
    }
    let inner = layer.inner.iter().filter(|_| layer.network.is_none());
    for held in inner {
        spelt.push((held.name.clone(), held.class.clone()));
    }
    spelt.sort();
    spelt
}

/// The weights of a layer and of those that it wraps.
fn weight_nodes(layer: &Layer, path: &str, identity: &str, nodes: &mut Vec<SourceNode>) {
    let identity = match layer.shared_id {
        Some(id) => format!("shared {id}"),
        None => identity.to_owned(),
    };
    for (name, tensor) in layer.weights.iter().flatten() {
        let own = format!("{identity}/{name}");
        nodes.push(SourceNode::weight(format!("{path}/{name}"), own, tensor));
    }
    for (number, inner) in layer.inner.iter().enumerate() {
        let path = format!("{path}/{}", inner.name);
        weight_nodes(inner, &path, &format!("{identity}/{number}"), nodes);
    }
}

/// A refused layer keeps the shape that Keras recorded for it, which a cut after it needs.
fn recorded_fact(b: &Builder, network: &Network, (layer, node): CallId) -> Option<Fact> {
    let tensor = Reference {
        layer,
        node,
        output: 0,
    };
    let dim = |size: &Option<i64>| size.map_or_else(|| b.symbols().fresh(), Dim::Known);
    let dims = network.shapes.get(&tensor)?.iter().map(dim).collect_vec();
    Some(Fact::new(DType::F32, dims).with_kind(Kind::Refused))
}

/// One call of one of a model's layers.
pub struct LayerCall<'a> {
    pub model: &'a Layer,
    pub network: &'a Network,
    pub id: CallId,
    pub path: &'a str,
}

impl<'b> Importer<'b> {
    fn begin_outline(&self, recorder: &mut Recorder, call: &LayerCall) {
        let (at, number) = call.id;
        let layer = &call.model.inner[at];
        let tensors = call.network.nodes[at][number].tensors();
        let links = tensors.iter().map(|own| link(recorder, call.model, own));
        let mut node = SourceNode {
            name: call.path.to_owned(),
            op: layer.class.clone(),
            inputs: links.collect(),
            naming: Naming::Preferred,
            ..SourceNode::default()
        };
        if self.results().contains_key(call.path) {
            node.naming = Naming::IfUnique;
        }
        if recorder.keeps_attributes() {
            node.attributes = attributes(layer);
        }
        let mut weights = Vec::new();
        if layer.network.is_none() {
            weight_nodes(layer, call.path, call.path, &mut weights);
        }
        for weight in weights {
            let number = self.recorded_weights.get();
            self.recorded_weights.set(number + 1);
            node.inputs.push(recorder.add(2 * number + 1, weight));
        }
        recorder.begin(position_of(call.model, call.id), node, Vec::new());
    }

    fn given_by(&self, call: &LayerCall, outputs: &[Flow<'b>]) -> Vec<Given> {
        let b = self.context().b;
        let given = |flow| Given::new(call.path, fact_of(flow));
        let mut all = outputs.iter().map(given).collect_vec();
        if let ([only], [flow]) = (&mut all[..], outputs) {
            let is_cut = |port: &Port| port.name == call.path && port.value == flow.value.id();
            if self.cuts.inputs().iter().any(is_cut) {
                only.fed_as = Some(call.path.to_owned());
            } else if only.is_refused()
                && let Some(recorded) = recorded_fact(b, call.network, call.id)
            {
                only.fact = Some(recorded);
            }
        }
        all
    }

    /// Makes a call, and records it.
    pub fn outlined(&self, call: LayerCall, make: impl FnOnce() -> Vec<Flow<'b>>) -> Vec<Flow<'b>> {
        let b = self.context().b;
        let is_first = match b.recorder() {
            None => None,
            Some(mut recorder) => {
                self.begin_outline(&mut recorder, &call);
                Some(!self.results().contains_key(call.path))
            }
        };
        let Some(is_first) = is_first else {
            return make();
        };
        let outputs = match call.model.inner[call.id.0].network {
            Some(_) => make(),
            None => b.unrecorded(make),
        };
        if let Some(mut recorder) = b.recorder() {
            recorder.end(self.given_by(&call, &outputs));
            let ports = named(repeat(call.path), &outputs).into_iter();
            for (output, port) in ports.enumerate().filter(|_| is_first) {
                let link = recorder.link(position_of(call.model, call.id), output);
                recorder.name_output(port.name, link);
            }
        }
        outputs
    }

    /// Called before the layers of a model are.
    pub fn enter_outline(&self, model: &Layer, network: &Network, inputs: &[Flow<'b>]) {
        let Some(mut recorder) = self.context().b.recorder() else {
            return;
        };
        let mut arguments = Vec::new();
        for (&at, flow) in network.inputs.iter().zip(inputs) {
            let layer = &model.inner[at];
            let position = position_of(model, (at, 0));
            let mut given = Given::new(&layer.name, fact_of(flow));
            if recorder.is_in_node() {
                arguments.push(Argument { position, given });
                continue;
            }
            given.fed_as = Some(layer.name.clone());
            let input = SourceNode {
                name: layer.name.clone(),
                op: layer.class.clone(),
                attributes: attributes(layer),
                outputs: vec![given],
                naming: Naming::IfUnique,
                ..SourceNode::default()
            };
            recorder.add(position, input);
        }
        recorder.enter_graph(&model.name, arguments);
    }

    /// Called after them, with what the model gives.
    pub fn leave_outline(&self, model: &Layer, network: &Network, results: &[Flow<'b>]) {
        let Some(mut recorder) = self.context().b.recorder() else {
            return;
        };
        let mut ends = network.outputs.clone();
        if let (&[last], true) = (&ends[..], model.is(&SEQUENTIAL)) {
            let outputs = (0..results.len()).map(|output| Reference { output, ..last });
            ends = outputs.collect();
        }
        let links = ends.iter().map(|end| link(&mut recorder, model, end));
        let links = links.collect_vec();
        if !recorder.is_in_node() {
            let names = ends.iter().map(|end| &*model.inner[end.layer].name);
            for (port, &link) in named(names, results).into_iter().zip(&links) {
                recorder.name_output(port.name, link);
            }
        }
        recorder.leave_graph(links);
    }
}
