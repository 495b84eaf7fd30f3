//! The options of the common ops as text, for people. A file holds only their slots.

use unmoor_formats::lite::{Operator, Table};

/// For some ops, the options in the order of their slots, under the names that LiteRT gives them.
const OPTIONS: &[(&str, &str)] = &[
    (
        "CONV_2D",
        "padding stride_w stride_h fused_activation_function dilation_w_factor dilation_h_factor",
    ),
    (
        "DEPTHWISE_CONV_2D",
        "padding stride_w stride_h depth_multiplier fused_activation_function dilation_w_factor \
         dilation_h_factor",
    ),
    (
        "TRANSPOSE_CONV",
        "padding stride_w stride_h fused_activation_function",
    ),
    (
        "CONV_3D CONV_3D_TRANSPOSE",
        "padding stride_d stride_w stride_h fused_activation_function dilation_d_factor \
         dilation_w_factor dilation_h_factor",
    ),
    (
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
        "padding stride_w stride_h filter_width filter_height fused_activation_function",
    ),
    (
        "FULLY_CONNECTED",
        "fused_activation_function _ keep_num_dims",
    ),
    (
        "ADD SUB MUL DIV L2_NORMALIZATION RNN",
        "fused_activation_function",
    ),
    ("CONCATENATION", "axis fused_activation_function"),
    ("SOFTMAX", "beta"),
    ("LEAKY_RELU", "alpha"),
    ("GELU", "approximate"),
    ("GATHER", "axis batch_dims"),
    ("BATCH_MATMUL", "adj_x adj_y"),
    ("PACK", "values_count axis"),
    ("UNPACK", "num axis"),
    ("SPLIT SPLIT_V", "num_splits"),
    ("ONE_HOT", "axis"),
    ("SPACE_TO_DEPTH DEPTH_TO_SPACE", "block_size"),
    ("CUMSUM", "exclusive reverse"),
    (
        "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
        "keep_dims",
    ),
    (
        "STRIDED_SLICE",
        "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
    ),
    ("RESIZE_BILINEAR", "_ _ align_corners half_pixel_centers"),
    (
        "RESIZE_NEAREST_NEIGHBOR",
        "align_corners half_pixel_centers",
    ),
    ("LSTM", "fused_activation_function cell_clip proj_clip"),
    (
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        "fused_activation_function cell_clip proj_clip time_major",
    ),
];

const PADDINGS: &[&str] = &["SAME", "VALID"];
const ACTIVATIONS: &[&str] = &["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"];

fn value(options: &Table, slot: usize, name: &str) -> Option<String> {
    let case = |names: &[&str]| {
        let number = options.number(slot, 0_u8).ok()?;
        Some((*names.get(usize::from(number))?).to_owned())
    };
    match name {
        "_" => None,
        "padding" => case(PADDINGS),
        "fused_activation_function" => case(ACTIVATIONS),
        "alpha" | "beta" | "cell_clip" | "proj_clip" => {
            Some(options.number(slot, 0_f32).ok()?.to_string())
        }
        "adj_x" | "adj_y" | "align_corners" | "approximate" | "exclusive"
        | "half_pixel_centers" | "keep_dims" | "keep_num_dims" | "reverse" | "time_major" => {
            case(&["false", "true"])
        }
        _ => {
            let default = i32::from(name.starts_with("dilation"));
            Some(options.number(slot, default).ok()?.to_string())
        }
    }
}

pub fn spelt(op: &str, operator: &Operator) -> Vec<(String, String)> {
    let has_op = |(ops, _): &&(&str, &str)| ops.split_whitespace().any(|own| own == op);
    let names = OPTIONS.iter().find(has_op).map_or("", |(_, names)| names);
    let spell = |(slot, name): (usize, &str)| {
        Some((name.to_owned(), value(&operator.options, slot, name)?))
    };
    let slots = names.split_whitespace().enumerate();
    slots.filter_map(spell).collect()
}
