//! Which weights a layer has, in the order in which Keras keeps them.

use crate::config::{Layer, Provider};
use crate::version::Version;

/// One weight of a layer.
pub struct Slot {
    /// `kernel`, or `query/kernel` for one of a part that has no config of its own.
    pub name: String,
    pub is_trainable: bool,
}

/// The layer's own weights, without those of the layers inside it.
pub fn slots(layer: &Layer, version: Version) -> Vec<Slot> {
    let when = |key: &str, default, name: &'static str| layer.flag(key, default).then_some(name);
    let bias = when("use_bias", true, "bias");
    let (gamma, beta) = (when("scale", true, "gamma"), when("center", true, "beta"));
    let names = |names: &[Option<&str>]| {
        names
            .iter()
            .flatten()
            .map(|&name| name.to_owned())
            .collect::<Vec<_>>()
    };
    let parts = |parts: &[Option<&str>], each: &[Option<&str>]| {
        let of = |part: String| {
            names(each)
                .into_iter()
                .map(move |name| format!("{part}/{name}"))
        };
        names(parts).into_iter().flat_map(of).collect()
    };
    let recurrent = [Some("kernel"), Some("recurrent_kernel"), bias];
    let gate = when("use_gate", false, "gate");
    let family = if layer.provider == Provider::Layers {
        layer.family().0
    } else {
        ""
    };
    let trainable = match family {
        "Dense" | "Conv" | "ConvTranspose" | "DepthwiseConv" | "LocallyConnected" => {
            names(&[Some("kernel"), bias])
        }
        "EinsumDense" => names(&[Some("kernel"), layer.option("bias_axes").map(|_| "bias")]),
        "SeparableConv" => names(&[Some("depthwise_kernel"), Some("pointwise_kernel"), bias]),
        "Embedding" => names(&[Some("embeddings")]),
        "ReversibleEmbedding" => names(&[
            Some("embeddings"),
            (!layer.flag("tie_weights", true)).then_some("reverse_embeddings"),
        ]),
        "LayerNormalization" if layer.flag("rms_scaling", false) => names(&[Some("gamma")]),
        "BatchNormalization" | "LayerNormalization" | "GroupNormalization" => names(&[gamma, beta]),
        "RMSNormalization" => names(&[Some("scale")]),
        "LayerScale" => names(&[Some("gamma")]),
        "STFTSpectrogram" => {
            let unless = |mode: &str, name| {
                layer
                    .option("mode")
                    .is_none_or(|own| own != mode)
                    .then_some(name)
            };
            names(&[unless("imag", "real_kernel"), unless("real", "imag_kernel")])
        }
        "PReLU" => names(&[Some("alpha")]),
        "LSTM" if version.is_keras_1() => parts(&["i", "c", "f", "o"].map(Some), &recurrent),
        "GRU" if version.is_keras_1() => parts(&["z", "r", "h"].map(Some), &recurrent),
        "LSTM" | "GRU" | "SimpleRNN" | "ConvLSTM" | "CuDNNLSTM" | "CuDNNGRU" => names(&recurrent),
        "LSTMCell" | "GRUCell" | "SimpleRNNCell" => names(&recurrent),
        "Attention" | "AdditiveAttention" => {
            let is_concat = layer
                .option("score_mode")
                .is_some_and(|mode| mode == "concat");
            names(&[
                when("use_scale", false, "scale"),
                is_concat.then_some("concat_score_weight"),
            ])
        }
        "MultiHeadAttention" | "GroupedQueryAttention" => parts(
            &[
                Some("query"),
                Some("key"),
                gate,
                Some("value"),
                Some("output"),
            ],
            &[Some("kernel"), bias],
        ),
        _ => Vec::new(),
    };
    let fixed = match family {
        "BatchNormalization" => {
            let renorm = ["moving_stddev", "renorm_mean", "renorm_stddev"]
                .map(|name| when("renorm", false, name));
            names(&[&[Some("moving_mean"), Some("moving_variance")], &renorm[..]].concat())
        }
        "Normalization" if layer.option("mean").is_none() => {
            names(&["mean", "variance", "count"].map(Some))
        }
        "SpectralNormalization" => names(&[Some("vector_u")]),
        _ => Vec::new(),
    };
    let slot = |is_trainable| move |name| Slot { name, is_trainable };
    trainable
        .into_iter()
        .map(slot(true))
        .chain(fixed.into_iter().map(slot(false)))
        .collect()
}
