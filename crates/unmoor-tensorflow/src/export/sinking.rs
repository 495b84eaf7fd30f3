//! Lets a waiting transpose pass the ops that stand between convolutions, so that a channels-first
//! model is transposed once at either end.

use itertools::Itertools;
use unmoor_model::ops::Op;
use unmoor_model::{Applied, Expr, Transposes, sink_transposes};

use super::lowering::{Held, Lowering};

impl<'b> Transposes<'b> for Lowering<'b> {
    fn order_of(&mut self, value: Expr<'b>) -> Option<Vec<usize>> {
        if value.fact().constant.is_some() {
            None
        } else {
            self.held(value).order
        }
    }

    fn source_of(&mut self, value: Expr<'b>, order: &[usize]) -> Expr<'b> {
        value.untranspose(order)
    }

    fn can_follow(&mut self, operand: Expr<'b>, order: &[usize]) -> bool {
        operand.constant().is_some() || self.order_of(operand).as_deref() == Some(order)
    }

    /// No node is written yet, since the next transpose may undo this one.
    fn transposed(&mut self, value: Expr<'b>, order: &[usize]) -> Expr<'b> {
        let held = self.held(value);
        let order = match held.order {
            Some(first) => order.iter().map(|&axis| first[axis]).collect_vec(),
            None => order.to_vec(),
        };
        self.lift(Held {
            wire: held.wire,
            order: (!order.is_sorted()).then_some(order),
        })
    }
}

impl<'b> Lowering<'b> {
    /// The node's outputs, computed before its operands are transposed, if that costs nothing.
    pub(super) fn sink(&mut self, applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
        let keeps_axes = matches!(
            applied.node.op,
            Op::Unary(_)
                | Op::Cast(_)
                | Op::Binary(_)
                | Op::Select
                | Op::Concat(_)
                | Op::Split { .. }
                | Op::Slice(_)
                | Op::Pad(_)
        );
        if !keeps_axes || applied.outputs()[0].rank().is_none() {
            return None;
        }
        sink_transposes(applied, self)
    }
}
