//! Makes matrix products plain.

use std::ops::Range;

use itertools::Itertools;
use unmoor_graph::Dim;
use unmoor_model::ops::{Op, Reduction};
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

/// `x` with its axes, which have these labels, in the order of `wanted`. Those that are not wanted
/// are summed.
fn arranged<'b>(x: Expr<'b>, labels: &str, wanted: &[char]) -> Option<Expr<'b>> {
    let summed = labels.chars().positions(|label| !wanted.contains(&label));
    let summed = summed.map(|axis| axis as i64).collect_vec();
    let x = if summed.is_empty() {
        x
    } else {
        x.reduce(Reduction::Sum, &summed, false)
    };
    let left = labels
        .chars()
        .filter(|label| wanted.contains(label))
        .collect_vec();
    let position = |label: &char| left.iter().position(|own| own == label);
    Some(x.transpose(&wanted.iter().map(position).collect::<Option<Vec<_>>>()?))
}

/// `x` with two axes after the first `start`: one for so many leading ones, and one for the rest.
fn as_matrices(x: Expr, start: i64, leading: usize) -> Option<Expr> {
    let middle = start + leading as i64;
    let count =
        |axes: Range<i64>| axes.fold(x.builder().int(1), |count, axis| count * x.size(axis));
    let sizes = [
        x.sizes(0, start),
        count(start..middle),
        count(middle..x.rank()? as i64),
    ];
    Some(x.reshape_as(&sizes))
}

/// Any other product of two tensors, as in attention. Not every runtime has a sound Einsum.
pub(super) fn einsum_as_batched_matmul(value: Expr) -> Option<Expr> {
    let Op::Einsum(equation) = value.op()? else {
        return None;
    };
    let [x, y] = value.def()?.inputs().try_into().ok()?;
    let (terms, result) = equation.split_once("->")?;
    let (left, right) = terms.split_once(',')?;
    let [left, right, result] = &without_dots([left, right, result], [x, y, value])?;
    let labels_in = |own: &str, test: &dyn Fn(char) -> bool| {
        own.chars().filter(|&label| test(label)).collect_vec()
    };
    let batch = labels_in(result, &|label| {
        left.contains(label) && right.contains(label)
    });
    let rows = labels_in(result, &|label| !right.contains(label));
    let columns = labels_in(result, &|label| !left.contains(label));
    let summed = labels_in(left, &|label| {
        right.contains(label) && !result.contains(label)
    });
    let x = arranged(x, left, &[&batch[..], &rows, &summed].concat())?;
    let y = arranged(y, right, &[&batch[..], &summed, &columns].concat())?;

    let start = batch.len() as i64;
    let product = as_matrices(x, start, rows.len())?.matmul(as_matrices(y, start, summed.len())?);
    let row_sizes = x.sizes(start, start + rows.len() as i64);
    let column_sizes = y.sizes(start + summed.len() as i64, y.rank()? as i64);
    let whole = product.reshape_as(&[product.sizes(0, start), row_sizes, column_sizes]);
    let labels = String::from_iter([batch, rows, columns].concat());
    arranged(whole, &labels, &result.chars().collect_vec())
}

/// The terms with a digit for each axis that their dots stand for, unless one repeats a label.
fn without_dots(terms: [&str; 3], values: [Expr; 3]) -> Option<[String; 3]> {
    const DIGITS: &str = "9876543210";
    let spell = |(term, value): (&str, Expr)| {
        let named = term.replace("...", "").len();
        let unnamed = value.rank()?.checked_sub(named)?;
        let spelt = term.replace("...", DIGITS.get(DIGITS.len().checked_sub(unnamed)?..)?);
        (spelt.len() == value.rank()? && spelt.chars().all_unique()).then_some(spelt)
    };
    let spelt: Option<Vec<String>> = terms.into_iter().zip(values).map(spell).collect();
    spelt?.try_into().ok()
}
