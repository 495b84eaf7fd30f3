//! Spells a recurrent op as a loop, for formats and runtimes that lack it.

use itertools::Itertools;

use crate::ops::{Cell, Direction, Op, Rnn};
use crate::{Applied, Expr};

/// The outputs of a recurrent op, computed step by step.
pub fn recurrence_as_loop<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    let Op::Rnn(rnn) = &applied.node.op else {
        return None;
    };
    let b = applied.builder();
    let x = applied.inputs();
    let backwards: &[bool] = match rnn.direction {
        Direction::Forward => &[false],
        Direction::Backward => &[true],
        Direction::Both => &[false, true],
    };
    let runs = (0..)
        .zip(backwards)
        .map(|(at, &backward)| recur(rnn, &x, at, backward))
        .collect_vec();
    let joined = |at: usize| {
        b.stack(
            &runs.iter().map(|run| run[at]).collect_vec(),
            (at == 0).into(),
        )
    };
    Some((0..runs[0].len()).map(joined).collect())
}

/// One direction of a recurrent layer. Gives the outputs and then the last states.
fn recur<'b>(rnn: &Rnn, x: &[Expr<'b>], direction: i64, backward: bool) -> Vec<Expr<'b>> {
    let b = x[0].builder();
    let dtype = x[0].dtype();
    let given = |at: usize| x.get(at).copied().filter(|input| !input.is_absent());
    let [kernel, recurrent] =
        [x[1], x[2]].map(|weights| weights.at(direction, 0).transpose(&[1, 0]));
    let steps = x[0].size(0);
    let units = recurrent.size(0);
    let biases = given(3).map(|biases| biases.at(direction, 0).split_n::<2>(0));
    let [bias, recurrent_bias] = biases.unwrap_or([b.scalar(dtype, 0.0); 2]);
    let (bias, recurrent_bias) = match rnn.cell {
        Cell::Gru { reset_after: true } => (bias, recurrent_bias),
        _ => (bias + recurrent_bias, b.scalar(dtype, 0.0)),
    };
    let projected = x[0].matmul(kernel) + bias;
    let zeros = b.filled(dtype, 0.0, b.sizes(&[x[0].size(1), units]));
    let state = |at: usize| given(5 + at).map_or(zeros, |state| state.at(direction, 0));
    let initial = (0..if rnn.cell == Cell::Lstm { 2 } else { 1 })
        .map(state)
        .collect_vec();
    let activate = |at: usize, x: Expr<'b>| rnn.activations[at].map_or(x, |kind| x.unary(kind));

    let mut results = b.repeat_times(steps, &initial, |step, states| {
        let time = if backward { steps - 1 - step } else { step };
        let input = projected.gather(time, 0);
        let h = states[0];
        let gru = |update: Expr<'b>, candidate: Expr<'b>| {
            let update = activate(0, update);
            vec![update * h + (1.0 - update) * activate(1, candidate)]
        };
        let next = match rnn.cell {
            Cell::Simple => vec![activate(0, input + h.matmul(recurrent))],
            Cell::Gru { reset_after: true } => {
                let own = input.split_n::<3>(1);
                let past = (h.matmul(recurrent) + recurrent_bias).split_n::<3>(1);
                gru(
                    own[0] + past[0],
                    own[2] + activate(0, own[1] + past[1]) * past[2],
                )
            }
            Cell::Gru { reset_after: false } => {
                let own = input.split_n::<3>(1);
                let weights = recurrent.split_n::<3>(1);
                let reset = activate(0, own[1] + h.matmul(weights[1]));
                gru(
                    own[0] + h.matmul(weights[0]),
                    own[2] + (reset * h).matmul(weights[2]),
                )
            }
            Cell::Lstm => {
                let [admit, reveal, forget, candidate] = (input + h.matmul(recurrent)).split_n(1);
                let c =
                    activate(0, forget) * states[1] + activate(0, admit) * activate(1, candidate);
                vec![activate(0, reveal) * activate(2, c), c]
            }
        };
        let Some(lengths) = given(4) else {
            return [&next[..], &next[..1]].concat();
        };
        let counts = time.less(lengths.long()).unsqueeze(&[1]);
        let kept = next
            .iter()
            .zip(states)
            .map(|(&next, &old)| counts.select(next, old));
        kept.chain([counts.select(next[0], 0)]).collect()
    });
    results.rotate_right(1);
    if backward {
        results[0] = results[0].reverse(&[0]);
    }
    results
}
