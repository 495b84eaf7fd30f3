//! Ops that make, read or change shapes.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};
use unmoor_model::ops::Op;
use unmoor_model::{Expr, Finding};

use crate::import::Call;

rules! {
    "Shape" => |op| op.input(0)?.shape().cast(op.dtype("out_type", DType::I32)?),
    "ShapeN" => |op| op.dtype("out_type", DType::I32).and_then(|dtype| Ok(op.all_inputs()?.iter().map(|x| x.shape().cast(dtype)).collect_vec()))?,
    "Size" => |op| op.input(0)?.count().cast(op.dtype("out_type", DType::I32)?),
    "Rank" => |op| op.input(0)?.shape().size(0).cast(DType::I32),
    "Reshape" => |op| op.input(0)?.reshape(op.input(1)?.flatten()),
    "EnsureShape" => |op| ensure_shape(op.input(0)?, op.shape("shape")),
    "ExpandDims" => |op| op.input(0)?.unsqueeze(&[op.fixed_int(1, "axis")?]),
    "Squeeze" => |op| squeeze(op.input(0)?, &op.list("squeeze_dims").i),
    "Transpose ConjugateTranspose" => |op| {
        let order = op.fixed_ints(1, "order of axes")?;
        op.input(0)?.transpose(&order.iter().map(|&axis| if axis < 0 { axis + order.len() as i64 } else { axis } as usize).collect_vec())
    },
    "InvertPermutation" => |op| op.input(0).map(|x| match x.fact().ints() {
        Some(order) => op.b.ints(&(0..order.len() as i64).sorted_by_key(|&at| order[at as usize]).collect_vec()),
        None => x.sorted()[1],
    }.cast(x.dtype()))?,
    "Concat" => |op| op.b.concat(&op.inputs(1..op.items.len())?, op.fixed_int(0, "axis")?),
    "ConcatV2" => |op| op.items.len().checked_sub(1).map_or(Err(Call::missing("N")), |last| Ok(op.b.concat(&op.inputs(0..last)?, op.fixed_int(last, "axis")?)))?,
    "ParallelConcat" => |op| op.b.concat(&op.ignore(&["shape"]).all_inputs()?, 0),
    "Pack" => |op| {
        // All parts have one shape, so one of them tells the rank of the others.
        let parts = op.all_inputs()?;
        let rank = parts.iter().find_map(|part| part.rank());
        op.b.stack(&parts.into_iter().map(|part| rank.map_or(part, |rank| part.with_rank(rank))).collect_vec(), op.small("axis", 0))
    },
    "Unpack" => |op| {
        let (x, axis) = (op.input(0)?, op.small("axis", 0));
        (0..op.count("num")? as i64).map(|index| x.at(index, axis)).collect_vec()
    },
    "Split" => |op| op.input(1)?.split(op.fixed_int(0, "axis")?, op.count("num_split")?.max(1), None),
    "SplitV" => |op| {
        let (x, sizes, axis) = (op.input(0)?, op.input(1)?.long(), op.fixed_int(2, "axis")?);
        let sizes = if sizes.is_size() { sizes } else { sizes.less(0).select(x.size(axis) - sizes.max(0).sum(0), sizes) };
        x.split(axis, op.count("num_split")?.max(1), Some(sizes))
    },
    "Tile" => |op| op.input(0)?.tile(op.input(1)?),
    "BroadcastTo" => |op| op.input(0)?.broadcast(op.input(1)?),
    "BroadcastArgs" => |op| {
        let [a, b] = op.first()?;
        let rank = a.size(0).max(b.size(0));
        let [a, b] = [a, b].map(|shape| shape.pad_axis(0, rank - shape.size(0), 0, Some(op.b.scalar(shape.dtype(), 1.0))));
        a.equal(1).select(b, a)
    },
    "Fill" => |op| op.ignore(&["index_type"]).input(1)?.sole().broadcast(op.input(0)?.flatten()),
    "ZerosLike" => |op| op.input(0)?.filled_like(0.0),
    "OnesLike" => |op| op.input(0)?.filled_like(1.0),
    "Range" => |op| range(op.first()?.map(Expr::sole)),
    "LinSpace" => |op| {
        let [start, stop, count] = op.first()?;
        let (steps, last) = (count.range(), count.long() - 1);
        let inner = start + (stop - start) / last.max(1).cast(start.dtype()) * steps.cast(start.dtype());
        (steps.equal(last) & last.greater(0)).select(stop, inner)
    },
    "OneHot" => |op| {
        let ([indices, depth, on, off], axis) = (op.first()?, op.small("axis", -1));
        let hot = indices.one_hot(depth);
        let hot = if axis == -1 { hot } else { hot.move_axis(-1, axis) };
        if on.is_all(1.0) && off.is_all(0.0) { hot.cast(on.dtype()) } else { hot.select(on, off) }
    },
}

/// Integers count in int64, where sizes are followed. Floats count by multiples, since runtimes add up errors.
fn range<'b>([start, limit, step]: [Expr<'b>; 3]) -> Expr<'b> {
    if start.dtype().is_integer() {
        return start
            .builder()
            .emit(Op::Range, &[start, limit, step].map(Expr::long))
            .cast(start.dtype());
    }
    start
        + ((limit - start) / step)
            .abs()
            .ceil()
            .range()
            .cast(start.dtype())
            * step
}

fn squeeze<'b>(x: Expr<'b>, axes: &[i64]) -> Expr<'b> {
    match (axes, x.fact().known_shape()) {
        ([], Some(shape)) => x.squeeze(
            &shape
                .iter()
                .positions(|&size| size == 1)
                .map(|axis| axis as i64)
                .collect_vec(),
        ),
        // Which sizes are 1 shows only at run time.
        ([], None) => x.reshape(x.shape().gather((!x.shape().equal(1)).true_positions(), 0)),
        _ => x.squeeze(
            &axes
                .iter()
                .map(|&axis| x.fact().axis(axis).map_or(axis, |at| at as i64))
                .unique()
                .collect_vec(),
        ),
    }
}

/// The same value, with what the shape tells of it.
fn ensure_shape(x: Expr, shape: Option<Vec<i64>>) -> Expr {
    let Some(shape) = shape else { return x };
    let (b, x) = (x.builder(), x.with_rank(shape.len()));
    let clashes =
        |(&size, dim): (&i64, Dim)| size >= 0 && dim.known().is_some_and(|own| own != size);
    if shape.iter().zip(x.dims().unwrap_or_default()).any(clashes) {
        return b.refuse(Finding::invalid(format!(
            "the tensor must have the shape {shape:?}"
        )));
    }
    x.reshape_as(
        &shape
            .iter()
            .zip(0..)
            .map(|(&size, axis)| if size < 0 { x.size(axis) } else { b.int(size) })
            .collect_vec(),
    )
}
