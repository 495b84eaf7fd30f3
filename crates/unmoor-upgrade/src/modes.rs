//! Keras 2 keeps a `training` argument that a layer was called with, and Keras 3 overrides it.

use itertools::Itertools;
use unmoor_keras::config::{Layer, Node, Provider, Reference};
use unmoor_model::Code;

use crate::emulation::emulate_with;
use crate::upgrader::{Upgrader, inexpressible};

/// Whether the layer itself is known to compute something else in training.
fn depends_on_mode(layer: &Layer) -> bool {
    let entry = layer.entry();
    entry.is_some_and(|entry| (entry.depends_on_mode)(layer))
}

fn may_depend_on_mode(layer: &Layer) -> bool {
    depends_on_mode(layer) || layer.provider == Provider::User
}

fn can_always_train(layer: &Layer) -> bool {
    layer.entry().is_some_and(|entry| entry.can_always_train)
}

fn keep_in_calls(upgrader: &mut Upgrader, layer: &mut Layer, calls: &[Node<Reference>]) {
    let modes = calls.iter().map(Node::training).unique().collect_vec();
    if modes.iter().all(Option::is_none) {
        return;
    }
    let mut affected = layer.descendants();
    affected.retain(|layer| may_depend_on_mode(layer));
    if affected.is_empty() {
        return;
    }
    if !modes.contains(&Some(true)) {
        let cause = "it is called with training=False, which Keras 3's fit overrides";
        let advice = "Freeze its BatchNormalization layers before you train.";
        upgrader.warn_of_training(&layer.place(), cause, advice);
    } else if modes.len() == 1 && affected.into_iter().all(can_always_train) {
        layer.for_each(&mut |inner| {
            if depends_on_mode(inner) {
                emulate_with(inner, "always_trains", true);
            }
        });
    } else {
        let cause = "it is called with training=True, which Keras 3's predict overrides";
        let mut refusal = inexpressible(cause).at(layer.place());
        refusal.code = Code::TrainingMode;
        upgrader.refusals.push(refusal);
    }
}

/// Makes the layers that a model calls with `training=True` train whenever they run.
pub fn keep(upgrader: &mut Upgrader, model: &mut Layer) {
    if let Some(network) = &model.network {
        for (layer, calls) in model.inner.iter_mut().zip(&network.nodes) {
            keep_in_calls(upgrader, layer, calls);
        }
    }
    for inner in &mut model.inner {
        keep(upgrader, inner);
    }
}
