//! The formulas of recurrent cells. They become one native op where runtimes have it, and
//! otherwise a loop.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{self, Unary};
use unmoor_model::{Expr, Padding, Recurrence};

use super::{CONVOLUTIONAL, CUDNN_GRU, CUDNN_LSTM, GRU, GRU_CELL, LSTM, LSTM_CELL};
use super::{SIMPLE, SIMPLE_CELL};
use crate::Result;
use crate::layers::activation::{apply, built_in_option, unary};
use crate::layers::basic::size_or_any;
use crate::layers::convolution::Convolution;
use crate::layers::layout::densely;
use crate::layers::{Call, Entry};

/// The option that holds one of a cell's activations, and what cuDNN's layers have in its place.
#[derive(Clone, Copy)]
struct Activation(&'static str, &'static str);

const GATE: Activation = Activation("recurrent_activation", "sigmoid");
const MAIN: Activation = Activation("activation", "tanh");

/// A cell with its weights, whose gates lie in Keras's order, before a time-major sequence.
pub struct Cell<'c, 'a, 'b> {
    c: &'c Call<'a, 'b>,
    kind: ops::Cell,
    x: Expr<'b>,
    units: i64,
    kernel: Expr<'b>,
    recurrent_kernel: Expr<'b>,
    bias: Expr<'b>,
    recurrent_bias: Expr<'b>,
    /// For a ConvLSTM, whose `x` is already convolved, and channels-first.
    convolution: Option<Convolution<'c, 'a, 'b>>,
}

/// What a masked step gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Masked {
    Zeros,
    /// That is zeros too, until a step has counted.
    LastOutput,
    State,
}

pub struct Run<'b> {
    /// Time-major.
    pub outputs: Expr<'b>,
    pub states: Vec<Expr<'b>>,
}

/// Lays out each gate of a cuDNN kernel as the other layers do.
fn from_cudnn<'b>(kernel: Expr<'b>, gates: i64, units: i64) -> Expr<'b> {
    let turned = |gate: Expr<'b>| gate.reshape_to(&[units, -1]).transpose(&[1, 0]);
    let gates = kernel.split(1, gates as usize, None);
    let gates = gates.into_iter().map(turned).collect_vec();
    kernel.builder().concat(&gates, 1)
}

impl<'c, 'a, 'b> Cell<'c, 'a, 'b> {
    pub fn of(c: &'c Call<'a, 'b>, x: Expr<'b>) -> Result<Self> {
        let is_any = |entries: &[&Entry]| entries.iter().any(|entry| c.layer.is(entry));
        let is_cudnn = is_any(&[&CUDNN_GRU, &CUDNN_LSTM]);
        let (kind, gates) = if is_any(&[&SIMPLE, &SIMPLE_CELL]) {
            (ops::Cell::Simple, 1)
        } else if is_any(&[&GRU, &GRU_CELL, &CUDNN_GRU]) {
            let reset_after = c.flag("reset_after", is_cudnn);
            (ops::Cell::Gru { reset_after }, 3)
        } else if is_any(&[&LSTM, &LSTM_CELL, &CUDNN_LSTM]) {
            (ops::Cell::Lstm, 4)
        } else if c.layer.is(&CONVOLUTIONAL) {
            return Self::convolutional(c, x);
        } else {
            return Err(c.unsupported(format_args!(
                "a {} is not a recurrent cell that unmoor knows",
                c.layer.class
            )));
        };
        let x = x.with_rank(3);
        let units = c.size("units")?;
        let width = gates * units;
        let mut kernel = c.weight("kernel", &[size_or_any(x, 2), width])?;
        let mut recurrent_kernel = c.weight("recurrent_kernel", &[units, width])?;
        if is_cudnn {
            kernel = from_cudnn(kernel, gates, units);
            recurrent_kernel = from_cudnn(recurrent_kernel, gates, units);
        }
        let zeros = c.b.filled(c.dtype, 0.0, c.b.ints(&[width]));
        let [bias, recurrent_bias] = if !c.flag("use_bias", true) {
            [zeros; 2]
        } else if is_cudnn {
            c.weight("bias", &[2 * width])?.split_n(0)
        } else if matches!(kind, ops::Cell::Gru { reset_after: true }) {
            c.weight("bias", &[2, width])?.flatten().split_n(0)
        } else {
            [c.weight("bias", &[width])?, zeros]
        };
        Ok(Self {
            c,
            kind,
            x,
            units,
            kernel,
            recurrent_kernel,
            bias,
            recurrent_bias,
            convolution: None,
        })
    }

    fn convolutional(c: &'c Call<'a, 'b>, x: Expr<'b>) -> Result<Self> {
        let conv = Convolution::of(c)?;
        let units = c.size("filters")?;
        let images = x.reshape_as(&[x.size(0) * x.size(1), x.sizes(2, i64::MAX)]);
        let images = conv.layout.first(images);
        let kernel = conv.kernel("kernel", [size_or_any(images, 1), 4 * units])?;
        let recurrent_kernel = conv.kernel("recurrent_kernel", [units, 4 * units])?;
        let zero = c.b.scalar(c.dtype, 0.0);
        let bias = c.weight_if("use_bias", "bias", &[4 * units])?;
        let bias = bias.map_or(zero, |bias| bias.trailing_axes(conv.layout.axes));
        let y = images.conv(kernel, 1, &conv.sliding)? + bias;
        Ok(Self {
            c,
            kind: ops::Cell::Lstm,
            x: y.reshape_as(&[x.sizes(0, 2), y.sizes(1, i64::MAX)]),
            units,
            kernel,
            recurrent_kernel,
            bias,
            recurrent_bias: zero,
            convolution: Some(conv),
        })
    }

    pub fn state_count(&self) -> usize {
        1 + usize::from(self.kind == ops::Cell::Lstm)
    }

    /// A state of zeros, in the layer's own layout.
    pub fn zeros(&self) -> Expr<'b> {
        let b = self.c.b;
        let units = b.int(self.units);
        let image = self.x.sizes(3, i64::MAX);
        let sizes = if self.is_channels_last() {
            [self.x.size(1), image, units]
        } else {
            [self.x.size(1), units, image]
        };
        b.filled(self.c.dtype, 0.0, b.sizes(&sizes))
    }

    fn is_channels_last(&self) -> bool {
        let convolution = self.convolution.as_ref();
        convolution.is_some_and(|conv| !conv.layout.is_first)
    }

    /// Moves the channels between the layer's own layout and ours, if the two differ.
    fn move_channels(&self, x: Expr<'b>, from: i64, to: i64) -> Expr<'b> {
        if self.is_channels_last() {
            x.move_axis(from, to)
        } else {
            x
        }
    }

    /// An activation as the native ops take it, if they do. The inner `None` is the identity.
    fn native_activation(&self, Activation(key, default): Activation) -> Option<Option<Unary>> {
        let name = built_in_option(self.c, key, default)?;
        if name == "linear" {
            return Some(None);
        }
        let kind = unary(name, self.c.version)?;
        let is_native = matches!(
            kind,
            Unary::Tanh | Unary::Sigmoid | Unary::Relu | Unary::HardSigmoid { .. }
        );
        is_native.then_some(Some(kind))
    }

    /// A weight with its gates in the order of the native op.
    fn in_native_order(&self, weight: Expr<'b>) -> Expr<'b> {
        if self.kind != ops::Cell::Lstm {
            return weight;
        }
        let [input, forget, candidate, output] = weight.split_n(-1);
        self.c.b.concat(&[input, output, forget, candidate], -1)
    }

    /// The native op that does the same, if there is one.
    fn native(&self) -> Option<Recurrence<'b>> {
        let gate = self.native_activation(GATE)?;
        let main = self.native_activation(MAIN)?;
        if self.convolution.is_some() || self.c.dtype != DType::F32 {
            return None;
        }
        let activations = match self.kind {
            ops::Cell::Simple => vec![main],
            ops::Cell::Gru { .. } => vec![gate, main],
            ops::Cell::Lstm => vec![gate, main, main],
        };
        Some(Recurrence {
            cell: self.kind,
            activations,
            kernel: self.in_native_order(self.kernel),
            recurrent_kernel: self.in_native_order(self.recurrent_kernel),
            bias: self.in_native_order(self.bias),
            recurrent_bias: self.in_native_order(self.recurrent_bias),
        })
    }

    /// Keras applies activations in the layer's own layout, which matters to a softmax.
    fn activate(&self, Activation(key, default): Activation, x: Expr<'b>) -> Result<Expr<'b>> {
        let y = apply(self.c, key, default, self.move_channels(x, 1, -1))?;
        Ok(self.move_channels(y, -1, 1))
    }

    /// The next states, from the input's product with the kernel.
    fn step(&self, x: Expr<'b>, states: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        let h = states[0];
        let gate = |x| self.activate(GATE, x);
        let main = |x| self.activate(MAIN, x);
        let recurrent = match &self.convolution {
            Some(conv) => {
                let sliding = densely(conv.layout.axes, Padding::Same);
                h.conv(self.recurrent_kernel, 1, &sliding)?
            }
            None => h.matmul(self.recurrent_kernel) + self.recurrent_bias,
        };
        Ok(match self.kind {
            ops::Cell::Simple => vec![main(x + recurrent)?],
            ops::Cell::Gru { reset_after } => {
                let [x_z, x_r, x_h] = x.split_n(1);
                let [h_z, h_r, h_h] = recurrent.split_n(1);
                let update = gate(x_z + h_z)?;
                let reset = gate(x_r + h_r)?;
                let past = if reset_after {
                    reset * h_h
                } else {
                    (reset * h).matmul(self.recurrent_kernel.split_n::<3>(1)[2])
                };
                vec![update * h + (1.0 - update) * main(x_h + past)?]
            }
            ops::Cell::Lstm => {
                let [input, forget, candidate, output] = (x + recurrent).split_n(1);
                let carry = gate(forget)? * states[1] + gate(input)? * main(candidate)?;
                vec![gate(output)? * main(carry)?, carry]
            }
        })
    }

    fn looped(&self, initial: &[Expr<'b>], mask: Option<Expr<'b>>, masked: Masked) -> Run<'b> {
        let b = self.c.b;
        let count = initial.len();
        let x = match self.convolution {
            Some(_) => self.x,
            None => self.x.matmul(self.kernel) + self.bias,
        };
        // The loop carries the states, and then the last output that was not masked.
        let inward = |&state: &Expr<'b>| self.move_channels(state, -1, 1);
        let mut carried = initial.iter().map(inward).collect_vec();
        carried.push(carried[0].filled_like(0.0));
        let results = b.repeat_times(x.size(0), &carried, |time, before| {
            let states = self.step(x.gather(time, 0), before);
            let mut next = states.unwrap_or_else(|fault| vec![b.refuse(fault); count]);
            let output = next[0];
            let Some(mask) = mask else {
                next.extend([before[count], output]);
                return next;
            };
            let feature_axes = x.rank().unwrap_or(3) - 2;
            let is_kept = mask.gather(time, 0).trailing_axes(feature_axes);
            next.push(output);
            for (new, &old) in next.iter_mut().zip(before) {
                *new = is_kept.select(*new, old);
            }
            next.push(match masked {
                Masked::Zeros => is_kept.select(output, 0),
                Masked::LastOutput => next[count],
                Masked::State => next[0],
            });
            next
        });
        let outward = |&state: &Expr<'b>| self.move_channels(state, 1, -1);
        Run {
            outputs: self.move_channels(results[count + 1], 2, -1),
            states: results[..count].iter().map(outward).collect(),
        }
    }

    /// Runs over the sequence. A step that the \[time, batch\] mask leaves out keeps the states.
    pub fn run(&self, initial: &[Expr<'b>], mask: Option<Expr<'b>>, masked: Masked) -> Run<'b> {
        let Some(native) = self.native() else {
            return self.looped(initial, mask, masked);
        };
        let unrolled = native.run(self.x, initial, mask);
        let outputs = match (mask, masked) {
            (Some(mask), Masked::Zeros) => unrolled.zeroed(mask),
            (_, Masked::State) if !initial[0].is_all(0.0) => unrolled.holding(initial[0]),
            _ => unrolled.holding(self.c.b.scalar(self.c.dtype, 0.0)),
        };
        Run {
            outputs,
            states: unrolled.states,
        }
    }
}
