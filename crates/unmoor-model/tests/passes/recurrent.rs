//! Loops over a sequence of 3 steps, a batch of 2 and 3 features, with 2 units.

use unmoor_graph::DType::{Bool, I64};
use unmoor_model::Expr;
use unmoor_model::simplify::simplify;
use unmoor_testing::{Case, Input, floats, tensor, weights};

/// Gives the next states, for one element of the sequence and the states before.
type Step = for<'b> fn(Expr<'b>, &[Expr<'b>]) -> Vec<Expr<'b>>;

/// Gives the last states and the first state of every step.
fn looped(states: usize, step: Step) -> Case {
    Case::with_outputs([floats(&[-1, 2, 3]), floats(&[2, 2])], |[x, y]| {
        x.builder()
            .repeat_times(x.size(0), &[y, -y][..states], |time, now| {
                let next = step(x.gather(time, 0), now);
                [&next[..], &next[..1]].concat()
            })
    })
    .after(simplify)
}

#[track_caller]
fn assert_native(case: &Case, is_native: bool) {
    assert_eq!(case.count("Rnn"), usize::from(is_native));
    assert_eq!(case.count("Loop"), usize::from(!is_native));
}

/// `x @ kernel + h @ recurrent_kernel + bias`, with weights of its own for each seed.
fn gate<'b>(x: Expr<'b>, h: Expr<'b>, seed: usize) -> Expr<'b> {
    x.matmul(weights(x, &[3, 2], seed))
        + h.matmul(weights(x, &[2, 2], seed + 9))
        + weights(x, &[2], seed)
}

#[test]
fn one_gate_is_a_simple_rnn() {
    assert_native(&looped(1, |x, h| vec![gate(x, h[0], 0).tanh()]), true);
    assert_native(&looped(1, |x, h| vec![gate(x, h[0], 0).sin()]), false);
    assert_native(
        &looped(1, |x, h| vec![(gate(x, h[0], 0) + h[0]).tanh()]),
        false,
    );
}

#[test]
fn one_product_of_the_joined_input_and_state_is_a_gate_too() {
    let case = looped(1, |x, h| {
        vec![
            x.builder()
                .concat(&[x, h[0]], 1)
                .matmul(weights(x, &[5, 2], 0))
                .tanh(),
        ]
    });
    assert_native(&case, true);
}

fn lstm<'b>(gates: [Expr<'b>; 4], c: Expr<'b>) -> Vec<Expr<'b>> {
    let [input, forget, candidate, output] = gates;
    let c = (forget + 1.0).sigmoid() * c + input.sigmoid() * candidate.tanh();
    vec![output.sigmoid() * c.tanh(), c]
}

fn four_gates<'b>(x: Expr<'b>, h: Expr<'b>) -> Expr<'b> {
    x.matmul(weights(x, &[3, 8], 0)) + h.matmul(weights(x, &[2, 8], 1)) + weights(x, &[8], 2)
}

#[test]
fn an_lstm_is_found_however_its_gates_are_cut() {
    assert_native(
        &looped(2, |x, s| lstm(four_gates(x, s[0]).split_n(1), s[1])),
        true,
    );
    assert_native(
        &looped(2, |x, s| {
            lstm(
                [6, 0, 4, 2].map(|at| four_gates(x, s[0]).slice(1, at, at + 2)),
                s[1],
            )
        }),
        true,
    );
    assert_native(
        &looped(2, |x, s| {
            lstm([0, 1, 2, 3].map(|seed| gate(x, s[0], seed)), s[1])
        }),
        true,
    );
}

#[test]
fn an_lstm_with_a_peephole_stays_a_loop() {
    let case = looped(2, |x, s| {
        let [input, forget, candidate, output] = four_gates(x, s[0]).split_n(1);
        lstm([input + s[1] * 0.5, forget, candidate, output], s[1])
    });
    assert_native(&case, false);
}

fn gru<'b>(x: Expr<'b>, h: Expr<'b>, candidate: Expr<'b>, whole: f64) -> Vec<Expr<'b>> {
    let update = gate(x, h, 0).sigmoid();
    vec![update * h + (whole - update) * candidate.tanh()]
}

#[test]
fn a_gru_is_found_with_its_reset_before_or_after_the_product() {
    fn before<'b>(x: Expr<'b>, h: Expr<'b>) -> Expr<'b> {
        gate(x, gate(x, h, 1).sigmoid() * h, 2)
    }
    fn after<'b>(x: Expr<'b>, h: Expr<'b>) -> Expr<'b> {
        let past = h.matmul(weights(x, &[2, 2], 3)) + weights(x, &[2], 4);
        x.matmul(weights(x, &[3, 2], 5)) + gate(x, h, 1).sigmoid() * past
    }
    assert_native(&looped(1, |x, h| gru(x, h[0], before(x, h[0]), 1.0)), true);
    assert_native(&looped(1, |x, h| gru(x, h[0], after(x, h[0]), 1.0)), true);
    assert_native(&looped(1, |x, h| gru(x, h[0], after(x, h[0]), 0.9)), false);
}

/// A simple RNN whose state is held where `keeps`, of the third input and the time, is false.
fn masked(mask: Input, keeps: for<'b> fn(Expr<'b>, Expr<'b>) -> Expr<'b>) -> Case {
    Case::with_outputs([floats(&[3, 2, 3]), floats(&[2, 2]), mask], |[x, y, z]| {
        x.builder().repeat_times(x.size(0), &[y], |time, h| {
            let new = gate(x.gather(time, 0), h[0], 0).tanh();
            let held = keeps(z, time).select(new, h[0]);
            vec![held, held, keeps(z, time).select(new, 0)]
        })
    })
    .after(simplify)
}

#[test]
fn a_mask_must_have_one_truth_for_each_row() {
    assert_native(
        &masked(Input(Bool, &[3, 2, 1]), |mask, time| mask.gather(time, 0)),
        true,
    );
    assert_native(
        &masked(Input(Bool, &[3, 2, 2]), |mask, time| mask.gather(time, 0)),
        false,
    );
}

#[test]
fn lengths_are_a_mask() {
    assert_native(
        &masked(Input(I64, &[2]), |lengths, time| {
            !lengths.less_equal(time).unsqueeze(&[1])
        }),
        true,
    );
    assert_native(
        &masked(Input(I64, &[2]), |lengths, time| {
            !lengths.equal(time).unsqueeze(&[1])
        }),
        false,
    );
}

#[test]
fn a_loop_that_takes_no_step_gives_its_initial_values() {
    let mut case = Case::with_outputs(
        [floats(&[3, 2, 3]), floats(&[2, 2]), Input(I64, &[])],
        |[x, y, z]| {
            x.builder().repeat_times(z, &[y, -y], |time, h| {
                vec![gate(x.gather(time, 0), h[0], 0).tanh(); 3]
            })
        },
    );
    case = case.after(simplify);
    assert_native(&case, true);
    for limit in [-1.0, 0.0, 1.0] {
        let mut inputs = case.samples();
        inputs[2] = tensor(I64, &[], &[limit]);
        case.assert_unchanged_on(&inputs);
    }
}

#[test]
fn large_biases_are_not_added_up() {
    let rounded = looped(1, |x, h| {
        vec![(gate(x, h[0], 0) + 12582912.0 + -12582912.0).tanh()]
    });
    assert_native(&rounded, false);
}
