//! Reductions of the rows that share an id.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use super::elementwise::by_leading_axes;
use super::indexing::{reduction, rows};
use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    (
        "SegmentSum SegmentMean SegmentProd SegmentMin SegmentMax",
        Single(sorted_segments),
    ),
    (
        "SegmentSumV2 SegmentProdV2 SegmentMinV2 SegmentMaxV2",
        Single(counted_segments),
    ),
    (
        "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax",
        Single(counted_segments),
    ),
];

fn sorted_segments<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [data, ids] = call.first()?;
    let kind = reduction(call);
    let count = ids.count_through();
    let reduced = segments(data, ids, count, kind);
    if !matches!(kind, Reduction::Min | Reduction::Max) {
        return Ok(reduced);
    }
    // Here, unlike in the unsorted ops, the extreme of nothing is zero.
    let is_filled = segment_sizes(ids, count, DType::I32).greater(0);
    Ok(by_leading_axes(is_filled, reduced).select(reduced, 0))
}

fn counted_segments<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [data, ids, count] = call.first()?;
    let flat_ids = ids.flatten().long();
    let count = count.sole().long();
    let rows = rows(data, ids);
    // A negative id drops its row, into one more segment that is then cut off.
    let targets = flat_ids.less(0).select(count, flat_ids);
    let reduced = segments(rows, targets, count + 1, reduction(call));
    Ok(reduced.slice(0, 0, count))
}

/// How often each of `count` ids occurs.
pub(super) fn segment_sizes<'b>(ids: Expr<'b>, count: Expr<'b>, dtype: DType) -> Expr<'b> {
    let ones = ids.builder().filled(dtype, 1.0, ids.shape());
    segments(ones, ids, count, Reduction::Sum)
}

/// Reduces the rows of `data` into `count` segments.
pub(super) fn segments<'b>(
    data: Expr<'b>,
    ids: Expr<'b>,
    count: Expr<'b>,
    kind: Reduction,
) -> Expr<'b> {
    let b = data.builder();
    let dtype = data.dtype();
    let greatest = match dtype {
        DType::F16 => 65504.0,
        DType::F64 => f64::MAX,
        _ => f32::MAX.into(),
    };
    let neutral = match kind {
        Reduction::Mean => {
            let sums = segments(data, ids, count, Reduction::Sum);
            let sizes = segment_sizes(ids, count, dtype).max(1);
            return sums / by_leading_axes(sizes, sums);
        }
        Reduction::Sum => 0.0,
        Reduction::Prod => 1.0,
        Reduction::Min => greatest,
        Reduction::Max => -greatest,
    };
    let shape = b.sizes(&[count, data.sizes(1, i64::MAX)]);
    b.filled(dtype, neutral, shape)
        .scatter(ids, data, Some(kind))
}
