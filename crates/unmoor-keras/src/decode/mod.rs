//! Turns an architecture of any generation into the description of its layers.

pub(crate) mod early;
mod keras_1;
pub(crate) mod release;
mod shapes;
mod shared;
mod wiring;

use std::fmt::Display;

use serde_json::{Map, Value};
use unmoor_model::{Code, Finding};

use crate::Result;
use crate::config::{Layer, Provider, function_name, op_layers};
use crate::layers::{self, BIDIRECTIONAL, FUNCTIONAL, Holds, Keras3, SEQUENTIAL};
use crate::version::Version;

/// The options that hold layers or their wiring.
const NESTED: [&str; 7] = [
    "layers",
    "layer",
    "backward_layer",
    "cell",
    "cells",
    "input_layers",
    "output_layers",
];

fn malformed(cause: impl Display) -> Finding {
    let cause = format!("the architecture is malformed: {cause}");
    let advice = "Copy the model again, or save it again.";
    Finding::new(Code::DamagedFile, cause, advice)
}

/// Describes a whole model from its `{"class_name": …, "config": …}`.
pub fn model(architecture: &Value, version: Version) -> Result<Layer> {
    let mut model = layer(architecture, version)?;
    shared::unite(&mut model);
    if (Version(3, 2)..=Version(3, 3)).contains(&version) {
        shared::check_each_call_is_used(&model)?;
    }
    Ok(model)
}

/// Whether the class is someone else's, as far as the file tells.
fn is_custom(json: &Value, class: &str, options: &Map<String, Value>, version: Version) -> bool {
    let module = json["module"].as_str().unwrap_or("keras");
    let package = module.split('.').next();
    if !matches!(package, Some("keras" | "tf_keras" | "tensorflow")) {
        return true;
    }
    let entry = layers::entry_named(class);
    if !version.is_keras_3() && entry.is_some_and(|entry| entry.keras_3 == Keras3::New) {
        return true;
    }
    // Keras registers a few classes of its own, as a user would.
    if entry.is_some_and(|entry| entry.is_registered()) {
        return false;
    }
    let registered_name = json["registered_name"].as_str().unwrap_or_default();
    let telltale = entry.and_then(|entry| entry.telltale);
    registered_name.contains('>') || telltale.is_some_and(|key| !options.contains_key(key))
}

fn is_keras_op(json: &Value, class: &str, options: &Map<String, Value>) -> bool {
    if let Some(module) = json["module"].as_str() {
        return module.split('.').any(|part| part == "ops");
    }
    // In HDF5, Keras 3 tells an op from a layer only by what its config lacks.
    json["inbound_nodes"][0]["args"].is_array()
        && json.get("module").is_none()
        && !options.contains_key("trainable")
        && op_layers::is_keras_op(class)
}

fn provider(json: &Value, class: &str, options: &Map<String, Value>, version: Version) -> Provider {
    let is_tensorflow = matches!(
        class,
        "TFOpLambda"
            | "SlicingOpLambda"
            | "TensorFlowOpLayer"
            | "InstanceMethod"
            | "InstanceProperty"
    );
    if is_custom(json, class, options, version) {
        Provider::User
    } else if is_tensorflow {
        Provider::TensorFlow
    } else if is_keras_op(json, class, options) {
        Provider::KerasOps
    } else {
        Provider::Layers
    }
}

/// Describes a layer, with all that is inside it.
fn layer(json: &Value, version: Version) -> Result<Layer> {
    let Some(class) = json["class_name"].as_str() else {
        return Err(malformed("a layer has no class"));
    };
    let config = &json["config"];
    let mut options = Map::new();
    for (key, value) in config.as_object().into_iter().flatten() {
        if !NESTED.contains(&key.as_str()) {
            options.insert(key.clone(), value.clone());
        }
    }
    let name = json["name"].as_str().or(config["name"].as_str());
    let provider = provider(json, class, &options, version);
    let mut layer = Layer {
        module: json["module"].as_str().map(Into::into),
        shared_id: json["shared_object_id"].as_u64(),
        built_for: json["build_config"].clone(),
        ..Layer::new(name.unwrap_or(class), class, provider, options)
    };
    if !FUNCTIONAL.is_named(class) && !SEQUENTIAL.is_named(class) {
        layer.saved = config.clone();
    }
    match provider {
        Provider::Layers => {
            modernise(&mut layer, config, version);
            add_activations(&mut layer, version);
            add_inner(&mut layer, json, version)?;
        }
        Provider::TensorFlow => op_layers::name_function(&mut layer),
        Provider::User | Provider::Library => {
            layer.rename_options(&[("batch_input_shape", "batch_shape")])
        }
        Provider::KerasOps => op_layers::check_provider(&mut layer, version),
    }
    Ok(layer)
}

/// Respells a built-in layer as Keras 3 would.
fn modernise(layer: &mut Layer, config: &Value, version: Version) {
    let is_merge = layer.is(&layers::MERGE);
    // At the head of a Sequential, a Merge holds the models that feed it.
    if is_merge && config.get("layers").is_some() {
        return;
    }
    if version.is_keras_1() {
        keras_1::modernise(layer);
    }
    if is_merge {
        keras_1::replace_merge(layer);
    }
    layer.rename_options(&[("batch_input_shape", "batch_shape")]);
    if let Some(entry) = layer.entry() {
        if entry.earlier_names.contains(&&*layer.class) {
            layer.become_a(entry);
        }
        layer.rename_options(entry.renamed_options);
    }
}

/// An activation that is neither a function nor a layer stays an option, and is refused as one.
fn add_activations(outer: &mut Layer, version: Version) {
    for (key, json) in &outer.options {
        if key.ends_with("activation")
            && function_name(json).is_none()
            && let Ok(activation) = layer(json, version)
        {
            outer.activations.insert(key.clone(), activation);
        }
    }
}

fn add_inner(outer: &mut Layer, json: &Value, version: Version) -> Result<()> {
    let config = &json["config"];
    // Before 2.2.3, a Sequential's config was its list of layers.
    let lists = [config, &config["layers"], &config["cells"]];
    let listed = lists.into_iter().find_map(Value::as_array);
    let wrapped = [&config["layer"], &config["backward_layer"], &config["cell"]];
    let wrapped = wrapped.into_iter().filter(|json| json.is_object());
    for inner in listed.into_iter().flatten().chain(wrapped) {
        outer.inner.push(layer(inner, version)?);
    }
    match outer.holds() {
        Holds::Graph => outer.network = Some(wiring::functional(config, &outer.inner)?),
        Holds::Chain => {
            let built_for = config.get("build_input_shape");
            let built_for = built_for.or(json["build_config"].get("input_shape"));
            outer.network = Some(wiring::sequential(&mut outer.inner, built_for));
        }
        Holds::Directions => complete_directions(outer),
        Holds::Wrapped | Holds::Cell | Holds::Cells => {}
    }
    if version.is_keras_3() {
        shapes::record(outer, config);
    }
    Ok(())
}

/// Gives a Bidirectional the two layers that Keras makes of the one that it is given.
fn complete_directions(layer: &mut Layer) {
    // Copying nested ones would double the work at each level.
    if let [forward] = &layer.inner[..]
        && !forward.contains(&BIDIRECTIONAL)
    {
        let mut backward = forward.clone();
        backward.set("go_backwards", !forward.flag("go_backwards", false));
        layer.inner.push(backward);
    }
    for (half, name) in layer.inner.iter_mut().zip(["forward", "backward"]) {
        half.name = name.into();
        half.shared_id = None;
        for cell in &mut half.inner {
            cell.shared_id = None;
        }
        half.set("zero_output_for_mask", half.flag("return_sequences", false));
    }
}
