//! Functions that reduce, accumulate, sort or search.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Reduction, Unary};

use super::math::{counted, float};
use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::python::tensorflow::arrays::axis_or_flat;
use crate::python::tensorflow::image::differences;
use crate::python::tensorflow::nn::{floating, moments};
use crate::python::tensorflow::reductions::{
    along_axis, insertion_points, is_nonzero, log_sum_exp, reduced, sorted_along, variance,
};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    (
        "sum(x, axis=None, keepdims=False)",
        Single(|f| reduced(f, "Sum", widened(f.first()?))),
    ),
    (
        "prod(x, axis=None, keepdims=False, dtype=None)",
        Single(product),
    ),
    (
        "mean(x, axis=None, keepdims=False)",
        Single(|f| reduced(f, "Mean", float(f)?)),
    ),
    ("average(x, axis=None, weights=None)", Single(average)),
    (
        "max amax(x, axis=None, keepdims=False, initial=None)",
        With(extreme, "Max"),
    ),
    (
        "min amin(x, axis=None, keepdims=False, initial=None)",
        With(extreme, "Min"),
    ),
    ("ptp(x, axis=None, keepdims=False)", Single(peak_to_peak)),
    (
        "any(x, axis=None, keepdims=False)",
        Single(|f| reduced(f, "Any", f.first()?.cast(DType::Bool))),
    ),
    (
        "all(x, axis=None, keepdims=False)",
        Single(|f| reduced(f, "All", f.first()?.cast(DType::Bool))),
    ),
    (
        "var(x, axis=None, keepdims=False)",
        Single(|f| variance(f, float(f)?)),
    ),
    (
        "std(x, axis=None, keepdims=False)",
        Single(|f| Ok(variance(f, float(f)?)?.sqrt())),
    ),
    (
        "moments(x, axes, keepdims=False, _synchronized=False)",
        Multiple(moments),
    ),
    ("median(x, axis=None, keepdims=False)", Single(median)),
    (
        "logsumexp(x, axis=None, keepdims=False)",
        Single(|f| log_sum_exp(f, f.first()?)),
    ),
    (
        "nansum(x, axis=None, keepdims=False)",
        Single(|f| reduced(f, "Sum", widened(without_nan(f)?))),
    ),
    (
        "nanmean(x, axis=None, keepdims=False)",
        Single(mean_without_nan),
    ),
    ("count_nonzero(x, axis=None)", Single(count_nonzero)),
    (
        "argmax(x, axis=None, keepdims=False)",
        With(position, "ArgMax"),
    ),
    (
        "argmin(x, axis=None, keepdims=False)",
        With(position, "ArgMin"),
    ),
    (
        "cumsum(x, axis=None, dtype=None)",
        With(cumulative, "Cumsum"),
    ),
    (
        "cumprod(x, axis=None, dtype=None)",
        With(cumulative, "Cumprod"),
    ),
    ("diff(a, n=1, axis=-1)", Single(diff)),
    ("sort(x, axis=-1)", Single(|f| Ok(sort(f)?[0]))),
    (
        "argsort(x, axis=-1)",
        Single(|f| Ok(sort(f)?[1].cast(DType::I32))),
    ),
    ("top_k(x, k, sorted=True)", Op("TopKV2")),
    ("in_top_k(targets, predictions, k)", Op("InTopKV2")),
    (
        "searchsorted(sorted_sequence, values, side='left')",
        Single(|f| insertion_points(f, DType::I32)),
    ),
    (
        "segment_sum(data, segment_ids, num_segments=None, sorted=False)",
        With(segments, "SegmentSum"),
    ),
    (
        "segment_max(data, segment_ids, num_segments=None, sorted=False)",
        With(segments, "SegmentMax"),
    ),
    (
        "segment_min(data, segment_ids, num_segments=None, sorted=False)",
        With(segments, "SegmentMin"),
    ),
    (
        "segment_prod(data, segment_ids, num_segments=None, sorted=False)",
        With(segments, "SegmentProd"),
    ),
];

/// Narrow integers in the type in which Keras adds or multiplies many of them.
pub fn widened(x: Expr) -> Expr {
    match x.dtype() {
        DType::Bool | DType::I8 | DType::I16 => x.cast(DType::I32),
        DType::U8 | DType::U16 => x.cast(DType::U32),
        _ => x,
    }
}

fn product<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    // Keras does not convert to a type that is asked for, and only then does not widen.
    match f.dtype("dtype")? {
        None => reduced(f, "Prod", widened(x)),
        Some(dtype) if dtype == x.dtype() => reduced(f, "Prod", x),
        Some(_) => Err(f.unsupported("dtype")),
    }
}

fn average<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    if !f.has("weights") {
        return along_axis(f, "Mean", float(f)?, false);
    }
    let [x, mut weights] = f.alike(["x", "weights"])?.map(floating);
    let rank = x.known_rank()?;
    if weights.known_rank()? != rank {
        weights = weights.trailing_axes(rank - 1 - f.axis("axis", x)? as usize);
    }
    let total = along_axis(f, "Sum", weights.broadcast(x.shape()), false)?;
    Ok(along_axis(f, "Sum", x * weights, false)? / total)
}

fn extreme<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let y = reduced(f, op, f.first()?)?;
    outputs([match f.optional("initial", y.dtype())? {
        Some(initial) if op == "Max" => y.max(initial),
        Some(initial) => y.min(initial),
        None => y,
    }])
}

fn peak_to_peak<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    Ok(reduced(f, "Max", x)? - reduced(f, "Min", x)?)
}

fn median<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = float(f)?;
    let axes = f.axes("axis", x)?;
    let positions = axes.iter().map(|&axis| x.fact().axis(axis));
    let positions = positions.collect::<Option<Vec<_>>>();
    let positions = positions.ok_or_else(|| f.unsupported("axis"))?;
    let others = (0..x.known_rank()?)
        .filter(|axis| !positions.contains(axis))
        .collect_vec();
    let moved = x.transpose(&[&others[..], &positions].concat());
    let split = others.len() as i64;
    let count = moved.sizes(split, i64::MAX).reduce_all(Reduction::Prod);
    let rows = moved.reshape_as(&[moved.sizes(0, split), count]);
    let [sorted, _] = rows.sorted();
    let middle = sorted.gather((count - 1) / 2, -1) * 0.5 + sorted.gather(count / 2, -1) * 0.5;
    let is_whole = !f.apply("Any", &[rows.unary(Unary::IsNan), f.b.int(-1)])?;
    let y = is_whole.select(middle, f64::NAN);
    if f.flag("keepdims")? {
        Ok(y.unsqueeze(
            &positions
                .iter()
                .map(|&axis| axis as i64)
                .sorted()
                .collect_vec(),
        ))
    } else {
        Ok(y)
    }
}

/// The first argument, with zeros in place of NaN.
fn without_nan<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    Ok((!floating(x).unary(Unary::IsNan)).select(x, 0))
}

fn mean_without_nan<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let terms = floating(without_nan(f)?);
    let is_number = !float(f)?.unary(Unary::IsNan);
    Ok(reduced(f, "Sum", terms)? / reduced(f, "Sum", is_number.cast(terms.dtype()))?)
}

fn count_nonzero<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    along_axis(f, "Sum", is_nonzero(f.first()?).cast(DType::I32), false)
}

fn position<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let x = f.first()?;
    let (rows, axis) = axis_or_flat(f, x)?;
    let call = f.op(op).inputs(&[rows, f.b.int(axis)]);
    let y = call.attr("output_type", DType::I32).single()?;
    if f.flag("keepdims")? {
        outputs([y.unsqueeze(&f.axes("axis", x)?)])
    } else {
        outputs([y])
    }
}

fn cumulative<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let x = f.first()?;
    let (x, axis) = axis_or_flat(f, counted(x.cast(f.dtype_or(x.dtype())?)))?;
    outputs([f.apply(op, &[x, f.b.int(axis)])?])
}

fn diff<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    const MAX_ORDER: i64 = 64;
    let x = f.first()?;
    let axis = f.int("axis")?;
    let order = f.int("n")?;
    if !(0..=MAX_ORDER).contains(&order) {
        return Err(f.unsupported("n"));
    }
    let step = |y, _| differences(counted(y), axis).cast(x.dtype());
    Ok((0..order).fold(x, step))
}

fn sort<'b>(f: &Arguments<'b>) -> Result<[Expr<'b>; 2]> {
    let (x, axis) = axis_or_flat(f, f.first()?)?;
    let [values, positions] = sorted_along(counted(x), axis, false);
    Ok([values.cast(x.dtype()), positions])
}

fn segments<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let data = f.first()?;
    let ids = f.long("segment_ids")?;
    if f.flag("sorted")? {
        return outputs([f.apply(op, &[data, ids])?]);
    }
    // Without a number, the releases of Keras count the segments in different ways.
    let count = f.long("num_segments")?;
    outputs([f.apply(&format!("Unsorted{op}"), &[data, ids, count])?])
}
