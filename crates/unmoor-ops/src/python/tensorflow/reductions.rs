//! Functions that reduce, accumulate, count, sort or search.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use crate::python::arguments::Arguments;
use crate::python::constants::real_part;
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    (
        "reduce_sum(input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False)",
        With(reduce, "Sum"),
    ),
    (
        "reduce_mean(input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False)",
        With(reduce, "Mean"),
    ),
    (
        "reduce_prod(input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False)",
        With(reduce, "Prod"),
    ),
    (
        "reduce_max(input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False)",
        With(reduce, "Max"),
    ),
    (
        "reduce_min(input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False)",
        With(reduce, "Min"),
    ),
    (
        "reduce_any(input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False)",
        With(reduce, "Any"),
    ),
    (
        "reduce_all(input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False)",
        With(reduce, "All"),
    ),
    (
        "reduce_euclidean_norm(input_tensor, axis=None, keepdims=False)",
        With(reduce, "EuclideanNorm"),
    ),
    (
        "reduce_logsumexp(input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False)",
        Single(|f| log_sum_exp(f, f.first()?)),
    ),
    (
        "reduce_variance(input_tensor, axis=None, keepdims=False)",
        Single(|f| variance(f, f.first()?)),
    ),
    (
        "reduce_std(input_tensor, axis=None, keepdims=False)",
        Single(|f| Ok(variance(f, f.first()?)?.sqrt())),
    ),
    (
        "count_nonzero(input|input_tensor, axis|reduction_indices=None, \
         keepdims|keep_dims=False, dtype='int64')",
        Single(count_nonzero),
    ),
    ("zero_fraction(value)", Single(zero_fraction)),
    (
        "argmax(input, axis|dimension=0, output_type='int64')",
        Op("ArgMax"),
    ),
    (
        "argmin(input, axis|dimension=0, output_type='int64')",
        Op("ArgMin"),
    ),
    (
        "cumsum(x, axis=0, exclusive=False, reverse=False)",
        Op("Cumsum"),
    ),
    (
        "cumprod(x, axis=0, exclusive=False, reverse=False)",
        Op("Cumprod"),
    ),
    (
        "cumulative_logsumexp(x, axis=0, exclusive=False, reverse=False)",
        Op("CumulativeLogsumexp"),
    ),
    (
        "top_k(input, k=1, sorted=True, index_type='int32')",
        Op("TopKV2"),
    ),
    ("in_top_k(targets, predictions, k)", Op("InTopKV2")),
    ("v1.in_top_k", Op("InTopKV2")),
    (
        "sort(values, axis=-1, direction='ASCENDING')",
        Single(|f| Ok(sort(f)?[0])),
    ),
    (
        "argsort(values, axis=-1, direction='ASCENDING', _stable=False)",
        Single(|f| Ok(sort(f)?[1].cast(DType::I32))),
    ),
    (
        "searchsorted(sorted_sequence, values, side='left', out_type='int32')",
        Single(search_sorted),
    ),
    ("unique", Op("Unique")),
    ("unique_with_counts", Op("UniqueWithCounts")),
    (
        "v1.setdiff1d(x, y, index_dtype|out_idx='int32')",
        Op("ListDiff"),
    ),
    ("invert_permutation", Op("InvertPermutation")),
    (
        "histogram_fixed_width(values, value_range, nbins=100, dtype='int32')",
        Op("HistogramFixedWidth"),
    ),
    (
        "bincount(arr, weights=None, minlength=None, maxlength=None, dtype='int32', \
         _name=None, axis=0, binary_output=False)",
        Single(bincount),
    ),
    ("segment_sum", Op("SegmentSum")),
    ("segment_mean", Op("SegmentMean")),
    ("segment_prod", Op("SegmentProd")),
    ("segment_max", Op("SegmentMax")),
    ("segment_min", Op("SegmentMin")),
    ("unsorted_segment_sum", Op("UnsortedSegmentSum")),
    ("unsorted_segment_prod", Op("UnsortedSegmentProd")),
    ("unsorted_segment_max", Op("UnsortedSegmentMax")),
    ("unsorted_segment_min", Op("UnsortedSegmentMin")),
    (
        "unsorted_segment_mean(data, segment_ids, num_segments)",
        Single(|f| segment_sums(f).map(|[sums, sizes]| sums / sizes)),
    ),
    (
        "unsorted_segment_sqrt_n(data, segment_ids, num_segments)",
        Single(|f| segment_sums(f).map(|[sums, sizes]| sums / sizes.sqrt())),
    ),
];

/// The argument `axis` as a tensor. `None` means all axes of `x`.
pub fn axis_operand<'b>(f: &Arguments<'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let given = f.optional("axis", DType::I64)?;
    Ok(given.unwrap_or_else(|| x.shape().size(0).range()))
}

/// Applies a reducing op along the argument `axis`.
pub fn along_axis<'b>(f: &Arguments<'b>, op: &str, x: Expr<'b>, keep: bool) -> Result<Expr<'b>> {
    let call = f.op(op).inputs(&[x, axis_operand(f, x)?]);
    call.attr("keep_dims", keep).single()
}

/// Applies a reducing op as the arguments `axis` and `keepdims` say.
pub fn reduced<'b>(f: &Arguments<'b>, op: &str, x: Expr<'b>) -> Result<Expr<'b>> {
    along_axis(f, op, x, f.flag("keepdims")?)
}

fn reduce<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let x = f.first_data()?;
    let call = f.op(op).input(x).input(axis_operand(f, real_part(x))?);
    Ok(call.attr("keep_dims", f.flag("keepdims")?).apply()?.data())
}

pub fn log_sum_exp<'b>(f: &Arguments<'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let greatest = along_axis(f, "Max", x, true)?;
    let shift = f.apply("IsFinite", &[greatest])?.select(greatest, 0);
    let logarithm = reduced(f, "Sum", (x - shift).exp())?.log();
    Ok(logarithm + shift.reshape(logarithm.shape()))
}

pub fn variance<'b>(f: &Arguments<'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let deviation = x - along_axis(f, "Mean", x, true)?;
    reduced(f, "Mean", deviation * deviation)
}

/// Whether each element is other than zero, false or the empty string.
pub fn is_nonzero(x: Expr) -> Expr {
    if x.dtype() == DType::Bool {
        x
    } else {
        !x.equal(0.0)
    }
}

fn count_nonzero<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let count = reduced(f, "Sum", is_nonzero(f.first()?).long())?;
    Ok(count.cast(f.dtype_or(DType::I64)?))
}

fn zero_fraction<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let zeros = (!is_nonzero(x)).long().reduce_all(Reduction::Sum);
    Ok(zeros.cast(DType::F32) / x.count().cast(DType::F32))
}

/// The elements along an axis in order, and their positions. Equal ones keep their order.
pub fn sorted_along(x: Expr, axis: i64, descending: bool) -> [Expr; 2] {
    let rows = x.move_axis(axis, -1);
    let sorted = rows.top(rows.size(-1), descending);
    sorted.map(|part| part.move_axis(-1, axis))
}

fn sort<'b>(f: &Arguments<'b>) -> Result<[Expr<'b>; 2]> {
    let descending = match f.text("direction")? {
        "ASCENDING" => false,
        "DESCENDING" => true,
        _ => return Err(f.unsupported("direction")),
    };
    Ok(sorted_along(f.first()?, f.int("axis")?, descending))
}

/// The positions at which the second argument's elements would go into the rows of the first.
pub fn insertion_points<'b>(f: &Arguments<'b>, dtype: DType) -> Result<Expr<'b>> {
    let op = match f.text("side")? {
        "left" => "LowerBound",
        "right" => "UpperBound",
        _ => return Err(f.unsupported("side")),
    };
    let [sequences, values] = f.pair()?;
    let rows = sequences.sizes(0, -1).reduce_all(Reduction::Prod);
    let as_rows = |x: Expr<'b>| x.reshape_as(&[rows, x.count() / rows.max(1)]);
    let call = f.op(op).inputs(&[as_rows(sequences), as_rows(values)]);
    let positions = call.attr("out_type", dtype).single()?;
    Ok(positions.reshape(values.shape()))
}

fn search_sorted<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    insertion_points(f, f.dtype("out_type")?.unwrap_or(DType::I32))
}

fn bincount<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let values = f.first()?.long();
    let mut size = values.flatten().count_through();
    if let Some(least) = f.optional("minlength", DType::I64)? {
        size = size.max(least);
    }
    if let Some(most) = f.optional("maxlength", DType::I64)? {
        size = size.min(most);
    }
    let values = match f.int("axis")? {
        0 => values.flatten(),
        -1 => values,
        _ => return Err(f.unsupported("axis")),
    };
    let no_weights = f.b.floats(f.dtype_or(DType::I32)?, &[]);
    let weights = if f.has("weights") {
        f.tensor("weights")?
    } else {
        no_weights
    };
    let call = f.op("DenseBincount").inputs(&[values, size, weights]);
    call.attr("binary_output", f.flag("binary_output")?)
        .single()
}

/// The sum of each segment, and its number of rows, which is at least 1.
fn segment_sums<'b>(f: &Arguments<'b>) -> Result<[Expr<'b>; 2]> {
    let data = f.first()?;
    let ids = f.long("segment_ids")?;
    let count = f.long("num_segments")?;
    let sums = f.apply("UnsortedSegmentSum", &[data, ids, count])?;
    let ones = f.b.filled(data.dtype(), 1.0, ids.shape());
    let sizes = f.apply("UnsortedSegmentSum", &[ones, ids, count])?;
    let inner_axes = sums.known_rank()?.saturating_sub(1);
    Ok([sums, sizes.max(1).trailing_axes(inner_axes)])
}
