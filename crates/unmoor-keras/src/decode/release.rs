//! Tells which release wrote a model, and warns where the file leaves that open and it matters.

use serde_json::Value;
use unmoor_model::{Code, Finding, list_names};

use super::early::is_fused;
use crate::config::{Layer, function_name};
use crate::layers::{UP_SAMPLING, may_be_custom_activation};
use crate::version::Version;

/// What a config shows of the Keras that wrote it.
#[derive(Default)]
struct Signs {
    /// Only TensorFlow 1 gives its initialisers a dtype.
    initialiser_with_dtype: bool,
    initialiser_without_dtype: bool,
    /// TensorFlow 1.15 and 2.1 say whether an input is ragged, and 1.14 and 2.0 do not.
    input_with_ragged: bool,
    input_without_ragged: bool,
    /// Since Keras 3.4, the dtype of a layer is an object.
    policy_as_name: bool,
    policy_as_object: bool,
}

impl Signs {
    fn gather(&mut self, json: &Value) {
        match json {
            Value::Array(items) => items.iter().for_each(|item| self.gather(item)),
            Value::Object(entries) => {
                if json["class_name"] == "InputLayer" {
                    let has_ragged = json["config"].get("ragged").is_some();
                    self.input_with_ragged |= has_ragged;
                    self.input_without_ragged |= !has_ragged;
                }
                if entries.contains_key("trainable") {
                    self.policy_as_name |= json["dtype"].is_string();
                    self.policy_as_object |= json["dtype"].is_object();
                }
                for (key, value) in entries {
                    if key.ends_with("_initializer") && value["config"].is_object() {
                        let has_dtype = value["config"].get("dtype").is_some();
                        self.initialiser_with_dtype |= has_dtype;
                        self.initialiser_without_dtype |= !has_dtype;
                    }
                    self.gather(value);
                }
            }
            _ => {}
        }
    }
}

/// Which of the releases that share a name wrote an architecture, if that shows.
fn by_signs(architecture: &Value) -> Option<Version> {
    let mut signs = Signs::default();
    signs.gather(architecture);
    if signs.input_with_ragged || signs.initialiser_without_dtype {
        return Some(Version::TENSORFLOW_1_15);
    }
    let is_early = signs.input_without_ragged && signs.initialiser_with_dtype;
    is_early.then_some(Version::EARLY_KERAS_2)
}

/// The release whose behaviour a model has, given the version that its file states.
pub fn of(architecture: &Value, stated: Option<&str>) -> Version {
    if stated == Some(Version::SHARED_NAME) {
        return by_signs(architecture).unwrap_or(Version::TENSORFLOW_1_15);
    }
    if let Some(version) = stated.and_then(Version::parse) {
        return version;
    }
    // Keras 3's `to_json` states none, and nor does the config of a `.keras` file on its own.
    let input = &architecture["config"]["layers"][0]["config"];
    if !architecture["module"].is_string() {
        Version::EARLY_KERAS_2
    } else if input.get("batch_input_shape").is_some() {
        Version(2, 15)
    } else {
        candidates(architecture)[0]
    }
}

/// The releases of Keras 3 that may have written a config, the likeliest first. Between them they
/// have each behaviour that any of those has.
pub fn candidates(architecture: &Value) -> &'static [Version] {
    let mut signs = Signs::default();
    signs.gather(architecture);
    if signs.policy_as_name && !signs.policy_as_object {
        return &[Version(3, 3), Version(3, 0)];
    }
    &[
        Version(3, 15),
        Version(3, 4),
        Version(3, 8),
        Version::NEWEST,
    ]
}

/// The major release of the TensorFlow under a model's Keras, if that shows.
pub fn of_tensorflow(architecture: &Value, stated: Option<&str>) -> Option<u32> {
    let mut signs = Signs::default();
    match stated {
        _ if of(architecture, stated) >= Version::TENSORFLOW_2_2 => return Some(2),
        Some(Version::SHARED_NAME) => signs.gather(architecture),
        // Standalone Keras 2.3 runs on both.
        Some(stated) if !stated.starts_with("2.3") => return Some(1),
        _ => {}
    }
    match (
        signs.initialiser_with_dtype,
        signs.initialiser_without_dtype,
    ) {
        (true, false) => Some(1),
        (false, true) => Some(2),
        _ => None,
    }
}

fn newer_warning(stated: &str) -> Finding {
    let Version(major, minor) = Version::NEWEST;
    let cause = format!(
        "Keras {stated:.40} wrote this model, but unmoor knows the releases only up to \
            {major}.{minor}, and assumes that the layers behave as in that release"
    );
    let advice = "Upgrade unmoor, or compare the results with Keras's.";
    Finding::new(Code::NewerKeras, cause, advice)
}

fn sampling_warning(layers: &[&Layer]) -> Option<Finding> {
    let mut affected = layers.to_vec();
    affected
        .retain(|layer| layer.is(&UP_SAMPLING) && layer.text("interpolation") == Some("bilinear"));
    if affected.is_empty() {
        return None;
    }
    let cause = "TensorFlow changed its bilinear sampling in 1.15, and the file does not show \
        whether an earlier release wrote it; unmoor uses the sampling of 1.15 and later";
    let advice = "If TensorFlow 1.14 or older wrote the file, pass --keras-version 2.2.4.";
    let places = list_names(affected.into_iter().map(Layer::place));
    Some(Finding::new(Code::UncertainRelease, cause, advice).at(places))
}

fn interpolation_warning(layers: &[&Layer]) -> Option<Finding> {
    let mut affected = layers.to_vec();
    affected.retain(|layer| layer.is(&UP_SAMPLING) && layer.spatial_axes() == Some(2));
    affected.retain(|layer| layer.option("interpolation").is_none());
    if affected.is_empty() {
        return None;
    }
    let cause = "TensorFlow 1.13 and 1.14 do not save how this layer interpolates; unmoor repeats \
        pixels (interpolation='nearest'), as Keras does when it loads the file";
    let advice = "If the layer was built with interpolation='bilinear', build the model in Keras, \
        load its weights, export a SavedModel and convert that.";
    let places = list_names(affected.into_iter().map(Layer::place));
    Some(Finding::new(Code::UncertainRelease, cause, advice).at(places))
}

/// TensorFlow 2.1.1 to 2.1.4 write the same files as 2.2, but do not zero these masked steps.
fn masked_steps_warning(layers: &[&Layer]) -> Option<Finding> {
    let makes_mask =
        |layer: &&Layer| layer.flag("mask_zero", false) || layer.option("mask_value").is_some();
    let mut affected = layers.to_vec();
    affected.retain(|layer| is_fused(layer) && layer.flag("zero_output_for_mask", false));
    if affected.is_empty() || !layers.iter().any(makes_mask) {
        return None;
    }
    let cause = "TensorFlow 2.1 repeats this layer's last output at a masked step, and 2.2 gives \
        zeros there; the file does not show which of them wrote it, so unmoor gives zeros";
    let advice = "If TensorFlow 2.1 wrote the file, pass --keras-version 2.2.4-tf.";
    let places = list_names(affected.into_iter().map(Layer::place));
    Some(Finding::new(Code::UncertainRelease, cause, advice).at(places))
}

fn activation_warnings(layer: &Layer, version: Version) -> impl Iterator<Item = Finding> {
    layer.options.iter().filter_map(move |(key, json)| {
        let name = function_name(json)?;
        if !key.ends_with("activation") || !may_be_custom_activation(name, version) {
            return None;
        }
        let cause = format!(
            "unmoor assumes that '{name}' is Keras's own activation, but the release that \
                wrote the file may not have had one of that name"
        );
        let advice =
            "If it is a function of your own, pass --code FILE.py with the script that defines it.";
        Some(Finding::new(Code::UncertainRelease, cause, advice).at(layer.place()))
    })
}

/// Where the results may differ because unmoor cannot be sure what the release did.
pub fn warnings(model: &Layer, architecture: &Value, stated: Option<&str>) -> Vec<Finding> {
    let version = of(architecture, stated);
    let layers = model.descendants();
    let mut warnings = Vec::new();
    if version > Version::NEWEST {
        warnings.extend(stated.map(newer_warning));
    }
    if stated == Some(Version::SHARED_NAME) && by_signs(architecture).is_none() {
        warnings.extend(sampling_warning(&layers));
    }
    if stated == Some(Version::SHARED_NAME) {
        warnings.extend(interpolation_warning(&layers));
    }
    if version == Version::TENSORFLOW_2_2 {
        warnings.extend(masked_steps_warning(&layers));
    }
    for layer in layers.into_iter().filter(|layer| layer.entry().is_some()) {
        warnings.extend(activation_warnings(layer, version));
    }
    Finding::merge(warnings)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn architecture(input: Value, initialiser: Value) -> Value {
        json!([
            {"class_name": "InputLayer", "config": input},
            {"class_name": "Dense", "config": {"kernel_initializer": {"config": initialiser}}},
        ])
    }

    #[test]
    fn the_config_tells_the_releases_that_share_a_name() {
        let release = |input, initialiser| by_signs(&architecture(input, initialiser));
        let typed = json!({"dtype": "float32"});
        let later = Some(Version::TENSORFLOW_1_15);
        assert_eq!(
            release(json!({}), typed.clone()),
            Some(Version::EARLY_KERAS_2)
        );
        assert_eq!(release(json!({"ragged": false}), typed), later);
        assert_eq!(release(json!({}), json!({})), later);
        assert_eq!(release(json!({}), Value::Null), None);
    }

    #[test]
    fn a_config_without_a_version_is_told_by_its_input() {
        let config = |key: &str| {
            let layers = json!([{"config": {key: []}}]);
            json!({"module": "keras", "config": {"layers": layers}})
        };
        assert_eq!(of(&config("batch_input_shape"), None), Version(2, 15));
        assert_eq!(of(&config("batch_shape"), None), Version(3, 15));
    }

    #[test]
    fn standalone_keras_is_early_whatever_its_number() {
        assert_eq!(of(&Value::Null, Some("2.3.1")), Version::EARLY_KERAS_2);
        assert_eq!(of(&Value::Null, Some("2.3.0-tf")), Version::TENSORFLOW_2_2);
        assert_eq!(of(&Value::Null, Some("2.13.1")), Version(2, 13));
    }
}
