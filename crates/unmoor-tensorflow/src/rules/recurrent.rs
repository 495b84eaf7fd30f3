//! Fused recurrent cells and layers.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Cell, Unary};
use unmoor_model::{Expr, Finding, Recurrence};

use crate::import::{Call, Outputs, Result};

const LSTM_OUTPUTS: [&str; 7] = ["i", "cs", "f", "o", "ci", "co", "h"];

rules! {
    "LSTMBlockCell" => |op| named(lstm_step(op, op.first()?, op.inputs(3..8)?, 3.0)),
    "BlockLSTM BlockLSTMV2" => |op| {
        let ([steps, x, c, h], weights) = (op.first()?, op.inputs(4..9)?);
        let clip = if op.kind() == "BlockLSTM" { 3.0 } else { 0.0 };
        let stacks = op.b.repeat_times(steps.sole().long(), &[c, h], |step, state| {
            let gates = lstm_step(op, [x.gather(step, 0), state[0], state[1]], weights.clone(), clip);
            [&[gates[1], gates[6]], &gates[..]].concat()
        });
        named(std::array::from_fn(|at| stacks[2 + at].fit_axis(0, x.size(0))))
    },
    "GRUBlockCell" => |op| {
        let [x, h, gate_kernel, kernel, gate_bias, bias] = op.first()?;
        let [reset, update] = (op.b.concat(&[x, h], 1).matmul(gate_kernel) + gate_bias).split_n(1).map(Expr::sigmoid);
        let candidate = (op.b.concat(&[x, h * reset], 1).matmul(kernel) + bias).tanh();
        [("r", reset), ("u", update), ("c", candidate), ("h", update * h + (1.0 - update) * candidate)]
    },
    "CudnnRNN CudnnRNNV2 CudnnRNNV3" => |op| cudnn(op)?,
}

fn named(values: [Expr; 7]) -> Outputs {
    Outputs::grouped(
        LSTM_OUTPUTS
            .into_iter()
            .zip(values.map(|value| vec![value])),
    )
}

/// One step of a block LSTM, giving all of [`LSTM_OUTPUTS`].
fn lstm_step<'b>(
    op: &Call<'_, '_, 'b>,
    [x, c, h]: [Expr<'b>; 3],
    weights: Vec<Expr<'b>>,
    default_clip: f32,
) -> [Expr<'b>; 7] {
    let is_second = op.kind().ends_with("V2");
    let (clip, forget_bias) = (
        f64::from(op.float("cell_clip", default_clip)),
        op.float("forget_bias", if is_second { 0.0 } else { 1.0 }),
    );
    let has_peepholes = op.flag("use_peephole", false);
    let gate = |sum: Expr<'b>, c: Expr<'b>, peephole: usize| {
        if has_peepholes {
            sum + c * weights[peephole]
        } else {
            sum
        }
        .sigmoid()
    };

    let [input, second, third, output] =
        (op.b.concat(&[x, h], 1).matmul(weights[0]) + weights[4]).split_n(1);
    let (candidate, forget) = if is_second {
        (third, second)
    } else {
        (second, third)
    };
    let (input, forget, candidate) = (
        gate(input, c, 1),
        gate(forget + f64::from(forget_bias), c, 2),
        candidate.tanh(),
    );
    let new_c = forget * c + input * candidate;
    let new_c = if clip > 0.0 {
        new_c.clamp(-clip, clip)
    } else {
        new_c
    };
    let output = gate(output, new_c, 3);
    [
        input,
        new_c,
        forget,
        output,
        candidate,
        new_c.tanh(),
        output * new_c.tanh(),
    ]
}

/// cuDNN's parameters are one vector: each layer's and direction's matrices, and then their biases.
fn cudnn<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    use Unary::{Relu, Sigmoid, Tanh};
    // With where cuDNN has each of our gates.
    let (cell, activations, gates): (_, _, &[i64]) = match op.text("rnn_mode", "lstm") {
        "lstm" => (Cell::Lstm, vec![Sigmoid, Tanh, Tanh], &[0, 3, 1, 2]),
        "gru" => (
            Cell::Gru { reset_after: true },
            vec![Sigmoid, Tanh],
            &[1, 0, 2],
        ),
        "rnn_tanh" => (Cell::Simple, vec![Tanh], &[0]),
        "rnn_relu" => (Cell::Simple, vec![Relu], &[0]),
        other => return op.unsupported("rnn_mode", other),
    };
    let directions = if op.text("direction", "unidirectional") == "bidirectional" {
        2
    } else {
        1
    };
    let (b, [x, h, c, parameters], time_major) = (op.b, op.first()?, op.flag("time_major", true));
    let by_time = |value: Expr<'b>| {
        if time_major {
            value.with_rank(3)
        } else {
            value.transpose(&[1, 0, 2])
        }
    };
    let (mut x, initial) = (
        by_time(x),
        if cell == Cell::Lstm {
            vec![by_time(h), by_time(c)]
        } else {
            vec![by_time(h)]
        },
    );
    let sizes = [
        initial[0].known_size(0),
        initial[0].known_size(2),
        x.known_size(2),
    ]
    .map(|size| size.filter(|size| (1..1 << 20).contains(size)));
    let [Some(runs @ ..=256), Some(units), Some(features)] = sizes else {
        return Err(Finding::unsupported(
            "the numbers of layers, units and features must be fixed",
        ));
    };
    let (is_dropping, layers) = (
        (op.float("dropout", 0.0) > 0.0) & op.flag("is_training", true),
        runs / directions,
    );
    match op.text("input_mode", "linear_input") {
        _ if is_dropping && layers > 1 => {
            return op.unsupported("dropout", "more than 0 in training mode");
        }
        _ if op.int("num_proj", 0) != 0 => return op.unsupported("num_proj", "more than 0"),
        _ if x.dtype() != DType::F32 => return op.unsupported("T", x.dtype()),
        "linear_input" => {}
        other => return op.unsupported("input_mode", other),
    }

    let (count, mut offset) = (gates.len() as i64, 0);
    let mut take = |columns: i64| {
        let part = |gate: &i64| {
            parameters.slice(
                0,
                offset + gate * units * columns,
                offset + (gate + 1) * units * columns,
            )
        };
        let taken = b.concat(&gates.iter().map(part).collect_vec(), 0);
        offset += count * units * columns;
        taken
    };
    let mut matrix = |columns: i64| {
        take(columns)
            .reshape_to(&[count * units, columns])
            .transpose(&[1, 0])
    };
    let matrices = (0..runs)
        .map(|run| {
            (
                matrix(if run < directions {
                    features
                } else {
                    directions * units
                }),
                matrix(units),
            )
        })
        .collect_vec();
    let biases = (0..runs).map(|_| (take(1), take(1))).collect_vec();
    if parameters.known_size(0).is_some_and(|size| size != offset) || runs % directions != 0 {
        return Err(Finding::invalid(
            "the number of parameters does not fit the layers",
        ));
    }

    let mask = op.input(4).ok().filter(|lengths| {
        lengths.op() != Some(unmoor_model::ops::Op::Broadcast)
            || lengths.input(0).fact().element() != x.dim(0)
    });
    let mask = mask.map(|lengths| x.positions(0).unsqueeze(&[1]).less(lengths.long()));
    let mut states = Vec::new();
    for layer in 0..layers {
        let mut outputs = Vec::new();
        for run in layer * directions..(layer + 1) * directions {
            let turned = |value: Expr<'b>| {
                if run % directions == 1 {
                    value.reverse(&[0])
                } else {
                    value
                }
            };
            let ((kernel, recurrent_kernel), (bias, recurrent_bias)) =
                (matrices[run as usize], biases[run as usize]);
            let activations = activations.iter().copied().map(Some).collect();
            let recurrence = Recurrence {
                cell,
                activations,
                kernel,
                recurrent_kernel,
                bias,
                recurrent_bias,
            };
            let unrolled = recurrence.run(
                turned(x),
                &initial.iter().map(|state| state.at(run, 0)).collect_vec(),
                mask.map(turned),
            );
            outputs.push(turned(mask.map_or_else(
                || unrolled.holding(x),
                |mask| unrolled.zeroed(turned(mask)),
            )));
            states.push(unrolled.states);
        }
        x = b.concat(&outputs, 2);
    }
    let last = |at: usize| {
        by_time(
            b.stack(
                &states
                    .iter()
                    .map(|states| states[at.min(states.len() - 1)])
                    .collect_vec(),
                0,
            ),
        )
    };
    Ok([
        ("output", by_time(x)),
        ("output_h", last(0)),
        ("output_c", last(1)),
    ]
    .into())
}
