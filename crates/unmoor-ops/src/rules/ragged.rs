//! Ragged tensors: flat values, and for each level the positions at which its rows start.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding};

use super::indexing::scatter_nd;
use super::segments::segment_sizes;
use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("RaggedRange", Multiple(range)),
    ("RaggedGather", Multiple(gather)),
    ("RaggedTensorToSparse", Multiple(to_sparse)),
    ("RaggedTensorToTensor", Single(to_dense)),
];

/// One level of rows.
#[derive(Clone, Copy)]
struct Rows<'b> {
    splits: Expr<'b>,
    /// For each element, its row.
    row: Expr<'b>,
    /// For each element, its position in its row.
    column: Expr<'b>,
}

impl<'b> Rows<'b> {
    fn of_lengths(lengths: Expr<'b>) -> Self {
        Self::of_splits(lengths.pad_axis(0, 1, 0, None).cumsum(0, false))
    }

    fn of_splits(splits: Expr<'b>) -> Self {
        let splits = splits.long().with_rank(1);
        let filled_rows = lengths(splits).greater(0).true_positions();
        let positions = splits.at(-1, 0).range();
        // Counting the starts up to an element tells which of the filled rows it lies in.
        let zeros = positions.filled_like(0.0);
        let starts = splits.gather(filled_rows, 0);
        let is_start = zeros.scatter(starts, filled_rows.filled_like(1.0), None);
        let row = filled_rows.gather(is_start.cumsum(0, false) - 1, 0);
        let column = positions - splits.gather(row, 0);
        Self {
            splits,
            row,
            column,
        }
    }

    /// From the sorted row of each element.
    fn of_ids(ids: Expr<'b>, count: Expr<'b>) -> Self {
        Self::of_lengths(segment_sizes(ids.long(), count, DType::I64))
    }

    fn count(self) -> Expr<'b> {
        self.splits.size(0) - 1
    }
}

pub(super) fn lengths(splits: Expr) -> Expr {
    splits.slice(0, 1, i64::MAX) - splits.slice(0, 0, -1)
}

/// The first inputs, which are so many levels of splits, and the values after them.
fn levels<'b>(call: &Call<'_, 'b>, count: usize) -> Result<(Vec<Expr<'b>>, Expr<'b>)> {
    Ok((call.inputs(0..count.max(1))?, call.input(count)?))
}

/// The indices of each flat value, and the shape that just holds them.
fn coordinates<'b>(levels: &[Rows<'b>]) -> (Expr<'b>, Expr<'b>) {
    let b = levels[0].row.builder();
    let row_count = levels[0].count();
    let mut indices = row_count.range().unsqueeze(&[1]);
    for rows in levels {
        let outer = indices.gather(rows.row, 0);
        indices = b.concat(&[outer, rows.column.unsqueeze(&[1])], 1);
    }
    let mut sizes = vec![row_count];
    sizes.extend(levels.iter().map(|rows| rows.column.count_through()));
    (indices, b.sizes(&sizes))
}

fn range<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [starts, limits, steps] = call.first()?;
    let shape = (starts + limits + steps).flatten().shape();
    let [starts, limits, steps] = [starts, limits, steps].map(|bounds| bounds.broadcast(shape));
    let counts = if starts.dtype().is_float() {
        ((limits - starts) / steps).ceil()
    } else {
        -(starts - limits).floor_div(steps)
    };
    let rows = Rows::of_lengths(counts.long().max(0));
    let own_start = starts.gather(rows.row, 0);
    let values = own_start + rows.column.cast(starts.dtype()) * steps.gather(rows.row, 0);
    let splits = rows.splits.cast(call.dtype("Tsplits", DType::I64)?);
    Ok(Outputs::named(&[
        ("rt_nested_splits", splits),
        ("rt_dense_values", values),
    ]))
}

fn gather<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&["OUTPUT_RAGGED_RANK"]);
    let count = call.count("PARAMS_RAGGED_RANK")?;
    let (levels, values) = levels(call, count)?;
    let indices = call.input(count + 1)?;
    // Each further axis of the indices is a level whose rows are all of one length.
    let mut splits = Vec::new();
    for axis in 1..indices.known_rank()? as i64 {
        let row_count = indices.sizes(0, axis).reduce_all(Reduction::Prod);
        splits.push((row_count + 1).range() * indices.size(axis));
    }
    let mut taken = indices.flatten();
    for level in &levels {
        let level = level.long();
        let rows = Rows::of_lengths(lengths(level).gather(taken, 0));
        taken = level.gather(taken, 0).gather(rows.row, 0) + rows.column;
        splits.push(rows.splits);
    }
    let mut outputs = Vec::new();
    for level in splits {
        outputs.push(("output_nested_splits", level.cast(levels[0].dtype())));
    }
    outputs.push(("output_dense_values", values.gather(taken, 0)));
    Ok(Outputs::named(&outputs))
}

fn to_sparse<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    let (levels, values) = levels(call, call.count("RAGGED_RANK")?)?;
    let levels = levels.into_iter().map(Rows::of_splits).collect_vec();
    let (mut indices, shape) = coordinates(&levels);
    let mut sizes = vec![shape];
    // Each uniform axis is one more level, whose rows are all of one length.
    for axis in 1..values.known_rank()? as i64 {
        let size = values.size(axis);
        let positions = (indices.size(0) * size).range();
        let outer = indices.gather(positions / size, 0);
        indices = b.concat(&[outer, (positions % size).unsqueeze(&[1])], 1);
        sizes.push(size);
    }
    Ok(Outputs::named(&[
        ("sparse_indices", indices),
        ("sparse_values", values.flatten()),
        ("sparse_dense_shape", b.sizes(&sizes)),
    ]))
}

/// The levels that the inputs of RaggedTensorToTensor describe, each in its own way.
fn partitions<'b>(call: &Call<'_, 'b>) -> Result<Vec<Rows<'b>>> {
    call.ignore(&["num_row_partition_tensors"]);
    let kinds = &call.list("row_partition_types").s;
    let mut levels = Vec::new();
    let mut row_count = None;
    for (kind, partition) in kinds.iter().zip(call.inputs(3..call.input_count())?) {
        let rows = match (&kind[..], row_count) {
            (b"FIRST_DIM_SIZE", None) => {
                row_count = Some(partition.sole().long());
                continue;
            }
            (b"ROW_SPLITS", _) => Rows::of_splits(partition),
            (b"VALUE_ROWIDS", Some(count)) => Rows::of_ids(partition, count),
            _ => return call.unsupported("row_partition_types", String::from_utf8_lossy(kind)),
        };
        row_count = Some(rows.row.size(0));
        levels.push(rows);
    }
    if levels.is_empty() {
        return Err(Finding::invalid("the tensor has no rows"));
    }
    Ok(levels)
}

fn to_dense<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [wanted, mut values, default] = call.first()?;
    let levels = partitions(call)?;
    let depth = levels.len() as i64 + 1;
    let (indices, bounds) = coordinates(&levels);
    let mut shape = call.builder().sizes(&[bounds, values.sizes(1, i64::MAX)]);
    if wanted.known_rank()? > 0 {
        shape = wanted.less(0).select(shape, wanted.long());
    }
    // What lies outside the wanted shape is dropped.
    for axis in 1..values.known_rank()? as i64 {
        values = values.slice(axis, 0, shape.at(depth + axis - 1, 0));
    }
    let is_outside = (!indices.less(shape.slice(0, 0, depth))).sum(1);
    let inside = (!is_outside).true_positions();
    let dense = default.broadcast(shape);
    scatter_nd(
        dense,
        indices.gather(inside, 0),
        values.gather(inside, 0),
        None,
    )
}
