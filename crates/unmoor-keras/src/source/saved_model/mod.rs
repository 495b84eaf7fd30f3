//! Reads a SavedModel of Keras 2 as Keras does: from the configs of its layers and from its
//! checkpoint, and not from the traced graph. The result is laid out as a `.keras` file would be.

mod architecture;
mod messages;
mod objects;
mod variables;

use objects::{Objects, ROOT};
use serde_json::Value;
use unmoor_formats::Location;
use unmoor_formats::checkpoint::Checkpoint;
use unmoor_model::{Code, Finding};

use super::{Format, Source};
use crate::Result;
use crate::layers::{FUNCTIONAL, SEQUENTIAL};
use crate::weights::{Paths, Store};

/// How deep layers and lists may nest.
const MAX_DEPTH: usize = 60;

/// The way out for a SavedModel that does not describe its layers.
const USE_THE_GRAPH: &str =
    "Convert the SavedModel to ONNX, or call it in Keras 3 through keras.layers.TFSMLayer.";

fn too_large() -> Finding {
    let cause =
        format!("the model nests over {MAX_DEPTH} deep, or repeats its nested models too often");
    let advice = "Convert it to ONNX, or save a part of it.";
    Finding::new(Code::TooLarge, cause, advice)
}

impl Source {
    /// Opens the Keras model in a `saved_model.pb`. The checkpoint is there to be verified once it
    /// has been read.
    pub fn in_saved_model(file: &Location) -> Result<(Self, Checkpoint)> {
        let objects = Objects::open(file)?;
        let root = objects.layer(ROOT).unwrap_or(&Value::Null);
        let architecture = architecture::of(&objects, root).map_err(|fault| fault.at(file))?;
        let arrays = variables::by_path(&objects).map_err(|fault| fault.at(file))?;
        let class = root["class_name"].as_str().unwrap_or_default();
        let is_graph = FUNCTIONAL.is_named(class) || SEQUENTIAL.is_named(class);
        if is_graph && !architecture["config"]["layers"].is_array() {
            let cause =
                "the model was saved without its architecture, because a layer has no get_config";
            return Err(Finding::new(Code::MissingGraph, cause, USE_THE_GRAPH).at(file));
        }
        let version = match root["keras_version"].as_str() {
            Some(version) => version.to_owned(),
            None => format!("{}-tf", objects.release()),
        };
        let source = Self {
            architecture: Some(architecture),
            store: Some(Store::Paths(Paths::of(arrays.iter()))),
            version: Some(version),
            compiled: root.get("training_config").cloned(),
            optimiser: variables::of_optimiser(&objects).unwrap_or_default(),
            as_stored: arrays,
            ..Self::new(Format::Json, &file.parent())
        };
        Ok((source, objects.checkpoint))
    }
}
