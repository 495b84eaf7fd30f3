//! The options of built-in layers, as Keras 3 takes them.

use serde_json::{Map, Value};
use unmoor_keras::config::{Layer, is_off};
use unmoor_keras::layers::{DROPS_MASK, DtypeOption, EMBEDDING, JOINED_GATES, REPEATS_STATE};

use super::nested::{self, CONSTRAINTS, REGULARISERS};
use crate::Result;
use crate::emulation::EMULATION;
use crate::objects::policy;
use crate::upgrader::{Upgrader, inexpressible};

/// Options of Keras 2 that change no result, or whose effect is carried in another way.
const DROPPED: &[&str] = &[
    DROPS_MASK,
    JOINED_GATES,
    REPEATS_STATE,
    "autocast",
    "batch_shape",
    "enable_caching_device",
    "fused",
    "groups",
    "has_input_vocabulary",
    "implementation",
    "input_dim",
    "input_length",
    "input_shape",
    "key_shape",
    "noise_shape",
    "num_constants",
    "output_dim",
    "query_shape",
    "renorm_clipping",
    "renorm_momentum",
    "rng_type",
    "robust_masking",
    "softmax_robust_masking",
    "sparse",
    "sparse_grad",
    "value_shape",
    "vocabulary_dtype",
    "vocabulary_size",
];

/// Options that only training reads, and that Keras 3 lacks on some or all backends.
const LOST_IN_TRAINING: [&str; 4] = ["renorm", "virtual_batch_size", "adjustment", "synchronized"];

/// Today's name for an option by which Keras 1 regularises or constrains a weight.
fn modern_key(key: &str, layer: &Layer) -> String {
    match key.split_once('_') {
        Some(("W", rest)) if layer.is(&EMBEDDING) => format!("embeddings_{rest}"),
        Some(("W", rest)) => format!("kernel_{rest}"),
        Some(("U", rest)) => format!("recurrent_{rest}"),
        Some(("b", rest)) => format!("bias_{rest}"),
        _ => key.to_owned(),
    }
}

/// Refuses the ways to pad and to interpolate that Keras 3 lacks.
fn check_modes(layer: &mut Layer) -> Result<()> {
    let mode = |key| layer.text(key).unwrap_or_default().to_lowercase();
    let padding = mode("padding");
    let interpolation = mode("interpolation");
    if padding == "full" || matches!(&*interpolation, "area" | "gaussian" | "mitchellcubic") {
        let cause = format!("Keras 3 has no '{padding}{interpolation}' mode for this layer");
        return Err(inexpressible(cause));
    }
    if !padding.is_empty() {
        layer.set("padding", padding);
    }
    Ok(())
}

/// Whether Keras 3 takes an option that holds no object as it is. If not, it can be left out.
fn is_kept(upgrader: &mut Upgrader, layer: &Layer, key: &str, value: &Value) -> Result<bool> {
    match key {
        "name" | "dtype" => return Ok(false),
        "optional" | "ragged" | "quantization_config" if is_off(value) => return Ok(false),
        // Up to Keras 3.5, the layers that only move pixels saved one too.
        "value_range" if layer.entry().is_some_and(|entry| entry.takes("fill_mode")) => {
            return Ok(false);
        }
        EMULATION => return Ok(true),
        _ => {}
    }
    if upgrader.version.is_keras_3() || layer.entry().is_some_and(|entry| entry.takes(key)) {
        return Ok(true);
    }
    if is_off(value) || DROPPED.contains(&key) {
        return Ok(false);
    }
    if LOST_IN_TRAINING.contains(&key) {
        let cause = format!("Keras 3 lacks this layer's option '{key}', so it is left out");
        upgrader.warn_of_training(&layer.place(), cause, "Predictions are not affected.");
        return Ok(false);
    }
    let value = value.to_string();
    let cause = format!("Keras 3 lacks this layer's option {key}={value:.80}");
    Err(inexpressible(cause))
}

/// What Keras 3 is given for an option, if anything.
fn respelt(
    upgrader: &mut Upgrader,
    layer: &Layer,
    key: &str,
    value: &Value,
) -> Result<Option<Value>> {
    if key == "trainable" {
        // Some classes without weights do not take it.
        let has_weights = !layer.inner.is_empty() || !layer.slots(upgrader.version).is_empty();
        return Ok((has_weights && !layer.is_trainable()).then_some(false.into()));
    }
    Ok(match key.rsplit('_').next().unwrap_or(key) {
        "initializer" | "regularizer" | "constraint" if is_off(value) => None,
        "initializer" => nested::initialiser(value),
        "regularizer" => Some(nested::penalty(upgrader, layer, value, &REGULARISERS)),
        "constraint" => Some(nested::penalty(upgrader, layer, value, &CONSTRAINTS)),
        "activation" if !is_off(value) => Some(nested::activation(upgrader, layer, key, value)?),
        _ => is_kept(upgrader, layer, key, value)?.then(|| value.clone()),
    })
}

fn dtype(layer: &Layer) -> Option<&str> {
    match layer.entry().map(|entry| entry.dtype) {
        Some(DtypeOption::Implied) => None,
        Some(DtypeOption::Result) => Some(layer.policy().unwrap_or("float32")),
        Some(DtypeOption::Policy) | None => Some(policy(layer)),
    }
}

pub fn respell(upgrader: &mut Upgrader, layer: &mut Layer) -> Result<()> {
    check_modes(layer)?;
    let mut options = Map::new();
    for (key, value) in &layer.options {
        let key = modern_key(key, layer);
        if let Some(value) = respelt(upgrader, layer, &key, value)? {
            options.insert(key, value);
        }
    }
    if layer.is_quantised() {
        let cause = "this layer is quantised, and only a .keras file of Keras 3 records \
            quantisation fully";
        return Err(inexpressible(cause));
    }
    if let Some(dtype) = dtype(layer) {
        options.insert("dtype".into(), dtype.into());
    }
    // The halves of a Bidirectional get back the names that they have in the file.
    if matches!(&*layer.name, "forward" | "backward")
        && let Some(name) = layer.text("name")
    {
        layer.name = name.to_owned();
    }
    layer.options = options;
    Ok(())
}
