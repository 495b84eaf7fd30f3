//! Keras 1's names of classes and options.

use serde_json::{Value, json};

use crate::config::Layer;
use crate::layers::{
    ADD, AVERAGE, CONCATENATE, DENSE, DOT, EMBEDDING, JOINED_GATES, LAMBDA, MAXIMUM, MERGE,
    MULTIPLY,
};

const RENAMED: [(&str, &str); 14] = [
    ("nb_filter", "filters"),
    ("filter_length", "kernel_size"),
    ("subsample", "strides"),
    ("subsample_length", "strides"),
    ("stride", "strides"),
    ("atrous_rate", "dilation_rate"),
    ("border_mode", "padding"),
    ("bias", "use_bias"),
    ("pool_length", "pool_size"),
    ("length", "size"),
    ("inner_activation", "recurrent_activation"),
    ("p", "rate"),
    ("sigma", "stddev"),
    ("input_dtype", "dtype"),
];

const KERNEL_SIZES: [&str; 5] = [
    "nb_row",
    "nb_col",
    "kernel_dim1",
    "kernel_dim2",
    "kernel_dim3",
];

const TRAINING_ONLY: [&str; 6] = [
    "init",
    "inner_init",
    "forget_bias_init",
    "consume_less",
    "dropout_W",
    "dropout_U",
];

fn four_sides(padding: &Value) -> Option<[Value; 4]> {
    padding.as_array()?.clone().try_into().ok()
}

/// Respells a layer as Keras 2 would.
pub fn modernise(layer: &mut Layer) {
    let class = layer.class.trim_start_matches("Atrous");
    layer.class = class.replace("Convolution", "Conv");
    if layer.class == "TimeDistributedDense" {
        layer.become_a(&DENSE);
    }
    layer.rename_options(&RENAMED);
    if layer.is(&EMBEDDING) {
        layer.options.remove("dropout");
    } else {
        layer.rename_options(&[("output_dim", "units")]);
        layer.options.remove("input_dim");
    }
    let sizes = KERNEL_SIZES.map(|key| layer.options.remove(key));
    if sizes.iter().any(Option::is_some) {
        layer.set("kernel_size", Value::from_iter(sizes.into_iter().flatten()));
    }
    match layer.options.remove("dim_ordering") {
        Some(ordering) if ordering == "th" => layer.set("data_format", "channels_first"),
        Some(_) => layer.set("data_format", "channels_last"),
        None => {}
    }
    if layer.text("consume_less") == Some("gpu") {
        layer.set(JOINED_GATES, true);
    }
    if let Some([top, bottom, left, right]) = layer.option("padding").and_then(four_sides) {
        layer.set("padding", json!([[top, bottom], [left, right]]));
    }
    for key in TRAINING_ONLY {
        layer.options.remove(key);
    }
    // BatchNormalization's other modes use the statistics of each batch, and stay to be refused.
    if layer.option("mode").is_some_and(|mode| mode == 0) {
        layer.options.remove("mode");
    }
}

/// Makes a Merge, which lived on in early Keras 2, the layer that took the place of its mode.
pub fn replace_merge(layer: &mut Layer) {
    let mut take = |key| layer.options.remove(key).unwrap_or_default();
    let [mode, axis, axes] = ["mode", "concat_axis", "dot_axes"].map(&mut take);
    for key in [
        "mode_type",
        "output_shape",
        "output_shape_type",
        "output_mask_type",
        "arguments",
    ] {
        take(key);
    }
    let entry = match mode.as_str() {
        Some("sum") => &ADD,
        Some("mul") => &MULTIPLY,
        Some("ave") => &AVERAGE,
        Some("max") => &MAXIMUM,
        Some("concat") => {
            layer.set("axis", axis);
            &CONCATENATE
        }
        Some("dot") => {
            layer.set("axes", axes);
            &DOT
        }
        Some("cos") => &MERGE,
        _ => &LAMBDA,
    };
    layer.become_a(entry);
}
