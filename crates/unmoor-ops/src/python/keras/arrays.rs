//! Functions that make, join, cut, turn and index tensors.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;

use crate::python::Value;
use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::python::tensorflow::arrays::{
    axis_or_flat, meshgrid, padded, part_count, repeat, split_evenly, stack, transposed, unstack,
};
use crate::python::tensorflow::creation::{filled_like, range};
use crate::python::tensorflow::image::{rotated, swapped};
use crate::python::tensorflow::indexing::get_item;
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    ("zeros_like(x, dtype=None)", Single(|f| filled_like(f, 0.0))),
    ("ones_like(x, dtype=None)", Single(|f| filled_like(f, 1.0))),
    ("full_like(x, fill_value, dtype=None)", Single(full_like)),
    (
        "arange(start, stop=None, step=None, dtype=None)",
        Single(range),
    ),
    ("size(x)", Op("Size")),
    ("reshape(x, newshape|new_shape|shape)", Op("Reshape")),
    ("ravel(x)", Single(|f| Ok(f.first()?.flatten()))),
    (
        "expand_dims(x, axis)",
        Single(|f| Ok(f.first()?.unsqueeze(&f.ints("axis")?))),
    ),
    ("squeeze(x, axis=None)", Single(squeeze)),
    ("broadcast_to(x, shape)", Single(broadcast_to)),
    (
        "transpose(x, axes=None)",
        Multiple(|f| Ok(vec![transposed(f)?])),
    ),
    ("moveaxis(x, source, destination)", Single(move_axes)),
    (
        "swapaxes(x, axis1, axis2)",
        Single(|f| Ok(swapped(f.first()?, f.int("axis1")?, f.int("axis2")?))),
    ),
    (
        "flip(x, axis=None)",
        Single(|f| Ok(f.first()?.reverse(&f.axes("axis", f.first()?)?))),
    ),
    ("flipud(x)", Single(|f| Ok(f.first()?.reverse(&[0])))),
    ("fliplr(x)", Single(|f| Ok(f.first()?.reverse(&[1])))),
    ("rot90(array, k=1, axes=[0,1])", Single(rotate)),
    ("roll(x, shift, axis=None)", Single(roll)),
    (
        "concatenate(xs, axis=0)",
        Single(|f| Ok(f.b.concat(&f.list("xs")?, f.int("axis")?))),
    ),
    ("append(x1, x2, axis=None)", Single(append)),
    ("stack(x, axis=0)", Multiple(stack)),
    ("vstack(xs)", Single(|f| stack_along(f, 0))),
    ("hstack(xs)", Single(|f| stack_along(f, 1))),
    ("dstack(xs)", Single(|f| stack_along(f, 2))),
    ("unstack(x, num=None, axis=0)", Multiple(unstack)),
    ("split(x, indices_or_sections, axis=0)", Multiple(split)),
    (
        "array_split(x, indices_or_sections, axis=0)",
        Multiple(split_unevenly),
    ),
    ("tile(x, repeats)", Single(tile)),
    ("repeat(x, repeats, axis=None)", Single(repeat)),
    ("meshgrid(*x, indexing='xy')", Multiple(meshgrid)),
    (
        "pad(x, pad_width, mode='constant', constant_values=None)",
        Multiple(pad),
    ),
    ("get_item(x, key)", Multiple(get_item)),
    ("slice(inputs, start_indices, shape|size)", Op("Slice")),
    (
        "slice_update(inputs, start_indices|indices, updates|update)",
        Op("XlaDynamicUpdateSlice"),
    ),
    ("take(x, indices, axis=None)", Single(take)),
    (
        "take_along_axis(x, indices, axis=None)",
        Single(take_along_axis),
    ),
    ("scatter(indices, values|updates, shape)", Op("ScatterNd")),
    (
        "scatter_update(inputs, indices, updates, reduction=None)",
        Single(scatter_update),
    ),
];

fn full_like<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let value = f.tensor_as("fill_value", f.dtype_or(x.dtype())?)?;
    Ok(value.broadcast(x.shape()))
}

fn squeeze<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let axes = if f.has("axis") {
        f.ints("axis")?
    } else {
        Vec::new()
    };
    f.op("Squeeze")
        .input(f.first()?)
        .attr("squeeze_dims", axes)
        .single()
}

fn broadcast_to<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    // In the masks that Keras records, None is a size that stays.
    let size = |size: &Value<_>| {
        if size.is_none() {
            1.into()
        } else {
            size.clone()
        }
    };
    let shape = match f.get("shape") {
        Value::List(sizes) => Value::List(sizes.iter().map(size).collect()),
        other => other.clone(),
    };
    let shape = f.convert("shape", &shape, DType::I64)?;
    f.op("BroadcastTo").input(f.first()?).input(shape).single()
}

fn move_axes<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let rank = x.known_rank()?;
    let positions = |name| {
        let axes = f.ints(name)?.into_iter().map(|axis| x.fact().axis(axis));
        let axes = axes.collect::<Option<Vec<_>>>();
        axes.filter(|axes| axes.iter().all_unique())
            .ok_or_else(|| f.unsupported(name))
    };
    let sources = positions("source")?;
    let destinations = positions("destination")?;
    if sources.len() != destinations.len() {
        return Err(f.unsupported("destination"));
    }
    let mut order = (0..rank)
        .filter(|axis| !sources.contains(axis))
        .collect_vec();
    for (destination, source) in destinations.into_iter().zip(sources).sorted() {
        order.insert(destination, source);
    }
    Ok(x.transpose(&order))
}

fn rotate<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let axes = f
        .ints("axes")?
        .try_into()
        .map_err(|_| f.unsupported("axes"))?;
    Ok(rotated(f.first()?, f.int("k")?, axes))
}

fn roll<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let shift = f.long("shift")?;
    match f.optional("axis", DType::I64)? {
        Some(axes) => f.apply("Roll", &[x, shift, axes]),
        None => Ok(f
            .apply("Roll", &[x.flatten(), shift, f.b.int(0)])?
            .reshape(x.shape())),
    }
}

fn append<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [head, tail] = f.pair()?;
    let (head, axis) = axis_or_flat(f, head)?;
    let (tail, _) = axis_or_flat(f, tail)?;
    Ok(f.b.concat(&[head, tail], axis))
}

/// Joins tensors along an axis that they have. For the third, matrices get one.
fn stack_along<'b>(f: &Arguments<'b>, axis: i64) -> Result<Expr<'b>> {
    let parts = f.list("xs")?;
    match (axis, parts[0].known_rank()? as i64) {
        (0, 2..) | (1, 2..) | (2, 3..) => Ok(f.b.concat(&parts, axis)),
        (1, 1) => Ok(f.b.concat(&parts, 0)),
        (2, 2) => Ok(f.b.stack(&parts, 2)),
        _ => Err(f.unsupported("xs")),
    }
}

fn split<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let name = "indices_or_sections";
    if !matches!(f.get(name), Value::List(_)) {
        return split_evenly(f);
    }
    let x = f.first()?;
    let axis = f.int("axis")?;
    let cuts = f.ints(name)?;
    part_count(f, name, Some(cuts.len() as i64 + 1))?;
    let bounds = [0].into_iter().chain(cuts).chain([i64::MAX]);
    outputs(
        bounds
            .tuple_windows()
            .map(|(start, end)| x.slice(axis, start, end)),
    )
}

/// The first parts each take one of the elements that are left over.
fn split_unevenly<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let name = "indices_or_sections";
    let x = f.first()?;
    let axis = f.int("axis")?;
    let count = part_count(f, name, Some(f.int(name)?))?;
    let start = |part: i64| x.size(axis) / count * part + (x.size(axis) % count).min(part);
    outputs((0..count).map(|part| x.slice(axis, start(part), start(part + 1))))
}

fn tile<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let times = f.long("repeats")?.flatten();
    let given = times
        .known_size(0)
        .ok_or_else(|| f.unsupported("repeats"))?;
    let rank = x.known_rank()? as i64;
    let x = x.unsqueeze(&(0..(given - rank).min(64)).collect_vec());
    let ones = f.b.ints(&vec![1; (rank - given).max(0) as usize]);
    f.apply("Tile", &[x, f.b.sizes(&[ones, times])])
}

fn pad<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let rank = f.first()?.known_rank()? as i64;
    padded(f, f.long("pad_width")?.broadcast(f.b.ints(&[rank, 2])))
}

fn take<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let (x, axis) = axis_or_flat(f, f.first()?)?;
    let mut indices = f.tensor("indices")?;
    // Later releases count a negative index from the end, as the model's gather does.
    if f.keras < (3, 3) {
        indices = indices.long().clamp(0, x.size(axis) - 1);
    }
    Ok(x.gather(indices, axis))
}

fn take_along_axis<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let (x, axis) = axis_or_flat(f, f.first()?)?;
    let indices = f.long("indices")?;
    let indices = indices.less(0).select(indices + x.size(axis), indices);
    // The two broadcast against each other along all other axes.
    let but_for_axis = |y: Expr<'b>| {
        f.b.sizes(&[y.sizes(0, axis), f.b.int(1), y.sizes(axis + 1, i64::MAX)])
    };
    let wide = x.broadcast(but_for_axis(indices));
    Ok(wide.gather_elements(indices.broadcast(but_for_axis(x)), axis))
}

fn scatter_update<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let op = match f.get("reduction").as_text() {
        None => "TensorScatterUpdate",
        Some("add") => "TensorScatterAdd",
        Some("max") => "TensorScatterMax",
        Some("min") => "TensorScatterMin",
        Some(_) => return Err(f.unsupported("reduction")),
    };
    let [x, updates] = f.alike(["inputs", "updates"])?;
    f.apply(op, &[x, f.long("indices")?, updates])
}
