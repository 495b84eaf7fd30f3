//! Ragged tensors: flat values, and for each level the positions at which its rows start.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::{Expr, Finding};

use crate::import::{Call, Outputs, Result};

rules! {
    "RaggedRange" => |op| {
        let [starts, limits, steps] = op.first()?;
        let [starts, limits, steps] = [starts, limits, steps].map(|bounds| bounds.broadcast((starts + limits + steps).flatten().shape()));
        let counts = if starts.dtype().is_float() { ((limits - starts) / steps).ceil() } else { -(starts - limits).floor_div(steps) };
        let rows = Rows::of_lengths(counts.long().max(0));
        let values = starts.gather(rows.row, 0) + rows.column.cast(starts.dtype()) * steps.gather(rows.row, 0);
        [("rt_nested_splits", rows.splits.cast(op.dtype("Tsplits", DType::I64)?)), ("rt_dense_values", values)]
    },
    "RaggedGather" => |op| gather(op)?,
    "RaggedTensorToSparse" => |op| {
        let (levels, values) = levels(op, op.count("RAGGED_RANK")?)?;
        let (indices, shape) = coordinates(&levels.into_iter().map(Rows::of_splits).collect_vec());
        let inner = (1..values.known_rank()? as i64).map(|axis| values.size(axis)).collect_vec();
        // Each uniform axis is one more level, whose rows are all of one length.
        let indices = inner.iter().fold(indices, |indices, &size| {
            let all = (indices.size(0) * size).range();
            op.b.concat(&[indices.gather(all / size, 0), (all % size).unsqueeze(&[1])], 1)
        });
        [("sparse_indices", indices), ("sparse_values", values.flatten()), ("sparse_dense_shape", op.b.sizes(&[&[shape], &inner[..]].concat()))]
    },
    "RaggedTensorToTensor" => |op| to_dense(op)?,
}

/// One level of rows.
#[derive(Clone, Copy)]
struct Rows<'b> {
    splits: Expr<'b>,
    /// For each element, its row and its position in that.
    row: Expr<'b>,
    column: Expr<'b>,
}

impl<'b> Rows<'b> {
    fn of_lengths(lengths: Expr<'b>) -> Self {
        Self::of_splits(lengths.pad_axis(0, 1, 0, None).cumsum(0, false))
    }

    fn of_splits(splits: Expr<'b>) -> Self {
        let splits = splits.long().with_rank(1);
        let (filled, positions) = (
            lengths(splits).greater(0).true_positions(),
            splits.at(-1, 0).range(),
        );
        let starts = positions.filled_like(0.0).scatter(
            splits.gather(filled, 0),
            filled.filled_like(1.0),
            None,
        );
        let row = filled.gather(starts.cumsum(0, false) - 1, 0);
        Self {
            splits,
            row,
            column: positions - splits.gather(row, 0),
        }
    }

    /// From the sorted row of each element.
    fn of_ids(ids: Expr<'b>, count: Expr<'b>) -> Self {
        Self::of_lengths(super::indexing::segment_sizes(
            ids.long(),
            count,
            DType::I64,
        ))
    }

    fn count(self) -> Expr<'b> {
        self.splits.size(0) - 1
    }
}

pub(super) fn lengths(splits: Expr) -> Expr {
    splits.slice(0, 1, i64::MAX) - splits.slice(0, 0, -1)
}

/// The first inputs, which are so many levels of splits, and the values after them.
fn levels<'b>(op: &Call<'_, '_, 'b>, count: usize) -> Result<(Vec<Expr<'b>>, Expr<'b>)> {
    Ok((op.inputs(0..count.max(1))?, op.input(count)?))
}

/// The indices of each flat value, and the shape that just holds them.
fn coordinates<'b>(levels: &[Rows<'b>]) -> (Expr<'b>, Expr<'b>) {
    let (b, first) = (levels[0].row.builder(), levels[0].count());
    let indices = levels
        .iter()
        .fold(first.range().unsqueeze(&[1]), |outer, rows| {
            b.concat(&[outer.gather(rows.row, 0), rows.column.unsqueeze(&[1])], 1)
        });
    (
        indices,
        b.sizes(
            &[first]
                .into_iter()
                .chain(levels.iter().map(|rows| rows.column.count_through()))
                .collect_vec(),
        ),
    )
}

fn gather<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let count = op
        .ignore(&["OUTPUT_RAGGED_RANK"])
        .count("PARAMS_RAGGED_RANK")?;
    let ((levels, values), indices) = (levels(op, count)?, op.input(count + 1)?);
    let uniform = |axis: i64| {
        (indices
            .sizes(0, axis)
            .reduce_all(unmoor_model::ops::Reduction::Prod)
            + 1)
        .range()
            * indices.size(axis)
    };
    let (mut splits, mut taken) = (
        (1..indices.known_rank()? as i64).map(uniform).collect_vec(),
        indices.flatten(),
    );
    for level in &levels {
        let rows = Rows::of_lengths(lengths(level.long()).gather(taken, 0));
        taken = level.long().gather(taken, 0).gather(rows.row, 0) + rows.column;
        splits.push(rows.splits);
    }
    let splits = splits
        .into_iter()
        .map(|splits| splits.cast(levels[0].dtype()))
        .collect();
    Ok(Outputs::grouped([
        ("output_nested_splits", splits),
        ("output_dense_values", vec![values.gather(taken, 0)]),
    ]))
}

fn to_dense<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let (b, [wanted, values, default]) = (op.b, op.ignore(&["num_row_partition_tensors"]).first()?);
    let (mut levels, mut count) = (Vec::new(), None);
    for (kind, partition) in op
        .list("row_partition_types")
        .s
        .iter()
        .zip(op.inputs(3..op.items.len())?)
    {
        match (&kind[..], count) {
            (b"FIRST_DIM_SIZE", None) => {}
            (b"ROW_SPLITS", _) => levels.push(Rows::of_splits(partition)),
            (b"VALUE_ROWIDS", Some(count)) => levels.push(Rows::of_ids(partition, count)),
            _ => return op.unsupported("row_partition_types", String::from_utf8_lossy(kind)),
        }
        count = Some(
            levels
                .last()
                .map_or_else(|| partition.sole().long(), |rows| rows.row.size(0)),
        );
    }
    if levels.is_empty() {
        return Err(Finding::invalid("the tensor has no rows"));
    }
    let ((indices, bounds), depth) = (coordinates(&levels), levels.len() as i64 + 1);
    let whole = b.sizes(&[bounds, values.sizes(1, i64::MAX)]);
    let shape = if wanted.known_rank()? == 0 {
        whole
    } else {
        wanted.less(0).select(whole, wanted.long())
    };
    let values = (1..values.known_rank()? as i64).fold(values, |values, axis| {
        values.slice(axis, 0, shape.at(depth + axis - 1, 0))
    });
    let inside = (!(!indices.less(shape.slice(0, 0, depth))).sum(1)).true_positions();
    super::indexing::scatter_nd(
        default.broadcast(shape),
        indices.gather(inside, 0),
        values.gather(inside, 0),
        None,
    )
}
