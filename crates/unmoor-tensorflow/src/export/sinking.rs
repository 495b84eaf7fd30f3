//! Lets a waiting transposition pass the ops that stand between convolutions, so that a channels-first model
//! is transposed once at either end.

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::Op;

use super::lowering::{Held, Lowering};

impl<'b> Lowering<'b> {
    pub(super) fn transpose(&mut self, x: Expr<'b>, order: &[usize]) -> Expr<'b> {
        let Held {
            wire,
            order: earlier,
        } = self.held(x);
        let order = order
            .iter()
            .map(|&axis| earlier.as_ref().map_or(axis, |first| first[axis]))
            .collect_vec();
        self.lift(Held {
            wire,
            order: Some(order).filter(|order| !order.is_sorted()),
        })
    }

    fn waiting_order(&mut self, value: Expr<'b>) -> Option<Vec<usize>> {
        if value.fact().constant.is_some() {
            None
        } else {
            self.held(value).order
        }
    }

    /// The op's outputs, computed before its operands are transposed, if that costs nothing.
    pub(super) fn sink(
        &mut self,
        op: &Op,
        x: &[Expr<'b>],
        result: Expr<'b>,
    ) -> Option<Vec<Expr<'b>>> {
        let (data, settings) = match op {
            Op::Unary(_) | Op::Cast(_) | Op::Binary(_) | Op::Select | Op::Concat(_) => (x, &[][..]),
            Op::Split { .. } | Op::Slice(_) | Op::Pad(_) => x.split_at(1),
            _ => return None,
        };
        let (b, rank) = (self.b, result.rank()?);
        let order = data
            .iter()
            .find_map(|&operand| self.waiting_order(operand))
            .filter(|o| o.len() == rank)?;
        let follow = |&operand: &Expr<'b>| match operand.rank() {
            Some(0) => Some(operand),
            Some(own) if operand.constant().is_some() => Some(
                operand
                    .unsqueeze(&(0..(rank - own) as i64).collect_vec())
                    .untranspose(&order),
            ),
            _ => (self.waiting_order(operand)? == order).then(|| operand.untranspose(&order)),
        };
        let mut inputs = data.iter().map(follow).collect::<Option<Vec<_>>>()?;
        inputs.extend(settings);
        let moved = |axis: &mut i64| *axis = order[axis.rem_euclid(rank as i64) as usize] as i64;
        let mut op = op.clone();
        match &mut op {
            Op::Concat(axis) | Op::Split { axis, .. } => moved(axis),
            Op::Slice(axes) => axes.iter_mut().for_each(moved),
            Op::Pad(_) => {
                let inverse = (0..rank)
                    .sorted_by_key(|&axis| order[axis])
                    .map(|axis| axis as i64)
                    .collect_vec();
                inputs[1] = x[1]
                    .reshape_to(&[2, rank as i64])
                    .gather(b.ints(&inverse), 1)
                    .flatten();
            }
            _ => {}
        }
        Some(
            b.emit_all(op, &inputs)
                .into_iter()
                .map(|result| self.transpose(result, &order))
                .collect(),
        )
    }
}
