//! The weights of built-in layers, as Keras 3 keeps them.

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::{DType, Tensor};
use unmoor_keras::config::json::{integer, leaves};
use unmoor_keras::config::{Layer, Weights, misfit};
use unmoor_keras::layers::{EINSUM_DENSE, GRU, INTEGER_LOOKUP, LSTM, missing_from_file};
use unmoor_model::Finding;

use crate::Result;
use crate::upgrader::inexpressible;
use crate::wiring::POSITIONS;

fn odd(name: &str) -> Finding {
    misfit(format!("the stored {name} has the wrong shape"))
}

pub fn add_count(weights: &mut Weights) {
    let zero = || Tensor::zeros(DType::I32, &[]);
    weights.entry("count".into()).or_insert_with(zero);
}

/// Lays out each gate of cuDNN's kernels as the other layers do. `change_bias` is given the biases
/// for the input and for the state, as two rows.
fn from_cudnn(
    weights: &mut Weights,
    gates: usize,
    change_bias: fn(Tensor) -> Tensor,
) -> Result<()> {
    for (name, weight) in weights {
        *weight = match *weight.shape() {
            [size] if name == "bias" && size % 2 == 0 => {
                change_bias(weight.reshape(&[2, size / 2]))
            }
            [rows, width] if width % gates == 0 => {
                let units = width / gates;
                let gate = |at| weight.slice(1, at * units, units, 1);
                let turned = |at| gate(at).reshape(&[units, rows]).permute(&[1, 0]);
                Tensor::concat(&(0..gates).map(turned).collect_vec(), 1)
            }
            _ => return Err(odd(name)),
        };
    }
    Ok(())
}

fn sum_of_rows(rows: Tensor) -> Tensor {
    let both = rows.floats();
    let (first, second) = both.split_at(both.len() / 2);
    let sums = first.iter().zip(second).map(|(a, b)| a + b);
    Tensor::from_floats(rows.dtype(), &sums.collect_vec())
}

pub fn lstm_from_cudnn(layer: &mut Layer, weights: &mut Weights) -> Result<()> {
    layer.become_a(&LSTM);
    layer.set("recurrent_activation", "sigmoid");
    from_cudnn(weights, 4, sum_of_rows)
}

pub fn gru_from_cudnn(layer: &mut Layer, weights: &mut Weights) -> Result<()> {
    layer.become_a(&GRU);
    layer.set("recurrent_activation", "sigmoid");
    layer.set("reset_after", true);
    from_cudnn(weights, 3, |rows| rows)
}

fn sizes(layer: &Layer, key: &str) -> Vec<usize> {
    let sizes = layer.option(key).into_iter().flat_map(leaves);
    let size = |size| integer(size)?.try_into().ok();
    sizes.filter_map(size).collect()
}

/// Makes an EinsumDense of a locally connected layer. `wiring` has cut its input into patches.
pub fn from_locally_connected(layer: &mut Layer, weights: &mut Weights) -> Result<()> {
    let positions = sizes(layer, POSITIONS);
    let window: usize = sizes(layer, "kernel_size").into_iter().product();
    if positions.is_empty() || layer.option("implementation").is_some_and(|kind| kind != 1) {
        let cause = "Keras 3 has no such layer, and unmoor builds one only for implementation=1 \
            outside wrappers";
        return Err(inexpressible(cause));
    }
    let kernel = weights.get_mut("kernel").ok_or_else(|| odd("kernel"))?;
    let &[count, features, filters] = kernel.shape() else {
        return Err(odd("kernel"));
    };
    if count != positions.iter().product::<usize>() || window == 0 || features % window != 0 {
        return Err(odd("kernel"));
    }
    if layer.is_channels_first() {
        let by_channel = kernel.reshape(&[count, features / window, window, filters]);
        *kernel = by_channel.permute(&[0, 2, 1, 3]);
    }
    *kernel = kernel.reshape(&[&positions[..], &[features, filters]].concat());
    let shape = [&positions[..], &[filters]].concat();
    if let Some(bias) = weights.get_mut("bias") {
        if bias.len() != count * filters {
            return Err(odd("bias"));
        }
        // For channels first, Keras 2 gives the bias the other shape without moving its elements.
        if layer.is_channels_first() {
            *bias = bias.reshape(&[filters, count]).permute(&[1, 0]);
        }
        *bias = bias.reshape(&shape);
    }
    for key in [
        POSITIONS,
        "filters",
        "kernel_size",
        "strides",
        "padding",
        "data_format",
        "use_bias",
    ] {
        layer.options.remove(key);
    }
    let axes = if positions.len() == 1 { "r" } else { "rc" };
    let bias_axes = weights.contains_key("bias").then(|| format!("{axes}o"));
    layer.set("equation", format!("b{axes}f,{axes}fo->b{axes}o"));
    layer.set("output_shape", shape);
    layer.set("bias_axes", bias_axes);
    layer.become_a(&EINSUM_DENSE);
    Ok(())
}

/// The lines of a vocabulary file as the layer's tokens.
fn tokens(layer: &Layer, lines: &Tensor) -> Option<Value> {
    let token = |line: &[u8]| -> Option<Value> {
        let text = std::str::from_utf8(line).ok()?;
        if layer.is(&INTEGER_LOOKUP) {
            return Some(text.parse::<i64>().ok()?.into());
        }
        Some(text.into())
    };
    lines.strings().iter().map(|line| token(line)).collect()
}

/// Puts a vocabulary into the config, where no file's encoding or line ends can change it.
pub fn list_vocabulary(layer: &mut Layer, weights: &mut Weights) -> Result<()> {
    let file = weights.remove("vocabulary");
    let listed = layer.option("vocabulary").and_then(Value::as_array);
    let listed_count = listed.map(Vec::len);
    if matches!(layer.text("output_mode"), Some("tf_idf" | "tf-idf")) {
        let Some(idf) = weights.get("idf_weights") else {
            return Err(missing_from_file("idf_weights"));
        };
        // The constructor demands one for each token. The stored ones then take their place.
        if layer.option("idf_weights").is_none() {
            let mut idf = idf.floats();
            idf.truncate(listed_count.or(file.as_ref().map(Tensor::len)).unwrap_or(0));
            layer.set("idf_weights", idf);
        }
    }
    if listed_count.is_none() {
        let file = file.ok_or_else(|| missing_from_file("vocabulary"))?;
        let Some(tokens) = tokens(layer, &file) else {
            return Err(inexpressible(
                "this layer's vocabulary is not text in UTF-8",
            ));
        };
        layer.set("vocabulary", tokens);
    }
    Ok(())
}
