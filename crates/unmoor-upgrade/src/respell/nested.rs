//! The objects among a layer's options: initialisers, regularisers, constraints and activations.

use serde_json::{Value, json};
use unmoor_keras::config::{Layer, function_name, short_name};
use unmoor_keras::layers::{ACTIVATION, Entry, PIPELINE, RESCALING, built_in_activation};

use crate::objects::{built_in, function, instance, policy};
use crate::upgrader::{Upgrader, inexpressible};
use crate::{Result, custom, write};

/// A module of Keras 3, with those of its classes that Keras 2 has too.
pub struct Module(&'static str, &'static [&'static str]);

const INITIALISERS: Module = Module(
    "keras.initializers",
    &[
        "Constant",
        "GlorotNormal",
        "GlorotUniform",
        "HeNormal",
        "HeUniform",
        "Identity",
        "LecunNormal",
        "LecunUniform",
        "Ones",
        "Orthogonal",
        "RandomNormal",
        "RandomUniform",
        "TruncatedNormal",
        "VarianceScaling",
        "Zeros",
    ],
);

pub const REGULARISERS: Module = Module(
    "keras.regularizers",
    &["L1", "L2", "L1L2", "OrthogonalRegularizer"],
);

pub const CONSTRAINTS: Module = Module(
    "keras.constraints",
    &["MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm"],
);

/// Initialisers do nothing once weights are loaded, so any that is not plainly Keras's is left out.
pub fn initialiser(json: &Value) -> Option<Value> {
    let Module(module, classes) = INITIALISERS;
    let class = json["class_name"].as_str()?;
    let mut config = json["config"].as_object()?.clone();
    config.retain(|key, value| key != "dtype" && !value.is_null());
    let is_plain = |value: &Value| value.is_number() || value.is_string();
    if !classes.contains(&class) || !config.values().all(is_plain) {
        return None;
    }
    Some(built_in(module, class, config))
}

/// A regulariser or a constraint.
pub fn penalty(upgrader: &mut Upgrader, layer: &Layer, json: &Value, kind: &Module) -> Value {
    if let Some(name) = function_name(json) {
        upgrader.need(&layer.place(), name);
        return function(name);
    }
    // Keras 1 has the options beside the name.
    let class = json["class_name"].as_str().or(json["name"].as_str());
    let config = json.get("config").unwrap_or(json).as_object();
    let mut config = config.cloned().unwrap_or_default();
    if upgrader.version.is_keras_1() {
        config.remove("name");
        if let Some(most) = config.remove("m") {
            config.insert("max_value".into(), most);
        }
    }
    let &Module(module, classes) = kind;
    match class.unwrap_or_default() {
        "L1L2Regularizer" | "WeightRegularizer" | "ActivityRegularizer" => {
            built_in(module, "L1L2", config)
        }
        class if classes.contains(&class) => built_in(module, class, config),
        class => {
            let class = json["registered_name"].as_str().unwrap_or(class);
            upgrader.need(&layer.place(), class);
            instance(class, config)
        }
    }
}

/// Keras 2's `hard_sigmoid` has the slope 0.2, which is 1.2 times Keras 3's.
fn old_hard_sigmoid(policy: &str) -> Value {
    let layer = |entry: &Entry, config: Value| built_in(entry.module, entry.class(), config);
    let slope = json!({"name": "slope", "scale": 1.2, "offset": 0.0, "dtype": policy});
    let clip = json!({"name": "clip", "activation": "hard_sigmoid", "dtype": policy});
    let layers = [layer(&RESCALING, slope), layer(&ACTIVATION, clip)];
    let config = json!({"name": "keras_2_hard_sigmoid", "layers": layers});
    layer(&PIPELINE, config)
}

fn activation_layer(upgrader: &mut Upgrader, layer: &Layer, key: &str) -> Result<Value> {
    let Some(mut activation) = layer.activations.get(key).cloned() else {
        let cause = format!("this layer's {key} is neither a function nor a layer");
        return Err(inexpressible(cause));
    };
    custom::mark(upgrader, &mut activation);
    if !activation.slots(upgrader.version).is_empty() {
        let cause = "this layer's activation is a layer with weights of its own";
        return Err(inexpressible(cause));
    }
    super::everything(upgrader, &mut activation);
    Ok(write::config(&activation))
}

/// The activation that the option `key` of a layer holds.
pub fn activation(
    upgrader: &mut Upgrader,
    layer: &Layer,
    key: &str,
    json: &Value,
) -> Result<Value> {
    let Some(name) = function_name(json) else {
        return activation_layer(upgrader, layer, key);
    };
    if upgrader.is_supplied(short_name(name)) {
        return Ok(function(name));
    }
    let Some(plain_name) = built_in_activation(json, upgrader.version) else {
        upgrader.need(&layer.place(), name);
        return Ok(function(name));
    };
    if plain_name == "hard_sigmoid" && !upgrader.version.is_keras_3() {
        return Ok(old_hard_sigmoid(policy(layer)));
    }
    Ok(plain_name.into())
}
