//! The forms that the builder gives an op as it is added.

use unmoor_graph::DType::{Bool, F16, F32, F64, I32, I64};
use unmoor_model::ops::{Border, Op, Reduction};
use unmoor_model::{Builder, Expr};
use unmoor_testing::{Case, Input, floats, tensor, weights};

/// The formula that a function of a float32 input of this shape comes to.
fn of(shape: &'static [i64], function: fn(Expr) -> Expr) -> String {
    Case::new([floats(shape)], |[x]| function(x)).formula()
}

fn ints<'b>(beside: Expr<'b>, numbers: &[i64]) -> Expr<'b> {
    beside.builder().ints(numbers)
}

#[test]
fn a_result_with_no_elements_is_a_constant() {
    assert_eq!(of(&[2, 3], |x| x.slice(1, 2, 2)), "constant");
    assert_eq!(of(&[-1, 3], |x| x.slice(1, 2, 2)), "Slice(x)");
}

#[test]
fn an_op_that_moves_nothing_is_dropped() {
    assert_eq!(of(&[2, 3], |x| x.reshape_to(&[2, -1])), "x");
    assert_eq!(of(&[2, 3], |x| x.reshape_to(&[3, -1])), "Reshape(x)");
    assert_eq!(of(&[2, 3], |x| x.broadcast(ints(x, &[3]))), "x");
    assert_eq!(of(&[2, 1], |x| x.broadcast(ints(x, &[3]))), "Broadcast(x)");
    assert_eq!(of(&[2], |x| x.tile(ints(x, &[1]))), "x");
    assert_eq!(of(&[2], |x| x.tile(ints(x, &[2]))), "Tile(x)");
    assert_eq!(of(&[2], |x| x.split(0, 1, None)[0]), "x");
    assert_eq!(of(&[2], |x| x.split(0, 2, None)[0]), "Split(x)");
    assert_eq!(of(&[1], |x| x.squeeze(&[])), "x");
    assert_eq!(of(&[1], |x| x.squeeze(&[0])), "Squeeze(x)");
    assert_eq!(
        of(&[2], |x| x.pad(Border::Reflect, ints(x, &[0, 0]), None)),
        "x"
    );
    assert_eq!(
        of(&[2], |x| x.pad(Border::Constant, ints(x, &[1, -1]), None)),
        "Pad(x)"
    );
    assert_eq!(of(&[3], |x| x.slice(0, 0, 9)), "x");
    assert_eq!(of(&[3], |x| x.reverse(&[0])), "Slice(x)");
}

#[test]
fn a_reduction_along_no_axis_is_dropped() {
    assert_eq!(of(&[3], |x| x.reduce(Reduction::Sum, &[], false)), "x");
    assert_eq!(of(&[], |x| x.reduce_all(Reduction::Sum)), "x");
    assert_eq!(of(&[3], |x| x.reduce_all(Reduction::Sum)), "Reduce(x)");
}

#[test]
fn two_transposes_are_one_or_none() {
    assert_eq!(
        of(&[2, 3, 4], |x| x
            .transpose(&[1, 2, 0])
            .transpose(&[2, 0, 1])),
        "x"
    );
    let case = Case::new([floats(&[2, 3, 4])], |[x]| {
        x.transpose(&[1, 0, 2]).transpose(&[0, 2, 1])
    });
    assert_eq!(case.formula(), "Transpose(x)");
    assert_eq!(case.output().op(), Some(Op::Transpose(vec![1, 2, 0])));
}

#[test]
fn a_cast_that_loses_nothing_is_skipped() {
    assert_eq!(of(&[2], |x| x.cast(F64).cast(F32)), "x");
    assert_eq!(of(&[2], |x| x.cast(F16).cast(F32)), "Cast(Cast(x))");
    assert_eq!(of(&[-1], |x| x.shape().cast(I32).long()), "Shape(x)");
}

#[test]
fn two_negations_and_two_reversals_cancel() {
    assert_eq!(of(&[2], |x| !!x.less(0)), "Less(x)");
    assert_eq!(of(&[2], |x| !x.less(0)), "Not(Less(x))");
    assert_eq!(of(&[2, 2], |x| x.reverse(&[0]).reverse(&[0])), "x");
    assert_eq!(
        of(&[2, 2], |x| x.reverse(&[0]).reverse(&[1])),
        "Slice(Slice(x))"
    );
}

#[test]
fn a_concat_loses_its_empty_parts() {
    assert_eq!(
        of(&[2], |x| x.builder().concat(&[x.slice(0, 0, 0), x], 0)),
        "x"
    );
    assert_eq!(
        of(&[2], |x| x.builder().concat(&[x.slice(0, 0, 1), x], 0)),
        "Concat(Slice(x), x)"
    );
}

#[test]
fn a_concat_joins_fixed_sizes_that_are_neighbours() {
    let b = Builder::default();
    let open = b.input(I64, Some(&[1]));
    let parts = |parts: &[Expr]| b.concat(parts, 0).def().unwrap().node.inputs.clone();
    assert_eq!(
        parts(&[open, b.ints(&[2]), b.ints(&[3])]),
        [open.id(), b.ints(&[2, 3]).id()]
    );
    assert_eq!(parts(&[b.ints(&[2]), open, b.ints(&[3])]).len(), 3);
}

#[test]
fn reshapes_in_a_row_are_one_or_none() {
    assert_eq!(of(&[2, 3], |x| x.flatten().reshape_to(&[2, 3])), "x");
    assert_eq!(
        of(&[2, 3], |x| x.flatten().reshape_to(&[3, 2])),
        "Reshape(x)"
    );
    assert_eq!(
        of(&[2, 3], |x| x.flatten().relu().reshape_to(&[2, 3])),
        "Reshape(Relu(Reshape(x)))"
    );
    let computed = Case::new([floats(&[2, 3]), Input(I64, &[2])], |[x, y]| {
        x.flatten().reshape(y)
    });
    assert_eq!(computed.formula(), "Reshape(x, y)");
}

#[test]
fn a_computed_shape_becomes_a_constant_that_copies_sizes() {
    let copied = Case::new([floats(&[-1, -1, 6])], |[x]| {
        x.reshape_as(&[x.sizes(0, 2), ints(x, &[2, 3])])
    });
    assert_eq!(
        copied.output().input(1).fact().ints(),
        Some(vec![0, 0, 2, 3])
    );
    let swapped = Case::new([floats(&[-1, -1])], |[x]| {
        x.reshape_as(&[x.size(1), x.size(0)])
    });
    assert!(swapped.output().input(1).constant().is_none());
}

#[test]
fn a_neutral_operand_is_dropped_unless_it_broadcasts() {
    assert_eq!(of(&[2], |x| (0.0 + 1.0 * x - 0.0).pow(1.0) / 1.0), "x");
    assert_eq!(of(&[2], |x| 0.0 - x), "Sub(x)");
    assert_eq!(of(&[2], |x| 1.0 / x), "Div(x)");
    assert_eq!(
        of(&[2], |x| x + x.builder().filled(F32, 0.0, ints(x, &[3, 2]))),
        "Add(x)"
    );
}

#[test]
fn a_square_is_a_product_and_a_maximum_with_itself_is_nothing() {
    assert_eq!(of(&[2], |x| x.pow(2.0)), "Mul(x, x)");
    assert_eq!(of(&[2], |x| x.pow(3.0)), "Pow(x)");
    assert_eq!(of(&[2], |x| x.max(x)), "x");
    assert_eq!(of(&[2], |x| x.max(-x)), "Max(x, Neg(x))");
}

#[test]
fn a_size_is_never_negative_but_may_be_zero() {
    let truth = |test: fn(Expr) -> Expr| {
        Case::new([floats(&[-1])], |[x]| test(x.size(0)))
            .output()
            .number()
    };
    assert_eq!(truth(|size| size.greater_equal(0)), Some(1.0));
    assert_eq!(truth(|size| size.less(0)), Some(0.0));
    assert_eq!(truth(|size| size.equal(size)), Some(1.0));
    assert_eq!(truth(|size| size.greater(0)), None);
    assert_eq!(truth(|size| size.equal(0)), None);
}

#[test]
fn a_decided_selection_is_its_side() {
    assert_eq!(of(&[2], |x| x.builder().truth(false).select(-x, x)), "x");
    assert_eq!(of(&[2], |x| x.less(0).select(x, x)), "x");
    assert_eq!(
        of(&[2], |x| x.builder().truth(false).select(x, 1.0)),
        "Select(x)"
    );
    assert_eq!(
        of(&[2], |x| (!x.less(0)).select(x, -x)),
        "Select(Less(x), Neg(x), x)"
    );
}

#[test]
fn a_broadcast_that_the_op_does_itself_is_dropped() {
    let formula = |other| {
        Case::new([floats(&[2, 1]), floats(other)], |[x, y]| {
            x.tile(ints(x, &[1, 3])) * y
        })
        .formula()
    };
    assert_eq!(formula(&[2, 3]), "Mul(x, y)");
    assert_eq!(formula(&[2, 1]), "Mul(Tile(x), y)");
    let repeated = Case::new([floats(&[2]), floats(&[4])], |[x, y]| {
        x.tile(ints(x, &[2])) * y
    });
    assert_eq!(repeated.formula(), "Mul(Tile(x), y)");
}

#[test]
fn a_size_is_read_from_the_input_that_has_it() {
    assert_eq!(of(&[-1, 3], |x| x.exp().size(0)), "Gather(Shape(x))");
    assert_eq!(of(&[-1, 3], |x| x.exp().size(1)), "constant");
    assert_eq!(
        of(&[-1], |x| x.slice(0, 1, 9).size(0)),
        "Gather(Shape(Slice(x)))"
    );
    assert_eq!(
        of(&[-1, 3], |x| x.slice(0, 1, 9).transpose(&[1, 0]).shape()),
        "Gather(Shape(Slice(x)))"
    );
}

#[test]
fn a_gather_of_everything_is_dropped() {
    assert_eq!(of(&[3], |x| x.gather(ints(x, &[0, 1, 2]), 0)), "x");
    assert_eq!(of(&[-1], |x| x.gather(x.positions(0), 0)), "x");
    assert_eq!(of(&[3], |x| x.gather(ints(x, &[0, 1]), 0)), "Gather(x)");
    assert_eq!(of(&[3], |x| x.unsqueeze(&[0]).at(0, 0)), "x");
    assert_eq!(
        of(&[3], |x| x.unsqueeze(&[0]).at(0, 1)),
        "Gather(Unsqueeze(x))"
    );
}

#[test]
fn fixed_gathers_in_a_row_are_one() {
    let case = Case::new([floats(&[3])], |[x]| {
        x.gather(ints(x, &[2, 0]), 0).at(0, 0).unsqueeze(&[0])
    });
    assert_eq!(case.formula(), "Gather(x)");
    assert_eq!(
        case.run(&[tensor(F32, &[3], &[5.0, 6.0, 7.0])]).floats(),
        [7.0]
    );
    let open = Case::new([floats(&[3]), Input(I64, &[2])], |[x, y]| {
        x.gather(y, 0).at(0, 0)
    });
    assert_eq!(open.formula(), "Gather(Gather(x, y))");
}

#[test]
fn arithmetic_on_sizes_stays_in_int64() {
    assert_eq!(
        of(&[-1], |x| (x.shape().cast(I32) * 2).long()),
        "Mul(Shape(x))"
    );
    let numbers = Case::new([Input(I64, &[1])], |[x]| (x.cast(I32) * 2).long());
    assert_eq!(numbers.formula(), "Cast(Mul(Cast(x)))");
}

#[test]
fn constants_fold_unless_they_would_swell_the_file() {
    assert_eq!(
        of(&[], |x| weights(x, &[3], 0).exp().tile(ints(x, &[2]))),
        "constant"
    );
    assert_eq!(
        of(&[], |x| weights(x, &[3], 0).tile(ints(x, &[9000]))),
        "Tile()"
    );
}

#[test]
fn equal_nodes_are_one_unless_they_are_random() {
    let random = Op::Random { normal: true };
    let case = Case::new([floats(&[2])], |[x]| {
        x.exp() + x.exp() + x.apply(random.clone()) + x.apply(random.clone())
    });
    assert_eq!((case.count("Exp"), case.count("Random")), (1, 2));
}

#[test]
fn a_branch_on_a_constant_is_its_side() {
    let formula = |condition: fn(Expr) -> Expr| {
        let inputs = [floats(&[2]), Input(Bool, &[])];
        Case::with_outputs(inputs, |[x, y]| {
            x.builder()
                .branch(condition(y), |taken| vec![if taken { x.exp() } else { -x }])
        })
        .formula()
    };
    assert_eq!(formula(|y| y.builder().truth(false)), "Neg(x)");
    assert_eq!(formula(|y| y), "If(y)");
}

#[test]
fn what_a_loop_does_not_change_moves_before_it_unless_it_may_fail() {
    let b = Builder::default();
    let x = b.input(F32, Some(&[-1]));
    let last = b.repeat_times(x.size(0), &[x, x], |_, carried| {
        assert_eq!(x.exp().scope().depth(), 0);
        assert_eq!(x.at(0, 0).scope().depth(), 1);
        vec![carried[0], carried[1].exp()]
    });
    assert!(last[0] == x && last[1] != x);
}

fn list_of(x: Expr) -> Expr {
    x.builder().emit(Op::ListFrom, &[x, x.builder().absent()])
}

#[test]
fn a_list_of_the_rows_of_a_tensor_is_that_tensor() {
    assert_eq!(of(&[3, 2], |x| list_of(x).apply(Op::ListStack)), "x");
    assert_eq!(
        of(&[-1, 2], |x| list_of(x).apply(Op::ListLength)),
        "Gather(Shape(x))"
    );
    assert_eq!(
        of(&[3, 2], |x| x
            .builder()
            .emit(Op::ListGet, &[list_of(x), x.builder().int(1)])),
        "Gather(x)"
    );
    let runs = |op: Op| {
        Case::new([floats(&[3])], |[x]| {
            x.builder()
                .emit(Op::ListFrom, &[x, ints(x, &[1, 2])])
                .apply(op.clone())
        })
        .formula()
    };
    assert_eq!(runs(Op::ListConcat), "x");
    assert_eq!(runs(Op::ListStack), "ListStack(ListFrom(x))");
}

#[test]
fn a_pop_undoes_a_push() {
    let b = Builder::default();
    let list = list_of(b.input(F32, Some(&[-1])));
    assert!(
        b.emit(Op::ListPush, &[list, b.scalar(F32, 1.0)])
            .apply(Op::ListPop)
            == list
    );
    assert_eq!(list.apply(Op::ListPop).op(), Some(Op::ListPop));
}

#[test]
fn a_list_that_is_written_at_fixed_positions_is_a_stack() {
    let written = |position: fn(Expr) -> Expr| {
        Case::new([floats(&[]), Input(I64, &[])], |[x, y]| {
            let b = x.builder();
            let blank = b.emit(
                Op::ListReserve(None),
                &[b.int(2), b.floats(F32, &[0.0, 0.0])],
            );
            b.emit(Op::ListSet { grow: false }, &[blank, position(y), x])
                .apply(Op::ListStack)
        })
    };
    let fixed = written(|y| y.builder().int(1));
    assert_eq!(fixed.formula(), "Concat(Unsqueeze(x))");
    assert_eq!(fixed.run(&[tensor(F32, &[], &[5.0])]).floats(), [0.0, 5.0]);
    assert_eq!(written(|y| y).count("ListStack"), 1);
}
