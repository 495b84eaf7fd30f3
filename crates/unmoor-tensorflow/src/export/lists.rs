//! Lists, as TensorFlow's TensorLists.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};
use unmoor_model::Expr;
use unmoor_model::ops::Op;

use super::lowering::{Lowering, narrow};

impl<'b> Lowering<'b> {
    pub(super) fn list(&mut self, op: &Op, x: &[Expr<'b>], result: Expr<'b>) -> Expr<'b> {
        let any_shape = self.int(-1);
        let typed = attrs![element_dtype = result.dtype()];
        match op {
            Op::ListReserve(None) => {
                self.op("TensorListReserve", &[any_shape, narrow(x[0])], typed)
            }
            Op::ListReserve(Some(_)) => {
                let is_filled = x[1].op() == Some(Op::Broadcast) && x[1].input(0).rank() == Some(0);
                let whole = if is_filled {
                    x[1].input(1)
                } else {
                    x[1].shape()
                };
                let sizes = whole.slice(0, 1, i64::MAX);
                // The filler has no elements along an axis of unknown size.
                let shape = sizes.greater(0).select(sizes, -1);
                self.op("TensorListReserve", &[narrow(shape), narrow(x[0])], typed)
            }
            Op::ListFrom if x[1].is_absent() => {
                self.op("TensorListFromTensor", &[x[0], any_shape], attrs![])
            }
            Op::ListFrom => self.op("TensorListSplit", &[x[0], any_shape, x[1]], attrs![]),
            Op::ListStack => self.stack(x[0], result),
            Op::ListConcat => self.op("TensorListConcat", x, typed),
            Op::ListLength => self.length(x[0]).long(),
            Op::ListGet => self.op("TensorListGetItem", &[x[0], narrow(x[1]), any_shape], typed),
            Op::ListSet { grow } => {
                let mut list = x[0];
                if *grow {
                    let length = self.length(list).max(narrow(x[1]) + 1);
                    list = self.op("TensorListResize", &[list, length], attrs![]);
                }
                self.op("TensorListSetItem", &[list, narrow(x[1]), x[2]], attrs![])
            }
            Op::ListPush => self.op("TensorListPushBack", x, attrs![]),
            Op::ListPop => {
                let length = self.length(x[0]) - 1;
                self.op("TensorListResize", &[x[0], length], attrs![])
            }
            _ => unreachable!("{op:?} is no op on lists"),
        }
    }

    fn length(&mut self, list: Expr<'b>) -> Expr<'b> {
        self.op("TensorListLength", &[list], attrs![])
    }

    /// TensorFlow stacks an empty list only if it is told every size of the elements.
    pub(super) fn stack(&mut self, list: Expr<'b>, result: Expr<'b>) -> Expr<'b> {
        let b = self.b;
        let size = |dim: &Dim| {
            let from_input = || {
                b.input_with(*dim)
                    .map(|(input, axis)| input.size(axis as i64))
            };
            dim.known().map(|size| b.int(size)).or_else(from_input)
        };
        let shape = match result
            .dims()
            .map(|dims| dims[1..].iter().map(size).collect_vec())
        {
            None => self.int(-1),
            Some(sizes) => {
                let told = sizes.iter().map(|size| size.unwrap_or(b.int(-1)));
                let told = narrow(b.sizes(&told.collect_vec()));
                if sizes.iter().all(Option::is_some) {
                    told
                } else {
                    let declared = self.op(
                        "TensorListElementShape",
                        &[list],
                        attrs![shape_type = DType::I32],
                    );
                    self.length(list)
                        .equal(0)
                        .select(told.max(declared).max(0), told)
                }
            }
        };
        self.op(
            "TensorListStack",
            &[list, shape],
            attrs![element_dtype = result.dtype()],
        )
    }
}
