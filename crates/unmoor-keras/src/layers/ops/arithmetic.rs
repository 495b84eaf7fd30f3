//! Op layers that compute.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Op, Reduction, Unary};
use unmoor_model::{Code, Expr, Finding};

use super::{computed, function};
use crate::Result;
use crate::config::Argument;
use crate::layers::Formula::{self, Many, One};
use crate::layers::activation;
use crate::layers::normalisation::unit_length;
use crate::layers::{Call, Flow};
use crate::version::Version;

fn unary(name: &str) -> Option<for<'b> fn(Expr<'b>) -> Expr<'b>> {
    Some(match name {
        "identity" | "stop_gradient" | "copy" => |x| x,
        "abs" | "absolute" => |x| x.abs(),
        "neg" | "negative" => |x| -x,
        "sign" => |x| x.unary(Unary::Sign),
        "square" => |x| counted(x) * counted(x),
        "logical_not" => |x| !x.cast(DType::Bool),
        "floor" => |x| real(x).floor(),
        "ceil" => |x| real(x).ceil(),
        "round" | "rint" => |x| {
            if x.dtype().is_float() {
                x.unary(Unary::Round)
            } else {
                x
            }
        },
        "sqrt" => |x| real(x).sqrt(),
        "rsqrt" => |x| real(x).rsqrt(),
        "reciprocal" => |x| real(x).unary(Unary::Reciprocal),
        "exp" => |x| real(x).exp(),
        "expm1" => |x| real(x).expm1(),
        "log" => |x| real(x).log(),
        "log1p" => |x| real(x).log1p(),
        "log2" => |x| real(x).log() / std::f64::consts::LN_2,
        "log10" => |x| real(x).log() / std::f64::consts::LN_10,
        "sin" => |x| real(x).sin(),
        "cos" => |x| real(x).cos(),
        "tan" => |x| real(x).unary(Unary::Tan),
        "asin" | "arcsin" => |x| real(x).unary(Unary::Asin),
        "acos" | "arccos" => |x| real(x).unary(Unary::Acos),
        "atan" | "arctan" => |x| real(x).unary(Unary::Atan),
        "sinh" => |x| real(x).unary(Unary::Sinh),
        "cosh" => |x| real(x).unary(Unary::Cosh),
        "asinh" | "arcsinh" => |x| real(x).unary(Unary::Asinh),
        "acosh" | "arccosh" => |x| real(x).unary(Unary::Acosh),
        "atanh" | "arctanh" => |x| real(x).unary(Unary::Atanh),
        "erf" => |x| real(x).erf(),
        "erfc" => |x| real(x).unary(Unary::Erfc),
        "is_nan" | "isnan" => |x| real(x).unary(Unary::IsNan),
        "is_inf" | "isinf" => |x| real(x).unary(Unary::IsInf),
        "is_finite" | "isfinite" => {
            |x| !(real(x).unary(Unary::IsNan) | real(x).unary(Unary::IsInf))
        }
        _ => return None,
    })
}

fn real(x: Expr) -> Expr {
    if x.dtype().is_float() {
        x
    } else {
        x.cast(DType::F32)
    }
}

fn counted(x: Expr) -> Expr {
    if x.dtype() == DType::Bool {
        x.cast(DType::I32)
    } else {
        x
    }
}

/// Narrow integers in the type in which `keras.ops` adds or multiplies many of them.
fn widened(x: Expr) -> Expr {
    match x.dtype() {
        DType::Bool | DType::I8 | DType::I16 => x.cast(DType::I32),
        DType::U8 | DType::U16 => x.cast(DType::U32),
        _ => x,
    }
}

fn binary(name: &str) -> Option<for<'b> fn(Expr<'b>, Expr<'b>) -> Expr<'b>> {
    Some(match name {
        "add" => |x, y| x + y,
        "sub" | "subtract" => |x, y| x - y,
        "mul" | "multiply" => |x, y| x * y,
        "divide" | "truediv" | "true_divide" | "real_div" | "realdiv" => |x, y| real(x) / real(y),
        "divide_no_nan" | "div_no_nan" => |x, y| real(x).div_or_zero(real(y)),
        "floordiv" | "floor_div" | "floor_divide" => |x, y| x.floor_div(y),
        "mod" | "floormod" | "floor_mod" => |x, y| x % y,
        "pow" | "power" => |x, y| x.pow(y),
        "maximum" => |x, y| x.max(y),
        "minimum" => |x, y| x.min(y),
        "squared_difference" => |x, y| (x - y) * (x - y),
        "atan2" | "arctan2" => |y, x| real(y).atan2(real(x)),
        "eq" | "equal" => |x, y| x.equal(y),
        "ne" | "not_equal" => |x, y| !x.equal(y),
        "less" => |x, y| x.less(y),
        "less_equal" => |x, y| x.less_equal(y),
        "greater" => |x, y| x.greater(y),
        "greater_equal" => |x, y| x.greater_equal(y),
        "logical_and" => |x, y| x.cast(DType::Bool) & y.cast(DType::Bool),
        "logical_or" => |x, y| x.cast(DType::Bool) | y.cast(DType::Bool),
        "logical_xor" => |x, y| x.cast(DType::Bool).binary(Binary::Xor, y.cast(DType::Bool)),
        _ => return None,
    })
}

fn reduction(name: &str) -> Option<for<'b> fn(Expr<'b>, &[i64]) -> Expr<'b>> {
    Some(match name.trim_start_matches("reduce_") {
        "sum" => |x, axes| x.reduce(Reduction::Sum, axes, true),
        "mean" => |x, axes| x.reduce(Reduction::Mean, axes, true),
        "prod" => |x, axes| x.reduce(Reduction::Prod, axes, true),
        "max" | "amax" => |x, axes| x.reduce(Reduction::Max, axes, true),
        "min" | "amin" => |x, axes| x.reduce(Reduction::Min, axes, true),
        "any" => |x, axes| x.cast(DType::Bool).reduce(Reduction::Max, axes, true),
        "all" => |x, axes| x.cast(DType::Bool).reduce(Reduction::Min, axes, true),
        "var" | "variance" => |x, axes| real(x).moments(axes).1,
        "std" => |x, axes| real(x).moments(axes).1.sqrt(),
        "logsumexp" => |x, axes| {
            let greatest = x.reduce(Reduction::Max, axes, true);
            let shift = (!greatest.unary(Unary::IsInf)).select(greatest, 0);
            (x - shift).exp().reduce(Reduction::Sum, axes, true).log() + shift
        },
        _ => return None,
    })
}

pub fn rule(name: &str) -> Option<Formula> {
    Some(One(match name {
        "softmax" | "log_softmax" => |c| {
            let axis = c.fixed_int(1, "axis")?;
            if axis.is_none() && c.layer.options.contains_key("axis") {
                return Err(c.invalid("axis"));
            }
            Ok(c.subject()?.apply(Op::Softmax {
                axis: axis.unwrap_or(-1),
                log: function(c.layer) != "softmax",
            }))
        },
        "leaky_relu" => |c| {
            Ok(c.subject()?.unary(Unary::LeakyRelu(
                (c.fixed_number(1, "alpha negative_slope", 0.2)? as f32).into(),
            )))
        },
        "elu" => |c| {
            Ok(c.subject()?
                .unary(Unary::Elu((c.fixed_number(1, "alpha", 1.0)? as f32).into())))
        },
        "gelu" => |c| {
            Ok(c.subject()?.unary(if c.fixed_flag(1, "approximate")? {
                Unary::GeluTanh
            } else {
                Unary::Gelu
            }))
        },
        "silu" | "swish" => {
            |c| Ok(c.subject()? * (c.subject()? * c.fixed_number(1, "beta", 1.0)?).sigmoid())
        }
        "round" => |c| match c.fixed_int(1, "decimals")? {
            None | Some(0) => elementwise(c),
            _ => Err(c.invalid("decimals")),
        },
        _ if unary(name).is_some() || activation::named(name, Version(3, 0)).is_some() => {
            elementwise
        }
        _ if binary(name).is_some() => pairwise,
        _ if reduction(name).is_some() => reduce,
        "bias_add" => |c| {
            c.check_channels_last(2)
                .and(c.operands(0, ["value", "bias"]))
                .map(|[x, bias]| x + bias)
        },
        "add_n" => |c| {
            let terms = c.alike(
                &c.node
                    .positional
                    .iter()
                    .flat_map(Argument::items)
                    .collect_vec(),
            );
            terms
                .and_then(|terms| terms.into_iter().reduce(|x, y| x + y))
                .ok_or_else(|| c.invalid("inputs"))
        },
        "clip" | "clip_by_value" => |c| {
            c.operands(0, ["t x", "clip_value_min x_min", "clip_value_max x_max"])
                .map(|[x, low, high]| x.clamp(low, high))
        },
        "where" | "select" => |c| {
            let (condition, [x, y]) = (
                c.operand(0, "condition")?.cast(DType::Bool),
                c.operands(1, ["x x1", "y x2"])?,
            );
            // TensorFlow 1's picks whole rows by a vector.
            let is_old = c
                .option("function")
                .is_some_and(|name| name == "Select" || name == "compat.v1.where");
            let missing = x.known_rank()?.saturating_sub(condition.known_rank()?);
            Ok(condition
                .trailing_axes(if is_old { missing } else { 0 })
                .select(x, y))
        },
        "cast" | "convert_to_tensor" => return Some(Many(cast)),
        "matmul" | "mat_mul" | "batch_mat_mul" => matmul,
        "einsum" => einsum,
        "argmax" | "arg_max" | "argmin" | "arg_min" => arg_reduce,
        "cumsum" | "cumprod" => cumulative,
        "l2_normalize" => |c| {
            Ok(unit_length(
                c.subject()?,
                &axes(c, c.subject()?)?,
                c.fixed_number(2, "epsilon", 1e-12)?,
            ))
        },
        "norm" => |c| {
            let (x, order) = (c.subject()?, c.fixed(1, "ord")?);
            let axes = c
                .fixed_ints(2, "axis")?
                .unwrap_or((0..x.known_rank()? as i64).collect());
            match order {
                Some(order) if order != "euclidean" && (order != 2 || axes.len() > 1) => {
                    Err(c.invalid("ord"))
                }
                _ => Ok((x * x)
                    .reduce(
                        Reduction::Sum,
                        &axes,
                        c.fixed_flag(3, "keepdims keep_dims")?,
                    )
                    .sqrt()),
            }
        },
        "normalize" => |c| match c.fixed_int(2, "order")? {
            None | Some(2) => Ok(unit_length(
                c.subject()?,
                &axes(c, c.subject()?)?,
                c.fixed_number(3, "epsilon", 1e-7)?.powi(2),
            )),
            _ => Err(c.invalid("order")),
        },
        _ => return None,
    }))
}

fn elementwise<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (name, x) = (function(c.layer), c.subject()?);
    let activated = || activation::named(&name, Version(3, 0)).map(|activation| activation(x));
    unary(&name)
        .map(|apply| apply(x))
        .or_else(activated)
        .ok_or_else(|| c.invalid("function"))
}

fn cast<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let (x, dtype) = (c.subject()?, c.named_type(1, "dtype DstT")?);
    let value = dtype.map_or(x, |dtype| x.cast(computed(dtype)));
    if dtype.is_some_and(|dtype| computed(dtype) != dtype) {
        let cause = "this layer rounded to 16 bits; here it gives float32";
        c.b.warn(
            value,
            Finding::new(
                Code::Precision,
                cause,
                "Compare with a tolerance of about 1e-2.",
            ),
        );
    }
    // With nothing to change, the result is the same tensor, and so has its mask.
    let is_same = |flow: &Flow| dtype.is_none_or(|dtype| dtype == flow.value.dtype());
    Ok(vec![Flow {
        value,
        mask: c
            .node
            .tensors()
            .pop()
            .filter(is_same)
            .and_then(|flow| flow.mask),
    }])
}

fn pairwise<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let name = function(c.layer);
    c.ignore(&["incompatible_shape_error"]);
    let [x, y] = c.operands(
        0,
        if name == "atan2" {
            ["y", "x"]
        } else {
            ["x x1 self", "y x2 other"]
        },
    )?;
    // TensorFlow divides wide integers in float64.
    let is_wide = name.contains("div")
        && !name.contains("floor")
        && !c.is_keras_op()
        && matches!(x.dtype(), DType::I32 | DType::I64);
    let [x, y] = [x, y].map(|x| if is_wide { x.cast(DType::F64) } else { x });
    binary(&name)
        .map(|apply| apply(x, y))
        .ok_or_else(|| c.invalid("function"))
}

/// The axes in the second argument, or else all.
fn axes(c: &Call, x: Expr) -> Result<Vec<i64>> {
    Ok(c.fixed_ints(1, "axis")?
        .unwrap_or((0..x.known_rank()? as i64).collect()))
}

fn reduce<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (name, x) = (function(c.layer), c.subject()?);
    let x = match &*name {
        "mean" if c.is_keras_op() => real(x),
        "sum" | "prod" if c.is_keras_op() => widened(x),
        _ => x,
    };
    let (axes, apply) = (
        axes(c, x)?,
        reduction(&name).ok_or_else(|| c.invalid("function"))?,
    );
    let y = apply(x, &axes);
    Ok(
        if c.fixed_flag(2, "keepdims keep_dims")? || axes.is_empty() {
            y
        } else {
            y.squeeze(&axes)
        },
    )
}

fn matmul<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [a, b] = c.operands(0, ["a x1", "b x2"])?;
    let turned = |x: Expr<'b>, position, names| {
        c.fixed_flag(position, names)
            .map(|is| if is { x.move_axis(-1, -2) } else { x })
    };
    let (a, b) = (
        turned(a, 2, "transpose_a adj_x")?,
        turned(b, 3, "transpose_b adj_y")?,
    );
    Ok(if b.rank() == Some(1) {
        a.matmul(b.unsqueeze(&[1])).squeeze(&[-1])
    } else {
        a.matmul(b)
    })
}

fn einsum<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let equation = c
        .fixed(0, "subscripts equation")?
        .and_then(|json| Some(json.as_str()?.replace(' ', "")));
    let equation = equation.filter(|equation| equation.contains("->") && !equation.contains('.'));
    let operands = c
        .node
        .tensors()
        .into_iter()
        .map(Argument::Tensor)
        .collect_vec();
    let both = equation
        .zip(c.alike(&operands))
        .ok_or_else(|| c.invalid("subscripts"))?;
    Ok(c.b.emit(Op::Einsum(both.0), &both.1))
}

fn arg_reduce<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, axis) = (c.subject()?, c.fixed_int(1, "axis")?);
    let x = if axis.is_none() && c.is_keras_op() {
        x.flatten()
    } else {
        x
    };
    let y = x.apply(Op::ArgReduce {
        axis: axis.unwrap_or(0),
        greatest: function(c.layer).ends_with("max"),
    });
    let y = axis
        .filter(|_| c.flag("keepdims", false))
        .map_or(y, |axis| y.unsqueeze(&[axis]));
    Ok(y.cast(
        c.fixed_type(2, "output_type")?
            .unwrap_or(if c.is_keras_op() {
                DType::I32
            } else {
                DType::I64
            }),
    ))
}

fn cumulative<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, axis) = (c.subject()?, c.fixed_int(1, "axis")?);
    let x = c
        .fixed_type(usize::MAX, "dtype")?
        .map_or(counted(x), |dtype| x.cast(dtype));
    let (x, axis) = (
        if axis.is_none() && c.is_keras_op() {
            x.flatten()
        } else {
            x
        },
        axis.unwrap_or(0),
    );
    let (exclusive, reverse) = (c.fixed_flag(2, "exclusive")?, c.fixed_flag(3, "reverse")?);
    Ok(if function(c.layer) == "cumsum" {
        x.apply(Op::CumSum {
            axis,
            exclusive,
            reverse,
        })
    } else {
        x.cumprod(axis, exclusive, reverse)
    })
}
