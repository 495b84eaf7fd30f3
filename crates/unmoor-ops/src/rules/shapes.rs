//! Ops that make, read or change shapes.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};
use unmoor_model::ops::Op;
use unmoor_model::{Expr, Finding};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("Shape", Single(shape)),
    ("ShapeN", Multiple(shapes)),
    ("Size", Single(size)),
    ("Rank", OfOne(|x| x.shape().size(0).cast(DType::I32))),
    ("Reshape", OfTwo(|x, shape| x.reshape(shape.flatten()))),
    ("EnsureShape", Single(ensure_shape)),
    ("ExpandDims", Single(expand_dims)),
    ("Squeeze", Single(squeeze)),
    ("Transpose ConjugateTranspose", Single(transpose)),
    ("InvertPermutation", OfOne(invert_permutation)),
    ("Concat", Single(concat_axis_first)),
    ("ConcatV2", Single(concat)),
    ("ParallelConcat", Single(parallel_concat)),
    ("Pack", Single(pack)),
    ("Unpack", Multiple(unpack)),
    ("Split", Multiple(split_evenly)),
    ("SplitV", Multiple(split)),
    ("Tile", OfTwo(|x, multiples| x.tile(multiples))),
    ("BroadcastTo", OfTwo(|x, shape| x.broadcast(shape))),
    ("BroadcastArgs", OfTwo(broadcast_shapes)),
    ("Fill", Single(fill)),
    ("ZerosLike", OfOne(|x| x.filled_like(0.0))),
    ("OnesLike", OfOne(|x| x.filled_like(1.0))),
    ("Range", OfThree(range)),
    ("LinSpace", OfThree(linspace)),
    ("OneHot", Single(one_hot)),
];

fn shape<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = call.dtype("out_type", DType::I32)?;
    Ok(call.input(0)?.shape().cast(dtype))
}

fn shapes<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let dtype = call.dtype("out_type", DType::I32)?;
    let inputs = call.all_inputs()?;
    Ok(inputs.iter().map(|x| x.shape().cast(dtype)).collect())
}

fn size<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = call.dtype("out_type", DType::I32)?;
    Ok(call.input(0)?.count().cast(dtype))
}

/// The same value, with what the shape tells of it.
fn ensure_shape<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let x = call.input(0)?;
    let Some(shape) = call.shape("shape") else {
        return Ok(x);
    };
    let x = x.with_rank(shape.len());
    let clashes =
        |(&size, dim): (&i64, Dim)| size >= 0 && dim.known().is_some_and(|own| own != size);
    if shape.iter().zip(x.dims().unwrap_or_default()).any(clashes) {
        let cause = format!("the tensor must have the shape {shape:?}");
        return Ok(b.refuse(Finding::invalid(cause)));
    }
    let size = |(&size, axis)| if size < 0 { x.size(axis) } else { b.int(size) };
    Ok(x.reshape_as(&shape.iter().zip(0..).map(size).collect_vec()))
}

fn expand_dims<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    Ok(x.unsqueeze(&[call.fixed_int(1, "axis")?]))
}

fn squeeze<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    let axes = &call.list("squeeze_dims").i;
    if !axes.is_empty() {
        let from_start = |&axis: &i64| x.fact().axis(axis).map_or(axis, |at| at as i64);
        return Ok(x.squeeze(&axes.iter().map(from_start).unique().collect_vec()));
    }
    if let Some(shape) = x.fact().known_shape() {
        let unit_axes = shape.iter().positions(|&size| size == 1);
        return Ok(x.squeeze(&unit_axes.map(|axis| axis as i64).collect_vec()));
    }
    // Which sizes are 1 shows only at run time.
    let kept_axes = (!x.shape().equal(1)).true_positions();
    Ok(x.reshape(x.shape().gather(kept_axes, 0)))
}

fn transpose<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let order = call.fixed_ints(1, "order of axes")?;
    let rank = order.len() as i64;
    let from_start = |axis: i64| if axis < 0 { axis + rank } else { axis };
    let order = order.into_iter().map(|axis| from_start(axis) as usize);
    Ok(call.input(0)?.transpose(&order.collect_vec()))
}

fn invert_permutation(x: Expr) -> Expr {
    let inverse = match x.fact().ints() {
        Some(order) => {
            let positions = (0..order.len() as i64).sorted_by_key(|&at| order[at as usize]);
            x.builder().ints(&positions.collect_vec())
        }
        None => x.sorted()[1],
    };
    inverse.cast(x.dtype())
}

fn concat_axis_first<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let parts = call.inputs(1..call.input_count())?;
    let axis = call.fixed_int(0, "axis")?;
    Ok(call.builder().concat(&parts, axis))
}

fn concat<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let last = call.input_count().saturating_sub(1);
    let parts = call.inputs(0..last)?;
    let axis = call.fixed_int(last, "axis")?;
    Ok(call.builder().concat(&parts, axis))
}

fn parallel_concat<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    call.ignore(&["shape"]);
    Ok(call.builder().concat(&call.all_inputs()?, 0))
}

fn pack<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mut parts = call.all_inputs()?;
    // All parts have one shape, so one of them tells the rank of the others.
    if let Some(rank) = parts.iter().find_map(|part| part.rank()) {
        parts = parts.iter().map(|part| part.with_rank(rank)).collect();
    }
    Ok(call.builder().stack(&parts, call.small("axis", 0)))
}

fn unpack<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let x = call.input(0)?;
    let axis = call.small("axis", 0);
    let count = call.count("num")? as i64;
    Ok((0..count).map(|index| x.at(index, axis)).collect())
}

fn split_evenly<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let x = call.input(1)?;
    let axis = call.fixed_int(0, "axis")?;
    let count = call.count("num_split")?.max(1);
    Ok(Outputs::from_iter(x.split(axis, count, None)))
}

fn split<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let x = call.input(0)?;
    let mut sizes = call.input(1)?.long();
    let axis = call.fixed_int(2, "axis")?;
    let count = call.count("num_split")?.max(1);
    if !sizes.is_size() {
        // A size of -1 takes what the others leave.
        let is_open = sizes.less(0);
        let rest = x.size(axis) - sizes.max(0).sum(0);
        sizes = is_open.select(rest, sizes);
    }
    Ok(Outputs::from_iter(x.split(axis, count, Some(sizes))))
}

fn broadcast_shapes<'b>(first: Expr<'b>, second: Expr<'b>) -> Expr<'b> {
    let rank = first.size(0).max(second.size(0));
    let [first, second] = [first, second].map(|shape| {
        let one = shape.builder().scalar(shape.dtype(), 1.0);
        shape.pad_axis(0, rank - shape.size(0), 0, Some(one))
    });
    first.equal(1).select(second, first)
}

fn fill<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    call.ignore(&["index_type"]);
    let [shape, value] = call.first()?;
    Ok(value.sole().broadcast(shape.flatten()))
}

/// Integers count in int64, where sizes are followed. Floats count by multiples of the step, since
/// runtimes add up rounding errors.
fn range<'b>(start: Expr<'b>, limit: Expr<'b>, step: Expr<'b>) -> Expr<'b> {
    let dtype = start.dtype();
    let [start, limit, step] = [start, limit, step].map(Expr::sole);
    if dtype.is_integer() {
        let bounds = [start, limit, step].map(Expr::long);
        return start.builder().emit(Op::Range, &bounds).cast(dtype);
    }
    let count = ((limit - start) / step).abs().ceil();
    start + count.range().cast(dtype) * step
}

fn linspace<'b>(start: Expr<'b>, stop: Expr<'b>, count: Expr<'b>) -> Expr<'b> {
    let indices = count.range();
    let last = count.long() - 1;
    let step = (stop - start) / last.max(1).cast(start.dtype());
    let points = start + step * indices.cast(start.dtype());
    let is_stop = indices.equal(last) & last.greater(0);
    is_stop.select(stop, points)
}

fn one_hot<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [indices, depth, on, off] = call.first()?;
    let axis = call.small("axis", -1);
    let mut is_hot = indices.one_hot(depth);
    if axis != -1 {
        is_hot = is_hot.move_axis(-1, axis);
    }
    if on.is_all(1.0) && off.is_all(0.0) {
        return Ok(is_hot.cast(on.dtype()));
    }
    Ok(is_hot.select(on, off))
}
