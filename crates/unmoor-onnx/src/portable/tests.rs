use unmoor_model::Expr;
use unmoor_model::ops::Unary;
use unmoor_testing::{Case, floats};

use super::{Runtimes, adapt};

fn sum_of_sines(x: Expr, steps: i64) -> Expr {
    let b = x.builder();
    let results = b.repeat_times(b.int(steps), &[x], |_, last| vec![last[0].sin(); 2]);
    results[0] + results[1].sum(0)
}

fn loops_left(steps: i64, opencv: bool) -> usize {
    let runtimes = Runtimes {
        opencv,
        ..Runtimes::default()
    };
    let case = Case::new([floats(&[2])], |[x]| sum_of_sines(x, steps));
    case.after(|model| adapt(model, &runtimes)).count("Loop")
}

#[test]
fn a_loop_is_written_out_only_for_opencv_and_only_if_it_is_short() {
    assert_eq!(loops_left(3, true), 0);
    assert_eq!(loops_left(3, false), 1);
    assert_eq!(loops_left(2049, true), 1);
}

#[test]
fn a_hard_sigmoid_changes_its_slope_only_where_it_gates_another_value() {
    let gate = Unary::HardSigmoid {
        slope: (1.0 / 6.0).into(),
        offset: 0.5.into(),
    };
    let products = |is_own: bool| {
        let case = Case::new([floats(&[2])], |[x]| {
            x.unary(gate) * if is_own { x } else { x.sin() }
        });
        case.after(|model| adapt(model, &Runtimes::default()))
            .count("Mul")
    };
    assert_eq!((products(true), products(false)), (1, 2));
}
