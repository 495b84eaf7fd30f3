//! The shapes that Keras 3 records for the tensors of a model.

use std::collections::HashMap;

use serde_json::Value;

use crate::config::{Layer, Reference, Shape};
use crate::layers::Holds;

fn shape(json: &Value) -> Option<Shape> {
    let sizes = json.as_array()?;
    // unmoor writes an empty list, since Keras does not read it.
    if sizes.is_empty() || !sizes.iter().all(|size| size.is_null() || size.is_u64()) {
        return None;
    }
    Some(sizes.iter().map(Value::as_i64).collect())
}

/// The layers of a functional model by their names, and the shapes that were found so far.
struct Collector<'a> {
    positions: HashMap<&'a str, usize>,
    shapes: HashMap<Reference, Shape>,
}

impl Collector<'_> {
    fn tensor(&self, config: &Value) -> Option<(Reference, Shape)> {
        let history = &config["keras_history"];
        let tensor = Reference {
            layer: *self.positions.get(history[0].as_str()?)?,
            node: history[1].as_u64()? as usize,
            output: history[2].as_u64()? as usize,
        };
        Some((tensor, shape(&config["shape"])?))
    }

    /// Notes each tensor among the arguments of some calls.
    fn collect(&mut self, json: &Value) {
        match json {
            _ if json["class_name"] == "__keras_tensor__" => {
                self.shapes.extend(self.tensor(&json["config"]));
            }
            Value::Array(items) => items.iter().for_each(|item| self.collect(item)),
            Value::Object(entries) => entries.values().for_each(|value| self.collect(value)),
            _ => {}
        }
    }
}

fn of_graph(layers: &[Layer], config: &Value) -> HashMap<Reference, Shape> {
    let mut collector = Collector {
        positions: layers.iter().map(|layer| &*layer.name).zip(0..).collect(),
        shapes: HashMap::new(),
    };
    for layer in config["layers"].as_array().into_iter().flatten() {
        collector.collect(&layer["inbound_nodes"]);
    }
    collector.shapes
}

/// In a chain, each layer was built for the output of the one before, unless it is shared.
fn of_chain(layers: &[Layer]) -> HashMap<Reference, Shape> {
    let mut shapes = HashMap::new();
    for (before, layer) in layers.iter().skip(1).enumerate() {
        if layer.shared_id.is_none()
            && let Some(shape) = shape(&layer.built_for["input_shape"])
        {
            shapes.insert(Reference::first_of(before), shape);
        }
    }
    shapes
}

/// Gives a model the shapes that its config records, and its layers the options that those imply.
pub fn record(model: &mut Layer, config: &Value) {
    let holds = model.holds();
    let Some(network) = &mut model.network else {
        return;
    };
    network.shapes = match holds {
        Holds::Graph => of_graph(&model.inner, config),
        _ => of_chain(&model.inner),
    };
    for (at, layer) in model.inner.iter_mut().enumerate() {
        if let (Some(entry), Some(call)) = (layer.entry(), network.nodes[at].first())
            && let [input] = &call.tensors()[..]
            && let Some(input) = network.shapes.get(input)
            && let Some(output) = network.shapes.get(&Reference::first_of(at))
        {
            (entry.restore_options)(layer, input, output);
        }
    }
}
