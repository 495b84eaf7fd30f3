//! Makes matrix products plain.

use itertools::Itertools;
use unmoor_graph::Dim;
use unmoor_model::ops::Op;
use unmoor_model::{Expr, Uses};

/// TensorFlow flattens the leading axes around ops that work on rows. ONNX's take any rank.
pub(super) fn unflatten_rows(value: Expr) -> Option<Expr> {
    let applied = value.operand_if(Op::is_reshape)?.def()?;
    let x = applied.inputs();
    let on_rows = match applied.node.op {
        Op::MatMul => x[1].rank() == Some(2),
        Op::LayerNorm { axis, .. } => axis == -1,
        _ => false,
    };
    if !on_rows {
        return None;
    }
    let original = x[0].operand_if(Op::is_reshape)?;
    let before = original.dims().filter(|dims| dims.len() >= 2)?;
    let after = value.dims()?;
    let keeps_rows =
        before.last() == x[0].dims()?.last() && after.last() == value.input(0).dims()?.last();
    let same_rows = before.split_last()?.1 == after.split_last()?.1;
    (keeps_rows && same_rows).then(|| {
        value
            .builder()
            .emit(applied.node.op.clone(), &[&[original], &x[1..]].concat())
    })
}

/// A product with constant weights, such as `abc,cde->abde`, is one that runtimes can prepare for.
pub(super) fn einsum_as_matmul(value: Expr) -> Option<Expr> {
    let Op::Einsum(equation) = value.op()? else {
        return None;
    };
    let (terms, result) = equation.split_once("->")?;
    let [x, weights] = value.def()?.inputs().try_into().ok()?;
    let (left, right) = terms.split_once(',')?;
    let sizes = weights
        .constant()
        .and_then(|_| weights.fact().known_shape())?;
    let summed = right
        .chars()
        .take_while(|&label| left.contains(label))
        .count();
    let batch = left.strip_suffix(right.get(..summed)?)?;
    let labels = [batch, right].concat().replace("...", "");
    if summed == 0
        || right.contains('.')
        || !labels.chars().all_unique()
        || result != [batch, &right[summed..]].concat()
    {
        return None;
    }
    let b = value.builder();
    let kept = x.rank()?.checked_sub(summed).filter(|&kept| kept > 0)? as i64;
    let [rows, columns] =
        [&sizes[..summed], &sizes[summed..]].map(|sizes| sizes.iter().product::<i64>());
    let product = x
        .reshape_as(&[x.sizes(0, kept), b.int(rows)])
        .matmul(weights.reshape_to(&[rows, columns]));
    Some(product.reshape_as(&[x.sizes(0, kept), b.ints(&sizes[summed..])]))
}

/// A dense layer after a flattened image reads the channels where they are, with its rows in
/// another order.
pub(super) fn permute_weights<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let flat = value.operand_if(|op| *op == Op::MatMul)?;
    let weights = value.input(1);
    let image = flat.operand_if(Op::is_reshape)?;
    let Op::Transpose(order) = image.op()? else {
        return None;
    };
    let [rows, columns] = weights.fact().known_shape()?.try_into().ok()?;
    if !uses.once(flat) || weights.constant().is_none() {
        return None;
    }
    let sizes = image
        .dims()?
        .into_iter()
        .skip(1)
        .map(Dim::known)
        .collect::<Option<Vec<_>>>()?;
    if order[0] != 0 || flat.rank() != Some(2) || sizes.iter().product::<i64>() != rows || rows == 0
    {
        return None;
    }
    let order = order[1..]
        .iter()
        .map(|axis| axis - 1)
        .chain([sizes.len()])
        .collect_vec();
    let permuted = weights
        .reshape_to(&[&sizes[..], &[columns]].concat())
        .untranspose(&order)
        .reshape_to(&[rows, columns]);
    Some(image.input(0).reshape_to(&[-1, rows]).matmul(permuted))
}
