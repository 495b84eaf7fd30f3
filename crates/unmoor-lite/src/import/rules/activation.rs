//! Activations, on their own and fused into other ops.

use unmoor_model::ops::Unary;
use unmoor_model::{Expr, Finding};

use super::Rule::*;
use super::{Call, Table};
use crate::Result;

pub const RULES: Table = &[
    ("RELU", OfOne(|x| x.relu())),
    ("RELU6", OfOne(|x| clipped(x, 0.0, 6.0))),
    ("RELU_0_TO_1", OfOne(|x| clipped(x, 0.0, 1.0))),
    ("RELU_N1_TO_1", OfOne(|x| clipped(x, -1.0, 1.0))),
    ("HARD_SWISH", OfOne(|x| x.unary(Unary::HardSwish))),
    ("GELU", Single(gelu)),
    (
        "SOFTMAX",
        Single(|c| Ok((c.input(0)? * c.float(0)?).softmax(-1))),
    ),
];

fn clip(min: f32, max: f32) -> Unary {
    Unary::Clip {
        min: min.into(),
        max: max.into(),
    }
}

fn clipped(x: Expr, min: f32, max: f32) -> Expr {
    if x.dtype().is_float() {
        return x.unary(clip(min, max));
    }
    x.clamp(f64::from(min), f64::from(max))
}

fn gelu<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let kind = if c.flag(0)? {
        Unary::GeluTanh
    } else {
        Unary::Gelu
    };
    Ok(c.input(0)?.unary(kind))
}

/// The activation that an option names, if any.
pub fn named(c: &Call, slot: usize) -> Result<Option<Unary>> {
    Ok(Some(match c.case(slot)? {
        0 => return Ok(None),
        1 => Unary::Relu,
        2 => clip(-1.0, 1.0),
        3 => clip(0.0, 6.0),
        4 => Unary::Tanh,
        other => {
            return Err(Finding::unsupported(format!(
                "this op has fused activation number {other}, which unmoor cannot convert"
            )));
        }
    }))
}

/// Applies the activation that is fused into an op.
pub fn fused<'b>(c: &Call<'_, '_, 'b>, slot: usize, x: Expr<'b>) -> Result<Expr<'b>> {
    let (min, max) = match named(c, slot)? {
        None => return Ok(x),
        Some(Unary::Relu) => (0.0, f32::INFINITY),
        Some(Unary::Clip { min, max }) => (min.0, max.0),
        // No converter writes this, and LiteRT's kernels disagree on it.
        Some(_) => {
            return Err(Finding::unsupported(
                "a tanh is fused into this op, which unmoor cannot convert",
            ));
        }
    };
    let activate = |x: Expr<'b>| {
        if max.is_finite() {
            clipped(x, min, max)
        } else {
            x.relu()
        }
    };
    let result = c.result()?;
    let Some(own) = result.narrow_quantisation()? else {
        return Ok(activate(x));
    };
    // Mostly the integers have just the range of the activation, so that rounding applies it.
    let integer = |bound: f32| own.quantise(c.b.scalar(x.dtype(), bound.into())).number();
    let (least, greatest) = own.zero.dtype().bounds();
    if integer(min) == Some(least) && integer(max) == Some(greatest) {
        return Ok(x);
    }
    // Rounding first changes nothing, and lets a runtime keep the op itself in integers.
    Ok(activate(result.holding(x)?))
}
