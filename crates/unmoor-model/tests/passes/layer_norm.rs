use unmoor_model::Expr;
use unmoor_model::simplify::simplify;
use unmoor_testing::{Case, floats, weights};

fn simplified(function: impl Fn(Expr) -> Expr) -> Case {
    Case::new([floats(&[-1, 4, 4])], |[x]| function(x)).after(simplify)
}

#[test]
fn centring_and_dividing_along_the_last_axes_is_a_layer_norm() {
    let along = |axes: &[i64]| {
        simplified(|x| {
            let (mean, variance) = x.moments(axes);
            (x - mean) / (variance + 0.1).sqrt()
        })
    };
    assert_eq!(along(&[2]).formula(), "LayerNorm(x)");
    assert_eq!(along(&[1, 2]).formula(), "LayerNorm(x)");
    assert_eq!(along(&[1]).count("LayerNorm"), 0);
}

#[test]
fn so_is_scaling_first_as_keras_does() {
    let case = simplified(|x| {
        let (mean, variance) = x.moments(&[-1]);
        let factor = (variance + 0.1).rsqrt() * weights(x, &[4], 0);
        x * factor + (weights(x, &[4], 1) - mean * factor)
    });
    assert_eq!(case.formula(), "Add(Mul(LayerNorm(x)))");
}

#[test]
fn the_variance_must_be_that_of_the_same_values() {
    let case = simplified(|x| (x - x.moments(&[2]).0) * (x.relu().moments(&[2]).1 + 0.1).rsqrt());
    assert_eq!(case.count("LayerNorm"), 0);
}
