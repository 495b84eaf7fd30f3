//! Colour spaces and adjustments. The channels are the last axis.

use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("RGBToHSV", OfOne(|x| x.builder().concat(&to_hsv(x), -1))),
    ("HSVToRGB", OfOne(|x| to_rgb(x.split_n(-1)))),
    ("AdjustHue", OfTwo(adjust_hue)),
    ("AdjustSaturation", OfTwo(adjust_saturation)),
    ("AdjustContrastv2", OfTwo(adjust_contrast)),
];

fn adjust_hue<'b>(rgb: Expr<'b>, delta: Expr<'b>) -> Expr<'b> {
    let [hue, ..] = to_hsv(rgb);
    let (high, low) = extremes(rgb);
    let range = high - low;
    let turned = (hue + delta.cast(rgb.dtype())) % 1.0;
    low + range * pure_colour(turned)
}

fn adjust_saturation<'b>(rgb: Expr<'b>, factor: Expr<'b>) -> Expr<'b> {
    let [hue, saturation, value] = to_hsv(rgb);
    let saturation = (saturation * factor.cast(rgb.dtype())).clamp(0, 1);
    to_rgb([hue, saturation, value])
}

fn adjust_contrast<'b>(image: Expr<'b>, factor: Expr<'b>) -> Expr<'b> {
    let mean = image.reduce(Reduction::Mean, &[-3, -2], true);
    (image - mean) * factor.cast(image.dtype()) + mean
}

/// The greatest and the least channel of each pixel.
fn extremes(rgb: Expr) -> (Expr, Expr) {
    let high = rgb.reduce(Reduction::Max, &[-1], true);
    let low = rgb.reduce(Reduction::Min, &[-1], true);
    (high, low)
}

fn to_hsv(rgb: Expr) -> [Expr; 3] {
    let [red, green, blue] = rgb.split_n(-1);
    let (value, low) = extremes(rgb);
    let range = value - low;
    // The hue in sixths of a turn, by which channel is the greatest.
    let is_red = red.equal(value);
    let near_red = (green - blue) / range;
    let is_green = green.equal(value);
    let near_green = (blue - red) / range + 2.0;
    let near_blue = (red - green) / range + 4.0;
    let sixths = is_red.select(near_red, is_green.select(near_green, near_blue));
    let hue = range.greater(0).select(sixths / 6.0, 0);
    let hue = hue.less(0).select(hue + 1.0, hue);
    let saturation = value.greater(0).select(range / value, 0);
    [hue, saturation, value]
}

/// The fully saturated colour of a hue.
fn pure_colour(hue: Expr) -> Expr {
    let per_channel = |numbers: [f64; 3]| hue.builder().floats(hue.dtype(), &numbers);
    let distance = (hue * 6.0 - per_channel([3.0, 2.0, 4.0])).abs();
    let ramp = distance * per_channel([1.0, -1.0, -1.0]) + per_channel([-1.0, 2.0, 2.0]);
    ramp.clamp(0, 1)
}

fn to_rgb([hue, saturation, value]: [Expr; 3]) -> Expr {
    (1.0 - saturation + saturation * pure_colour(hue)) * value
}
