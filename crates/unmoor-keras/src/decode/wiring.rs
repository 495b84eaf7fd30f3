//! Reads how the layers of a model are wired.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde_json::{Map, Value};

use super::malformed;
use crate::Result;
use crate::config::{Argument, Layer, Network, Node, Provider, Reference};
use crate::layers::{FUNCTIONAL, INPUT};

/// The input layer that a Sequential makes for itself.
fn implied_input(first: Option<&Layer>, built_for: Option<&Value>) -> Layer {
    let name = first.map_or("input".into(), |first| format!("{}_input", first.name));
    let mut input = Layer::new(name, INPUT.class(), Provider::Layers, Map::new());
    let mut leading = std::iter::successors(first, |layer| layer.inner.first());
    let declaring = leading.find(|layer| layer.option("batch_shape").is_some());
    if let Some(shape) = declaring.map_or(built_for, |layer| layer.option("batch_shape")) {
        input.set("batch_shape", shape.clone());
    }
    if let Some(policy) = declaring.and_then(Layer::policy)
        && !policy.starts_with("mixed")
    {
        input.set("dtype", policy);
    }
    input
}

/// Chains layers, after putting an input layer first if there is none.
pub fn sequential(layers: &mut Vec<Layer>, built_for: Option<&Value>) -> Network {
    if !layers.first().is_some_and(|first| first.is(&INPUT)) {
        layers.insert(0, implied_input(layers.first(), built_for));
    }
    let last = layers.len() - 1;
    let mut nodes = vec![Vec::new()];
    nodes.extend((0..last).map(|before| vec![Node::of(Reference::first_of(before))]));
    Network {
        nodes,
        inputs: vec![0],
        outputs: vec![Reference::first_of(last)],
        input_nesting: Value::Null,
        output_nesting: Value::Null,
        shapes: HashMap::new(),
        keys: HashMap::new(),
    }
}

struct Reader<'a> {
    positions: HashMap<&'a str, usize>,
}

/// The `[layer, node, output, …]` of a tensor, if this is one.
fn history(json: &Value) -> Option<&Value> {
    if json["class_name"] == "__keras_tensor__" {
        return Some(&json["config"]["keras_history"]);
    }
    (json[0].is_string() && json[1].is_u64() && json[2].is_u64()).then_some(json)
}

/// The start, the stop and the step of a slice, if this is one.
fn slice_bounds(json: &Value) -> Option<[&Value; 3]> {
    let bounds = if json["class_name"] == "__slice__" {
        &json["config"]
    } else {
        json
    };
    Some([bounds.get("start")?, bounds.get("stop")?, &bounds["step"]])
}

/// The keywords of a call in Keras 2, which repeats them beside each tensor of the first argument.
fn keywords_of_keras_2(call: &Value) -> &Value {
    let mut entry = call;
    while !entry[0].is_string() {
        let first = match entry {
            Value::Array(items) => items.first(),
            Value::Object(entries) => entries.values().next(),
            _ => None,
        };
        let Some(first) = first else { break };
        entry = first;
    }
    &entry[3]
}

impl Reader<'_> {
    fn reference(&self, history: &Value) -> Option<Reference> {
        Some(Reference {
            layer: *self.positions.get(history[0].as_str()?)?,
            node: history[1].as_u64()? as usize,
            output: history[2].as_u64()? as usize,
        })
    }

    fn argument(&self, json: &Value) -> Result<Argument<Reference>> {
        if json[0] == "_CONSTANT_VALUE" {
            return Ok(Argument::Plain(json[2].clone()));
        }
        if let Some(history) = history(json) {
            let unknown = || malformed(format!("there is no layer {}", history[0]));
            return Ok(Argument::Tensor(
                self.reference(history).ok_or_else(unknown)?,
            ));
        }
        if let Some(bounds) = slice_bounds(json) {
            let [start, stop, step] = bounds.map(|bound| self.argument(bound));
            return Ok(Argument::Slice(Box::new([start?, stop?, step?])));
        }
        let items = match json {
            Value::Array(items) => self.arguments(items.iter())?,
            Value::Object(entries) => {
                let sorted = entries.iter().sorted_by_key(|&(key, _)| key);
                self.arguments(sorted.map(|(_, value)| value))?
            }
            _ => Vec::new(),
        };
        let is_plain = items.iter().all(|item| matches!(item, Argument::Plain(_)));
        if is_plain && json[0][0] != "_CONSTANT_VALUE" {
            return Ok(Argument::Plain(json.clone()));
        }
        Ok(Argument::List(items))
    }

    fn arguments<'j>(
        &self,
        items: impl Iterator<Item = &'j Value>,
    ) -> Result<Vec<Argument<Reference>>> {
        items.map(|item| self.argument(item)).collect()
    }

    fn node(&self, json: &Value) -> Result<Node<Reference>> {
        let (positional, keywords) = match json["args"].as_array() {
            Some(args) => (self.arguments(args.iter())?, &json["kwargs"]),
            None => (vec![self.argument(json)?], keywords_of_keras_2(json)),
        };
        let mut named = BTreeMap::new();
        for (key, value) in keywords.as_object().into_iter().flatten() {
            named.insert(key.clone(), self.argument(value)?);
        }
        Ok(Node { positional, named })
    }

    /// The tensors of `input_layers` or `output_layers`.
    fn ends(&self, config: &Value, key: &str) -> Result<Vec<Reference>> {
        let ends = self.argument(&config[key])?.tensors();
        if ends.is_empty() {
            return Err(malformed(format!("a model has no {key}")));
        }
        Ok(ends)
    }
}

/// The sorted keys, if a call's first argument is a dict.
fn dict_keys(call: &Value) -> Option<Vec<String>> {
    let first = call.get("args").map_or(call, |args| &args[0]).as_object()?;
    if first.contains_key("class_name") {
        return None;
    }
    Some(first.keys().cloned().sorted().collect())
}

/// A nested model may count its own making as its first call, which is not in the config.
/// Keras 3 does so only among the outputs.
fn renumber_calls(network: &mut Network, layers: &[Layer], is_keras_3: bool) {
    let is_model = layers.iter().map(|layer| layer.network.is_some());
    let mut skipped = is_model.map(usize::from).collect_vec();
    let used = network.nodes.iter().flatten().flat_map(Node::tensors);
    for tensor in used.chain(network.outputs.iter().copied()) {
        skipped[tensor.layer] = skipped[tensor.layer].min(tensor.node);
    }
    let renumbered = |tensor: Reference, is_output: bool| {
        let skipped = if is_keras_3 {
            usize::from(is_output && layers[tensor.layer].is(&FUNCTIONAL))
        } else {
            skipped[tensor.layer]
        };
        let node = tensor.node.saturating_sub(skipped);
        Reference { node, ..tensor }
    };
    for node in network.nodes.iter_mut().flatten() {
        *node = node.map(|tensor| renumbered(tensor, false));
    }
    for output in &mut network.outputs {
        *output = renumbered(*output, true);
    }
}

/// Reads the wiring of a functional model.
pub fn functional(config: &Value, layers: &[Layer]) -> Result<Network> {
    let names = layers.iter().map(|layer| &*layer.name);
    let reader = Reader {
        positions: names.zip(0..).collect(),
    };
    if reader.positions.len() != layers.len() {
        return Err(malformed("two layers of a model have the same name"));
    }
    let mut nodes = Vec::new();
    let mut keys = HashMap::new();
    let mut is_keras_3 = false;
    for (at, layer) in layers.iter().enumerate() {
        let calls = config["layers"][at]["inbound_nodes"].as_array();
        let calls = calls.map_or(&[][..], Vec::as_slice);
        is_keras_3 |= calls.iter().any(|call| call.get("args").is_some());
        if let Some(own) = calls.first().and_then(dict_keys) {
            keys.insert(layer.name.clone(), own);
        }
        let node = |call| Ok(with_constants(layer, reader.node(call)?));
        nodes.push(calls.iter().map(node).collect::<Result<_>>()?);
    }
    let inputs = reader.ends(config, "input_layers")?;
    let mut network = Network {
        nodes,
        inputs: inputs.iter().map(|input| input.layer).collect(),
        outputs: reader.ends(config, "output_layers")?,
        input_nesting: config["input_layers"].clone(),
        output_nesting: config["output_layers"].clone(),
        shapes: HashMap::new(),
        keys,
    };
    renumber_calls(&mut network, layers, is_keras_3);
    Ok(network)
}

/// Gives a TensorFlowOpLayer each input of its node as an argument. The constant ones lie in its
/// config.
fn with_constants(layer: &Layer, mut node: Node<Reference>) -> Node<Reference> {
    if layer.class != "TensorFlowOpLayer" {
        return node;
    }
    node.positional = node.tensors().into_iter().map(Argument::Tensor).collect();
    let constants = layer.option("constants").and_then(Value::as_object);
    let constants = constants.into_iter().flatten();
    let placed = constants.filter_map(|(key, value)| Some((key.parse::<usize>().ok()?, value)));
    for (at, value) in placed.sorted_by_key(|&(at, _)| at) {
        let at = at.min(node.positional.len());
        node.positional.insert(at, Argument::Plain(value.clone()));
    }
    node
}
