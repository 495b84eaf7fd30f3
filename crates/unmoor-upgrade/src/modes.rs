//! Keras 2 keeps a `training` argument that a layer was called with, and so does Keras 3.16. The
//! Keras 3 for which configs are written overrides it.

use itertools::Itertools;
use unmoor_keras::config::{Layer, Node, Provider, Reference};
use unmoor_keras::version::Version;
use unmoor_model::Code;

use crate::emulation::emulate_with;
use crate::upgrader::{Upgrader, inexpressible};

/// Whether the layer itself is known to compute something else in training.
fn depends_on_mode(layer: &Layer, version: Version) -> bool {
    let entry = layer.entry();
    entry.is_some_and(|entry| (entry.depends_on_mode)(layer, version))
}

fn may_depend_on_mode(layer: &Layer, version: Version) -> bool {
    depends_on_mode(layer, version) || layer.provider == Provider::User
}

fn can_always_train(layer: &Layer) -> bool {
    layer.entry().is_some_and(|entry| entry.can_always_train)
}

fn refuse(upgrader: &mut Upgrader, layer: &Layer, cause: &str) {
    let mut refusal = inexpressible(cause).at(layer.place());
    refusal.code = Code::TrainingMode;
    upgrader.refusals.push(refusal);
}

fn keep_in_calls(upgrader: &mut Upgrader, layer: &mut Layer, calls: &[Node<Reference>]) {
    let modes = calls.iter().map(Node::training).unique().collect_vec();
    let version = upgrader.version;
    if modes.iter().all(Option::is_none) {
        return;
    }
    let mut affected = layer.descendants();
    affected.retain(|layer| may_depend_on_mode(layer, version));
    if affected.is_empty() {
        return;
    }
    if !modes.contains(&Some(true)) {
        let cause = "this layer is called with training=False, which Keras 3's fit overrides";
        let advice =
            "Before you train, set trainable=False on the BatchNormalization layers in it.";
        upgrader.warn_of_training(&layer.place(), cause, advice);
    } else if modes.len() == 1 && affected.into_iter().all(can_always_train) {
        layer.for_each(&mut |inner| {
            if depends_on_mode(inner, version) {
                emulate_with(inner, "always_trains", true);
                if !inner.is_trainable() {
                    emulate_with(inner, "trains_when_frozen", true);
                }
            }
        });
    } else {
        let cause = "this layer is called with training=True, which Keras 3's predict overrides";
        refuse(upgrader, layer, cause);
    }
}

fn keep_in_model(upgrader: &mut Upgrader, model: &mut Layer) {
    if let Some(network) = &model.network {
        for (layer, calls) in model.inner.iter_mut().zip(&network.nodes) {
            keep_in_calls(upgrader, layer, calls);
        }
    }
    for inner in &mut model.inner {
        keep_in_model(upgrader, inner);
    }
}

/// Refuses the layers that state no mode of their own, and so may take another layer's.
fn refuse_unstated(upgrader: &mut Upgrader, model: &Layer) {
    let Some(network) = &model.network else {
        return;
    };
    let version = upgrader.version;
    for (layer, calls) in model.inner.iter().zip(&network.nodes) {
        if calls.iter().all(|call| call.training().is_some()) {
            continue;
        }
        let mut within = layer.descendants().into_iter();
        if layer.network.is_some() {
            refuse_unstated(upgrader, layer);
        } else if within.any(|inner| may_depend_on_mode(inner, version)) {
            let cause = "in Keras 3.16 this layer is in training mode if it runs after a layer \
                that is called with training=True";
            refuse(upgrader, layer, cause);
        }
    }
}

/// Makes the layers that a model calls with `training=True` train whenever they run.
pub fn keep(upgrader: &mut Upgrader, model: &mut Layer) {
    let trains = model
        .descendants()
        .into_iter()
        .any(Layer::calls_in_training);
    if trains && upgrader.version.spreads_recorded_mode() {
        refuse_unstated(upgrader, model);
    }
    keep_in_model(upgrader, model);
}
