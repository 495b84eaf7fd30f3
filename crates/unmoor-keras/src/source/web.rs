//! A layers model of TensorFlow.js, as Python's converter or JavaScript wrote it.

use serde_json::{Value, json};
use unmoor_formats::tfjs::WebModel;

use super::{Format, Source};
use crate::layers::OF_JAVASCRIPT;
use crate::weights::Store;

/// The Keras whose behaviour TensorFlow.js has copied, whatever its own number.
const COPIED_KERAS: &str = "2.2.4";

/// Marks the activations that TensorFlow.js has, and that Keras did not have then.
fn mark_later_activations(topology: &mut Value) {
    let mut waiting = vec![topology];
    while let Some(value) = waiting.pop() {
        match value {
            Value::Array(items) => waiting.extend(items),
            Value::Object(entries) => {
                for (key, value) in entries {
                    let is_later = matches!(value.as_str(), Some("gelu" | "mish" | "swish"));
                    if is_later && key.ends_with("activation") {
                        let name = value.take();
                        *value = json!({
                            "module": OF_JAVASCRIPT,
                            "class_name": "function",
                            "config": name,
                        });
                    } else {
                        waiting.push(value);
                    }
                }
            }
            _ => {}
        }
    }
}

impl Source {
    /// Opens a layers model of TensorFlow.js.
    pub fn of_web(mut model: WebModel) -> Self {
        let mut topology = model.json["modelTopology"].take();
        let stated = topology["keras_version"].as_str().map(str::to_owned);
        let written_by = stated.clone().filter(|stated| stated.starts_with("tfjs"));
        if written_by.is_some() {
            mark_later_activations(&mut topology);
        }
        let version = match written_by {
            Some(_) => Some(COPIED_KERAS.to_owned()),
            None => stated,
        };
        let architecture = topology.get_mut("model_config").map(|config| config.take());
        let source = Self::new(Format::Web, &model.files[0]);
        Self {
            files: model.files,
            version,
            written_by,
            compiled: topology.get("training_config").cloned(),
            architecture: Some(architecture.unwrap_or(topology)),
            store: Some(Store::Named(model.weights)),
            ..source
        }
    }
}
