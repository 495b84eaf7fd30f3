//! What layers did otherwise with masks and states up to TensorFlow 2.4. Those releases share their
//! numbers, so the difference is written into each layer's options.

use itertools::Itertools;

use crate::config::{Layer, function_name};
use crate::layers::{BIDIRECTIONAL, DROPS_MASK, GRU, Holds, LSTM, RELU, REPEATS_STATE};
use crate::version::Version;

/// Whether a file states standalone Keras, or the tf.keras that was a copy of it, before this
/// release.
fn is_before(stated: Option<&str>, release: [u32; 3]) -> bool {
    let numbers = stated
        .unwrap_or_default()
        .split(|c: char| !c.is_ascii_digit());
    let numbers = numbers
        .map_while(|number| number.parse().ok())
        .take(3)
        .collect_vec();
    stated != Some(Version::SHARED_NAME) && numbers.len() == 3 && numbers[..] < release[..]
}

/// Whether TensorFlow 2 runs it by a function of its own, which cuDNN can stand for.
pub fn is_fused(layer: &Layer) -> bool {
    let activation = |key| layer.option(key).and_then(function_name);
    (layer.is(&LSTM) || layer.is(&GRU) && layer.flag("reset_after", false))
        && activation("activation") == Some("tanh")
        && activation("recurrent_activation") == Some("sigmoid")
        && !layer.flag("recurrent_dropout", false)
        && !layer.flag("unroll", false)
        && layer.flag("use_bias", true)
}

/// Stacked cells once listed their states from the last cell to the first. No formula reads that
/// option, so a layer whose states show is refused.
fn mark_reversed_states(model: &mut Layer) {
    let Some(network) = &model.network else {
        return;
    };
    for (layer, calls) in model.inner.iter_mut().zip(&network.nodes) {
        let is_stack = |inner: &Layer| inner.holds() == Holds::Cells && inner.inner.len() > 1;
        let is_given_states = calls.iter().any(|call| call.tensors().len() > 1);
        let shows_states = is_given_states || layer.has_flag_within("return_state");
        if layer.is_recurrent() && shows_states && layer.descendants().into_iter().any(is_stack) {
            layer.set("reverse_state_order", true);
        }
    }
}

/// `tensorflow` is the major release of the TensorFlow under the model's Keras, if that shows.
pub fn mark(model: &mut Layer, version: Version, stated: Option<&str>, tensorflow: Option<u32>) {
    // The ReLU of tf.keras misspelt the attribute by which it keeps its mask.
    if stated.is_some_and(|stated| stated.ends_with("-tf")) || version == Version(2, 4) {
        model.for_each(&mut |layer| {
            if layer.is(&RELU) {
                layer.set(DROPS_MASK, true);
            }
        });
    }
    if version >= Version::TENSORFLOW_2_2 {
        return;
    }
    let is_of_tensorflow_2 = version == Version::TENSORFLOW_1_15 && tensorflow == Some(2);
    model.for_each(&mut |layer| {
        if is_before(stated, [2, 2, 3]) {
            mark_reversed_states(layer);
        }
        if layer.is(&BIDIRECTIONAL) {
            // Only tf.keras zeroes masked steps here, and only its layers have this option.
            for half in &mut layer.inner {
                if !half.options.contains_key("time_major") {
                    half.set("zero_output_for_mask", false);
                }
            }
        } else if is_of_tensorflow_2 && is_fused(layer) {
            layer.set("zero_output_for_mask", false);
        } else if layer.is_recurrent() && is_before(stated, [2, 2, 5]) {
            layer.set(REPEATS_STATE, !layer.flag("unroll", false));
        }
    });
}
