//! Functions that read shapes, and that join, cut, repeat or turn tensors.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;

use super::math::conjugate;
use crate::python::Value;
use crate::python::arguments::{Arguments, outputs};
use crate::python::constants::{map_parts, real_part};
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

/// The most outputs that one function may have.
const MAX_PARTS: i64 = 1 << 16;

pub const FUNCTIONS: Table = &[
    ("identity", Op("Identity")),
    ("identity_n", Op("IdentityN")),
    ("stop_gradient", Op("StopGradient")),
    ("debugging.check_numerics", Op("CheckNumerics")),
    ("ensure_shape(x, shape)", Op("EnsureShape")),
    (
        "convert_to_tensor(value, dtype=None, _dtype_hint|preferred_dtype=None)",
        Multiple(convert_to_tensor),
    ),
    ("shape", Op("Shape")),
    ("shape_n", Op("ShapeN")),
    ("size", Op("Size")),
    ("rank", Op("Rank")),
    ("reshape", Op("Reshape")),
    ("expand_dims", Op("ExpandDims")),
    ("squeeze", Op("Squeeze")),
    (
        "transpose(a, perm=None, conjugate=False)",
        Multiple(transpose),
    ),
    ("broadcast_to", Op("BroadcastTo")),
    (
        "broadcast_dynamic_shape(shape_x, shape_y)",
        Op("BroadcastArgs"),
    ),
    ("concat", Op("ConcatV2")),
    ("stack parallel_stack(values, axis=0)", Multiple(stack)),
    ("unstack(value, num=None, axis=0)", Multiple(unstack)),
    (
        "split(value, num_or_size_splits, axis=0, _num=None)",
        Multiple(split),
    ),
    ("tile", Op("Tile")),
    ("repeat(input, repeats, axis=None)", Single(repeat)),
    ("reverse", Op("ReverseV2")),
    (
        "reverse_sequence(input, seq_lengths, seq_axis|seq_dim, batch_axis|batch_dim=0)",
        Op("ReverseSequence"),
    ),
    ("roll", Op("Roll")),
    (
        "pad(tensor, paddings, mode='CONSTANT', constant_values=0)",
        Multiple(pad),
    ),
    ("meshgrid(*args, indexing='xy')", Multiple(meshgrid)),
    ("depth_to_space", Op("DepthToSpace")),
    ("space_to_depth", Op("SpaceToDepth")),
    ("space_to_batch space_to_batch_nd", Op("SpaceToBatchND")),
    ("batch_to_space batch_to_space_nd", Op("BatchToSpaceND")),
];

pub fn convert_to_tensor<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let name = f.name_at(0);
    match f.dtype("dtype")? {
        Some(dtype) => outputs([f.tensor_as(name, dtype)?]),
        None => Ok(vec![f.data(name)?]),
    }
}

/// Orders the axes as the second argument says, or else in reverse.
pub fn transposed<'b>(f: &Arguments<'b>) -> Result<Data<'b>> {
    let x = f.first_data()?;
    let order = match f.optional(f.name_at(1), DType::I64)? {
        Some(order) => order,
        None => {
            f.b.ints(&(0..real_part(x).known_rank()? as i64).rev().collect_vec())
        }
    };
    Ok(f.op("Transpose").input(x).input(order).apply()?.data()[0])
}

fn transpose<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let y = transposed(f)?;
    Ok(vec![if f.flag("conjugate")? {
        conjugate(y)
    } else {
        y
    }])
}

/// Joins the items of the first argument along a new axis. A tensor's items are its rows.
pub fn stack<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let name = f.name_at(0);
    let axis = f.int("axis")?;
    let Value::List(items) = f.get(name) else {
        return Ok(vec![map_parts(f.first_data()?, |part| {
            part.move_axis(0, axis)
        })]);
    };
    let dtype = f.common_type(&[f.get(name)]);
    let mut call = f.op("Pack").attr("axis", axis);
    for item in items {
        call = call.input(map_parts(f.convert(name, item, dtype)?, |part| {
            part.cast(dtype)
        }));
    }
    Ok(call.apply()?.data())
}

/// A number of outputs, which the argument `name` tells.
pub fn part_count(f: &Arguments, name: &str, count: Option<i64>) -> Result<i64> {
    match count {
        Some(count @ 1..=MAX_PARTS) => Ok(count),
        _ => Err(f.unsupported(name)),
    }
}

pub fn unstack<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let x = f.first_data()?;
    let axis = f.int("axis")?;
    let count = if f.has("num") {
        Some(f.int("num")?)
    } else {
        real_part(x).known_size(axis)
    };
    let call = f.op("Unpack").input(x).attr("axis", axis);
    let call = call.attr("num", part_count(f, "num", count)?);
    Ok(call.apply()?.data())
}

/// Cuts the first argument along `axis` into as many equal parts as the second says.
pub fn split_evenly<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let name = f.name_at(1);
    let count = part_count(f, name, Some(f.int(name)?))?;
    let call = f.op("Split").input(f.long("axis")?).input(f.first_data()?);
    Ok(call.attr("num_split", count).apply()?.data())
}

fn split<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let name = "num_or_size_splits";
    let sizes = f.long(name)?;
    if sizes.rank() == Some(0) {
        return split_evenly(f);
    }
    let count = part_count(f, name, sizes.known_size(0))?;
    let call = f.op("SplitV").input(f.first_data()?);
    let call = call.inputs(&[sizes, f.long("axis")?]);
    Ok(call.attr("num_split", count).apply()?.data())
}

/// The first argument and its `axis`, counted from the start. `None` makes it a vector.
pub fn axis_or_flat<'b>(f: &Arguments<'b>, x: Expr<'b>) -> Result<(Expr<'b>, i64)> {
    if f.has("axis") {
        Ok((x, f.axis("axis", x)?))
    } else {
        Ok((x.flatten(), 0))
    }
}

/// Repeats each element along an axis, which counts from the start.
pub fn repeated<'b>(x: Expr<'b>, axis: i64, times: Expr<'b>) -> Expr<'b> {
    if times.is_all(1.0) {
        return x;
    }
    let before = x.sizes(0, axis);
    let after = x.sizes(axis + 1, i64::MAX);
    let shape = x.builder().sizes(&[before, x.size(axis), times, after]);
    let copies = x.unsqueeze(&[axis + 1]).broadcast(shape);
    copies.reshape_as(&[before, x.size(axis) * times, after])
}

pub fn repeat<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let (x, axis) = axis_or_flat(f, f.first()?)?;
    let times = f.long("repeats")?;
    if times.rank() == Some(0) || times.known_size(0) == Some(1) {
        return Ok(repeated(x, axis, times.sole()));
    }
    // The element that stands at a position is the first whose copies end after it.
    let times = times.broadcast(x.sizes(axis, axis + 1));
    let ends = times.cumsum(0, false).unsqueeze(&[0]);
    let positions = times.sum(0).range().unsqueeze(&[0]);
    let sources = f.apply("UpperBound", &[ends, positions])?;
    Ok(x.gather(sources.squeeze(&[0]), axis))
}

/// Pads the first argument by a matrix of amounts, as `mode` and `constant_values` say.
pub fn padded<'b>(f: &Arguments<'b>, amounts: Expr<'b>) -> Result<Vec<Data<'b>>> {
    let x = f.first_data()?;
    let value = f.get("constant_values");
    let is_zero = value.is_none() || value.as_number() == Some(0.0);
    let call = match &*f.text("mode")?.to_uppercase() {
        "CONSTANT" if is_zero => f.op("Pad").input(x).input(amounts),
        "CONSTANT" => {
            let value = f.tensor_as("constant_values", real_part(x).dtype())?;
            let value = match x {
                Data::Real(_) => Data::Real(value),
                Data::Complex(..) => Data::Complex(value, value.filled_like(0.0)),
            };
            f.op("PadV2").input(x).input(amounts).input(value)
        }
        mode @ ("REFLECT" | "SYMMETRIC") => {
            f.op("MirrorPad").input(x).input(amounts).attr("mode", mode)
        }
        _ => return Err(f.unsupported("mode")),
    };
    Ok(call.apply()?.data())
}

fn pad<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    padded(f, f.long("paddings")?)
}

pub fn meshgrid<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    const MAX_AXES: usize = 32;
    let name = f.name_at(0);
    let vector = |item: &Value<Data<'b>>| f.convert(name, item, f.common_type(&[item]));
    let vectors: Vec<_> = f.get(name).items().iter().map(vector).try_collect()?;
    // The axis along which each vector runs. Swapping two of them undoes itself.
    let mut axes = (0..vectors.len()).collect_vec();
    match f.text("indexing")? {
        _ if axes.len() > MAX_AXES => return Err(f.unsupported(name)),
        "xy" if axes.len() > 1 => axes.swap(0, 1),
        "xy" | "ij" => {}
        _ => return Err(f.unsupported("indexing")),
    }
    let sizes = axes.iter().map(|&at| real_part(vectors[at]).count());
    let shape = f.b.sizes(&sizes.collect_vec());
    let grid = |(&vector, &axis): (&Data<'b>, &usize)| {
        let later_axes = axes.len() - 1 - axis;
        map_parts(vector, |part| {
            part.flatten().trailing_axes(later_axes).broadcast(shape)
        })
    };
    Ok(vectors.iter().zip(&axes).map(grid).collect())
}
