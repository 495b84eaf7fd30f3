//! Layers that were tuned with LoRA. An HDF5 file keeps the two low-rank factors beside the frozen
//! weight, where a `.keras` file has their sum.

use unmoor_graph::Tensor;

use crate::config::{Layer, json, misfit};
use crate::layers::Slot;
use crate::version::Version;

/// The weights that LoRA can adapt.
const ADAPTED: [&str; 2] = ["kernel", "embeddings"];

fn rank(layer: &Layer) -> Option<f64> {
    json::number(layer.option("lora_rank")?).filter(|&rank| rank > 0.0)
}

fn factor_names(weight: &str) -> [String; 2] {
    ["a", "b"].map(|factor| format!("lora_{weight}_{factor}"))
}

/// The weights that an HDF5 file lists for a layer.
pub fn listed_slots(layer: &Layer, version: Version) -> Vec<Slot> {
    let mut slots = layer.slots(version);
    if rank(layer).is_some()
        && let Some(adapted) = slots.iter_mut().find(|slot| ADAPTED.contains(&&*slot.name))
    {
        adapted.is_trainable = false;
        let factors = factor_names(&adapted.name).map(|name| Slot {
            name,
            path: String::new(),
            is_trainable: true,
        });
        slots.extend(factors);
    }
    slots
}

/// `base + scale * a @ b`, if the shapes fit.
fn merged(base: &Tensor, a: &Tensor, b: &Tensor, scale: f64) -> Option<Tensor> {
    let (&width, leading) = base.shape().split_last()?;
    let &[rank, _] = b.shape() else { return None };
    let fits = a.shape() == [leading, &[rank]].concat() && b.shape() == [rank, width];
    let is_float = [base, a, b].iter().all(|array| array.dtype().is_float());
    if !fits || !is_float || rank == 0 || width == 0 {
        return None;
    }
    let mut sum = base.floats();
    let b = b.floats();
    for (row, shares) in sum.chunks_mut(width).zip(a.floats().chunks(rank)) {
        unmoor_graph::Call::stop_if_cancelled();
        for (share, terms) in shares.iter().zip(b.chunks(width)) {
            for (element, term) in row.iter_mut().zip(terms) {
                *element += scale * share * term;
            }
        }
    }
    Some(Tensor::from_floats(base.dtype(), &sum).reshape(base.shape()))
}

/// Adds the product of a layer's factors to the weight that they adapt.
pub fn merge(layer: &mut Layer) {
    let Some(rank) = rank(layer) else { return };
    let alpha = layer.option("lora_alpha").and_then(json::number);
    let scale = alpha.unwrap_or(rank) / rank;
    for name in ADAPTED {
        let Ok(weights) = &mut layer.weights else {
            return;
        };
        let factors = factor_names(name).map(|factor| weights.remove(&factor));
        let (Some(base), [Some(a), Some(b)]) = (weights.get_mut(name), factors) else {
            continue;
        };
        match merged(base, &a, &b, scale) {
            Some(sum) => *base = sum,
            None => {
                layer.weights = Err(misfit(format!(
                    "this layer's LoRA factors do not fit its {name}"
                )))
            }
        }
    }
}
