//! Which tensors the file stores, and in which type.

use unmoor_graph::DType::{self, F16, F32, I64};
use unmoor_model::Expr;
use unmoor_options::{Options, Request};
use unmoor_testing::{Case, Input, floats, sample, tensor, weights};

use crate::export;

/// The types of the tensors of at least 32 elements that a model stores. Its values are checked
/// too.
#[track_caller]
fn stored(float16: bool, function: impl for<'b> Fn(Expr<'b>, Expr<'b>) -> Expr<'b>) -> Vec<DType> {
    let mut types = Vec::new();
    Case::new([floats(&[2, 20]), Input(I64, &[2])], |[x, y]| {
        function(x, y)
    })
    .after(|model| {
        let mut options = Options::default();
        options.float16 = float16;
        let (onnx, _) = export(model, &options.into()).unwrap();
        let tensors = onnx.initializers.into_iter();
        let large = tensors.filter(|(_, tensor)| tensor.len() >= 32);
        types.extend(large.map(|(_, tensor)| tensor.dtype()));
    });
    types
}

fn kernel(x: Expr) -> Expr {
    weights(x, &[20, 20], 0)
}

#[test]
fn a_shared_kernel_does_not_take_in_the_scale_of_each_use() {
    let types = stored(false, |x, _| {
        let kernel = kernel(x);
        (x.matmul(kernel) * 0.3).tanh().matmul(kernel) * 0.7
    });
    assert_eq!(types.len(), 1);
}

#[test]
fn a_kernel_that_the_source_scales_for_each_use_is_stored_once() {
    let types = stored(false, |x, _| {
        let kernel = kernel(x);
        x.matmul(kernel * 0.3).tanh().matmul(0.7 * kernel)
    });
    assert_eq!(types.len(), 1);
}

#[test]
fn a_tied_embedding_is_stored_once_and_may_be_halved() {
    for (float16, dtype) in [(false, F32), (true, F16)] {
        let types = stored(float16, |x, ids| {
            let table = kernel(x);
            (table.gather(ids, 0) + x).matmul(table.transpose(&[1, 0])) * 0.3
        });
        assert_eq!(types, [dtype]);
    }
}

#[test]
fn a_kernel_that_is_needed_in_one_form_is_stored_in_that_form() {
    let case = Case::new([floats(&[2, 20])], |[x]| {
        x.matmul(kernel(x).transpose(&[1, 0])) * 0.3
    });
    let case = case.after(|model| drop(export(model, &Request::default())));
    assert_eq!(case.formula(), "MatMul(x)");
}

#[test]
fn float16_halves_only_what_is_used_as_a_kernel_or_an_embedding() {
    assert_eq!(stored(true, |x, _| x.matmul(kernel(x))), [F16]);
    assert_eq!(stored(true, |x, ids| kernel(x).gather(ids, 0)), [F16]);
    assert_eq!(stored(true, |x, _| x - weights(x, &[2, 20], 0)), [F32]);
    assert_eq!(stored(true, |x, _| x.less(weights(x, &[2, 20], 0))), [F32]);
    let frequencies = stored(true, |x, _| {
        x.slice(1, 0, 1).matmul(weights(x, &[1, 40], 0)).sin()
    });
    assert_eq!(frequencies, [F32]);
    let both = stored(true, |x, _| {
        let kernel = kernel(x);
        x.matmul(kernel).at(0, 0).max(kernel)
    });
    assert_eq!(both, [F32]);
}

#[test]
fn float16_leaves_a_kernel_with_a_row_or_a_column_that_it_cannot_hold() {
    let with = |number: f64, is_replaced: fn(usize) -> bool| {
        let numbers = sample(F32, &[400], 0).floats().into_iter().enumerate();
        let numbers: Vec<_> = numbers
            .map(|(at, own)| if is_replaced(at) { number } else { own })
            .collect();
        stored(true, |x, _| {
            x.matmul(x.builder().constant(tensor(F32, &[20, 20], &numbers)))
        })
    };
    assert_eq!(with(1e-9, |at| at / 20 == 3), [F32]);
    assert_eq!(with(1e-9, |at| at % 20 == 3), [F32]);
    assert_eq!(with(2049.0, |at| at == 3), [F32]);
    assert_eq!(with(1e-9, |at| at == 3), [F16]);
    assert_eq!(with(0.0, |at| at / 20 == 3), [F16]);
}
