//! Recurrent ops, of which OpenVINO and OpenCV implement only a part.

use unmoor_graph::DType;
use unmoor_model::ops::{Cell, Direction, Op, Rnn, Unary};
use unmoor_model::simplify::recurrence_as_loop;
use unmoor_model::{Applied, Expr, Uses};

use super::Runtimes;

/// Positions among the inputs.
const KERNEL: usize = 1;
const LENGTHS: usize = 4;
const FIRST_H: usize = 5;
/// Added before a gate, this opens or shuts it wholly.
const OVERWHELMING: f64 = 1e9;

pub(super) fn has_usual_activations(rnn: &Rnn) -> bool {
    let usual: &[Unary] = match rnn.cell {
        Cell::Simple => &[Unary::Tanh],
        Cell::Gru { .. } => &[Unary::Sigmoid, Unary::Tanh],
        Cell::Lstm => &[Unary::Sigmoid, Unary::Tanh, Unary::Tanh],
    };
    rnn.activations
        .iter()
        .copied()
        .eq(usual.iter().copied().map(Some))
}

/// A loop in place of an op that one of the runtimes lacks.
pub(super) fn as_loop<'b>(applied: &Applied<'b>, runtimes: &Runtimes) -> Option<Vec<Expr<'b>>> {
    let Op::Rnn(rnn) = &applied.node.op else {
        return None;
    };
    // A loop helps OpenCV only if it can then be written out.
    let helps_opencv = runtimes.opencv && applied.inputs()[0].known_size(0).is_some();
    if has_usual_activations(rnn) || !runtimes.openvino && !helps_opencv {
        return None;
    }
    recurrence_as_loop(applied)
}

/// The inputs of an LSTM with one more feature, which is 1 after the end of a row. It shuts the
/// input gate and opens the forget gate, so that the cell's state stays.
fn with_cell_held<'b>(mut inputs: Vec<Expr<'b>>) -> Option<Vec<Expr<'b>>> {
    let x = inputs[0];
    let b = x.builder();
    let times = x.size(0).range().unsqueeze(&[1]);
    let is_over = !times.less(inputs[LENGTHS].long());
    inputs[0] = b.concat(&[x, is_over.cast(x.dtype()).unsqueeze(&[2])], 2);

    let units = inputs[KERNEL].known_size(1)? as usize / 4;
    let by_gate = [-OVERWHELMING, 0.0, OVERWHELMING, 0.0].map(|weight| vec![weight; units]);
    let column = b.floats(x.dtype(), &by_gate.concat()).unsqueeze(&[0, 2]);
    inputs[KERNEL] = b.concat(&[inputs[KERNEL], column], 2);
    Some(inputs)
}

/// OpenVINO and OpenCV give the states after the last step of all, whatever the length of a row. So
/// h is taken from the outputs, and the cell's state is held.
pub(super) fn without_trust_in_lengths<'b>(
    applied: &Applied<'b>,
    uses: &Uses,
) -> Option<Vec<Expr<'b>>> {
    let Op::Rnn(rnn) = &applied.node.op else {
        return None;
    };
    let b = applied.builder();
    let inputs = applied.inputs();
    let mut outputs = applied.outputs();
    if inputs[LENGTHS].is_absent() || rnn.direction != Direction::Forward {
        return None;
    }
    let needs_cell = rnn.cell == Cell::Lstm && !uses.never(outputs[2]);
    let has_bounded_gates = matches!(
        rnn.activations[0],
        Some(Unary::Sigmoid | Unary::HardSigmoid { .. })
    );
    if needs_cell && (!has_bounded_gates || inputs[0].dtype() != DType::F32) {
        return recurrence_as_loop(applied);
    }
    if needs_cell {
        outputs = b.emit_all(applied.node.op.clone(), &with_cell_held(inputs.clone())?);
    }
    let sequence = outputs[0].squeeze(&[1]);
    let (batch, units) = (sequence.size(1), sequence.size(2));
    // A row may have no steps.
    let first = match inputs.get(FIRST_H) {
        Some(&given) if !given.is_absent() => given,
        _ => b.filled(sequence.dtype(), 0.0, b.sizes(&[b.int(1), batch, units])),
    };
    let rows = b
        .concat(&[first, sequence], 0)
        .reshape_as(&[b.int(-1), units]);
    let last_rows = inputs[LENGTHS].long() * batch + batch.range();
    outputs[1] = rows.gather(last_rows, 0).unsqueeze(&[0]);
    Some(outputs)
}
