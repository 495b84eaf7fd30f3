//! Making masks, and the masks that a layer is called with.

use serde_json::Value;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use crate::Result;
use crate::config::{Argument, json};
use crate::import::{Call, Flow};

/// Whether any, or else all, of the truths along the last axis hold.
pub fn along_features(truths: Expr, any: bool) -> Expr {
    truths.cast(DType::Bool).reduce(
        if any { Reduction::Max } else { Reduction::Min },
        &[-1],
        false,
    )
}

pub fn masking<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let x = c.x()?;
    let mask = along_features(!x.equal(c.number("mask_value", 0.0)?), true);
    Ok(vec![Flow {
        value: x * mask.unsqueeze(&[-1]).cast(x.dtype()),
        mask: Some(mask),
    }])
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

/// The mask that an argument is, which may be a constant, in its own dtype: Softmax tells 0.3 from 1.
pub fn given_uncast<'b>(c: &Call<'_, 'b>, position: usize, key: &str) -> Result<Option<Expr<'b>>> {
    c.argument(position, key)
        .map_or(Ok(None), |given| as_mask(c, given, key))
}

/// The same, as truths.
pub fn given<'b>(c: &Call<'_, 'b>, position: usize, key: &str) -> Result<Option<Expr<'b>>> {
    Ok(given_uncast(c, position, key)?.map(|mask| mask.cast(DType::Bool)))
}

/// The inputs with the masks that the layer reads. Keras 3 may be given those by position, and does not then
/// pass them on.
pub fn masked_inputs<'b>(c: &Call<'_, 'b>, position: usize) -> Result<Vec<Flow<'b>>> {
    let mut inputs = c.inputs()?;
    let masks = match c.argument(position, "mask") {
        Some(sole) if inputs.len() == 1 => vec![sole.clone()],
        masks => masks.map(Argument::items).unwrap_or_default(),
    };
    for (input, mask) in inputs.iter_mut().zip(masks) {
        input.mask = as_mask(c, &mask, "mask")?
            .map(|mask| mask.cast(DType::Bool))
            .or(input.mask);
    }
    Ok(inputs)
}

/// The mask that the layer reads for its sole input.
pub fn mask_of_input<'b>(c: &Call<'_, 'b>, position: usize) -> Result<Option<Expr<'b>>> {
    Ok(given(c, position, "mask")?.or(c.input()?.mask))
}
