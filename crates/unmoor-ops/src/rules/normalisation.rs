//! Batch norm and local response normalisation.

use itertools::Itertools;
use unmoor_graph::Dim;
use unmoor_model::Expr;
use unmoor_model::ops::Op;

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    (
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        Multiple(batch_norm),
    ),
    (
        "BatchNormWithGlobalNormalization",
        Single(global_batch_norm),
    ),
    ("LRN", Single(local_response_norm)),
];

/// What batch norm needs both in training and at inference.
struct BatchNorm<'b> {
    /// The input, in the type of the weights.
    x: Expr<'b>,
    scale: Expr<'b>,
    offset: Expr<'b>,
    epsilon: f64,
    rank: usize,
    is_channels_last: bool,
}

impl<'b> BatchNorm<'b> {
    fn per_channel(&self, vector: Expr<'b>) -> Expr<'b> {
        let spatial_axes = self.rank.saturating_sub(2);
        vector.trailing_axes(if self.is_channels_last {
            0
        } else {
            spatial_axes
        })
    }

    fn by_statistics(&self, mean: Expr<'b>, variance: Expr<'b>) -> Expr<'b> {
        let centred = self.x - self.per_channel(mean);
        let factor = (variance + self.epsilon).rsqrt() * self.scale;
        centred * self.per_channel(factor) + self.per_channel(self.offset)
    }

    /// Keras 2 does layer norm this way, with each row for a channel. No batch is involved.
    fn is_layer_norm(&self) -> bool {
        let is_unit = |axis| self.x.dim(axis) == Some(Dim::ONE);
        !self.is_channels_last && self.rank == 4 && is_unit(0) && is_unit(3)
    }

    /// The result of training mode, with the mean and the unbiased variance of the batch.
    fn by_batch(&self) -> [Expr<'b>; 3] {
        let x = self.x;
        let rank = self.rank as i64;
        let channel_axis = if self.is_channels_last { rank - 1 } else { 1 };
        let axes = (0..rank).filter(|&axis| axis != channel_axis).collect_vec();
        let (mean, variance) = x.moments(&axes);
        let mut y = if self.is_layer_norm() {
            let rows = x.reshape_as(&[x.size(1), x.size(2)]);
            let (mean, variance) = rows.moments(&[1]);
            ((rows - mean) * (variance + self.epsilon).rsqrt()).reshape(x.shape())
        } else {
            (x - mean) * (variance + self.epsilon).rsqrt()
        };
        if !self.scale.is_all(1.0) {
            y = y * self.per_channel(self.scale);
        }
        if !self.offset.is_all(0.0) {
            y = y + self.per_channel(self.offset);
        }
        let count = (x.count() / self.scale.count()).cast(x.dtype());
        let mean = mean.flatten();
        let unbiased = variance.flatten() * (count / (count - 1.0).max(1.0));
        [y, mean, unbiased]
    }
}

fn batch_norm<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [input, scale, offset] = call.first()?;
    let format = call.text("data_format", "NHWC");
    let rank = input.rank().unwrap_or(format.len());
    let norm = BatchNorm {
        x: input.with_rank(rank).cast(scale.dtype()),
        scale,
        offset,
        epsilon: call.float("epsilon", 1e-4).into(),
        rank,
        is_channels_last: format.ends_with('C'),
    };
    let weight = f64::from(call.float("exponential_avg_factor", 1.0));
    let moving_average = |position: usize, now: Expr<'b>| {
        if weight == 1.0 {
            return now;
        }
        match call.input(position) {
            Ok(old) => old * (1.0 - weight) + now * weight,
            Err(finding) => call.builder().refuse(finding),
        }
    };
    let is_training = call.flag("is_training", true);
    let [y, mean, variance] = if is_training {
        let [y, mean, variance] = norm.by_batch();
        [y, moving_average(3, mean), moving_average(4, variance)]
    } else {
        let mean = call.input(3)?;
        let variance = call.input(4)?;
        [norm.by_statistics(mean, variance), mean, variance]
    };
    let mut outputs = vec![
        ("y", y.cast(input.dtype())),
        ("batch_mean", mean),
        ("batch_variance", variance),
    ];
    if !is_training {
        // The gradient takes these as inputs, though it has no use for the last.
        outputs.push(("reserve_space_1", mean));
        outputs.push(("reserve_space_2", variance));
        outputs.push(("reserve_space_3", call.builder().scalar(mean.dtype(), 0.0)));
    }
    Ok(Outputs::named(&outputs))
}

fn global_batch_norm<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, mean, variance, offset, scale] = call.first()?;
    let epsilon = f64::from(call.float("variance_epsilon", 0.0));
    let mut factor = (variance + epsilon).rsqrt();
    if call.flag("scale_after_normalization", false) {
        factor = factor * scale;
    }
    Ok((x - mean) * factor + offset)
}

fn local_response_norm<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?.with_rank(4).move_axis(3, 1);
    let y = x.apply(Op::Lrn {
        radius: call.small("depth_radius", 5),
        bias: call.float("bias", 1.0).into(),
        alpha: call.float("alpha", 1.0).into(),
        beta: call.float("beta", 0.5).into(),
    });
    Ok(y.move_axis(1, 3))
}
