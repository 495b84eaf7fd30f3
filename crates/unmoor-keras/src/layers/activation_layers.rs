//! The layers that are only an activation.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Reduction, Unary};
use unmoor_model::{Code, Expr, Finding};

use super::Formula::One;
use super::activation::activated;
use super::basic::size_or_any;
use super::masks::given_uncast;
use super::{Call, Entry, Keras3, Mask, Replacement};
use crate::Result;
use crate::version::Version;

/// What Keras puts in place of a masked logit.
pub const MASKED_LOGIT: f64 = -1e9;

pub const ENTRIES: &[&Entry] = &[
    &ACTIVATION,
    &RELU,
    &Entry {
        classes: &["LeakyReLU"],
        options: &[&["negative_slope"]],
        renamed_options: &[("alpha", "negative_slope")],
        formula: One(leaky_relu),
        mask: Mask::Keeps,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["ELU"],
        options: &[&["alpha"]],
        formula: One(elu),
        mask: Mask::Keeps,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["ThresholdedReLU"],
        formula: One(thresholded_relu),
        mask: Mask::Keeps,
        keras_3: Keras3::Replaced(Replacement::Relu),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["PReLU"],
        options: &[&["shared_axes"]],
        weights: |slots| slots.add("alpha"),
        formula: One(prelu),
        mask: Mask::Keeps,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["Softmax"],
        options: &[&["axis"]],
        formula: One(softmax),
        mask: Mask::LowersLogits,
        ..Entry::PLAIN
    },
];

/// `Activation`.
pub const ACTIVATION: Entry = Entry {
    classes: &["Activation"],
    options: &[&["activation"]],
    formula: One(|c| activated(c, c.x()?)),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

/// The option of a ReLU that drops its mask.
pub const DROPS_MASK: &str = "drops_mask";

/// `ReLU`.
pub const RELU: Entry = Entry {
    classes: &["ReLU"],
    options: &[&["max_value", "negative_slope", "threshold"]],
    unread_options: &[DROPS_MASK],
    formula: One(relu),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

fn leaky_relu<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let slope = c.number("negative_slope", 0.3)? as f32;
    Ok(c.float()?.unary(Unary::LeakyRelu(slope.into())))
}

fn elu<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let alpha = c.number("alpha", 1.0)? as f32;
    Ok(c.float()?.unary(Unary::Elu(alpha.into())))
}

fn thresholded_relu<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Ok(above(c.float()?, c.number("theta", 1.0)?))
}

/// Zero wherever `x` is not above a threshold.
fn above(x: Expr, threshold: f64) -> Expr {
    if threshold == 0.0 {
        x.relu()
    } else {
        x.greater(threshold).select(x, 0)
    }
}

fn relu<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let slope = c.number("negative_slope", 0.0)?;
    let threshold = c.number("threshold", 0.0)?;
    let most = c.number("max_value", f64::INFINITY)?;
    let clip = Unary::Clip {
        min: 0.0.into(),
        max: (most as f32).into(),
    };
    let positive = match (threshold == 0.0, most.is_finite()) {
        (true, false) if slope != 0.0 => {
            return Ok(x.unary(Unary::LeakyRelu((slope as f32).into())));
        }
        (_, false) => above(x, threshold),
        (true, true) => x.unary(clip),
        (false, true) => above(x, threshold).unary(clip),
    };
    if slope == 0.0 {
        return Ok(positive);
    }
    Ok(positive - (threshold - x).relu() * slope)
}

fn prelu<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let rank = x.known_rank()? as i64;
    // Keras takes one from each axis and indexes the shape without the batch, so -1 is the last
    // axis but one.
    let position = |axis: i64| if axis < 0 { axis + rank - 1 } else { axis };
    let shared = c.ints("shared_axes")?.unwrap_or_default();
    let shared = shared.into_iter().map(position).collect_vec();
    let size = |axis| {
        if shared.contains(&axis) {
            1
        } else {
            size_or_any(x, axis)
        }
    };
    let alpha = c.weight("alpha", &(1..rank).map(size).collect_vec())?;
    Ok(x.relu() + x.min(0) * alpha)
}

fn softmax_along<'b>(x: Expr<'b>, axes: &[i64]) -> Expr<'b> {
    if let [axis] = axes {
        return x.softmax(*axis);
    }
    // Keras subtracts the log of the sum, which a row of masked logits rounds away.
    let greatest = x.reduce(Reduction::Max, axes, true);
    let sum = (x - greatest).exp().reduce(Reduction::Sum, axes, true);
    (x - (sum.log() + greatest)).exp()
}

/// The softmax as the Softmax layer has it: where the mask is false, it gives next to nothing.
pub fn masked_softmax<'b>(
    c: &Call<'_, 'b>,
    x: Expr<'b>,
    mask: Option<Expr<'b>>,
    axes: &[i64],
) -> Expr<'b> {
    let is_robust = c.flag("robust_masking", false) | c.flag("softmax_robust_masking", false);
    let Some(mut mask) = mask else {
        return softmax_along(x, axes);
    };
    let logits = if is_robust || c.version >= Version(3, 13) {
        if mask.dtype() != DType::Bool {
            mask = mask.cast(DType::F32).greater(0.5);
        }
        mask.select(x, MASKED_LOGIT)
    } else {
        x + (mask.cast(x.dtype()) - 1) * -MASKED_LOGIT
    };
    let y = softmax_along(logits, axes);
    if c.version < Version(3, 10) {
        y
    } else if mask.dtype() == DType::Bool {
        mask.select(y, 0)
    } else {
        y * mask.cast(y.dtype())
    }
}

/// The first release in which a Softmax layer does more with a mask than pass it on.
pub const SOFTMAX_READS_MASKS: Version = Version(2, 4);

fn uncertain_mask() -> Finding {
    let cause = "unmoor applies this layer's mask as TensorFlow 2.4 does, but the file may come \
        from TensorFlow 2.3, which records the same version of Keras and ignores the mask";
    let advice = "If TensorFlow 2.3 wrote the file, pass --keras-version 2.3.0-tf.";
    Finding::new(Code::UncertainRelease, cause, advice)
}

fn softmax<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let mut own = c.input()?.mask.filter(|_| c.version >= SOFTMAX_READS_MASKS);
    // TensorFlow 2.3 calls its Keras 2.4 too. A mask of whole steps worked only there.
    if let Some(mask) = own.filter(|_| c.version == SOFTMAX_READS_MASKS) {
        if mask.rank() == x.rank() {
            c.b.warn(mask, uncertain_mask());
        } else {
            own = None;
        }
    }
    let mask = given_uncast(c, 1, "mask")?.or(own);
    Ok(masked_softmax(c, x, mask, &c.axes("axis", x)?))
}
