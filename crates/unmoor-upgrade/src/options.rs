//! The options of built-in layers, as Keras 3 takes them.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::classes::{CONSTRAINTS, GONE, INITIALISERS, REGULARISERS, options_of};
use super::custom::{built_in, function, function_name, instance, short};
use super::modes::{EMULATION, emulate};
use super::{Upgrader, inexpressible, place, write};
use crate::{Result, is_among};
use unmoor_keras::config::{Layer, Provider, describe, json};
use unmoor_keras::layers::is_built_in_activation;
use unmoor_keras::version::Version;
use unmoor_keras::weights::slots;

/// Options of Keras 2 that change no result, or whose effect is carried in another way.
const DROPPED: &str = "batch_shape input_shape input_length input_dim implementation autocast enable_caching_device \
    fused groups noise_shape num_constants query_shape key_shape value_shape softmax_robust_masking robust_masking \
    has_input_vocabulary vocabulary_dtype rng_type renorm_clipping renorm_momentum sparse_grad output_dim";

/// Options that only training reads, and that Keras 3 lacks on some or all backends.
const LOST_IN_TRAINING: &str = "renorm virtual_batch_size adjustment synchronized";

/// The name of the policy in which a layer computes.
pub fn policy(layer: &Layer) -> String {
    layer
        .policy()
        .filter(|policy| policy.contains("float"))
        .unwrap_or("float32")
        .to_owned()
}

/// Keras 2's `hard_sigmoid` has the slope 0.2, which is 1.2 times Keras 3's.
fn old_hard_sigmoid(policy: &str) -> Value {
    let layers = [
        built_in(
            "keras.layers",
            "Rescaling",
            json!({"name": "slope", "scale": 1.2, "offset": 0.0, "dtype": policy}),
        ),
        built_in(
            "keras.layers",
            "Activation",
            json!({"name": "clip", "activation": "hard_sigmoid", "dtype": policy}),
        ),
    ];
    built_in(
        "keras.layers",
        "Pipeline",
        json!({"name": "keras_2_hard_sigmoid", "layers": layers}),
    )
}

/// Initialisers do nothing once weights are loaded, so any that is not plainly Keras's is left out.
fn initialiser(json: &Value) -> Option<Value> {
    let class = json["class_name"]
        .as_str()
        .filter(|class| is_among(class, INITIALISERS))?;
    let mut config = json["config"].as_object()?.clone();
    config.retain(|key, value| key != "dtype" && !value.is_null());
    let is_plain = config
        .values()
        .all(|value| value.is_number() || value.is_string());
    is_plain.then(|| built_in("keras.initializers", class, config))
}

/// Keras 1's name for the option that regularises or constrains a weight.
fn modern_key(key: &str, layer: &Layer) -> String {
    let kernel = if layer.class == "Embedding" {
        "embeddings"
    } else {
        "kernel"
    };
    match key.split_once('_') {
        Some(("W", rest)) => format!("{kernel}_{rest}"),
        Some(("U", rest)) => format!("recurrent_{rest}"),
        Some(("b", rest)) => format!("bias_{rest}"),
        _ => key.to_owned(),
    }
}

impl Upgrader<'_> {
    /// A regulariser or a constraint.
    fn penalty(&mut self, json: &Value, place: &str, module: &str, classes: &str) -> Value {
        if let Some(name) = function_name(json) {
            self.need(place, name);
            return function(name);
        }
        // Keras 1 has the options beside the name.
        let class = json["class_name"]
            .as_str()
            .or(json["name"].as_str())
            .unwrap_or_default();
        let mut config = json
            .get("config")
            .unwrap_or(json)
            .as_object()
            .cloned()
            .unwrap_or_default();
        if self.version.is_keras_1() {
            config.remove("name");
            config
                .remove("m")
                .map(|most| config.insert("max_value".into(), most));
        }
        match class {
            "L1L2Regularizer" | "WeightRegularizer" | "ActivityRegularizer" => {
                built_in(module, "L1L2", config)
            }
            _ if is_among(class, classes) => built_in(module, class, config),
            _ => {
                let class = json["registered_name"].as_str().unwrap_or(class);
                self.need(place, class);
                instance(class, config)
            }
        }
    }

    fn activation(&mut self, json: &Value, layer: &Layer) -> Result<Value> {
        let Some(name) = function_name(json) else {
            let mut inner = describe(json, self.version)?;
            self.mark_custom(&mut inner);
            if inner.provider == Provider::Layers && !slots(&inner, self.version).is_empty() {
                return Err(inexpressible(
                    "its activation is a layer with weights of its own",
                ));
            }
            self.upgrade(&mut inner);
            return Ok(write::config(&inner));
        };
        let is_keras = json["module"].as_str().is_none_or(|module| {
            module == "builtins" || module.contains("keras") || module.starts_with("tensorflow")
        });
        Ok(match name.trim_end_matches("_v2") {
            _ if self.is_supplied(short(name)) => function(name),
            "hard_sigmoid" if is_keras && !self.version.is_keras_3() => {
                old_hard_sigmoid(&policy(layer))
            }
            known if is_keras && is_built_in_activation(known, self.version) => known.into(),
            _ => {
                self.need(&place(layer), name);
                function(name)
            }
        })
    }

    /// Turns what Keras 3 lacks into what it has, and fills in the defaults that have changed.
    fn replace(&mut self, layer: &mut Layer) -> Result<()> {
        let (is_old, place) = (!self.version.is_keras_3(), place(layer));
        let text = |key| {
            layer
                .option(key)
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_lowercase()
        };
        let (padding, interpolation) = (text("padding"), text("interpolation"));
        match layer.family().0 {
            "Lambda" => self.name_lambda(layer)?,
            "ThresholdedReLU" => {
                let theta = layer.options.remove("theta").unwrap_or(json!(1.0));
                layer.options.insert("threshold".into(), theta);
                layer.class = "ReLU".into();
            }
            "RandomHeight" | "RandomWidth" => {
                let advice =
                    "Its place is kept by an Identity. Use RandomZoom to train with such changes.";
                self.warn_of_training(&place, "Keras 3 has dropped this augmentation", advice);
                layer.options.retain(|key, _| is_among(key, "name dtype"));
                layer.class = "Identity".into();
            }
            "GRU" | "GRUCell" => _ = layer.options.entry("reset_after").or_insert(false.into()),
            "BatchNormalization" => {
                let axes = json::leaves(layer.option("axis").unwrap_or(&json!(-1)))
                    .into_iter()
                    .cloned()
                    .collect_vec();
                let [axis] = &axes[..] else {
                    return Err(inexpressible("Keras 3 normalises along one axis only"));
                };
                layer.options.insert("axis".into(), axis.clone());
            }
            "UpSampling" if interpolation == "bilinear" && self.version < Version(2, 3) => {
                _ = emulate(layer)
            }
            "Discretization" if layer.option("bin_boundaries").is_none() => {
                return Err(inexpressible(
                    "its boundaries were adapted, and are not in its config",
                ));
            }
            "RandomCrop" if is_old => _ = emulate(layer),
            "TextVectorization" => {
                for key in ["standardize", "split"] {
                    if let Some(name) = layer
                        .option(key)
                        .and_then(|json| json["config"].as_str())
                        .map(str::to_owned)
                    {
                        self.need(&place, &name);
                        layer.options.insert(key.into(), function(&name));
                    }
                }
            }
            _ if is_among(&layer.class, GONE) => {
                return Err(inexpressible("Keras 3 has no such layer"));
            }
            _ => {}
        }
        if padding == "full" || is_among(&interpolation, "area gaussian mitchellcubic") {
            return Err(inexpressible(format!(
                "Keras 3 has no '{padding}{interpolation}' mode for it"
            )));
        } else if !padding.is_empty() {
            layer.options.insert("padding".into(), padding.into());
        }
        Ok(())
    }

    pub(super) fn respell(&mut self, layer: &mut Layer) -> Result<()> {
        self.replace(layer)?;
        let (place, is_old) = (place(layer), !self.version.is_keras_3());
        let known = options_of(layer).unwrap_or_default().join(" ");
        // These never had the kernel that their config speaks of.
        let has_kernel = !is_among(layer.family().0, "DepthwiseConv SeparableConv");
        let has_weights = !layer.inner.is_empty() || !slots(layer, self.version).is_empty();
        let mut options = Map::new();
        for (key, value) in &layer.options {
            let key = &*modern_key(key, layer);
            let is_off = matches!(value, Value::Null | Value::Bool(false));
            let kept = match key.rsplit('_').next().unwrap_or(key) {
                "initializer" | "regularizer" | "constraint"
                    if is_off || key.starts_with("kernel") && !has_kernel =>
                {
                    None
                }
                "initializer" => initialiser(value),
                "regularizer" => {
                    Some(self.penalty(value, &place, "keras.regularizers", REGULARISERS))
                }
                "constraint" => Some(self.penalty(value, &place, "keras.constraints", CONSTRAINTS)),
                "activation" if !is_off => Some(self.activation(value, layer)?),
                _ if is_among(key, "name dtype") => None,
                _ if is_among(key, "optional ragged quantization_config") && is_off => None,
                // Some classes without weights do not take it.
                _ if key == "trainable" => {
                    (has_weights && !layer.flag(key, true)).then_some(false.into())
                }
                _ if !is_old || key == EMULATION || is_among(key, &known) => Some(value.clone()),
                _ if is_off
                    || is_among(key, DROPPED)
                    || is_among(key, "sparse vocabulary_size") =>
                {
                    None
                }
                _ if is_among(key, LOST_IN_TRAINING) => {
                    self.warn_of_training(
                        &place,
                        format!("the option '{key}' is left out"),
                        "Predictions are not affected.",
                    );
                    None
                }
                _ => {
                    return Err(inexpressible(format!(
                        "Keras 3 lacks its option {key}={:.80}",
                        value.to_string()
                    )));
                }
            };
            options.extend(kept.map(|value| (key.to_owned(), value)));
        }
        if layer
            .option("dtype")
            .is_some_and(|dtype| dtype["config"].get("mode").is_some())
        {
            return Err(inexpressible(
                "it is quantised, which only a .keras file of Keras 3 records fully",
            ));
        }
        let keeps_type = is_among(&layer.class, "InputLayer CategoryEncoding");
        let picks_type = is_among(
            &layer.class,
            "StringLookup IntegerLookup TextVectorization Hashing HashedCrossing Discretization",
        );
        let dtype = layer
            .policy()
            .filter(|_| keeps_type)
            .map_or_else(|| policy(layer), str::to_owned);
        options.extend((!picks_type).then(|| ("dtype".into(), dtype.into())));
        if is_among(&layer.name, "forward backward")
            && let Some(name) = layer.option("name").and_then(Value::as_str)
        {
            layer.name = name.to_owned();
        }
        layer.options = options;
        Ok(())
    }
}
