//! The weights of built-in layers, as Keras 3 keeps them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Finding};

use super::{Upgrader, inexpressible};
use crate::{Result, is_among};
use unmoor_keras::config::Layer;
use unmoor_keras::config::json::{integer, leaves};
use unmoor_keras::weights::misfit;

type Weights = BTreeMap<String, Tensor>;

/// The option in which `wiring` leaves a locally connected layer the rows and columns of its output.
pub const POSITIONS: &str = "positions";

fn odd(name: &str) -> Finding {
    misfit(format!("its {name} has the wrong shape"))
}

fn from_cudnn(layer: &mut Layer, weights: &mut Weights) -> Result<()> {
    let gates = if layer.class == "CuDNNLSTM" { 4 } else { 3 };
    for (name, weight) in weights {
        *weight = match (&**name, weight.shape()) {
            ("bias", &[size]) if size % 2 == 0 && gates == 3 => weight.reshape(&[2, size / 2]),
            ("bias", &[size]) if size % 2 == 0 => {
                let both = weight.floats();
                let sums = both[..size / 2]
                    .iter()
                    .zip(&both[size / 2..])
                    .map(|(a, b)| a + b);
                Tensor::from_floats(weight.dtype(), &sums.collect_vec())
            }
            (_, &[rows, width]) if width % gates == 0 => {
                let units = width / gates;
                let gate = |at| {
                    weight
                        .slice(1, at * units, units, 1)
                        .reshape(&[units, rows])
                        .permute(&[1, 0])
                };
                Tensor::concat(&(0..gates).map(gate).collect_vec(), 1)
            }
            _ => return Err(odd(name)),
        };
    }
    layer.class = layer.class.replace("CuDNN", "");
    layer
        .options
        .insert("recurrent_activation".into(), "sigmoid".into());
    layer
        .options
        .extend((gates == 3).then(|| ("reset_after".into(), true.into())));
    Ok(())
}

/// Makes an EinsumDense of a locally connected layer. `wiring` has cut its input into patches.
fn from_locally_connected(layer: &mut Layer, weights: &mut Weights) -> Result<()> {
    let sizes = |key| {
        layer
            .option(key)
            .into_iter()
            .flat_map(leaves)
            .filter_map(|size| integer(size)?.try_into().ok())
    };
    let (positions, window): (Vec<usize>, usize) = (
        sizes(POSITIONS).collect(),
        sizes("kernel_size").product::<usize>(),
    );
    let is_first = layer
        .option("data_format")
        .is_some_and(|format| format == "channels_first");
    if positions.is_empty() || layer.option("implementation").is_some_and(|kind| kind != 1) {
        return Err(inexpressible(
            "Keras 3 has no such layer, and unmoor builds one only for implementation=1 outside wrappers",
        ));
    }
    let kernel = weights.get_mut("kernel").ok_or_else(|| odd("kernel"))?;
    let &[count, features, filters] = kernel.shape() else {
        return Err(odd("kernel"));
    };
    if count != positions.iter().product::<usize>() || window == 0 || features % window != 0 {
        return Err(odd("kernel"));
    } else if is_first {
        *kernel = kernel
            .reshape(&[count, features / window, window, filters])
            .permute(&[0, 2, 1, 3]);
    }
    *kernel = kernel.reshape(&[&positions[..], &[features, filters]].concat());
    let (axes, shape) = (
        &"rc"[..positions.len().min(2)],
        [&positions[..], &[filters]].concat(),
    );
    if let Some(bias) = weights.get_mut("bias") {
        if bias.len() != count * filters {
            return Err(odd("bias"));
        }
        // For channels first, Keras 2 gives the bias the other shape without moving its elements.
        *bias = if is_first {
            bias.reshape(&[filters, count]).permute(&[1, 0])
        } else {
            bias.clone()
        }
        .reshape(&shape);
    }
    let replaced = "filters kernel_size strides padding data_format use_bias";
    layer
        .options
        .retain(|key, _| key != POSITIONS && !is_among(key, replaced));
    layer.options.extend([
        (
            "equation".into(),
            format!("b{axes}f,{axes}fo->b{axes}o").into(),
        ),
        ("output_shape".into(), shape.into()),
        (
            "bias_axes".into(),
            weights
                .contains_key("bias")
                .then(|| format!("{axes}o"))
                .into(),
        ),
    ]);
    layer.class = "EinsumDense".into();
    Ok(())
}

/// Puts a vocabulary into the config, where no file's encoding or line ends can change it.
fn list_vocabulary(layer: &mut Layer, weights: &mut Weights) -> Result<()> {
    let missing = |what: &str| {
        let advice = "Save the model as .keras or as a SavedModel, with the vocabulary given as a list or adapted.";
        Finding::new(
            Code::MissingWeights,
            format!("the file does not hold its {what}"),
            advice,
        )
    };
    let stored = weights.remove("vocabulary");
    if layer
        .option("output_mode")
        .is_some_and(|mode| mode == "tf_idf" || mode == "tf-idf")
    {
        let idf = weights
            .get("idf_weights")
            .ok_or_else(|| missing("idf_weights"))?;
        if layer.option("idf_weights").is_none() {
            // The constructor demands one for each token. The stored ones then take their place.
            let count = layer
                .option("vocabulary")
                .and_then(Value::as_array)
                .map(Vec::len)
                .or(stored.as_ref().map(Tensor::len));
            layer.options.insert(
                "idf_weights".into(),
                idf.floats().into_iter().take(count.unwrap_or(0)).collect(),
            );
        }
    }
    if layer.option("vocabulary").is_some_and(Value::is_array) {
        return Ok(());
    }
    let token = |bytes: &[u8]| {
        let text = std::str::from_utf8(bytes).ok()?;
        if layer.class == "IntegerLookup" {
            text.parse::<i64>().ok().map(Value::from)
        } else {
            Some(json!(text))
        }
    };
    let tokens: Option<Value> = stored
        .ok_or_else(|| missing("vocabulary"))?
        .strings()
        .iter()
        .map(|bytes| token(bytes))
        .collect();
    let tokens = tokens.ok_or_else(|| inexpressible("its vocabulary is not text in UTF-8"))?;
    layer.options.insert("vocabulary".into(), tokens);
    Ok(())
}

impl Upgrader<'_> {
    pub(super) fn lay_out_weights(&mut self, layer: &mut Layer) -> Result<()> {
        let is_weightless = unmoor_keras::weights::slots(layer, self.version).is_empty();
        let mut weights = layer.weights.clone().or_else(|fault| {
            if is_weightless {
                Ok(Weights::new())
            } else {
                Err(fault)
            }
        })?;
        let moves = is_among(layer.family().0, "CuDNNLSTM CuDNNGRU LocallyConnected");
        self.has_moved_weights |=
            moves || self.version.is_keras_1() && layer.class != "Dense" && !is_weightless;
        match layer.family().0 {
            "CuDNNLSTM" | "CuDNNGRU" => from_cudnn(layer, &mut weights)?,
            "LocallyConnected" => from_locally_connected(layer, &mut weights)?,
            "StringLookup" | "IntegerLookup" | "TextVectorization" => {
                list_vocabulary(layer, &mut weights)?
            }
            "Normalization" => {
                _ = weights
                    .entry("count".into())
                    .or_insert_with(|| Tensor::zeros(DType::I32, &[]))
            }
            _ => {}
        }
        layer.weights = Ok(weights);
        Ok(())
    }
}
