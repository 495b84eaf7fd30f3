//! Importers wrap each convolution and pool in a pair of transposes. Here they sink past the ops that do not
//! care, until they meet and cancel. An op that is not listed stops them.

use itertools::Itertools;
use unmoor_graph::Dim;
use unmoor_model::ops::Op;
use unmoor_model::{Applied, Expr};

fn order_of(value: Expr) -> Option<Vec<usize>> {
    match value.op()? {
        Op::Transpose(order) => Some(order),
        _ => None,
    }
}

/// The order that is left when these axes of the transposed value are dropped.
fn without(order: &[usize], dropped: &[i64]) -> Vec<usize> {
    let kept = (0..order.len())
        .filter(|&axis| !dropped.contains(&(axis as i64)))
        .map(|axis| order[axis])
        .collect_vec();
    kept.iter()
        .map(|axis| kept.iter().filter(|other| *other < axis).count())
        .collect()
}

pub(super) fn sink_transposes<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    let (b, x, op) = (applied.builder(), applied.inputs(), &applied.node.op);
    if matches!(op, Op::Binary(_) | Op::Select | Op::Concat(_)) {
        return sink_shared(op, &x, applied.outputs()[0]).map(|sunk| vec![sunk]);
    }
    let order = order_of(*x.first()?)?;
    let (inner, rank) = (x[0].input(0), order.len() as i64);
    let moved = |axis: i64| order[axis.rem_euclid(rank) as usize] as i64;
    let all_moved = |axes: &[i64]| axes.iter().copied().map(moved).collect_vec();
    // For each axis of the inner value, where it is now.
    let inverse = (0..rank).sorted_by_key(|&axis| moved(axis)).collect_vec();
    let (mut rest, mut dropped) = (x[1..].to_vec(), Vec::new());
    let mut op = op.clone();
    match &mut op {
        Op::Unary(_) | Op::Cast(_) => {}
        Op::CumSum { axis, .. } | Op::Split { axis, .. } => *axis = moved(*axis),
        // Along any other axis, runtimes transpose twice more.
        Op::Softmax { axis, .. } if moved(*axis) == rank - 1 => *axis = rank - 1,
        Op::Gather(axis) if x[1].rank() == Some(1) => *axis = moved(*axis),
        Op::Gather(axis) if x[1].rank() == Some(0) => {
            (dropped, *axis) = (vec![*axis], moved(*axis))
        }
        Op::ArgReduce { axis, .. } => (dropped, *axis) = (vec![*axis], moved(*axis)),
        Op::Slice(axes) => *axes = all_moved(axes),
        Op::Squeeze(axes) => (dropped, *axes) = (axes.clone(), all_moved(axes)),
        Op::Reduce { keep, .. } if x[1].is_absent() => {
            dropped = if *keep {
                Vec::new()
            } else {
                (0..rank).collect()
            }
        }
        Op::Reduce { keep, .. } => {
            let axes = x[1].fact().ints()?;
            rest[0] = b.ints(&all_moved(&axes).into_iter().sorted().collect_vec());
            dropped = axes
                .into_iter()
                .map(|axis| axis.rem_euclid(rank))
                .filter(|_| !*keep)
                .collect();
        }
        Op::Tile => rest[0] = x[1].gather(b.ints(&inverse), 0),
        Op::Pad(_) => {
            rest[0] = x[1].gather(
                b.ints(
                    &[0, rank]
                        .map(|side| inverse.iter().map(|at| at + side).collect_vec())
                        .concat(),
                ),
                0,
            )
        }
        Op::Unsqueeze(axes) => return Some(vec![sink_unsqueeze(inner, order, axes)]),
        _ => return None,
    }
    let (results, order) = (
        b.emit_all(op, &[vec![inner], rest].concat()),
        without(&order, &dropped),
    );
    Some(
        results
            .into_iter()
            .map(|result| result.transpose(&order))
            .collect(),
    )
}

/// A new axis goes among the spatial ones, which is where the next convolution will want it.
fn sink_unsqueeze<'b>(mut inner: Expr<'b>, mut order: Vec<usize>, axes: &[i64]) -> Expr<'b> {
    for axis in axes.iter().map(|&axis| axis as usize).sorted() {
        let after_previous = axis
            .checked_sub(1)
            .map_or(0, |previous| order[previous] + 1);
        let position = if axis == 0 {
            0
        } else {
            after_previous.max(order.get(axis).copied().unwrap_or(0))
        };
        order
            .iter_mut()
            .filter(|other| **other >= position)
            .for_each(|other| *other += 1);
        order.insert(axis, position);
        inner = inner.unsqueeze(&[position as i64]);
    }
    inner.transpose(&order)
}

/// Sinks past an op of several operands, if the others can follow at no cost.
fn sink_shared<'b>(op: &Op, x: &[Expr<'b>], result: Expr<'b>) -> Option<Expr<'b>> {
    let rank = result.rank()?;
    let order = x
        .iter()
        .filter_map(|&operand| order_of(operand))
        .find(|order| order.len() == rank)?;
    let follow = |&operand: &Expr<'b>| {
        let dims = operand.dims()?;
        let long_axes = dims.iter().filter(|&&dim| dim != Dim::ONE).count();
        // Beside the batch, one long axis is a vector for each example.
        let is_small = long_axes <= 1 + usize::from(dims.len() == rank && rank > 3);
        let is_free = operand.def().is_none() || order_of(operand).is_some() && dims.len() == rank;
        let aligned = || {
            operand
                .unsqueeze(&(0..(rank - dims.len()) as i64).collect_vec())
                .untranspose(&order)
        };
        (is_small || is_free).then(|| if dims.is_empty() { operand } else { aligned() })
    };
    let op = match op {
        Op::Concat(axis) => Op::Concat(order[*axis as usize] as i64),
        _ => op.clone(),
    };
    Some(
        result
            .builder()
            .emit(op, &x.iter().map(follow).collect::<Option<Vec<_>>>()?)
            .transpose(&order),
    )
}
