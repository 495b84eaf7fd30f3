//! TensorFlow Addons, keras-contrib and efficientnet.

use serde_json::{Value, json};
use unmoor_graph::Tensor;

use super::{Arrays, Class, Library, options_of, own, part, wrapped};
use crate::config::{Layer, Weights};
use crate::layers::library::{
    DEVIATION_NORM, FILTER_RESPONSE, MAXOUT, SNAKE, SPARSEMAX, THRESHOLDED, WRAPPER,
};

const NORMALISING: &str = "axis epsilon center scale";
const GROUPED: &str = "groups axis epsilon center scale";

pub const ADDONS: Library = Library {
    name: "TensorFlow Addons",
    packages: "tensorflow_addons Addons",
    classes: &[
        Class {
            names: "GroupNormalization InstanceNormalization",
            options: GROUPED,
            more_options: "",
            adopt: |layer, arrays| {
                arrays.filled(
                    part("", "GroupNormalization", options_of(layer, GROUPED)),
                    "",
                )
            },
        },
        Class {
            names: "FilterResponseNormalization",
            options: "axis epsilon learned_epsilon",
            more_options: "",
            adopt: |layer, arrays| {
                let options = options_of(layer, "axis epsilon learned_epsilon");
                arrays.filled(own(&FILTER_RESPONSE, options), "")
            },
        },
        Class {
            names: "TLU",
            options: "affine",
            more_options: "",
            adopt: |layer, arrays| {
                arrays.filled(own(&THRESHOLDED, options_of(layer, "affine")), "")
            },
        },
        Class {
            names: "GELU",
            options: "approximate",
            more_options: "",
            adopt: gelu,
        },
        Class {
            names: "Snake",
            options: "frequency_initializer",
            more_options: "",
            adopt: |_, arrays| arrays.filled(own(&SNAKE, Value::Null), ""),
        },
        Class {
            names: "Maxout",
            options: "num_units axis",
            more_options: "",
            adopt: |layer, _| Some(own(&MAXOUT, options_of(layer, "num_units axis"))),
        },
        Class {
            names: "Sparsemax",
            options: "axis",
            more_options: "",
            adopt: |layer, _| Some(own(&SPARSEMAX, options_of(layer, "axis"))),
        },
        Class {
            names: "WeightNormalization",
            options: "layer data_init",
            more_options: "",
            adopt: weight_normalisation,
        },
        Class {
            names: "SpectralNormalization",
            options: "layer power_iterations",
            more_options: "",
            adopt: spectral_normalisation,
        },
    ],
};

pub const CONTRIB: Library = Library {
    name: "keras-contrib",
    packages: "keras_contrib",
    classes: &[Class {
        names: "InstanceNormalization",
        options: NORMALISING,
        more_options: "",
        adopt: |layer, arrays| {
            arrays.filled(own(&DEVIATION_NORM, options_of(layer, NORMALISING)), "")
        },
    }],
};

pub const EFFICIENTNET: Library = Library {
    name: "efficientnet",
    packages: "efficientnet",
    classes: &[Class {
        names: "FixedDropout",
        options: "rate noise_shape",
        more_options: "seed",
        adopt: |layer, _| Some(part("", "Dropout", options_of(layer, "rate noise_shape"))),
    }],
};

fn gelu(layer: &Layer, _: &mut Arrays) -> Option<Layer> {
    let name = if layer.flag("approximate", true) {
        "Addons>gelu"
    } else {
        "Addons>exact_gelu"
    };
    Some(part("", "Activation", json!({"activation": name})))
}

/// A wrapper that only calls this layer.
pub fn around(inner: Layer) -> Layer {
    Layer {
        inner: vec![inner],
        ..own(&WRAPPER, Value::Null)
    }
}

/// A kernel in which the weights of each output have the length that `lengths` gives.
fn with_lengths(kernel: &Tensor, lengths: &Tensor) -> Option<Tensor> {
    let width = *kernel.shape().last().filter(|&&width| width > 0)?;
    if lengths.shape() != [width] || !kernel.dtype().is_float() || !lengths.dtype().is_float() {
        return None;
    }
    let mut values = kernel.floats();
    let mut squares = vec![0.0; width];
    for (at, value) in values.iter().enumerate() {
        squares[at % width] += value * value;
    }
    let lengths = lengths.floats();
    for (at, value) in values.iter_mut().enumerate() {
        *value *= lengths[at % width] / f64::max(squares[at % width], 1e-12).sqrt();
    }
    Some(Tensor::from_floats(kernel.dtype(), &values).reshape(kernel.shape()))
}

fn weight_normalisation(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    let mut inner = wrapped(layer, arrays.version).filter(|inner| !inner.is_recurrent())?;
    let lengths = arrays.next("g")?;
    let kernel = with_lengths(&arrays.next("kernel")?, &lengths)?;
    // Otherwise its first call would set the lengths from the data.
    arrays
        .next("initialized")
        .filter(|flag| flag.len() == 1 && flag.ints() == [1])?;
    arrays.drop_below("naked_clone_layer/");
    let taken = Weights::from([("kernel".into(), kernel)]);
    arrays.fill_around(&mut inner, &["layer/".into()], taken)?;
    Some(around(inner))
}

/// It changes the kernel in place, and only while it trains.
fn spectral_normalisation(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    let inner = arrays.filled(wrapped(layer, arrays.version)?, "layer")?;
    arrays.last("sn_u")?;
    arrays.drop_below("vars/");
    Some(around(inner))
}
