//! The functions that an option such as `activation` names.

use serde_json::Value;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Reduction, Unary};

use super::{Call, custom_code, library};
use crate::Result;
use crate::config::{Node, function_name};
use crate::version::Version;

/// The module that marks an activation as TensorFlow.js's own, whichever Keras had it first.
pub const OF_JAVASCRIPT: &str = "tfjs";

/// The first Keras that may have an activation. In older files, that name is the author's own
/// function.
fn first_release(name: &str) -> Version {
    match name {
        "swish" | "silu" | "leaky_relu" => Version::TENSORFLOW_2_2,
        "gelu" => Version(2, 4),
        "mish" => Version(2, 13),
        "hard_silu" | "hard_swish" => Version(3, 0),
        "celu" | "glu" | "hard_shrink" | "hard_tanh" | "log_sigmoid" => Version(3, 7),
        "soft_shrink" | "squareplus" | "tanh_shrink" => Version(3, 7),
        "sparse_plus" | "sparsemax" => Version(3, 8),
        "sparse_sigmoid" => Version(3, 10),
        _ => Version(0, 0),
    }
}

/// Whether a file that states this version may be from before Keras had the activation.
pub fn may_be_custom(name: &str, version: Version) -> bool {
    let surely_there = match name {
        // TensorFlow 2.3 lacks it, and calls its Keras 2.4 too.
        "gelu" => Version(2, 5),
        "silu" | "leaky_relu" => Version(2, 6),
        _ => return false,
    };
    (first_release(name)..surely_there).contains(&version)
}

/// Whether a file says that a function is not Keras's or TensorFlow's.
fn is_foreign(json: &Value, version: Version) -> bool {
    match json.get("module").map(Value::as_str) {
        None => false,
        // Keras 3 gives its own as bare names, and this as the module of any other. That includes
        // TensorFlow's softmaxes, whose names end so.
        Some(Some("builtins")) => {
            version.is_keras_3() && !json["config"].as_str().unwrap_or("").ends_with("_v2")
        }
        Some(module) => {
            let package = module.and_then(|module| module.split('.').next());
            !matches!(package, Some("keras" | "tf_keras" | "tensorflow"))
        }
    }
}

/// The name of the activation that an option holds, if that is Keras's own in this release.
pub fn built_in(json: &Value, version: Version) -> Option<&str> {
    let name = function_name(json)?.trim_end_matches("_v2");
    let is_released = version >= first_release(name) && !is_foreign(json, version);
    let is_own = is_released || json["module"] == OF_JAVASCRIPT;
    (is_own && named(name, version).is_some()).then_some(name)
}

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
    if let Some(kind) = unary(name, version) {
        return Some(Box::new(move |x| x.unary(kind)));
    }
    let formula: fn(Expr<'b>) -> Expr<'b> = match name {
        "linear" => |x| x,
        "softmax" => |x| x.softmax(-1),
        "log_softmax" => |x| log_softmax(x),
        "silu" | "swish" => |x| x * x.sigmoid(),
        "mish" => |x| x * x.unary(Unary::Softplus).tanh(),
        "log_sigmoid" => |x| -(-x).unary(Unary::Softplus),
        "tanh_shrink" => |x| x - x.tanh(),
        "hard_shrink" => |x| x.abs().greater(0.5).select(x, 0),
        "soft_shrink" => |x| x - x.clamp(-0.5, 0.5),
        "squareplus" => |x| (x + (x * x + 4.0).sqrt()) * 0.5,
        "sparse_plus" => |x| x.less(1).select((x + 1.0).relu() * (x + 1.0) * 0.25, x),
        "glu" => |x| gated_linear_unit(x),
        "sparsemax" => return Some(Box::new(move |x| sparsemax(x, version))),
        _ => return None,
    };
    Some(Box::new(formula))
}

fn log_softmax(x: Expr) -> Expr {
    x.apply(Op::Softmax {
        axis: -1,
        log: true,
    })
}

fn gated_linear_unit(x: Expr) -> Expr {
    let [value, gate] = x.split_n(-1);
    value * gate.sigmoid()
}

pub fn sparsemax(x: Expr, version: Version) -> Expr {
    let [sorted, _] = x.top(x.size(-1), true);
    let sums = sorted.cumsum(-1, false);
    let thresholds = (sums - 1.0) / (x.positions(-1) + 1).cast(x.dtype());
    let support = sorted.greater(thresholds).cast(x.dtype());
    // Before 3.16, Keras adds up the running sums where the paper has the logits.
    let terms = if version < Version(3, 16) {
        sums
    } else {
        sorted
    };
    let total = |x| Expr::reduce(x, Reduction::Sum, &[-1], true);
    (x - (total(terms * support) - 1.0) / total(support)).relu()
}

/// The name of the activation under `key`, if that is Keras's own.
pub fn built_in_option<'a>(c: &Call<'a, '_>, key: &str, default: &'a str) -> Option<&'a str> {
    match c.option(key) {
        Some(json) => built_in(json, c.version),
        None => Some(default),
    }
}

/// Applies the activation that an option holds.
pub fn apply<'b>(c: &Call<'_, 'b>, key: &str, default: &str, x: Expr<'b>) -> Result<Expr<'b>> {
    if let Some(formula) = built_in_option(c, key, default).and_then(|name| named(name, c.version))
    {
        return Ok(formula(x));
    }
    if let Some(name) = c.option(key).and_then(function_name) {
        if let Some(result) = library::activation(name, x) {
            return Ok(result);
        }
        let what = format!("the activation '{name:.60}' of '{}' is", c.layer.name);
        return Err(custom_code(what, name));
    }
    let layer = c.layer.activations.get(key).ok_or_else(|| c.invalid(key))?;
    Ok(c.delegate(layer, &Node::of(x.into()))[0].value)
}

/// Applies the layer's `activation`.
pub fn activated<'b>(c: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    apply(c, "activation", "linear", x)
}
