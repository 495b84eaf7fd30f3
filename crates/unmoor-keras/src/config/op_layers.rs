//! Decodes op layers: those that Keras 2 makes of TensorFlow's functions and nodes, and the
//! operations of `keras.ops`. Import and upgrade both start from the call that [`decode`] gives.

use serde_json::Value as Json;
use unmoor_model::Finding;
use unmoor_ops::json::node_from_json;
use unmoor_ops::python::{Function, Invocation, Library, Value};

use super::{Argument, Layer, Node, Provider, json};
use crate::Result;
use crate::version::Version;

/// Options of any operation of Keras 3, which its function need not take.
const OWN_OPTIONS: [&str; 2] = ["dtype", "trainable"];

/// Leaves the name of the function, method or op in the option `function`.
pub fn name_function(layer: &mut Layer) {
    let of_node = layer.option("node_def").map(|node| &node["op"]);
    if let Some(name) = of_node.or(layer.option("attr_name")).cloned() {
        layer.options.insert("function".into(), name);
    }
}

/// What the file calls the function that an op layer applies.
pub fn function_name(layer: &Layer) -> &str {
    let name = layer.option("function").and_then(Json::as_str);
    name.unwrap_or(&layer.class)
}

/// Whether `keras.ops` has an operation of this class that we know.
pub fn is_keras_op(class: &str) -> bool {
    Function::find(Library::KerasOps, class).is_some()
}

/// HDF5 names no modules, so a layer of the model's author may have the class name of an op. From
/// Keras 3.11 on, the config of every op has its name.
pub fn check_provider(layer: &mut Layer, version: Version) {
    if layer.module.is_none() && version >= Version(3, 11) && layer.option("name").is_none() {
        layer.provider = Provider::User;
    }
}

/// The function that a layer applies, if it is an op layer and we know the function.
pub fn function(layer: &Layer) -> Option<Function> {
    let name = function_name(layer);
    match (layer.provider, &*layer.class) {
        (Provider::KerasOps, class) => Function::find(Library::KerasOps, class),
        (Provider::TensorFlow, "TensorFlowOpLayer") => Function::op(name),
        (Provider::TensorFlow, "TFOpLambda" | "SlicingOpLambda") => {
            Function::find(Library::TensorFlow, name)
        }
        // InstanceMethod and InstanceProperty exist only for ragged and sparse tensors.
        _ => None,
    }
}

/// Whether an op layer may give the very tensor that it is given, and so keep its mask.
pub fn may_change_nothing(layer: &Layer) -> bool {
    function(layer).is_some_and(|function| matches!(function.name(), "Cast" | "convert_to_tensor"))
}

/// One call of an op layer.
pub fn decode<T: Copy>(layer: &Layer, node: &Node<T>) -> Result<Invocation<T>> {
    let function = function(layer).ok_or_else(|| {
        Finding::unsupported(format!(
            "unmoor does not know the function {:.80}",
            function_name(layer)
        ))
    })?;
    let positional = node
        .positional
        .iter()
        .map(argument)
        .collect::<Result<_>>()?;
    if let Some(node_def) = layer.option("node_def") {
        return function.bind_node(&node_from_json(node_def)?, positional);
    }
    let mut keywords = Vec::new();
    // The options of a layer of Keras 2 are never the function's.
    if layer.provider == Provider::KerasOps {
        for (key, value) in &layer.options {
            if function.takes(key) || !OWN_OPTIONS.contains(&&**key) {
                keywords.push((&**key, constant(value)?));
            }
        }
    }
    for (key, value) in &node.named {
        keywords.push((&**key, argument(value)?));
    }
    function.bind(positional, keywords)
}

/// An argument as a Python value.
pub fn argument<T: Copy>(given: &Argument<T>) -> Result<Value<T>> {
    Ok(match given {
        Argument::Tensor(tensor) => Value::Tensor(*tensor),
        Argument::List(items) => Value::List(items.iter().map(argument).collect::<Result<_>>()?),
        Argument::Slice(bounds) => {
            let [start, stop, step] = bounds.each_ref().map(argument);
            Value::Slice(Box::new([start?, stop?, step?]))
        }
        Argument::Plain(json) => constant(json)?,
    })
}

fn constant<T>(json: &Json) -> Result<Value<T>> {
    let int = json.as_number().and_then(|number| number.as_i128());
    if let Some(number) = int.map(Value::Int).or(json::number(json).map(Value::Float)) {
        return Ok(number);
    }
    Ok(match json {
        Json::Null => Value::None,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::String(text) => Value::text(text),
        Json::Array(items) => Value::List(items.iter().map(constant).collect::<Result<_>>()?),
        _ if json["class_name"] == "__ellipsis__" => Value::Ellipsis,
        _ if json["class_name"] == "__bytes__" => constant(&json["value"])?,
        _ => {
            let cause = format!("unmoor does not know the argument {:.80}", json.to_string());
            return Err(Finding::unsupported(cause));
        }
    })
}
