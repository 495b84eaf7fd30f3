//! Gathers, scatters and segments.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding};

use super::elementwise::by_leading_axes;
use crate::import::{Call, Result};

rules! {
    "Gather" => |op| op.input(0)?.gather(op.input(1)?, 0),
    "GatherV2" => |op| gather(op.input(0)?, op.input(1)?, op.fixed_int(2, "axis")?, op.small("batch_dims", 0))?,
    "GatherNd" => |op| op.input(0)?.gather_nd(op.input(1)?, 0),
    "Where" => |op| op.input(0).map(|x| if x.dtype() == DType::Bool { x } else { !x.equal(0) })?.true_indices(),
    "ScatterNd" => |op| {
        let [indices, updates, shape] = op.first()?;
        scatter_nd(op.b.filled(updates.dtype(), 0.0, shape), indices, updates, Some(Reduction::Sum))?
    },
    "TensorScatterUpdate" => |op| scatter_nd(op.input(0)?, op.input(1)?, op.input(2)?, None)?,
    "TensorScatterAdd TensorScatterMin TensorScatterMax" => |op| scatter_nd(op.input(0)?, op.input(1)?, op.input(2)?, Some(reduction(op)))?,
    "TensorScatterSub" => |op| scatter_nd(op.input(0)?, op.input(1)?, -op.input(2)?, Some(Reduction::Sum))?,
    "DynamicPartition" => |op| {
        let [data, partitions] = op.first()?;
        let (rows, partitions) = (rows(data, partitions), partitions.flatten());
        (0..op.count("num_partitions")? as i64).map(|part| rows.gather(partitions.equal(part).true_positions(), 0)).collect_vec()
    },
    "DynamicStitch ParallelDynamicStitch" => |op| {
        let inputs = op.all_inputs()?;
        let (indices, data) = inputs.split_at(inputs.len() / 2);
        let all_rows = op.b.concat(&data.iter().zip(indices).map(|(&data, &indices)| rows(data, indices)).collect_vec(), 0);
        let indices = op.b.sizes(indices);
        let shape = op.b.sizes(&[indices.count_through(), all_rows.sizes(1, i64::MAX)]);
        op.b.filled(all_rows.dtype(), 0.0, shape).scatter(indices, all_rows, None)
    },
    "SegmentSum SegmentMean SegmentProd SegmentMin SegmentMax" => |op| {
        let [data, ids] = op.first()?;
        let (kind, count) = (reduction(op), ids.count_through());
        let reduced = segments(data, ids, count, kind);
        // Here, unlike in the unsorted ops, the extreme of nothing is zero.
        let is_filled = || by_leading_axes(segment_sizes(ids, count, DType::I32).greater(0), reduced);
        if matches!(kind, Reduction::Min | Reduction::Max) { is_filled().select(reduced, 0) } else { reduced }
    },
    "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax
     SegmentSumV2 SegmentProdV2 SegmentMinV2 SegmentMaxV2" => |op| {
        let [data, ids, count] = op.first()?;
        let (flat, count) = (ids.flatten().long(), count.sole().long());
        // A negative id drops its row, into one more segment that is then cut off.
        segments(rows(data, ids), flat.less(0).select(count, flat), count + 1, reduction(op)).slice(0, 0, count)
    },
}

/// The reduction that an op's name tells.
pub(super) fn reduction(op: &Call) -> Reduction {
    let kinds = [
        ("Mean", Reduction::Mean),
        ("Prod", Reduction::Prod),
        ("Min", Reduction::Min),
        ("Max", Reduction::Max),
    ];
    kinds
        .into_iter()
        .find(|(word, _)| op.kind().contains(word))
        .map_or(Reduction::Sum, |(_, kind)| kind)
}

/// `data` with the axes that it shares with `indices` made one.
fn rows<'b>(data: Expr<'b>, indices: Expr<'b>) -> Expr<'b> {
    data.reshape_as(&[
        indices.count(),
        data.shape().slice(0, indices.shape().size(0), i64::MAX),
    ])
}

pub(super) fn segment_sizes<'b>(ids: Expr<'b>, count: Expr<'b>, dtype: DType) -> Expr<'b> {
    segments(
        ids.builder().filled(dtype, 1.0, ids.shape()),
        ids,
        count,
        Reduction::Sum,
    )
}

/// Reduces the rows of `data` into `count` segments.
pub(super) fn segments<'b>(
    data: Expr<'b>,
    ids: Expr<'b>,
    count: Expr<'b>,
    kind: Reduction,
) -> Expr<'b> {
    let (b, dtype) = (data.builder(), data.dtype());
    let greatest = match dtype {
        DType::F16 => 65504.0,
        DType::F64 => f64::MAX,
        _ => f32::MAX.into(),
    };
    let neutral = match kind {
        Reduction::Mean => {
            let sums = segments(data, ids, count, Reduction::Sum);
            return sums / by_leading_axes(segment_sizes(ids, count, dtype).max(1), sums);
        }
        Reduction::Sum => 0.0,
        Reduction::Prod => 1.0,
        Reduction::Min => greatest,
        Reduction::Max => -greatest,
    };
    b.filled(dtype, neutral, b.sizes(&[count, data.sizes(1, i64::MAX)]))
        .scatter(ids, data, Some(kind))
}

pub(super) fn gather<'b>(
    params: Expr<'b>,
    indices: Expr<'b>,
    axis: i64,
    batch: i64,
) -> Result<Expr<'b>> {
    if batch == 0 {
        return Ok(params.gather(indices, axis));
    }
    let (rank, index_rank) = (params.known_rank()?, indices.known_rank()?);
    let (axis, batch) = (
        params.fact().axis(axis),
        usize::try_from(if batch < 0 {
            batch + index_rank as i64
        } else {
            batch
        })
        .ok(),
    );
    let Some((axis, batch)) = axis
        .zip(batch)
        .filter(|&(axis, batch)| batch <= axis && batch <= index_rank)
    else {
        return Err(Finding::invalid(
            "the axis and batch_dims do not fit the inputs",
        ));
    };
    if (axis + 1, index_rank, batch) == (rank, rank, axis) {
        return Ok(params.gather_elements(indices, axis as i64));
    }
    // With the axis moved next to the batch, the result has the indices' axes there too.
    let gathered = params
        .move_axis(axis as i64, batch as i64)
        .gather_nd(indices.unsqueeze(&[-1]), batch);
    let between = index_rank..index_rank + axis - batch;
    let order = (0..batch)
        .chain(between.clone())
        .chain(batch..index_rank)
        .chain(between.end..rank + index_rank - batch - 1);
    Ok(gathered.transpose(&order.collect_vec()))
}

/// Scatters into the rows that indices of any shape name.
pub(super) fn scatter_rows<'b>(
    x: Expr<'b>,
    indices: Expr<'b>,
    updates: Expr<'b>,
    reduction: Option<Reduction>,
) -> Expr<'b> {
    let updates = updates.broadcast(x.builder().sizes(&[indices.shape(), x.sizes(1, i64::MAX)]));
    x.scatter(indices.flatten(), rows(updates, indices), reduction)
}

/// The row-major position of each row of indices, in a tensor whose first sizes are `shape`.
pub(super) fn flat_positions<'b>(indices: Expr<'b>, shape: Expr<'b>) -> Result<Expr<'b>> {
    let depth = indices
        .known_size(-1)
        .or(shape.known_size(0))
        .filter(|&depth| depth <= 64);
    let depth = depth.ok_or_else(|| {
        Finding::unsupported("the number of axes that the indices name must be fixed")
    })?;
    let (indices, shape) = (indices.long(), shape.long());
    let first = if depth == 0 {
        indices.sum(-1)
    } else {
        indices.at(0, -1)
    };
    Ok((1..depth)
        .fold(first, |position, axis| {
            position * shape.at(axis, 0) + indices.at(axis, -1)
        })
        .flatten())
}

/// onnxruntime's ScatterND reduces on several threads at once, and loses updates to equal indices.
pub(super) fn scatter_nd<'b>(
    x: Expr<'b>,
    indices: Expr<'b>,
    updates: Expr<'b>,
    reduction: Option<Reduction>,
) -> Result<Expr<'b>> {
    let (outer, inner) = (
        x.shape().slice(0, 0, indices.size(-1)),
        x.shape().slice(0, indices.size(-1), i64::MAX),
    );
    let (positions, width) = (
        flat_positions(indices, outer)?,
        inner.reduce_all(Reduction::Prod),
    );
    let updates = if updates.rank() == Some(0) {
        updates.broadcast(x.builder().sizes(&[positions.size(0), width]))
    } else {
        updates
    };
    let flat = x.reshape_as(&[outer.reduce_all(Reduction::Prod), width]);
    Ok(flat
        .scatter(
            positions,
            updates.reshape_as(&[positions.size(0), width]),
            reduction,
        )
        .reshape(x.shape()))
}
