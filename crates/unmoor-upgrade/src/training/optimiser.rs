//! An optimiser's settings, as Keras 3 takes them.

use serde_json::{Map, Value, json};
use unmoor_keras::config::short_name;
use unmoor_keras::version::Version;

use super::names::SCHEDULES;
use crate::objects::{built_in, class_of, instance};
use crate::upgrader::Upgrader;

pub const PLACE: &str = "optimizer";

const EARLY_STEPS_DIFFER: &str =
    "If you train further, expect the first steps to differ a little from those of the old Keras.";

/// Options of Keras 2 that change no result.
const DROPPED: [&str; 5] = [
    "jit_compile",
    "is_legacy_optimizer",
    "name",
    "schedule_decay",
    "adaptive_epsilon",
];

/// The optimisers of Keras 3.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    AdamW,
    Adamax,
    Ftrl,
    Lamb,
    Lion,
    Muon,
    Nadam,
    RmsProp,
    Sgd,
}

const CLASSES: [(&str, Class); 13] = [
    ("Adadelta", Class::Adadelta),
    ("Adafactor", Class::Adafactor),
    ("Adagrad", Class::Adagrad),
    ("Adam", Class::Adam),
    ("AdamW", Class::AdamW),
    ("Adamax", Class::Adamax),
    ("Ftrl", Class::Ftrl),
    ("Lamb", Class::Lamb),
    ("Lion", Class::Lion),
    ("Muon", Class::Muon),
    ("Nadam", Class::Nadam),
    ("RMSprop", Class::RmsProp),
    ("SGD", Class::Sgd),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    /// Up to 2.10, and `optimizers.legacy` after it.
    Legacy,
    /// From 2.11.
    Reworked,
    Keras3,
}

pub struct Optimiser {
    /// As Keras 3 serialises it.
    pub config: Value,
    /// `None` for a class of the author's.
    pub class: Option<Class>,
    pub generation: Generation,
}

impl Optimiser {
    pub fn option(&self, key: &str) -> &Value {
        &self.config["config"][key]
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.option(key) == true || self.option(key).as_f64() > Some(0.0)
    }
}

fn schedule(class: &str, options: Value) -> Value {
    built_in("keras.optimizers.schedules", class, options)
}

/// Makes a legacy optimiser's options give the same steps in Keras 3.
fn modernise_legacy(upgrader: &mut Upgrader, class: Class, config: &mut Map<String, Value>) {
    let number = |key| config.get(key).and_then(Value::as_f64).unwrap_or(0.0);
    let [decay, epsilon, momentum] = ["decay", "epsilon", "momentum"].map(number);
    config.remove("decay");
    if decay > 0.0 && config["learning_rate"].is_number() {
        let options = json!({
            "initial_learning_rate": config["learning_rate"],
            "decay_steps": 1,
            "decay_rate": decay,
        });
        config["learning_rate"] = schedule("InverseTimeDecay", options);
    } else if decay > 0.0 {
        let cause = "the optimiser has both a learning rate schedule and 'decay'; Keras 3 has no \
            'decay', so it is left out";
        upgrader.warn_of_training(
            PLACE,
            cause,
            "Before you train, make the decay part of the schedule.",
        );
    }
    // These added epsilon to a square root, and Keras 3 adds it under the root.
    if epsilon > 0.0 && (class == Class::Adagrad || class == Class::RmsProp && momentum == 0.0) {
        config["epsilon"] = (epsilon * epsilon).into();
    }
    // Keras without TensorFlow's optimisers gave them no name.
    let is_standalone = !config.contains_key("name");
    if is_standalone && let Some(norm) = config.remove("clipnorm") {
        config.insert("global_clipnorm".into(), norm);
    }
    if is_standalone && class == Class::Adagrad {
        config.insert("initial_accumulator_value".into(), 0.0.into());
    }
    if class == Class::Nadam {
        let cause = "Keras 3's Nadam raises its momentum on another schedule";
        upgrader.warn_of_training(PLACE, cause, EARLY_STEPS_DIFFER);
    }
}

/// A learning rate, which is a number or a schedule.
fn learning_rate(upgrader: &mut Upgrader, rate: &Value) -> Value {
    if let Some(number) = rate.as_f64() {
        return number.into();
    }
    let class = class_of(rate).unwrap_or_default();
    let mut options = rate["config"].clone();
    if !SCHEDULES.contains(&class) {
        upgrader.need(PLACE, class);
        return instance(class, options);
    }
    if let Value::Object(options) = &mut options {
        options.retain(|_, value| !value.is_null());
    }
    schedule(class, options)
}

fn generation(json: &Value, version: Version) -> Generation {
    let is_new_by_name = json.is_string() && version >= Version(2, 11);
    if version.is_keras_3() {
        Generation::Keras3
    } else if is_new_by_name || json["config"].get("use_ema").is_some() {
        Generation::Reworked
    } else {
        Generation::Legacy
    }
}

/// The options of one of Keras's optimisers.
fn options(upgrader: &mut Upgrader, class: Class, json: &Value) -> Map<String, Value> {
    let mut config = json["config"].as_object().cloned().unwrap_or_default();
    config.retain(|_, value| !value.is_null());
    let default_rate = if class == Class::Sgd { 0.01 } else { 0.001 };
    let rate = config.remove("lr").or(config.remove("learning_rate"));
    let rate = learning_rate(upgrader, &rate.unwrap_or(json!(default_rate)));
    config.insert("learning_rate".into(), rate);
    if generation(json, upgrader.version) == Generation::Legacy {
        modernise_legacy(upgrader, class, &mut config);
    }
    if json["config"]["adaptive_epsilon"] == true {
        let cause = "Keras 3 has no adaptive_epsilon";
        upgrader.warn_of_training(PLACE, cause, EARLY_STEPS_DIFFER);
    }
    config.retain(|key, _| !DROPPED.contains(&&**key));
    config
}

fn respelt(upgrader: &mut Upgrader, json: &Value) -> Option<Optimiser> {
    let written = json.as_str().or(class_of(json))?;
    let config = &json["config"];
    if short_name(written).starts_with("LossScaleOptimizer") {
        let cause = "the loss scale is left out, and the optimiser inside it is kept";
        let advice = "Keras 3 adds loss scaling by itself when it compiles a model whose policy \
            is mixed_float16.";
        upgrader.warn_of_training(PLACE, cause, advice);
        let inner = config.get("inner_optimizer");
        return respelt(upgrader, inner.unwrap_or(&config["optimizer"]));
    }
    let plain = written
        .trim_start_matches("Custom>")
        .trim_start_matches("experimentalOptimizer>");
    let mut classes = CLASSES.into_iter();
    let Some((name, class)) = classes.find(|(name, _)| name.eq_ignore_ascii_case(plain)) else {
        upgrader.need(PLACE, written);
        return Some(Optimiser {
            config: instance(written, config.as_object().cloned().unwrap_or_default()),
            class: None,
            generation: Generation::Legacy,
        });
    };
    Some(Optimiser {
        config: built_in("keras.optimizers", name, options(upgrader, class, json)),
        class: Some(class),
        generation: generation(json, upgrader.version),
    })
}

/// The optimiser among the settings that a model was compiled with, if there is one.
pub fn optimiser(upgrader: &mut Upgrader, settings: &Value) -> Option<Optimiser> {
    let json = settings.get("optimizer_config");
    respelt(upgrader, json.unwrap_or(&settings["optimizer"]))
}
