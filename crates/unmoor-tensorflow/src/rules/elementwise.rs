//! Ops on each element, or on each pair of elements.

use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Unary};
use unmoor_model::{Expr, Operand};

use crate::import::{Call, Item, Result};

rules! {
    "Abs" => |op| unary(op, Unary::Abs)?,
    "Neg" => |op| unary(op, Unary::Neg)?,
    "Sign" => |op| unary(op, Unary::Sign)?,
    "Floor" => |op| unary(op, Unary::Floor)?,
    "Ceil" => |op| unary(op, Unary::Ceil)?,
    "Round Rint" => |op| if op.input(0)?.dtype().is_float() { unary(op, Unary::Round)? } else { op.input(0)? },
    "Square" => |op| op.input(0)? * op.input(0)?,
    "Sqrt" => |op| unary(op, Unary::Sqrt)?,
    "Rsqrt" => |op| unary(op, Unary::Rsqrt)?,
    "Reciprocal Inv" => |op| if op.input(0)?.dtype().is_float() { unary(op, Unary::Reciprocal)? } else { 1.0 / op.input(0)? },
    "Exp" => |op| unary(op, Unary::Exp)?,
    "Expm1" => |op| op.input(0)?.expm1(),
    "Log" => |op| unary(op, Unary::Log)?,
    "Log1p" => |op| op.input(0)?.log1p(),
    "Sin" => |op| unary(op, Unary::Sin)?,
    "Cos" => |op| unary(op, Unary::Cos)?,
    "Tan" => |op| unary(op, Unary::Tan)?,
    "Asin" => |op| unary(op, Unary::Asin)?,
    "Acos" => |op| unary(op, Unary::Acos)?,
    "Atan" => |op| unary(op, Unary::Atan)?,
    "Sinh" => |op| unary(op, Unary::Sinh)?,
    "Cosh" => |op| unary(op, Unary::Cosh)?,
    "Tanh" => |op| unary(op, Unary::Tanh)?,
    "Asinh" => |op| unary(op, Unary::Asinh)?,
    "Acosh" => |op| unary(op, Unary::Acosh)?,
    "Atanh" => |op| unary(op, Unary::Atanh)?,
    "Erf" => |op| unary(op, Unary::Erf)?,
    "Erfc" => |op| unary(op, Unary::Erfc)?,
    "IsNan" => |op| unary(op, Unary::IsNan)?,
    "IsInf" => |op| unary(op, Unary::IsInf)?,
    "IsFinite" => |op| op.input(0)?.abs().less(f64::INFINITY),
    "LogicalNot" => |op| unary(op, Unary::Not)?,
    "Invert" => |op| op.input(0).map(|x| (-1i64).beside(x) - x)?,

    "Sigmoid" => |op| unary(op, Unary::Sigmoid)?,
    "Relu" => |op| unary(op, Unary::Relu)?,
    "Relu6" => |op| unary(op, Unary::Relu)?.min(6),
    "LeakyRelu" => |op| unary(op, Unary::LeakyRelu(op.float("alpha", 0.2).into()))?,
    "Elu" => |op| unary(op, Unary::Elu(1.0.into()))?,
    "Selu" => |op| unary(op, Unary::Selu)?,
    "Softplus" => |op| unary(op, Unary::Softplus)?,
    "Softsign" => |op| unary(op, Unary::Softsign)?,

    "Add AddV2" => |op| binary(op, if op.input(0)?.dtype() == DType::Str { Binary::Join } else { Binary::Add })?,
    "AddN AccumulateNV2" => |op| op.ignore(&["shape"]).inputs(1..op.items.len())?.into_iter().fold(op.input(0)?, |sum, term| sum + term),
    "BiasAdd BiasAddV1" => |op| {
        let [x, bias] = op.first()?;
        x + if op.text("data_format", "NHWC") == "NHWC" { bias } else { bias.trailing_axes(x.known_rank()?.saturating_sub(2)) }
    },
    "Sub" => |op| binary(op, Binary::Sub)?,
    "Mul" => |op| binary(op, Binary::Mul)?,
    "MulNoNan" => |op| op.first().map(|[x, y]| (!y.equal(0)).select(x * y, 0))?,
    "Div RealDiv" => |op| binary(op, Binary::Div)?,
    "DivNoNan" => |op| op.input(0)?.div_or_zero(op.input(1)?),
    "FloorDiv" => |op| op.input(0)?.floor_div(op.input(1)?),
    "TruncateDiv" => |op| binary(op, Binary::Div).map(|x| if x.dtype().is_float() { x.less(0).select(x.ceil(), x.floor()) } else { x })?,
    "FloorMod" => |op| binary(op, Binary::FloorMod)?,
    "Mod TruncateMod" => |op| binary(op, Binary::TruncMod)?,
    "Pow" => |op| binary(op, Binary::Pow)?,
    "SquaredDifference" => |op| binary(op, Binary::Sub).map(|difference| difference * difference)?,
    "Xdivy" => |op| op.first().map(|[x, y]| (!x.equal(0)).select(x / y, 0))?,
    "Xlogy" => |op| op.first().map(|[x, y]| (!x.equal(0)).select(x * y.log(), 0))?,
    "Xlog1py" => |op| op.first().map(|[x, y]| (!x.equal(0)).select(x * y.log1p(), 0))?,
    "Atan2" => |op| op.input(0)?.atan2(op.input(1)?),
    "Minimum" => |op| binary(op, Binary::Min)?,
    "Maximum" => |op| binary(op, Binary::Max)?,
    "ClipByValue" => |op| op.first().map(|[x, low, high]| x.clamp(low, high))?,

    "Equal" => |op| binary(op.ignore(&["incompatible_shape_error"]), Binary::Equal)?,
    "NotEqual" => |op| !binary(op.ignore(&["incompatible_shape_error"]), Binary::Equal)?,
    "ApproximateEqual" => |op| binary(op, Binary::Sub)?.abs().less(f64::from(op.float("tolerance", 1e-5))),
    "Less" => |op| binary(op, Binary::Less)?,
    "LessEqual" => |op| binary(op, Binary::LessEqual)?,
    "Greater" => |op| op.input(0)?.greater(op.input(1)?),
    "GreaterEqual" => |op| op.input(0)?.greater_equal(op.input(1)?),
    "LogicalAnd" => |op| binary(op, Binary::And)?,
    "LogicalOr" => |op| binary(op, Binary::Or)?,
    "BitwiseAnd" => |op| binary(op, Binary::BitAnd)?,
    "BitwiseOr" => |op| binary(op, Binary::BitOr)?,
    "BitwiseXor" => |op| binary(op, Binary::BitXor)?,
    "LeftShift" => |op| shift(op.input(0)?, op.input(1)?, Binary::ShiftLeft),
    // A negative number shifts as its complement does.
    "RightShift" => |op| op.first().map(|[x, by]| {
        let flip = |y| if x.dtype().is_unsigned() { y } else { x.less(0).select((-1i64).beside(x) - y, y) };
        flip(shift(flip(x), by, Binary::ShiftRight))
    })?,

    "Select" => |op| op.first().map(|[condition, a, b]| by_leading_axes(condition, a).select(a, b))?,
    "SelectV2" => |op| op.first().map(|[condition, a, b]| condition.select(a, b))?,
    "Bucketize" => |op| {
        let (x, bounds) = (op.input(0)?, op.list("boundaries").f.iter().map(|&bound| bound.into()).collect::<Vec<f64>>());
        let dtype = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        (!x.cast(dtype).unsqueeze(&[-1]).less(op.b.floats(dtype, &bounds))).cast(DType::I32).sum(-1)
    },
    "Cast" => |op| cast(op)?,
}

fn unary<'b>(op: &Call<'_, '_, 'b>, kind: Unary) -> Result<Expr<'b>> {
    Ok(op.input(0)?.unary(kind))
}

fn binary<'b>(op: &Call<'_, '_, 'b>, kind: Binary) -> Result<Expr<'b>> {
    Ok(op.input(0)?.binary(kind, op.input(1)?))
}

/// ONNX shifts only unsigned numbers. TensorFlow shifts by at most the width less one.
fn shift<'b>(x: Expr<'b>, by: Expr<'b>, kind: Binary) -> Expr<'b> {
    let unsigned = if x.dtype().width() == 8 {
        DType::U64
    } else {
        DType::U32
    };
    x.cast(unsigned)
        .binary(
            kind,
            by.clamp(0, 8 * x.dtype().width() as i64 - 1).cast(unsigned),
        )
        .cast(x.dtype())
}

/// Lines a value up with the first axes of another, where broadcasting would use the last.
pub(super) fn by_leading_axes<'b>(value: Expr<'b>, other: Expr<'b>) -> Expr<'b> {
    match (value.rank(), other.rank()) {
        (Some(0), _) => value,
        (Some(own), Some(rank)) => value.trailing_axes(rank.saturating_sub(own)),
        _ => value.reshape_as(&[
            value.shape(),
            other
                .shape()
                .slice(0, value.shape().size(0), i64::MAX)
                .filled_like(1.0),
        ]),
    }
}

fn cast<'b>(op: &Call<'_, '_, 'b>) -> Result<Item<'b>> {
    let (target, x) = (
        op.data_type("DstT").ok_or_else(|| Call::missing("DstT"))?,
        op.input(0)?,
    );
    if op.flag("Truncate", false)
        && x.dtype().is_float()
        && target
            .plain()
            .is_some_and(|to| to.is_float() && !x.dtype().fits_in(to))
    {
        return op.unsupported("Truncate", true);
    }
    Ok(match target.complex_part() {
        Some(part) => Item::Complex(x.cast(part), x.cast(part).filled_like(0.0)),
        None => x.cast(op.dtype("DstT", DType::F32)?).into(),
    })
}
