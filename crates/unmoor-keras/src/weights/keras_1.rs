//! Keras 1 kept each gate's weights apart, and some kernels in another order.

use itertools::Itertools;
use unmoor_graph::Tensor;

use crate::config::Layer;
use crate::config::json::integer;

/// Lays a layer's weights out as later versions do. What has an odd shape is left to be refused.
pub fn modernise(layer: &mut Layer) {
    let is_channels_first = layer
        .option("data_format")
        .is_some_and(|format| format == "channels_first");
    let length = layer.option("kernel_size").and_then(integer);
    let Ok(weights) = &mut layer.weights else {
        return;
    };
    let gates: &[&str] = if layer.class == "LSTM" {
        &["i", "f", "c", "o"]
    } else {
        &["z", "r", "h"]
    };
    for name in ["kernel", "recurrent_kernel", "bias"] {
        let parts = gates
            .iter()
            .filter_map(|gate| weights.remove(&format!("{gate}/{name}")))
            .collect_vec();
        if let Ok((_, [earlier @ .., _])) = parts
            .iter()
            .map(|part| (part.dtype(), part.shape()))
            .all_equal_value()
        {
            weights.insert(name.into(), Tensor::concat(&parts, earlier.len()));
        }
    }
    let Some(kernel) = weights.get_mut("kernel") else {
        return;
    };
    *kernel = match (&*layer.class, kernel.shape()) {
        ("Conv1D", &[size, 1, inputs, filters]) if length == Some(size as i64) => {
            kernel.reshape(&[size, inputs, filters])
        }
        ("Conv1D", &[filters, inputs, size, 1]) => {
            kernel.reshape(&[filters, inputs, size]).permute(&[2, 1, 0])
        }
        ("Conv2D", [_, _, _, _]) if is_channels_first => kernel.permute(&[2, 3, 1, 0]),
        ("Conv3D", [_, _, _, _, _]) if is_channels_first => kernel.permute(&[2, 3, 4, 1, 0]),
        _ => return,
    };
}
