//! onnxruntime runs each op on a few types only. For the others, the op is wrapped in casts.

use unmoor_graph::DType::{self, *};
use unmoor_model::ops::{Binary, Op, Reduction, Unary};
use unmoor_model::{Applied, Code, Expr, Finding};

/// The types that onnxruntime's CPU kernels take in all our opsets, narrowest first, and the inputs that
/// have that type. It casts float16 by itself. `None` for ops that take every type.
fn kernels(op: &Op) -> Option<(&'static [DType], &'static [usize])> {
    use Binary::*;
    use Unary::*;
    const FLOAT: &[DType] = &[F16, F32];
    const FLOATS: &[DType] = &[F16, F32, F64];
    const COMMON: &[DType] = &[I32, I64, F16, F32, F64];
    const NUMBERS: &[DType] = &[I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64];
    Some(match op {
        Op::Unary(Not) | Op::Binary(And | Or | Xor | BitAnd | BitOr | BitXor | Join) => {
            return None;
        }
        Op::Unary(Abs | Sign) => (NUMBERS, &[0]),
        Op::Unary(Neg) => (COMMON, &[0]),
        Op::Unary(IsInf) | Op::Fourier { .. } | Op::Random { .. } => (&[F32, F64], &[0]),
        Op::Unary(
            Floor
            | Ceil
            | Round
            | Sqrt
            | Reciprocal
            | Exp
            | Log
            | Sin
            | Cos
            | Tanh
            | Sigmoid
            | Relu
            | IsNan
            | Clip { .. },
        )
        | Op::Softmax { .. } => (FLOATS, &[0]),
        Op::Unary(_) | Op::Pool { .. } | Op::Lrn { .. } | Op::Determinant => (FLOAT, &[0]),
        Op::Binary(Add | Sub | Mul | Div | Min | Max) | Op::MatMul => {
            (&[I32, I64, U32, U64, F16, F32, F64], &[0, 1])
        }
        Op::Binary(Less | LessEqual | FloorMod | TruncMod) => (NUMBERS, &[0, 1]),
        Op::Binary(Equal) => (
            &[
                Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64, Str,
            ],
            &[0, 1],
        ),
        Op::Binary(ShiftLeft | ShiftRight) => (&[U8, U32, U64], &[0, 1]),
        Op::Binary(Pow) => (COMMON, &[0, 1]),
        Op::Select => (&[U8, I32, I64, F16, F32, F64, Str], &[1, 2]),
        Op::Reduce { .. } | Op::ArgReduce { .. } => (COMMON, &[0]),
        Op::CumSum { .. } | Op::TopK { .. } => (&[I32, I64, F32, F64], &[0]),
        Op::Einsum(_) => (COMMON, &[0, 1, 2, 3]),
        Op::Range => (&[I32, I64, F32, F64], &[0, 1, 2]),
        Op::Scatter(Some(_)) => (&[I32, I64, F32, F64], &[0, 2]),
        Op::Pad(_) => (&[Bool, I8, U8, I32, U32, I64, U64, F16, F32, F64], &[0, 2]),
        Op::Tile | Op::Broadcast => (
            &[
                Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64, Str,
            ],
            &[0],
        ),
        Op::NonZero => (&[Bool, U8, I32, I64, F32], &[0]),
        Op::Unique => (&[I64, F32, F64, Str], &[0]),
        Op::Conv { .. } | Op::ConvTranspose { .. } => (FLOAT, &[0, 1, 2]),
        Op::Resize { .. } => (&[F32], &[0]),
        Op::DepthToSpace(_) | Op::SpaceToDepth(_) => (FLOATS, &[0]),
        _ => return None,
    })
}

pub(super) fn widen<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    let (b, op, mut inputs) = (applied.builder(), &applied.node.op, applied.inputs());
    let refuse = |dtype: DType| {
        let finding = Finding::unsupported(format!("onnxruntime cannot do this on {dtype}"));
        Some(vec![b.refuse(finding); applied.node.outputs.len()])
    };
    if matches!(op, Op::ListFrom | Op::ListReserve(_)) {
        let dtype = applied.outputs()[0].dtype();
        return if matches!(dtype, Bool | I32 | I64 | F16 | F32 | F64 | Str) {
            None
        } else {
            refuse(dtype)
        };
    }
    let (supported, data) = kernels(op)?;
    let dtype = Some(inputs[data[0]].dtype()).filter(|dtype| !supported.contains(dtype))?;
    let ignores_sign = matches!(
        op,
        Op::Select
            | Op::Unique
            | Op::CumSum { .. }
            | Op::Reduce {
                kind: Reduction::Sum | Reduction::Prod,
                ..
            }
    );
    let exact = supported
        .iter()
        .copied()
        .find(|&wider| wider != F16 && dtype.fits_in(wider));
    let exact = exact.or((dtype == U64 && ignores_sign).then_some(I64));
    let Some(wider) = exact.or(supported
        .last()
        .copied()
        .filter(|wider| wider.is_float() && dtype != Str))
    else {
        return refuse(dtype);
    };

    let is_data = |at: usize| data.contains(&at) || matches!(op, Op::Einsum(_));
    inputs
        .iter_mut()
        .enumerate()
        .filter(|(at, x)| is_data(*at) && !x.is_absent())
        .for_each(|(_, x)| *x = x.cast(wider));
    let results = b.emit_all(op.clone(), &inputs);
    if exact.is_none() {
        let cause = format!("onnxruntime cannot do this on {dtype}, so it is done in {wider}");
        let warning = Finding::new(
            Code::Precision,
            cause,
            "Check that the results are close enough for your use.",
        );
        results
            .iter()
            .for_each(|&result| b.warn(result, warning.clone()));
    }
    Some(
        results
            .into_iter()
            .zip(applied.outputs())
            .map(|(result, old)| result.cast(old.dtype()))
            .collect(),
    )
}
