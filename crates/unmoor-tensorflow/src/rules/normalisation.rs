//! Batch norm, local response normalisation and fake quantisation.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};
use unmoor_model::Expr;
use unmoor_model::ops::Op;

use crate::import::{Call, Outputs, Result};

rules! {
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3" => |op| batch_norm(op)?,
    "BatchNormWithGlobalNormalization" => |op| {
        let [x, mean, variance, offset, scale] = op.first()?;
        let factor = (variance + f64::from(op.float("variance_epsilon", 0.0))).rsqrt();
        (x - mean) * if op.flag("scale_after_normalization", false) { factor * scale } else { factor } + offset
    },
    "LRN" => |op| {
        let (bias, alpha, beta) = (op.float("bias", 1.0).into(), op.float("alpha", 1.0).into(), op.float("beta", 0.5).into());
        op.input(0)?.with_rank(4).move_axis(3, 1).apply(Op::Lrn { radius: op.small("depth_radius", 5), bias, alpha, beta }).move_axis(1, 3)
    },
    "FakeQuantWithMinMaxArgs" => |op| {
        let [min, max] = [("min", -6.0), ("max", 6.0)].map(|(name, default)| op.b.scalar(DType::F32, op.float(name, default).into()));
        fake_quant(op, min, max)?
    },
    "FakeQuantWithMinMaxVars" => |op| {
        let (min, max) = (op.input(1)?, op.input(2)?);
        (!(min.equal(0) & max.equal(0))).select(fake_quant(op, min, max)?, 0)
    },
    "FakeQuantWithMinMaxVarsPerChannel" => |op| fake_quant(op, op.input(1)?, op.input(2)?)?,
}

fn batch_norm<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let ([input, scale, offset], format) = (op.first()?, op.text("data_format", "NHWC"));
    let (epsilon, momentum) = (
        f64::from(op.float("epsilon", 1e-4)),
        f64::from(op.float("exponential_avg_factor", 1.0)),
    );
    let (rank, is_last) = (input.rank().unwrap_or(format.len()), format.ends_with('C'));
    let x = input.with_rank(rank).cast(scale.dtype());
    let per_channel =
        |vector: Expr<'b>| vector.trailing_axes(if is_last { 0 } else { rank.saturating_sub(2) });
    if !op.flag("is_training", true) {
        let (mean, variance) = (op.input(3)?, op.input(4)?);
        let y = (x - per_channel(mean)) * per_channel((variance + epsilon).rsqrt() * scale)
            + per_channel(offset);
        return Ok([
            ("y", y.cast(input.dtype())),
            ("batch_mean", mean),
            ("batch_variance", variance),
        ]
        .into());
    }

    // Keras 2 does layer norm this way, with each row for a channel. No batch is involved.
    let is_row_wise =
        !is_last && rank == 4 && x.dim(0) == Some(Dim::ONE) && x.dim(3) == Some(Dim::ONE);
    let axes = (0..rank as i64)
        .filter(|&axis| axis != if is_last { rank as i64 - 1 } else { 1 })
        .collect_vec();
    let (mean, variance) = x.moments(&axes);
    let normalised = if is_row_wise {
        let rows = x.reshape_as(&[x.size(1), x.size(2)]);
        let (mean, variance) = rows.moments(&[1]);
        ((rows - mean) * (variance + epsilon).rsqrt()).reshape(x.shape())
    } else {
        (x - mean) * (variance + epsilon).rsqrt()
    };
    let scaled = if scale.is_all(1.0) {
        normalised
    } else {
        normalised * per_channel(scale)
    };
    let y = if offset.is_all(0.0) {
        scaled
    } else {
        scaled + per_channel(offset)
    };
    let count = (x.count() / scale.count()).cast(x.dtype());
    let running = |at: usize, now: Expr<'b>| match op.input(at) {
        _ if momentum == 1.0 => now,
        Ok(old) => old * (1.0 - momentum) + now * momentum,
        Err(finding) => op.b.refuse(finding),
    };
    let (mean, unbiased) = (
        mean.flatten(),
        variance.flatten() * (count / (count - 1.0).max(1.0)),
    );
    Ok([
        ("y", y.cast(input.dtype())),
        ("batch_mean", running(3, mean)),
        ("batch_variance", running(4, unbiased)),
    ]
    .into())
}

/// Rounds to a grid over the range, which is first nudged so that zero lies on the grid.
fn fake_quant<'b>(op: &Call<'_, '_, 'b>, min: Expr<'b>, max: Expr<'b>) -> Result<Expr<'b>> {
    let (low, high) = (
        f64::from(op.flag("narrow_range", false)),
        2f64.powi(op.small("num_bits", 8) as i32) - 1.0,
    );
    let (step, steps_per_unit) = ((max - min) / (high - low), (high - low) / (max - min));
    let zero = ((low - min / step).clamp(low, high) + 0.5).floor();
    let (min, max) = ((low - zero) * step, (high - zero) * step);
    let shifted = op.input(0)?.clamp(min, max) - min;
    Ok((shifted * steps_per_unit - (-min * steps_per_unit + 0.5).floor() + 0.5).floor() * step)
}
