//! Functions that pick elements, or put them in place.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding, Subscript};

use crate::python::Value;
use crate::python::arguments::{Arguments, outputs};
use crate::python::constants::{Argument, map_parts};
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    (
        "__operators__.getitem(tensor, slice_spec, _var=None)",
        Multiple(get_item),
    ),
    ("slice(input_, begin, size)", Op("Slice")),
    (
        "strided_slice(input_|input, begin, end, strides=None, begin_mask=0, end_mask=0, \
         ellipsis_mask=0, new_axis_mask=0, shrink_axis_mask=0, _var=None)",
        Multiple(strided_slice),
    ),
    ("boolean_mask(tensor, mask, axis=0)", Multiple(boolean_mask)),
    (
        "gather(params, indices, _validate_indices=None, axis=None, batch_dims=0)",
        Multiple(gather),
    ),
    ("v1.batch_gather(params, indices)", Single(batch_gather)),
    (
        "gather_nd(params, indices, batch_dims=0, _name=None, bad_indices_policy='')",
        Multiple(gather_nd),
    ),
    (
        "embedding_lookup(params, ids, max_norm=None, _name=None, _partition_strategy=None, \
         _validate_indices=True)",
        Single(embedding_lookup),
    ),
    ("where(condition, x=None, y=None)", With(choose, "SelectV2")),
    (
        "v1.where(condition, x=None, y=None)",
        With(choose, "Select"),
    ),
    ("scatter_nd", Op("ScatterNd")),
    ("tensor_scatter_nd_update", Op("TensorScatterUpdate")),
    ("tensor_scatter_nd_add", Op("TensorScatterAdd")),
    ("tensor_scatter_nd_sub", Op("TensorScatterSub")),
    ("tensor_scatter_nd_max", Op("TensorScatterMax")),
    ("tensor_scatter_nd_min", Op("TensorScatterMin")),
    ("dynamic_partition", Op("DynamicPartition")),
    ("dynamic_stitch", Op("DynamicStitch")),
    ("unravel_index", Op("UnravelIndex")),
    (
        "v1.sparse_to_dense(sparse_indices, output_shape, sparse_values, default_value=0, \
         _validate_indices=True)",
        Op("SparseToDense"),
    ),
];

fn subscript_entry<'b>(f: &Arguments<'b>, entry: &Argument<'b>) -> Option<Subscript<'b>> {
    let scalar = |value: &Argument<'b>| match f.convert(f.name_at(1), value, DType::I64) {
        Ok(Data::Real(index)) if index.rank() == Some(0) && index.dtype().is_integer() => {
            Some(index.long())
        }
        _ => None,
    };
    let bound = |value: &Argument<'b>| match value {
        Value::None => Some(None),
        given => scalar(given).map(Some),
    };
    Some(match entry {
        Value::None => Subscript::NewAxis,
        Value::Ellipsis => Subscript::Ellipsis,
        Value::Bool(_) => return None,
        Value::Slice(bounds) => {
            let [start, stop, step] = &**bounds;
            let step = bound(step)?.unwrap_or(f.b.int(1));
            Subscript::Range(bound(start)?, bound(stop)?, step)
        }
        index => Subscript::Index(scalar(index)?),
    })
}

/// `x[key]`
pub fn get_item<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let x = f.first_data()?;
    let key = f.get(f.name_at(1));
    if let Value::Tensor(Data::Real(mask)) = key
        && mask.dtype() == DType::Bool
    {
        return masked(x, *mask, 0);
    }
    let entries = key.items().iter().map(|entry| subscript_entry(f, entry));
    let entries = entries.collect::<Option<Vec<_>>>();
    let entries = entries
        .ok_or_else(|| Finding::unsupported("indexing by a list or a tensor is not supported"))?;
    Ok(vec![map_parts(x, |part| part.subscript(&entries))])
}

fn strided_slice<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let begin = f.long("begin")?;
    let strides = f.optional("strides", DType::I64)?;
    let strides = strides.unwrap_or_else(|| begin.filled_like(1.0));
    let mut call = f.op("StridedSlice").input(f.first_data()?);
    call = call.inputs(&[begin, f.long("end")?, strides]);
    for mask in [
        "begin_mask",
        "end_mask",
        "ellipsis_mask",
        "new_axis_mask",
        "shrink_axis_mask",
    ] {
        call = call.attr(mask, f.int(mask)?);
    }
    Ok(call.apply()?.data())
}

/// The slices where a mask, which lies along the axes from `axis` on, is true.
fn masked<'b>(x: Data<'b>, mask: Expr<'b>, axis: i64) -> Result<Vec<Data<'b>>> {
    let end = axis + mask.known_rank()? as i64;
    let positions = mask.flatten().true_positions();
    let pick = |part: Expr<'b>| {
        let merged = part.sizes(axis, end).reduce_all(Reduction::Prod);
        let shape = [part.sizes(0, axis), merged, part.sizes(end, i64::MAX)];
        part.reshape_as(&shape).gather(positions, axis)
    };
    Ok(vec![map_parts(x, pick)])
}

fn boolean_mask<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    match f.int("axis")? {
        axis @ 0.. => masked(f.first_data()?, f.tensor_as("mask", DType::Bool)?, axis),
        _ => Err(f.unsupported("axis")),
    }
}

fn gather<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let batch_axes = f.int("batch_dims")?;
    let axis = if f.has("axis") {
        f.int("axis")?
    } else {
        batch_axes
    };
    let call = f.op("GatherV2").input(f.first_data()?);
    let call = call.inputs(&[f.tensor("indices")?, f.b.int(axis)]);
    Ok(call.attr("batch_dims", batch_axes).apply()?.data())
}

fn batch_gather<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let indices = f.tensor("indices")?;
    let axis = indices.known_rank()? as i64 - 1;
    let call = f
        .op("GatherV2")
        .inputs(&[f.first()?, indices, f.b.int(axis)]);
    call.attr("batch_dims", axis).single()
}

fn gather_nd<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let indices = f.tensor("indices")?;
    let batch_axes = usize::try_from(f.int("batch_dims")?);
    let batch_axes = batch_axes.map_err(|_| f.unsupported("batch_dims"))?;
    let pick = |part: Expr<'b>| part.gather_nd(indices, batch_axes);
    Ok(vec![map_parts(f.first_data()?, pick)])
}

fn embedding_lookup<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    // A list of tensors would be the shards of one table.
    let table = match f.get("params") {
        list @ Value::List(_) if !list.tensors().is_empty() => {
            let shards = f.list("params")?.into_iter();
            shards.exactly_one().map_err(|_| f.unsupported("params"))?
        }
        _ => f.first()?,
    };
    f.apply("Gather", &[table, f.tensor("ids")?])
}

fn choose<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let condition = f.first()?;
    if !f.has("x") && !f.has("y") {
        return outputs([f.apply("Where", &[condition])?]);
    }
    let [x, y] = f.data_alike(["x", "y"])?;
    Ok(f.op(op).input(condition).input(x).input(y).apply()?.data())
}
