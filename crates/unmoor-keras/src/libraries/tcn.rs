//! keras-tcn's temporal convolutional network.

use serde_json::json;

use super::{Arrays, Class, Library, options_of, own, part};
use crate::config::json::{integer, leaves};
use crate::config::{Layer, Numbering};
use crate::layers::library::{RESIDUAL_BLOCK, TEMPORAL_NETWORK};

pub const TCN: Library = Library {
    name: "keras-tcn",
    packages: "tcn",
    classes: &[Class {
        names: "TCN",
        options: "nb_filters kernel_size nb_stacks dilations padding use_skip_connections \
            return_sequences activation use_batch_norm use_layer_norm",
        more_options: "dropout_rate go_backwards",
        adopt: network,
    }],
};

/// One block, with its layers in the order in which they run. The shortcut is the last.
fn block(
    layer: &Layer,
    arrays: &mut Arrays,
    position: usize,
    [filters, dilation]: [i64; 2],
) -> Option<Layer> {
    let name = format!("residual_block_{position}");
    // Keras 2 finds a block in a list, and Keras 3 under its name.
    let listed = format!("residual_blocks/{}", name.trim_end_matches("_0"));
    let mut block = own(&RESIDUAL_BLOCK, options_of(layer, "activation"));
    let mut numbering = Numbering::default();
    for step in 0..2 {
        let options = json!({
            "filters": filters,
            "kernel_size": layer.option("kernel_size")?,
            "dilation_rate": dilation,
            "padding": layer.option("padding")?,
        });
        let mut conv = part(&format!("conv1D_{step}"), "Conv1D", options);
        let places = [
            format!("{listed}/layers/{}/", numbering.take("Conv1D")),
            format!("{name}/{}/", conv.name),
        ];
        arrays.fill(&mut conv, &places)?;
        block.inner.push(conv);

        let (class, list) = if layer.flag("use_batch_norm", false) {
            ("BatchNormalization", "batch_norm_layers")
        } else if layer.flag("use_layer_norm", false) {
            ("LayerNormalization", "layer_norm_layers")
        } else {
            ("Identity", "")
        };
        let mut norm = part(&format!("norm_{step}"), class, json!({}));
        let item = numbering.take(class);
        let places = [
            format!("{listed}/layers/{item}/"),
            format!("{name}/{list}/{item}/"),
        ];
        arrays.fill(&mut norm, &places)?;
        block.inner.push(norm);
    }
    let channels = *block.inner[0].weight("kernel")?.shape().get(1)?;
    let mut shortcut = part("matching_identity", "Identity", json!({}));
    if channels as i64 != filters {
        shortcut = part(
            "matching_conv1D",
            "Conv1D",
            json!({"filters": filters, "kernel_size": 1}),
        );
        let places = [
            format!("{listed}/shape_match_conv/"),
            format!("{name}/matching_conv1D/"),
        ];
        arrays.fill(&mut shortcut, &places)?;
    }
    block.inner.push(shortcut);
    block.name = name;
    Some(block)
}

fn network(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    // Releases before these options had another formula.
    layer
        .saved
        .get("use_weight_norm")
        .or(layer.saved.get("go_backwards"))?;
    let ints = |key| {
        leaves(layer.option(key)?)
            .into_iter()
            .map(integer)
            .collect::<Option<Vec<_>>>()
    };
    let filters = ints("nb_filters")?;
    let dilations = ints("dilations").filter(|dilations| !dilations.is_empty())?;
    let options = options_of(
        layer,
        "padding use_skip_connections return_sequences go_backwards",
    );
    let mut network = own(&TEMPORAL_NETWORK, options);
    for _ in 0..integer(layer.option("nb_stacks")?)? {
        for (&filters, &dilation) in filters.iter().cycle().zip(&dilations) {
            let position = network.inner.len();
            network
                .inner
                .push(block(layer, arrays, position, [filters, dilation])?);
        }
        network.inner.first()?;
    }
    Some(network)
}
