//! Making and following indices, and the ops on strings.

use itertools::Itertools;
use unmoor_graph::{DType, Tensor};
use unmoor_model::Expr;
use unmoor_model::ops::{Reduction, Text};

use super::lowering::{Lowered, Lowering, narrow};

/// The position along an axis of each element of a tensor of this rank and shape.
fn coordinate<'b>(shape: Expr<'b>, rank: usize, axis: usize) -> Expr<'b> {
    shape
        .at(axis as i64, 0)
        .range()
        .trailing_axes(rank - 1 - axis)
        .broadcast(shape)
}

impl<'b> Lowering<'b> {
    /// Indices that count from the start, which are the only ones that TensorFlow takes.
    fn counted_from_start(&self, indices: Expr<'b>, size: impl FnOnce() -> Expr<'b>) -> Expr<'b> {
        let is_known = indices.is_size()
            || indices.counts_up()
            || self.steps.contains(&indices.id())
            || indices
                .constant()
                .is_some_and(|indices| indices.all(|index| index >= 0.0));
        if is_known {
            indices
        } else {
            indices
                .less(0)
                .select(indices + size().cast(indices.dtype()), indices)
        }
    }

    pub(super) fn gather(&mut self, x: Expr<'b>, indices: Expr<'b>, axis: i64) -> Expr<'b> {
        let indices = self.counted_from_start(indices, || x.size(axis));
        self.op("GatherV2", &[x, indices, self.int(axis)], attrs![])
    }

    pub(super) fn gather_nd(
        &mut self,
        x: Expr<'b>,
        indices: Expr<'b>,
        batch: usize,
    ) -> Lowered<Expr<'b>> {
        let sizes = || {
            x.shape()
                .slice(0, batch as i64, indices.size(-1) + batch as i64)
        };
        let mut columns = vec![self.counted_from_start(indices, sizes)];
        if batch > 0 {
            let rank = indices.known_rank()?;
            let shape = self.b.sizes(&[indices.sizes(0, -1), self.b.int(1)]);
            columns.splice(..0, (0..batch).map(|axis| coordinate(shape, rank, axis)));
        }
        Ok(self.op("GatherNd", &[x, self.b.concat(&columns, -1)], attrs![]))
    }

    pub(super) fn gather_elements(
        &mut self,
        x: Expr<'b>,
        indices: Expr<'b>,
        axis: i64,
    ) -> Lowered<Expr<'b>> {
        let rank = x.known_rank().or_else(|_| indices.known_rank())?;
        let mut columns = (0..rank)
            .map(|axis| coordinate(indices.shape(), rank, axis))
            .collect_vec();
        columns[axis.rem_euclid(rank as i64) as usize] =
            self.counted_from_start(indices, || x.size(axis));
        Ok(self.op("GatherNd", &[x, self.b.stack(&columns, -1)], attrs![]))
    }

    fn segments(
        &mut self,
        kind: Reduction,
        x: Expr<'b>,
        owners: Expr<'b>,
        count: Expr<'b>,
    ) -> Expr<'b> {
        let op = match kind {
            // A scatter has no mean: its callers divide.
            Reduction::Sum | Reduction::Mean => "UnsortedSegmentSum",
            Reduction::Prod => "UnsortedSegmentProd",
            Reduction::Min => "UnsortedSegmentMin",
            Reduction::Max => "UnsortedSegmentMax",
        };
        self.op(op, &[x, owners, narrow(count)], attrs![])
    }

    /// Each old element and its updates make one segment.
    pub(super) fn scatter(&mut self, x: &[Expr<'b>], reduction: Option<Reduction>) -> Expr<'b> {
        let b = self.b;
        let count = x[0].count();
        let row = x[0].sizes(1, i64::MAX);
        let width = row.reduce_all(Reduction::Prod);
        let targets =
            self.counted_from_start(x[1], || x[0].size(0)) * width + width.range().reshape(row);
        let owners = b.concat(&[count.range(), targets.flatten()], 0);
        let all = b.concat(&[x[0].flatten(), x[2].flatten()], 0);
        let flat = match reduction {
            None => {
                let latest = self.segments(Reduction::Max, all.positions(0), owners, count);
                self.op("GatherV2", &[all, latest, self.int(0)], attrs![])
            }
            // TensorFlow starts these from the largest finite number, which would replace an
            // infinity.
            Some(kind @ (Reduction::Min | Reduction::Max)) if all.dtype().is_float() => {
                let infinity = if kind == Reduction::Min {
                    f64::INFINITY
                } else {
                    f64::NEG_INFINITY
                };
                let others =
                    self.segments(Reduction::Max, narrow(!all.equal(infinity)), owners, count);
                others
                    .greater(0)
                    .select(self.segments(kind, all, owners, count), infinity)
            }

            Some(kind) => self.segments(kind, all, owners, count),
        };
        flat.reshape(x[0].shape())
    }

    pub(super) fn unique(&mut self, x: Expr<'b>) -> Vec<Expr<'b>> {
        let found = self.op_n("UniqueWithCounts", &[x], attrs![out_idx = DType::I64], 3);
        let firsts = self.segments(Reduction::Min, x.positions(0), found[1], found[0].size(0));
        vec![found[0], firsts, found[1], found[2]]
    }

    pub(super) fn top(&mut self, x: Expr<'b>, count: Expr<'b>, greatest: bool) -> Vec<Expr<'b>> {
        let mirrored = |x: Expr<'b>| match x.dtype() {
            _ if greatest => x,
            dtype if dtype.is_float() => -x,
            dtype if dtype.is_unsigned() => dtype.bounds().1 - x,
            _ => -1.0 - x,
        };
        let found = self.op_n("TopKV2", &[mirrored(x), narrow(count.sole())], attrs![], 2);
        vec![mirrored(found[0]), found[1].long()]
    }

    /// Numbers the keys first and then what is sought. Unlike a table, this needs nothing
    /// initialised.
    pub(super) fn lookup(&mut self, x: Expr<'b>, keys: &Tensor) -> Expr<'b> {
        let all = self
            .b
            .concat(&[self.b.constant(keys.clone()), x.flatten()], 0);
        let count = keys.len() as i64;
        let numbers = self.op_n("UniqueWithCounts", &[all], attrs![out_idx = DType::I64], 2)[1];
        numbers
            .slice(0, count, i64::MAX)
            .min(count)
            .reshape(x.shape())
    }

    pub(super) fn text(&mut self, text: &Text, x: Expr<'b>) -> Vec<Expr<'b>> {
        let b = self.b;
        match text {
            Text::Case { upper } => {
                vec![self.op(
                    if *upper { "StringUpper" } else { "StringLower" },
                    &[x],
                    attrs![],
                )]
            }
            Text::Matches(pattern) => {
                vec![self.op(
                    "StaticRegexFullMatch",
                    &[x],
                    attrs![pattern = pattern.clone()],
                )]
            }
            Text::Split { separator, limit } => {
                let flat = x.flatten();
                let attr = attrs![maxsplit = limit.unwrap_or(-1)];
                let sparse =
                    self.op_n("StringSplitV2", &[flat, b.text(separator.clone())], attr, 3);
                let parts = self.op(
                    "SparseToDense",
                    &[sparse[0], sparse[2], sparse[1], b.text("")],
                    attrs![],
                );
                let rows = sparse[0].at(0, 1);
                let counts =
                    self.segments(Reduction::Sum, rows.filled_like(1.0), rows, flat.size(0));
                let counts = (!flat.equal(b.text(""))).select(counts, 0);
                vec![
                    parts.reshape_as(&[x.shape(), parts.size(1)]),
                    counts.reshape(x.shape()),
                ]
            }
        }
    }

    /// For one class of one image.
    pub(super) fn suppress(&mut self, x: &[Expr<'b>]) -> Expr<'b> {
        let least = if x[4].is_absent() {
            self.b.scalar(x[1].dtype(), f64::NEG_INFINITY)
        } else {
            x[4]
        };
        let inputs = [
            x[0].squeeze(&[0]),
            x[1].flatten(),
            narrow(x[2].sole()),
            x[3].sole(),
            least.sole(),
        ];
        let kept = self
            .op("NonMaxSuppressionV3", &inputs, attrs![])
            .with_rank(1);
        kept.long().unsqueeze(&[1]).pad_axis(1, 2, 0, None)
    }
}
