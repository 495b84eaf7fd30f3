//! Losses and metrics, as `compile` takes them in Keras 3.

use serde_json::{Value, json};
use unmoor_keras::config::json::leaves;
use unmoor_keras::config::{Layer, function_name};

use super::names::{LOSS_FUNCTIONS, LOSSES, METRIC_FUNCTIONS, METRICS, long_name, modern_name};
use super::optimiser::Optimiser;
use crate::objects::{allowed_name, built_in, class_of, function, instance};
use crate::upgrader::Upgrader;

const PLACE: &str = "compile";

/// The names of a model's outputs, by which losses and metrics may be given.
pub fn output_names(model: &Layer) -> Vec<String> {
    let outputs = model.network.iter().flat_map(|network| &network.outputs);
    let layers = outputs.map(|output| &model.inner[output.layer]);
    layers.map(|layer| layer.name.clone()).collect()
}

/// Whether this is a dict, and no serialised object.
fn is_dict(json: &Value) -> bool {
    json.is_object() && json.get("class_name").is_none()
}

/// Applies `change` to each loss or metric inside lists and dicts.
fn each(json: &Value, change: &mut dyn FnMut(&Value) -> Value) -> Value {
    match json {
        Value::Null => Value::Null,
        Value::Array(items) => items.iter().map(|item| each(item, change)).collect(),
        Value::Object(entries) if is_dict(json) => entries
            .iter()
            .map(|(key, value)| (key.clone(), each(value, change)))
            .collect(),
        _ => change(json),
    }
}

/// The items of nested lists, without nulls.
fn flattened(json: &Value) -> Vec<Value> {
    let items = leaves(json).into_iter();
    items.filter(|item| !item.is_null()).cloned().collect()
}

/// The item of a list of one, or else the whole.
fn unlisted(json: Value) -> Value {
    match json {
        Value::Array(mut items) if items.len() == 1 => items.remove(0),
        other => other,
    }
}

/// The outputs of the model, before and after.
struct Outputs<'a> {
    old: &'a [String],
    new: Vec<String>,
    /// If they form a dict, its sorted keys.
    keys: Option<Vec<String>>,
}

impl Outputs<'_> {
    fn renamed(&self, name: String) -> String {
        match self.old.iter().position(|old| *old == name) {
            Some(at) => allowed_name(&self.new[at]),
            None => name,
        }
    }

    /// Respells what is given for each output.
    fn arranged(&self, json: Value) -> Value {
        let is_by_name = is_dict(&json);
        match (json, &self.keys) {
            (Value::Array(items), Some(keys)) if items.len() == keys.len() => {
                keys.iter().cloned().zip(items).collect()
            }
            (Value::Object(entries), None) if is_by_name => entries
                .into_iter()
                .map(|(name, value)| (self.renamed(name), value))
                .collect(),
            (other, _) => other,
        }
    }

    /// Keras 3 takes a flat list of metrics only for a sole output, and no other for it.
    fn metrics(&self, json: Value) -> Value {
        let all = flattened(&json);
        if all.is_empty() {
            return Value::Null;
        }
        if is_dict(&json) {
            return self.arranged(json);
        }
        // A subclassed model does not say what outputs it has.
        let is_subclass = self.old.is_empty();
        if is_subclass && !json[0].is_array() {
            return json;
        }
        if self.old.len() == 1 || is_subclass && json[1].is_null() {
            return all.into();
        }
        match json.as_array() {
            Some(items) if items.iter().any(Value::is_array) => {
                self.arranged(items.iter().map(flattened).collect())
            }
            _ => self.arranged(vec![all; self.old.len()].into()),
        }
    }
}

/// Whether the file or the user says that a loss or a metric is not Keras's own.
fn is_custom(upgrader: &Upgrader, json: &Value) -> bool {
    let module = json["module"].as_str().unwrap_or("keras");
    let name = function_name(json).map(modern_name);
    let name = name.or(json["class_name"].as_str()).unwrap_or_default();
    module != "builtins" && !module.contains("keras") || upgrader.is_supplied(name)
}

fn custom_object(upgrader: &mut Upgrader, json: &Value) -> Value {
    if let Some(name) = function_name(json) {
        upgrader.need(PLACE, name);
        return function(name);
    }
    let class = class_of(json).unwrap_or_default();
    upgrader.need(PLACE, class);
    instance(class, json["config"].clone())
}

fn loss(upgrader: &mut Upgrader, json: &Value) -> Value {
    let mut json = json.clone();
    if json["config"]["reduction"] == "auto" {
        json["config"]["reduction"] = "sum_over_batch_size".into();
    }
    if is_custom(upgrader, &json) {
        return custom_object(upgrader, &json);
    }
    let class = json["class_name"].as_str().unwrap_or_default();
    match function_name(&json).map(modern_name) {
        Some(name) if LOSS_FUNCTIONS.contains(&name) || LOSSES.contains(&name) => name.into(),
        None if LOSSES.contains(&class) => {
            let mut config = json["config"].as_object().cloned().unwrap_or_default();
            config.remove("fn");
            built_in("keras.losses", class, config)
        }
        _ => custom_object(upgrader, &json),
    }
}

/// With several outputs, Keras puts the output's name before the metric's, and would do so again.
fn without_output<'a>(name: &'a str, outputs: &[String]) -> &'a str {
    let rest = |output: &String| name.strip_prefix(output)?.strip_prefix('_');
    let shortest = outputs.iter().filter_map(rest).min_by_key(|own| own.len());
    shortest.unwrap_or(name)
}

fn metric(upgrader: &mut Upgrader, json: &Value, outputs: &[String]) -> Value {
    const WRAPPER: &str = "MeanMetricWrapper";
    if is_custom(upgrader, json) {
        return custom_object(upgrader, json);
    }
    let mut config = json["config"].as_object().cloned().unwrap_or_default();
    if outputs.len() > 1
        && let Some(Value::String(name)) = config.get_mut("name")
    {
        *name = without_output(name, outputs).to_owned();
    }
    let class = json["class_name"].as_str().unwrap_or_default();
    match function_name(json).map(modern_name) {
        Some(name) if matches!(name, "accuracy" | "acc") || METRICS.contains(&name) => name.into(),
        Some(name) if METRIC_FUNCTIONS.contains(&name) || LOSS_FUNCTIONS.contains(&name) => {
            let config = json!({"name": name, "fn": function(long_name(name))});
            built_in("keras.metrics", WRAPPER, config)
        }
        None if class == WRAPPER => {
            let mut inner = metric(upgrader, &json["config"]["fn"], outputs);
            match config.remove("name") {
                Some(name) if name == "accuracy" || name == "acc" => inner = name,
                Some(name) if inner["class_name"] == WRAPPER => inner["config"]["name"] = name,
                _ => {}
            }
            inner
        }
        // A loss can serve as a metric, and some have a metric's name.
        None if config.contains_key("reduction") => loss(upgrader, json),
        None if METRICS.contains(&class) => {
            config.retain(|key, value| key != "fn" && !value.is_null());
            built_in("keras.metrics", class, config)
        }
        _ => custom_object(upgrader, json),
    }
}

/// The `compile_config` of a model whose outputs had the names `old`.
pub fn compile(
    upgrader: &mut Upgrader,
    settings: &Value,
    optimiser: &Optimiser,
    model: &Layer,
    old: &[String],
) -> Value {
    let network = model.network.as_ref();
    let dict = network.and_then(|network| network.output_nesting.as_object());
    let outputs = Outputs {
        old,
        new: output_names(model),
        keys: dict.map(|dict| dict.keys().cloned().collect()),
    };
    let losses = each(&settings["loss"], &mut |json| loss(upgrader, json));
    let mut losses = unlisted(outputs.arranged(losses));
    if losses == json!([]) || losses == json!({}) {
        losses = Value::Null;
    }
    let [metrics, weighted_metrics] = ["metrics", "weighted_metrics"].map(|key| {
        let metrics = each(&settings[key], &mut |json| metric(upgrader, json, old));
        outputs.metrics(metrics)
    });
    json!({
        "optimizer": optimiser.config,
        "loss": losses,
        "loss_weights": unlisted(outputs.arranged(settings["loss_weights"].clone())),
        "metrics": metrics,
        "weighted_metrics": weighted_metrics,
        "run_eagerly": settings["run_eagerly"] == true,
        "steps_per_execution": settings["steps_per_execution"].as_u64().unwrap_or(1),
    })
}
