//! Computes what is constant, within the budget.

use std::rc::Rc;

use unmoor_graph::{DType, Fact, Graph, Kind, Tensor};

use super::Builder;
use super::budget::bulk;
use crate::Expr;
use crate::ops::{MAX_COMPUTED, Op};

/// Moving elements is left to the writer, and so costs this many times less than computing them.
const MOVES_PER_ELEMENT: usize = 4;

impl Builder {
    /// What folding an op would cost, or `None` if it would not be done at any price.
    fn cost_of_folding(&self, op: &Op, x: &[&Tensor], outputs: &[Fact]) -> Option<usize> {
        let size = |fact: &Fact| Some(fact.known_shape()?.iter().product::<i64>() as usize);
        let made = outputs
            .iter()
            .filter_map(size)
            .fold(0, usize::saturating_add);
        let largest = x.iter().map(|x| x.len()).max().unwrap_or(0);
        let is_text = outputs[0].dtype == DType::Str;
        // Each string that is made may be as long as the longest of each input.
        let longest = |x: &&Tensor| {
            x.strings()
                .iter()
                .map(|string| string.len())
                .max()
                .unwrap_or(0)
        };
        Some(match op {
            _ if op.is_reshape() => 0,
            Op::Dequantise(_) => return None,
            // Joining a constant to itself, again and again, would double it each time.
            Op::Concat(_) if made > self.budget.weights().saturating_add(MAX_COMPUTED) => {
                return None;
            }
            Op::Concat(_) | Op::Transpose(_) | Op::Split { .. } if is_text => {
                x.iter().map(|x| bulk(x)).sum()
            }
            _ if is_text => made.saturating_mul(1 + x.iter().map(longest).sum::<usize>()),
            Op::Concat(_) | Op::Transpose(_) | Op::Cast(_) | Op::Slice(_) | Op::Split { .. } => {
                made / MOVES_PER_ELEMENT
            }
            _ if largest > MAX_COMPUTED => made / MOVES_PER_ELEMENT,
            _ => made.max(largest),
        })
    }

    pub(super) fn fold<'b>(
        &'b self,
        op: &Op,
        inputs: &[Expr<'b>],
        facts: &[Rc<Fact>],
        outputs: &[Fact],
    ) -> Option<Vec<Expr<'b>>> {
        let constants: Vec<&Tensor> = facts
            .iter()
            .map(|fact| fact.constant.as_ref())
            .collect::<Option<_>>()?;
        if outputs.first()?.kind != Kind::Tensor {
            return None;
        }
        let cost = self.cost_of_folding(op, &constants, outputs)?;
        let tensors = self.fold_within_budget(cost, || op.evaluate(&constants, outputs))?;
        // A weight keeps its name through the steps that are folded into it.
        let own = self.origin();
        let weight = inputs
            .iter()
            .zip(&constants)
            .rev()
            .max_by_key(|(_, tensor)| tensor.len());
        if let Some((weight, tensor)) = weight
            && tensor.dtype().is_float()
            && tensor.len() > 1
        {
            self.set_origin(weight.origin());
        }
        let count = self.read(Graph::value_count);
        let folded: Vec<_> = tensors
            .into_iter()
            .map(|tensor| self.derived(tensor))
            .collect();
        if self.read(Graph::value_count) > count {
            self.note_copy(op, inputs, &constants, folded[0]);
        }
        self.set_origin(own);
        Some(folded)
    }

    /// Constant float32 weights times a factor for each position along an axis.
    pub fn scaled(&self, weights: &Tensor, axis: usize, factors: &[f64]) -> Option<Expr<'_>> {
        if weights.shape().get(axis) != Some(&factors.len()) {
            return None;
        }
        let scale = || Some(weights.scale(axis, factors));
        self.fold_within_budget(weights.len() / MOVES_PER_ELEMENT, scale)
            .map(|scaled| self.derived(scaled))
    }

    /// The constant that a vector of sizes is, if all of them are known.
    pub(super) fn known_sizes(&self, value: Expr) -> Option<Expr<'_>> {
        let fact = value.fact();
        let sizes = fact
            .sizes
            .as_ref()?
            .iter()
            .map(|size| (*size)?.known())
            .collect::<Option<Vec<_>>>()?;
        let shape = if fact.rank() == Some(0) {
            vec![]
        } else {
            vec![sizes.len()]
        };
        Some(self.derived(Tensor::from_ints(fact.dtype, sizes).reshape(&shape)))
    }
}
