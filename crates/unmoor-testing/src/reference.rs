//! The ops that the builder does not fold, by their definitions. All operands are constants.

use std::collections::BTreeMap;
use std::f64::consts::{FRAC_2_PI, SQRT_2, TAU};

use itertools::Itertools;
use unmoor_graph::{DType, Tensor};
use unmoor_model::Expr;
use unmoor_model::ops::{
    Binary, Border, Cell, Direction, Op, Pooling, Reduction, Rnn, Unary, Window,
};

pub fn apply<'b>(op: &Op, x: &[Expr<'b>]) -> Vec<Expr<'b>> {
    let b = x[0].builder();
    let sole = match op {
        Op::Unary(kind) => unary(*kind, x[0]),
        Op::Binary(Binary::FloorMod) if x[0].dtype().is_float() => {
            x[0] - (x[0] / x[1]).floor() * x[1]
        }
        Op::Dequantise(grid) => {
            let own = unmoor_model::Quantisation {
                grid: *grid,
                scale: x[1],
                zero: x[2],
            };
            own.dequantise_in_floats(x[0])
        }
        Op::MatMul => matmul(x[0], x[1]),
        Op::Gemm => plus(matmul(x[0], x[1]), x[2], 0),
        Op::Einsum(equation) => einsum(equation, x),
        Op::Softmax { axis, log: false } => {
            x[0].exp() / x[0].exp().reduce(Reduction::Sum, &[*axis], true)
        }
        Op::CumSum {
            axis,
            exclusive: false,
            reverse: false,
        } => {
            let sum = |at| x[0].slice(*axis, 0, at + 1).sum(*axis);
            b.stack(&(0..size(x[0], *axis)).map(sum).collect_vec(), *axis)
        }
        Op::LayerNorm { axis, epsilon } => {
            let (mean, variance) = x[0].moments(&(*axis..0).collect_vec());
            plus(
                (x[0] - mean) / (variance + f64::from(epsilon.0)).sqrt() * x[1],
                x[2],
                0,
            )
        }
        // As runtimes compute it, with the mean folded into the offset.
        Op::ChannelAffine => {
            let spatial = x[0].rank().unwrap() - 2;
            plus(
                x[0] * x[1].trailing_axes(spatial),
                x[2] - x[3] * x[1],
                spatial,
            )
        }
        Op::Prelu => x[0].relu() + x[0].min(0) * x[1],
        Op::Conv { window, groups } => conv(x, window, *groups),
        Op::Pool {
            window,
            kind: Pooling::Max,
        } => {
            let views = views(x[0], window, f64::NEG_INFINITY);
            views.into_iter().reduce(Expr::max).unwrap()
        }
        Op::Fourier {
            inverse: false,
            one_sided: false,
        } => fourier(x[0]),
        // As in onnxruntime, an empty part need not fit the others.
        Op::Concat(axis) if x.iter().any(|&part| size(part, *axis) > 0) => {
            let filled = x.iter().copied().filter(|&part| size(part, *axis) > 0);
            b.concat(&filled.collect_vec(), *axis)
        }
        Op::Scatter(None) => scatter(x),
        Op::TopK { greatest: true } => return top(x[0], x[1].number().unwrap() as usize),
        Op::Rnn(rnn) => return recur(rnn, x),
        _ => return b.emit_all(op.clone(), x),
    };
    vec![sole]
}

fn size(x: Expr, axis: i64) -> i64 {
    x.known_size(axis).unwrap()
}

fn plus<'b>(x: Expr<'b>, bias: Expr<'b>, trailing_axes: usize) -> Expr<'b> {
    if bias.is_absent() {
        x
    } else {
        x + bias.trailing_axes(trailing_axes)
    }
}

fn unary(kind: Unary, x: Expr) -> Expr {
    let gelu_argument = |x: f64| FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
    let function: &dyn Fn(f64) -> f64 = match kind {
        Unary::Gelu => &|x| x * 0.5 * libm::erfc(-x / SQRT_2),
        Unary::GeluTanh => &|x| x * 0.5 * (1.0 + gelu_argument(x).tanh()),
        Unary::HardSwish => &|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        Unary::Atan => &f64::atan,
        Unary::Clip { min, max } => return x.clamp(f64::from(min.0), f64::from(max.0)),
        Unary::HardSigmoid { slope, offset } => {
            return (x * f64::from(slope.0) + f64::from(offset.0)).clamp(0, 1);
        }
        _ => return x.unary(kind),
    };
    let numbers = x
        .constant()
        .unwrap()
        .floats()
        .into_iter()
        .map(function)
        .collect_vec();
    x.builder().floats(x.dtype(), &numbers).reshape(x.shape())
}

fn matmul<'b>(x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    let column = |at| (x * y.at(at, -1).unsqueeze(&[-2])).sum(-1);
    x.builder()
        .stack(&(0..size(y, -1)).map(column).collect_vec(), -1)
}

/// For equations with no ellipsis.
fn einsum<'b>(equation: &str, x: &[Expr<'b>]) -> Expr<'b> {
    let (terms, result) = equation.split_once("->").unwrap();
    let labels = [result, terms]
        .concat()
        .chars()
        .filter(|&label| label != ',')
        .unique()
        .collect_vec();
    let aligned = |(term, &x): (&str, &Expr<'b>)| {
        let axes: BTreeMap<_, _> = term
            .chars()
            .enumerate()
            .map(|(axis, label)| (label, axis))
            .collect();
        let order = labels
            .iter()
            .filter_map(|label| axes.get(label).copied())
            .collect_vec();
        let missing = labels.iter().positions(|label| !axes.contains_key(label));
        x.transpose(&order)
            .unsqueeze(&missing.map(|at| at as i64).collect_vec())
    };
    let product = terms
        .split(',')
        .zip(x)
        .map(aligned)
        .reduce(|a, b| a * b)
        .unwrap();
    product.reduce(
        Reduction::Sum,
        &(result.len() as i64..labels.len() as i64).collect_vec(),
        false,
    )
}

/// An image as each element of a window sees it. The window moves one pixel at a time.
fn views<'b>(image: Expr<'b>, window: &Window, outside: f64) -> Vec<Expr<'b>> {
    let b = image.builder();
    let [[top, bottom], [left, right]] = window.pads.clone().unwrap().try_into().unwrap();
    let amounts = b.ints(&[0, 0, top, left, 0, 0, bottom, right]);
    let padded = image.pad(
        Border::Constant,
        amounts,
        Some(b.scalar(image.dtype(), outside)),
    );
    let height = size(padded, 2) - window.size[0] + 1;
    let width = size(padded, 3) - window.size[1] + 1;
    let view = |(y, x): (i64, i64)| padded.slice(2, y, y + height).slice(3, x, x + width);
    (0..window.size[0])
        .cartesian_product(0..window.size[1])
        .map(view)
        .collect()
}

fn conv<'b>(x: &[Expr<'b>], window: &Window, groups: i64) -> Expr<'b> {
    let images = x[0].split(1, groups as usize, None);
    let kernels = x[1].split(0, groups as usize, None);
    let convolve = |(image, kernel): (Expr<'b>, Expr<'b>)| {
        let taps = kernel.reshape_to(&[size(kernel, 0), size(kernel, 1), -1]);
        let term = |(tap, view)| einsum("nchw,oc->nohw", &[view, taps.at(tap, 2)]);
        (0..)
            .zip(views(image, window, 0.0))
            .map(term)
            .reduce(|a, b| a + b)
            .unwrap()
    };
    let parts = images.into_iter().zip(kernels).map(convolve).collect_vec();
    plus(x[0].builder().concat(&parts, 1), x[2], 2)
}

/// For real signals.
fn fourier(x: Expr) -> Expr {
    let b = x.builder();
    let length = size(x, 1);
    let coefficient = |frequency: i64| {
        let angle = |time: i64| -TAU * (time * frequency) as f64 / length as f64;
        let waves = (0..length)
            .map(angle)
            .flat_map(|angle| [angle.cos(), angle.sin()]);
        (x * b
            .floats(x.dtype(), &waves.collect_vec())
            .reshape_to(&[length, 2]))
        .sum(1)
    };
    b.stack(&(0..length).map(coefficient).collect_vec(), 1)
}

fn scatter<'b>(x: &[Expr<'b>]) -> Expr<'b> {
    let [data, rows, updates] = [0, 1, 2].map(|at| x[at].constant().unwrap());
    let width: usize = data.shape()[1..].iter().product();
    let mut numbers = data.floats();
    for (at, (row, update)) in rows.ints().into_iter().zip(updates.floats()).enumerate() {
        numbers[row as usize * width + at % width] = update;
    }
    x[0].builder()
        .floats(data.dtype(), &numbers)
        .reshape(x[0].shape())
}

fn top(x: Expr, count: usize) -> Vec<Expr> {
    let data = x.constant().unwrap();
    let (&length, outer) = data.shape().split_last().unwrap();
    let mut values = Vec::new();
    let mut positions = Vec::new();
    for row in data.floats().chunks(length.max(1)) {
        for at in (0..length)
            .sorted_by(|&a, &b| row[b].total_cmp(&row[a]))
            .take(count)
        {
            values.push(row[at]);
            positions.push(at as f64);
        }
    }
    let shaped =
        |dtype, numbers| Tensor::from_floats(dtype, numbers).reshape(&[outer, &[count]].concat());
    let results = [shaped(x.dtype(), &values), shaped(DType::I64, &positions)];
    results.map(|tensor| x.builder().constant(tensor)).into()
}

fn recur<'b>(rnn: &Rnn, x: &[Expr<'b>]) -> Vec<Expr<'b>> {
    let runs = match rnn.direction {
        Direction::Forward => vec![recur_one_way(rnn, x, 0, false)],
        Direction::Backward => vec![recur_one_way(rnn, x, 0, true)],
        Direction::Both => vec![
            recur_one_way(rnn, x, 0, false),
            recur_one_way(rnn, x, 1, true),
        ],
    };
    let joined = |at: usize| {
        let parts = runs.iter().map(|run| run[at]).collect_vec();
        x[0].builder().stack(&parts, i64::from(at == 0))
    };
    (0..runs[0].len()).map(joined).collect()
}

/// The outputs and the last states. As in onnxruntime, a row whose given length is 0 ends in zeros.
fn recur_one_way<'b>(rnn: &Rnn, x: &[Expr<'b>], direction: i64, backward: bool) -> Vec<Expr<'b>> {
    let b = x[0].builder();
    let steps = size(x[0], 0);
    let zeros = b.filled(DType::F32, 0.0, b.ints(&[size(x[0], 1), size(x[2], 2)]));
    let own = |input: Expr<'b>, default| {
        if input.is_absent() {
            default
        } else {
            input.at(direction, 0)
        }
    };
    let [kernel, recurrent] =
        [x[1], x[2]].map(|weights| weights.at(direction, 0).transpose(&[1, 0]));
    let no_bias = b.filled(DType::F32, 0.0, b.ints(&[2 * size(kernel, 1)]));
    let [bias, recurrent_bias] = own(x[3], no_bias).split_n(0);
    let lengths = if x[4].is_absent() {
        b.int(steps)
    } else {
        x[4].long().unsqueeze(&[1])
    };
    let mut states = x[5..].iter().map(|&state| own(state, zeros)).collect_vec();
    let mut outputs = vec![zeros.unsqueeze(&[0]).slice(0, 0, 0); steps as usize + 1];
    for step in 0..steps {
        let time = if backward { steps - 1 - step } else { step };
        let input = matmul(x[0].at(time, 0), kernel) + bias;
        let next = cell(rnn, input, &states, &|h| {
            matmul(h, recurrent) + recurrent_bias
        });
        let counts = lengths.greater(time);
        outputs[time as usize] = counts.select(next[0], 0).unsqueeze(&[0]);
        for (state, next) in states.iter_mut().zip(next) {
            *state = counts.select(next, *state);
        }
    }
    let has_steps = lengths.greater(0) | b.truth(x[4].is_absent());
    let last = states.into_iter().map(|state| has_steps.select(state, 0));
    [b.concat(&outputs, 0)].into_iter().chain(last).collect()
}

fn cell<'b>(
    rnn: &Rnn,
    input: Expr<'b>,
    states: &[Expr<'b>],
    recurrent: &dyn Fn(Expr<'b>) -> Expr<'b>,
) -> Vec<Expr<'b>> {
    let activate = |at: usize, x| rnn.activations[at].map_or(x, |kind| unary(kind, x));
    let h = states[0];
    let sum = input + recurrent(h);
    match rnn.cell {
        Cell::Simple => vec![activate(0, sum)],
        Cell::Gru { reset_after } => {
            let [update, reset, _] = sum.split_n(1).map(|gate| activate(0, gate));
            let last_third = |x: Expr<'b>| x.split_n::<3>(1)[2];
            let past = if reset_after {
                reset * last_third(recurrent(h))
            } else {
                last_third(recurrent(reset * h))
            };
            vec![update * h + (1.0 - update) * activate(1, last_third(input) + past)]
        }
        Cell::Lstm => {
            let [admit, reveal, forget, candidate] = sum.split_n(1);
            let c = activate(0, forget) * states[1] + activate(0, admit) * activate(1, candidate);
            vec![activate(0, reveal) * activate(2, c), c]
        }
    }
}
