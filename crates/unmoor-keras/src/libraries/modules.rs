//! The layers that call a SavedModel: TensorFlow Hub's `KerasLayer`, and Keras 3's `TFSMLayer`.

use serde_json::{Value, json};

use super::{Arrays, Class, Library, own};
use crate::config::Layer;
use crate::layers::library::{SAVED_MODEL, variable_name};

pub const HUB: Library = Library {
    name: "TensorFlow Hub",
    packages: "tensorflow_hub",
    classes: &[Class {
        names: "KerasLayer",
        options: "handle",
        more_options: "signature output_key output_shape signature_outputs_as_dict tags",
        adopt: |layer, arrays| {
            let options = json!({
                "path": layer.option("handle")?,
                "signature": layer.option("signature"),
                "output_key": layer.option("output_key"),
            });
            Some(calling(options, arrays))
        },
    }],
};

pub const KERAS: Library = Library {
    name: "Keras",
    packages: "keras",
    classes: &[Class {
        names: "TFSMLayer",
        options: "filepath call_endpoint",
        more_options: "call_training_endpoint",
        adopt: |layer, arrays| {
            let options = json!({
                "path": layer.option("filepath")?,
                "endpoint": layer.option("call_endpoint")?,
            });
            Some(calling(options, arrays))
        },
    }],
};

/// The layer's weights are the variables of the SavedModel, which training may have changed.
fn calling(options: Value, arrays: &mut Arrays) -> Layer {
    let variables = arrays.all().into_iter().enumerate();
    Layer {
        weights: Ok(variables
            .map(|(at, array)| (variable_name(at), array))
            .collect()),
        ..own(&SAVED_MODEL, options)
    }
}
