//! Sparse tensors: indices, values and a shape.

use unmoor_graph::DType;
use unmoor_model::Finding;
use unmoor_model::ops::Reduction;

use super::elementwise::by_leading_axes;
use super::indexing::{flat_positions, reduction, scatter_nd, segment_sizes, segments};

rules! {
    "SparseToDense" => |op| {
        let [indices, shape, values, default] = op.first()?;
        let (rank, shape) = (shape.size(0), shape.long());
        let positions = flat_positions(indices.reshape_as(&[indices.count() / rank, rank]), shape)?;
        let dense = default.broadcast(op.b.sizes(&[shape.reduce_all(Reduction::Prod)]));
        dense.scatter(positions, values.broadcast(positions.shape()), None).reshape(shape)
    },
    "SparseTensorDenseAdd" => |op| scatter_nd(op.input(3)?, op.input(0)?, op.input(1)?, Some(Reduction::Sum))?,
    "SparseTensorDenseMatMul" => |op| {
        let ([indices, values, shape, dense], row) = (op.first()?, i64::from(op.flag("adjoint_a", false)));
        let dense = if op.flag("adjoint_b", false) { dense.transpose(&[1, 0]) } else { dense };
        segments(dense.gather(indices.at(1 - row, 1), 0) * values.unsqueeze(&[1]), indices.at(row, 1), shape.at(row, 0), Reduction::Sum)
    },
    "SparseReshape" => |op| {
        let [indices, shape, wanted] = op.first()?;
        let wanted = wanted.less(0).select(shape.reduce_all(Reduction::Prod) / wanted.reduce_all(Reduction::Prod).abs().max(1), wanted);
        let rank = wanted.known_size(0).filter(|&rank| rank <= 64).ok_or_else(Finding::unknown_rank)?;
        let strides = op.b.sizes(&(1..=rank).map(|axis| wanted.slice(0, axis, i64::MAX).reduce_all(Reduction::Prod)).collect::<Vec<_>>());
        [("output_indices", flat_positions(indices, shape)?.unsqueeze(&[1]) / strides % wanted), ("output_shape", wanted)]
    },
    "SparseFillEmptyRows" => |op| {
        let [indices, values, shape, default] = op.first()?;
        let rows = indices.at(0, 1);
        let is_empty = op.b.filled(DType::I32, 1.0, shape.slice(0, 0, 1)).scatter(rows, rows.filled_like(0.0).cast(DType::I32), None).greater(0);
        let added = is_empty.true_positions();
        let order = op.b.concat(&[rows, added], 0).sorted()[1];
        let merged = |old, new| op.b.concat(&[old, new], 0).gather(order, 0);
        [
            ("output_indices", merged(indices, added.unsqueeze(&[1]).fit_axis(1, indices.size(1)))),
            ("output_values", merged(values, default.broadcast(added.shape()))),
            ("empty_row_indicator", is_empty),
            ("reverse_index_map", order.sorted()[1].slice(0, 0, rows.size(0))),
        ]
    },
    "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN
     SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments" => |op| {
        let [data, indices, ids] = op.ignore(&["sparse_gradient"]).first()?;
        let count = if op.items.len() > 3 { op.input(3)?.sole().long() } else { ids.count_through() };
        let reduced = segments(data.gather(indices, 0), ids, count, reduction(op));
        let roots = || by_leading_axes(segment_sizes(ids, count, data.dtype()).max(1).sqrt(), reduced);
        if op.kind().contains("SqrtN") { reduced / roots() } else { reduced }
    },
}
