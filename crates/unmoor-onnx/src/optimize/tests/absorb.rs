use unmoor_graph::DType::F32;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Pooling};
use unmoor_testing::{Case, conv, floats, plain_sliding, tensor, weights};

use super::{of, optimize};

const IMAGE: &[i64] = &[1, 2, 3, 3];

/// A number for each channel of an image.
fn per_channel(x: Expr, seed: usize) -> Expr {
    weights(x, &[2, 1, 1], seed)
}

fn batch_norm(x: Expr) -> Expr {
    (x - per_channel(x, 1)) * per_channel(x, 2) + per_channel(x, 3)
}

fn dense(x: Expr) -> Expr {
    x.matmul(weights(x, &[3, 2], 0))
}

#[test]
fn a_convolution_takes_in_what_follows_for_each_channel() {
    assert_eq!(of(IMAGE, |x| batch_norm(conv(x))), "Conv(x)");
    assert_eq!(of(IMAGE, |x| conv(x) / 3.0), "Conv(x)");
    assert_eq!(of(IMAGE, |x| conv(x) * weights(x, &[2], 1)), "Mul(Conv(x))");
    assert_eq!(of(IMAGE, |x| 3.0 - conv(x)), "Sub(Conv(x))");
    assert_eq!(of(IMAGE, |x| conv(x) * f64::INFINITY), "Mul(Conv(x))");
}

#[test]
fn a_convolution_that_is_needed_twice_is_not_computed_twice() {
    assert_eq!(
        of(IMAGE, |x| (conv(x) * 2.0).max(conv(x))),
        "Max(Mul(Conv(x)), Conv(x))"
    );
}

#[test]
fn a_product_of_matrices_takes_in_a_scale_and_a_bias() {
    assert_eq!(
        of(&[2, 3], |x| (dense(x) + weights(x, &[2], 1))
            * weights(x, &[2], 2)
            - 1.0),
        "Gemm(x)"
    );
    assert_eq!(
        of(&[2, 3], |x| dense(x) + weights(x, &[2, 1], 1)),
        "Add(MatMul(x))"
    );
}

#[test]
fn above_rank_two_one_bias_is_left() {
    assert_eq!(
        of(&[2, 2, 3], |x| (dense(x) + weights(x, &[2], 1)) * 3.0 - 1.0),
        "Add(MatMul(x))"
    );
}

#[test]
fn a_layer_norm_takes_in_its_scale_and_offset() {
    let scaled_by = |shape: &[usize]| {
        of(&[2, 3], |x| {
            let b = x.builder();
            let norm = Op::LayerNorm {
                axis: -1,
                epsilon: 0.1.into(),
            };
            b.emit(norm, &[x, weights(x, &[3], 0), b.absent()]) * weights(x, shape, 1) + 1.0
        })
    };
    assert_eq!(scaled_by(&[3]), "LayerNorm(x)");
    assert_eq!(scaled_by(&[2, 1]), "Add(Mul(LayerNorm(x)))");
}

#[test]
fn two_scalings_are_one_unless_that_leaves_the_range_of_floats() {
    assert_eq!(of(&[3], |x| x * 3.0 / 7.0), "Mul(x)");
    assert_eq!(of(&[3], |x| x * 1e-20 * 1e-20), "Mul(Mul(x))");
    assert_eq!(of(&[3], |x| x + 8388608.0 - 8388608.0), "Sub(Add(x))");
}

#[test]
fn a_convolution_takes_in_a_scale_before_it_but_no_shift() {
    assert_eq!(of(IMAGE, |x| conv(x * per_channel(x, 1))), "Conv(x)");
    assert_eq!(of(IMAGE, |x| conv(x + per_channel(x, 1))), "Conv(Add(x))");
    let depthwise = of(IMAGE, |x| {
        (x * per_channel(x, 1))
            .conv(weights(x, &[2, 1, 2, 2], 0), 2, &plain_sliding())
            .unwrap()
    });
    assert_eq!(depthwise, "Conv(x)");
}

#[test]
fn a_convolution_takes_in_a_border_of_zeros() {
    assert_eq!(of(IMAGE, |x| conv(x.pad_axis(2, 1, 2, None))), "Conv(x)");
    assert_eq!(
        of(IMAGE, |x| conv(x.pad_axis(1, 1, 0, None))),
        "Conv(Pad(x))"
    );
    assert_eq!(
        of(IMAGE, |x| conv(x.pad_axis(
            2,
            1,
            2,
            Some(x.builder().scalar(x.dtype(), 1.0))
        ))),
        "Conv(Pad(x))"
    );
}

#[test]
fn both_are_taken_in_across_the_transpose_of_an_input() {
    let formula = of(&[1, 3, 3, 2], |x| {
        conv((x / 255.0).pad_axis(1, 1, 0, None).move_axis(3, 1))
    });
    assert_eq!(formula, "Conv(Transpose(x))");
}

#[test]
fn a_max_pool_takes_in_zeros_only_beside_numbers_that_are_not_negative() {
    fn pooled(x: Expr, border: i64) -> Expr {
        x.pad_axis(2, border, 0, None)
            .pool(Pooling::Max, &[2, 2], &plain_sliding())
            .unwrap()[0]
    }
    assert_eq!(of(IMAGE, |x| pooled(x.relu(), 1)), "Pool(Relu(x))");
    assert_eq!(of(IMAGE, |x| pooled(x, 1)), "Pool(Pad(x))");
    assert_eq!(of(IMAGE, |x| pooled(x.relu(), 2)), "Pool(Pad(Relu(x)))");
}

#[test]
fn a_batch_norm_that_stands_alone_is_one_node() {
    assert_eq!(of(IMAGE, batch_norm), "ChannelAffine(x)");
    assert_eq!(of(IMAGE, |x| x * weights(x, &[3], 1) + 1.0), "Add(Mul(x))");
}

/// Checks a function that first subtracts `offset`, on inputs just above that offset.
#[track_caller]
fn assert_keeps_digits(shape: &'static [i64], offset: f64, function: impl Fn(Expr) -> Expr) {
    let case = Case::new([floats(shape)], |[x]| function(x)).after(optimize);
    let sample = case.samples().remove(0);
    let numbers: Vec<_> = sample
        .floats()
        .iter()
        .map(|x| offset * (1.0 + 1e-6 * x))
        .collect();
    case.assert_unchanged_on(&[tensor(F32, sample.shape(), &numbers)]);
}

#[test]
fn a_scale_does_not_pass_a_shift_that_cancels_the_input() {
    fn swap_columns(x: Expr) -> Expr {
        x.matmul(
            x.builder()
                .constant(tensor(F32, &[2, 2], &[0.0, 1.0, 1.0, 0.0])),
        )
    }
    for (offset, scale) in [(1.7e9, 1e-3), (1000.0, 777.7)] {
        assert_keeps_digits(&[4, 2], offset, |x| (swap_columns(x) - offset) * scale);
        assert_keeps_digits(&[2, 2, 2], offset, |x| (swap_columns(x) - offset) * scale);
    }
}

#[test]
fn nor_does_a_batch_norm_take_in_such_a_mean() {
    assert_keeps_digits(IMAGE, 1.7e9, |x| {
        (x - 1.7e9) * (per_channel(x, 1) / 1000.0) + 0.5
    });
}

#[test]
fn a_bias_that_rounds_is_not_merged_with_its_opposite() {
    assert_eq!(
        of(&[2, 3], |x| dense(x) + 12582912.0 - 12582912.0),
        "Sub(Add(MatMul(x)))"
    );
    assert_eq!(
        of(&[2, 2, 3], |x| dense(x) + 12582912.0 - 12582912.0),
        "Sub(Add(MatMul(x)))"
    );
}

#[test]
fn weights_do_not_take_in_a_factor_that_would_make_them_overflow() {
    assert_eq!(
        of(&[2, 3], |x| dense(x * 1e-30) * 3e38),
        "Mul(MatMul(Mul(x)))"
    );
}
