//! Gathers and scatters.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("Gather", OfTwo(|params, indices| params.gather(indices, 0))),
    ("GatherV2", Single(gather)),
    ("GatherNd", OfTwo(|x, indices| x.gather_nd(indices, 0))),
    ("Where", OfOne(nonzero_indices)),
    ("ScatterNd", Single(scatter_into_zeros)),
    ("TensorScatterUpdate", Single(tensor_scatter_update)),
    (
        "TensorScatterAdd TensorScatterMin TensorScatterMax",
        Single(tensor_scatter_reduce),
    ),
    ("TensorScatterSub", Single(tensor_scatter_subtract)),
    ("DynamicPartition", Multiple(partition)),
    ("DynamicStitch ParallelDynamicStitch", Single(stitch)),
];

/// The reduction that an op's name tells.
pub(super) fn reduction(call: &Call) -> Reduction {
    match call.op() {
        op if op.contains("Mean") => Reduction::Mean,
        op if op.contains("Prod") => Reduction::Prod,
        op if op.contains("Min") => Reduction::Min,
        op if op.contains("Max") => Reduction::Max,
        _ => Reduction::Sum,
    }
}

/// `data` with the axes that it shares with `indices` made one.
pub(super) fn rows<'b>(data: Expr<'b>, indices: Expr<'b>) -> Expr<'b> {
    let count = indices.count();
    let row_shape = data.shape().slice(0, indices.shape().size(0), i64::MAX);
    data.reshape_as(&[count, row_shape])
}

fn gather<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [params, indices] = call.first()?;
    let axis = call.fixed_int(2, "axis")?;
    let mut batch = call.small("batch_dims", 0);
    if batch == 0 {
        return Ok(params.gather(indices, axis));
    }
    let rank = params.known_rank()?;
    let index_rank = indices.known_rank()?;
    if batch < 0 {
        batch += index_rank as i64;
    }
    let (axis, batch) = match (params.fact().axis(axis), usize::try_from(batch)) {
        (Some(axis), Ok(batch)) if batch <= axis && batch <= index_rank => (axis, batch),
        _ => {
            return Err(Finding::invalid(
                "the axis and batch_dims do not fit the inputs",
            ));
        }
    };
    if axis + 1 == rank && index_rank == rank && batch == axis {
        return Ok(params.gather_elements(indices, axis as i64));
    }
    // With the axis moved next to the batch, the result has the indices' axes there too.
    let moved = params.move_axis(axis as i64, batch as i64);
    let gathered = moved.gather_nd(indices.unsqueeze(&[-1]), batch);
    let between = index_rank..index_rank + axis - batch;
    let after = between.end..rank + index_rank - batch - 1;
    let order = (0..batch)
        .chain(between)
        .chain(batch..index_rank)
        .chain(after);
    Ok(gathered.transpose(&order.collect_vec()))
}

fn nonzero_indices(x: Expr) -> Expr {
    if x.dtype() == DType::Bool {
        x.true_indices()
    } else {
        (!x.equal(0)).true_indices()
    }
}

fn scatter_into_zeros<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [indices, updates, shape] = call.first()?;
    let zeros = call.builder().filled(updates.dtype(), 0.0, shape);
    scatter_nd(zeros, indices, updates, Some(Reduction::Sum))
}

fn tensor_scatter_update<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, indices, updates] = call.first()?;
    scatter_nd(x, indices, updates, None)
}

fn tensor_scatter_reduce<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, indices, updates] = call.first()?;
    scatter_nd(x, indices, updates, Some(reduction(call)))
}

fn tensor_scatter_subtract<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, indices, updates] = call.first()?;
    scatter_nd(x, indices, -updates, Some(Reduction::Sum))
}

fn partition<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [data, partitions] = call.first()?;
    let count = call.count("num_partitions")? as i64;
    let rows = rows(data, partitions);
    let partitions = partitions.flatten();
    let part = |number: i64| rows.gather(partitions.equal(number).true_positions(), 0);
    Ok((0..count).map(part).collect())
}

fn stitch<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let inputs = call.all_inputs()?;
    let (indices, data) = inputs.split_at(inputs.len() / 2);
    let parts = data
        .iter()
        .zip(indices)
        .map(|(&data, &indices)| rows(data, indices));
    let all_rows = b.concat(&parts.collect_vec(), 0);
    let all_indices = b.sizes(indices);
    let shape = b.sizes(&[all_indices.count_through(), all_rows.sizes(1, i64::MAX)]);
    let zeros = b.filled(all_rows.dtype(), 0.0, shape);
    Ok(zeros.scatter(all_indices, all_rows, None))
}

/// Scatters into the rows that indices of any shape name.
pub fn scatter_rows<'b>(
    x: Expr<'b>,
    indices: Expr<'b>,
    updates: Expr<'b>,
    reduction: Option<Reduction>,
) -> Expr<'b> {
    let shape = x.builder().sizes(&[indices.shape(), x.sizes(1, i64::MAX)]);
    let updates = updates.broadcast(shape);
    x.scatter(indices.flatten(), rows(updates, indices), reduction)
}

/// The row-major position of each row of indices, in a tensor whose first sizes are `shape`.
pub(super) fn flat_positions<'b>(indices: Expr<'b>, shape: Expr<'b>) -> Result<Expr<'b>> {
    let Some(depth @ ..=64) = indices.known_size(-1).or(shape.known_size(0)) else {
        return Err(Finding::unsupported(
            "the last axis of the indices must have a fixed size",
        ));
    };
    let [indices, shape] = [indices, shape].map(Expr::long);
    let mut positions = if depth == 0 {
        indices.sum(-1)
    } else {
        indices.at(0, -1)
    };
    for axis in 1..depth {
        positions = positions * shape.at(axis, 0) + indices.at(axis, -1);
    }
    Ok(positions.flatten())
}

/// Scatters by flat positions, since onnxruntime's ScatterND reduces on several threads at once and
/// loses updates to equal indices.
pub(super) fn scatter_nd<'b>(
    x: Expr<'b>,
    indices: Expr<'b>,
    mut updates: Expr<'b>,
    reduction: Option<Reduction>,
) -> Result<Expr<'b>> {
    let outer = x.shape().slice(0, 0, indices.size(-1));
    let inner = x.shape().slice(0, indices.size(-1), i64::MAX);
    let positions = flat_positions(indices, outer)?;
    let width = inner.reduce_all(Reduction::Prod);
    if updates.rank() == Some(0) {
        updates = updates.broadcast(x.builder().sizes(&[positions.size(0), width]));
    }
    let matrix = x.reshape_as(&[outer.reduce_all(Reduction::Prod), width]);
    let rows = updates.reshape_as(&[positions.size(0), width]);
    Ok(matrix
        .scatter(positions, rows, reduction)
        .reshape(x.shape()))
}
