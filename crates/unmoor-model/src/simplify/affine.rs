//! Reads a value in a loop body as a sum of matrix products, however it was split, sliced and added
//! up.

use std::ops::Range;

use super::loops::Loop;
use crate::Expr;
use crate::ops::{Binary, Op, slice_range};

/// How many ops deep a sum is followed.
const MAX_DEPTH: usize = 8;

/// Biases are only added up if they are no larger. The source would round its sum to the size of a
/// larger one.
const MAX_SUMMED_BIAS: f64 = 128.0;

/// `sum(operand @ weights) + sum(biases) + sum(others)`, a matrix. Weights and biases come from
/// outside the loop.
#[derive(Default)]
pub(super) struct Affine<'b> {
    pub products: Vec<(Expr<'b>, Expr<'b>)>,
    pub biases: Vec<Expr<'b>>,
    pub others: Vec<Expr<'b>>,
}

impl<'b> Affine<'b> {
    pub fn of(value: Expr<'b>, around: &Loop) -> Option<Self> {
        let mut affine = Self::default();
        affine.add(value, 0..value.known_size(1)?, around, MAX_DEPTH)?;
        Some(affine)
    }

    /// Takes out the sole product whose operand passes a test.
    pub fn take(&mut self, is_wanted: impl Fn(Expr<'b>) -> bool) -> Option<(Expr<'b>, Expr<'b>)> {
        let position = self
            .products
            .iter()
            .position(|&(operand, _)| is_wanted(operand))?;
        Some(self.products.remove(position))
    }

    /// The sum of the biases, with an element for each column of `like`, if nothing else is left.
    pub fn into_bias(self, like: Expr<'b>) -> Option<Expr<'b>> {
        let is_large = |bias: &Expr| {
            bias.constant()
                .is_some_and(|bias| !bias.all(|number| number.abs() <= MAX_SUMMED_BIAS))
        };
        let may_cancel = self.biases.len() > 1 && self.biases.iter().any(is_large);
        if may_cancel || !self.products.is_empty() || !self.others.is_empty() {
            return None;
        }
        let zeros = like.builder().filled(like.dtype(), 0.0, like.sizes(1, 2));
        Some(self.biases.into_iter().fold(zeros, |sum, bias| sum + bias))
    }

    /// Adds `x @ weights`. If `x` is joined from parts, each part has its own rows of the weights.
    fn add_product(&mut self, x: Expr<'b>, weights: Expr<'b>) -> Option<()> {
        let Some(joined) = x.def().filter(|def| def.node.op == Op::Concat(1)) else {
            x.known_size(1).or(weights.known_size(0))?;
            self.products.push((x, weights));
            return Some(());
        };
        let mut row = 0;
        for part in joined.inputs() {
            let end = row + part.known_size(1)?;
            self.products.push((part, weights.slice(0, row, end)));
            row = end;
        }
        Some(())
    }

    fn add(
        &mut self,
        value: Expr<'b>,
        columns: Range<i64>,
        around: &Loop,
        depth: usize,
    ) -> Option<()> {
        let width = value.known_size(-1);
        let depth = depth.checked_sub(1)?;
        if around.is_outside(value) {
            let count = value.fact().known_shape()?.iter().product::<i64>();
            let bias = if count == 1 {
                value.sole()
            } else {
                value.flatten().slice(0, columns.start, columns.end)
            };
            return (count == 1 || Some(count) == width).then(|| self.biases.push(bias));
        }
        let shifted = |by: i64| columns.start + by..columns.end + by;
        if value.rank() != Some(2) {
            return None;
        }
        let (applied, position) = value.source()?;
        let inputs = applied.inputs();
        match &applied.node.op {
            Op::Binary(Binary::Add) => {
                for term in inputs {
                    if !around.is_outside(term) && term.known_size(-1) != width {
                        return None;
                    }
                    self.add(term, columns.clone(), around, depth)?;
                }
                Some(())
            }
            Op::Split { axis: 1, .. } => {
                let before = applied.outputs()[..position]
                    .iter()
                    .map(|part| part.known_size(1))
                    .sum::<Option<i64>>()?;
                self.add(inputs[0], shifted(before), around, depth)
            }
            Op::Slice(axes) if inputs[3].is_all(1.0) && inputs[0].dim(0) == value.dim(0) => {
                let at = axes.iter().position(|&axis| axis == 1)?;
                let (start, _) = slice_range(
                    inputs[0].known_size(1)?,
                    inputs[1].fact().ints()?[at],
                    i64::MAX,
                    1,
                )?;
                self.add(inputs[0], shifted(start), around, depth)
            }
            Op::MatMul if around.is_outside(inputs[1]) => {
                self.add_product(inputs[0], inputs[1].slice(1, columns.start, columns.end))
            }
            _ => (columns == (0..width?)).then(|| self.others.push(value)),
        }
    }
}
