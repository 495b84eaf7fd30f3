//! What opsets 11 and 12 lack.

use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Op, Reduction};
use unmoor_model::{Applied, Expr};

fn is_last(x: Expr, axis: i64) -> bool {
    axis == -1 || x.rank() == Some(axis as usize + 1)
}

/// The first of opsets 11, 12 and 13 that has what a node needs.
pub(super) fn first_opset(applied: &Applied) -> i64 {
    let x = applied.inputs();
    let has_later_type = |value: &Expr| {
        let is_later = matches!(value.dtype(), DType::BF16 | DType::U32 | DType::U64);
        !value.is_absent() && (is_later || value.is_list())
    };
    if x.iter().chain(&applied.outputs()).any(has_later_type) {
        return 13;
    }
    let is_computed = |input: Expr| !input.is_absent() && input.constant().is_none();
    match &applied.node.op {
        Op::Quantise(grid) | Op::Dequantise(grid) if grid.axis.is_some() => 13,
        Op::Split { .. }
        | Op::Reduce {
            kind: Reduction::Sum,
            ..
        } if is_computed(x[1]) => 13,
        Op::Softmax { axis, .. } if !is_last(x[0], *axis) && x[0].rank().is_none() => 13,
        Op::Einsum(_) | Op::GatherNd(1..) => 12,
        Op::Binary(Binary::Pow) if x[0].dtype().is_integer() => 12,
        _ => 11,
    }
}

pub(super) fn respell(value: Expr, opset: i64) -> Option<Expr> {
    let x = value.def()?.inputs();
    Some(match value.op()? {
        // Before opset 13 a softmax runs over all axes from the one that it names.
        Op::Softmax { axis, log } if !is_last(x[0], axis) => {
            let last = x[0].rank()? as i64 - 1;
            let own = axis.rem_euclid(last + 1);
            let along_last = Op::Softmax { axis: -1, log };
            x[0].move_axis(own, last)
                .apply(along_last)
                .move_axis(last, own)
        }
        Op::Binary(Binary::LessEqual) if opset < 12 => x[0].less(x[1]) | x[0].equal(x[1]),
        Op::Binary(kind @ (Binary::Min | Binary::Max))
            if opset < 12 && x[0].dtype().is_integer() =>
        {
            let (if_less, otherwise) = if kind == Binary::Min {
                (x[0], x[1])
            } else {
                (x[1], x[0])
            };
            x[0].less(x[1]).select(if_less, otherwise)
        }
        _ => return None,
    })
}

/// Whether onnxruntime's kernel of an op takes a type in those opsets, if it does in later ones.
pub(super) fn has_kernel(op: &Op, dtype: DType) -> bool {
    match dtype {
        DType::Bool => !matches!(op, Op::Pad(_)),
        DType::U32 | DType::U64 => matches!(op, Op::Binary(Binary::ShiftLeft | Binary::ShiftRight)),
        DType::I8 | DType::U8 | DType::I16 | DType::U16 => !matches!(
            op,
            Op::Binary(Binary::Less | Binary::LessEqual | Binary::Equal)
        ),
        _ => true,
    }
}
