//! Lists of tensors. The public formulas also serve TensorFlow 1's TensorArray.

use unmoor_graph::{DType, Dim, Kind};
use unmoor_model::Expr;
use unmoor_model::ops::Op;

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub(super) const RULES: Table = &[
    ("TensorListReserve", Single(reserved_list)),
    ("EmptyTensorList", Single(empty_list)),
    ("TensorListFromTensor", OfOne(from_tensor)),
    (
        "TensorListSplit",
        OfThree(|x, _, lengths| split(x, lengths)),
    ),
    ("TensorListGetItem", OfTwo(get)),
    ("TensorListSetItem", Single(set_item)),
    ("TensorListPushBack", OfTwo(push)),
    ("TensorListPopBack", Multiple(pop)),
    ("TensorListLength", OfOne(|x| length(x).cast(DType::I32))),
    ("TensorListStack", Single(stack)),
    ("TensorListGather", OfTwo(gather)),
    ("TensorListScatterIntoExistingList", OfThree(scatter_into)),
    ("TensorListConcat TensorListConcatV2", Multiple(concat)),
    ("TensorListResize", OfTwo(resize)),
];

fn reserved_list<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = call.dtype("element_dtype", DType::F32)?;
    let [shape, length] = call.first()?;
    Ok(reserve(dtype, length, shape))
}

fn empty_list<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = call.dtype("element_dtype", DType::F32)?;
    Ok(reserve(dtype, call.builder().int(0), call.input(0)?))
}

/// A list of unwritten elements. `shape` has -1 for an unknown size, and is a scalar if the rank is
/// unknown.
pub fn reserve<'b>(dtype: DType, length: Expr<'b>, shape: Expr<'b>) -> Expr<'b> {
    let b = length.builder();
    let length = length.sole().long();
    let (known_sizes, filler_shape) = match shape.fact().elements() {
        Some(sizes) if shape.rank() == Some(1) => {
            let known = |size: Option<Dim>| size?.known().filter(|&size| size >= 0);
            (
                Some(sizes.into_iter().map(known).collect()),
                shape.long().max(0),
            )
        }
        _ => (None, b.ints(&[0])),
    };
    let filler = b.filled(dtype, 0.0, b.sizes(&[length, filler_shape]));
    b.emit(Op::ListReserve(known_sizes), &[length, filler])
}

fn from_tensor(tensor: Expr) -> Expr {
    let b = tensor.builder();
    b.emit(Op::ListFrom, &[tensor, b.absent()])
}

/// A list of runs of the tensor's rows, with these lengths.
pub fn split<'b>(tensor: Expr<'b>, lengths: Expr<'b>) -> Expr<'b> {
    tensor
        .builder()
        .emit(Op::ListFrom, &[tensor, lengths.long()])
}

/// The number of elements.
pub fn length(list: Expr) -> Expr {
    list.apply(Op::ListLength)
}

/// One element.
pub fn get<'b>(list: Expr<'b>, position: Expr<'b>) -> Expr<'b> {
    list.builder().emit(Op::ListGet, &[list, position.sole()])
}

/// The list with one element replaced. With `grow`, a position past its end lengthens it.
pub fn set<'b>(list: Expr<'b>, position: Expr<'b>, element: Expr<'b>, grow: bool) -> Expr<'b> {
    let inputs = [list, position.sole().long(), element];
    list.builder().emit(Op::ListSet { grow }, &inputs)
}

fn set_item<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [list, position, element] = call.first()?;
    let grow = call.flag("resize_if_index_out_of_bounds", false);
    Ok(set(list, position, element, grow))
}

fn push<'b>(list: Expr<'b>, element: Expr<'b>) -> Expr<'b> {
    list.builder().emit(Op::ListPush, &[list, element])
}

fn pop<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let list = call.input(0)?;
    let rest = list.apply(Op::ListPop);
    let last = get(list, length(list) - 1);
    Ok(Outputs::named(&[("output_handle", rest), ("tensor", last)]))
}

fn stack<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    call.ignore(&["num_elements"]);
    Ok(call.input(0)?.apply(Op::ListStack))
}

fn concat<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&["element_shape"]);
    let joined = call.input(0)?.apply(Op::ListConcat);
    Ok(Outputs::named(&[("tensor", joined)]))
}

/// Whether the positions are those of the whole list, in order.
fn covers(positions: Expr, list: Expr) -> bool {
    let Kind::List { length, .. } = list.fact().kind else {
        return false;
    };
    positions.counts_up() && positions.dim(0) == Some(length)
}

/// The elements at these positions, stacked.
pub fn gather<'b>(list: Expr<'b>, positions: Expr<'b>) -> Expr<'b> {
    if covers(positions, list) || list.op() == Some(Op::ListFrom) {
        return list.apply(Op::ListStack).gather(positions, 0);
    }
    let stacks = list
        .builder()
        .repeat_times(positions.size(0), &[], |step, _| {
            vec![get(list, positions.gather(step, 0))]
        });
    stacks[0]
}

fn scatter_into<'b>(list: Expr<'b>, elements: Expr<'b>, positions: Expr<'b>) -> Expr<'b> {
    scatter(list, positions, elements, true)
}

/// The list with the rows of `elements` at these positions.
pub fn scatter<'b>(
    list: Expr<'b>,
    positions: Expr<'b>,
    elements: Expr<'b>,
    grow: bool,
) -> Expr<'b> {
    let is_new = matches!(list.op(), Some(Op::ListReserve(_)));
    if is_new && positions.counts_up() {
        let reserved = list.input(0);
        if covers(positions, list) || reserved.is_all(0.0) {
            return from_tensor(elements);
        }
        let spare = (reserved - elements.size(0)).max(0);
        return from_tensor(elements.pad_axis(0, 0, spare, None));
    }
    let write = |step: Expr<'b>, carried: &[Expr<'b>]| {
        let position = positions.gather(step, 0);
        let element = elements.gather(step, 0);
        vec![set(carried[0], position, element, grow)]
    };
    list.builder()
        .repeat_times(positions.size(0), &[list], write)[0]
}

/// Pushes zeros while the list is too short, and pops while it is too long.
fn resize<'b>(list: Expr<'b>, wanted: Expr<'b>) -> Expr<'b> {
    let b = list.builder();
    let wanted = wanted.long();
    let sizes: Option<Vec<i64>> = list
        .dims()
        .and_then(|dims| dims.into_iter().map(Dim::known).collect());
    let fixed_shape = sizes.map(|sizes| b.ints(&sizes));
    let longer = b.repeat_times(wanted - length(list), &[list], |_, carried| {
        let shape = fixed_shape.unwrap_or_else(|| get(list, b.int(0)).shape());
        vec![push(carried[0], b.filled(list.dtype(), 0.0, shape))]
    });
    let shorter = b.repeat_times(length(list) - wanted, &longer, |_, carried| {
        vec![carried[0].apply(Op::ListPop)]
    });
    shorter[0]
}
