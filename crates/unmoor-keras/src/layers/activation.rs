//! Activations, as options and as layers.

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Reduction, Unary};

use super::basic::size_or_any;
use super::custom_code;
use super::masks::given_uncast;
use crate::config::describe;
use crate::import::Call;
use crate::version::Version;
use crate::{Result, is_among};

/// What Keras puts in place of a masked logit.
pub const MASKED_LOGIT: f64 = -1e9;

/// In a file of Keras 2, a function of one of these names is its author's own.
const SINCE_KERAS_3: &str = "celu glu hard_shrink hard_silu hard_swish hard_tanh soft_shrink sparse_plus \
    sparse_sigmoid sparsemax squareplus tanh_shrink";

/// The activations that are one op.
pub fn unary(name: &str, version: Version) -> Option<Unary> {
    let slope = if version.is_keras_3() { 1.0 / 6.0 } else { 0.2 };
    Some(match name {
        "relu" => Unary::Relu,
        "relu6" => Unary::Clip {
            min: 0.0.into(),
            max: 6.0.into(),
        },
        "leaky_relu" => Unary::LeakyRelu(0.2.into()),
        "elu" | "celu" => Unary::Elu(1.0.into()),
        "selu" => Unary::Selu,
        "gelu" => Unary::Gelu,
        "sigmoid" => Unary::Sigmoid,
        "hard_sigmoid" => Unary::HardSigmoid {
            slope: slope.into(),
            offset: 0.5.into(),
        },
        "sparse_sigmoid" => Unary::HardSigmoid {
            slope: 0.5.into(),
            offset: 0.5.into(),
        },
        "hard_silu" | "hard_swish" => Unary::HardSwish,
        "tanh" => Unary::Tanh,
        "hard_tanh" => Unary::Clip {
            min: (-1.0).into(),
            max: 1.0.into(),
        },
        "softplus" => Unary::Softplus,
        "softsign" => Unary::Softsign,
        "exponential" => Unary::Exp,
        _ => return None,
    })
}

/// An activation with its default settings, if it is one of Keras's.
pub fn named<'b>(name: &str, version: Version) -> Option<Box<dyn Fn(Expr<'b>) -> Expr<'b> + 'b>> {
    let formula: fn(Expr<'b>) -> Expr<'b> = match name {
        _ if !version.is_keras_3() && is_among(name, SINCE_KERAS_3) => return None,
        // Often the approximation that BERT used.
        "gelu" if version < Version(2, 4) => return None,
        "linear" => |x| x,
        "softmax" | "softmax_v2" => |x| x.softmax(-1),
        "log_softmax" | "log_softmax_v2" => |x| {
            x.apply(Op::Softmax {
                axis: -1,
                log: true,
            })
        },
        "silu" | "swish" => |x| x * x.sigmoid(),
        "mish" => |x| x * x.unary(Unary::Softplus).tanh(),
        "log_sigmoid" => |x| -(-x).unary(Unary::Softplus),
        "tanh_shrink" => |x| x - x.tanh(),
        "hard_shrink" => |x| x.abs().greater(0.5).select(x, 0),
        "soft_shrink" => |x| x - x.clamp(-0.5, 0.5),
        "squareplus" => |x| (x + (x * x + 4.0).sqrt()) * 0.5,
        "sparse_plus" => |x| x.less(1).select((x + 1.0).relu() * (x + 1.0) * 0.25, x),
        "glu" => |x| {
            let [value, gate] = x.split_n(-1);
            value * gate.sigmoid()
        },
        "sparsemax" => return Some(Box::new(move |x| sparsemax(x, version))),
        _ => {
            return unary(name, version)
                .map(|kind| Box::new(move |x: Expr<'b>| x.unary(kind)) as _);
        }
    };
    Some(Box::new(formula))
}

pub fn is_built_in(name: &str, version: Version) -> bool {
    named(name, version).is_some()
}

fn sparsemax(x: Expr, version: Version) -> Expr {
    let [sorted, _] = x.top(x.size(-1), true);
    let sums = sorted.cumsum(-1, false);
    let support = sorted
        .greater((sums - 1.0) / (x.positions(-1) + 1).cast(x.dtype()))
        .cast(x.dtype());
    // Before 3.16, Keras adds up the running sums where the paper has the logits.
    let terms = if version < Version(3, 16) {
        sums
    } else {
        sorted
    };
    let total = |x| Expr::reduce(x, Reduction::Sum, &[-1], true);
    (x - (total(terms * support) - 1.0) / total(support)).relu()
}

/// The name of the function that an option holds, unless it holds a layer.
pub fn function_name<'a>(c: &Call<'a, '_>, key: &str, default: &'a str) -> Option<&'a str> {
    let name = |json: &'a Value| json.as_str().or(json["config"].as_str());
    c.option(key).map_or(Some(default), name)
}

/// Applies the activation that an option holds.
pub fn apply<'b>(c: &Call<'_, 'b>, key: &str, default: &str, x: Expr<'b>) -> Result<Expr<'b>> {
    let Some(name) = function_name(c, key, "") else {
        let layer = describe(c.option(key).unwrap_or(&Value::Null), c.version)
            .map_err(|_| c.invalid(key))?;
        return Ok(c.delegate(&layer, &crate::config::Node::of(x.into()))[0].value);
    };
    let custom = || {
        custom_code(format_args!(
            "the activation '{name:.60}' of '{}' is",
            c.layer.name
        ))
    };
    Ok(named(
        if name.is_empty() { default } else { name },
        c.version,
    )
    .ok_or_else(custom)?(x))
}

/// Applies the layer's `activation`.
pub fn activated<'b>(c: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    apply(c, "activation", "linear", x)
}

pub fn of_layer<'b>(c: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let real = |key, default| c.number(key, default).map(|number| (number as f32).into());
    let (slope, threshold, most) = match &*c.layer.class {
        "LeakyReLU" => return Ok(x.unary(Unary::LeakyRelu(real("negative_slope", 0.3)?))),
        "ELU" => return Ok(x.unary(Unary::Elu(real("alpha", 1.0)?))),
        "ThresholdedReLU" => (0.0, c.number("theta", 1.0)?, f64::INFINITY),
        _ => (
            c.number("negative_slope", 0.0)?,
            c.number("threshold", 0.0)?,
            c.number("max_value", f64::INFINITY)?,
        ),
    };
    let clip = Unary::Clip {
        min: 0.0.into(),
        max: (most as f32).into(),
    };
    let positive = match (threshold == 0.0, most.is_finite()) {
        (true, false) if slope != 0.0 => {
            return Ok(x.unary(Unary::LeakyRelu((slope as f32).into())));
        }
        (true, false) => x.relu(),
        (true, true) => x.unary(clip),
        (false, false) => x.greater(threshold).select(x, 0),
        (false, true) => x.greater(threshold).select(x, 0).unary(clip),
    };
    Ok(if slope == 0.0 {
        positive
    } else {
        positive - (threshold - x).relu() * slope
    })
}

pub fn prelu<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, shared) = (c.float()?, c.ints("shared_axes")?.unwrap_or_default());
    let is_shared = |axis: i64| {
        shared.contains(&axis)
            || shared
                .iter()
                .any(|&other| other < 0 && other + x.rank().unwrap_or(0) as i64 - 1 == axis)
    };
    let size = |axis| {
        if is_shared(axis) {
            1
        } else {
            size_or_any(x, axis)
        }
    };
    let alpha = c.weight(
        "alpha",
        &(1..x.known_rank()? as i64).map(size).collect_vec(),
    )?;
    Ok(x.relu() - alpha * (-x).relu())
}

/// The softmax along an axis as the Softmax layer has it: where the mask is false, next to nothing.
pub fn masked_softmax<'b>(
    c: &Call<'_, 'b>,
    x: Expr<'b>,
    mask: Option<Expr<'b>>,
    axes: &[i64],
) -> Expr<'b> {
    let replaces = c.flag("robust_masking", false)
        | c.flag("softmax_robust_masking", false)
        | (c.version >= Version(3, 13));
    let mask = mask.map(|mask| match mask.dtype() != DType::Bool && replaces {
        true => mask.cast(DType::F32).greater(0.5),
        false => mask,
    });
    let x = match mask {
        Some(mask) if replaces => mask.select(x, MASKED_LOGIT),
        Some(mask) => x + (mask.cast(x.dtype()) - 1) * -MASKED_LOGIT,
        None => x,
    };
    let y = match axes {
        [axis] => x.softmax(*axis),
        // Keras subtracts the log of the sum, which a row of masked logits rounds away.
        _ => {
            let greatest = x.reduce(Reduction::Max, axes, true);
            (x - ((x - greatest)
                .exp()
                .reduce(Reduction::Sum, axes, true)
                .log()
                + greatest))
                .exp()
        }
    };
    mask.filter(|_| c.version >= Version(3, 10))
        .map_or(y, |mask| match mask.dtype() {
            DType::Bool => mask.select(y, 0),
            _ => y * mask.cast(y.dtype()),
        })
}

pub fn softmax<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let mask = given_uncast(c, 1, "mask")?.or(c.input()?.mask);
    Ok(masked_softmax(c, x, mask, &c.axes("axis", x)?))
}
