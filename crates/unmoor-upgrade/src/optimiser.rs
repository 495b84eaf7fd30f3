//! An optimiser's settings and its state. Each generation keeps the same slots in another order.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde_json::{Map, Value, json};
use unmoor_graph::{DType, Tensor};

use super::classes::SCHEDULES;
use super::custom::{built_in, instance, short};
use super::{KERAS_3, Upgrader};
use crate::is_among;
use unmoor_keras::config::{Layer, Provider};
use unmoor_keras::weights::slots;

const PLACE: &str = "optimizer";
const CLASSES: &str =
    "Adadelta Adafactor Adagrad Adam AdamW Adamax Ftrl Lamb Lion Muon Nadam RMSprop SGD";
/// Options of Keras 2 that change no result.
const DROPPED: &str = "jit_compile is_legacy_optimizer name schedule_decay adaptive_epsilon";

#[derive(Clone, Copy, PartialEq)]
enum Generation {
    /// Up to 2.10, and `optimizers.legacy` after it.
    Legacy,
    /// From 2.11.
    Reworked,
    Keras3,
}

pub struct Optimiser {
    /// As Keras 3 serialises it.
    pub config: Value,
    /// Empty for a class of the author's.
    class: String,
    generation: Generation,
}

/// A trainable weight, or all those of a layer that we do not know.
#[derive(PartialEq, Eq, Hash)]
pub struct Trained {
    path: String,
    shape: Option<Vec<usize>>,
}

/// What an optimiser trains, in the order of the layers.
pub fn trained(model: &Layer) -> Vec<Trained> {
    fn walk(layer: &Layer, path: &str, met: &mut HashSet<u64>, all: &mut Vec<Trained>) {
        if !layer.flag("trainable", true) || layer.shared_id.is_some_and(|id| !met.insert(id)) {
            return;
        }
        let path = layer.shared_id.map_or(path.to_owned(), |id| id.to_string());
        all.extend((layer.provider == Provider::User).then(|| Trained {
            path: path.clone(),
            shape: None,
        }));
        for slot in slots(layer, KERAS_3)
            .into_iter()
            .filter(|slot| slot.is_trainable)
        {
            let shape = layer
                .weights
                .as_ref()
                .ok()
                .and_then(|all| Some(all.get(&slot.name)?.shape().to_vec()));
            all.push(Trained {
                path: format!("{path}:{}", slot.name),
                shape,
            });
        }
        for (at, inner) in layer.inner.iter().enumerate() {
            let step = if layer.network.is_some() {
                inner.name.clone()
            } else {
                at.to_string()
            };
            walk(inner, &format!("{path}/{step}"), met, all);
        }
    }
    let mut all = Vec::new();
    walk(model, "", &mut HashSet::new(), &mut all);
    all
}

impl Optimiser {
    fn option(&self, key: &str) -> &Value {
        &self.config["config"][key]
    }

    fn is_on(&self, key: &str) -> bool {
        self.option(key) == true || self.option(key).as_f64().is_some_and(|number| number > 0.0)
    }

    /// Keras 3 lists slots in runs. Each run has so many slots for the first weight, then for the second, and on.
    fn runs(&self) -> Option<Vec<usize>> {
        let optional = |key| usize::from(self.is_on(key));
        let own = match &*self.class {
            "SGD" => vec![optional("momentum")],
            "RMSprop" => vec![1, optional("momentum"), optional("centered")],
            "Adam" | "AdamW" => vec![2, optional("amsgrad")],
            "Adagrad" | "Lion" => vec![1],
            "Adadelta" | "Adamax" | "Ftrl" | "Lamb" | "Nadam" => vec![2],
            _ => return None,
        };
        let common = [optional("use_ema"), optional("gradient_accumulation_steps")];
        Some(
            common
                .into_iter()
                .chain(own)
                .filter(|&width| width > 0)
                .collect(),
        )
    }

    /// The product of Nadam's momenta so far, which Keras 2 does not always save.
    fn momentum_product(&self, steps: i64) -> Tensor {
        let beta = self.option("beta_1").as_f64().unwrap_or(0.9);
        let product = (1..=steps.min(100_000) as i32)
            .map(|step| beta * (1.0 - 0.5 * 0.96f64.powi(step)))
            .product();
        Tensor::from_floats(DType::F32, &[product]).reshape(&[])
    }
}

/// The arrays of each slot, by weight, from a list in which they lie in runs of these widths.
fn by_slot<'a>(arrays: &'a [Tensor], runs: &[usize], count: usize) -> Vec<Vec<&'a Tensor>> {
    let (mut slots, mut start) = (Vec::new(), 0);
    for &width in runs {
        slots.extend((0..width).map(|slot| {
            arrays[start..]
                .iter()
                .skip(slot)
                .step_by(width)
                .take(count)
                .collect()
        }));
        start += width * count;
    }
    slots
}

impl Upgrader<'_> {
    /// Makes a legacy optimiser's options give the same steps in Keras 3.
    fn modernise_legacy(&mut self, class: &str, config: &mut Map<String, Value>) {
        // Keras without TensorFlow's optimisers gave them no name.
        let is_standalone = !config.contains_key("name");
        let number = |config: &Map<String, Value>, key| {
            config.get(key).and_then(Value::as_f64).unwrap_or(0.0)
        };
        let (decay, epsilon, momentum) = (
            number(config, "decay"),
            number(config, "epsilon"),
            number(config, "momentum"),
        );
        config.remove("decay");
        if decay > 0.0 && config.get("learning_rate").is_some_and(Value::is_number) {
            let options = json!({"initial_learning_rate": config["learning_rate"], "decay_steps": 1, "decay_rate": decay});
            config["learning_rate"] =
                built_in("keras.optimizers.schedules", "InverseTimeDecay", options);
        } else if decay > 0.0 {
            self.warn_of_training(
                PLACE,
                "'decay' on top of a schedule is left out",
                "Make it part of the schedule.",
            );
        }
        // These added epsilon to a square root, and Keras 3 adds it under the root.
        if epsilon > 0.0 && (class == "Adagrad" || class == "RMSprop" && momentum == 0.0) {
            config["epsilon"] = (epsilon * epsilon).into();
        }
        if is_standalone {
            config
                .remove("clipnorm")
                .map(|norm| config.insert("global_clipnorm".into(), norm));
            config.extend(
                (class == "Adagrad").then(|| ("initial_accumulator_value".into(), 0.0.into())),
            );
        }
        if class == "Nadam" {
            self.warn_of_training(
                PLACE,
                "Keras 3's Nadam raises its momentum on another schedule",
                "Early steps will differ a little.",
            );
        }
    }

    pub(super) fn optimiser(&mut self, json: &Value) -> Option<Optimiser> {
        let written = json
            .as_str()
            .or(json["registered_name"].as_str())
            .or(json["class_name"].as_str())?;
        if short(written).starts_with("LossScaleOptimizer") {
            let advice = "Keras 3 adds one when it compiles a model whose policy is mixed_float16.";
            self.warn_of_training(
                PLACE,
                "the loss scale is left out, and the optimiser inside it is kept",
                advice,
            );
            return self.optimiser(
                json["config"]
                    .get("inner_optimizer")
                    .unwrap_or(&json["config"]["optimizer"]),
            );
        }
        let mut config = json["config"].as_object().cloned().unwrap_or_default();
        let plain = written
            .trim_start_matches("Custom>")
            .trim_start_matches("experimentalOptimizer>");
        let Some(class) = CLASSES
            .split(' ')
            .find(|class| class.eq_ignore_ascii_case(plain))
        else {
            self.need(PLACE, written);
            return Some(Optimiser {
                config: instance(written, config),
                class: String::new(),
                generation: Generation::Legacy,
            });
        };
        let generation = match config.contains_key("use_ema")
            || json.is_string() && self.version >= unmoor_keras::version::Version(2, 11)
        {
            _ if self.version.is_keras_3() => Generation::Keras3,
            true => Generation::Reworked,
            false => Generation::Legacy,
        };
        config.retain(|_, value| !value.is_null());
        config
            .remove("lr")
            .map(|rate| config.insert("learning_rate".into(), rate));
        let rate = config
            .entry("learning_rate")
            .or_insert(json!(if class == "SGD" { 0.01 } else { 0.001 }));
        let kind = rate["registered_name"]
            .as_str()
            .or(rate["class_name"].as_str())
            .unwrap_or_default()
            .to_owned();
        if let Some(options) = rate
            .get_mut("config")
            .and_then(Value::as_object_mut)
            .filter(|_| is_among(&kind, SCHEDULES))
        {
            options.retain(|_, value| !value.is_null());
        }
        *rate = match rate.as_f64() {
            Some(number) => number.into(),
            None if is_among(&kind, SCHEDULES) => {
                built_in("keras.optimizers.schedules", &kind, rate["config"].clone())
            }
            None => {
                self.need(PLACE, &kind);
                instance(&kind, rate["config"].clone())
            }
        };
        if generation == Generation::Legacy {
            self.modernise_legacy(class, &mut config);
        }
        if config.get("adaptive_epsilon").is_some_and(|on| on == true) {
            self.warn_of_training(
                PLACE,
                "Keras 3 has no adaptive_epsilon",
                "Early steps will differ a little.",
            );
        }
        config.retain(|key, _| !is_among(key, DROPPED));
        Some(Optimiser {
            config: built_in("keras.optimizers", class, config),
            class: class.into(),
            generation,
        })
    }

    /// The variables of the new optimiser, each with the position among `before` of the weight that it serves.
    pub(super) fn carry_state(
        &mut self,
        optimiser: &Optimiser,
        state: Vec<Tensor>,
        before: &[Trained],
        model: &Layer,
    ) -> Vec<(Option<usize>, Tensor)> {
        if state.is_empty() {
            return Vec::new();
        }
        let carried = match self.has_moved_weights {
            true => Err("some weights have another layout in Keras 3"),
            false => variables(optimiser, &state, before, &trained(model)),
        };
        carried.unwrap_or_else(|reason| {
            // An optimiser that never took a step has nothing to lose.
            if state.iter().any(|array| !array.shape().is_empty()) {
                let cause = format!("the optimiser's state is left out, because {reason}");
                self.warn_of_training(
                    PLACE,
                    cause,
                    "Training goes on from the weights with a fresh optimiser.",
                );
            }
            Vec::new()
        })
    }
}

fn variables(
    optimiser: &Optimiser,
    state: &[Tensor],
    before: &[Trained],
    after: &[Trained],
) -> Result<Vec<(Option<usize>, Tensor)>, &'static str> {
    const MISFIT: &str = "it does not fit the trainable weights";
    let runs = optimiser
        .runs()
        .ok_or("unmoor does not know how this optimiser keeps it")?;
    let (width, is_nadam) = (runs.iter().sum::<usize>(), optimiser.class == "Nadam");
    let has_rate = optimiser.option("learning_rate").is_number();
    let steps = state.first().filter(|first| first.shape().is_empty());
    let (leading, trailing) = match optimiser.generation {
        Generation::Keras3 => (1 + usize::from(has_rate), usize::from(is_nadam)),
        Generation::Legacy if is_nadam => (2 - state.len() % 2, 0),
        _ => (usize::from(steps.is_some()), 0),
    };
    let mut arrays = state
        .get(leading..state.len().saturating_sub(trailing))
        .ok_or(MISFIT)?;
    let is_known = before.iter().all(|weight| weight.shape.is_some());
    // Older Adam keeps a third slot that it does not use, and so does SGD without momentum.
    let is_padded = |extra: &[Tensor]| extra.iter().all(|array| array.len() == 1);
    if optimiser.class == "Adam"
        && width == 2
        && arrays.len() % 3 == 0
        && arrays.len() > 3
        && is_padded(&arrays[arrays.len() / 3 * 2..])
        && arrays.len() != 2 * before.len()
    {
        arrays = &arrays[..arrays.len() / 3 * 2];
    } else if optimiser.class == "SGD"
        && !optimiser.is_on("momentum")
        && optimiser.generation != Generation::Keras3
    {
        arrays = &arrays[..arrays.len() / (width + 1) * width];
    }
    let count = arrays.len().checked_div(width).unwrap_or(0);
    let is_slot_major = optimiser.generation == Generation::Legacy && optimiser.class != "Ftrl";
    let slots = by_slot(
        arrays,
        &if is_slot_major {
            vec![1; width]
        } else {
            runs.clone()
        },
        count,
    );
    let fits = |slot: &Vec<&Tensor>| {
        slot.iter()
            .map(|array| Some(array.shape()))
            .eq(before.iter().map(|weight| weight.shape.as_deref()))
    };
    if count * width != arrays.len()
        || width > 0 && count == 0
        || is_known && !slots.iter().all(fits)
    {
        return Err(MISFIT);
    }
    let positions: HashMap<_, _> = before.iter().zip(0..).collect();
    let order = match before == after {
        true => (0..count).collect_vec(),
        false if is_known => after.iter().map(|weight| positions[weight]).collect(),
        false => {
            return Err("only unmoor.load_model can tell which of it belongs to your own layers");
        }
    };
    let steps = steps.map_or(0, |steps| steps.floats()[0] as i64);
    let mut variables = vec![(
        None,
        Tensor::from_ints(DType::I32, [steps.min(i32::MAX.into())]).reshape(&[]),
    )];
    let rate = optimiser.option("learning_rate").as_f64();
    variables
        .extend(rate.map(|rate| (None, Tensor::from_floats(DType::F32, &[rate]).reshape(&[]))));
    let mut slots = slots.into_iter();
    for width in runs {
        let run = slots.by_ref().take(width).collect_vec();
        variables.extend(
            order
                .iter()
                .flat_map(|&at| run.iter().map(move |slot| (Some(at), slot[at].clone()))),
        );
    }
    variables.extend(is_nadam.then(|| (None, optimiser.momentum_product(steps))));
    Ok(variables)
}
