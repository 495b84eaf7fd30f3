//! The normalisations and activations of TensorFlow Addons and keras-contrib.

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::{Reduction, Unary};

use crate::Result;
use crate::layers::Formula::One;
use crate::layers::activation::{named, sparsemax};
use crate::layers::basic::size_or_any;
use crate::layers::{Call, Entry, Mask};
use crate::version::Version;

/// keras-contrib's InstanceNormalization.
pub const DEVIATION_NORM: Entry = Entry {
    classes: &["InstanceNormalization"],
    weights: |slots| {
        slots.add_unless_off("scale", "gamma");
        slots.add_unless_off("center", "beta");
    },
    formula: One(by_deviation),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

pub const FILTER_RESPONSE: Entry = Entry {
    classes: &["FilterResponseNormalization"],
    weights: |slots| {
        slots.add_unless_off("learned_epsilon", "learned_epsilon");
        slots.add("gamma");
        slots.add("beta");
    },
    formula: One(filter_response),
    ..Entry::PLAIN
};

pub const THRESHOLDED: Entry = Entry {
    classes: &["TLU"],
    weights: |slots| {
        slots.add("tau");
        slots.add_unless_off("affine", "alpha");
    },
    formula: One(thresholded),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

pub const SNAKE: Entry = Entry {
    classes: &["Snake"],
    weights: |slots| slots.add("Variable"),
    formula: One(|c| Ok(snake(c.float()?, c.weight("Variable", &[])?))),
    ..Entry::PLAIN
};

pub const MAXOUT: Entry = Entry {
    classes: &["Maxout"],
    formula: One(maxout),
    ..Entry::PLAIN
};

pub const SPARSEMAX: Entry = Entry {
    classes: &["Sparsemax"],
    formula: One(sparsemax_along),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

/// It adds epsilon to the deviation, where others add it to the variance.
fn by_deviation<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let rank = x.known_rank()? as i64;
    let kept = c.option("axis").map(|_| c.axis("axis", x)).transpose()?;
    let axes = (1..rank).filter(|&axis| Some(axis) != kept).collect_vec();
    let (mean, variance) = x.moments(&axes);
    let mut y = (x - mean) / (variance.sqrt() + c.number("epsilon", 1e-3)?);
    let shape = [kept.map_or(1, |axis| size_or_any(x, axis))];
    let later_axes = kept.map_or(0, |axis| rank - 1 - axis) as usize;
    if let Some(gamma) = c.weight_if("scale", "gamma", &shape)? {
        y = y * gamma.trailing_axes(later_axes);
    }
    if let Some(beta) = c.weight_if("center", "beta", &shape)? {
        y = y + beta.trailing_axes(later_axes);
    }
    Ok(y)
}

fn filter_response<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let mut epsilon = c.b.scalar(c.dtype, c.number("epsilon", 1e-6)?.abs());
    if let Some(learned) = c.weight_if("learned_epsilon", "learned_epsilon", &[1])? {
        epsilon = epsilon + learned.abs();
    }
    let power = (x * x).reduce(Reduction::Mean, &c.axes("axis", x)?, true);
    let shape = [1, 1, 1, size_or_any(x, -1)];
    Ok(x * (power + epsilon).rsqrt() * c.weight("gamma", &shape)? + c.weight("beta", &shape)?)
}

fn thresholded<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let shape = (1..x.known_rank()? as i64)
        .map(|axis| size_or_any(x, axis))
        .collect_vec();
    let mut threshold = c.weight("tau", &shape)?;
    if let Some(slope) = c.weight_if("affine", "alpha", &shape)? {
        threshold = threshold + slope * x;
    }
    Ok(x.max(threshold))
}

fn snake<'b>(x: Expr<'b>, frequency: Expr<'b>) -> Expr<'b> {
    let twice = frequency * 2.0;
    x + (1.0 - (twice * x).unary(Unary::Cos)) / twice
}

fn maxout<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.x()?;
    let axis = c.axis("axis", x)?;
    let units = c.b.int(c.size("num_units")?);
    let sizes = [
        x.sizes(0, axis),
        x.size(axis) / units,
        units,
        x.sizes(axis + 1, i64::MAX),
    ];
    Ok(x.reshape_as(&sizes).reduce(Reduction::Max, &[axis], false))
}

fn sparsemax_along<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let axis = c.axis("axis", x)?;
    Ok(sparsemax(x.move_axis(axis, -1), Version::NEWEST).move_axis(-1, axis))
}

fn approximate_gelu(x: Expr) -> Expr {
    let inner = (x + x * x * x * 0.044715) * std::f64::consts::FRAC_2_PI.sqrt();
    x * 0.5 * (inner.tanh() + 1.0)
}

/// Applies an activation that is registered as `PACKAGE>NAME`, if it is a library's.
pub fn activation<'b>(registered: &str, x: Expr<'b>) -> Option<Expr<'b>> {
    let in_keras = match registered {
        "Addons>gelu" => return Some(approximate_gelu(x)),
        "Addons>lisht" => return Some(x * x.tanh()),
        "Addons>snake" => return Some(snake(x, x.builder().scalar(x.dtype(), 1.0))),
        "Addons>exact_gelu" => "gelu",
        "Addons>hardshrink" => "hard_shrink",
        "Addons>mish" => "mish",
        "Addons>softshrink" => "soft_shrink",
        "Addons>sparsemax" => "sparsemax",
        "Addons>tanhshrink" => "tanh_shrink",
        "efficientnet>swish" => "swish",
        _ => return None,
    };
    Some(named(in_keras, Version::NEWEST)?(x))
}
