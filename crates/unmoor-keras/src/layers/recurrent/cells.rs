//! The formulas of recurrent cells. They become one native op where runtimes have it, and otherwise a loop.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{self, Unary};
use unmoor_model::{Expr, Padding, Recurrence, Sliding};

use crate::Result;
use crate::import::Call;
use crate::layers::activation::{apply, function_name, is_built_in, unary};
use crate::layers::basic::size_or_any;
use crate::layers::convolution::Convolution;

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

pub struct Run<'b> {
    /// Time-major.
    pub outputs: Expr<'b>,
    pub states: Vec<Expr<'b>>,
}

/// Lays out each gate of a cuDNN kernel as the other layers do.
fn from_cudnn<'b>(kernel: Expr<'b>, gates: i64, units: i64) -> Expr<'b> {
    let turned = |gate: Expr<'b>| gate.reshape_to(&[units, -1]).transpose(&[1, 0]);
    kernel.builder().concat(
        &kernel
            .split(1, gates as usize, None)
            .into_iter()
            .map(turned)
            .collect_vec(),
        1,
    )
}

impl<'c, 'a, 'b> Cell<'c, 'a, 'b> {
    pub fn of(c: &'c Call<'a, 'b>, x: Expr<'b>) -> Result<Self> {
        let is_cudnn = c.layer.class.starts_with("CuDNN");
        let (kind, gates) = match c
            .layer
            .family()
            .0
            .trim_start_matches("CuDNN")
            .trim_end_matches("Cell")
        {
            "SimpleRNN" => (ops::Cell::Simple, 1),
            "GRU" => (
                ops::Cell::Gru {
                    reset_after: c.flag("reset_after", is_cudnn),
                },
                3,
            ),
            "LSTM" => (ops::Cell::Lstm, 4),
            "ConvLSTM" => return Self::convolutional(c, x),
            _ => return Err(c.unsupported(format_args!("a {} is no cell", c.layer.class))),
        };
        let (x, units) = (x.with_rank(3), c.size("units")?);
        let width = gates * units;
        let mut kernel = c.weight("kernel", &[size_or_any(x, 2), width])?;
        let mut recurrent_kernel = c.weight("recurrent_kernel", &[units, width])?;
        if is_cudnn {
            (kernel, recurrent_kernel) = (
                from_cudnn(kernel, gates, units),
                from_cudnn(recurrent_kernel, gates, units),
            );
        }
        let zeros = c.b.filled(c.dtype, 0.0, c.b.ints(&[width]));
        let [bias, recurrent_bias] = match kind {
            _ if !c.flag("use_bias", true) => [zeros; 2],
            _ if is_cudnn => c.weight("bias", &[2 * width])?.split_n(0),
            ops::Cell::Gru { reset_after: true } => {
                c.weight("bias", &[2, width])?.flatten().split_n(0)
            }
            _ => [c.weight("bias", &[width])?, zeros],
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
        let (conv, units) = (Convolution::of(c)?, c.size("filters")?);
        let images = conv
            .layout
            .first(x.reshape_as(&[x.size(0) * x.size(1), x.sizes(2, i64::MAX)]));
        let kernel = conv.kernel("kernel", [size_or_any(images, 1), 4 * units])?;
        let recurrent_kernel = conv.kernel("recurrent_kernel", [units, 4 * units])?;
        let zero = c.b.scalar(c.dtype, 0.0);
        let bias = c
            .weight_if("use_bias", "bias", &[4 * units])?
            .map_or(zero, |bias| bias.trailing_axes(conv.layout.axes));
        let y = images.conv(kernel, 1, &conv.sliding)? + bias;
        let x = y.reshape_as(&[x.sizes(0, 2), y.sizes(1, i64::MAX)]);
        Ok(Self {
            c,
            kind: ops::Cell::Lstm,
            x,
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
        let (b, x) = (self.c.b, self.x);
        let (units, image) = (b.int(self.units), x.sizes(3, i64::MAX));
        let sizes = if self.is_channels_last() {
            [x.size(1), image, units]
        } else {
            [x.size(1), units, image]
        };
        b.filled(self.c.dtype, 0.0, b.sizes(&sizes))
    }

    fn is_channels_last(&self) -> bool {
        self.convolution
            .as_ref()
            .is_some_and(|conv| !conv.layout.is_first)
    }

    /// What the gates take when the config does not say, as for cuDNN's layers.
    const DEFAULTS: [(&'static str, &'static str); 2] =
        [("recurrent_activation", "sigmoid"), ("activation", "tanh")];

    /// The native op that does the same, if there is one.
    fn native(&self) -> Option<Recurrence<'b>> {
        let c = self.c;
        let activation = |(key, default)| match function_name(c, key, default)? {
            "linear" => Some(None),
            name => unary(name, c.version)
                .filter(|_| is_built_in(name, c.version))
                .filter(|kind| {
                    matches!(
                        kind,
                        Unary::Tanh | Unary::Sigmoid | Unary::Relu | Unary::HardSigmoid { .. }
                    )
                })
                .map(Some),
        };
        let (gate, main) = (
            activation(Self::DEFAULTS[0])?,
            activation(Self::DEFAULTS[1])?,
        );
        let activations = match self.kind {
            _ if self.convolution.is_some() || c.dtype != DType::F32 => return None,
            ops::Cell::Simple => vec![main],
            ops::Cell::Gru { .. } => vec![gate, main],
            ops::Cell::Lstm => vec![gate, main, main],
        };
        let reordered = |weight: Expr<'b>| {
            if self.kind != ops::Cell::Lstm {
                return weight;
            }
            let [input, forget, candidate, output] = weight.split_n(-1);
            c.b.concat(&[input, output, forget, candidate], -1)
        };
        let [kernel, recurrent_kernel, bias, recurrent_bias] = [
            self.kernel,
            self.recurrent_kernel,
            self.bias,
            self.recurrent_bias,
        ]
        .map(reordered);
        Some(Recurrence {
            cell: self.kind,
            activations,
            kernel,
            recurrent_kernel,
            bias,
            recurrent_bias,
        })
    }

    /// The next states, from the input's product with the kernel.
    fn step(&self, x: Expr<'b>, states: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        let h = states[0];
        let [gate, main] = Self::DEFAULTS.map(|(key, default)| {
            // Keras applies them in the layer's own layout, which matters to a softmax.
            move |x: Expr<'b>| match self.is_channels_last() {
                true => apply(self.c, key, default, x.move_axis(1, -1)).map(|y| y.move_axis(-1, 1)),
                false => apply(self.c, key, default, x),
            }
        });
        let recurrent = match &self.convolution {
            Some(conv) => {
                let ones = vec![1; conv.layout.axes];
                h.conv(
                    self.recurrent_kernel,
                    1,
                    &Sliding {
                        strides: ones.clone(),
                        dilations: ones,
                        padding: Padding::Same,
                    },
                )?
            }
            None => h.matmul(self.recurrent_kernel) + self.recurrent_bias,
        };
        Ok(match self.kind {
            ops::Cell::Simple => vec![main(x + recurrent)?],
            ops::Cell::Gru { reset_after } => {
                let ([x_z, x_r, x_h], [h_z, h_r, h_h]) = (x.split_n(1), recurrent.split_n(1));
                let (update, reset) = (gate(x_z + h_z)?, gate(x_r + h_r)?);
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

    fn looped(&self, initial: &[Expr<'b>], mask: Option<Expr<'b>>, zeroes: bool) -> Run<'b> {
        let (b, count) = (self.c.b, initial.len());
        let x = if self.convolution.is_some() {
            self.x
        } else {
            self.x.matmul(self.kernel) + self.bias
        };
        let moved = |x: Expr<'b>, from, to| {
            if self.is_channels_last() {
                x.move_axis(from, to)
            } else {
                x
            }
        };
        let mut carried = initial
            .iter()
            .map(|&state| moved(state, -1, 1))
            .collect_vec();
        carried.push(carried[0].filled_like(0.0));
        let results = b.repeat_times(x.size(0), &carried, |time, before| {
            let mut next = self
                .step(x.gather(time, 0), before)
                .unwrap_or_else(|fault| vec![b.refuse(fault); count]);
            next.push(next[0]);
            let mut output = next[0];
            if let Some(mask) = mask {
                let kept = mask
                    .gather(time, 0)
                    .trailing_axes(x.rank().unwrap_or(3) - 2);
                next = next
                    .iter()
                    .zip(before)
                    .map(|(&new, &old)| kept.select(new, old))
                    .collect();
                output = if zeroes {
                    kept.select(output, 0)
                } else {
                    next[count]
                };
            } else {
                next[count] = before[count];
            }
            [next, vec![output]].concat()
        });
        Run {
            outputs: moved(results[count + 1], 2, -1),
            states: results[..count]
                .iter()
                .map(|&state| moved(state, 1, -1))
                .collect(),
        }
    }

    /// Runs over the sequence. A step that the \[time, batch\] mask leaves out keeps the states, and gives zeros
    /// or else the last output.
    pub fn run(&self, initial: &[Expr<'b>], mask: Option<Expr<'b>>, zeroes: bool) -> Run<'b> {
        let Some(native) = self.native() else {
            return self.looped(initial, mask, zeroes);
        };
        let unrolled = native.run(self.x, initial, mask);
        let outputs = match mask {
            Some(mask) if zeroes => unrolled.zeroed(mask),
            _ => unrolled.holding(self.c.b.scalar(self.c.dtype, 0.0)),
        };
        Run {
            outputs,
            states: unrolled.states,
        }
    }
}
