//! Activations, normalisation and losses.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{self, Unary};

use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    ("relu", Op("Relu")),
    ("relu6", Op("Relu6")),
    ("elu", Op("Elu")),
    ("selu", Op("Selu")),
    ("sigmoid", Op("Sigmoid")),
    ("softplus", Op("Softplus")),
    ("softsign", Op("Softsign")),
    ("log_sigmoid(x)", Single(log_sigmoid)),
    ("leaky_relu(features, alpha=0.2)", Single(leaky_relu)),
    ("gelu(features, approximate=False)", Single(gelu)),
    ("silu swish(features, beta=1.0)", Single(silu)),
    ("crelu(features, axis=-1)", Single(crelu)),
    (
        "softmax(logits, axis|dim=-1)",
        Single(|f| softmax(f, false)),
    ),
    (
        "log_softmax(logits, axis|dim=-1)",
        Single(|f| softmax(f, true)),
    ),
    (
        "bias_add(value, bias, data_format='NHWC')",
        Single(bias_add),
    ),
    ("v1.xw_plus_b(x, weights, biases)", Single(affine)),
    (
        "v1.relu_layer(x, weights, biases)",
        Single(|f| Ok(affine(f)?.relu())),
    ),
    (
        "dropout(x, rate, noise_shape=None, _seed=None)",
        Single(dropout),
    ),
    (
        "moments(x, axes, _shift=None, keepdims|keep_dims=False)",
        Multiple(moments),
    ),
    (
        "batch_normalization(x, mean, variance, offset, scale, variance_epsilon)",
        Single(batch_normalization),
    ),
    (
        "batch_norm_with_global_normalization(input|t, mean|m, variance|v, beta, gamma, \
         variance_epsilon, scale_after_normalization)",
        Op("BatchNormWithGlobalNormalization"),
    ),
    ("local_response_normalization lrn", Op("LRN")),
    ("l2_loss", Op("L2Loss")),
    (
        "sigmoid_cross_entropy_with_logits(labels, logits)",
        Single(sigmoid_cross_entropy),
    ),
    (
        "weighted_cross_entropy_with_logits(labels|targets, logits, pos_weight)",
        Single(weighted_cross_entropy),
    ),
    (
        "softmax_cross_entropy_with_logits softmax_cross_entropy_with_logits_v2(labels, logits, \
         axis|dim=-1)",
        Single(softmax_cross_entropy),
    ),
    (
        "sparse_softmax_cross_entropy_with_logits(labels, logits)",
        Single(sparse_softmax_cross_entropy),
    ),
    (
        "quantization.fake_quant_with_min_max_args",
        Op("FakeQuantWithMinMaxArgs"),
    ),
    (
        "quantization.fake_quant_with_min_max_vars",
        Op("FakeQuantWithMinMaxVars"),
    ),
    (
        "quantization.fake_quant_with_min_max_vars_per_channel",
        Op("FakeQuantWithMinMaxVarsPerChannel"),
    ),
];

/// A tensor as it is if it is of floats, and else in float32.
pub fn floating(x: Expr) -> Expr {
    if x.dtype().is_float() {
        x
    } else {
        x.cast(DType::F32)
    }
}

pub fn log_sigmoid<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    Ok(-f.apply("Softplus", &[-f.first()?])?)
}

pub fn leaky_relu<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let slope = f.number(f.name_at(1))? as f32;
    let call = f.op("LeakyRelu").input(floating(f.first()?));
    call.attr("alpha", slope).single()
}

pub fn gelu<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let kind = if f.flag("approximate")? {
        Unary::GeluTanh
    } else {
        Unary::Gelu
    };
    Ok(f.first()?.unary(kind))
}

fn silu<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    Ok(x * (x * f.tensor_as("beta", x.dtype())?).sigmoid())
}

fn crelu<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    Ok(f.b.concat(&[x, -x], f.int("axis")?).relu())
}

/// Along the argument `axis`. `None` means over all elements.
pub fn softmax<'b>(f: &Arguments<'b>, log: bool) -> Result<Expr<'b>> {
    let x = f.first()?;
    if f.has("axis") {
        let axis = f.int("axis")?;
        return Ok(x.apply(ops::Op::Softmax { axis, log }));
    }
    let flat = x.flatten().apply(ops::Op::Softmax { axis: 0, log });
    Ok(flat.reshape(x.shape()))
}

fn bias_add<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let is_first = f.text("data_format")?.starts_with("NC");
    let call = f.op("BiasAdd").inputs(&f.pair()?);
    call.attr("data_format", if is_first { "NCHW" } else { "NHWC" })
        .single()
}

fn affine<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, weights, biases] = f.alike(["x", "weights", "biases"])?;
    Ok(f.apply("MatMul", &[x, weights])? + biases)
}

/// Unlike the layer, this function drops elements at inference too.
fn dropout<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let rate = f.tensor_as("rate", x.dtype())?;
    let shape = f.optional("noise_shape", DType::I64)?.unwrap_or(x.shape());
    if rate.is_all(0.0) {
        return Ok(x);
    }
    let call = f.op("RandomUniform").input(shape);
    let noise = call.attr("dtype", x.dtype()).single()?;
    Ok(noise.greater_equal(rate).select(x / (1.0 - rate), 0))
}

pub fn moments<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let x = f.first()?;
    let axes = f.axes("axes", x)?;
    let (mean, variance) = x.moments(&axes);
    if f.flag("keepdims")? {
        outputs([mean, variance])
    } else {
        outputs([mean.squeeze(&axes), variance.squeeze(&axes)])
    }
}

/// `x` less its mean, over its deviation, then scaled and offset.
pub fn standardised<'b>(
    x: Expr<'b>,
    [mean, variance]: [Expr<'b>; 2],
    [scale, offset]: [Option<Expr<'b>>; 2],
) -> Expr<'b> {
    let normalised = (x - mean) * variance.rsqrt();
    let scaled = scale.map_or(normalised, |scale| normalised * scale);
    offset.map_or(scaled, |offset| scaled + offset)
}

fn batch_normalization<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, mean, variance, epsilon] = f.alike(["x", "mean", "variance", "variance_epsilon"])?;
    let scale = f.optional("scale", x.dtype())?;
    let offset = f.optional("offset", x.dtype())?;
    Ok(standardised(x, [mean, variance + epsilon], [scale, offset]))
}

fn sigmoid_cross_entropy<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [labels, logits] = f.pair()?;
    Ok(logits.relu() - logits * labels + (-logits.abs()).exp().log1p())
}

fn weighted_cross_entropy<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [labels, logits, weight] = f.alike(["labels", "logits", "pos_weight"])?;
    let of_positive = (-logits.abs()).exp().log1p() + (-logits).relu();
    Ok((1.0 - labels) * logits + (1.0 + (weight - 1.0) * labels) * of_positive)
}

/// The loss that an op on matrices gives for each row of logits, whatever their rank.
fn loss_by_rows<'b>(
    f: &Arguments<'b>,
    op: &str,
    logits: Expr<'b>,
    labels: Expr<'b>,
) -> Result<Expr<'b>> {
    let loss = f.apply(op, &[as_rows(logits), labels])?;
    Ok(loss.reshape(logits.sizes(0, -1)))
}

fn as_rows(x: Expr) -> Expr {
    x.reshape_as(&[x.builder().int(-1), x.size(-1)])
}

fn softmax_cross_entropy<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let axis = f.int("axis")?;
    let logits = f.tensor("logits")?.move_axis(axis, -1);
    let labels = f.tensor_as("labels", logits.dtype())?.move_axis(axis, -1);
    loss_by_rows(f, "SoftmaxCrossEntropyWithLogits", logits, as_rows(labels))
}

fn sparse_softmax_cross_entropy<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let labels = f.long("labels")?.flatten();
    loss_by_rows(
        f,
        "SparseSoftmaxCrossEntropyWithLogits",
        f.tensor("logits")?,
        labels,
    )
}
