//! Layers that must behave as they did in Keras 2. The Python package has a subclass of each that does.

use itertools::Itertools;
use serde_json::{Map, Value, json};
use unmoor_model::{Code, Finding, list_names};

use super::{Purpose, Upgrader, inexpressible, place};
use crate::is_among;
use unmoor_keras::config::{Argument, Layer, Provider, json};
use unmoor_keras::weights::for_each_layer;

/// The option that such a layer has. It holds the subclass's own options.
pub const EMULATION: &str = "keras_2";

/// Makes a layer the subclass, and gives that one's own options.
pub fn emulate(layer: &mut Layer) -> &mut Map<String, Value> {
    let options = layer.options.entry(EMULATION).or_insert(Value::Null);
    if !options.is_object() {
        *options = json!({});
    }
    options.as_object_mut().expect("it is an object by now")
}

/// Whether the layer itself computes something else in training.
fn depends_on_mode(layer: &Layer) -> bool {
    let is_on = |key| {
        layer
            .option(key)
            .and_then(json::number)
            .is_some_and(|strength| strength > 0.0)
    };
    layer.provider == Provider::Layers
        && ([
            "rate",
            "stddev",
            "dropout",
            "recurrent_dropout",
            "drop_path_rate",
        ]
        .into_iter()
        .any(is_on)
            || layer.class.starts_with("Random")
            || layer.class == "BatchNormalization" && layer.flag("trainable", true))
}

const CAN_ALWAYS_TRAIN: &str = "AlphaDropout BatchNormalization Dropout GaussianDropout GaussianNoise \
    SpatialDropout1D SpatialDropout2D SpatialDropout3D GRU LSTM SimpleRNN MultiHeadAttention";

impl Upgrader<'_> {
    /// Keras 2 keeps a `training` argument that a layer was called with, and Keras 3 overrides it.
    pub(super) fn keep_modes(&mut self, model: &mut Layer) {
        for (layer, calls) in model
            .inner
            .iter_mut()
            .zip(model.network.iter().flat_map(|network| &network.nodes))
        {
            let modes = calls.iter().map(|call| match call.named.get("training") {
                Some(Argument::Plain(Value::Bool(mode))) => Some(*mode),
                _ => None,
            });
            let (modes, place) = (modes.unique().collect_vec(), place(layer));
            let is_affected =
                |layer: &&Layer| depends_on_mode(layer) || layer.provider == Provider::User;
            if modes.iter().all(Option::is_none) || !layer.descendants().iter().any(is_affected) {
                continue;
            } else if !modes.contains(&Some(true)) {
                let cause = "it is called with training=False, which Keras 3's fit overrides";
                self.warn_of_training(
                    &place,
                    cause,
                    "Freeze its BatchNormalization layers before you train.",
                );
                continue;
            }
            let mut is_possible = modes.len() == 1;
            for_each_layer(layer, &mut |inner| {
                is_possible &= !is_affected(&&*inner) || is_among(&inner.class, CAN_ALWAYS_TRAIN);
                if depends_on_mode(inner) {
                    emulate(inner).insert("always_trains".into(), true.into());
                }
            });
            if !is_possible {
                let cause = "it is called with training=True, which Keras 3's predict overrides";
                self.refusals.push(
                    Finding {
                        code: Code::TrainingMode,
                        ..inexpressible(cause)
                    }
                    .at(place),
                );
            }
        }
        model
            .inner
            .iter_mut()
            .for_each(|inner| self.keep_modes(inner));
    }

    pub(super) fn warn_of_emulation(&mut self, model: &Layer) {
        let emulated = model
            .descendants()
            .into_iter()
            .filter(|layer| layer.option(EMULATION).is_some())
            .collect_vec();
        if !emulated.is_empty() && matches!(self.purpose, Purpose::File) {
            let cause = "Keras 3 would compute something else here, so the file names unmoor's subclass of this layer";
            let finding = Finding::new(
                Code::NeedsUnmoor,
                cause,
                "Load the file with unmoor.load_model.",
            );
            self.warnings
                .push(finding.at(list_names(emulated.into_iter().map(place))));
        }
    }
}
