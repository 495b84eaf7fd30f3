//! Reads a value in a loop body as a sum of matrix products, however it was split, sliced and added up.

use std::ops::Range;

use super::loops::Loop;
use crate::Expr;
use crate::ops::{Binary, Op, slice_range};

/// How many ops deep a sum is followed.
const MAX_DEPTH: usize = 8;

/// `sum(operand @ weights) + sum(biases) + sum(others)`, a matrix. Weights and biases come from outside the loop.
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
        Some(
            self.products.remove(
                self.products
                    .iter()
                    .position(|(operand, _)| is_wanted(*operand))?,
            ),
        )
    }

    /// The sum of the biases, with an element for each column of `like`, if nothing else is left.
    pub fn into_bias(self, like: Expr<'b>) -> Option<Expr<'b>> {
        let zeros = like.builder().filled(like.dtype(), 0.0, like.sizes(1, 2));
        (self.products.is_empty() && self.others.is_empty())
            .then(|| self.biases.into_iter().fold(zeros, |sum, bias| sum + bias))
    }

    fn add(
        &mut self,
        value: Expr<'b>,
        columns: Range<i64>,
        around: &Loop,
        depth: usize,
    ) -> Option<()> {
        let (width, depth) = (value.known_size(-1), depth.checked_sub(1)?);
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
        let (applied, position) = value.source().filter(|_| value.rank() == Some(2))?;
        let inputs = applied.inputs();
        match &applied.node.op {
            Op::Binary(Binary::Add) => inputs.iter().try_for_each(|&term| {
                let fits = around.is_outside(term) || term.known_size(-1) == width;
                self.add(Some(term).filter(|_| fits)?, columns.clone(), around, depth)
            }),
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
                let joined = inputs[0]
                    .def()
                    .filter(|joined| joined.node.op == Op::Concat(1));
                let (weights, mut row) = (inputs[1].slice(1, columns.start, columns.end), 0);
                for operand in joined.map_or(vec![inputs[0]], |joined| joined.inputs()) {
                    let end = row
                        + operand
                            .known_size(1)
                            .or(weights.known_size(0).filter(|_| operand == inputs[0]))?;
                    self.products.push((operand, weights.slice(0, row, end)));
                    row = end;
                }
                Some(())
            }
            _ => (columns == (0..width?)).then(|| self.others.push(value)),
        }
    }
}
