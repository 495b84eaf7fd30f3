//! LiteRT's LSTM, with its peepholes, projection, layer norms and clipping.

use unmoor_model::ops::{Cell, Unary};
use unmoor_model::{Expr, Finding, Recurrence};

use super::{Call, Item, Memory, activation, in_both_directions, turned};
use crate::Result;

/// Where the inputs of one direction lie.
struct Layout {
    /// The first of its 17 weights.
    weights: usize,
    /// Its output state. The cell's state follows.
    state: usize,
    /// The first of its four layer norms, if the op can have any.
    norms: Option<usize>,
}

const ONE_WAY: Layout = Layout {
    weights: 1,
    state: 18,
    norms: Some(20),
};

#[derive(Clone, Copy)]
struct Gate<'b> {
    /// \[features, units\].
    kernel: Expr<'b>,
    /// \[outputs, units\].
    recurrent_kernel: Expr<'b>,
    bias: Expr<'b>,
    peephole: Option<Expr<'b>>,
    norm: Option<Expr<'b>>,
}

impl<'b> Gate<'b> {
    /// The gate of this number: input, forget, cell or output.
    fn read(c: &Call<'_, '_, 'b>, layout: &Layout, number: usize) -> Result<Self> {
        let first = layout.weights;
        let peephole = [Some(8), Some(9), None, Some(10)][number].map(|at| c.optional(first + at));
        let norm = layout.norms.map(|norms| c.optional(norms + number));
        let bias = c.bias(first + 11 + number)?;
        Ok(Self {
            kernel: c.input(first + number)?.transpose(&[1, 0]),
            recurrent_kernel: c.input(first + 4 + number)?.transpose(&[1, 0]),
            bias: bias.ok_or_else(|| Finding::invalid("a gate has no bias"))?,
            peephole: peephole.transpose()?.flatten(),
            norm: norm.transpose()?.flatten(),
        })
    }

    /// What goes into its activation. `projected` is the input times the kernel.
    fn sum(&self, projected: Expr<'b>, h: Expr<'b>, cell: Expr<'b>) -> Expr<'b> {
        const EPSILON: f64 = 1e-8;
        let mut sum = projected + h.matmul(self.recurrent_kernel);
        if let Some(peephole) = self.peephole {
            sum = sum + cell * peephole;
        }
        if let Some(scale) = self.norm {
            let (mean, variance) = sum.moments(&[1]);
            sum = (sum - mean) * (variance + EPSILON).rsqrt() * scale;
        }
        sum + self.bias
    }
}

struct Lstm<'b> {
    /// Without it, the cell admits as much as it forgets.
    input: Option<Gate<'b>>,
    forget: Gate<'b>,
    candidate: Gate<'b>,
    output: Gate<'b>,
    projection: Option<Expr<'b>>,
    projection_bias: Option<Expr<'b>>,
    activation: Option<Unary>,
    /// The bounds of the cell's state and of the projection. 0 is none.
    cell_bound: f64,
    projection_bound: f64,
}

fn bounded(x: Expr, bound: f64) -> Expr {
    if bound > 0.0 {
        x.clamp(-bound, bound)
    } else {
        x
    }
}

impl<'b> Lstm<'b> {
    fn read(c: &Call<'_, '_, 'b>, layout: &Layout) -> Result<Self> {
        let gate = |number| Gate::read(c, layout, number);
        Ok(Self {
            input: c.optional(layout.weights)?.map(|_| gate(0)).transpose()?,
            forget: gate(1)?,
            candidate: gate(2)?,
            output: gate(3)?,
            projection: c.optional(layout.weights + 15)?,
            projection_bias: c.bias(layout.weights + 16)?,
            activation: activation::named(c, 0)?,
            cell_bound: c.float(1)?,
            projection_bound: c.float(2)?,
        })
    }

    /// The same as ONNX's LSTM, if that is exact. It cannot bound the cell's state. But a tanh
    /// moves the state by less than 1 in a step, so from zeros a short sequence never gets there.
    fn native(&self, x: Expr<'b>, initial_cell: Expr<'b>) -> Option<Recurrence<'b>> {
        let gates = [self.input?, self.output, self.forget, self.candidate];
        let is_plain = |gate: &Gate| gate.peephole.is_none() && gate.norm.is_none();
        let is_short = x
            .known_size(0)
            .is_some_and(|steps| steps as f64 <= self.cell_bound);
        let stays_within = self.cell_bound <= 0.0 || is_short && initial_cell.is_all(0.0);
        let is_usual = self.projection.is_none() && self.activation == Some(Unary::Tanh);
        if !is_usual || !stays_within || !gates.iter().all(is_plain) {
            return None;
        }
        let b = x.builder();
        let bias = b.concat(&gates.map(|gate| gate.bias), 0);
        Some(Recurrence {
            cell: Cell::Lstm,
            activations: vec![Some(Unary::Sigmoid), self.activation, self.activation],
            kernel: b.concat(&gates.map(|gate| gate.kernel), 1),
            recurrent_kernel: b.concat(&gates.map(|gate| gate.recurrent_kernel), 1),
            bias,
            recurrent_bias: bias.filled_like(0.0),
        })
    }

    /// The next output and cell state. `project` gives the step's input times a gate's kernel.
    fn step(&self, project: impl Fn(&Gate<'b>) -> Expr<'b>, states: &[Expr<'b>]) -> [Expr<'b>; 2] {
        let (h, cell) = (states[0], states[1]);
        let activate = |x: Expr<'b>| self.activation.map_or(x, |kind| x.unary(kind));
        let opening =
            |gate: &Gate<'b>, cell| gate.sum(project(gate), h, cell).unary(Unary::Sigmoid);
        let kept = opening(&self.forget, cell);
        let admitted = self.input.map_or(1.0 - kept, |gate| opening(&gate, cell));
        let candidate = activate(self.candidate.sum(project(&self.candidate), h, cell));
        let cell = bounded(kept * cell + admitted * candidate, self.cell_bound);
        let revealed = opening(&self.output, cell) * activate(cell);
        let Some(projection) = self.projection else {
            return [revealed, cell];
        };
        let projected = revealed.matmul(projection.transpose(&[1, 0]));
        let projected = self
            .projection_bias
            .map_or(projected, |bias| projected + bias);
        [bounded(projected, self.projection_bound), cell]
    }
}

/// The outputs of one direction for `x` of shape \[time, batch, features\].
fn run<'b>(c: &Call<'_, '_, 'b>, x: Expr<'b>, layout: &Layout) -> Result<Expr<'b>> {
    let lstm = Lstm::read(c, layout)?;
    let memory = Memory::of(c, x, &[layout.state, layout.state + 1])?;
    if let Some(recurrence) = lstm.native(x, memory.initial[1]) {
        let unrolled = recurrence.run(x, &memory.initial, None);
        return Ok(memory.finish(c, unrolled.holding(x), &unrolled.states));
    }
    if x.known_size(0) == Some(1) {
        let last = lstm.step(|gate| x.squeeze(&[0]).matmul(gate.kernel), &memory.initial);
        return Ok(memory.finish(c, last[0].unsqueeze(&[0]), &last));
    }
    let results =
        c.b.repeat_times(x.size(0), &memory.initial, |step, states| {
            // The builder takes the products with the whole sequence out of the loop.
            let [h, cell] = lstm.step(|gate| x.matmul(gate.kernel).gather(step, 0), states);
            vec![h, cell, h]
        });
    Ok(memory.finish(c, results[2], &results))
}

pub fn one_step<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    if c.flag(3)? {
        return Err(Finding::unsupported(
            "this is the 'basic' LSTM that early converters wrote, which unmoor cannot convert",
        ));
    }
    c.ignore(&[4]);
    Ok(run(c, c.input(0)?.unsqueeze(&[0]), &ONE_WAY)?.squeeze(&[0]))
}

pub fn forward<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    if c.flag(5)? {
        return Err(Finding::unsupported(
            "this LSTM's recurrent kernels are diagonal, which unmoor cannot convert",
        ));
    }
    c.ignore(&[4]);
    let is_time_major = c.flag(3)?;
    let x = turned(c.input(0)?, is_time_major);
    Ok(turned(run(c, x, &ONE_WAY)?, is_time_major))
}

pub fn both_ways<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    c.ignore(&[5]);
    let is_time_major = c.number(4, 1_u8)? != 0;
    in_both_directions(c, [is_time_major, c.flag(3)?], 39, |x, direction| {
        let layout = Layout {
            weights: 1 + 17 * direction,
            state: 35 + 2 * direction,
            norms: None,
        };
        run(c, x, &layout)
    })
}
