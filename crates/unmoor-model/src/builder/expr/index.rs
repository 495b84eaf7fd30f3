//! Making and following indices.

use unmoor_graph::{DType, Tensor};

use super::Expr;
use crate::ops::{Op, Reduction};

impl<'b> Expr<'b> {
    /// The vector 0, 1, … up to this integer scalar, in int64.
    pub fn range(self) -> Self {
        self.b.emit(
            Op::Range,
            &[self.b.int(0), self.sole().long(), self.b.int(1)],
        )
    }

    /// The positions along one of this value's axes, as a vector.
    pub fn positions(self, axis: i64) -> Self {
        self.size(axis).range()
    }

    /// One more than the greatest of these indices, and 0 if there is none.
    pub fn count_through(self) -> Self {
        self.b
            .sizes(&[self, self.b.int(-1)])
            .reduce_all(Reduction::Max)
            + 1
    }

    /// The slices at these indices of an axis.
    pub fn gather(self, indices: Self, axis: i64) -> Self {
        let indices = if indices.dtype() == DType::I32 && indices.constant().is_none() {
            indices
        } else {
            indices.long()
        };
        self.b.emit(Op::Gather(axis), &[self, indices])
    }

    /// The slice at one index of an axis, which is dropped.
    pub fn at(self, index: i64, axis: i64) -> Self {
        self.gather(self.b.int(index), axis)
    }

    /// The last slice along the first axis or, if there is none, the sole slice of `otherwise`.
    pub(crate) fn last_or(self, otherwise: Self) -> Self {
        if self.known_size(0) > Some(0) {
            return self.at(-1, 0);
        }
        let last = self.slice(0, -1, i64::MAX);
        self.b.concat(&[otherwise, last], 0).at(-1, 0)
    }

    /// The slices that the rows of `indices` name, within each of so many batch axes.
    pub fn gather_nd(self, indices: Self, batch: usize) -> Self {
        self.b.emit(Op::GatherNd(batch), &[self, indices.long()])
    }

    /// The elements that `indices`, of the same rank, name along an axis.
    pub fn gather_elements(self, indices: Self, axis: i64) -> Self {
        self.b
            .emit(Op::GatherElements(axis), &[self, indices.long()])
    }

    /// Writes each slice of `updates` over, or reduces it into, the slice that a vector of indices
    /// names.
    pub fn scatter(self, indices: Self, updates: Self, reduction: Option<Reduction>) -> Self {
        let ones = updates.sizes(1, i64::MAX).filled_like(1.0);
        let indices = indices
            .long()
            .reshape_as(&[updates.size(0), ones])
            .broadcast(updates.shape());
        self.b
            .emit(Op::Scatter(reduction), &[self, indices, updates])
    }

    /// The indices of the true elements, one to a row.
    pub fn true_indices(self) -> Self {
        self.apply(Op::NonZero).transpose(&[1, 0])
    }

    /// The positions of the true elements of a vector.
    pub fn true_positions(self) -> Self {
        self.with_rank(1).apply(Op::NonZero).squeeze(&[0])
    }

    /// The `count` greatest or least elements along the last axis, in order, and their positions.
    pub fn top(self, count: Self, greatest: bool) -> [Self; 2] {
        self.b.emit_n(
            Op::TopK { greatest },
            &[self, count.long().reshape_to(&[1])],
        )
    }

    /// The elements along the last axis, least first, and their positions. Equal ones keep their
    /// order.
    pub fn sorted(self) -> [Self; 2] {
        self.top(self.size(-1), false)
    }

    /// Whether each of `depth` positions along a new last axis is the one that an index names.
    pub fn one_hot(self, depth: Self) -> Self {
        self.long().unsqueeze(&[-1]).equal(depth.range())
    }

    /// The position of each element among distinct keys, or the number of keys if it is none of
    /// them.
    pub fn position_in(self, keys: &Tensor) -> Self {
        match self.dtype() {
            _ if keys.is_empty() => self.b.filled(DType::I64, 0.0, self.shape()),
            DType::Str => self.apply(Op::Lookup(keys.clone())),
            _ => self.long().apply(Op::Lookup(keys.cast(DType::I64))),
        }
    }
}
