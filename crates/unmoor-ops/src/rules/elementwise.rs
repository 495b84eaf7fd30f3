//! Ops on each element, or on each pair of elements.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Unary};
use unmoor_model::{Expr, Operand};

use super::random::template_of_uniform;
use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("Abs", OfOne(|x| x.abs())),
    ("Neg", OfOne(|x| -x)),
    ("Sign", OfOne(|x| x.unary(Unary::Sign))),
    ("Floor", OfOne(floor)),
    ("Ceil", OfOne(|x| x.ceil())),
    ("Round Rint", OfOne(round)),
    ("Square", OfOne(|x| x * x)),
    ("Sqrt", OfOne(|x| x.sqrt())),
    ("Rsqrt", OfOne(|x| x.rsqrt())),
    ("Reciprocal Inv", OfOne(reciprocal)),
    ("Exp", OfOne(|x| x.exp())),
    ("Expm1", OfOne(|x| x.expm1())),
    ("Log", OfOne(|x| x.log())),
    ("Log1p", OfOne(|x| x.log1p())),
    ("Sin", OfOne(|x| x.sin())),
    ("Cos", OfOne(|x| x.cos())),
    ("Tan", OfOne(|x| x.unary(Unary::Tan))),
    ("Asin", OfOne(|x| x.unary(Unary::Asin))),
    ("Acos", OfOne(|x| x.unary(Unary::Acos))),
    ("Atan", OfOne(|x| x.unary(Unary::Atan))),
    ("Sinh", OfOne(|x| x.unary(Unary::Sinh))),
    ("Cosh", OfOne(|x| x.unary(Unary::Cosh))),
    ("Tanh", OfOne(|x| x.tanh())),
    ("Asinh", OfOne(|x| x.unary(Unary::Asinh))),
    ("Acosh", OfOne(|x| x.unary(Unary::Acosh))),
    ("Atanh", OfOne(|x| x.unary(Unary::Atanh))),
    ("Erf", OfOne(|x| x.erf())),
    ("Erfc", OfOne(|x| x.unary(Unary::Erfc))),
    ("IsNan", OfOne(|x| x.unary(Unary::IsNan))),
    ("IsInf", OfOne(|x| x.unary(Unary::IsInf))),
    ("IsFinite", OfOne(|x| x.abs().less(f64::INFINITY))),
    ("Cast", Multiple(cast)),
    // Activations.
    ("Sigmoid", OfOne(|x| x.sigmoid())),
    ("Relu", OfOne(|x| x.relu())),
    ("Relu6", OfOne(|x| x.relu().min(6))),
    ("LeakyRelu", Single(leaky_relu)),
    ("Elu", OfOne(|x| x.unary(Unary::Elu(1.0.into())))),
    ("Selu", OfOne(|x| x.unary(Unary::Selu))),
    ("Softplus", OfOne(|x| x.unary(Unary::Softplus))),
    ("Softsign", OfOne(|x| x.unary(Unary::Softsign))),
    // Arithmetic.
    ("Add AddV2", OfTwo(add)),
    ("AddN AccumulateNV2", Single(add_all)),
    ("BiasAdd BiasAddV1", Single(add_bias)),
    ("Sub", OfTwo(|x, y| x - y)),
    ("Mul", OfTwo(|x, y| x * y)),
    ("MulNoNan", OfTwo(|x, y| (!y.equal(0)).select(x * y, 0))),
    ("Div RealDiv", OfTwo(|x, y| x / y)),
    ("DivNoNan", OfTwo(|x, y| x.div_or_zero(y))),
    ("FloorDiv", OfTwo(|x, y| x.floor_div(y))),
    ("TruncateDiv", OfTwo(truncate_div)),
    ("FloorMod", OfTwo(|x, y| x % y)),
    (
        "Mod TruncateMod",
        OfTwo(|x, y| x.binary(Binary::TruncMod, y)),
    ),
    ("Pow", OfTwo(|x, y| x.pow(y))),
    ("SquaredDifference", OfTwo(|x, y| (x - y) * (x - y))),
    ("Xdivy", OfTwo(|x, y| (!x.equal(0)).select(x / y, 0))),
    ("Xlogy", OfTwo(|x, y| (!x.equal(0)).select(x * y.log(), 0))),
    (
        "Xlog1py",
        OfTwo(|x, y| (!x.equal(0)).select(x * y.log1p(), 0)),
    ),
    ("Atan2", OfTwo(|y, x| y.atan2(x))),
    ("Minimum", OfTwo(|x, y| x.min(y))),
    ("Maximum", OfTwo(|x, y| x.max(y))),
    ("ClipByValue", OfThree(|x, low, high| x.clamp(low, high))),
    // Comparisons.
    ("Equal", Single(equal)),
    ("NotEqual", Single(|call| Ok(!equal(call)?))),
    ("ApproximateEqual", Single(approximately_equal)),
    ("Less", OfTwo(|x, y| x.less(y))),
    ("LessEqual", OfTwo(|x, y| x.less_equal(y))),
    ("Greater", OfTwo(|x, y| x.greater(y))),
    ("GreaterEqual", OfTwo(greater_equal)),
    ("Bucketize", Single(bucketize)),
    // Logic and bits.
    ("LogicalNot", OfOne(|x| !x)),
    ("LogicalAnd", OfTwo(|x, y| x & y)),
    ("LogicalOr", OfTwo(|x, y| x | y)),
    ("Invert", OfOne(complement)),
    ("BitwiseAnd", OfTwo(|x, y| x.binary(Binary::BitAnd, y))),
    ("BitwiseOr", OfTwo(|x, y| x.binary(Binary::BitOr, y))),
    ("BitwiseXor", OfTwo(|x, y| x.binary(Binary::BitXor, y))),
    ("LeftShift", OfTwo(|x, by| shift(x, by, Binary::ShiftLeft))),
    ("RightShift", OfTwo(shift_right)),
    ("Select", OfThree(select_rows)),
    ("SelectV2", OfThree(|mask, x, y| mask.select(x, y))),
];

fn floor(x: Expr) -> Expr {
    // Dropout's mask is `floor(keep_prob + noise)` until TensorFlow 1.13.
    for (keep_prob, noise) in x.either_of(Binary::Add) {
        if keep_prob.rank() == Some(0)
            && keep_prob.is_all(1.0)
            && let Some(template) = template_of_uniform(noise)
        {
            return template.filled_like(1.0);
        }
    }
    x.floor()
}

fn round(x: Expr) -> Expr {
    if x.dtype().is_float() {
        x.unary(Unary::Round)
    } else {
        x
    }
}

fn reciprocal(x: Expr) -> Expr {
    if x.dtype().is_float() {
        x.unary(Unary::Reciprocal)
    } else {
        1.0 / x
    }
}

fn cast<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let target = call
        .data_type("DstT")
        .ok_or_else(|| Call::missing("DstT"))?;
    let x = call.input(0)?;
    let loses_digits = |to: DType| x.dtype().is_float() && to.is_float() && !x.dtype().fits_in(to);
    if call.flag("Truncate", false) && target.plain().is_some_and(loses_digits) {
        return call.unsupported("Truncate", true);
    }
    if let Some(part) = target.complex_part() {
        let real = x.cast(part);
        return Ok(Outputs::complex(real, real.filled_like(0.0)));
    }
    Ok(x.cast(call.dtype("DstT", DType::F32)?).into())
}

fn leaky_relu<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let slope = call.float("alpha", 0.2);
    Ok(call.input(0)?.unary(Unary::LeakyRelu(slope.into())))
}

fn add<'b>(x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    if x.dtype() == DType::Str {
        x.binary(Binary::Join, y)
    } else {
        x + y
    }
}

fn add_all<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    call.ignore(&["shape"]);
    let terms = call.all_inputs()?;
    Ok(terms[1..].iter().fold(terms[0], |sum, &term| sum + term))
}

fn add_bias<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, bias] = call.first()?;
    if call.text("data_format", "NHWC") == "NHWC" {
        return Ok(x + bias);
    }
    let spatial_axes = x.known_rank()?.saturating_sub(2);
    Ok(x + bias.trailing_axes(spatial_axes))
}

fn truncate_div<'b>(x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    let quotient = x / y;
    if quotient.dtype().is_float() {
        quotient.less(0).select(quotient.ceil(), quotient.floor())
    } else {
        quotient
    }
}

fn equal<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    call.ignore(&["incompatible_shape_error"]);
    let [x, y] = call.first()?;
    Ok(x.equal(y))
}

fn approximately_equal<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, y] = call.first()?;
    let tolerance = f64::from(call.float("tolerance", 1e-5));
    Ok((x - y).abs().less(tolerance))
}

fn greater_equal<'b>(x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    // Dropout's mask is `noise >= rate` from TensorFlow 1.14 on.
    if y.rank() == Some(0)
        && y.is_all(0.0)
        && let Some(template) = template_of_uniform(x)
    {
        return x.builder().truth(true).broadcast(template.shape());
    }
    x.greater_equal(y)
}

fn bucketize<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    let dtype = if x.dtype() == DType::F64 {
        DType::F64
    } else {
        DType::F32
    };
    let column = x.cast(dtype).unsqueeze(&[-1]);
    let boundaries = call.list("boundaries").f.iter().copied().map(f64::from);
    let boundaries = call.builder().floats(dtype, &boundaries.collect_vec());
    let is_past = !column.less(boundaries);
    Ok(is_past.cast(DType::I32).sum(-1))
}

/// Inverts each bit.
fn complement(x: Expr) -> Expr {
    (-1_i64).beside(x) - x
}

/// ONNX shifts only unsigned numbers. TensorFlow shifts by at most the width less one.
fn shift<'b>(x: Expr<'b>, by: Expr<'b>, kind: Binary) -> Expr<'b> {
    let width = x.dtype().width() as i64;
    let unsigned = if width == 8 { DType::U64 } else { DType::U32 };
    let bits = x.cast(unsigned);
    let places = by.clamp(0, 8 * width - 1).cast(unsigned);
    bits.binary(kind, places).cast(x.dtype())
}

/// A negative number shifts as its complement does.
fn shift_right<'b>(x: Expr<'b>, by: Expr<'b>) -> Expr<'b> {
    if x.dtype().is_unsigned() {
        return shift(x, by, Binary::ShiftRight);
    }
    let is_negative = x.less(0);
    let magnitude = is_negative.select(complement(x), x);
    let shifted = shift(magnitude, by, Binary::ShiftRight);
    is_negative.select(complement(shifted), shifted)
}

fn select_rows<'b>(condition: Expr<'b>, x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    by_leading_axes(condition, x).select(x, y)
}

/// Lines a value up with the first axes of another, where broadcasting would use the last.
pub fn by_leading_axes<'b>(value: Expr<'b>, other: Expr<'b>) -> Expr<'b> {
    match (value.rank(), other.rank()) {
        (Some(0), _) => value,
        (Some(own), Some(rank)) => value.trailing_axes(rank.saturating_sub(own)),
        _ => {
            let shape = value.shape();
            let further_sizes = other.shape().slice(0, shape.size(0), i64::MAX);
            value.reshape_as(&[shape, further_sizes.filled_like(1.0)])
        }
    }
}
