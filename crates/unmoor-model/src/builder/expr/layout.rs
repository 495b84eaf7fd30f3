//! Shapes, and moving elements.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};

use super::{Expr, Operand};
use crate::ops::{Border, Op, Reduction, inverse_order};
use crate::{Builder, Finding};

impl Builder {
    /// Joins values along an axis. There must be at least one.
    pub fn concat<'b>(&'b self, parts: &[Expr<'b>], axis: i64) -> Expr<'b> {
        match parts {
            [] => self.refuse(Finding::invalid(
                "the list of tensors to concatenate is empty",
            )),
            _ => self.emit(Op::Concat(axis), parts),
        }
    }

    /// Joins values along a new axis.
    pub fn stack<'b>(&'b self, parts: &[Expr<'b>], axis: i64) -> Expr<'b> {
        self.concat(
            &parts
                .iter()
                .map(|part| part.unsqueeze(&[axis]))
                .collect_vec(),
            axis,
        )
    }

    /// One int64 vector of these scalars and vectors.
    pub fn sizes<'b>(&'b self, parts: &[Expr<'b>]) -> Expr<'b> {
        let vector = |part: &Expr<'b>| match part.rank() {
            Some(0) => part.unsqueeze(&[0]).long(),
            _ => part.flatten().long(),
        };
        if parts.is_empty() {
            self.ints(&[])
        } else {
            self.concat(&parts.iter().map(vector).collect_vec(), 0)
        }
    }

    /// A tensor of one number.
    pub fn filled<'b>(&'b self, dtype: DType, number: f64, shape: Expr<'b>) -> Expr<'b> {
        self.scalar(dtype, number).broadcast(shape)
    }
}

impl<'b> Expr<'b> {
    /// The shape, as an int64 vector.
    pub fn shape(self) -> Self {
        self.apply(Op::Shape)
    }

    /// The size along an axis, as an int64 scalar.
    pub fn size(self, axis: i64) -> Self {
        self.shape()
            .at(self.fact().axis(axis).map_or(axis, |at| at as i64), 0)
    }

    /// The sizes from one axis up to another, as an int64 vector.
    pub fn sizes(self, start: i64, end: i64) -> Self {
        self.shape().slice(0, start, end)
    }

    /// The number of elements, as an int64 scalar.
    pub fn count(self) -> Self {
        self.shape().reduce_all(Reduction::Prod)
    }

    /// The same elements in the shape that a vector gives; one size may be -1.
    pub fn reshape(self, shape: Self) -> Self {
        self.b
            .emit(Op::Reshape { copy: false }, &[self, shape.long()])
    }

    /// The same elements in a fixed shape; one size may be -1.
    pub fn reshape_to(self, shape: &[i64]) -> Self {
        self.reshape(self.b.ints(shape))
    }

    /// The same elements in the shape that these scalars and vectors spell.
    pub fn reshape_as(self, sizes: &[Self]) -> Self {
        self.reshape(self.b.sizes(sizes))
    }

    /// The same elements as a vector.
    pub fn flatten(self) -> Self {
        self.reshape_to(&[-1])
    }

    /// The sole element, as a scalar.
    pub fn sole(self) -> Self {
        self.reshape_to(&[])
    }

    /// The same value, which the op in hand needs to have this rank.
    pub fn with_rank(self, rank: usize) -> Self {
        if self.rank() == Some(rank) {
            self
        } else {
            self.transpose(&(0..rank).collect_vec())
        }
    }

    /// Axis `i` of the result is axis `order[i]` of this value.
    pub fn transpose(self, order: &[usize]) -> Self {
        if order.is_empty() && self.rank().is_none() {
            self.sole()
        } else {
            self.apply(Op::Transpose(order.to_vec()))
        }
    }

    /// Undoes [`transpose`](Self::transpose) with this order.
    pub fn untranspose(self, order: &[usize]) -> Self {
        self.transpose(&inverse_order(order))
    }

    /// Moves one axis to another position. Both may count from the end.
    pub fn move_axis(self, from: i64, to: i64) -> Self {
        let fact = self.fact();
        let (Some(rank), Some(from), Some(to)) = (fact.rank(), fact.axis(from), fact.axis(to))
        else {
            let finding = match fact.rank() {
                _ if self.is_refused() => None,
                None => Some(Finding::unknown_rank()),
                Some(_) => Some(Finding::invalid("an axis is out of range")),
            };
            return self.b.refuse_after(finding, &[self]);
        };
        let mut order = (0..rank).filter(|&axis| axis != from).collect_vec();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Drops axes of size one.
    pub fn squeeze(self, axes: &[i64]) -> Self {
        self.apply(Op::Squeeze(axes.to_vec()))
    }

    /// Adds axes of size one, at these positions of the result.
    pub fn unsqueeze(self, axes: &[i64]) -> Self {
        self.apply(Op::Unsqueeze(axes.to_vec()))
    }

    /// Adds so many axes of size one at the end.
    pub fn trailing_axes(self, count: usize) -> Self {
        self.unsqueeze(&(-(count as i64)..0).collect_vec())
    }

    /// Broadcasts against a shape.
    pub fn broadcast(self, shape: Self) -> Self {
        self.b.emit(Op::Broadcast, &[self, shape.long()])
    }

    /// One number, in this value's type and shape.
    pub fn filled_like(self, number: f64) -> Self {
        self.b.filled(self.dtype(), number, self.shape())
    }

    /// Repeats the whole value along each axis.
    pub fn tile(self, multiples: Self) -> Self {
        self.b.emit(Op::Tile, &[self, multiples.long()])
    }

    /// Cuts into equal parts, or into parts of the sizes in a vector.
    pub fn split(self, axis: i64, parts: usize, sizes: Option<Self>) -> Vec<Self> {
        let mut outputs = self.b.emit_all(
            Op::Split { axis, parts },
            &[self, sizes.map_or(self.b.absent(), Self::long)],
        );
        outputs.resize(parts, outputs[0]);
        outputs
    }

    /// Cuts into `N` equal parts.
    pub fn split_n<const N: usize>(self, axis: i64) -> [Self; N] {
        self.b
            .emit_n(Op::Split { axis, parts: N }, &[self, self.b.absent()])
    }

    /// Slices several axes, by vectors of bounds.
    pub fn slice_axes(self, axes: &[i64], starts: Self, ends: Self, steps: Self) -> Self {
        self.b.emit(
            Op::Slice(axes.to_vec()),
            &[self, starts.long(), ends.long(), steps.long()],
        )
    }

    /// `self[start:end]` along an axis.
    pub fn slice(self, axis: i64, start: impl Operand<'b>, end: impl Operand<'b>) -> Self {
        let one = self.b.ints(&[1]);
        self.slice_axes(
            &[axis],
            self.b.sizes(&[start.beside(one)]),
            self.b.sizes(&[end.beside(one)]),
            one,
        )
    }

    /// Turns axes round.
    pub fn reverse(self, axes: &[i64]) -> Self {
        let each = |number| self.b.ints(&vec![number; axes.len()]);
        self.slice_axes(axes, each(-1), each(i64::MIN), each(-1))
    }

    /// The value that this is the reverse of, and along which axes.
    pub fn reversal(self) -> Option<(Self, Vec<i64>)> {
        let Op::Slice(axes) = self.op()? else {
            return None;
        };
        let is_whole = self.input(1).is_all(-1.0)
            && self.input(2).is_all(i64::MIN as f64)
            && self.input(3).is_all(-1.0);
        is_whole.then(|| (self.input(0), axes))
    }

    /// Pads every axis, by a vector of all leading and then all trailing amounts. Zeros if there is
    /// no value.
    pub fn pad(self, border: Border, amounts: Self, value: Option<Self>) -> Self {
        let value = value
            .filter(|value| !value.is_all(0.0))
            .map_or(self.b.absent(), Self::sole);
        self.b.emit(Op::Pad(border), &[self, amounts.long(), value])
    }

    /// Pads one axis with a value, or with zeros.
    pub fn pad_axis(
        self,
        axis: i64,
        before: impl Operand<'b>,
        after: impl Operand<'b>,
        value: Option<Self>,
    ) -> Self {
        let shape = self.shape();
        let zero = self.b.int(0);
        let zeros = |start, end| shape.slice(0, start, end).filled_like(0.0);
        let head = zeros(0, axis);
        let tail = if axis == -1 {
            zeros(0, 0)
        } else {
            zeros(axis + 1, i64::MAX)
        };
        let amounts = self.b.sizes(&[
            head,
            before.beside(zero),
            tail,
            head,
            after.beside(zero),
            tail,
        ]);
        self.pad(Border::Constant, amounts, value)
    }

    /// Cuts an axis, or pads it with zeros, to a length.
    pub fn fit_axis(self, axis: i64, length: Self) -> Self {
        match (self.dim(axis), length.fact().element()) {
            (Some(size), Some(wanted)) if size == wanted => self,
            (Some(Dim::Known(size)), Some(Dim::Known(wanted))) if size > wanted => {
                self.slice(axis, 0, wanted)
            }
            _ => self
                .pad_axis(axis, 0, (length.long() - self.size(axis)).max(0), None)
                .slice(axis, 0, length),
        }
    }
}
