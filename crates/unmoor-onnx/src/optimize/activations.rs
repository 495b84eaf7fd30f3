//! Finds the activations that ONNX has one node for.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Binary, Op, Unary};

/// `relu(x) + min(x, 0) * slope` as one node, if the slope leaves the shape of `x` as it is.
pub(super) fn prelu(value: Expr) -> Option<Expr> {
    let (x, slope) = value.either_of(Binary::Add).find_map(|(positive, leak)| {
        let x = positive.unary_of(Unary::Relu)?;
        let is_negative_part = |part: Expr| {
            let mut operands = part.either_of(Binary::Min);
            operands.any(|(own, bound)| own == x && bound.is_all(0.0))
        };
        let mut factors = leak.either_of(Binary::Mul);
        let (_, slope) = factors.find(|&(part, _)| is_negative_part(part))?;
        Some((x, slope))
    })?;
    let fits = x.dtype() == DType::F32 && x.dims().is_some() && value.dims() == x.dims();
    // OpenCV takes any vector of slopes to lie along the second axis.
    let from_end = 1 - x.rank()? as i64;
    let count = slope.count().number()?;
    let is_by_channel = count == 1.0 || slope.known_size(from_end) == Some(count as i64);
    (fits && is_by_channel).then(|| value.builder().emit(Op::Prelu, &[x, slope]))
}
