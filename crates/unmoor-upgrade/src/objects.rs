//! Functions, instances and names as Keras 3 serialises them.

use serde_json::{Value, json};
use unmoor_keras::config::{Layer, short_name};

/// A function by its name.
pub fn function(name: &str) -> Value {
    json!({
        "module": "builtins",
        "class_name": "function",
        "config": name,
        "registered_name": "function",
    })
}

/// An instance of one of Keras's classes.
pub fn built_in(module: &str, class: &str, config: impl Into<Value>) -> Value {
    json!({
        "module": module,
        "class_name": class,
        "config": config.into(),
        "registered_name": null,
    })
}

/// An instance of a class that is looked for only among the custom objects.
pub fn instance(class: &str, config: impl Into<Value>) -> Value {
    json!({
        "module": null,
        "class_name": short_name(class),
        "config": config.into(),
        "registered_name": class,
    })
}

/// The class of a serialised instance, under its registered name if it has one.
pub fn class_of(json: &Value) -> Option<&str> {
    json["registered_name"]
        .as_str()
        .or(json["class_name"].as_str())
}

/// A name as Keras 3 allows it.
pub fn allowed_name(name: &str) -> String {
    name.replace('/', "_")
}

/// The name of the policy in which a layer computes.
pub fn policy(layer: &Layer) -> &str {
    match layer.policy() {
        Some(policy) if policy.contains("float") => policy,
        _ => "float32",
    }
}
