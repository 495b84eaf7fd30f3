//! cuDNN's stacks of recurrent layers. A run is one direction of one layer.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Cell, Op, Unary};
use unmoor_model::{Expr, Finding, Recurrence};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[("CudnnRNN CudnnRNNV2 CudnnRNNV3", Multiple(cudnn))];

/// The kind of cell.
struct Mode {
    cell: Cell,
    activations: &'static [Unary],
    /// Where cuDNN has each of the model's gates.
    gates: &'static [i64],
}

impl Mode {
    fn of(call: &Call) -> Result<Self> {
        use Unary::{Relu, Sigmoid, Tanh};
        let gru = Cell::Gru { reset_after: true };
        let (cell, activations, gates): (_, &[_], &[_]) = match call.text("rnn_mode", "lstm") {
            "lstm" => (Cell::Lstm, &[Sigmoid, Tanh, Tanh], &[0, 3, 1, 2]),
            "gru" => (gru, &[Sigmoid, Tanh], &[1, 0, 2]),
            "rnn_tanh" => (Cell::Simple, &[Tanh], &[0]),
            "rnn_relu" => (Cell::Simple, &[Relu], &[0]),
            other => return call.unsupported("rnn_mode", other),
        };
        Ok(Self {
            cell,
            activations,
            gates,
        })
    }
}

struct Sizes {
    runs: i64,
    directions: i64,
    units: i64,
    features: i64,
}

impl Sizes {
    /// `x` and `state` are time-major.
    fn of(call: &Call, x: Expr, state: Expr) -> Result<Self> {
        let is_bidirectional = call.text("direction", "unidirectional") == "bidirectional";
        let directions = if is_bidirectional { 2 } else { 1 };
        let sizes = [state.known_size(0), state.known_size(2), x.known_size(2)];
        let sizes = sizes.map(|size| size.filter(|size| (1..1 << 20).contains(size)));
        let [Some(runs @ ..=256), Some(units), Some(features)] = sizes else {
            let cause = "the numbers of layers, units and features must be fixed";
            return Err(Finding::unsupported(cause));
        };
        Ok(Self {
            runs,
            directions,
            units,
            features,
        })
    }

    fn layers(&self) -> i64 {
        self.runs / self.directions
    }
}

fn check_options(call: &Call, x: Expr, sizes: &Sizes) -> Result<()> {
    let rate = call.float("dropout", 0.0);
    let is_training = call.flag("is_training", true);
    // Dropout lies between the layers.
    if rate > 0.0 && is_training && sizes.layers() > 1 {
        return call.unsupported("dropout", "more than 0 in training mode");
    }
    if call.int("num_proj", 0) != 0 {
        return call.unsupported("num_proj", "more than 0");
    }
    if x.dtype() != DType::F32 {
        return call.unsupported("T", x.dtype());
    }
    match call.text("input_mode", "linear_input") {
        "linear_input" => Ok(()),
        other => call.unsupported("input_mode", other),
    }
}

/// Each run with its weights. The parameters are one vector: the two matrices of each run, and then
/// the two biases of each.
fn recurrences<'b>(
    parameters: Expr<'b>,
    mode: &Mode,
    sizes: &Sizes,
) -> Result<Vec<Recurrence<'b>>> {
    let rows = mode.gates.len() as i64 * sizes.units;
    let mut offset = 0;
    let mut take = |columns: i64| {
        let gate_size = sizes.units * columns;
        let part = |gate: &i64| {
            let start = offset + gate * gate_size;
            parameters.slice(0, start, start + gate_size)
        };
        let parts = mode.gates.iter().map(part).collect_vec();
        offset += rows * columns;
        parameters.builder().concat(&parts, 0)
    };
    let mut matrices = Vec::new();
    for run in 0..sizes.runs {
        let is_first_layer = run < sizes.directions;
        let features = if is_first_layer {
            sizes.features
        } else {
            sizes.directions * sizes.units
        };
        let matrix = |columns| {
            take(columns)
                .reshape_to(&[rows, columns])
                .transpose(&[1, 0])
        };
        matrices.push([features, sizes.units].map(matrix));
    }
    let mut recurrences = Vec::new();
    for [kernel, recurrent_kernel] in matrices {
        recurrences.push(Recurrence {
            cell: mode.cell,
            activations: mode.activations.iter().copied().map(Some).collect(),
            kernel,
            recurrent_kernel,
            bias: take(1),
            recurrent_bias: take(1),
        });
    }
    let has_other_size = parameters.known_size(0).is_some_and(|size| size != offset);
    if has_other_size || sizes.runs % sizes.directions != 0 {
        return Err(Finding::invalid(
            "the number of parameters does not fit the layers",
        ));
    }
    Ok(recurrences)
}

/// Which steps of each sequence count, unless all do.
fn step_mask<'b>(call: &Call<'_, 'b>, x: Expr<'b>) -> Result<Option<Expr<'b>>> {
    let Some(lengths) = call.optional_input(4)? else {
        return Ok(None);
    };
    if lengths.op() == Some(Op::Broadcast) && lengths.input(0).fact().element() == x.dim(0) {
        return Ok(None);
    }
    Ok(Some(x.positions(0).unsqueeze(&[1]).less(lengths.long())))
}

fn cudnn<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    let mode = Mode::of(call)?;
    let [x, h, c, parameters] = call.first()?;
    let is_time_major = call.flag("time_major", true);
    // It swaps the same two axes on the way in and on the way out.
    let time_major = |value: Expr<'b>| {
        if is_time_major {
            value.with_rank(3)
        } else {
            value.transpose(&[1, 0, 2])
        }
    };
    let mut x = time_major(x);
    let mut initial = vec![time_major(h)];
    if mode.cell == Cell::Lstm {
        initial.push(time_major(c));
    }
    let sizes = Sizes::of(call, x, initial[0])?;
    check_options(call, x, &sizes)?;
    let recurrences = recurrences(parameters, &mode, &sizes)?;
    let mask = step_mask(call, x)?;

    let mut final_states = Vec::new();
    let mut outputs = Vec::new();
    for (recurrence, run) in recurrences.into_iter().zip(0..) {
        let is_backward = run % sizes.directions == 1;
        let turned = |value: Expr<'b>| {
            if is_backward {
                value.reverse(&[0])
            } else {
                value
            }
        };
        let input = turned(x);
        let states = initial.iter().map(|state| state.at(run, 0)).collect_vec();
        let unrolled = recurrence.run(input, &states, mask.map(turned));
        let output = match mask {
            Some(mask) => unrolled.zeroed(turned(mask)),
            None => unrolled.holding(x),
        };
        outputs.push(turned(output));
        final_states.push(unrolled.states);
        if outputs.len() as i64 == sizes.directions {
            x = b.concat(&std::mem::take(&mut outputs), 2);
        }
    }
    // A cell with one state gives it for both outputs.
    let stacked = |index: usize| {
        let states = final_states
            .iter()
            .map(|states| states[index.min(states.len() - 1)]);
        time_major(b.stack(&states.collect_vec(), 0))
    };
    Ok(Outputs::named(&[
        ("output", time_major(x)),
        ("output_h", stacked(0)),
        ("output_c", stacked(1)),
    ]))
}
