//! Colour spaces and adjustments. The channels are the last axis.

use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

rules! {
    "RGBToHSV" => |op| op.b.concat(&to_hsv(op.input(0)?), -1),
    "HSVToRGB" => |op| to_rgb(op.input(0)?.split_n(-1)),
    "AdjustHue" => |op| {
        let ([hue, ..], x) = (to_hsv(op.input(0)?), op.input(0)?);
        let (high, low) = extremes(x);
        low + (high - low) * pure_colour((hue + op.input(1)?.cast(x.dtype())) % 1.0)
    },
    "AdjustSaturation" => |op| {
        let [hue, saturation, value] = to_hsv(op.input(0)?);
        to_rgb([hue, (saturation * op.input(1)?.cast(hue.dtype())).clamp(0, 1), value])
    },
    "AdjustContrastv2" => |op| {
        let (x, factor) = (op.input(0)?, op.input(1)?);
        let mean = x.reduce(Reduction::Mean, &[-3, -2], true);
        (x - mean) * factor.cast(x.dtype()) + mean
    },
}

fn extremes(rgb: Expr) -> (Expr, Expr) {
    (
        rgb.reduce(Reduction::Max, &[-1], true),
        rgb.reduce(Reduction::Min, &[-1], true),
    )
}

fn to_hsv(rgb: Expr) -> [Expr; 3] {
    let ([red, green, blue], (value, low)) = (rgb.split_n(-1), extremes(rgb));
    let range = value - low;
    let sixths = red.equal(value).select(
        (green - blue) / range,
        green
            .equal(value)
            .select((blue - red) / range + 2.0, (red - green) / range + 4.0),
    );
    let hue = range.greater(0).select(sixths / 6.0, 0);
    [
        hue.less(0).select(hue + 1.0, hue),
        value.greater(0).select(range / value, 0),
        value,
    ]
}

/// The fully saturated colour of a hue.
fn pure_colour(hue: Expr) -> Expr {
    let vector = |numbers: [f64; 3]| hue.builder().floats(hue.dtype(), &numbers);
    ((hue * 6.0 - vector([3.0, 2.0, 4.0])).abs() * vector([1.0, -1.0, -1.0])
        + vector([-1.0, 2.0, 2.0]))
    .clamp(0, 1)
}

fn to_rgb([hue, saturation, value]: [Expr; 3]) -> Expr {
    (1.0 - saturation + saturation * pure_colour(hue)) * value
}
