//! A layers model of TensorFlow.js, as Python's converter or JavaScript wrote it.

use unmoor_formats::tfjs::WebModel;

use super::{Format, Source};
use crate::weights::Store;

/// The Keras whose behaviour TensorFlow.js has copied, whatever its own number.
const COPIED_KERAS: &str = "2.2.4";

impl Source {
    /// Opens a layers model of TensorFlow.js.
    pub fn of_web(mut model: WebModel) -> Self {
        let mut topology = model.json["modelTopology"].take();
        let stated = topology["keras_version"].as_str().map(str::to_owned);
        let written_by = stated.clone().filter(|stated| stated.starts_with("tfjs"));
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
