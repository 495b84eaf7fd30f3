//! The ops of a backward pass. Models that serve a heat map or a saliency map hold them.

use itertools::Itertools;
use unmoor_model::ops::{Pooling, Reduction};
use unmoor_model::{Expr, Padding};

use super::convolution::Layout;
use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

/// The two constants of SELU.
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_ALPHA: f64 = 1.673_263_242_354_377_3;

pub const RULES: Table = &[
    ("ReluGrad", OfTwo(|dy, x| x.greater(0).select(dy, 0))),
    (
        "Relu6Grad",
        OfTwo(|dy, x| (x.greater(0) & x.less(6)).select(dy, 0)),
    ),
    ("LeakyReluGrad", Single(leaky_relu)),
    (
        "EluGrad",
        OfTwo(|dy, y| y.less(0).select(dy * (y + 1.0), dy)),
    ),
    ("SeluGrad", OfTwo(selu)),
    ("SoftplusGrad", OfTwo(|dy, x| dy * x.sigmoid())),
    (
        "SoftsignGrad",
        OfTwo(|dy, x| dy / ((x.abs() + 1.0) * (x.abs() + 1.0))),
    ),
    ("SigmoidGrad", OfTwo(|y, dy| dy * y * (1.0 - y))),
    ("TanhGrad", OfTwo(|y, dy| dy * (1.0 - y * y))),
    ("SqrtGrad", OfTwo(|y, dy| dy * 0.5 / y)),
    ("RsqrtGrad", OfTwo(|y, dy| dy * -0.5 * y * y * y)),
    ("ReciprocalGrad InvGrad", OfTwo(|y, dy| -dy * y * y)),
    ("BiasAddGrad", Single(bias_add)),
    ("BroadcastGradientArgs", Multiple(broadcast_axes)),
    ("ConcatOffset", Multiple(concat_offsets)),
    ("MirrorPadGrad", Single(mirror_pad)),
    ("MaxPoolGrad", Single(max_pool)),
    ("AvgPoolGrad AvgPool3DGrad", Single(average_pool)),
    (
        "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
        Multiple(batch_norm),
    ),
];

fn leaky_relu<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [dy, x] = call.first()?;
    let slope = f64::from(call.float("alpha", 0.2));
    Ok(x.greater(0).select(dy, dy * slope))
}

fn selu<'b>(dy: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    dy * y.less(0).select(y + SELU_SCALE * SELU_ALPHA, SELU_SCALE)
}

/// All axes of `x` but that of its channels.
fn axes_but_channels(call: &Call, x: Expr) -> Result<Vec<i64>> {
    let rank = x.known_rank()? as i64;
    let is_last = call.text("data_format", "NHWC").ends_with('C');
    let channels = if is_last { rank - 1 } else { 1 };
    Ok((0..rank).filter(|&axis| axis != channels).collect())
}

fn bias_add<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dy = call.input(0)?;
    Ok(dy.reduce(Reduction::Sum, &axes_but_channels(call, dy)?, false))
}

/// For each of two shapes, the axes along which its gradient is summed.
fn broadcast_axes<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let shapes = call.first::<2>()?;
    let rank = shapes[0].size(0).max(shapes[1].size(0));
    let one = call.builder().scalar(shapes[0].dtype(), 1.0);
    let [first, second] = shapes.map(|shape| shape.pad_axis(0, rank - shape.size(0), 0, Some(one)));
    // Equal shapes need no sum, not even along their axes of size 1.
    let differ = (!first.equal(second)).reduce_all(Reduction::Sum)
        | !shapes[0].size(0).equal(shapes[1].size(0));
    let axes = |shape: Expr<'b>| (shape.equal(1) & differ).true_positions().cast(one.dtype());
    Ok(Outputs::named(&[("r0", axes(first)), ("r1", axes(second))]))
}

/// Where each part of a concatenation begins.
fn concat_offsets<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let first = call.input(1)?;
    let rank = first.size(0);
    let is_joined = rank.range().equal(call.input(0)?.long() % rank);
    let mut offset = first.filled_like(0.0);
    let mut offsets = Vec::new();
    for shape in call.inputs(1..call.input_count())? {
        offsets.push(offset);
        offset = offset + is_joined.select(shape, 0);
    }
    Ok(offsets.into_iter().collect())
}

/// Folds the margins back onto what they mirrored.
fn mirror_pad<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [mut dy, paddings] = call.first()?;
    let skipped = match call.text("mode", "") {
        "REFLECT" => 1,
        "SYMMETRIC" => 0,
        other => return call.unsupported("mode", other),
    };
    for axis in 0..dy.known_rank()? as i64 {
        let [before, after] = [0, 1].map(|side| paddings.long().at(axis, 0).at(side, 0));
        let end = dy.size(axis) - after;
        let length = end - before;
        let mirrored = |margin: Expr<'b>| {
            let padded = margin
                .reverse(&[axis])
                .pad_axis(axis, skipped, length, None);
            padded.slice(axis, 0, length)
        };
        let head = mirrored(dy.slice(axis, 0, before));
        let tail = mirrored(dy.slice(axis, end, i64::MAX).reverse(&[axis]));
        dy = dy.slice(axis, before, end) + head + tail.reverse(&[axis]);
    }
    Ok(dy)
}

/// Each window hands its gradient to the first of its greatest elements.
fn max_pool<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::of(call, 2)?;
    let [x, _, dy] = call.first()?.map(|image| layout.channels_first(image));
    let window = layout.spatial(call, "ksize", &call.list("ksize").i)?;
    let sliding = layout.sliding(call)?;
    if matches!(sliding.padding, Padding::Explicit(_)) {
        return call.unsupported("padding", "EXPLICIT");
    }
    let pooled = x.pool(Pooling::MaxWithPosition, &window, &sliding)?;
    let positions = pooled[pooled.len() - 1].flatten();
    let zeros = x.flatten().filled_like(0.0);
    let dx = zeros.scatter(positions, dy.flatten(), Some(Reduction::Sum));
    Ok(layout.restore(dx.reshape(x.shape())))
}

/// Each window shares its gradient among those of its elements that lie in the image.
fn average_pool<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let axes = if call.op().contains("3D") { 3 } else { 2 };
    let layout = Layout::of(call, axes)?;
    let first_spatial = if call.text("data_format", "NHWC").ends_with('C') {
        1
    } else {
        2
    };
    let shape = call.input(0)?.long();
    let sizes = (0..axes as i64).map(|axis| shape.at(first_spatial + axis, 0));
    let sizes = sizes.collect_vec();
    let window = layout.spatial(call, "ksize", &call.list("ksize").i)?;
    let sliding = layout.sliding(call)?;

    let dy = layout.channels_first(call.input(1)?);
    let ones = |sizes: Expr<'b>| b.filled(dy.dtype(), 1.0, b.sizes(&[b.ints(&[1, 1]), sizes]));
    let kernel = ones(b.ints(&window));
    let shares = dy / ones(b.sizes(&sizes)).conv(kernel, 1, &sliding)?;
    let planes = shares.reshape_as(&[dy.size(0) * dy.size(1), b.int(1), dy.sizes(2, i64::MAX)]);
    let dx = planes.conv_transpose(kernel, 1, &sliding, &sizes)?;
    Ok(layout.restore(dx.reshape_as(&[dy.sizes(0, 2), b.sizes(&sizes)])))
}

fn batch_norm<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    if call.flag("is_training", true) {
        return call.unsupported("is_training", true);
    }
    let [dy, x, scale, mean, variance] = call.first()?;
    let axes = axes_but_channels(call, x)?;
    let per_channel = |vector: Expr<'b>| vector.unsqueeze(&axes).cast(x.dtype());
    let total = |terms: Expr<'b>| {
        terms
            .cast(scale.dtype())
            .reduce(Reduction::Sum, &axes, false)
    };
    let factor = (variance + f64::from(call.float("epsilon", 1e-4))).rsqrt();
    Ok(Outputs::named(&[
        ("x_backprop", dy * per_channel(scale * factor)),
        (
            "scale_backprop",
            total(dy * (x - per_channel(mean))) * factor,
        ),
        ("offset_backprop", total(dy)),
    ]))
}
