use unmoor_graph::DType::{self, F32, I8, I32, U8};
use unmoor_model::ops::Grid;
use unmoor_model::{Expr, Quantisation};
use unmoor_testing::{Case, floats, sample};

use super::optimize;

fn grid(beside: Expr, dtype: DType) -> Quantisation {
    let b = beside.builder();
    Quantisation {
        grid: Grid::default(),
        scale: b.scalar(F32, 0.25),
        zero: b.scalar(dtype, if dtype == U8 { 128.0 } else { 0.0 }),
    }
}

fn weight<'b>(own: Quantisation<'b>, shape: &[usize]) -> Expr<'b> {
    let integers = sample(own.zero.dtype(), shape, 0);
    own.dequantise(own.zero.builder().quantised_weight(integers))
}

fn optimised(shape: &'static [i64], function: impl Fn(Expr) -> Expr) -> Case {
    Case::new([floats(shape)], |[x]| function(x)).after(optimize)
}

fn integer_product(x: Expr) -> Expr {
    grid(x, U8).round(x).matmul(weight(grid(x, I8), &[3, 2]))
}

/// The integers of the kernel in the last node.
fn stored_kernel(case: &Case) -> Expr<'_> {
    let (integers, _) = case.output().input(1).quantised_weight().unwrap();
    integers
}

#[test]
fn a_quantised_bias_joins_its_product_only_if_it_lies_along_the_channels() {
    let joined = optimised(&[2, 3], |x| integer_product(x) + weight(grid(x, I32), &[2]));
    assert_eq!((joined.count("Gemm"), joined.count("Add")), (1, 0));
    let apart = optimised(&[2, 3], |x| {
        integer_product(x) + weight(grid(x, I32), &[2, 1])
    });
    assert_eq!((apart.count("Gemm"), apart.count("Add")), (0, 1));
}

#[test]
fn weights_become_unsigned_only_beside_unsigned_activations() {
    let unsigned = optimised(&[2, 3], integer_product);
    assert_eq!(stored_kernel(&unsigned).dtype(), U8);
    let signed = optimised(&[2, 3], |x| {
        grid(x, I8).round(x).matmul(weight(grid(x, I8), &[3, 2]))
    });
    assert_eq!(stored_kernel(&signed).dtype(), I8);
}

#[test]
fn a_kernel_beside_floats_gets_an_axis_unless_the_source_rounds_them() {
    let exact = optimised(&[2, 2, 3], |x| x.matmul(weight(grid(x, I8), &[3, 2])));
    assert_eq!(stored_kernel(&exact).rank(), Some(3));
    let dynamic = optimised(&[2, 2, 3], |x| {
        let mut own = grid(x, I8);
        own.grid.is_dynamic_range = true;
        x.matmul(weight(own, &[3, 2]))
    });
    assert_eq!(stored_kernel(&dynamic).rank(), Some(2));
}

#[test]
fn transposes_cancel_across_rounding() {
    let case = optimised(&[2, 3], |x| {
        grid(x, U8).round(x.transpose(&[1, 0])).transpose(&[1, 0])
    });
    assert_eq!(case.count("Transpose"), 0);
    assert_eq!((case.count("Quantise"), case.count("Dequantise")), (1, 1));
}
