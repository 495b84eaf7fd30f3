//! Sparse tensors: indices, values and a shape.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding};

use super::elementwise::by_leading_axes;
use super::indexing::{flat_positions, reduction, scatter_nd};
use super::segments::{segment_sizes, segments};
use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("SparseToDense", Single(to_dense)),
    ("SparseTensorDenseAdd", Single(add_to_dense)),
    ("SparseTensorDenseMatMul", Single(matmul)),
    ("SparseReshape", Multiple(reshape)),
    ("SparseFillEmptyRows", Multiple(fill_empty_rows)),
    (
        "SparseSegmentSum SparseSegmentSumWithNumSegments",
        Single(reduce_segments),
    ),
    (
        "SparseSegmentMean SparseSegmentMeanWithNumSegments",
        Single(reduce_segments),
    ),
    (
        "SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments",
        Single(reduce_segments),
    ),
];

fn to_dense<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [indices, shape, values, default] = call.first()?;
    let rank = shape.size(0);
    let shape = shape.long();
    let index_rows = indices.reshape_as(&[indices.count() / rank, rank]);
    let positions = flat_positions(index_rows, shape)?;
    let flat_shape = call.builder().sizes(&[shape.reduce_all(Reduction::Prod)]);
    let dense = default.broadcast(flat_shape);
    let values = values.broadcast(positions.shape());
    Ok(dense.scatter(positions, values, None).reshape(shape))
}

fn add_to_dense<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [indices, values, _, dense] = call.first()?;
    scatter_nd(dense, indices, values, Some(Reduction::Sum))
}

fn matmul<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [indices, values, shape, mut dense] = call.first()?;
    let row_axis = i64::from(call.flag("adjoint_a", false));
    if call.flag("adjoint_b", false) {
        dense = dense.transpose(&[1, 0]);
    }
    let products = dense.gather(indices.at(1 - row_axis, 1), 0) * values.unsqueeze(&[1]);
    let rows = indices.at(row_axis, 1);
    Ok(segments(
        products,
        rows,
        shape.at(row_axis, 0),
        Reduction::Sum,
    ))
}

fn reshape<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [indices, shape, wanted] = call.first()?;
    let product = |sizes: Expr<'b>| sizes.reduce_all(Reduction::Prod);
    // A size of -1 takes what the others leave.
    let is_open = wanted.less(0);
    let wanted = is_open.select(product(shape) / product(wanted).abs().max(1), wanted);
    let Some(rank @ ..=64) = wanted.known_size(0) else {
        return Err(Finding::unknown_rank());
    };
    let strides = (1..=rank).map(|axis| product(wanted.slice(0, axis, i64::MAX)));
    let strides = call.builder().sizes(&strides.collect_vec());
    let indices = flat_positions(indices, shape)?.unsqueeze(&[1]) / strides % wanted;
    Ok(Outputs::named(&[
        ("output_indices", indices),
        ("output_shape", wanted),
    ]))
}

fn fill_empty_rows<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    let [indices, values, shape, default] = call.first()?;
    let rows = indices.at(0, 1);
    let ones = b.filled(DType::I32, 1.0, shape.slice(0, 0, 1));
    let zeros = rows.filled_like(0.0).cast(DType::I32);
    let is_empty = ones.scatter(rows, zeros, None).greater(0);
    let added = is_empty.true_positions();
    let [_, order] = b.concat(&[rows, added], 0).sorted();
    let merged = |old, new| b.concat(&[old, new], 0).gather(order, 0);
    let all_indices = merged(indices, added.unsqueeze(&[1]).fit_axis(1, indices.size(1)));
    let all_values = merged(values, default.broadcast(added.shape()));
    let [_, new_positions] = order.sorted();
    Ok(Outputs::named(&[
        ("output_indices", all_indices),
        ("output_values", all_values),
        ("empty_row_indicator", is_empty),
        ("reverse_index_map", new_positions.slice(0, 0, rows.size(0))),
    ]))
}

fn reduce_segments<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    call.ignore(&["sparse_gradient"]);
    let [data, indices, ids] = call.first()?;
    let count = match call.optional_input(3)? {
        Some(count) => count.sole().long(),
        None => ids.count_through(),
    };
    let reduced = segments(data.gather(indices, 0), ids, count, reduction(call));
    if !call.op().contains("SqrtN") {
        return Ok(reduced);
    }
    let roots = segment_sizes(ids, count, data.dtype()).max(1).sqrt();
    Ok(reduced / by_leading_axes(roots, reduced))
}
