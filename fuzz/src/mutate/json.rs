//! Changes to a Keras architecture, or to an agent's settings.

use fastrand::Rng;
use prost::Message;
use serde_json::Value;

use super::{change_list, edge, pick};

/// `keras_metadata.pb`.
#[derive(Message)]
struct Metadata {
    #[prost(message, repeated, tag = 1)]
    nodes: Vec<Described>,
}

#[derive(Message)]
struct Described {
    #[prost(int32, tag = 2)]
    id: i32,
    #[prost(bytes = "vec", tag = 5)]
    json: Vec<u8>,
}

/// The pointer to each value, but for those that only training reads.
fn pointers(value: &Value, path: String, all: &mut Vec<String>) {
    for (at, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{path}/{at}"), all);
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        if !["initializer", "regularizer", "constraint", "compile_config"]
            .iter()
            .any(|end| key.ends_with(end))
        {
            pointers(item, format!("{path}/{key}"), all);
        }
    }
    all.push(path);
}

pub fn change(rng: &mut Rng, text: &[u8]) -> Option<Vec<u8>> {
    let mut json: Value = serde_json::from_slice(text).ok()?;
    let mut all = Vec::new();
    pointers(&json, String::new(), &mut all);
    let other = json.pointer(rng.choice(&all)?)?.clone();
    let target = json.pointer_mut(rng.choice(&all)?)?;
    let number = Value::from(edge(rng));
    match (rng.u8(..8), target) {
        (0, target) => *target = other,
        (1, target) => *target = Value::Null,
        (2, target) => *target = vec![number; rng.usize(..4)].into(),
        (3, target) => *target = vec![target.take(); rng.usize(1..4)].into(),
        (_, Value::Array(items)) => change_list(rng, items, number),
        (_, Value::Bool(truth)) => *truth = !*truth,
        (_, Value::Object(entries)) => drop(entries.remove(&rng.choice(entries.keys())?.clone())),
        (_, target @ Value::String(_)) if other.is_string() => *target = other,
        (_, target) => *target = number,
    }
    serde_json::to_vec(&json).ok()
}

pub fn change_metadata(rng: &mut Rng, bytes: &[u8]) -> Option<Vec<u8>> {
    let mut metadata = Metadata::decode(bytes).ok()?;
    let node = if rng.bool() {
        metadata.nodes.first_mut()?
    } else {
        pick(rng, &mut metadata.nodes)?
    };
    node.json = change(rng, &node.json)?;
    Some(metadata.encode_to_vec())
}
