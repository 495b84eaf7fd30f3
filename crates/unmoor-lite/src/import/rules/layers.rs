//! Convolutions, pools and dense layers. Their options list the width before the height.

use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding};
use unmoor_ops::NamedCall;

use super::Rule::*;
use super::activation::fused;
use super::{Call, Table};
use crate::Result;

pub const RULES: Table = &[
    (
        "AVERAGE_POOL_2D",
        Single(|c| fused(c, 5, pooled(c, "AvgPool", c.input(0)?)?)),
    ),
    (
        "MAX_POOL_2D",
        Single(|c| fused(c, 5, pooled(c, "MaxPool", c.input(0)?)?)),
    ),
    ("L2_POOL_2D", Single(pool_lengths)),
    ("L2_NORMALIZATION", Single(normalise)),
    ("CONV_2D", Single(convolve)),
    ("DEPTHWISE_CONV_2D", Single(convolve_depthwise)),
    ("TRANSPOSE_CONV", Single(convolve_backward)),
    ("CONV_3D", Single(|c| convolve_volume(c, "Conv3D", 2))),
    (
        "CONV_3D_TRANSPOSE",
        Single(|c| convolve_volume(c, "Conv3DBackpropInputV2", 3)),
    ),
    ("FULLY_CONNECTED", Single(dense)),
];

/// The options at these slots, between the entries for the batch and the channels.
fn per_axis(c: &Call, slots: &[usize], default: i32) -> Result<Vec<i64>> {
    let mut steps = vec![1];
    for &slot in slots {
        steps.push(c.number(slot, default)?.into());
    }
    steps.push(1);
    Ok(steps)
}

/// A call with the padding of the first option, and the strides at these slots.
fn sliding<'b>(c: &Call<'_, '_, 'b>, op: &str, strides: &[usize]) -> Result<NamedCall<'b>> {
    let padding = match c.case(0)? {
        0 => "SAME",
        1 => "VALID",
        other => {
            return Err(Finding::unsupported(format!(
                "this op has padding number {other}, which is neither SAME nor VALID"
            )));
        }
    };
    let call = c.op(op).attr("padding", padding);
    Ok(call.attr("strides", per_axis(c, strides, 0)?))
}

fn biased<'b>(c: &Call<'_, '_, 'b>, position: usize, x: Expr<'b>) -> Result<Expr<'b>> {
    Ok(c.bias(position)?.map_or(x, |bias| x + bias))
}

fn pooled<'b>(c: &Call<'_, '_, 'b>, op: &str, x: Expr<'b>) -> Result<Expr<'b>> {
    let call = sliding(c, op, &[2, 1])?.input(x);
    call.attr("ksize", per_axis(c, &[4, 3], 0)?).single()
}

fn pool_lengths<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let x = c.input(0)?;
    fused(c, 5, pooled(c, "AvgPool", x * x)?.sqrt())
}

fn normalise<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    const LEAST_LENGTH: f64 = 1e-6;
    let x = c.input(0)?;
    let length = (x * x).reduce(Reduction::Sum, &[-1], true).sqrt();
    fused(c, 0, x / length.max(LEAST_LENGTH))
}

fn convolve<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    c.ignore(&[6]);
    let [x, kernel] = c.first()?;
    let call = sliding(c, "Conv2D", &[2, 1])?
        .inputs(&[x, kernel.transpose(&[1, 2, 3, 0])])
        .attr("dilations", per_axis(c, &[5, 4], 1)?);
    fused(c, 3, biased(c, 2, call.single()?)?)
}

/// Its kernel has the shape \[1, height, width, out\], which is that of a grouped convolution.
fn convolve_depthwise<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    // LiteRT takes the multiplier from the shapes too.
    c.ignore(&[3]);
    let [x, kernel] = c.first()?;
    let call = sliding(c, "Conv2D", &[2, 1])?
        .inputs(&[with_channels(c, x)?, kernel.transpose(&[1, 2, 0, 3])])
        .attr("dilations", per_axis(c, &[6, 5], 1)?);
    fused(c, 4, biased(c, 2, call.single()?)?)
}

/// The first input with as many channels as the file declares, where they do not follow.
fn with_channels<'b>(c: &Call<'_, '_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    match c.tensor(0)?.own.shape.as_deref() {
        Some(&[.., channels @ (1..)]) if x.known_size(-1).is_none() => {
            let x = x.with_rank(4);
            Ok(x.reshape_as(&[x.sizes(0, 3), c.b.int(channels)]))
        }
        _ => Ok(x),
    }
}

fn convolve_backward<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    c.ignore(&[4]);
    let [shape, kernel, x] = c.first()?;
    let inputs = [shape, kernel.transpose(&[1, 2, 0, 3]), x];
    let call = sliding(c, "Conv2DBackpropInput", &[2, 1])?.inputs(&inputs);
    fused(c, 3, biased(c, 3, call.single()?)?)
}

/// It has so many inputs, as in TensorFlow, and then a bias.
fn convolve_volume<'b>(c: &Call<'_, '_, 'b>, op: &str, count: usize) -> Result<Expr<'b>> {
    let mut call = sliding(c, op, &[1, 3, 2])?.attr("dilations", per_axis(c, &[5, 7, 6], 1)?);
    for position in 0..count {
        call = call.input(c.input(position)?);
    }
    fused(c, 4, biased(c, count, call.single()?)?)
}

fn dense<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    if c.flag(1)? {
        return Err(Finding::unsupported(
            "this op's weights are shuffled into a processor-specific order, which unmoor does not \
             read",
        ));
    }
    c.ignore(&[3, 4]);
    let [x, mut kernel] = c.first()?;
    let is_hybrid = c.tensor(0)?.dtype()?.is_float() && c.tensor(1)?.dtype()?.is_integer();
    if is_hybrid && let Some((integers, mut own)) = kernel.quantised_weight() {
        own.grid.is_dynamic_range = true;
        kernel = own.dequantise(integers);
    }
    let keeps_axes = c.flag(2)?;
    let rows = match x.rank() {
        Some(2..) | None if keeps_axes => x,
        _ => x.reshape_as(&[c.b.int(-1), kernel.size(1)]),
    };
    let mut y = biased(c, 2, rows.matmul(kernel.transpose(&[1, 0])))?;
    if keeps_axes && x.rank() == Some(1) {
        y = y.flatten();
    }
    fused(c, 0, y)
}
