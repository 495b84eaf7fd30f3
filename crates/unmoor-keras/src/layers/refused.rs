//! The classes of Keras's that are not converted to ONNX.

use super::Formula::{PythonCode, Refused};
use super::{DtypeOption, Entry, Keras3};

const HASHING: Entry = Entry {
    dtype: DtypeOption::Implied,
    formula: Refused("ONNX has no op for its hash function"),
    ..Entry::PLAIN
};

const GONE: Entry = Entry {
    keras_3: Keras3::Gone,
    ..Entry::PLAIN
};

pub const ENTRIES: &[&Entry] = &[
    &MERGE,
    &ADDED_TERM,
    &Entry {
        classes: &["Hashing"],
        options: &[&["num_bins", "mask_value", "salt", "output_mode", "sparse"]],
        ..HASHING
    },
    &Entry {
        classes: &["HashedCrossing"],
        options: &[&["num_bins", "output_mode", "sparse"]],
        ..HASHING
    },
    &Entry {
        classes: &[
            "Equalization",
            "ContrastLimitedAdaptiveHistogramEqualization",
        ],
        formula: Refused("unmoor does not build histograms of images"),
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["MaxNumBoundingBoxes"],
        formula: Refused("it works on labels, and is meant only for training"),
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["RandomFourierFeatures"],
        formula: Refused("it is an experimental layer that Keras has dropped"),
        ..GONE
    },
    &Entry {
        classes: &["DenseFeatures", "SequenceFeatures", "FeatureSpace"],
        formula: Refused("it takes feature columns, not tensors"),
        ..GONE
    },
    &Entry {
        classes: &[
            "Highway",
            "MaxoutDense",
            "SReLU",
            "ParametricSoftplus",
            "Deconv2D",
            "Deconvolution2D",
        ],
        formula: Refused("it exists only in Keras 1"),
        ..GONE
    },
    &Entry {
        classes: &["TFSMLayer"],
        formula: Refused(
            "it points to a SavedModel, and its options or weights are not as Keras saves them",
        ),
        ..GONE
    },
    &Entry {
        classes: &["FlaxLayer", "JaxLayer", "TorchModuleWrapper"],
        formula: PythonCode,
        ..GONE
    },
];

/// Keras 1's `Merge`, where no later layer does the same.
pub const MERGE: Entry = Entry {
    classes: &["Merge"],
    formula: Refused("it exists only in Keras 1"),
    ..GONE
};

/// What Keras 2 makes of `model.add_loss` and `model.add_metric`.
pub const ADDED_TERM: Entry = Entry {
    classes: &["AddLoss", "AddMetric"],
    formula: Refused("it adds a loss or a metric, and is meant only for training"),
    ..GONE
};
