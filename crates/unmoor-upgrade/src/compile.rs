//! Losses and metrics, as `compile` takes them in Keras 3.

use itertools::Itertools;
use serde_json::{Value, json};

use super::Upgrader;
use super::classes::{LOSS_FUNCTIONS, LOSSES, METRIC_FUNCTIONS, METRICS};
use super::custom::{built_in, function, function_name, instance};
use super::optimiser::Optimiser;
use crate::is_among;
use unmoor_keras::config::Layer;

const PLACE: &str = "compile";

/// The names of a model's outputs, by which losses and metrics may be given.
pub fn output_names(model: &Layer) -> Vec<String> {
    let outputs = model.network.iter().flat_map(|network| &network.outputs);
    outputs
        .map(|output| model.inner[output.layer].name.clone())
        .collect()
}

fn modern_name(name: &str) -> &str {
    match name {
        "MSE" => "mse",
        "MAE" => "mae",
        "MAPE" => "mape",
        "MSLE" => "msle",
        "KLD" | "kullback_leibler_divergence" => "kl_divergence",
        "BCE" => "bce",
        "logcosh" => "log_cosh",
        "huber_loss" => "huber",
        "cosine" | "cosine_proximity" => "cosine_similarity",
        other => other,
    }
}

/// Whether the file says that an object is not Keras's own.
fn is_foreign(json: &Value) -> bool {
    json["module"]
        .as_str()
        .is_some_and(|module| module != "builtins" && !module.contains("keras"))
}

/// Applies `change` to each loss or metric inside lists and dicts.
fn each(json: &Value, change: &mut impl FnMut(&Value) -> Value) -> Value {
    match json {
        Value::Null => Value::Null,
        Value::Array(items) => items.iter().map(|item| each(item, change)).collect(),
        Value::Object(entries) if !entries.contains_key("class_name") => entries
            .iter()
            .map(|(key, value)| (key.clone(), each(value, change)))
            .collect(),
        _ => change(json),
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
    /// Respells what is given for each output.
    fn arranged(&self, json: Value) -> Value {
        let renamed = |key: String| {
            self.old
                .iter()
                .position(|old| *old == key)
                .map_or(key, |at| self.new[at].replace('/', "_"))
        };
        match (json, &self.keys) {
            (Value::Array(items), Some(keys)) if items.len() == keys.len() => {
                keys.iter().cloned().zip(items).collect()
            }
            (Value::Object(entries), None) if !entries.contains_key("class_name") => entries
                .into_iter()
                .map(|(key, value)| (renamed(key), value))
                .collect(),
            (other, _) => other,
        }
    }

    /// Keras 3 takes a flat list of metrics only for a sole output, and no other for it.
    fn metrics(&self, json: Value) -> Value {
        let listed = |json: &Value| {
            unmoor_keras::config::json::leaves(json)
                .into_iter()
                .filter(|leaf| !leaf.is_null())
                .cloned()
                .collect_vec()
        };
        match json {
            _ if listed(&json).is_empty() => Value::Null,
            Value::Object(ref entries) if !entries.contains_key("class_name") => {
                self.arranged(json)
            }
            _ if self.old.is_empty() && !json[0].is_array() => json,
            _ if self.old.len() == 1 || self.old.is_empty() && json[1].is_null() => {
                listed(&json).into()
            }
            Value::Array(items) if items.iter().any(Value::is_array) => {
                self.arranged(items.iter().map(listed).collect())
            }
            _ => self.arranged(vec![listed(&json); self.old.len()].into()),
        }
    }
}

impl Upgrader<'_> {
    fn custom_object(&mut self, json: &Value) -> Value {
        let class = json["registered_name"]
            .as_str()
            .or(json["class_name"].as_str())
            .unwrap_or_default();
        self.need(PLACE, function_name(json).unwrap_or(class));
        function_name(json).map_or_else(|| instance(class, json["config"].clone()), function)
    }

    fn loss(&mut self, json: &Value) -> Value {
        let mut json = json.clone();
        if let Some(reduction) = json
            .pointer_mut("/config/reduction")
            .filter(|reduction| **reduction == "auto")
        {
            *reduction = "sum_over_batch_size".into();
        }
        let (name, class) = (
            function_name(&json).map(modern_name),
            json["class_name"].as_str().unwrap_or_default(),
        );
        match name {
            _ if is_foreign(&json) || self.is_supplied(name.unwrap_or(class)) => {
                self.custom_object(&json)
            }
            Some(name) if is_among(name, LOSS_FUNCTIONS) || is_among(name, LOSSES) => name.into(),
            None if is_among(class, LOSSES) => {
                let mut config = json["config"].as_object().cloned().unwrap_or_default();
                config.remove("fn");
                built_in("keras.losses", class, config)
            }
            _ => self.custom_object(&json),
        }
    }

    fn metric(&mut self, json: &Value, outputs: &[String]) -> Value {
        let mut config = json["config"].as_object().cloned().unwrap_or_default();
        // With several outputs, Keras puts the output's name before the metric's, and would do so again.
        if let Some(Value::String(name)) = config.get_mut("name").filter(|_| outputs.len() > 1) {
            let own = outputs
                .iter()
                .filter_map(|output| name.strip_prefix(output)?.strip_prefix('_'))
                .min_by_key(|own| own.len());
            *name = own.unwrap_or(name).to_owned();
        }
        let (name, class) = (
            function_name(json).map(modern_name),
            json["class_name"].as_str().unwrap_or_default(),
        );
        match name {
            _ if is_foreign(json) || self.is_supplied(name.unwrap_or(class)) => {
                self.custom_object(json)
            }
            Some(name) if is_among(name, "accuracy acc") || is_among(name, METRICS) => name.into(),
            Some(name) if is_among(name, METRIC_FUNCTIONS) || is_among(name, LOSS_FUNCTIONS) => {
                let config = json!({"name": name, "fn": function(long_name(name))});
                built_in("keras.metrics", "MeanMetricWrapper", config)
            }
            None if class == "MeanMetricWrapper" => {
                let mut metric = self.metric(&json["config"]["fn"], outputs);
                match config.remove("name") {
                    Some(name) if name == "accuracy" || name == "acc" => metric = name,
                    Some(name) if metric["class_name"] == class => metric["config"]["name"] = name,
                    _ => {}
                }
                metric
            }
            None if is_among(class, METRICS) => {
                config.retain(|key, value| key != "fn" && !value.is_null());
                built_in("keras.metrics", class, config)
            }
            _ => self.custom_object(json),
        }
    }

    /// The `compile_config` of a model, and its optimiser. `None` if it cannot be compiled.
    pub(super) fn compile(
        &mut self,
        settings: &Value,
        model: &Layer,
        old: &[String],
    ) -> Option<(Value, Optimiser)> {
        let optimiser = self.optimiser(
            settings
                .get("optimizer_config")
                .unwrap_or(&settings["optimizer"]),
        )?;
        let keys = model
            .network
            .as_ref()
            .and_then(|network| Some(network.nesting[1].as_object()?.keys().cloned().collect()));
        let outputs = Outputs {
            old,
            new: output_names(model),
            keys,
        };
        let sole = |json: Value| {
            json.as_array()
                .and_then(|items| items.iter().exactly_one().ok())
                .cloned()
                .unwrap_or(json)
        };
        let loss = sole(outputs.arranged(each(&settings["loss"], &mut |loss| self.loss(loss))));
        let [metrics, weighted_metrics] = ["metrics", "weighted_metrics"].map(|key| {
            outputs.metrics(each(&settings[key], &mut |metric| self.metric(metric, old)))
        });
        let config = json!({
            "optimizer": optimiser.config,
            "loss": if loss == json!([]) || loss == json!({}) { Value::Null } else { loss },
            "loss_weights": sole(outputs.arranged(settings["loss_weights"].clone())),
            "metrics": metrics,
            "weighted_metrics": weighted_metrics,
            "run_eagerly": settings["run_eagerly"] == true,
            "steps_per_execution": settings["steps_per_execution"].as_u64().unwrap_or(1),
        });
        Some((config, optimiser))
    }
}

fn long_name(name: &str) -> &str {
    match name {
        "mse" => "mean_squared_error",
        "mae" => "mean_absolute_error",
        "mape" => "mean_absolute_percentage_error",
        "msle" => "mean_squared_logarithmic_error",
        "kld" => "kl_divergence",
        "bce" => "binary_crossentropy",
        other => other,
    }
}
