//! Pooling.

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::{Pooling, Reduction};

use super::Formula::One;
use super::layout::{Layout, sliding};
use super::masks::mask_of_input;
use super::{Adjustment, Call, Entry, Keras3, Mask};
use crate::Result;

/// The most windows along one axis of an adaptive pool.
const MAX_WINDOWS: i64 = 1024;

const WINDOWED: &[&str] = &["pool_size", "strides", "padding", "data_format"];
const GLOBAL: &[&str] = &["data_format", "keepdims"];

pub const ENTRIES: &[&Entry] = &[
    &Entry {
        classes: &["MaxPooling1D", "MaxPooling2D", "MaxPooling3D"],
        options: &[WINDOWED],
        formula: One(|c| windowed(c, Pooling::Max)),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["AveragePooling1D", "AveragePooling2D", "AveragePooling3D"],
        options: &[WINDOWED],
        formula: One(|c| windowed(c, Pooling::Average)),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &[
            "GlobalMaxPooling1D",
            "GlobalMaxPooling2D",
            "GlobalMaxPooling3D",
        ],
        options: &[GLOBAL],
        formula: One(|c| global(c, Reduction::Max)),
        ..Entry::PLAIN
    },
    &GLOBAL_AVERAGE_1D,
    &Entry {
        classes: &["GlobalAveragePooling2D", "GlobalAveragePooling3D"],
        options: &[GLOBAL],
        formula: One(|c| global(c, Reduction::Mean)),
        keras_3: Keras3::Adjusted(Adjustment::KeepIntegers),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &[
            "AdaptiveMaxPooling1D",
            "AdaptiveMaxPooling2D",
            "AdaptiveMaxPooling3D",
        ],
        formula: One(|c| adaptive(c, Reduction::Max)),
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &[
            "AdaptiveAveragePooling1D",
            "AdaptiveAveragePooling2D",
            "AdaptiveAveragePooling3D",
        ],
        formula: One(|c| adaptive(c, Reduction::Mean)),
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
];

/// `GlobalAveragePooling1D`.
pub const GLOBAL_AVERAGE_1D: Entry = Entry {
    classes: &["GlobalAveragePooling1D"],
    options: &[GLOBAL],
    formula: One(average_of_steps),
    mask: Mask::Consumes,
    keras_3: Keras3::Adjusted(Adjustment::KeepIntegers),
    ..Entry::PLAIN
};

fn windowed<'b>(c: &Call<'_, 'b>, kind: Pooling) -> Result<Expr<'b>> {
    let layout = Layout::of(c)?;
    let size = c.sizes("pool_size", layout.axes, Some(2))?;
    let strides = match c.option("strides") {
        Some(_) => c.sizes("strides", layout.axes, None)?,
        None => size.clone(),
    };
    let x = layout.first(c.float()?);
    let y = x.pool(kind, &size, &sliding(c, &size, strides)?)?[0];
    Ok(layout.restore(y))
}

/// The input of a global pool. Keras 3 averages integers as floats, and Keras 2 rounds their mean.
fn operand<'b>(c: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    if kind == Reduction::Mean && c.version.is_keras_3() {
        return c.float();
    }
    c.x()
}

fn global<'b>(c: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let layout = Layout::of(c)?;
    let x = operand(c, kind)?.with_rank(layout.axes + 2);
    Ok(x.reduce(kind, &layout.spatial(), c.flag("keepdims", false)))
}

/// The mean of the steps that are not masked.
fn average_of_steps<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let Some(mask) = mask_of_input(c, 1)? else {
        return global(c, Reduction::Mean);
    };
    let layout = Layout::of(c)?;
    let x = operand(c, Reduction::Mean)?.with_rank(3);
    let features = if layout.is_first { 1 } else { 2 };
    let weights = mask.unsqueeze(&[features]).cast(x.dtype());
    let keeps_axes = c.flag("keepdims", false);
    let total = |x: Expr<'b>| x.reduce(Reduction::Sum, &layout.spatial(), keeps_axes);
    Ok(total(x * weights) / total(weights))
}

fn adaptive<'b>(c: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let layout = Layout::of(c)?;
    let counts = c.sizes("output_size", layout.axes, None)?;
    let mut x = c.float()?;
    for (axis, count) in layout.spatial().into_iter().zip(counts) {
        if count > MAX_WINDOWS {
            return Err(c.invalid("output_size"));
        }
        let size = x.size(axis);
        let window = |at: i64| {
            let start = size * at / count;
            let end = (size * (at + 1) + (count - 1)) / count;
            x.slice(axis, start, end).reduce(kind, &[axis], true)
        };
        x = c.b.concat(&(0..count).map(window).collect_vec(), axis);
    }
    Ok(x)
}
