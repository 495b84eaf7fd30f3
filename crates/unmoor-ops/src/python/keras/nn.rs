//! Activations, normalisation, convolution and attention.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Reduction, Unary};

use super::math::of_one;
use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::python::tensorflow::arrays::repeated;
use crate::python::tensorflow::colour::decibels;
use crate::python::tensorflow::convolution::{
    AVERAGE, Images, MAXIMUM, Ops, convolve, depthwise, is_channels_first, separable,
};
use crate::python::tensorflow::linalg::vector_norm;
use crate::python::tensorflow::nn::{gelu, leaky_relu, log_sigmoid, softmax, standardised};
use crate::{Data, Result};

/// The default of `keras.config.epsilon()`.
const EPSILON: f64 = 1e-7;

pub const FUNCTIONS: Table = &[
    ("relu(x)", With(of_one, "Relu")),
    ("relu6(x)", With(of_one, "Relu6")),
    ("leaky_relu(x, negative_slope=0.2)", Single(leaky_relu)),
    (
        "elu(x, alpha=1.0)",
        Single(|f| {
            Ok(f.first()?
                .unary(Unary::Elu((f.number("alpha")? as f32).into())))
        }),
    ),
    ("celu(x, alpha=1.0)", Single(celu)),
    ("selu(x)", With(of_one, "Selu")),
    ("gelu(x, approximate=True)", Single(gelu)),
    ("sigmoid(x)", With(of_one, "Sigmoid")),
    ("log_sigmoid(x)", Single(log_sigmoid)),
    ("hard_sigmoid(x)", Single(|f| hard_sigmoid(f, 1.0 / 6.0))),
    ("sparse_sigmoid(x)", Single(|f| hard_sigmoid(f, 0.5))),
    (
        "silu swish(x)",
        Single(|f| f.first().map(|x| x * x.sigmoid())),
    ),
    (
        "hard_silu hard_swish(x)",
        Single(|f| Ok(f.first()?.unary(Unary::HardSwish))),
    ),
    ("hard_tanh(x)", Single(|f| Ok(f.first()?.clamp(-1.0, 1.0)))),
    (
        "tanh_shrink(x)",
        Single(|f| f.first().map(|x| x - x.tanh())),
    ),
    (
        "hard_shrink(x, threshold=0.5)",
        Single(|f| {
            f.pair()
                .map(|[x, limit]| x.abs().greater(limit).select(x, 0))
        }),
    ),
    (
        "soft_shrink(x, threshold=0.5)",
        Single(|f| f.pair().map(|[x, limit]| x - x.clamp(-limit, limit))),
    ),
    ("threshold(x, threshold, default_value)", Single(threshold)),
    ("softplus(x)", With(of_one, "Softplus")),
    ("softsign(x)", With(of_one, "Softsign")),
    (
        "squareplus(x, b=4)",
        Single(|f| f.pair().map(|[x, b]| (x + (x * x + b).sqrt()) * 0.5)),
    ),
    ("sparse_plus(x)", Single(sparse_plus)),
    ("glu(x, axis=-1)", Single(gated)),
    ("softmax(x, axis=-1)", Single(|f| softmax(f, false))),
    ("log_softmax(x, axis=-1)", Single(|f| softmax(f, true))),
    ("sparsemax(x, axis=-1)", Single(sparsemax)),
    (
        "one_hot(x, num_classes, axis=-1, dtype=None)",
        Single(one_hot),
    ),
    (
        "multi_hot(inputs, num_classes|num_tokens, axis=-1, dtype=None)",
        Single(multi_hot),
    ),
    (
        "normalize(x, axis=-1, order=2, epsilon=None)",
        Single(normalize),
    ),
    (
        "batch_normalization BatchNorm(x, mean, variance, axis, offset=None, scale=None, \
         epsilon=0.001)",
        Single(batch_normalization),
    ),
    (
        "layer_normalization LayerNorm(x, gamma=None, beta=None, axis=-1, epsilon=None)",
        Single(layer_normalization),
    ),
    (
        "rms_normalization RMSNorm(x, scale=None, axis=-1, epsilon=None)",
        Single(rms_normalization),
    ),
    ("psnr(x1, x2, max_val)", Single(signal_to_noise)),
    (
        "conv(inputs, kernel, strides=1, padding='valid', data_format=None, \
         dilation_rate|dilations=1)",
        Single(convolve),
    ),
    (
        "depthwise_conv(inputs, kernel, strides=1, padding='valid', data_format=None, \
         dilation_rate|dilations=1)",
        Single(depthwise),
    ),
    (
        "separable_conv(inputs, depthwise_kernel, pointwise_kernel, strides=1, padding='valid', \
         data_format=None, dilation_rate|dilations=1)",
        Single(separable),
    ),
    (
        "max_pool(inputs, pool_size, strides=None, padding='valid', data_format=None)",
        Single(|f| pool(f, MAXIMUM)),
    ),
    (
        "average_pool(inputs, pool_size, strides=None, padding='valid', data_format=None)",
        Single(|f| pool(f, AVERAGE)),
    ),
    (
        "depth_to_space(x, block_size, data_format=None)",
        With(shuffle, "DepthToSpace"),
    ),
    (
        "space_to_depth(x, block_size, data_format=None)",
        With(shuffle, "SpaceToDepth"),
    ),
    (
        "dot_product_attention(query, key, value, bias=None, mask=None, scale=None, \
         is_causal=False, _flash_attention=None)",
        Single(attention),
    ),
];

fn celu<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, alpha] = f.pair()?;
    Ok(x.relu() + alpha * (x.min(0) / alpha).expm1())
}

fn hard_sigmoid<'b>(f: &Arguments<'b>, slope: f32) -> Result<Expr<'b>> {
    Ok(f.first()?.unary(Unary::HardSigmoid {
        slope: slope.into(),
        offset: 0.5.into(),
    }))
}

fn threshold<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, limit, otherwise] = f.alike(["x", "threshold", "default_value"])?;
    Ok(x.greater(limit).select(x, otherwise))
}

fn sparse_plus<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    Ok(x.less(1).select((x + 1.0).relu() * (x + 1.0) * 0.25, x))
}

fn gated<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [value, gate] = f.first()?.split_n(f.int("axis")?);
    Ok(value * gate.sigmoid())
}

fn sparsemax<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let axis = f.int("axis")?;
    let x = f.first()?.move_axis(axis, -1);
    let [sorted, _] = x.top(x.size(-1), true);
    let sums = sorted.cumsum(-1, false);
    let ranks = (x.positions(-1) + 1).cast(x.dtype());
    let support = sorted.greater((sums - 1.0) / ranks).cast(x.dtype());
    // Before 3.16, Keras adds up the running sums where the paper has the logits.
    let terms = if f.keras < (3, 16) { sums } else { sorted };
    let total = |x| Expr::reduce(x, Reduction::Sum, &[-1], true);
    let y = (x - (total(terms * support) - 1.0) / total(support)).relu();
    Ok(y.move_axis(-1, axis))
}

fn one_hot<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let dtype = f.dtype_or(DType::F32)?;
    let [on, off] = [1.0, 0.0].map(|number| f.b.scalar(dtype, number));
    let call = f
        .op("OneHot")
        .inputs(&[f.first()?, f.long("num_classes")?, on, off]);
    call.attr("axis", f.int("axis")?).single()
}

fn multi_hot<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let axis = i64::from(f.first()?.known_rank()? > 1);
    f.apply("Max", &[one_hot(f)?, f.b.int(axis)])
}

fn epsilon(f: &Arguments) -> Result<f64> {
    if f.has("epsilon") {
        f.number("epsilon")
    } else {
        Ok(EPSILON)
    }
}

fn normalize<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let axes = f.axes("axis", x)?;
    let least = epsilon(f)?;
    match f.number("order")? {
        2.0 => Ok(x
            * (x * x)
                .reduce(Reduction::Sum, &axes, true)
                .max(least * least)
                .rsqrt()),
        order if axes.len() == 1 => Ok(x / vector_norm(x, &axes, order).max(least)),
        _ => Err(f.unsupported("order")),
    }
}

/// An optional argument with the sizes of some axes of `x`, shaped to broadcast along them.
fn along<'b>(f: &Arguments<'b>, name: &str, x: Expr<'b>, axes: &[i64]) -> Result<Option<Expr<'b>>> {
    let Some(given) = f.optional(name, x.dtype())? else {
        return Ok(None);
    };
    let rank = x.known_rank()?;
    let is_among = |axis| axes.iter().any(|&own| x.fact().axis(own) == Some(axis));
    let is_last = axes.len() == 1 && is_among(rank.saturating_sub(1));
    if is_last || given.rank() == Some(rank) {
        return Ok(Some(given));
    }
    let size = |axis| {
        if is_among(axis) {
            x.size(axis as i64)
        } else {
            f.b.int(1)
        }
    };
    Ok(Some(given.reshape_as(&(0..rank).map(size).collect_vec())))
}

fn batch_normalization<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let axes = [f.int("axis")?];
    let optional = |name| along(f, name, x, &axes);
    let required = |name| optional(name)?.ok_or_else(|| f.unsupported(name));
    let moments = [required("mean")?, required("variance")? + epsilon(f)?];
    Ok(standardised(
        x,
        moments,
        [optional("scale")?, optional("offset")?],
    ))
}

fn layer_normalization<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let axes = f.ints("axis")?;
    let (mean, variance) = x.moments(&axes);
    let affine = [along(f, "gamma", x, &axes)?, along(f, "beta", x, &axes)?];
    Ok(standardised(x, [mean, variance + epsilon(f)?], affine))
}

fn rms_normalization<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let power = (x * x).reduce(Reduction::Mean, &f.axes("axis", x)?, true);
    let y = x * (power + epsilon(f)?).rsqrt();
    Ok(f.optional("scale", x.dtype())?.map_or(y, |scale| y * scale))
}

fn signal_to_noise<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, y, peak] = f.alike(["x1", "x2", "max_val"])?;
    Ok(decibels(
        peak,
        ((x - y) * (x - y)).reduce_all(Reduction::Mean),
    ))
}

fn pool<'b>(f: &Arguments<'b>, ops: Ops) -> Result<Expr<'b>> {
    let strides = if f.has("strides") {
        "strides"
    } else {
        "pool_size"
    };
    Images::of(f)?.pool(ops, strides)
}

fn shuffle<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    if is_channels_first(f)? {
        return Err(f.unsupported("data_format"));
    }
    let call = f.op(op).input(f.first()?);
    outputs([call.attr("block_size", f.int("block_size")?).single()?])
}

/// The operands have the axes batch, position, head and depth.
fn attention<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    const MASKED: f64 = -0.7 * 3.38953e38;
    let [query, key, value] = f.alike(["query", "key", "value"])?;
    let dtype = query.dtype();
    let [key, value] = [key, value].map(|x| repeated(x, 2, query.size(2) / x.size(2)));
    let scale = f
        .optional("scale", dtype)?
        .unwrap_or(key.size(3).cast(dtype).rsqrt());
    let by_head = |x: Expr<'b>| x.transpose(&[0, 2, 1, 3]);
    let mut logits = by_head(query).matmul(key.transpose(&[0, 2, 3, 1])) * scale;
    if let Some(bias) = f.optional("bias", dtype)? {
        logits = logits + bias;
    }
    if let Some(mask) = f.optional("mask", DType::Bool)? {
        logits = mask.select(logits, MASKED);
    }
    if f.flag("is_causal")? {
        let is_past = key
            .positions(1)
            .less_equal(query.positions(1).unsqueeze(&[1]));
        logits = is_past.select(logits, MASKED);
    }
    Ok(by_head(logits.softmax(-1).matmul(by_head(value))))
}
