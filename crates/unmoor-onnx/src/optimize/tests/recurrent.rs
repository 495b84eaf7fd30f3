use unmoor_model::ops::{Cell, Unary};
use unmoor_model::{Expr, Recurrence, Unrolled};
use unmoor_testing::{Case, floats, weights};

use super::optimize;

fn run(x: Expr, activation: Unary, seed: usize) -> Unrolled {
    let recurrence = Recurrence {
        cell: Cell::Simple,
        activations: vec![Some(activation)],
        kernel: weights(x, &[3, 2], seed),
        recurrent_kernel: weights(x, &[2, 2], seed + 1),
        bias: weights(x, &[2], seed + 2),
        recurrent_bias: weights(x, &[2], seed + 3),
    };
    recurrence.run(x, &[x.builder().scalar(x.dtype(), 0.0)], None)
}

/// How many recurrent nodes two directions come to. The forward one has a tanh.
fn nodes(activation: Unary, gives_state: bool) -> usize {
    let case = Case::with_outputs([floats(&[-1, 2, 3])], |[x]| {
        let forward = run(x, Unary::Tanh, 0);
        let backward = run(x.reverse(&[0]), activation, 5).holding(x).reverse(&[0]);
        let mut outputs = vec![x.builder().concat(&[forward.holding(x), backward], 2)];
        if gives_state {
            outputs.extend(forward.states);
        }
        outputs
    });
    case.after(optimize).count("Rnn")
}

#[test]
fn two_like_directions_are_one_node() {
    assert_eq!(nodes(Unary::Tanh, false), 1);
    assert_eq!(nodes(Unary::Relu, false), 2);
}

#[test]
fn a_direction_whose_state_is_needed_is_not_run_twice() {
    assert_eq!(nodes(Unary::Tanh, true), 2);
}
