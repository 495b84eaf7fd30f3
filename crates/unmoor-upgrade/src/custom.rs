//! The author's own layers and functions. They are named in the config, and supplied when it is loaded.

use serde_json::{Map, Value, json};
use unmoor_model::{Code, Finding};

use super::classes::{GONE, REPLACED, options_of};
use super::{Purpose, Upgrader, options};
use crate::{Result, is_among};
use unmoor_keras::config::{Layer, Provider};
use unmoor_keras::layers::is_supported;

/// A name without the package under which it was registered.
pub fn short(name: &str) -> &str {
    name.rsplit('>').next().unwrap_or(name)
}

/// The name of the function that an option holds, in the spelling of any generation.
pub fn function_name(json: &Value) -> Option<&str> {
    json.as_str().or(json["config"].as_str())
}

/// A function by its name.
pub fn function(name: &str) -> Value {
    json!({"module": "builtins", "class_name": "function", "config": name, "registered_name": "function"})
}

/// An instance of one of Keras's classes.
pub fn built_in(module: &str, class: &str, config: impl Into<Value>) -> Value {
    json!({"module": module, "class_name": class, "config": config.into(), "registered_name": null})
}

/// An instance of a class that is looked for only among the custom objects.
pub fn instance(class: &str, config: impl Into<Value>) -> Value {
    json!({"module": null, "class_name": short(class), "config": config.into(), "registered_name": class})
}

impl Upgrader<'_> {
    /// Tells the author's layers from Keras's, which an HDF5 file does not.
    pub(super) fn mark_custom(&self, layer: &mut Layer) {
        let is_keras = layer.network.is_some()
            || options_of(layer).is_some()
            || is_among(&layer.class, REPLACED)
            || is_among(&layer.class, GONE)
            || self.version.is_keras_3() && is_supported(layer);
        let is_overridden = self.is_supplied(&layer.class)
            && layer.network.is_none()
            && (!layer.names_module || options_of(layer).is_none());
        if layer.provider == Provider::Layers && (!is_keras || is_overridden) {
            (layer.provider, layer.inner) = (Provider::User, Vec::new());
        }
        layer
            .inner
            .iter_mut()
            .for_each(|inner| self.mark_custom(inner));
    }

    /// Notes that loading will need an object of this name.
    pub(super) fn need(&mut self, place: &str, name: &str) {
        if matches!(self.purpose, Purpose::File) {
            let cause = format!("the file names '{name:.80}', and does not hold its code");
            let advice =
                "Write it for Keras 3, and give it in custom_objects when you load the file.";
            self.warnings
                .push(Finding::new(Code::CustomCode, cause, advice).at(place));
        }
    }

    pub(super) fn keep_custom(&mut self, layer: &mut Layer) -> Result<()> {
        layer.weights.as_ref().map_err(Finding::clone)?;
        self.need(&super::place(layer), &layer.class);
        let mut config = layer.saved.as_object().cloned().unwrap_or_default();
        config.remove("batch_input_shape");
        config.remove("compile_config");
        if config.contains_key("dtype") {
            config.insert("dtype".into(), options::policy(layer).into());
        }
        if config.contains_key("name") {
            config.insert("name".into(), layer.name.replace('/', "_").into());
        }
        if !layer.flag("trainable", true) {
            config.insert("trainable".into(), false.into());
        }
        layer.options = config;
        Ok(())
    }

    /// The options of a Lambda whose function is supplied under this name, or the refusal if it is not.
    pub(super) fn supplied_function(&self, name: &str, cause: &str) -> Result<Map<String, Value>> {
        if self.is_supplied(name) {
            return Ok(Map::from_iter([("function".into(), function(name))]));
        }
        let advice = format!(
            "Write it with keras.ops and call unmoor.load_model(path, custom_objects={{{name:?}: function}}). \
             The result can be saved as .keras."
        );
        Err(Finding::new(Code::CustomCode, cause, advice))
    }

    /// Leaves a Lambda only the name of its function. Bytecode is never passed on.
    pub(super) fn name_lambda(&mut self, layer: &mut Layer) -> Result<()> {
        let is_bytecode = layer
            .option("function_type")
            .is_some_and(|kind| kind != "function");
        let named = layer
            .option("function")
            .and_then(function_name)
            .filter(|&name| !is_bytecode && name != "<lambda>");
        let mut options = match named.filter(|_| !self.is_supplied(&layer.name)) {
            Some(name) => {
                self.need(&super::place(layer), name);
                Map::from_iter([("function".into(), function(name))])
            }
            None => self.supplied_function(
                &layer.name,
                "its function is Python bytecode, which unmoor never runs",
            )?,
        };
        let is_shape = |json: &&Value| {
            json.as_array()
                .is_some_and(|all| all.iter().all(|size| size.is_null() || size.is_i64()))
        };
        options.extend(
            layer
                .option("output_shape")
                .filter(is_shape)
                .map(|shape| ("output_shape".into(), shape.clone())),
        );
        for key in ["arguments", "trainable", "dtype", "name"] {
            options.extend(layer.options.remove_entry(key));
        }
        layer.options = options;
        Ok(())
    }
}
