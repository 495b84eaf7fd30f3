//! Moves a transpose past the op that follows it, so that it may meet its opposite and cancel. Both
//! writers need this, since one wants an image's channels first and the other last.

use itertools::Itertools;

use crate::ops::{Op, inverse_order};
use crate::{Applied, Expr};

/// How a writer keeps transposes, and which operands it is willing to transpose.
pub trait Transposes<'b> {
    /// The order of axes, if the value is the transpose of another.
    fn order_of(&mut self, value: Expr<'b>) -> Option<Vec<usize>>;

    /// The value that this one is the transpose of, by the order that it was found to have.
    fn source_of(&mut self, value: Expr<'b>, order: &[usize]) -> Expr<'b>;

    /// Whether it costs next to nothing to undo this order on an operand.
    fn can_follow(&mut self, operand: Expr<'b>, order: &[usize]) -> bool;

    /// The transpose of a value.
    fn transposed(&mut self, value: Expr<'b>, order: &[usize]) -> Expr<'b>;
}

/// A node's outputs, computed before its operands are transposed. An op that is not listed here
/// stops the transpose, which is always right.
pub fn sink_transposes<'b>(
    applied: &Applied<'b>,
    writer: &mut dyn Transposes<'b>,
) -> Option<Vec<Expr<'b>>> {
    let mut op = applied.node.op.clone();
    if matches!(op, Op::Binary(_) | Op::Select | Op::Concat(_)) {
        return Some(vec![sink_past_several(applied, writer)?]);
    }
    let mut inputs = applied.inputs();
    let order = writer.order_of(*inputs.first()?)?;
    if let Op::Unsqueeze(axes) = &op {
        let source = writer.source_of(inputs[0], &order);
        let (result, order) = unsqueeze(source, order, axes);
        return Some(vec![writer.transposed(result, &order)]);
    }
    let dropped = move_axes(&mut op, &mut inputs, &order)?;
    inputs[0] = writer.source_of(inputs[0], &order);
    let order = without(&order, &dropped);
    let results = applied.builder().emit_all(op, &inputs);
    let transpose = |result| writer.transposed(result, &order);
    Some(results.into_iter().map(transpose).collect())
}

/// Changes an op and its settings to work on its first input as it was before the transpose. Gives
/// the axes that the op drops.
fn move_axes(op: &mut Op, x: &mut [Expr], order: &[usize]) -> Option<Vec<i64>> {
    let b = x[0].builder();
    let rank = order.len() as i64;
    let moved = |axis: i64| order[axis.rem_euclid(rank) as usize] as i64;
    let all_moved = |axes: &[i64]| axes.iter().copied().map(moved).collect_vec();
    let inverse = inverse_order(order)
        .into_iter()
        .map(|axis| axis as i64)
        .collect_vec();
    let mut dropped = Vec::new();
    match op {
        Op::Unary(_) | Op::Cast(_) => {}
        Op::Quantise(grid) | Op::Dequantise(grid) => grid.axis = grid.axis.map(|axis| order[axis]),
        Op::CumSum { axis, .. } | Op::Split { axis, .. } => *axis = moved(*axis),
        // Along any other axis, runtimes transpose twice more.
        Op::Softmax { axis, .. } if moved(*axis) == rank - 1 => *axis = rank - 1,
        Op::Gather(axis) if x[1].rank() == Some(1) => *axis = moved(*axis),
        Op::Gather(_) if x[1].rank() != Some(0) => return None,
        Op::Gather(axis) | Op::ArgReduce { axis, .. } => {
            dropped.push(*axis);
            *axis = moved(*axis);
        }
        Op::Slice(axes) => *axes = all_moved(axes),
        Op::Squeeze(axes) => {
            dropped.clone_from(axes);
            *axes = all_moved(axes);
        }
        Op::Reduce { keep, .. } => {
            let mut axes = (0..rank).collect_vec();
            if !x[1].is_absent() {
                axes = x[1].fact().ints()?;
                x[1] = b.ints(&all_moved(&axes).into_iter().sorted_unstable().collect_vec());
            }
            if !*keep {
                dropped.extend(axes.into_iter().map(|axis| axis.rem_euclid(rank)));
            }
        }
        Op::Tile => x[1] = x[1].gather(b.ints(&inverse), 0),
        Op::Pad(_) => {
            let trailing = inverse.iter().map(|axis| rank + axis);
            let both_sides = inverse.iter().copied().chain(trailing).collect_vec();
            x[1] = x[1].gather(b.ints(&both_sides), 0);
        }
        _ => return None,
    }
    Some(dropped)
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

/// Adds axes before the transpose, and gives the longer order. A new axis goes among the spatial
/// ones, which is where the next convolution will want it.
fn unsqueeze<'b>(mut x: Expr<'b>, mut order: Vec<usize>, axes: &[i64]) -> (Expr<'b>, Vec<usize>) {
    for axis in axes.iter().map(|&axis| axis as usize).sorted_unstable() {
        let position = match axis {
            0 => 0,
            _ => (order[axis - 1] + 1).max(order.get(axis).copied().unwrap_or(0)),
        };
        for other in &mut order {
            *other += usize::from(*other >= position);
        }
        order.insert(axis, position);
        x = x.unsqueeze(&[position as i64]);
    }
    (x, order)
}

/// Sinks past an op of several operands, if the others can follow.
fn sink_past_several<'b>(
    applied: &Applied<'b>,
    writer: &mut dyn Transposes<'b>,
) -> Option<Expr<'b>> {
    let mut inputs = applied.inputs();
    let rank = applied.outputs()[0].rank()?;
    let order = inputs
        .iter()
        .filter_map(|&operand| writer.order_of(operand))
        .find(|order| order.len() == rank)?;
    for operand in &mut inputs {
        if operand.rank() == Some(0) {
            continue;
        }
        if !writer.can_follow(*operand, &order) {
            return None;
        }
        let missing = rank - operand.rank().unwrap_or(rank);
        let aligned = operand.unsqueeze(&(0..missing as i64).collect_vec());
        *operand = aligned.untranspose(&order);
    }
    let mut op = applied.node.op.clone();
    if let Op::Concat(axis) = &mut op {
        *axis = order[axis.rem_euclid(rank as i64) as usize] as i64;
    }
    let result = applied.builder().emit(op, &inputs);
    Some(writer.transposed(result, &order))
}
