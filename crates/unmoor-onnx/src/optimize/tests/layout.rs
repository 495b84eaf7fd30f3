use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;
use unmoor_testing::{Case, conv, floats, weights};

use super::{of, optimize};

/// The formula of a function of an image whose channels were just moved last.
#[track_caller]
fn transposed(function: fn(Expr) -> Expr) -> String {
    of(&[2, 3, 4, 5], |x| function(x.move_axis(1, 3)))
}

#[test]
fn the_transposes_between_two_convolutions_cancel() {
    let formula = transposed(|x| conv(x.relu().move_axis(3, 1)));
    assert_eq!(formula, "Conv(Relu(x))");
}

#[test]
fn a_transpose_passes_an_op_that_keeps_its_axes() {
    assert_eq!(transposed(|x| x.cast(DType::I32)), "Transpose(Cast(x))");
    assert_eq!(transposed(|x| x.cumsum(1, false)), "Transpose(CumSum(x))");
    assert_eq!(transposed(|x| x.split_n::<2>(1)[1]), "Transpose(Split(x))");
    assert_eq!(transposed(|x| x.slice(3, 1, 3)), "Transpose(Slice(x))");
    assert_eq!(
        transposed(|x| x.pad_axis(1, 1, 2, None)),
        "Transpose(Pad(x))"
    );
    assert_eq!(
        transposed(|x| x.tile(x.builder().ints(&[1, 2, 1, 3]))),
        "Transpose(Tile(x))"
    );
    assert_eq!(
        transposed(|x| x.gather(x.builder().ints(&[2, 0]), 3)),
        "Transpose(Gather(x))"
    );
    assert_eq!(
        transposed(|x| x.reshape_to(&[8, 15])),
        "Reshape(Transpose(x))"
    );
}

#[test]
fn a_transpose_passes_an_op_that_adds_or_drops_axes() {
    assert_eq!(transposed(|x| x.unsqueeze(&[1])), "Transpose(Unsqueeze(x))");
    assert_eq!(transposed(|x| x.at(1, 1)), "Transpose(Gather(x))");
    assert_eq!(
        transposed(|x| x.slice(1, 0, 1).squeeze(&[1])),
        "Transpose(Squeeze(Slice(x)))"
    );
    assert_eq!(
        transposed(|x| x.reduce(Reduction::Max, &[1, 2], false)),
        "Reduce(x)"
    );
    assert_eq!(transposed(|x| x.reduce_all(Reduction::Max)), "Reduce(x)");
    assert_eq!(
        transposed(|x| x.gather(x.builder().ints(&[2, 0]).unsqueeze(&[0]), 1)),
        "Gather(Transpose(x))"
    );
}

#[test]
fn a_softmax_is_passed_only_if_it_then_runs_along_the_last_axis() {
    assert_eq!(transposed(|x| x.softmax(2)), "Transpose(Softmax(x))");
    assert_eq!(transposed(|x| x.softmax(3)), "Softmax(Transpose(x))");
}

#[test]
fn other_operands_follow_if_they_are_constant_or_transposed_alike() {
    assert_eq!(
        transposed(|x| x.max(weights(x, &[5, 3], 0))),
        "Transpose(Max(x))"
    );
    assert_eq!(
        transposed(|x| x.builder().concat(&[x, -x], 3)),
        "Transpose(Concat(x, Neg(x)))"
    );
    assert_eq!(
        transposed(|x| x.less(0).select(-x, x)),
        "Transpose(Select(Less(x), Neg(x), x))"
    );
}

#[test]
fn a_computed_operand_follows_only_if_it_is_small() {
    let beside = |shape| {
        let inputs = [floats(&[2, 3, 4, 5]), floats(shape)];
        Case::new(inputs, |[x, y]| x.move_axis(1, 3) * y.exp())
            .after(optimize)
            .formula()
    };
    assert_eq!(
        beside(&[2, 1, 1, 3]),
        "Transpose(Mul(x, Transpose(Exp(y))))"
    );
    assert_eq!(beside(&[2, 4, 5, 3]), "Mul(Transpose(x), Exp(y))");
}

#[test]
fn a_transpose_that_moves_nothing_joins_the_next_reshape() {
    let flattened = |shape| of(shape, |x| x.transpose(&[1, 0, 2]).flatten());
    assert_eq!(flattened(&[2, 1, 3]), "Reshape(x)");
    assert_eq!(flattened(&[2, 2, 3]), "Reshape(Transpose(x))");
}

#[test]
fn a_reduction_keeps_or_drops_its_axes_in_place_of_a_reshape() {
    assert_eq!(of(&[2, 3], |x| x.sum(1).unsqueeze(&[1])), "Reduce(x)");
    assert_eq!(
        of(&[2, 3], |x| x.sum(1).unsqueeze(&[0])),
        "Unsqueeze(Reduce(x))"
    );
}
