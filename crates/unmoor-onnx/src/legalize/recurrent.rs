//! On a sequence of no steps, onnxruntime's recurrent ops give zeros for the states that they were
//! given. Its GRU even ends the process, unless it is told the length of each row.

use unmoor_graph::DType;
use unmoor_model::ops::{Cell, Op};
use unmoor_model::{Applied, Expr};

/// The position of the lengths among the inputs. The initial states follow them.
const LENGTHS: usize = 4;

pub(super) fn allow_no_steps<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    let Op::Rnn(rnn) = &applied.node.op else {
        return None;
    };
    let mut inputs = applied.inputs();
    let x = inputs[0];
    // Whoever gives lengths sees to the rows that have no steps.
    if x.known_size(0) > Some(0) || !inputs[LENGTHS].is_absent() {
        return None;
    }
    let steps = x.size(0);
    let mut outputs = applied.outputs();
    if matches!(rnn.cell, Cell::Gru { .. }) {
        inputs[LENGTHS] = steps.cast(DType::I32).broadcast(x.sizes(1, 2));
        outputs = applied.builder().emit_all(applied.node.op.clone(), &inputs);
    }
    for (state, &initial) in outputs[1..].iter_mut().zip(&inputs[LENGTHS + 1..]) {
        if !initial.is_absent() {
            *state = steps.greater(0).select(*state, initial);
        }
    }
    Some(outputs)
}
