//! The example of "Adding a pass" in `docs/architecture.md`.

use unmoor_model::ops::Unary;
use unmoor_model::{Expr, Model};
use unmoor_testing::{Case, floats};

fn drop_second_relu(value: Expr) -> Option<Expr> {
    let inner = value.unary_of(Unary::Relu)?;
    inner.unary_of(Unary::Relu).and(Some(inner))
}

fn simplify(model: &mut Model) {
    model.rewrite(|value, _| drop_second_relu(value));
}

#[test]
fn the_recipe_works() {
    let case = Case::new([floats(&[2, 3])], |[x]| x.relu().relu()).after(simplify);
    assert_eq!(case.formula(), "Relu(x)");
}
