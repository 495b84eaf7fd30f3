//! Knows the step of an LSTM, a GRU or a simple RNN by its dataflow.

use itertools::Itertools;

use super::affine::Affine;
use super::loops::Loop;
use crate::ops::{Binary, Cell, Op, Unary};
use crate::{Expr, Recurrence};

/// `activation(x[step] @ kernel + h @ recurrent_kernel + bias)`.
struct Gate<'b> {
    activation: Option<Unary>,
    x: Expr<'b>,
    kernel: Expr<'b>,
    recurrent_kernel: Expr<'b>,
    bias: Expr<'b>,
    recurrent_bias: Option<Expr<'b>>,
}

/// A recurrent step, and the sequence that feeds it.
pub(super) type Found<'b> = (Recurrence<'b>, Expr<'b>);

/// Looks for a step in a loop body, taking `h` for the previous output.
pub(super) struct Matcher<'a, 'b> {
    pub around: &'a Loop<'b>,
    pub h: Expr<'b>,
}

/// The activation that gave a value, if native recurrent ops have it, and its argument.
fn activated(value: Expr) -> (Option<Unary>, Expr) {
    use Unary::*;
    match value.op() {
        Some(Op::Unary(
            kind @ (Sigmoid | Tanh | Relu | LeakyRelu(_) | Elu(_) | Softsign | HardSigmoid { .. }),
        )) => (Some(kind), value.input(0)),
        _ => (None, value),
    }
}

impl<'b> Matcher<'_, 'b> {
    /// The sequence, if a value is its element for this step.
    pub fn sequence_of(&self, value: Expr<'b>) -> Option<Expr<'b>> {
        let is_element =
            value.op()? == Op::Gather(0) && value.input(1).before_int_casts() == self.around.step;
        Some(value.input(0)).filter(|&sequence| is_element && self.around.is_outside(sequence))
    }

    /// Finishes a gate whose recurrent product was taken out of `sum`.
    fn finish(
        &self,
        activation: Option<Unary>,
        mut sum: Affine<'b>,
        recurrent_kernel: Expr<'b>,
    ) -> Option<Gate<'b>> {
        let (element, kernel) = sum.take(|operand| self.sequence_of(operand).is_some())?;
        let x = self.sequence_of(element)?;
        let bias = sum.into_bias(kernel)?;
        let is_square = recurrent_kernel.dim(1) == self.h.dim(1) && kernel.dim(1) == self.h.dim(1);
        is_square.then_some(Gate {
            activation,
            x,
            kernel,
            recurrent_kernel,
            bias,
            recurrent_bias: None,
        })
    }

    fn gate(&self, value: Expr<'b>) -> Option<Gate<'b>> {
        let (activation, argument) = activated(value);
        let mut sum = Affine::of(argument, self.around)?;
        let (_, recurrent_kernel) = sum.take(|operand| operand == self.h)?;
        self.finish(activation, sum, recurrent_kernel)
    }

    /// `h = gate`.
    pub fn simple(&self, new_h: Expr<'b>) -> Option<Found<'b>> {
        let gate = self.gate(new_h)?;
        assemble(Cell::Simple, vec![gate.activation], &[gate])
    }

    /// `c = f * c + i * g; h = o * activation(c)`.
    pub fn lstm(&self, new_h: Expr<'b>, c: Expr<'b>, new_c: Expr<'b>) -> Option<Found<'b>> {
        let (output, squashed) = new_h
            .either_of(Binary::Mul)
            .find(|&(_, other)| other == new_c || activated(other).1 == new_c)?;
        let (forget, added) = new_c
            .either_of(Binary::Add)
            .find_map(|(kept, added)| Some((self.gate(kept.cofactor(c)?)?, added)))?;
        let (input, candidate) = added
            .either_of(Binary::Mul)
            .filter_map(|(input, candidate)| self.gate(input).zip(self.gate(candidate)))
            .find(|(input, _)| input.activation == forget.activation)?;
        let output = self
            .gate(output)
            .filter(|output| output.activation == forget.activation)?;
        let squashing = if squashed == new_c {
            None
        } else {
            activated(squashed).0
        };
        let activations = vec![forget.activation, candidate.activation, squashing];
        assemble(Cell::Lstm, activations, &[input, output, forget, candidate])
    }

    /// `h = z * h + (1 - z) * candidate`.
    pub fn gru(&self, new_h: Expr<'b>) -> Option<Found<'b>> {
        let (update, added) = new_h
            .either_of(Binary::Add)
            .find_map(|(kept, added)| Some((kept.cofactor(self.h)?, added)))?;
        let is_rest = |value: Expr| {
            value
                .binary_of(Binary::Sub)
                .is_some_and(|(one, z)| one.is_all(1.0) && z == update)
        };
        let (_, candidate) = added
            .either_of(Binary::Mul)
            .find(|&(rest, _)| is_rest(rest))?;
        let (activation, argument) = activated(candidate);
        let mut sum = Affine::of(argument, self.around)?;
        let (reset, candidate) = match sum.others.pop() {
            // reset * (h @ recurrent_kernel + recurrent_bias)
            Some(product) => {
                let (reset, kernel, bias) =
                    product.either_of(Binary::Mul).find_map(|(reset, inner)| {
                        let mut inner = Affine::of(inner, self.around)?;
                        let (_, kernel) = inner.take(|operand| operand == self.h)?;
                        Some((self.gate(reset)?, kernel, inner.into_bias(kernel)?))
                    })?;
                let mut candidate = self.finish(activation, sum, kernel)?;
                candidate.recurrent_bias = Some(bias);
                (reset, candidate)
            }
            // (reset * h) @ recurrent_kernel
            None => {
                let (operand, kernel) = sum.take(|operand| operand.cofactor(self.h).is_some())?;
                let reset = self.gate(operand.cofactor(self.h)?)?;
                (reset, self.finish(activation, sum, kernel)?)
            }
        };
        let update = self
            .gate(update)
            .filter(|update| update.activation == reset.activation)?;
        let cell = Cell::Gru {
            reset_after: candidate.recurrent_bias.is_some(),
        };
        assemble(
            cell,
            vec![update.activation, activation],
            &[update, reset, candidate],
        )
    }
}

fn assemble<'b>(
    cell: Cell,
    activations: Vec<Option<Unary>>,
    gates: &[Gate<'b>],
) -> Option<Found<'b>> {
    let x = gates.iter().map(|gate| gate.x).all_equal_value().ok()?;
    let joined = |part: fn(&Gate<'b>) -> Expr<'b>| {
        x.builder()
            .concat(&gates.iter().map(part).collect_vec(), -1)
    };
    let recurrence = Recurrence {
        cell,
        activations,
        kernel: joined(|gate| gate.kernel),
        recurrent_kernel: joined(|gate| gate.recurrent_kernel),
        bias: joined(|gate| gate.bias),
        recurrent_bias: joined(|gate| {
            gate.recurrent_bias
                .unwrap_or_else(|| gate.bias.filled_like(0.0))
        }),
    };
    Some((recurrence, x))
}
