//! Dropout, noise and the augmentation of images, which all do nothing at inference.

use unmoor_model::{Code, Expr, Finding};

use super::Formula::One;
use super::{Call, Entry, Keras3, Mask, Replacement};
use crate::Result;

const NOISE: Entry = Entry {
    unread_options: &["noise_shape", "data_format"],
    formula: One(noise),
    mask: Mask::Keeps,
    can_always_train: true,
    ..Entry::PLAIN
};

const AUGMENTATION: Entry = Entry {
    formula: One(augmentation),
    depends_on_mode: |_, _| true,
    ..Entry::PLAIN
};

const FILLING: &[&str] = &["fill_mode", "fill_value", "interpolation", "seed"];

pub const ENTRIES: &[&Entry] = &[
    &DROPOUT,
    &Entry {
        classes: &["GaussianDropout", "SpatialDropout1D"],
        options: &[&["rate", "seed"]],
        ..NOISE
    },
    &Entry {
        classes: &["SpatialDropout2D", "SpatialDropout3D"],
        options: &[&["rate", "seed", "data_format"]],
        ..NOISE
    },
    &Entry {
        classes: &["GaussianNoise"],
        options: &[&["stddev", "seed"]],
        ..NOISE
    },
    &Entry {
        classes: &["StochasticDepth"],
        telltale: Some("drop_path_rate"),
        options: &[&["drop_path_rate"]],
        formula: One(noise),
        module: "keras.src.applications.convnext",
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["RandomFlip"],
        options: &[&["mode", "seed"]],
        ..AUGMENTATION
    },
    &Entry {
        classes: &["RandomContrast"],
        options: &[&["factor", "seed"]],
        ..AUGMENTATION
    },
    &Entry {
        classes: &["RandomBrightness"],
        options: &[&["factor", "value_range", "seed"]],
        ..AUGMENTATION
    },
    &Entry {
        classes: &["RandomRotation"],
        options: &[FILLING, &["factor"]],
        ..AUGMENTATION
    },
    &Entry {
        classes: &["RandomTranslation", "RandomZoom"],
        options: &[FILLING, &["height_factor", "width_factor"]],
        ..AUGMENTATION
    },
    &Entry {
        classes: &["RandomHeight", "RandomWidth"],
        keras_3: Keras3::Replaced(Replacement::Identity),
        ..AUGMENTATION
    },
    &Entry {
        classes: &[
            "AugMix",
            "CutMix",
            "MixUp",
            "RandAugment",
            "RandomColorDegeneration",
            "RandomColorJitter",
            "RandomElasticTransform",
            "RandomErasing",
            "RandomGaussianBlur",
            "RandomGrayscale",
            "RandomHue",
            "RandomInvert",
            "RandomPerspective",
            "RandomPosterization",
            "RandomSaturation",
            "RandomSharpness",
            "RandomShear",
            "Solarization",
        ],
        keras_3: Keras3::New,
        ..AUGMENTATION
    },
];

/// `Dropout` and `AlphaDropout`.
pub const DROPOUT: Entry = Entry {
    classes: &["Dropout", "AlphaDropout"],
    options: &[&["rate", "noise_shape", "seed"]],
    ..NOISE
};

/// The finding for a layer that stays random when the model predicts.
pub fn stays_random() -> Finding {
    let cause = "the model calls this layer with training=True, so its output is random";
    let advice = "Build the model without training=True, load the weights, and save it.";
    Finding::new(Code::TrainingMode, cause, advice)
}

fn noise<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mut strength = 0.0;
    for key in ["rate", "stddev", "drop_path_rate"] {
        strength += c.number(key, 0.0)?;
    }
    if c.training && strength > 0.0 {
        return Err(stays_random());
    }
    c.x()
}

/// A layer that changes images only in training, so that none of its options matters.
fn augmentation<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    for key in c.layer.options.keys() {
        c.ignore(&[key]);
    }
    if c.training {
        return Err(stays_random());
    }
    c.float()
}
