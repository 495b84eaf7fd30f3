//! Completes the configs of layers with what only their own objects tell.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::{Value, json};
use unmoor_graph::{DType, Tensor};

use super::objects::{Id, Objects, ROOT};
use super::{MAX_DEPTH, too_large};
use crate::Result;

/// The architecture of the whole model, given what Keras says of its object.
pub fn of(objects: &Objects, root: &Value) -> Result<Value> {
    let mut architecture = json!({
        "class_name": root["class_name"],
        "config": root["config"],
        "name": root["name"],
    });
    let mut completer = Completer {
        objects,
        described: 0,
    };
    completer.complete(ROOT, &mut architecture, 0)?;
    Ok(architecture)
}

/// The keys and the values of a layer's table, from the checkpoint or from its initialiser.
fn table(objects: &Objects, layer: Id) -> Option<[Tensor; 2]> {
    let table = objects.any_child(objects.lookup(layer), &["lookup_table", "_table"])?;
    if let [Some(keys), Some(values)] = ["-keys", "-values"].map(|part| objects.value(table, part))
    {
        return Some([keys, values]);
    }
    let initialiser = objects.child(table, "_initialize")?;
    objects.captured(initialiser)?.try_into().ok()
}

fn as_json(tokens: &Tensor) -> Option<Vec<Value>> {
    if tokens.dtype() != DType::Str {
        return Some(tokens.ints().into_iter().map(Value::from).collect());
    }
    let text = |token: &bytes::Bytes| Some(std::str::from_utf8(token).ok()?.into());
    tokens.strings().iter().map(text).collect()
}

/// The tokens of a lookup that was adapted, without the special ones.
fn vocabulary(objects: &Objects, layer: Id, config: &Value) -> Option<Value> {
    let mut table = table(objects, layer)?;
    if config["invert"] == true {
        table.reverse();
    }
    let [tokens, indices] = table;
    if !indices.dtype().is_integer() {
        return None;
    }
    let vectorises_text = config.get("standardize").is_some();
    let is_special =
        |token: &Value| *token == config["mask_token"] || vectorises_text && token == "";
    let entries = indices.ints().into_iter().zip(as_json(&tokens)?);
    let tokens = entries.sorted_by_key(|&(at, _)| at).map(|(_, token)| token);
    Some(tokens.filter(|token| !is_special(token)).collect())
}

fn name_of(json: &Value) -> Option<&str> {
    json["name"].as_str().or(json["config"]["name"].as_str())
}

struct Completer<'a> {
    objects: &'a Objects,
    described: usize,
}

impl Completer<'_> {
    fn complete(&mut self, id: Id, json: &mut Value, depth: usize) -> Result<()> {
        let objects = self.objects;
        self.described += 1;
        if depth > MAX_DEPTH || self.described > 10_000 + 16 * objects.count() {
            return Err(too_large());
        }
        let (Some(own), true) = (objects.layer(id), json.is_object()) else {
            return Ok(());
        };
        json["shared_object_id"] = id.into();
        json["build_config"] = match own.get("build_input_shape") {
            Some(shape) => json!({"input_shape": shape}),
            None => Value::Null,
        };
        let config = &mut json["config"];
        if !config.is_object() {
            let own_config = own["config"].as_object().cloned();
            *config = own_config.unwrap_or_default().into();
        }
        if own["trainable"] == false {
            config["trainable"] = false.into();
        }
        if !config["vocabulary"].is_array()
            && let Some(tokens) = vocabulary(objects, id, config)
        {
            config["vocabulary"] = tokens;
        }
        if let Some(Value::Array(layers)) = config.get_mut("layers") {
            self.complete_layers(id, layers, depth)?;
        }
        if own["class_name"] == "TimeDistributed"
            && let (Some(id), Some(inner)) = (objects.child(id, "layer"), config.get_mut("layer"))
        {
            self.complete(id, inner, depth + 1)?;
        }
        Ok(())
    }

    fn complete_layers(&mut self, model: Id, layers: &mut [Value], depth: usize) -> Result<()> {
        let objects = self.objects;
        let with_name = |id| Some((name_of(objects.layer(id)?)?, id));
        let ids = objects.layers(model).into_iter();
        let by_name: HashMap<_, _> = ids.filter_map(with_name).collect();
        for layer in layers {
            if let Some(id) = name_of(layer).and_then(|name| by_name.get(name).copied()) {
                self.complete(id, layer, depth + 1)?;
            }
        }
        Ok(())
    }
}
