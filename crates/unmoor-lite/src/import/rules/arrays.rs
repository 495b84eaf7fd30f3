//! Ops on shapes, indices and types that differ from TensorFlow's.

use itertools::Itertools;
use unmoor_formats::lite::Element;
use unmoor_formats::proto::tensorflow::ListValue;
use unmoor_graph::DType;
use unmoor_model::{Expr, Finding};

use super::Rule::*;
use super::{Call, Item, Table, activation, detection, outputs_of};
use crate::Result;

pub const RULES: Table = &[
    ("ARG_MAX", Single(|c| position_of_extreme(c, "ArgMax"))),
    ("ARG_MIN", Single(|c| position_of_extreme(c, "ArgMin"))),
    ("BUCKETIZE", Single(bucketise)),
    ("CAST", Multiple(cast)),
    ("CONCATENATION", Single(concatenate)),
    ("DENSIFY", OfOne(|x| x)),
    ("DEQUANTIZE QUANTIZE", Single(requantise)),
    ("DILATE", Single(dilate)),
    (
        "EMBEDDING_LOOKUP",
        Single(|c| gathered(c, c.input(1)?, c.input(0)?, [0, 0])),
    ),
    (
        "GATHER",
        Single(|c| gathered(c, c.input(0)?, c.input(1)?, [c.int(0)?, c.int(1)?])),
    ),
    ("MIRROR_PAD", Single(mirror)),
    (
        "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5",
        Multiple(detection::suppress),
    ),
    ("RESHAPE", Multiple(reshape)),
    ("STRIDED_SLICE", Multiple(strided_slice)),
    ("TRANSPOSE", Multiple(transpose)),
];

fn position_of_extreme<'b>(c: &Call<'_, '_, 'b>, op: &str) -> Result<Expr<'b>> {
    c.ignore(&[0]);
    let [x, axis] = c.first()?;
    c.op(op).inputs(&[x, axis.sole()]).single()
}

fn bucketise<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let boundaries = ListValue {
        f: c.option(0, c.operator.options.numbers(0))?,
        ..ListValue::default()
    };
    c.b.count_work(boundaries.f.len());
    let call = c.op("Bucketize").input(c.input(0)?);
    call.attr("boundaries", boundaries).single()
}

/// It converts the stored integers of a quantised tensor, not what they stand for.
fn cast<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    c.ignore(&[0, 1]);
    let result = c.result()?;
    let [real, imaginary] = match c.item(0)?.parts()[..] {
        [real, imaginary] => [real, imaginary],
        _ => {
            let stored = c.tensor(0)?.stored(c.input(0)?)?;
            [stored, stored.filled_like(0.0)]
        }
    };
    if let Element::Complex(part) = result.own.element {
        let data = unmoor_ops::Data::Complex(real.cast(part), imaginary.cast(part));
        return Ok(vec![Item::Data(data)]);
    }
    Ok(vec![result.fed(real.cast(result.dtype()?))?.into()])
}

/// Tensors are held as real numbers and rounded as they are written, so little is left to do.
fn requantise<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let x = c.bias(0)?.map_or_else(|| c.input(0), Ok)?;
    let result = c.result()?;
    Ok(match result.dtype()? {
        DType::I32 => result
            .quantisation()?
            .map_or(x, |own| own.quantise_in_floats(x)),
        _ => x,
    })
}

fn concatenate<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let call = c.with_inputs(c.op("ConcatV2"))?.input(c.b.int(c.int(0)?));
    activation::fused(c, 1, call.single()?)
}

fn dilate<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let [x, steps, value] = c.first()?;
    let none = steps.filled_like(0.0);
    let inputs = [x, value.sole(), none, none, steps - 1];
    c.op("XlaPad").inputs(&inputs).single()
}

/// Of a quantised table, only the rows that are taken are dequantised.
fn gathered<'b>(
    c: &Call<'_, '_, 'b>,
    table: Expr<'b>,
    indices: Expr<'b>,
    [axis, batch_axes]: [i64; 2],
) -> Result<Expr<'b>> {
    let take = |from: Expr<'b>| {
        let call = c.op("GatherV2").inputs(&[from, indices, c.b.int(axis)]);
        call.attr("batch_dims", batch_axes).single()
    };
    let Some((integers, own)) = table
        .quantised_weight()
        .filter(|(_, own)| !own.grid.is_four_bit)
    else {
        return take(table);
    };
    match own.grid.axis {
        None => Ok(own.dequantise(take(integers)?)),
        Some(0) if (axis, batch_axes) == (0, 0) => {
            let later_axes = table.known_rank()? - 1;
            let zeros = take(own.zero.cast(DType::F32))?.trailing_axes(later_axes);
            let scales = take(own.scale)?.trailing_axes(later_axes);
            Ok((take(integers)?.cast(DType::F32) - zeros) * scales)
        }
        Some(_) => take(table),
    }
}

fn mirror<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let mode = if c.flag(0)? { "SYMMETRIC" } else { "REFLECT" };
    c.with_inputs(c.op("MirrorPad"))?
        .attr("mode", mode)
        .single()
}

fn data<'b>(c: &Call<'_, '_, 'b>) -> Result<unmoor_ops::Data<'b>> {
    match c.item(0)? {
        Item::Data(data) => Ok(data),
        Item::Handle(_) => Err(Finding::invalid("this op's input is not a tensor")),
    }
}

fn reshape<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let listed = c.ints(0)?;
    let shape = match c.input(1) {
        Ok(shape) if shape.rank().is_none_or(|rank| rank == 1) && shape.dtype().is_integer() => {
            shape
        }
        // Early converters write a scalar in this way.
        _ if listed == [0] => c.b.ints(&[]),
        _ => c.b.ints(&listed),
    };
    outputs_of(c.op("Reshape").input(data(c)?).input(shape))
}

fn strided_slice<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    const MASKS: [&str; 5] = [
        "begin_mask",
        "end_mask",
        "ellipsis_mask",
        "new_axis_mask",
        "shrink_axis_mask",
    ];
    let bounds: Vec<Expr> = (1..4).map(|position| c.input(position)).try_collect()?;
    let end = if c.flag(5)? {
        bounds[0] + bounds[1]
    } else {
        bounds[1]
    };
    let mut call = c.op("StridedSlice").input(data(c)?);
    call = call.inputs(&[bounds[0], end, bounds[2]]);
    for (slot, mask) in MASKS.into_iter().enumerate() {
        call = call.attr(mask, c.int(slot)?);
    }
    outputs_of(call)
}

/// Its axes may count from the end.
fn transpose<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let order = c.input(1)?.long();
    let order = order % order.count().max(1);
    outputs_of(c.op("Transpose").input(data(c)?).input(order))
}
