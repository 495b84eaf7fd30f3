//! Rebuilds the graph of a model with the calls that Keras 3 needs.

mod calls;
mod lambda;

use std::collections::HashMap;

pub use calls::POSITIONS;
use calls::{Imported, Outputs, call_anew, needs_tensors};
use itertools::Itertools;
use unmoor_keras::config::{Argument, CallId, Layer, Node, Provider, Reference, Schedule};
use unmoor_keras::import::{self, Done};
use unmoor_keras::layers::{ADDED_TERM, FUNCTIONAL, SEQUENTIAL};
use unmoor_model::Builder;

use crate::Result;
use crate::emulation::EMULATION;
use crate::graph::{Graph, rearrange};
use crate::upgrader::{Upgrader, inexpressible};

/// Leaves a `shared_id` only on the layers that stand in several places.
pub fn forget_unshared(model: &mut Layer) {
    let identity =
        |layer: &Layer| Some((layer.shared_id?, layer.class.clone(), layer.name.clone()));
    let layers = model.descendants().into_iter();
    let counts = layers.filter_map(identity).counts();
    model.for_each(&mut |layer| {
        if identity(layer).is_some_and(|identity| counts[&identity] == 1) {
            layer.shared_id = None;
        }
    });
}

/// Keras 2 lists even a sole input, and has arguments that Keras 3 spells otherwise.
fn modernise_call(layer: &Layer, node: &mut Node<Reference>) {
    if layer.provider != Provider::TensorFlow
        && let Some(Argument::List(items)) = node.positional.first()
        && let [sole] = &items[..]
    {
        node.positional[0] = sole.clone();
    }
    if layer.provider == Provider::Layers {
        node.named.remove("training");
        node.named.retain(|_, given| !given.is_none());
    }
    if layer.flag("causal", false) {
        let yes = Argument::Plain(true.into());
        node.named.insert("use_causal_mask".into(), yes);
    }
}

/// Drops the options that the new calls have taken care of.
fn drop_options_of_calls(layer: &mut Layer) {
    if layer.provider == Provider::Layers {
        layer.options.remove("causal");
    }
    if layer.is_recurrent() {
        layer.for_each(&mut |inner| _ = inner.options.remove("time_major"));
    }
}

/// A Sequential has no room for ops, and calls its layers more often than its config tells. So it
/// becomes a functional model if it has gained ops or shares a layer.
fn outgrow_sequence(model: &mut Layer, has_ops: bool) -> Result<()> {
    let is_shaped = model.inner[0].option("batch_shape").is_some();
    if has_ops && !is_shaped {
        let cause = "this Sequential model must become a functional model in Keras 3, but the \
            file does not give the shape of its input";
        return Err(inexpressible(cause));
    }
    let shares = model.inner.iter().any(|layer| layer.shared_id.is_some());
    if has_ops || is_shaped && shares {
        model.become_a(&FUNCTIONAL);
    }
    Ok(())
}

/// Drops the layers that no output needs.
fn prune(upgrader: &mut Upgrader, model: &mut Layer) -> Result<()> {
    let Some(network) = &model.network else {
        return Ok(());
    };
    let called = Schedule::of(network)?.calls.into_iter().map(|(at, _)| at);
    let needed = called.chain(network.inputs.iter().copied());
    let order = needed.sorted().dedup().collect_vec();
    for layer in &model.inner {
        if ADDED_TERM.is_named(&layer.class) {
            let cause =
                "Keras 3 has no model.add_loss or model.add_metric, so this term is left out";
            let advice = "If you train further, add the loss or metric in the call() of a layer \
                of your own.";
            upgrader.warn_of_training(&layer.place(), cause, advice);
        }
    }
    rearrange(model, &order);
    Ok(())
}

/// What stands for a tensor of the old graph.
fn renewed(outputs: &HashMap<CallId, Outputs>, old: Reference) -> Reference {
    match outputs.get(&old.call()) {
        Some(new) => new.get(old.output),
        None => old,
    }
}

pub fn rewire(upgrader: &mut Upgrader, model: &mut Layer) -> Result<()> {
    let Some(mut network) = model.network.clone() else {
        return Ok(());
    };
    let schedule = Schedule::of(&network)?;
    let b = &Builder::default();
    let mut flows = Done::new();
    if model.inner.iter().any(needs_tensors) {
        // In its own release, an emulated layer is the plain one.
        let mut plain = model.clone();
        plain.for_each(&mut |layer| _ = layer.options.remove(EMULATION));
        flows = import::outputs_of_calls(b, &plain, upgrader.version).unwrap_or_default();
    }
    let flow = |tensor: Reference| flows.get(&tensor.call())?.get(tensor.output).copied();
    let old_count = model.inner.len();
    let mut graph = Graph::of(std::mem::take(&mut model.inner));
    let mut outputs = HashMap::new();
    for call @ (at, position) in schedule.calls {
        let layer = &graph.layers[at];
        let old_node = &network.nodes[at][position];
        let mut node = old_node.map(|tensor| renewed(&outputs, tensor));
        if !upgrader.version.is_keras_3() {
            modernise_call(layer, &mut node);
        }
        let place = layer.place();
        let imported = Imported {
            b,
            inputs: old_node.tensors().into_iter().map(flow).collect(),
            outputs: flows.get(&call).cloned().unwrap_or_default(),
        };
        let new = call_anew(upgrader, &mut graph, at, node, &imported);
        outputs.insert(call, new.map_err(|fault| fault.at(place))?);
    }
    for output in &mut network.outputs {
        *output = renewed(&outputs, *output);
    }
    graph.allow_names(&mut network.keys);
    graph.layers.iter_mut().for_each(drop_options_of_calls);
    network.shapes.clear();
    network.nodes = graph.nodes;
    model.inner = graph.layers;
    model.network = Some(network);
    if model.is(&SEQUENTIAL) {
        outgrow_sequence(model, model.inner.len() > old_count)?;
    }
    prune(upgrader, model)
}
