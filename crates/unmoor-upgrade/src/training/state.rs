//! An optimiser's state. Each generation keeps the same slots in another order.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use unmoor_graph::{DType, Tensor};
use unmoor_keras::config::{Layer, Provider};

use super::optimiser::{Class, Generation, Optimiser, PLACE};
use crate::KERAS_3;
use crate::upgrader::Upgrader;

/// A result, or the reason why the state cannot be carried.
type Carried<T> = Result<T, &'static str>;

const MISFIT: &str = "it does not fit the trainable weights";

/// A variable of the new optimiser, with the old position of the weight that it serves.
type Variable = (Option<usize>, Tensor);

/// A trainable weight, or all those of a layer that we do not know.
#[derive(PartialEq, Eq, Hash)]
pub struct Trained {
    path: String,
    shape: Option<Vec<usize>>,
}

fn collect_trained(layer: &Layer, path: &str, met: &mut HashSet<u64>, all: &mut Vec<Trained>) {
    if !layer.is_trainable() || layer.shared_id.is_some_and(|id| !met.insert(id)) {
        return;
    }
    let path = layer.shared_id.map_or(path.to_owned(), |id| id.to_string());
    if layer.provider == Provider::User {
        let path = path.clone();
        all.push(Trained { path, shape: None });
    }
    for slot in layer.slots(KERAS_3) {
        if slot.is_trainable {
            all.push(Trained {
                path: format!("{path}:{}", slot.name),
                shape: layer.weight(&slot.name).map(|array| array.shape().to_vec()),
            });
        }
    }
    for (at, inner) in layer.inner.iter().enumerate() {
        let inner_path = match layer.network {
            Some(_) => format!("{path}/{}", inner.name),
            None => format!("{path}/{at}"),
        };
        collect_trained(inner, &inner_path, met, all);
    }
}

/// What an optimiser trains, in the order of the layers.
pub fn trained(model: &Layer) -> Vec<Trained> {
    let mut all = Vec::new();
    collect_trained(model, "", &mut HashSet::new(), &mut all);
    all
}

/// Keras 3 lists slots in runs. Each run has so many slots for the first weight, then as many for
/// the second, and so on.
fn runs(optimiser: &Optimiser) -> Option<Vec<usize>> {
    let optional = |key| usize::from(optimiser.is_on(key));
    let mut runs = vec![optional("use_ema"), optional("gradient_accumulation_steps")];
    runs.extend(match optimiser.class? {
        Class::Sgd => vec![optional("momentum")],
        Class::RmsProp => vec![1, optional("momentum"), optional("centered")],
        Class::Adam | Class::AdamW => vec![2, optional("amsgrad")],
        Class::Adagrad | Class::Lion => vec![1],
        Class::Adadelta | Class::Adamax | Class::Ftrl | Class::Lamb | Class::Nadam => vec![2],
        Class::Adafactor | Class::Muon => return None,
    });
    runs.retain(|&width| width > 0);
    Some(runs)
}

fn scalar(number: f64) -> Tensor {
    Tensor::from_floats(DType::F32, &[number]).reshape(&[])
}

/// The product of Nadam's momenta so far, which Keras 2 does not always save.
fn momentum_product(optimiser: &Optimiser, steps: i64) -> f64 {
    let beta = optimiser.option("beta_1").as_f64().unwrap_or(0.9);
    let momentum = |step| beta * (1.0 - 0.5 * 0.96f64.powi(step));
    (1..=steps.min(100_000) as i32).map(momentum).product()
}

/// The count of steps, if the state starts with one.
fn steps(state: &[Tensor]) -> Option<i64> {
    let first = state.first()?;
    first.shape().is_empty().then(|| first.floats()[0] as i64)
}

/// The state without the scalars before and after the slots.
fn without_scalars<'a>(optimiser: &Optimiser, state: &'a [Tensor]) -> Option<&'a [Tensor]> {
    let is_nadam = optimiser.class == Some(Class::Nadam);
    let has_rate = optimiser.option("learning_rate").is_number();
    let (leading, trailing) = match optimiser.generation {
        Generation::Keras3 => (1 + usize::from(has_rate), usize::from(is_nadam)),
        Generation::Legacy if is_nadam => (2 - state.len() % 2, 0),
        _ => (usize::from(steps(state).is_some()), 0),
    };
    state.get(leading..state.len().saturating_sub(trailing))
}

/// Older Adam keeps a third slot that it does not use, and so does SGD without momentum. `width`
/// is the number of slots in use, and `weights` the number of trainable weights.
fn without_unused<'a>(
    optimiser: &Optimiser,
    arrays: &'a [Tensor],
    width: usize,
    weights: usize,
) -> &'a [Tensor] {
    let (used, last_slot) = arrays.split_at(arrays.len() / (width + 1) * width);
    let has_unused = match optimiser.class {
        Some(Class::Adam) => {
            let has_three = width == 2 && arrays.len().is_multiple_of(3) && arrays.len() > 3;
            let is_padding = last_slot.iter().all(|array| array.len() == 1);
            has_three && is_padding && arrays.len() != 2 * weights
        }
        Some(Class::Sgd) => {
            !optimiser.is_on("momentum") && optimiser.generation != Generation::Keras3
        }
        _ => false,
    };
    if has_unused { used } else { arrays }
}

/// The arrays of each slot, by weight, from a list in which they lie in runs of these widths.
fn by_slot<'a>(mut arrays: &'a [Tensor], runs: &[usize], count: usize) -> Vec<Vec<&'a Tensor>> {
    let mut slots = Vec::new();
    for &width in runs {
        let (run, rest) = arrays.split_at(width * count);
        for slot in 0..width {
            slots.push(run.iter().skip(slot).step_by(width).collect());
        }
        arrays = rest;
    }
    slots
}

fn is_known(weights: &[Trained]) -> bool {
    weights.iter().all(|weight| weight.shape.is_some())
}

/// The old optimiser's arrays, by slot and then by weight.
fn old_slots<'a>(
    optimiser: &Optimiser,
    state: &'a [Tensor],
    runs: &[usize],
    weights: &[Trained],
) -> Carried<Vec<Vec<&'a Tensor>>> {
    let width = runs.iter().sum();
    let arrays = without_scalars(optimiser, state).ok_or(MISFIT)?;
    let arrays = without_unused(optimiser, arrays, width, weights.len());
    let count = arrays.len().checked_div(width).unwrap_or(0);
    if count * width != arrays.len() || width > 0 && count == 0 {
        return Err(MISFIT);
    }
    let is_slot_major =
        optimiser.generation == Generation::Legacy && optimiser.class != Some(Class::Ftrl);
    let slots = if is_slot_major {
        by_slot(arrays, &vec![1; width], count)
    } else {
        by_slot(arrays, runs, count)
    };
    let fits = |slot: &Vec<&Tensor>| {
        let shapes = slot.iter().map(|array| Some(array.shape()));
        shapes.eq(weights.iter().map(|weight| weight.shape.as_deref()))
    };
    if is_known(weights) && !slots.iter().all(fits) {
        return Err(MISFIT);
    }
    Ok(slots)
}

/// For each of the `count` weights in the new order, its position in the old.
fn old_positions(before: &[Trained], after: &[Trained], count: usize) -> Carried<Vec<usize>> {
    if before == after {
        return Ok((0..count).collect());
    }
    if !is_known(before) {
        return Err("only unmoor.load_model can tell which part of it belongs to your own layers");
    }
    let positions: HashMap<_, _> = before.iter().zip(0..).collect();
    Ok(after.iter().map(|weight| positions[weight]).collect())
}

fn variables(
    optimiser: &Optimiser,
    state: &[Tensor],
    before: &[Trained],
    after: &[Trained],
) -> Carried<Vec<Variable>> {
    let runs = runs(optimiser).ok_or("unmoor does not know how this optimiser stores its state")?;
    let slots = old_slots(optimiser, state, &runs, before)?;
    let order = old_positions(before, after, slots.first().map_or(0, Vec::len))?;
    let steps = steps(state).unwrap_or(0);
    let count = Tensor::from_ints(DType::I32, [steps.min(i32::MAX.into())]);
    let mut variables = vec![(None, count.reshape(&[]))];
    if let Some(rate) = optimiser.option("learning_rate").as_f64() {
        variables.push((None, scalar(rate)));
    }
    let mut slots = slots.into_iter();
    for width in runs {
        let run = slots.by_ref().take(width).collect_vec();
        for &at in &order {
            variables.extend(run.iter().map(|slot| (Some(at), slot[at].clone())));
        }
    }
    if optimiser.class == Some(Class::Nadam) {
        variables.push((None, scalar(momentum_product(optimiser, steps))));
    }
    Ok(variables)
}

/// The variables of the new optimiser. `before` is what the old one trained.
pub fn carry_state(
    upgrader: &mut Upgrader,
    optimiser: &Optimiser,
    state: &[Tensor],
    before: &[Trained],
    model: &Layer,
) -> Vec<Variable> {
    if state.is_empty() {
        return Vec::new();
    }
    let carried = if upgrader.has_moved_weights {
        Err("some weights have another layout in Keras 3")
    } else {
        variables(optimiser, state, before, &trained(model))
    };
    // An optimiser that never took a step has nothing to lose.
    let has_slots = state.iter().any(|array| !array.shape().is_empty());
    if has_slots && let Err(reason) = carried {
        let cause = format!("the optimiser's state is left out, because {reason}");
        let advice = "Predictions are not affected. Further training starts from the saved \
            weights with a fresh optimiser.";
        upgrader.warn_of_training(PLACE, cause, advice);
    }
    carried.unwrap_or_default()
}
