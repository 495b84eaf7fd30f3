//! Layers that must behave as they did in their own Keras. The Python package has a subclass of
//! each that does.

use serde_json::json;
use unmoor_keras::config::Layer;
use unmoor_model::{Code, Finding, list_names};

/// The option that such a layer has. It holds the subclass's own options.
pub const EMULATION: &str = "keras_2";

/// Makes a layer the subclass.
pub fn emulate(layer: &mut Layer) {
    if !layer.option(EMULATION).is_some_and(|own| own.is_object()) {
        layer.set(EMULATION, json!({}));
    }
}

/// The same, and sets one of the subclass's own options.
pub fn emulate_with(layer: &mut Layer, key: &str, value: bool) {
    emulate(layer);
    layer.options[EMULATION][key] = value.into();
}

pub fn is_emulated(layer: &Layer) -> bool {
    layer.option(EMULATION).is_some()
}

/// The warning for a file that names such subclasses, if this model's would.
pub fn warning(model: &Layer) -> Option<Finding> {
    let mut emulated = model.descendants();
    emulated.retain(|layer| is_emulated(layer));
    if emulated.is_empty() {
        return None;
    }
    let cause = "Keras 3's own layer would give other results, so the new file uses unmoor's \
        subclass of this layer";
    let advice = "Load the file with unmoor.load_model.";
    let places = list_names(emulated.into_iter().map(Layer::place));
    Some(Finding::new(Code::NeedsUnmoor, cause, advice).at(places))
}
