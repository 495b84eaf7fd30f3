//! The layers that Keras 2 makes of TensorFlow's functions and nodes.

use serde_json::Value;

use super::Layer;

/// Leaves the function's name in the option `function`, and a node's attributes as options.
pub fn name_function(layer: &mut Layer) {
    let options = &mut layer.options;
    if let Some(name) = options.remove("attr_name") {
        options.insert("function".into(), name);
    }
    let Some(node) = options.remove("node_def") else {
        return;
    };
    options.insert("function".into(), node["op"].clone());
    for (key, attribute) in node["attr"].as_object().into_iter().flatten() {
        let is_implied = key.starts_with(['T', '_']) && key != "Truncate"
            || ["N", "SrcT", "Index"].contains(&&**key);
        if !is_implied {
            options.insert(key.clone(), attribute_value(attribute));
        }
    }
}

/// An `AttrValue` in protobuf's JSON, which spells 64-bit integers as strings.
fn attribute_value(attribute: &Value) -> Value {
    let integer = |json: &Value| {
        json.as_str()
            .and_then(|text| text.parse::<i64>().ok())
            .map_or(json.clone(), Value::from)
    };
    match attribute
        .as_object()
        .and_then(|fields| fields.iter().next())
    {
        Some((kind, value)) if kind == "list" => attribute_value(value),
        Some((_, Value::Array(items))) => items.iter().map(integer).collect(),
        Some((_, value)) => integer(value),
        None => Value::Array(Vec::new()),
    }
}
