//! Ops that ONNX lacks, or lacks in this opset, in terms of those that it has.

use std::f64::consts::{FRAC_2_PI, SQRT_2, TAU};

use unmoor_graph::{DType, Tensor};
use unmoor_model::Expr;
use unmoor_model::ops::{Binary, Op, Reduction, Unary};

/// How many ops, such as adding an epsilon, may stand between a sigmoid and its logarithm.
const MAX_STEPS_TO_LOG: usize = 3;

/// Of two operands, the one that is a single known string, after the other.
pub(super) fn known_string<'b>(x: &[Expr<'b>]) -> Option<(Expr<'b>, Tensor)> {
    let orders = [(x[0], x[1]), (x[1], x[0])];
    orders
        .into_iter()
        .filter(|(_, known)| known.rank() == Some(0))
        .find_map(|(other, known)| Some((other, known.constant()?)))
}

pub(super) fn respell(value: Expr, opset: i64) -> Option<Expr> {
    let b = value.builder();
    let applied = value.def()?;
    let inputs = applied.inputs();
    let x = *inputs.first()?;
    Some(match applied.node.op {
        Op::Unary(Unary::Rsqrt) => x.sqrt().unary(Unary::Reciprocal),
        Op::Unary(Unary::Erfc) => erfc(x),
        Op::Unary(Unary::Log) => with_exact_sigmoid(x, MAX_STEPS_TO_LOG)?.log(),
        Op::Unary(Unary::Relu) if x.dtype().is_integer() => x.max(0),
        Op::Unary(Unary::Neg) if x.dtype().is_unsigned() => 0.0 - x,
        // Runtimes know these spellings, and fuse them again.
        Op::Unary(Unary::Gelu) if opset < 20 => x * ((x / SQRT_2).erf() + 1.0) * 0.5,
        Op::Unary(Unary::GeluTanh) if opset < 20 => {
            x * 0.5 * (((x + x.pow(3.0) * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0)
        }
        Op::Unary(Unary::HardSwish) if opset < 14 => {
            x * x.unary(Unary::HardSigmoid {
                slope: (1.0 / 6.0).into(),
                offset: 0.5.into(),
            })
        }
        Op::Binary(Binary::FloorMod) if x.dtype().is_float() => {
            let divisor = inputs[1];
            let rest = x.binary(Binary::TruncMod, divisor);
            let has_other_sign = !rest.equal(0) & rest.less(0).binary(Binary::Xor, divisor.less(0));
            has_other_sign.select(rest + divisor, rest)
        }
        // onnxruntime takes this remainder in float64, which cannot hold every int64.
        Op::Binary(Binary::TruncMod) if x.dtype().is_integer() => x - x / inputs[1] * inputs[1],
        Op::Binary(Binary::Equal) if x.dtype() == DType::Str && opset < 19 => {
            let (other, known) = known_string(&inputs)?;
            other.position_in(&known.reshape(&[1])).equal(0)
        }
        // onnxruntime copies only the first string of each slice, so strings are gathered one by
        // one.
        Op::Gather(axis) if x.dtype() == DType::Str && x.rank() != Some(axis as usize + 1) => {
            x.flatten().gather(
                x.count().range().reshape(x.shape()).gather(inputs[1], axis),
                0,
            )
        }
        Op::Reduce {
            kind: Reduction::Sum,
            keep,
        } if x.dtype().is_integer() => exact_sum(x, inputs[1], keep).cast(x.dtype()),
        Op::Reduce {
            kind: Reduction::Mean,
            keep,
        } if x.dtype().is_integer() => {
            let sum = exact_sum(x, inputs[1], keep);
            (sum / (x.count() / sum.count().max(1)).max(1)).cast(x.dtype())
        }
        Op::LayerNorm { axis, epsilon } if opset < 17 => {
            let (mean, variance) = x.moments(&(axis..0).collect::<Vec<_>>());
            let scaled = (x - mean) / (variance + f64::from(epsilon.0)).sqrt() * inputs[1];
            if inputs[2].is_absent() {
                scaled
            } else {
                scaled + inputs[2]
            }
        }
        Op::Fourier { inverse, .. } if opset < 17 || is_awkward_length(x) => {
            fourier_by_matrix(x, value, inverse)
        }
        Op::ListSet { grow: true } => {
            let missing = inputs[1] + 1 - x.apply(Op::ListLength);
            let grown = b.repeat_times(missing, &[x], |_, list| {
                vec![b.emit(Op::ListPush, &[list[0], inputs[2].filled_like(0.0)])]
            });
            b.emit(
                Op::ListSet { grow: false },
                &[grown[0], inputs[1], inputs[2]],
            )
        }
        _ => return None,
    })
}

/// onnxruntime's Sigmoid is quick, but off by up to 1e-7, which is all of a small result. A
/// logarithm would show that. So this builds a value again, if it follows closely from a sigmoid,
/// with a formula that keeps the tail.
fn with_exact_sigmoid(value: Expr, steps: usize) -> Option<Expr> {
    let op = value.op()?;
    let keeps_small_numbers = match op {
        Op::Unary(Unary::Sigmoid) => return Some(1.0 / ((-value.input(0)).exp() + 1.0)),
        Op::Binary(Binary::Add | Binary::Mul | Binary::Div | Binary::Min | Binary::Max) => true,
        Op::Unary(Unary::Clip { .. }) | Op::Transpose(_) | Op::Slice(_) | Op::Gather(_) => true,
        _ => op.is_reshape(),
    };
    if !keeps_small_numbers || steps == 0 {
        return None;
    }
    let inputs = value.def()?.inputs();
    let exact = |&input: &_| with_exact_sigmoid(input, steps - 1).unwrap_or(input);
    let rebuilt: Vec<_> = inputs.iter().map(exact).collect();
    (rebuilt != inputs).then(|| value.builder().emit(op, &rebuilt))
}

/// onnxruntime sums integers in float64, and saturates. Halves of 32 bits lose nothing, and wrap as
/// they should.
fn exact_sum<'b>(x: Expr<'b>, axes: Expr<'b>, keep: bool) -> Expr<'b> {
    let sum = |x: Expr<'b>| x.reduce_along(Reduction::Sum, axes, keep);
    let source = if matches!(x.op(), Some(Op::Cast(_))) {
        x.input(0)
    } else {
        x
    };
    match source.dtype() {
        DType::Bool if x.dtype().width() >= 4 => sum(x),
        narrow if narrow.is_integer() && narrow.width() <= 4 || x.dtype().width() <= 4 => {
            sum(x.long())
        }
        _ => {
            let high = x.long() / (1i64 << 32);
            sum(high) * (1i64 << 32) + sum(x.long() - high * (1i64 << 32))
        }
    }
}

/// `1 - erf(x)` would lose the tail. This Chebyshev fit keeps seven digits everywhere.
fn erfc(x: Expr) -> Expr {
    const FIT: [f64; 10] = [
        0.17087277,
        -0.82215223,
        1.48851587,
        -1.13520398,
        0.27886807,
        -0.18628806,
        0.09678418,
        0.37409196,
        1.00002368,
        -1.26551223,
    ];
    let t = 1.0 / (x.abs() * 0.5 + 1.0);
    let exponent = FIT[2..]
        .iter()
        .fold(t * FIT[0] + FIT[1], |sum, &coefficient| {
            sum * t + coefficient
        });
    let tail = t * (exponent - x * x).exp();
    x.less(0).select(2.0 - tail, tail)
}

/// onnxruntime loses digits on lengths that are no power of two. Short ones are as quick by a
/// matrix.
fn is_awkward_length(x: Expr) -> bool {
    x.known_size(1)
        .is_some_and(|length| length <= 2048 && !(length as u64).is_power_of_two())
}

fn fourier_by_matrix<'b>(x: Expr<'b>, result: Expr<'b>, inverse: bool) -> Expr<'b> {
    let b = x.builder();
    let dtype = x.dtype();
    let length = x.size(1);
    let frequencies = if result.dim(1) == x.dim(1) {
        length
    } else {
        length / 2 + 1
    };
    let turns = ((length.range().unsqueeze(&[1]) * frequencies.range()) % length).cast(dtype)
        / length.cast(dtype);
    let angles = turns * if inverse { TAU } else { -TAU };
    let cos = angles.cos();
    let sin = angles.sin();
    let real = x.at(0, 2);
    let mut parts = [real.matmul(cos), real.matmul(sin)];
    if x.known_size(2) == Some(2) {
        parts = [
            parts[0] - x.at(1, 2).matmul(sin),
            parts[1] + x.at(1, 2).matmul(cos),
        ];
    }
    if inverse {
        b.stack(&parts, 2) / length.cast(dtype)
    } else {
        b.stack(&parts, 2)
    }
}
