//! Functions of each element, or of each pair of elements.

use std::f64::consts::{LN_2, LN_10, PI};

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Unary;

use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::python::tensorflow::arrays::convert_to_tensor;
use crate::python::tensorflow::math::saturate_cast;
use crate::python::tensorflow::nn::floating;
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    (
        "copy stop_gradient real conj conjugate(x|variable)",
        Single(|f| f.first()),
    ),
    ("imag(x)", Single(|f| Ok(f.first()?.filled_like(0.0)))),
    ("cast(x, dtype|DstT)", Op("Cast")),
    (
        "convert_to_tensor array(x, dtype=None)",
        Multiple(convert_to_tensor),
    ),
    ("saturate_cast(x, dtype)", Single(saturate_cast)),
    ("abs absolute(x)", With(of_one, "Abs")),
    ("negative(x)", With(of_one, "Neg")),
    ("sign(x)", With(of_one, "Sign")),
    (
        "square(x)",
        Single(|f| f.apply("Square", &[counted(f.first()?)])),
    ),
    ("round(x, decimals=0)", Single(round)),
    ("trunc(x)", Single(truncate)),
    ("fabs(x)", With(of_float, "Abs")),
    ("floor(x)", With(of_float, "Floor")),
    ("ceil(x)", With(of_float, "Ceil")),
    ("sqrt(x)", With(of_float, "Sqrt")),
    ("rsqrt(x)", With(of_float, "Rsqrt")),
    ("cbrt(x)", Single(cube_root)),
    ("reciprocal(x)", With(of_float, "Reciprocal")),
    ("exp(x)", With(of_float, "Exp")),
    (
        "exp2(x)",
        Single(|f| f.apply("Pow", &[beside(f, 2.0)?, float(f)?])),
    ),
    ("expm1(x)", With(of_float, "Expm1")),
    ("log(x)", With(of_float, "Log")),
    ("log1p(x)", With(of_float, "Log1p")),
    ("log2(x)", Single(|f| Ok(float(f)?.log() / LN_2))),
    ("log10(x)", Single(|f| Ok(float(f)?.log() / LN_10))),
    ("deg2rad(x)", Single(|f| Ok(float(f)? * (PI / 180.0)))),
    ("rad2deg(x)", Single(|f| Ok(float(f)? * (180.0 / PI)))),
    ("sin(x)", With(of_float, "Sin")),
    ("cos(x)", With(of_float, "Cos")),
    ("tan(x)", With(of_float, "Tan")),
    ("sinc(x)", Single(sinc)),
    ("arcsin(x)", With(of_float, "Asin")),
    ("arccos(x)", With(of_float, "Acos")),
    ("arctan(x)", With(of_float, "Atan")),
    ("sinh(x)", With(of_float, "Sinh")),
    ("cosh(x)", With(of_float, "Cosh")),
    ("tanh(x)", With(of_float, "Tanh")),
    ("arcsinh(x)", With(of_float, "Asinh")),
    ("arccosh(x)", With(of_float, "Acosh")),
    ("arctanh(x)", With(of_float, "Atanh")),
    ("angle(x)", With(of_float, "Angle")),
    ("erf(x)", With(of_float, "Erf")),
    ("erfc(x)", With(of_float, "Erfc")),
    ("erfinv(x)", With(of_float, "Erfinv")),
    ("i0(x)", With(of_float, "BesselI0")),
    ("isnan(x)", With(of_float, "IsNan")),
    ("isinf(x)", With(of_float, "IsInf")),
    ("isfinite(x)", With(of_float, "IsFinite")),
    (
        "isposinf(x)",
        Single(|f| Ok(float(f)?.equal(f64::INFINITY))),
    ),
    (
        "isneginf(x)",
        Single(|f| Ok(float(f)?.equal(f64::NEG_INFINITY))),
    ),
    (
        "nan_to_num(x, nan=0.0, posinf=None, neginf=None)",
        Single(nan_to_num),
    ),
    (
        "logical_not(x)",
        Single(|f| Ok(!f.first()?.cast(DType::Bool))),
    ),
    ("bitwise_invert bitwise_not(x)", With(of_one, "Invert")),
    ("add(x1, x2)", With(of_two, "AddV2")),
    ("subtract(x1, x2)", With(of_two, "Sub")),
    ("multiply(x1, x2)", With(of_two, "Mul")),
    ("divide true_divide(x1, x2)", With(of_floats, "RealDiv")),
    ("divide_no_nan(x1, x2)", With(of_floats, "DivNoNan")),
    ("floor_divide(x1, x2)", With(of_two, "FloorDiv")),
    ("mod(x1, x2)", With(of_two, "FloorMod")),
    ("fmod(x1, x2)", With(of_two, "TruncateMod")),
    ("power(x1, x2)", With(of_two, "Pow")),
    ("maximum(x1, x2)", With(of_two, "Maximum")),
    ("minimum(x1, x2)", With(of_two, "Minimum")),
    ("fmax(x1, x2)", With(past_nan, "Maximum")),
    ("fmin(x1, x2)", With(past_nan, "Minimum")),
    ("arctan2(x1, x2)", With(of_floats, "Atan2")),
    ("hypot(x1, x2)", Single(hypotenuse)),
    ("heaviside(x1, x2)", Single(heaviside)),
    ("logaddexp(x1, x2)", Single(|f| log_add_exp(f, 1.0))),
    ("logaddexp2(x1, x2)", Single(|f| log_add_exp(f, LN_2))),
    (
        "clip(x, x_min, x_max)",
        Single(|f| f.apply("ClipByValue", &f.alike(["x", "x_min", "x_max"])?)),
    ),
    ("equal(x1, x2)", With(of_two, "Equal")),
    ("not_equal(x1, x2)", With(of_two, "NotEqual")),
    ("less(x1, x2)", With(of_two, "Less")),
    ("less_equal(x1, x2)", With(of_two, "LessEqual")),
    ("greater(x1, x2)", With(of_two, "Greater")),
    ("greater_equal(x1, x2)", With(of_two, "GreaterEqual")),
    (
        "isclose(x1, x2, rtol=1e-5, atol=1e-8, equal_nan=False)",
        Single(is_close),
    ),
    (
        "isin(x1, x2, _assume_unique=False, invert=False)",
        Single(is_in),
    ),
    ("logical_and(x1, x2)", With(of_truths, "LogicalAnd")),
    ("logical_or(x1, x2)", With(of_truths, "LogicalOr")),
    ("logical_xor(x1, x2)", With(of_truths, "NotEqual")),
    ("bitwise_and(x, y)", With(of_two, "BitwiseAnd")),
    ("bitwise_or(x, y)", With(of_two, "BitwiseOr")),
    ("bitwise_xor(x, y)", With(of_two, "BitwiseXor")),
    (
        "left_shift bitwise_left_shift(x, y)",
        With(of_two, "LeftShift"),
    ),
    (
        "right_shift bitwise_right_shift(x, y)",
        With(of_two, "RightShift"),
    ),
    ("where(condition, x1, x2)", Single(choose)),
    ("digitize(x, bins|boundaries)", Op("Bucketize")),
];

/// The first argument, in float32 unless it is of floats.
pub fn float<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    f.first().map(floating)
}

/// A number in the type of [`float`].
fn beside<'b>(f: &Arguments<'b>, number: f64) -> Result<Expr<'b>> {
    Ok(f.b.scalar(float(f)?.dtype(), number))
}

/// Truths as int32, and anything else as it is.
pub fn counted(x: Expr) -> Expr {
    if x.dtype() == DType::Bool {
        x.cast(DType::I32)
    } else {
        x
    }
}

pub fn of_one<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    outputs([f.apply(op, &[f.first()?])?])
}

pub fn of_float<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    outputs([f.apply(op, &[float(f)?])?])
}

pub fn of_two<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    outputs([f.apply(op, &f.pair()?)?])
}

fn of_floats<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    outputs([f.apply(op, &f.pair()?.map(floating))?])
}

fn of_truths<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    outputs([f.apply(op, &f.pair()?.map(|x| x.cast(DType::Bool)))?])
}

fn round<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let decimals = f.int("decimals")?;
    if decimals == 0 || decimals > 0 && !x.dtype().is_float() {
        return f.apply("Round", &[x]);
    }
    let factor = 10f64.powi(decimals as i32);
    let rounded = f.apply("Round", &[floating(x) * factor])?;
    Ok((rounded / factor).cast(x.dtype()))
}

fn truncate<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    if x.dtype().is_float() {
        Ok(x.less(0).select(x.ceil(), x.floor()))
    } else {
        Ok(x)
    }
}

fn cube_root<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = float(f)?;
    Ok(x.unary(Unary::Sign) * x.abs().pow(1.0 / 3.0))
}

fn sinc<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let angle = float(f)? * PI;
    Ok((!angle.equal(0)).select(angle.sin() / angle, 1))
}

fn nan_to_num<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let dtype = floating(x).dtype();
    let greatest = f.b.scalar(
        dtype,
        if dtype == DType::F64 {
            f64::MAX
        } else {
            f32::MAX.into()
        },
    );
    let for_nan = f.tensor_as("nan", dtype)?;
    let for_positive = f.optional("posinf", dtype)?.unwrap_or(greatest);
    let for_negative = f.optional("neginf", dtype)?.unwrap_or(-greatest);
    if !x.dtype().is_float() {
        return Ok(x);
    }
    let y = x.unary(Unary::IsNan).select(for_nan, x);
    let y = y.equal(f64::INFINITY).select(for_positive, y);
    Ok(y.equal(f64::NEG_INFINITY).select(for_negative, y))
}

/// Where one operand is NaN, the other.
fn past_nan<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let [x, y] = f.pair()?;
    let is_nan = |z| floating(z).unary(Unary::IsNan);
    outputs([is_nan(x).select(y, is_nan(y).select(x, f.apply(op, &[x, y])?))])
}

fn hypotenuse<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, y] = f.pair()?.map(|side| floating(side).abs());
    let ratio = x.min(y).div_or_zero(x.max(y));
    Ok(x.max(y) * (ratio * ratio + 1.0).sqrt())
}

fn heaviside<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, at_zero] = f.pair()?.map(floating);
    Ok((x.less(0) | x.greater(0)).select(x.greater(0).cast(x.dtype()), at_zero))
}

/// The logarithm of the sum of two powers, of the base that has this natural logarithm.
fn log_add_exp<'b>(f: &Arguments<'b>, log_base: f64) -> Result<Expr<'b>> {
    let [x, y] = f.pair()?.map(floating);
    let sum = x.max(y) + ((x - y).abs() * -log_base).exp().log1p() / log_base;
    // Two equal infinities have no difference.
    Ok((x - y).unary(Unary::IsNan).select(x + y, sum))
}

fn is_close<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, y] = f.pair()?;
    let relative = f.number("rtol")?;
    let absolute = f.number("atol")?;
    let equal_nan = f.flag("equal_nan")?;
    if !x.dtype().is_float() {
        return Ok(x.equal(y));
    }
    let is_close = (x - y).abs().less_equal(y.abs() * relative + absolute);
    if equal_nan {
        Ok(is_close | x.unary(Unary::IsNan) & y.unary(Unary::IsNan))
    } else {
        Ok(is_close)
    }
}

fn is_in<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, candidates] = f.pair()?;
    let matches = x.unsqueeze(&[-1]).equal(candidates.flatten());
    let is_in = f.apply("Any", &[matches, f.b.int(-1)])?;
    Ok(if f.flag("invert")? { !is_in } else { is_in })
}

fn choose<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, y] = f.alike(["x1", "x2"])?;
    f.apply("SelectV2", &[f.first()?.cast(DType::Bool), x, y])
}
