//! TensorFlow 1's TensorArray. Its content is a list that travels as its flow.

use unmoor_graph::DType;
use unmoor_model::ops::Op;
use unmoor_ops::lists;

use super::Table;
use crate::import::call::Call;
use crate::import::{Item, Outputs, Result};

pub const RULES: Table = &[
    ("TensorArrayV3", create),
    ("TensorArrayReadV3", read),
    ("TensorArrayWriteV3", write),
    ("TensorArrayGatherV3", gather),
    ("TensorArrayScatterV3", scatter),
    ("TensorArraySizeV3", size),
    ("TensorArrayConcatV3", concat),
    ("TensorArraySplitV3", split),
    ("TensorArrayCloseV3", |_| Ok(Outputs::default())),
];

fn create<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&[
        "clear_after_read",
        "identical_element_shapes",
        "tensor_array_name",
    ]);
    let b = call.builder();
    let dtype = call.dtype("dtype", DType::F32)?;
    let length = call.input(0)?;
    let shape = match call.shape("element_shape") {
        Some(sizes) => b.ints(&sizes),
        None => b.int(-1),
    };
    let list = lists::reserve(dtype, length, shape);
    let grows = call.flag("dynamic_size", false);
    Ok(Outputs::named(vec![
        ("handle", Item::Array { grows }),
        ("flow", list.into()),
    ]))
}

fn grows(call: &Call) -> Result<bool> {
    Ok(matches!(call.item(0)?, Item::Array { grows: true }))
}

fn read<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let position = call.input(1)?;
    let list = call.input(2)?;
    Ok(lists::get(list, position).into())
}

fn write<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let position = call.input(1)?;
    let element = call.input(2)?;
    let list = call.input(3)?;
    Ok(lists::set(list, position, element, grows(call)?).into())
}

fn gather<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&["element_shape"]);
    let positions = call.input(1)?;
    let list = call.input(2)?;
    Ok(lists::gather(list, positions).into())
}

fn scatter<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let positions = call.input(1)?;
    let elements = call.input(2)?;
    let list = call.input(3)?;
    Ok(lists::scatter(list, positions, elements, grows(call)?).into())
}

fn size<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    Ok(lists::length(call.input(1)?).cast(DType::I32).into())
}

fn concat<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&["element_shape_except0"]);
    let joined = call.input(1)?.apply(Op::ListConcat);
    Ok(Outputs::named(vec![("value", joined.into())]))
}

fn split<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let tensor = call.input(1)?;
    let lengths = call.input(2)?;
    Ok(lists::split(tensor, lengths).into())
}
