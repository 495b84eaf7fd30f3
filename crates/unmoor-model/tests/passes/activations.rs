use std::f64::consts::{FRAC_2_PI, SQRT_2};

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Unary};
use unmoor_model::simplify::simplify;
use unmoor_testing::{Case, floats, tensor};

fn simplified(function: fn(Expr) -> Expr) -> Case {
    Case::new([floats(&[24])], |[x]| function(x)).after(simplify)
}

#[test]
fn gelu_is_found_by_erf_and_by_erfc() {
    assert_eq!(
        simplified(|x| 0.5 * x * (1.0 + (x / SQRT_2).erf())).formula(),
        "Gelu(x)"
    );
    assert_eq!(
        simplified(|x| x * (-x / SQRT_2).unary(Unary::Erfc) * 0.5).formula(),
        "Gelu(x)"
    );
    assert_eq!(
        simplified(|x| 0.5 * x * (1.0 + (x * 0.707).erf())).count("Gelu"),
        0
    );
}

#[test]
fn gelu_is_found_by_tanh() {
    fn gelu(x: Expr, cubic: f64) -> Expr {
        0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + cubic * x.pow(3.0))).tanh())
    }
    assert_eq!(simplified(|x| gelu(x, 0.044715)).formula(), "GeluTanh(x)");
    assert_eq!(simplified(|x| gelu(x, 0.0447)).count("GeluTanh"), 0);
}

#[test]
fn two_bounds_are_a_clip_unless_they_cross() {
    assert_eq!(simplified(|x| x.max(-1.0).min(0.5)).formula(), "Clip(x)");
    assert_eq!(simplified(|x| x.min(0.5).max(-1.0)).formula(), "Clip(x)");
    assert_eq!(simplified(|x| x.relu().min(1.5)).formula(), "Clip(x)");
    assert_eq!(
        simplified(|x| x.min(-1.0).max(0.5)).formula(),
        "Max(Min(x))"
    );
}

#[test]
fn a_line_that_is_clipped_to_the_unit_interval_is_a_hard_sigmoid() {
    let case = simplified(|x| (x + 1.0).clamp(0, 2) / 2.0);
    let wanted = Unary::HardSigmoid {
        slope: 0.5.into(),
        offset: 0.5.into(),
    };
    assert_eq!(case.formula(), "HardSigmoid(x)");
    assert_eq!(case.output().op(), Some(Op::Unary(wanted)));
    assert_eq!(
        simplified(|x| (x + 1.0).clamp(0, 2) / 3.0).formula(),
        "Div(Clip(Add(x)))"
    );
}

#[test]
fn hard_swish_is_found_wherever_its_factor_stands() {
    assert_eq!(
        simplified(|x| x * (x + 3.0).clamp(0, 6) / 6.0).formula(),
        "HardSwish(x)"
    );
    assert_eq!(
        simplified(|x| x * ((x + 3.0).clamp(0, 6) / 6.0)).formula(),
        "HardSwish(x)"
    );
    assert_eq!(
        simplified(|x| x * (x * 0.2 + 0.5).clamp(0, 1)).formula(),
        "Mul(x, HardSigmoid(x))"
    );
}

#[test]
fn float64_keeps_its_formula_since_attributes_are_float32() {
    let case = simplified(|x| x.cast(DType::F64).clamp(0.1, 0.7));
    assert_eq!(case.formula(), "Max(Min(Cast(x)))");
}

#[test]
fn a_large_offset_is_subtracted_before_it_is_scaled() {
    let case = Case::new([floats(&[2])], |[x]| ((x - 1.7e9) / 1000.0).clamp(0, 1)).after(simplify);
    let seconds = tensor(DType::F32, &[2], &[1.7e9, 1.7e9 + 512.0]);
    assert_eq!(case.formula(), "Clip(Div(Sub(x)))");
    assert_eq!(case.run(&[seconds]).floats(), [0.0, f64::from(0.512f32)]);
}

#[test]
fn adding_and_subtracting_a_large_number_still_rounds() {
    let case = simplified(|x| 0.5 * x * (1.0 + ((x + 12582912.0 - 12582912.0) / SQRT_2).erf()));
    assert_eq!(case.count("Gelu"), 0);
}

#[test]
fn two_large_offsets_that_differ_a_little_are_not_the_same() {
    let case = simplified(|x| (x - 1e7) * (x - 9999990.0).clamp(0, 6) / 6.0);
    assert_eq!(case.count("HardSwish"), 0);
}

#[test]
fn scales_whose_product_is_no_float_are_not_merged() {
    let case = Case::new([floats(&[1])], |[x]| {
        ((x * 1e25 + 5e-26).clamp(0, 1e-25)) * 1e25
    })
    .after(simplify);
    case.assert_unchanged_on(&[tensor(DType::F32, &[1], &[0.0])]);
}
