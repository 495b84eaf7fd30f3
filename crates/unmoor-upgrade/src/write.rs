//! The config of an upgraded model.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde_json::{Map, Value, json};
use unmoor_keras::config::json::SPECIALS;
use unmoor_keras::config::{Argument, Layer, Network, Node, Provider, Reference};
use unmoor_keras::layers::{FUNCTIONAL, Holds, INPUT, PIPELINE};

use crate::emulation::is_emulated;
use crate::graph::Given;
use crate::objects::{allowed_name, built_in, instance};
use crate::ops::module_of_op;

/// Marks a string that stands for one of the numbers that JSON lacks, and Python reads bare.
const BARE: &str = "\0bare ";

/// The options in which "NaN" is a word.
const TEXTUAL: [&str; 4] = ["name", "vocabulary", "mask_token", "oov_token"];

/// The text of a config.
pub fn text(config: &Value) -> String {
    let mut text = config.to_string();
    for word in SPECIALS {
        text = text.replace(&json!(format!("{BARE}{word}")).to_string(), word);
    }
    text
}

fn mark_specials(json: &mut Value) {
    match json {
        Value::String(text) if SPECIALS.contains(&&**text) => text.insert_str(0, BARE),
        Value::Array(items) => items.iter_mut().for_each(mark_specials),
        Value::Object(entries) => {
            for (key, value) in entries {
                if !TEXTUAL.contains(&&**key) {
                    mark_specials(value);
                }
            }
        }
        _ => {}
    }
}

/// Puts tensors into the lists and dicts of `nesting`, in the order in which Keras flattens them.
fn nested(nesting: &Value, tensors: &mut dyn Iterator<Item = Value>) -> Value {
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

/// The same for a model's inputs or outputs, where Keras 3 does not list a sole one.
fn ends(nesting: &Value, mut tensors: impl Iterator<Item = Value>) -> Value {
    match nesting.as_array().map(Vec::as_slice) {
        Some([sole]) => nested(sole, &mut tensors),
        _ => nested(nesting, &mut tensors),
    }
}

/// The tensors of one functional model.
struct Tensors<'a> {
    layers: &'a [Layer],
    /// For each layer, how often other models have called it.
    offsets: Vec<usize>,
}

impl Tensors<'_> {
    fn history(&self, tensor: Reference) -> Value {
        let name = allowed_name(&self.layers[tensor.layer].name);
        let call = tensor.node + self.offsets[tensor.layer];
        json!([name, call, tensor.output])
    }

    /// Among the outputs, a functional model counts its own making as a call.
    fn output_history(&self, mut tensor: Reference) -> Value {
        if self.layers[tensor.layer].is(&FUNCTIONAL) {
            tensor.node += 1;
        }
        self.history(tensor)
    }

    /// Among the operands of a layer, constants must be tensors too.
    fn argument(&self, given: &Given, is_operand: bool) -> Value {
        let object = |class: &str, config: Value| json!({"class_name": class, "config": config});
        match given {
            Argument::Tensor(tensor) => {
                let history = self.history(*tensor);
                let config = json!({"shape": [], "dtype": "float32", "keras_history": history});
                object("__keras_tensor__", config)
            }
            Argument::List(items) => {
                let items = items.iter();
                items.map(|item| self.argument(item, is_operand)).collect()
            }
            Argument::Slice(bounds) => {
                let [start, stop, step] =
                    bounds.each_ref().map(|bound| self.argument(bound, false));
                let config = json!({"start": start, "stop": stop, "step": step});
                object("__slice__", config)
            }
            Argument::Plain(json) if is_operand && !json.is_null() => {
                object("__tensor__", json!({"value": json, "dtype": "float32"}))
            }
            Argument::Plain(json) => json.clone(),
        }
    }

    /// `keys` are those of the first argument, if it is a dict.
    fn call(&self, layer: &Layer, node: &Node<Reference>, keys: Option<&Vec<String>>) -> Value {
        let are_operands = layer.provider != Provider::KerasOps;
        let positional = |given| self.argument(given, are_operands);
        let mut args = node.positional.iter().map(positional).collect_vec();
        if let (Some(keys), Some(first)) = (keys, args.first_mut()) {
            let values = match first.take() {
                Value::Array(values) => values,
                sole => vec![sole],
            };
            *first = keys.iter().cloned().zip(values).collect();
        }
        let mut kwargs = Map::new();
        for (key, given) in &node.named {
            kwargs.insert(key.clone(), self.argument(given, false));
        }
        json!({"args": args, "kwargs": kwargs})
    }
}

#[derive(Default)]
struct Writer {
    /// Keras numbers the calls of a layer across all models that share it.
    earlier_calls: HashMap<u64, usize>,
    written: HashSet<u64>,
}

impl Writer {
    /// Counts the calls of a layer, and gives the number of those that came before.
    fn count_calls(&mut self, layer: &Layer, calls: usize) -> usize {
        let (Some(id), 1..) = (layer.shared_id, calls) else {
            return 0;
        };
        let count = self.earlier_calls.entry(id).or_default();
        std::mem::replace(count, *count + calls)
    }

    fn functional(&mut self, model: &Layer, network: &Network) -> Map<String, Value> {
        // Keras builds a shared model once, so a later copy makes no calls.
        let is_copy = model.shared_id.is_some_and(|id| !self.written.insert(id));
        let before = is_copy.then(|| self.earlier_calls.clone());
        let mut layers = self.layers(&model.inner);
        let calls = model.inner.iter().zip(&network.nodes);
        let offsets = calls.map(|(layer, nodes)| self.count_calls(layer, nodes.len()));
        let tensors = Tensors {
            layers: &model.inner,
            offsets: offsets.collect(),
        };
        if let Some(before) = before {
            self.earlier_calls = before;
        }
        for ((json, layer), nodes) in layers.iter_mut().zip(&model.inner).zip(&network.nodes) {
            let call = |node| tensors.call(layer, node, network.keys.get(&layer.name));
            json["name"] = allowed_name(&layer.name).into();
            json["inbound_nodes"] = nodes.iter().map(call).collect();
        }
        let input = |&layer| tensors.history(Reference::first_of(layer));
        let output = |&tensor| tensors.output_history(tensor);
        let inputs = ends(&network.input_nesting, network.inputs.iter().map(input));
        let outputs = ends(&network.output_nesting, network.outputs.iter().map(output));
        let mut config = Map::from_iter([
            ("layers".into(), layers.into()),
            ("input_layers".into(), inputs),
            ("output_layers".into(), outputs),
        ]);
        if !model.is_trainable() {
            config.insert("trainable".into(), false.into());
        }
        config
    }

    fn chain(&mut self, model: &Layer) -> Map<String, Value> {
        let is_left_out = |input: &Layer| {
            input.is(&INPUT) && (model.is(&PIPELINE) || input.option("batch_shape").is_none())
        };
        let layers = match &model.inner[..] {
            [input, others @ ..] if is_left_out(input) => self.layers(others),
            all => self.layers(all),
        };
        Map::from_iter([("layers".into(), layers.into())])
    }

    fn layers(&mut self, layers: &[Layer]) -> Vec<Value> {
        layers.iter().map(|layer| self.layer(layer)).collect()
    }

    /// A layer's options, with the layers inside it.
    fn options(&mut self, layer: &Layer) -> Map<String, Value> {
        let keys: &[&str] = match (layer.holds(), &layer.network) {
            (Holds::Graph, Some(network)) => return self.functional(layer, network),
            (Holds::Graph | Holds::Chain, _) => return self.chain(layer),
            (Holds::Wrapped | Holds::Directions, _) => &["layer", "backward_layer"],
            (Holds::Cell, _) => &["cell"],
            (Holds::Cells, _) => &["cells"],
        };
        let mut inner = self.layers(&layer.inner);
        if layer.holds() == Holds::Cells {
            inner = vec![inner.into()];
        }
        let mut options = layer.options.clone();
        options.extend(keys.iter().map(|&key| key.to_owned()).zip(inner));
        options
    }

    fn layer(&mut self, layer: &Layer) -> Value {
        let mut config = self.options(layer);
        if layer.provider != Provider::User {
            config.insert("name".into(), allowed_name(&layer.name).into());
        }
        let class = &layer.class;
        let mut json = match layer.entry() {
            Some(_) if is_emulated(layer) => instance(&format!("unmoor>{class}"), config),
            Some(entry) => built_in(entry.module, class, config),
            None if layer.provider == Provider::KerasOps => {
                built_in(module_of_op(class), class, config)
            }
            None => instance(class, config),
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
