//! The masks that a layer is called with.

use serde_json::Value;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use super::{Call, Flow};
use crate::Result;
use crate::config::{Argument, json};

/// Whether any of the truths along the last axis holds.
pub fn any_feature(truths: Expr) -> Expr {
    let truths = truths.cast(DType::Bool);
    truths.reduce(Reduction::Max, &[-1], false)
}

/// Whether all of them hold.
pub fn all_features(truths: Expr) -> Expr {
    let truths = truths.cast(DType::Bool);
    truths.reduce(Reduction::Min, &[-1], false)
}

fn as_mask<'b>(
    c: &Call<'_, 'b>,
    given: &Argument<Flow<'b>>,
    key: &str,
) -> Result<Option<Expr<'b>>> {
    Ok(match given {
        Argument::Plain(json) if json::leaves(json).into_iter().all(Value::is_null) => None,
        Argument::Plain(json) => Some(c.array(json, DType::F32).ok_or_else(|| c.invalid(key))?),
        _ => given.tensors().first().map(|flow| flow.value),
    })
}

/// The mask that an argument is, which may be a constant. It keeps its own type, since Softmax
/// tells 0.3 from 1.
pub fn given_uncast<'b>(c: &Call<'_, 'b>, position: usize, key: &str) -> Result<Option<Expr<'b>>> {
    match c.argument(position, key) {
        Some(given) => as_mask(c, given, key),
        None => Ok(None),
    }
}

/// The same, as truths.
pub fn given<'b>(c: &Call<'_, 'b>, position: usize, key: &str) -> Result<Option<Expr<'b>>> {
    Ok(given_uncast(c, position, key)?.map(|mask| mask.cast(DType::Bool)))
}

/// The inputs with the masks that the layer reads. Keras 3 may be given those by position, and
/// does not then pass them on.
pub fn masked_inputs<'b>(c: &Call<'_, 'b>, position: usize) -> Result<Vec<Flow<'b>>> {
    let mut inputs = c.inputs()?;
    let masks = match c.argument(position, "mask") {
        Some(sole) if inputs.len() == 1 => vec![sole.clone()],
        masks => masks.map(Argument::items).unwrap_or_default(),
    };
    for (input, given) in inputs.iter_mut().zip(masks) {
        if let Some(mask) = as_mask(c, &given, "mask")? {
            input.mask = Some(mask.cast(DType::Bool));
        }
    }
    Ok(inputs)
}

/// The mask that the layer reads for its sole input.
pub fn mask_of_input<'b>(c: &Call<'_, 'b>, position: usize) -> Result<Option<Expr<'b>>> {
    Ok(given(c, position, "mask")?.or(c.input()?.mask))
}
