use unmoor_testing::weights;

use super::of;

#[test]
fn a_leak_with_a_slope_for_each_channel_is_one_node() {
    let formula = of(&[2, 3], |x| x.relu() + x.min(0) * weights(x, &[3], 0));
    assert_eq!(formula, "Prelu(x)");
}

#[test]
fn a_slope_that_widens_the_result_or_another_bound_is_left() {
    let wider = of(&[2, 1], |x| x.relu() + x.min(0) * weights(x, &[3], 0));
    let shifted = of(&[2, 3], |x| x.relu() + x.min(1) * weights(x, &[3], 0));
    assert!(!wider.contains("Prelu") && !shifted.contains("Prelu"));
}

#[test]
fn slopes_along_a_later_axis_are_left() {
    let formula = of(&[2, 2, 3], |x| x.relu() + x.min(0) * weights(x, &[3], 0));
    assert!(!formula.contains("Prelu"));
}
