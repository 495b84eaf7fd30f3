//! Running a recurrent layer over a sequence, with or without a mask.

use unmoor_graph::DType;

use super::Expr;
use crate::ops::{Cell, Direction, Op, Rnn, Unary};

/// One direction of a recurrent layer. The gates lie side by side in the order that [`Cell`] gives.
#[derive(Clone)]
pub struct Recurrence<'b> {
    /// Its formula.
    pub cell: Cell,
    /// As in [`Rnn::activations`].
    pub activations: Vec<Option<Unary>>,
    /// \[features, gates * units\].
    pub kernel: Expr<'b>,
    /// \[units, gates * units\].
    pub recurrent_kernel: Expr<'b>,
    /// \[gates * units\], added to the product with the kernel.
    pub bias: Expr<'b>,
    /// \[gates * units\], added to the recurrent product.
    pub recurrent_bias: Expr<'b>,
}

/// What a recurrent layer gives.
pub struct Unrolled<'b> {
    /// The output of each step, \[time, batch, units\]. A masked step repeats the latest one that
    /// was not.
    latest: Expr<'b>,
    /// Whether any step so far was not masked, \[time, batch, 1\].
    started: Option<Expr<'b>>,
    /// The last h, and for an LSTM the last c.
    pub states: Vec<Expr<'b>>,
}

impl<'b> Unrolled<'b> {
    /// The outputs, where a masked step repeats the step before, and the first step follows
    /// `before`.
    pub fn holding(&self, before: Expr<'b>) -> Expr<'b> {
        self.started
            .map_or(self.latest, |started| started.select(self.latest, before))
    }

    /// The outputs, with zeros where the \[time, batch\] mask is false.
    pub fn zeroed(&self, mask: Expr<'b>) -> Expr<'b> {
        mask.unsqueeze(&[2]).select(self.latest, 0)
    }
}

impl<'b> Recurrence<'b> {
    /// Runs over `x` of shape \[time, batch, features\], from states of shape \[batch, units\].
    /// Where the \[time, batch\] mask is false, a step is passed over.
    pub fn run(&self, x: Expr<'b>, initial: &[Expr<'b>], mask: Option<Expr<'b>>) -> Unrolled<'b> {
        let b = x.builder();
        let Some(mask) = mask else {
            return match x.reversal().filter(|(_, axes)| axes == &[0]) {
                Some((original, _)) => {
                    let backward = self.native(original, initial, b.absent(), Direction::Backward);
                    Unrolled {
                        latest: backward.latest.reverse(&[0]),
                        ..backward
                    }
                }
                None => self.native(x, initial, b.absent(), Direction::Forward),
            };
        };
        // The native op can only stop early. So the kept steps move to the front, and back again
        // afterwards.
        let kept = mask.long();
        let batch = x.size(1);
        let at_steps = |sequence: Expr<'b>, steps: Expr<'b>| {
            sequence
                .reshape_as(&[b.int(-1), sequence.size(2)])
                .gather(steps * batch + batch.range(), 0)
        };
        // No two keys are equal, since not every runtime keeps the order of equal ones.
        let keys = kept.transpose(&[1, 0]) * x.size(0) - x.size(0).range();
        let [_, kept_first] = keys.top(x.size(0), true);
        let lengths = kept.sum(0);
        let so_far = kept.cumsum(0, false);
        let packed = self.native(
            at_steps(x, kept_first.transpose(&[1, 0])),
            initial,
            lengths.cast(DType::I32),
            Direction::Forward,
        );
        let last = |(&state, &initial): (&Expr<'b>, &Expr<'b>)| {
            lengths.greater(0).unsqueeze(&[1]).select(state, initial)
        };
        Unrolled {
            latest: at_steps(packed.latest, so_far - 1),
            started: Some(so_far.greater(0).unsqueeze(&[2])),
            states: packed.states.iter().zip(initial).map(last).collect(),
        }
    }

    fn native(
        &self,
        x: Expr<'b>,
        initial: &[Expr<'b>],
        lengths: Expr<'b>,
        direction: Direction,
    ) -> Unrolled<'b> {
        let b = x.builder();
        let optional = |value: Expr<'b>| {
            if value.is_all(0.0) {
                b.absent()
            } else {
                value.unsqueeze(&[0])
            }
        };
        let [kernel, recurrent] =
            [self.kernel, self.recurrent_kernel].map(|w| w.transpose(&[1, 0]).unsqueeze(&[0]));
        let mut inputs = vec![
            x,
            kernel,
            recurrent,
            optional(b.concat(&[self.bias, self.recurrent_bias], 0)),
            lengths,
        ];
        inputs.extend(initial.iter().map(|state| optional(*state)));
        let rnn = Rnn {
            cell: self.cell,
            direction,
            activations: self.activations.clone(),
        };
        let [outputs, states @ ..] = b.emit_n::<3>(Op::Rnn(rnn), &inputs);
        let states = states[..initial.len()]
            .iter()
            .map(|state| state.squeeze(&[0]))
            .collect();
        Unrolled {
            latest: outputs.squeeze(&[1]),
            started: None,
            states,
        }
    }
}
