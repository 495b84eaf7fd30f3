//! Where transposes end up in the TensorFlow graph.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_testing::{Case, conv, floats, weights};

use super::export;

/// The ops that a model is written as, without those that compute nothing.
fn ops(mut case: Case) -> String {
    let graph = export(&mut case.model).unwrap();
    let ops = graph.nodes.iter().map(|(node, _)| &*node.op);
    ops.filter(|op| !["Placeholder", "Const", "Identity"].contains(op))
        .join(" ")
}

/// What a function between two convolutions is written as.
fn between_convolutions(function: fn(Expr) -> Expr) -> String {
    let ops = ops(Case::new([floats(&[1, 2, 4, 4])], |[x]| {
        conv(function(conv(x)))
    }));
    let rest = ops.strip_prefix("Transpose Conv2D ").unwrap();
    rest.strip_suffix(" Conv2D Transpose").unwrap().into()
}

/// The last setting of the first node of this op.
fn setting(function: fn(Expr) -> Expr, op: &str) -> Vec<i64> {
    let mut case = Case::new([floats(&[1, 2, 4, 4])], |[x]| function(conv(x)));
    let nodes = export(&mut case.model).unwrap().nodes;
    let (node, _) = nodes.iter().find(|(node, _)| node.op == op).unwrap();
    let input = nodes
        .iter()
        .find(|(other, _)| Some(&other.name) == node.input.last());
    input.unwrap().1.as_ref().unwrap().ints()
}

#[test]
fn a_transpose_passes_an_op_that_keeps_its_axes() {
    assert_eq!(between_convolutions(|x| x.relu()), "Relu");
    assert_eq!(
        between_convolutions(|x| x.cast(DType::I32).cast(DType::F32)),
        "Cast Cast"
    );
    assert_eq!(between_convolutions(|x| x.split_n::<2>(1)[0]), "Split");
    assert_eq!(between_convolutions(|x| x.slice(2, 1, 3)), "StridedSlice");
    assert_eq!(between_convolutions(|x| x.pad_axis(2, 1, 0, None)), "Pad");
    assert_eq!(
        between_convolutions(|x| x.cumsum(1, false)),
        "Transpose Cumsum Transpose"
    );
}

#[test]
fn the_settings_of_the_op_move_with_its_axes() {
    assert_eq!(setting(|x| x.builder().concat(&[x, x], 1), "ConcatV2"), [3]);
    assert_eq!(
        setting(|x| x.pad_axis(2, 1, 2, None), "Pad"),
        [0, 0, 1, 2, 0, 0, 0, 0]
    );
}

#[test]
fn other_operands_follow_if_they_are_constant_or_transposed_alike() {
    assert_eq!(
        between_convolutions(|x| x * weights(x, &[2, 1, 1], 1)),
        "Mul"
    );
    assert_eq!(
        between_convolutions(|x| x.less(0).select(-x, x)),
        "Less Neg SelectV2"
    );
    let crossed = between_convolutions(|x| x + x.transpose(&[0, 1, 3, 2]));
    assert_eq!(crossed, "Transpose Transpose AddV2 Transpose");
}

#[test]
fn a_tied_embedding_is_stored_once_and_never_transposed() {
    let mut case = Case::new([floats(&[2, 20])], |[x]| {
        let table = weights(x, &[20, 20], 0);
        x.matmul(table).matmul(table.transpose(&[1, 0]))
    });
    let files = export(&mut case.model).unwrap().into_saved_model().unwrap();
    assert_eq!(files.variables.len(), 1);
    assert_eq!(ops(case), "MatMul MatMul");
}
