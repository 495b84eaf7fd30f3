//! Changes each layer as its entry in the table asks.

mod arrays;
mod nested;
mod options;

use serde_json::json;
use unmoor_keras::config::json::leaves;
use unmoor_keras::config::{Layer, Provider, Weights};
use unmoor_keras::layers::{
    Adjustment, DENSE, IDENTITY, Keras3, RELU, Replacement, has_old_sampling,
};

use crate::emulation::emulate;
use crate::objects::function;
use crate::upgrader::{Upgrader, inexpressible};
use crate::{Result, custom, wiring};

/// Respells a layer and all inside it. What cannot be is added to the upgrader's refusals.
pub fn everything(upgrader: &mut Upgrader, layer: &mut Layer) {
    // Keras 3 does not hand the flag down when it loads a Sequential.
    if !layer.is_trainable() {
        for inner in &mut layer.inner {
            inner.set("trainable", false);
        }
    }
    let place = layer.place();
    let done = match layer.provider {
        _ if layer.network.is_some() => wiring::rewire(upgrader, layer),
        Provider::KerasOps => Ok(()),
        Provider::User | Provider::Library => custom::keep(upgrader, layer),
        Provider::Layers | Provider::TensorFlow => built_in(upgrader, layer),
    };
    if let Err(fault) = done {
        return upgrader.refusals.push(fault.at(place));
    }
    for inner in &mut layer.inner {
        everything(upgrader, inner);
    }
}

fn built_in(upgrader: &mut Upgrader, layer: &mut Layer) -> Result<()> {
    let has_weights = !layer.slots(upgrader.version).is_empty();
    let mut weights = match layer.weights.clone() {
        Ok(weights) => weights,
        Err(fault) if has_weights || layer.provider == Provider::TensorFlow => return Err(fault),
        Err(_) => Weights::new(),
    };
    if upgrader.version.is_keras_1() && has_weights && !layer.is(&DENSE) {
        upgrader.has_moved_weights = true;
    }
    match layer.keras_3() {
        None | Some(Keras3::Same | Keras3::New) => {}
        Some(Keras3::Adjusted(change)) => adjust(upgrader, layer, &mut weights, change)?,
        Some(Keras3::Replaced(other)) => replace(upgrader, layer, &mut weights, other)?,
        Some(Keras3::Gone) => return Err(inexpressible("Keras 3 has no such layer")),
    }
    layer.weights = Ok(weights);
    options::respell(upgrader, layer)
}

fn adjust(
    upgrader: &mut Upgrader,
    layer: &mut Layer,
    weights: &mut Weights,
    adjustment: Adjustment,
) -> Result<()> {
    match adjustment {
        Adjustment::NameFunction => custom::name_lambda(upgrader, layer)?,
        Adjustment::StateResetAfter => layer.set("reset_after", layer.flag("reset_after", false)),
        Adjustment::OneAxis => keep_one_axis(layer)?,
        Adjustment::ForgetKernel => {
            for key in ["initializer", "regularizer", "constraint"] {
                layer.options.remove(&format!("kernel_{key}"));
            }
        }
        Adjustment::KeepSampling => {
            let method = layer.text("interpolation").unwrap_or_default();
            if method.eq_ignore_ascii_case("bilinear") && has_old_sampling(upgrader.version) {
                emulate(layer);
            }
        }
        Adjustment::KeepScaling => {
            if !upgrader.version.is_keras_3() {
                emulate(layer);
            }
        }
        Adjustment::NeedBoundaries => {
            if layer.option("bin_boundaries").is_none() {
                let cause = "this layer's bin boundaries were learnt with adapt(), and are not in \
                    its config";
                return Err(inexpressible(cause));
            }
        }
        Adjustment::AddCount => arrays::add_count(weights),
        Adjustment::ListVocabulary => arrays::list_vocabulary(layer, weights)?,
        Adjustment::ListVocabularyAndFunctions => {
            arrays::list_vocabulary(layer, weights)?;
            name_text_functions(upgrader, layer);
        }
        // These change the layer's calls, which `wiring` has done.
        Adjustment::CastInput | Adjustment::SliceIfEmpty | Adjustment::KeepIntegers => {}
        Adjustment::NormaliseInstead => {}
        Adjustment::NormaliseFirst if upgrader.version.is_keras_3() => {}
        Adjustment::NormaliseFirst => layer.set("normalize", false),
    }
    Ok(())
}

fn replace(
    upgrader: &mut Upgrader,
    layer: &mut Layer,
    weights: &mut Weights,
    replacement: Replacement,
) -> Result<()> {
    upgrader.has_moved_weights |= !weights.is_empty();
    match replacement {
        Replacement::Relu => {
            let theta = layer.options.remove("theta").unwrap_or(json!(1.0));
            layer.set("threshold", theta);
            layer.become_a(&RELU);
        }
        Replacement::Identity => {
            let cause = "Keras 3 has dropped this augmentation, so an Identity layer replaces it";
            let advice = "Predictions are not affected. To train with a similar augmentation, use \
                    RandomZoom.";
            upgrader.warn_of_training(&layer.place(), cause, advice);
            layer
                .options
                .retain(|key, _| key == "name" || key == "dtype");
            layer.become_a(&IDENTITY);
        }
        Replacement::Lstm => arrays::lstm_from_cudnn(layer, weights)?,
        Replacement::Gru => arrays::gru_from_cudnn(layer, weights)?,
        Replacement::Patches => arrays::from_locally_connected(layer, weights)?,
    }
    Ok(())
}

fn keep_one_axis(layer: &mut Layer) -> Result<()> {
    let axes = layer.option("axis").cloned().unwrap_or(json!(-1));
    let [axis] = leaves(&axes)[..] else {
        return Err(inexpressible(
            "this layer normalises along several axes, and Keras 3 normalises along one axis only",
        ));
    };
    layer.set("axis", axis.clone());
    Ok(())
}

fn name_text_functions(upgrader: &mut Upgrader, layer: &mut Layer) {
    for key in ["standardize", "split"] {
        if let Some(name) = layer.option(key).and_then(|json| json["config"].as_str()) {
            upgrader.need(&layer.place(), name);
            layer.set(key, function(name));
        }
    }
}
