//! Functions of each element, or of each pair of elements.

use std::f64::consts::FRAC_1_SQRT_2;

use unmoor_graph::DType;
use unmoor_model::Expr;

use crate::python::arguments::{Arguments, outputs};
use crate::python::constants::{map_parts, real_part};
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    ("abs(x)", Single(absolute)),
    ("negative", Op("Neg")),
    ("sign", Op("Sign")),
    ("floor", Op("Floor")),
    ("ceil", Op("Ceil")),
    ("round", Op("Round")),
    ("rint", Op("Rint")),
    ("square", Op("Square")),
    ("sqrt", Op("Sqrt")),
    ("rsqrt", Op("Rsqrt")),
    ("reciprocal", Op("Reciprocal")),
    ("reciprocal_no_nan(x)", Single(reciprocal_no_nan)),
    ("exp", Op("Exp")),
    ("expm1", Op("Expm1")),
    ("log", Op("Log")),
    ("log1p", Op("Log1p")),
    ("sin", Op("Sin")),
    ("cos", Op("Cos")),
    ("tan", Op("Tan")),
    ("asin", Op("Asin")),
    ("acos", Op("Acos")),
    ("atan", Op("Atan")),
    ("sinh", Op("Sinh")),
    ("cosh", Op("Cosh")),
    ("tanh", Op("Tanh")),
    ("asinh", Op("Asinh")),
    ("acosh", Op("Acosh")),
    ("atanh", Op("Atanh")),
    ("erf", Op("Erf")),
    ("erfc", Op("Erfc")),
    ("erfinv", Op("Erfinv")),
    ("erfcinv(x)", With(erfcinv, "Ndtri")),
    ("ndtri", Op("Ndtri")),
    ("lgamma", Op("Lgamma")),
    ("lbeta(x)", With(log_beta, "Lgamma")),
    ("digamma", Op("Digamma")),
    ("bessel_i0", Op("BesselI0")),
    ("bessel_i0e", Op("BesselI0e")),
    ("bessel_i1", Op("BesselI1")),
    ("bessel_i1e", Op("BesselI1e")),
    ("is_nan", Op("IsNan")),
    ("is_inf", Op("IsInf")),
    ("is_finite", Op("IsFinite")),
    ("add __operators__.add", Op("AddV2")),
    ("add_n", Op("AddN")),
    (
        "accumulate_n(inputs, _shape=None, _tensor_dtype=None)",
        Op("AddN"),
    ),
    ("subtract", Op("Sub")),
    ("multiply", Op("Mul")),
    ("multiply_no_nan", Op("MulNoNan")),
    ("scalar_mul(scalar|y, x)", Op("Mul")),
    ("truediv divide(x, y)", With(true_divide, "RealDiv")),
    (
        "divide_no_nan div_no_nan(x, y)",
        With(true_divide, "DivNoNan"),
    ),
    ("realdiv", Op("RealDiv")),
    ("floordiv floor_div", Op("FloorDiv")),
    ("truncatediv", Op("TruncateDiv")),
    ("v1.div(x, y)", Single(divide_as_python_2)),
    ("floormod mod", Op("FloorMod")),
    ("truncatemod", Op("TruncateMod")),
    ("pow", Op("Pow")),
    ("polyval(coeffs, x)", Single(polynomial)),
    ("squared_difference", Op("SquaredDifference")),
    ("xdivy", Op("Xdivy")),
    ("xlogy", Op("Xlogy")),
    ("xlog1py", Op("Xlog1py")),
    ("atan2", Op("Atan2")),
    ("maximum", Op("Maximum")),
    ("minimum", Op("Minimum")),
    ("clip_by_value", Op("ClipByValue")),
    ("equal", Op("Equal")),
    ("not_equal", Op("NotEqual")),
    ("__operators__.eq(self, other)", Op("Equal")),
    ("__operators__.ne(self, other)", Op("NotEqual")),
    ("less", Op("Less")),
    ("less_equal", Op("LessEqual")),
    ("greater", Op("Greater")),
    ("greater_equal", Op("GreaterEqual")),
    ("logical_not", Op("LogicalNot")),
    ("logical_and", Op("LogicalAnd")),
    ("logical_or", Op("LogicalOr")),
    ("logical_xor", Op("NotEqual")),
    ("bitwise.invert", Op("Invert")),
    ("bitwise.bitwise_and", Op("BitwiseAnd")),
    ("bitwise.bitwise_or", Op("BitwiseOr")),
    ("bitwise.bitwise_xor", Op("BitwiseXor")),
    ("bitwise.left_shift", Op("LeftShift")),
    ("bitwise.right_shift", Op("RightShift")),
    ("complex(real, imag)", Op("Complex")),
    ("real(input)", Op("Real")),
    ("imag(input)", Op("Imag")),
    ("angle(input)", Op("Angle")),
    (
        "conj(x)",
        Multiple(|f| Ok(vec![conjugate(f.first_data()?)])),
    ),
    ("cast(x, dtype|DstT)", Op("Cast")),
    ("v1.to_float(x, DstT='float32')", Op("Cast")),
    ("v1.to_double(x, DstT='float64')", Op("Cast")),
    ("v1.to_int32(x, DstT='int32')", Op("Cast")),
    ("v1.to_int64(x, DstT='int64')", Op("Cast")),
    ("saturate_cast(value, dtype)", Single(saturate_cast)),
];

fn absolute<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    match f.first_data()? {
        Data::Real(x) => f.apply("Abs", &[x]),
        complex => f.op("ComplexAbs").input(complex).single(),
    }
}

pub fn conjugate(data: Data) -> Data {
    match data {
        Data::Complex(real, imaginary) => Data::Complex(real, -imaginary),
        real => real,
    }
}

fn reciprocal_no_nan<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    f.apply("DivNoNan", &[f.b.scalar(x.dtype(), 1.0), x])
}

fn erfcinv<'b>(f: &Arguments<'b>, ndtri: &str) -> Result<Vec<Data<'b>>> {
    outputs([f.apply(ndtri, &[f.first()? * 0.5])? * -FRAC_1_SQRT_2])
}

fn log_beta<'b>(f: &Arguments<'b>, lgamma: &str) -> Result<Vec<Data<'b>>> {
    let x = f.first()?;
    outputs([f.apply(lgamma, &[x])?.sum(-1) - f.apply(lgamma, &[x.sum(-1)])?])
}

/// Integers are divided in a float type that holds them.
fn true_divide<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let [x, y] = f.data_alike(["x", "y"])?;
    let dtype = match real_part(x).dtype() {
        float if float.is_float() => float,
        narrow if narrow.width() <= 2 => DType::F32,
        _ => DType::F64,
    };
    let [x, y] = [x, y].map(|data| map_parts(data, |part| part.cast(dtype)));
    Ok(f.op(op).input(x).input(y).apply()?.data())
}

fn divide_as_python_2<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, y] = f.pair()?;
    let op = if x.dtype().is_float() {
        "RealDiv"
    } else {
        "FloorDiv"
    };
    f.apply(op, &[x, y])
}

fn polynomial<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let dtype = f.common_type(&[f.get("coeffs"), f.get("x")]);
    let x = f.tensor_as("x", dtype)?;
    let coefficients = f.list("coeffs")?.into_iter().map(|term| term.cast(dtype));
    let sum = coefficients.reduce(|sum, coefficient| coefficient + sum * x);
    sum.ok_or_else(|| f.unsupported("coeffs"))
}

pub fn saturate_cast<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    Ok(saturated(f.first()?, f.dtype_or(DType::F32)?))
}

/// Converts to a type, in which what is out of range becomes the nearest number.
pub fn saturated(x: Expr, dtype: DType) -> Expr {
    let (least, greatest) = match dtype {
        _ if x.dtype().fits_in(dtype) => return x.cast(dtype),
        DType::F32 => (f32::MIN.into(), f32::MAX.into()),
        _ => dtype.bounds(),
    };
    // A float cannot hold the greatest of a wide integer type, and would round it up.
    let greatest = match x.dtype() {
        DType::F32 if dtype.is_integer() && dtype.width() >= 4 => {
            (greatest as f32).next_down().into()
        }
        DType::F64 if dtype.is_integer() && dtype.width() == 8 => greatest.next_down(),
        _ => greatest,
    };
    x.clamp(least, greatest).cast(dtype)
}
