//! TensorList, and TensorArray, whose content travels as its flow.

use unmoor_graph::{DType, Dim, Kind};
use unmoor_model::Expr;
use unmoor_model::ops::Op;

use crate::import::{Call, Item, Result};

rules! {
    "TensorListReserve" => |op| reserve(op.dtype("element_dtype", DType::F32)?, op.input(1)?, op.input(0)?),
    "EmptyTensorList" => |op| reserve(op.dtype("element_dtype", DType::F32)?, op.b.int(0), op.input(0)?),
    "TensorListFromTensor" => |op| from_tensor(op.input(0)?),
    "TensorListSplit" => |op| op.b.emit(Op::ListFrom, &[op.input(0)?, op.input(2)?.long()]),
    "TensorListGetItem" => |op| get(op.input(0)?, op.input(1)?),
    "TensorListSetItem" => |op| set(op.input(0)?, op.input(1)?, op.input(2)?, op.flag("resize_if_index_out_of_bounds", false)),
    "TensorListPushBack" => |op| op.b.emit(Op::ListPush, &op.first::<2>()?),
    "TensorListPopBack" => |op| {
        let list = op.input(0)?;
        [("output_handle", list.apply(Op::ListPop)), ("tensor", get(list, length(list) - 1))]
    },
    "TensorListLength" => |op| length(op.input(0)?).cast(DType::I32),
    "TensorListStack" => |op| op.ignore(&["num_elements"]).input(0)?.apply(Op::ListStack),
    "TensorListGather" => |op| gather(op.input(0)?, op.input(1)?),
    "TensorListScatterIntoExistingList" => |op| scatter(op.input(0)?, op.input(2)?, op.input(1)?, true),
    "TensorListConcat TensorListConcatV2" => |op| [("tensor", op.ignore(&["element_shape"]).input(0)?.apply(Op::ListConcat))],
    "TensorListResize" => |op| resize(op.input(0)?, op.input(1)?.long()),

    "TensorArrayV3" => |op| {
        let shape = op.ignore(&["clear_after_read", "identical_element_shapes", "tensor_array_name"]).shape("element_shape");
        let list = reserve(op.dtype("dtype", DType::F32)?, op.input(0)?, shape.map_or(op.b.int(-1), |shape| op.b.ints(&shape)));
        [("handle", Item::Array { grows: op.flag("dynamic_size", false) }), ("flow", list.into())]
    },
    "TensorArrayReadV3" => |op| get(op.input(2)?, op.input(1)?),
    "TensorArrayWriteV3" => |op| set(op.input(3)?, op.input(1)?, op.input(2)?, grows(op)?),
    "TensorArrayGatherV3" => |op| gather(op.ignore(&["element_shape"]).input(2)?, op.input(1)?),
    "TensorArrayScatterV3" => |op| scatter(op.input(3)?, op.input(1)?, op.input(2)?, grows(op)?),
    "TensorArraySizeV3" => |op| length(op.input(1)?).cast(DType::I32),
    "TensorArrayConcatV3" => |op| [("value", op.ignore(&["element_shape_except0"]).input(1)?.apply(Op::ListConcat))],
    "TensorArraySplitV3" => |op| op.b.emit(Op::ListFrom, &[op.input(1)?, op.input(2)?.long()]),
    "TensorArrayCloseV3" => |_| (),
}

fn grows(op: &Call) -> Result<bool> {
    Ok(matches!(op.item(0)?, Item::Array { grows: true }))
}

/// A list of unwritten elements. `shape` has -1 for an unknown size, and is a scalar if the rank is unknown.
fn reserve<'b>(dtype: DType, length: Expr<'b>, shape: Expr<'b>) -> Expr<'b> {
    let (b, length) = (length.builder(), length.sole().long());
    let sizes = shape.fact().elements().filter(|_| shape.rank() == Some(1));
    let filler = if sizes.is_some() {
        shape.long().max(0)
    } else {
        b.ints(&[0])
    };
    let known = sizes.map(|sizes| {
        sizes
            .into_iter()
            .map(|size| size?.known().filter(|&size| size >= 0))
            .collect()
    });
    b.emit(
        Op::ListReserve(known),
        &[length, b.filled(dtype, 0.0, b.sizes(&[length, filler]))],
    )
}

fn from_tensor(tensor: Expr) -> Expr {
    tensor
        .builder()
        .emit(Op::ListFrom, &[tensor, tensor.builder().absent()])
}

fn length(list: Expr) -> Expr {
    list.apply(Op::ListLength)
}

fn get<'b>(list: Expr<'b>, position: Expr<'b>) -> Expr<'b> {
    list.builder().emit(Op::ListGet, &[list, position.sole()])
}

fn set<'b>(list: Expr<'b>, position: Expr<'b>, element: Expr<'b>, grow: bool) -> Expr<'b> {
    list.builder().emit(
        Op::ListSet { grow },
        &[list, position.sole().long(), element],
    )
}

/// Whether the positions are those of the whole list, in order.
fn covers(positions: Expr, list: Expr) -> bool {
    positions.counts_up()
        && matches!(list.fact().kind, Kind::List { length, .. } if positions.dim(0) == Some(length))
}

fn gather<'b>(list: Expr<'b>, positions: Expr<'b>) -> Expr<'b> {
    let b = list.builder();
    if covers(positions, list) || list.op() == Some(Op::ListFrom) {
        return list.apply(Op::ListStack).gather(positions, 0);
    }
    b.repeat_times(positions.size(0), &[], |step, _| {
        vec![get(list, positions.gather(step, 0))]
    })[0]
}

fn scatter<'b>(list: Expr<'b>, positions: Expr<'b>, elements: Expr<'b>, grow: bool) -> Expr<'b> {
    let (b, is_new) = (
        list.builder(),
        matches!(list.op(), Some(Op::ListReserve(_))),
    );
    if is_new && positions.counts_up() {
        let spare = (list.input(0) - elements.size(0)).max(0);
        return from_tensor(if covers(positions, list) || list.input(0).is_all(0.0) {
            elements
        } else {
            elements.pad_axis(0, 0, spare, None)
        });
    }
    let write = |step: Expr<'b>, list: &[Expr<'b>]| {
        vec![set(
            list[0],
            positions.gather(step, 0),
            elements.gather(step, 0),
            grow,
        )]
    };
    b.repeat_times(positions.size(0), &[list], write)[0]
}

fn resize<'b>(list: Expr<'b>, wanted: Expr<'b>) -> Expr<'b> {
    let b = list.builder();
    let shape = list
        .fact()
        .shape
        .clone()
        .map(|dims| dims.into_iter().map(Dim::known).collect::<Option<Vec<_>>>());
    let sizes = shape.flatten().map(|sizes| b.ints(&sizes));
    let longer = b.repeat_times(wanted - length(list), &[list], |_, grown| {
        let sizes = sizes.unwrap_or_else(|| get(list, b.int(0)).shape());
        vec![b.emit(
            Op::ListPush,
            &[grown[0], b.filled(list.dtype(), 0.0, sizes)],
        )]
    });
    b.repeat_times(length(list) - wanted, &longer, |_, list| {
        vec![list[0].apply(Op::ListPop)]
    })[0]
}
