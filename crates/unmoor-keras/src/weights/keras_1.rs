//! Keras 1 kept each gate's weights apart, and some kernels in another order.

use itertools::Itertools;
use unmoor_graph::Tensor;

use crate::config::json::integer;
use crate::config::{Layer, Weights};
use crate::layers::GRU;

/// Joins the weights of these gates, in this order.
fn join_gates(weights: &mut Weights, gates: &[&str]) {
    for name in ["kernel", "recurrent_kernel", "bias"] {
        let part = |gate| weights.remove(&format!("{gate}/{name}"));
        let parts = gates.iter().filter_map(part).collect_vec();
        let mut kinds = parts.iter().map(|part| (part.dtype(), part.shape()));
        if let Ok((_, [earlier @ .., _])) = kinds.all_equal_value() {
            weights.insert(name.into(), Tensor::concat(&parts, earlier.len()));
        }
    }
}

/// The kernel of a convolution in the later order, if it is not in that already.
fn reordered_kernel(layer: &Layer) -> Option<Tensor> {
    let kernel = layer.weight("kernel")?;
    let window = layer.option("kernel_size")?;
    Some(match (layer.spatial_axes()?, kernel.shape()) {
        (1, &[size, 1, inputs, filters]) if integer(window) == Some(size as i64) => {
            kernel.reshape(&[size, inputs, filters])
        }
        (1, &[filters, inputs, size, 1]) => {
            kernel.reshape(&[filters, inputs, size]).permute(&[2, 1, 0])
        }
        (2, [_, _, _, _]) if layer.is_channels_first() => kernel.permute(&[2, 3, 1, 0]),
        (3, [_, _, _, _, _]) if layer.is_channels_first() => kernel.permute(&[2, 3, 4, 1, 0]),
        _ => return None,
    })
}

/// Lays a layer's weights out as later versions do. What has an odd shape is left to be refused.
pub fn modernise(layer: &mut Layer) {
    let gates: &[&str] = if layer.is(&GRU) {
        &["z", "r", "h"]
    } else {
        &["i", "f", "c", "o"]
    };
    // A PReLU did not save the axes that share its slopes.
    if let Some(slopes) = layer.weight("alpha") {
        let shared = slopes.shape().iter().positions(|&size| size == 1);
        layer.set("shared_axes", shared.map(|axis| axis + 1).collect_vec());
    }
    let kernel = reordered_kernel(layer);
    // The kernels of such a ConvLSTM are left apart, and so are refused.
    let is_channels_first = layer.is_channels_first();
    if let Ok(weights) = &mut layer.weights {
        weights.extend(kernel.map(|kernel| ("kernel".into(), kernel)));
        if !is_channels_first {
            join_gates(weights, gates);
        }
    }
}
