use unmoor_graph::DType::{F32, I32};
use unmoor_model::Expr;
use unmoor_model::ops::Op;
use unmoor_model::simplify::simplify;
use unmoor_testing::{Case, Input, floats, tensor};

/// `while i < y: i += stride; x *= 2`, from `i = 1`.
fn counting(stride: i64, tests_first: bool) -> Case {
    let case = Case::with_outputs([floats(&[2]), Input(I32, &[])], |[x, y]| {
        let b = x.builder();
        let start = b.scalar(I32, 1.0);
        let first = if tests_first {
            start.less(y)
        } else {
            b.truth(true)
        };
        b.repeat(b.int(i64::MAX), first, &[x, start], |_, now| {
            vec![(now[1] + stride).less(y), now[0] * 2.0, now[1] + stride]
        })
    })
    .after(simplify);
    for bound in [-3.0, 1.0, 2.0, 5.0] {
        case.assert_unchanged_on(&[case.samples().remove(0), tensor(I32, &[], &[bound])]);
    }
    case
}

#[test]
fn the_bound_of_a_counter_becomes_the_limit() {
    assert_eq!(
        counting(1, true).formula(),
        "Loop(Sub(Cast(y)), x); Loop(Sub(Cast(y)), x)"
    );
    assert_eq!(counting(1, true).count("Less"), 0);
    assert_eq!(counting(2, true).count("Less"), 2);
}

#[test]
fn a_loop_that_always_takes_its_first_step_keeps_its_test() {
    assert_eq!(counting(1, false).count("Less"), 1);
}

/// Takes `y` steps, each of which changes a list of `length` rows of zeros. Gives the stacked list.
fn filling(length: i64, change: for<'b> fn(Expr<'b>, Expr<'b>, Expr<'b>) -> Expr<'b>) -> Case {
    Case::new([floats(&[-1]), Input(I32, &[])], |[x, y]| {
        let b = x.builder();
        let zeros = b.filled(F32, 0.0, b.sizes(&[b.int(length), x.shape()]));
        let blank = b.emit(Op::ListReserve(Some(vec![None])), &[b.int(length), zeros]);
        let last = b.repeat_times(y.long(), &[blank, x], |step, now| {
            vec![change(now[0], step, now[1]), now[1].sin()]
        });
        last[0].apply(Op::ListStack)
    })
}

fn set<'b>(list: Expr<'b>, position: Expr<'b>, element: Expr<'b>) -> Expr<'b> {
    list.builder()
        .emit(Op::ListSet { grow: false }, &[list, position, element])
}

/// The number of writes to a list that are left, in a loop that keeps its values for these numbers
/// of steps.
fn writes_left(mut case: Case, steps: &[f64]) -> usize {
    simplify(&mut case.model);
    for &steps in steps {
        case.assert_unchanged_on(&[case.samples().remove(0), tensor(I32, &[], &[steps])]);
    }
    case.count("ListSet") + case.count("ListPush")
}

#[test]
fn a_list_that_is_filled_in_order_becomes_a_stacked_result() {
    assert_eq!(writes_left(filling(3, set), &[0.0, 2.0, 3.0]), 0);
    let backward = filling(3, |list, step, x| set(list, 2.0 - step, x));
    assert_eq!(writes_left(backward, &[2.0]), 1);
}

#[test]
fn so_does_one_that_is_pushed_to_if_it_starts_empty() {
    let pushing = |length| {
        filling(length, |list, _, x| {
            x.builder().emit(Op::ListPush, &[list, x])
        })
    };
    assert_eq!(writes_left(pushing(0), &[1.0, 3.0]), 0);
    assert_eq!(writes_left(pushing(1), &[3.0]), 1);
}

#[test]
fn so_does_one_whose_sole_element_is_overwritten() {
    let overwriting = |length| filling(length, |list, _, x| set(list, x.builder().int(0), x));
    assert_eq!(writes_left(overwriting(1), &[0.0, 1.0, 3.0]), 0);
    assert_eq!(writes_left(overwriting(2), &[3.0]), 1);
}

#[test]
fn a_list_that_the_loop_reads_stays() {
    let reading = filling(3, |list, step, x| {
        let first = x.builder().emit(Op::ListGet, &[list, x.builder().int(0)]);
        set(list, step, x + first)
    });
    assert_eq!(writes_left(reading, &[3.0]), 1);
}
