use unmoor_graph::DType::F32;
use unmoor_testing::{Case, assert_close, floats, tensor};

#[track_caller]
fn assert_products(factors: &[f64], exclusive: bool, products: &[f64]) {
    let case = Case::new([floats(&[1, -1, 1])], |[x]| x.cumprod(1, exclusive, false));
    let shape = [1, factors.len(), 1];
    assert_close(
        &case.run(&[tensor(F32, &shape, factors)]),
        &tensor(F32, &shape, products),
    );
}

#[test]
fn ordinary_factors_give_their_running_products() {
    assert_products(
        &[2.0, -3.0, 0.0, 5.0, 7.0],
        false,
        &[2.0, -6.0, 0.0, 0.0, 0.0],
    );
    assert_products(&[2.0, -3.0, 0.5], true, &[1.0, 2.0, -6.0]);
    assert_products(&[], false, &[]);
}

#[test]
fn so_do_factors_whose_product_would_overflow_in_another_order() {
    assert_products(&[0.0, 1e30, 1e30, 1e30], false, &[0.0; 4]);
    assert_products(&[1e-30, 1e30, 1e30, 7.0], true, &[1.0, 1e-30, 1.0, 1e30]);
}
