//! The config of an upgraded model.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::classes::module_of;
use super::custom::{built_in, instance};
use super::modes::EMULATION;
use super::ops::module_of_op;
use super::wiring::Given;
use crate::is_among;
use unmoor_keras::config::{Argument, Layer, Network, Node, Provider, Reference, json};

/// Marks a string that stands for one of the numbers that JSON lacks, and Python reads bare.
const BARE: &str = "\0bare ";

/// The text of a config.
pub fn text(config: &Value) -> String {
    let unquote =
        |text: String, word| text.replace(&json!(format!("{BARE}{word}")).to_string(), word);
    json::SPECIALS.into_iter().fold(config.to_string(), unquote)
}

fn mark_specials(json: &mut Value) {
    match json {
        Value::String(text) if json::SPECIALS.contains(&&**text) => text.insert_str(0, BARE),
        Value::Array(items) => items.iter_mut().for_each(mark_specials),
        Value::Object(entries) => {
            let numbers = entries
                .iter_mut()
                .filter(|(key, _)| !is_among(key, "name vocabulary mask_token oov_token"));
            numbers.for_each(|(_, value)| mark_specials(value))
        }
        _ => {}
    }
}

/// Puts tensors into the lists and dicts of `nesting`, in the order in which Keras flattens them.
fn nested(nesting: &Value, tensors: &mut impl Iterator<Item = Value>) -> Value {
    match nesting {
        Value::Object(entries) => entries
            .iter()
            .map(|(key, inner)| (key.clone(), nested(inner, tensors)))
            .collect(),
        Value::Array(items) if !nesting[0].is_string() => {
            items.iter().map(|inner| nested(inner, tensors)).collect()
        }
        _ => tensors.next().unwrap_or_default(),
    }
}

#[derive(Default)]
struct Writer {
    /// Keras numbers the calls of a layer across all models that share it.
    earlier_calls: HashMap<u64, usize>,
    written: HashSet<u64>,
}

/// The tensors of one functional model.
struct Tensors<'a> {
    layers: &'a [Layer],
    offsets: Vec<usize>,
}

impl Tensors<'_> {
    fn history(&self, tensor: Reference, shift: usize) -> Value {
        let name = self.layers[tensor.layer].name.replace('/', "_");
        json!([
            name,
            tensor.node + self.offsets[tensor.layer] + shift,
            tensor.output
        ])
    }

    /// Among the arguments of a layer, constants must be tensors too.
    fn argument(&self, given: &Given, is_operand: bool) -> Value {
        match given {
            Argument::Tensor(tensor) => {
                let config = json!({"shape": [], "dtype": "float32", "keras_history": self.history(*tensor, 0)});
                json!({"class_name": "__keras_tensor__", "config": config})
            }
            Argument::List(items) => items
                .iter()
                .map(|item| self.argument(item, is_operand))
                .collect(),
            Argument::Slice(bounds) => {
                let [start, stop, step] =
                    bounds.each_ref().map(|bound| self.argument(bound, false));
                json!({"class_name": "__slice__", "config": {"start": start, "stop": stop, "step": step}})
            }
            Argument::Plain(json) if is_operand && !json.is_null() => {
                json!({"class_name": "__tensor__", "config": {"value": json, "dtype": "float32"}})
            }
            Argument::Plain(json) => json.clone(),
        }
    }

    fn calls(&self, network: &Network, at: usize) -> Value {
        let layer = &self.layers[at];
        let call = |node: &Node<Reference>| {
            let mut args = node
                .positional
                .iter()
                .map(|given| self.argument(given, layer.provider != Provider::KerasOps))
                .collect_vec();
            if let (Some(keys), Some(first)) = (network.keys.get(&layer.name), args.first_mut()) {
                let values = first
                    .as_array()
                    .cloned()
                    .unwrap_or_else(|| vec![first.clone()]);
                *first = keys.iter().cloned().zip(values).collect();
            }
            let kwargs: Value = node
                .named
                .iter()
                .map(|(key, given)| (key.clone(), self.argument(given, false)))
                .collect();
            json!({"args": args, "kwargs": kwargs})
        };
        network.nodes[at].iter().map(call).collect()
    }
}

impl Writer {
    fn functional(&mut self, model: &Layer, network: &Network, config: &mut Map<String, Value>) {
        let is_new = model.shared_id.is_none_or(|id| self.written.insert(id));
        let before = (!is_new).then(|| self.earlier_calls.clone());
        let mut layers = model
            .inner
            .iter()
            .map(|inner| self.layer(inner))
            .collect_vec();
        let offset = |(layer, calls): (&Layer, &Vec<_>)| {
            let count = layer
                .shared_id
                .filter(|_| !calls.is_empty())
                .map(|id| self.earlier_calls.entry(id).or_default());
            count.map_or(0, |count| std::mem::replace(count, *count + calls.len()))
        };
        let tensors = Tensors {
            layers: &model.inner,
            offsets: model.inner.iter().zip(&network.nodes).map(offset).collect(),
        };
        if let Some(before) = before {
            self.earlier_calls = before;
        }
        for (at, layer) in layers.iter_mut().enumerate() {
            layer["name"] = model.inner[at].name.replace('/', "_").into();
            layer["inbound_nodes"] = tensors.calls(network, at);
        }
        let mut inputs = network.inputs.iter().map(|&layer| {
            tensors.history(
                Reference {
                    layer,
                    node: 0,
                    output: 0,
                },
                0,
            )
        });
        // Among the outputs, a functional model counts its own making as a call.
        let shift =
            |output: &Reference| usize::from(model.inner[output.layer].class == "Functional");
        let mut outputs = network
            .outputs
            .iter()
            .map(|output| tensors.history(*output, shift(output)));
        let unlisted = |nesting: &Value| {
            nesting
                .as_array()
                .and_then(|items| items.iter().exactly_one().ok())
                .unwrap_or(nesting)
                .clone()
        };
        config.extend([
            ("layers".into(), layers.into()),
            (
                "input_layers".into(),
                nested(&unlisted(&network.nesting[0]), &mut inputs),
            ),
            (
                "output_layers".into(),
                nested(&unlisted(&network.nesting[1]), &mut outputs),
            ),
        ]);
    }

    fn layer(&mut self, layer: &Layer) -> Value {
        let mut config = if layer.network.is_some() {
            Map::new()
        } else {
            layer.options.clone()
        };
        if layer.provider != Provider::User {
            config.insert("name".into(), layer.name.replace('/', "_").into());
        }
        match (&*layer.class, &layer.network) {
            ("Functional", Some(network)) => {
                config.extend(
                    (!layer.flag("trainable", true)).then(|| ("trainable".into(), false.into())),
                );
                self.functional(layer, network, &mut config)
            }
            (_, Some(_)) => {
                let is_shapeless = |inner: &&Layer| {
                    inner.class == "InputLayer"
                        && (layer.class == "Pipeline" || inner.option("batch_shape").is_none())
                };
                config.insert(
                    "layers".into(),
                    layer
                        .inner
                        .iter()
                        .skip_while(is_shapeless)
                        .map(|inner| self.layer(inner))
                        .collect(),
                );
            }
            ("StackedRNNCells", _) => {
                _ = config.insert(
                    "cells".into(),
                    layer.inner.iter().map(|cell| self.layer(cell)).collect(),
                )
            }
            (class, _) => {
                let keys = if class == "RNN" {
                    ["cell", ""]
                } else {
                    ["layer", "backward_layer"]
                };
                config.extend(
                    keys.into_iter()
                        .zip(&layer.inner)
                        .map(|(key, inner)| (key.to_owned(), self.layer(inner))),
                );
            }
        }
        let mut json = match layer.provider {
            Provider::User => instance(&layer.class, config),
            Provider::KerasOps => built_in(module_of_op(&layer.class), &layer.class, config),
            _ if layer.option(EMULATION).is_some() => {
                instance(&format!("unmoor>{}", layer.class), config)
            }
            _ => built_in(module_of(&layer.class), &layer.class, config),
        };
        if let Some(id) = layer.shared_id {
            json["shared_object_id"] = id.into();
        }
        json
    }
}

/// What `keras.saving.serialize_keras_object` would give for a layer or a model.
pub fn config(model: &Layer) -> Value {
    let mut json = Writer::default().layer(model);
    // Any other layer is built when its model calls it.
    if model.provider == Provider::User && model.built_for.is_object() {
        json["build_config"] = model.built_for.clone();
    }
    mark_specials(&mut json);
    json
}
