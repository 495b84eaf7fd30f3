//! onnxruntime runs each op on a few types only. For the others, the op is wrapped in casts.

use unmoor_graph::DType::{self, *};
use unmoor_model::ops::{Binary, Op, Reduction, Unary};
use unmoor_model::{Applied, Code, Expr, Finding};

/// The types that onnxruntime's CPU kernels take in all our opsets, narrowest first, and the inputs
/// that have that type. It casts float16 by itself. `None` for ops that need no casts.
fn kernels(op: &Op) -> Option<(&'static [DType], &'static [usize])> {
    use Binary::*;
    use Unary::*;
    const FLOAT: &[DType] = &[F16, F32];
    const FLOATS: &[DType] = &[F16, F32, F64];
    const COMMON: &[DType] = &[I32, I64, F16, F32, F64];
    const NUMBERS: &[DType] = &[I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64];
    const ALL_BUT_BFLOAT: &[DType] = &[
        Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64, Str,
    ];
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
        Op::Unary(
            Rsqrt | Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh | Erf | Erfc,
        )
        | Op::Unary(LeakyRelu(_) | Elu(_) | Selu | Softplus | Softsign | Gelu | GeluTanh)
        | Op::Unary(HardSigmoid { .. } | HardSwish)
        | Op::Pool { .. }
        | Op::Lrn { .. }
        | Op::Determinant => (FLOAT, &[0]),
        Op::Binary(Add | Sub | Mul | Div | Min | Max) | Op::MatMul => {
            (&[I32, I64, U32, U64, F16, F32, F64], &[0, 1])
        }
        Op::Binary(Less | LessEqual | FloorMod | TruncMod) => (NUMBERS, &[0, 1]),
        Op::Binary(Equal) => (ALL_BUT_BFLOAT, &[0, 1]),
        Op::Binary(ShiftLeft | ShiftRight) => (&[U8, U32, U64], &[0, 1]),
        Op::Binary(Pow) => (COMMON, &[0, 1]),
        Op::Select => (&[U8, I32, I64, F16, F32, F64, Str], &[1, 2]),
        Op::Reduce { .. } | Op::ArgReduce { .. } => (COMMON, &[0]),
        Op::CumSum { .. } | Op::TopK { .. } => (&[I32, I64, F32, F64], &[0]),
        Op::Einsum(_) => (COMMON, &[0, 1, 2, 3]),
        Op::Range => (&[I32, I64, F32, F64], &[0, 1, 2]),
        Op::Scatter(Some(_)) => (&[I32, I64, F32, F64], &[0, 2]),
        Op::Pad(_) => (&[Bool, I8, U8, I32, U32, I64, U64, F16, F32, F64], &[0, 2]),
        Op::Tile | Op::Broadcast => (ALL_BUT_BFLOAT, &[0]),
        Op::NonZero => (&[Bool, U8, I32, I64, F32], &[0]),
        Op::Unique => (&[I64, F32, F64, Str], &[0]),
        Op::Conv { .. } | Op::ConvTranspose { .. } => (FLOAT, &[0, 1, 2]),
        Op::Resize { .. } => (&[F32], &[0]),
        Op::DepthToSpace(_) | Op::SpaceToDepth(_) => (FLOATS, &[0]),
        // These take every type.
        Op::Cast(_)
        | Op::Shape
        | Op::Reshape { .. }
        | Op::Transpose(_)
        | Op::Squeeze(_)
        | Op::Unsqueeze(_)
        | Op::Concat(_)
        | Op::Split { .. }
        | Op::Slice(_)
        | Op::Gather(_)
        | Op::GatherNd(_)
        | Op::GatherElements(_)
        | Op::Scatter(None)
        | Op::ReverseSequence
        | Op::If
        | Op::Loop
        | Op::Custom(_)
        | Op::Refused(_) => return None,
        // These are only built with types that they take.
        Op::Gemm
        | Op::Quantise(_)
        | Op::Dequantise(_)
        | Op::Lookup(_)
        | Op::Text(_)
        | Op::LayerNorm { .. }
        | Op::ChannelAffine
        | Op::Prelu
        | Op::NonMaxSuppression
        | Op::Rnn(_) => return None,
        // The type of a list is checked where the list is made.
        Op::ListReserve(_)
        | Op::ListFrom
        | Op::ListStack
        | Op::ListConcat
        | Op::ListLength
        | Op::ListGet
        | Op::ListSet { .. }
        | Op::ListPush
        | Op::ListPop => return None,
    })
}

/// The narrowest of the supported types in which an op gives the very same result as in `dtype`.
fn exact_type(op: &Op, dtype: DType, supported: &[DType]) -> Option<DType> {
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
    if dtype == U64 && ignores_sign {
        return Some(I64);
    }
    supported
        .iter()
        .copied()
        .find(|&wider| wider != F16 && dtype.fits_in(wider))
}

pub(super) fn widen<'b>(applied: &Applied<'b>, opset: i64) -> Option<Vec<Expr<'b>>> {
    let b = applied.builder();
    let op = &applied.node.op;
    let refuse = |dtype: DType| {
        let finding = Finding::unsupported(format!("onnxruntime cannot run this op on {dtype}"));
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
    let mut inputs = applied.inputs();
    let dtype = inputs[data[0]].dtype();
    let has_kernel = |&own: &DType| opset >= 13 || super::early::has_kernel(op, own);
    if supported.contains(&dtype) && has_kernel(&dtype) {
        return None;
    }
    let supported = Vec::from_iter(supported.iter().copied().filter(has_kernel));
    let exact = exact_type(op, dtype, &supported);
    let wider = match (exact, supported.last()) {
        (Some(exact), _) => exact,
        (None, Some(&widest)) if widest.is_float() && dtype != Str => widest,
        _ => return refuse(dtype),
    };

    for (at, input) in inputs.iter_mut().enumerate() {
        let is_data = data.contains(&at) || matches!(op, Op::Einsum(_));
        if is_data && !input.is_absent() {
            *input = input.cast(wider);
        }
    }
    let results = b.emit_all(op.clone(), &inputs);
    if exact.is_none() {
        let cause =
            format!("onnxruntime cannot run this op on {dtype}, so it is computed in {wider}");
        let advice = "Check that the results are close enough for your use.";
        for &result in &results {
            b.warn(result, Finding::new(Code::Precision, &cause, advice));
        }
    }
    let pairs = results.into_iter().zip(applied.outputs());
    Some(
        pairs
            .map(|(result, old)| result.cast(old.dtype()))
            .collect(),
    )
}
