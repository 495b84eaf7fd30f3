//! Importers wrap each convolution and pool in a pair of transposes. Here they sink past the ops
//! that do not care, until they meet and cancel.

use unmoor_graph::Dim;
use unmoor_model::ops::Op;
use unmoor_model::{Applied, Expr, Transposes};

/// Transposes as nodes of the graph.
struct Nodes;

impl<'b> Transposes<'b> for Nodes {
    fn order_of(&mut self, value: Expr<'b>) -> Option<Vec<usize>> {
        match value.op()? {
            Op::Transpose(order) => Some(order),
            _ => None,
        }
    }

    fn source_of(&mut self, value: Expr<'b>, _: &[usize]) -> Expr<'b> {
        value.input(0)
    }

    fn can_follow(&mut self, operand: Expr<'b>, order: &[usize]) -> bool {
        let Some(dims) = operand.dims() else {
            return false;
        };
        let has_all_axes = dims.len() == order.len();
        let long_axes = dims.iter().filter(|&&dim| dim != Dim::ONE).count();
        // Beside the batch, one long axis is a vector for each example.
        let is_small = long_axes <= 1 + usize::from(has_all_axes && dims.len() > 3);
        let is_transposed = has_all_axes && self.order_of(operand).is_some();
        is_small || is_transposed || operand.def().is_none()
    }

    fn transposed(&mut self, value: Expr<'b>, order: &[usize]) -> Expr<'b> {
        value.transpose(order)
    }
}

pub(super) fn sink_transposes<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    unmoor_model::sink_transposes(applied, &mut Nodes)
}
