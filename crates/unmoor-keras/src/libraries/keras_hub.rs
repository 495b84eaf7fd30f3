//! The embeddings and the transformer blocks of KerasHub, which was KerasNLP.

use serde_json::json;

use super::{Arrays, Class, Library, options_of, own, part};
use crate::config::Layer;
use crate::config::json::integer;
use crate::layers::library::{DECODER, ENCODER, POSITIONS, SINES, TOKENS_AND_POSITIONS};

const BLOCK: &str = "intermediate_dim num_heads activation layer_norm_epsilon";
const TOKENS: &str = "input_dim output_dim mask_zero tie_weights logit_soft_cap";

pub const KERAS_HUB: Library = Library {
    name: "KerasHub",
    packages: "keras_hub keras_nlp",
    classes: &[
        Class {
            names: "ReversibleEmbedding",
            options: "input_dim output_dim tie_weights",
            more_options: "mask_zero logit_soft_cap reverse_dtype",
            adopt: |layer, arrays| {
                arrays.filled(
                    part("", "ReversibleEmbedding", options_of(layer, TOKENS)),
                    "",
                )
            },
        },
        Class {
            names: "PositionEmbedding",
            options: "sequence_length initializer",
            more_options: "",
            adopt: |layer, arrays| {
                arrays.filled(own(&POSITIONS, options_of(layer, "sequence_length")), "")
            },
        },
        Class {
            names: "SinePositionEncoding",
            options: "max_wavelength",
            more_options: "",
            adopt: |layer, _| Some(own(&SINES, options_of(layer, "max_wavelength"))),
        },
        Class {
            names: "TokenAndPositionEmbedding",
            options: "vocabulary_size sequence_length embedding_dim mask_zero \
                embeddings_initializer",
            more_options: "tie_weights",
            adopt: tokens_and_positions,
        },
        Class {
            names: "TransformerEncoder",
            options: BLOCK,
            more_options: "dropout normalize_first",
            adopt: |layer, arrays| block(layer, arrays, own(&ENCODER, json!({})), &["self"]),
        },
        Class {
            names: "TransformerDecoder",
            options: BLOCK,
            more_options: "dropout normalize_first decoder_sequence_shape encoder_sequence_shape",
            adopt: decoder,
        },
    ],
};

fn tokens_and_positions(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    let mut options = options_of(layer, "mask_zero tie_weights");
    options["input_dim"] = layer.option("vocabulary_size")?.clone();
    options["output_dim"] = layer.option("embedding_dim")?.clone();
    let tokens = part("token_embedding", "ReversibleEmbedding", options);
    let positions = own(&POSITIONS, options_of(layer, "sequence_length"));
    let mut both = own(&TOKENS_AND_POSITIONS, json!({}));
    both.inner = vec![
        arrays.filled(tokens, "token_embedding")?,
        arrays.filled(positions, "position_embedding")?,
    ];
    Some(both)
}

/// Gives a block an attention and a norm for each of `attentions`, and then its feed-forward
/// layers.
fn block(
    layer: &Layer,
    arrays: &mut Arrays,
    mut block: Layer,
    attentions: &[&str],
) -> Option<Layer> {
    let mut add = |name: &str, class: &str, options| {
        block
            .inner
            .push(arrays.filled(part(name, class, options), name)?);
        Some(())
    };
    let heads = integer(layer.option("num_heads")?).filter(|&heads| heads > 0)?;
    let norm = json!({"epsilon": layer.option("layer_norm_epsilon")?});
    for attention in attentions {
        let options = json!({"num_heads": heads, "dropout": layer.option("dropout")});
        add(
            &format!("{attention}_attention_layer"),
            "MultiHeadAttention",
            options,
        )?;
        add(
            &format!("{attention}_attention_layer_norm"),
            "LayerNormalization",
            norm.clone(),
        )?;
    }
    let options = json!({
        "units": layer.option("intermediate_dim")?,
        "activation": layer.option("activation")?,
    });
    add("feedforward_intermediate_dense", "Dense", options)?;
    add("feedforward_output_dense", "Dense", json!({}))?;
    add("feedforward_layer_norm", "LayerNormalization", norm)?;

    // The other sizes follow from the width of the input, which only the weights show.
    let width = block.inner.last()?.weight("gamma")?.len() as i64;
    for inner in &mut block.inner {
        match &*inner.class {
            "MultiHeadAttention" => inner.set("key_dim", width / heads),
            "Dense" if inner.option("units").is_none() => inner.set("units", width),
            _ => {}
        }
    }
    block.set("normalize_first", layer.flag("normalize_first", false));
    Some(block)
}

fn decoder(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    let attentions: &[&str] = match layer.option("encoder_sequence_shape") {
        Some(_) => &["self", "cross"],
        None => &["self"],
    };
    block(layer, arrays, own(&DECODER, json!({})), attentions)
}
