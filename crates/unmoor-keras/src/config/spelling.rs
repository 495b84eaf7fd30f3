//! Older names of classes and options.

use serde_json::{Value, json};

use super::Layer;
use crate::version::Version;

pub fn rename(layer: &mut Layer, names: &[(&str, &str)]) {
    for &(old, new) in names {
        if let Some(value) = layer.options.remove(old) {
            layer.options.insert(new.into(), value);
        }
    }
}

/// Respells a built-in layer as Keras 3 would.
pub fn modernise(layer: &mut Layer, version: Version) {
    if version.is_keras_1() {
        from_keras_1(layer);
    }
    rename(layer, &[("batch_input_shape", "batch_shape")]);
    match &*layer.class {
        "Model" => layer.class = "Functional".into(),
        "BatchNormalizationV1" | "BatchNormalizationV2" | "SyncBatchNormalization" => {
            layer.class = "BatchNormalization".into()
        }
        "GroupQueryAttention" => layer.class = "GroupedQueryAttention".into(),
        "Merge" => layer.class = merge_class(layer).into(),
        "LeakyReLU" => rename(layer, &[("alpha", "negative_slope")]),
        "CategoryEncoding" => rename(layer, &[("max_tokens", "num_tokens")]),
        _ => {}
    }
}

fn from_keras_1(layer: &mut Layer) {
    layer.class = match layer.class.trim_start_matches("Atrous") {
        "TimeDistributedDense" => "Dense".into(),

        class => class.replace("Convolution", "Conv"),
    };
    rename(
        layer,
        &[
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
        ],
    );
    if layer.class != "Embedding" {
        rename(layer, &[("output_dim", "units")]);
        layer.options.remove("input_dim");
    }
    let options = &mut layer.options;
    let size = [
        "nb_row",
        "nb_col",
        "kernel_dim1",
        "kernel_dim2",
        "kernel_dim3",
    ]
    .map(|key| options.remove(key));
    if size.iter().any(Option::is_some) {
        options.insert("kernel_size".into(), size.into_iter().flatten().collect());
    }
    if let Some(ordering) = options.remove("dim_ordering") {
        options.insert(
            "data_format".into(),
            json!(if ordering == "th" {
                "channels_first"
            } else {
                "channels_last"
            }),
        );
    }
    for training_only in [
        "init",
        "inner_init",
        "forget_bias_init",
        "consume_less",
        "dropout_W",
        "dropout_U",
    ] {
        options.remove(training_only);
    }
    // The other modes of BatchNormalization use the statistics of each batch, and stay to be refused.
    if options.get("mode").is_some_and(|mode| mode == 0) {
        options.remove("mode");
    }
}

/// The class that took the place of a Merge layer with this mode.
fn merge_class(layer: &mut Layer) -> &'static str {
    let mut take = |key| layer.options.remove(key).unwrap_or(Value::Null);
    let [mode, axis, axes, ..] = [
        "mode",
        "concat_axis",
        "dot_axes",
        "mode_type",
        "output_shape",
        "output_shape_type",
        "output_mask_type",
        "arguments",
    ]
    .map(&mut take);
    let (class, option) = match mode.as_str() {
        Some("sum") => ("Add", None),
        Some("mul") => ("Multiply", None),
        Some("ave") => ("Average", None),
        Some("max") => ("Maximum", None),
        Some("concat") => ("Concatenate", Some(("axis".into(), axis))),
        Some("dot") => ("Dot", Some(("axes".into(), axes))),
        Some("cos") => ("Merge", None),
        _ => ("Lambda", None),
    };
    layer.options.extend(option);
    class
}
