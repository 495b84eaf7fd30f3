//! The fused cells of TensorFlow 1's `contrib.rnn`.

use itertools::Itertools;
use unmoor_model::Expr;

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("LSTMBlockCell", Multiple(lstm_cell)),
    ("BlockLSTM BlockLSTMV2", Multiple(lstm_layer)),
    ("GRUBlockCell", Multiple(gru_cell)),
];

const LSTM_OUTPUTS: [&str; 7] = ["i", "cs", "f", "o", "ci", "co", "h"];

/// The weights and options of a block LSTM.
struct BlockLstm<'b> {
    kernel: Expr<'b>,
    /// For the input, forget and output gates.
    peepholes: Option<[Expr<'b>; 3]>,
    bias: Expr<'b>,
    forget_bias: f64,
    /// The bound on the cell's state, if it is above zero.
    clip: f64,
    /// Whether the forget gate comes before the candidate in the kernel.
    is_forget_first: bool,
}

impl<'b> BlockLstm<'b> {
    /// From a call whose weights start at this position.
    fn of(call: &Call<'_, 'b>, first: usize) -> Result<Self> {
        let weights = call.inputs(first..first + 5)?;
        let is_v2 = call.op().ends_with("V2");
        let has_peepholes = call.flag("use_peephole", false);
        Ok(Self {
            kernel: weights[0],
            peepholes: has_peepholes.then_some([weights[1], weights[2], weights[3]]),
            bias: weights[4],
            forget_bias: call
                .float("forget_bias", if is_v2 { 0.0 } else { 1.0 })
                .into(),
            clip: call
                .float("cell_clip", if is_v2 { 0.0 } else { 3.0 })
                .into(),
            is_forget_first: is_v2,
        })
    }

    /// One step, giving all of [`LSTM_OUTPUTS`].
    fn step(&self, x: Expr<'b>, c: Expr<'b>, h: Expr<'b>) -> [Expr<'b>; 7] {
        let gate = |sum: Expr<'b>, c: Expr<'b>, index: usize| match self.peepholes {
            Some(peepholes) => (sum + c * peepholes[index]).sigmoid(),
            None => sum.sigmoid(),
        };
        let sums = x.builder().concat(&[x, h], 1).matmul(self.kernel) + self.bias;
        let [input, mut candidate, mut forget, output] = sums.split_n(1);
        if self.is_forget_first {
            std::mem::swap(&mut candidate, &mut forget);
        }
        let input = gate(input, c, 0);
        let forget = gate(forget + self.forget_bias, c, 1);
        let candidate = candidate.tanh();
        let mut new_c = forget * c + input * candidate;
        if self.clip > 0.0 {
            new_c = new_c.clamp(-self.clip, self.clip);
        }
        let output = gate(output, new_c, 2);
        let squashed = new_c.tanh();
        let new_h = output * squashed;
        [input, new_c, forget, output, candidate, squashed, new_h]
    }
}

fn lstm_outputs(values: [Expr; 7]) -> Outputs {
    Outputs::named(&LSTM_OUTPUTS.into_iter().zip(values).collect_vec())
}

fn lstm_cell<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [x, c, h] = call.first()?;
    let lstm = BlockLstm::of(call, 3)?;
    Ok(lstm_outputs(lstm.step(x, c, h)))
}

fn lstm_layer<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [steps, x, c, h] = call.first()?;
    let lstm = BlockLstm::of(call, 4)?;
    let results = call
        .builder()
        .repeat_times(steps.sole().long(), &[c, h], |step, state| {
            let outputs = lstm.step(x.gather(step, 0), state[0], state[1]);
            let [_, new_c, .., new_h] = outputs;
            [&[new_c, new_h], &outputs[..]].concat()
        });
    // The two states come first. Steps that did not run are zeros.
    let stacks = std::array::from_fn(|index| results[2 + index].fit_axis(0, x.size(0)));
    Ok(lstm_outputs(stacks))
}

fn gru_cell<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    let [x, h, gate_kernel, kernel, gate_bias, bias] = call.first()?;
    let gate_sums = b.concat(&[x, h], 1).matmul(gate_kernel) + gate_bias;
    let [reset, update] = gate_sums.split_n(1).map(Expr::sigmoid);
    let candidate = (b.concat(&[x, h * reset], 1).matmul(kernel) + bias).tanh();
    let new_h = update * h + (1.0 - update) * candidate;
    Ok(Outputs::named(&[
        ("r", reset),
        ("u", update),
        ("c", candidate),
        ("h", new_h),
    ]))
}
