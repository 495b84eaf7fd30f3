//! For each respelling, a graph or an opset that needs it, and a near miss that does not.

use unmoor_graph::DType::{self, *};
use unmoor_graph::Tensor;
use unmoor_model::ops::{Binary, Cell, Op, Reduction, Unary};
use unmoor_model::{Code, Expr, Recurrence};
use unmoor_testing::{Case, Input, floats, tensor, weights};

use super::{choose_opset, legalize};

/// A function of a 2 by 4 matrix, made legal. Its values are checked too.
#[track_caller]
fn legal(opset: i64, dtype: DType, function: impl Fn(Expr) -> Expr) -> Case {
    Case::new([Input(dtype, &[2, 4])], |[x]| function(x)).after(|model| legalize(model, opset))
}

/// The same for strings, which have no samples.
fn legal_strings(opset: i64, function: fn(Expr) -> Expr) -> Case {
    let mut case = Case::new([Input(Str, &[2, 2])], |[x]| function(x));
    legalize(&mut case.model, opset);
    case
}

#[test]
fn a_function_that_onnx_lacks_is_spelled_out() {
    assert_eq!(
        legal(23, F32, |x| x.rsqrt()).formula(),
        "Reciprocal(Sqrt(x))"
    );
    assert_eq!(legal(23, F32, |x| x.unary(Unary::Erfc)).count("Erfc"), 0);
    assert_eq!(legal(23, F32, |x| x.erf()).formula(), "Erf(x)");
}

#[test]
fn an_activation_is_spelled_out_before_its_opset() {
    for (kind, name, first) in [
        (Unary::Gelu, "Gelu", 20),
        (Unary::GeluTanh, "GeluTanh", 20),
        (Unary::HardSwish, "HardSwish", 14),
    ] {
        assert_eq!(legal(first - 1, F32, |x| x.unary(kind)).count(name), 0);
        assert_eq!(legal(first, F32, |x| x.unary(kind)).count(name), 1);
    }
}

#[test]
fn a_layer_norm_is_spelled_out_before_opset_17() {
    fn norm(x: Expr) -> Expr {
        let op = Op::LayerNorm {
            axis: -1,
            epsilon: 0.1.into(),
        };
        x.builder()
            .emit(op, &[x, weights(x, &[4], 0), weights(x, &[4], 1)])
    }
    assert_eq!(legal(16, F32, norm).count("LayerNorm"), 0);
    assert_eq!(legal(17, F32, norm).formula(), "LayerNorm(x)");
}

#[test]
fn integers_have_their_own_relu_and_negation() {
    assert_eq!(legal(17, I32, |x| x.relu()).formula(), "Max(x)");
    assert_eq!(legal(17, F32, |x| x.relu()).formula(), "Relu(x)");
    assert_eq!(legal(17, U32, |x| -x).formula(), "Sub(x)");
    assert_eq!(legal(17, I32, |x| -x).formula(), "Neg(x)");
}

#[test]
fn each_type_has_only_one_of_the_two_remainders() {
    assert_eq!(legal(17, F32, |x| x % -0.75).count("FloorMod"), 0);
    assert_eq!(legal(17, I64, |x| x % -2).formula(), "FloorMod(x)");
    assert_eq!(
        legal(17, I64, |x| (-x).binary(Binary::TruncMod, 2)).count("TruncMod"),
        0
    );
    assert_eq!(
        legal(17, F32, |x| x.binary(Binary::TruncMod, 2)).formula(),
        "TruncMod(x)"
    );
}

#[test]
fn wide_integers_are_summed_in_halves() {
    let case = legal(17, I64, |x| (x * ((1i64 << 58) + 1)).sum(1));
    assert_eq!(case.count("Reduce"), 2);
    assert_eq!(
        legal(17, I32, |x| x.sum(1)).formula(),
        "Cast(Reduce(Cast(x)))"
    );
    assert_eq!(legal(17, F32, |x| x.sum(1)).formula(), "Reduce(x)");
}

#[test]
fn a_mean_of_integers_is_a_sum_and_a_division() {
    let mean = |dtype| legal(17, dtype, |x| (x * 7).reduce(Reduction::Mean, &[1], false));
    assert_eq!(mean(I32).count("Div"), 1);
    assert_eq!(mean(F32).count("Div"), 0);
}

#[test]
fn a_fourier_transform_is_a_product_before_opset_17_and_at_awkward_lengths() {
    let transform = Op::Fourier {
        inverse: false,
        one_sided: false,
    };
    let left = |opset, length: i64| {
        legal(opset, F32, |x| {
            x.slice(1, 0, length)
                .unsqueeze(&[2])
                .apply(transform.clone())
        })
        .count("Fourier")
    };
    assert_eq!([left(16, 4), left(17, 3), left(17, 4)], [0, 0, 1]);
}

#[test]
fn strings_are_compared_by_a_lookup_before_opset_19() {
    let compared = |opset| legal_strings(opset, |x| x.equal(x.builder().text("a"))).formula();
    assert_eq!(compared(18), "Equal(Lookup(x))");
    assert_eq!(compared(19), "Equal(x)");
}

#[test]
fn rows_of_strings_are_gathered_one_string_at_a_time() {
    let rows = legal_strings(17, |x| x.at(1, 0));
    assert_eq!(rows.formula(), "Gather(Reshape(x))");
    let words = Tensor::from_strings(["a", "b", "c", "d"].map(Into::into).into());
    assert_eq!(rows.run(&[words.reshape(&[2, 2])]).strings(), ["c", "d"]);
    assert_eq!(legal_strings(17, |x| x.at(1, 1)).formula(), "Gather(x)");
}

#[test]
fn a_list_is_lengthened_before_a_write_past_its_end() {
    let written = |grow| {
        Case::new([floats(&[3]), Input(I64, &[])], |[x, y]| {
            let b = x.builder();
            let list = b.emit(Op::ListFrom, &[x, b.absent()]);
            b.emit(Op::ListSet { grow }, &[list, y, x.at(0, 0)])
                .apply(Op::ListStack)
        })
        .after(|model| legalize(model, 17))
    };
    let grown = written(true);
    let result = grown.run(&[
        tensor(F32, &[3], &[1.0, 2.0, 3.0]),
        tensor(I64, &[], &[4.0]),
    ]);
    assert_eq!(result.floats(), [1.0, 2.0, 3.0, 0.0, 1.0]);
    assert_eq!((grown.count("Loop"), written(false).count("Loop")), (1, 0));
}

#[test]
fn a_type_with_no_kernel_is_widened_in_silence_if_nothing_is_lost() {
    let case = legal(17, I8, |x| x * 100);
    assert_eq!(case.formula(), "Cast(Mul(Cast(x)))");
    assert_eq!(case.model.take_warnings(), []);
    assert_eq!(legal(17, I32, |x| x * 100).formula(), "Mul(x)");
}

#[test]
fn and_narrowed_with_a_warning_if_there_is_no_wider_one() {
    let case = legal(17, F64, |x| x.unary(Unary::Atan));
    assert_eq!(case.formula(), "Cast(Atan(Cast(x)))");
    assert_eq!(case.model.take_warnings()[0].code, Code::Precision);
    assert_eq!(legal(17, F64, |x| x.sin()).formula(), "Sin(x)");
}

#[test]
fn the_opset_rises_to_what_the_model_needs_unless_one_was_asked_for() {
    let bits = Case::new([Input(I32, &[2])], |[x]| x.binary(Binary::BitAnd, 1)).model;
    assert_eq!(choose_opset(&bits, None, 17), Ok(18));
    assert_eq!(
        choose_opset(&bits, Some(17), 17).unwrap_err()[0].code,
        Code::NeedsOpset
    );
    let sum = Case::new([Input(I32, &[2])], |[x]| x + 1).model;
    assert_eq!(choose_opset(&sum, None, 17), Ok(17));
    assert_eq!(choose_opset(&sum, Some(13), 17), Ok(13));
}

#[test]
fn a_sigmoid_is_spelled_out_only_where_a_logarithm_would_show_its_tail() {
    assert_eq!(
        legal(17, F32, |x| x.sigmoid().log()).formula(),
        "Log(Div(Add(Exp(Neg(x)))))"
    );
    assert_eq!(
        legal(17, F32, |x| (x.sigmoid() + 1e-9).flatten().log()).count("Sigmoid"),
        0
    );
    assert_eq!(
        legal(17, F32, |x| x.sigmoid().exp().log()).count("Sigmoid"),
        1
    );
}

#[test]
fn a_gru_that_may_have_no_steps_is_told_its_lengths_and_keeps_its_state() {
    let last_state = |shape| {
        Case::new([floats(shape), floats(&[2, 1])], |[x, y]| {
            let gru = Recurrence {
                cell: Cell::Gru { reset_after: true },
                activations: vec![Some(Unary::Sigmoid), Some(Unary::Tanh)],
                kernel: weights(x, &[2, 3], 0),
                recurrent_kernel: weights(x, &[1, 3], 1),
                bias: weights(x, &[3], 2),
                recurrent_bias: weights(x, &[3], 3),
            };
            gru.run(x, &[y], None).states[0]
        })
        .after(|model| legalize(model, 17))
    };
    let open = last_state(&[-1, 2, 2]);
    open.assert_unchanged_on(&[Tensor::zeros(F32, &[0, 2, 2]), open.samples().remove(1)]);
    assert_eq!((open.count("Broadcast"), open.count("Select")), (1, 1));
    assert_eq!(
        last_state(&[3, 2, 2]).formula(),
        "Squeeze(Rnn(x, Unsqueeze(y)))"
    );
}
