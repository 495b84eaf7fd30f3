//! Finds the layers for which two releases of Keras compute different things.

use itertools::Itertools;
use unmoor_model::{Builder, Expr};

use super::cuts::Cuts;
use super::walk::{Done, Importer};
use super::{NODES_PER_LAYER, Request, inputs};
use crate::config::{CallId, Layer, Network, Reference, Schedule};
use crate::layers::Flow;
use crate::version::Version;

/// The builder makes one value of equal formulas. Nothing is known of a refused one.
fn are_alike(one: Expr, other: Expr) -> bool {
    one == other || one.is_refused() || other.is_refused()
}

/// The outputs of the same calls in two releases.
struct Both<'b>([Done<'b>; 2]);

impl<'b> Both<'b> {
    fn flows(&self, tensor: Reference) -> Option<[Flow<'b>; 2]> {
        let [one, other] = self
            .0
            .each_ref()
            .map(|done| done.get(&tensor.call())?.get(tensor.output));
        Some([*one?, *other?])
    }

    fn has_same_values(&self, tensor: Reference) -> bool {
        self.flows(tensor)
            .is_none_or(|[one, other]| are_alike(one.value, other.value))
    }

    /// Whether a call is the first on its way whose values differ.
    fn parts_at(&self, network: &Network, (layer, node): CallId) -> bool {
        let count = self.0[0].get(&(layer, node)).map_or(0, Vec::len);
        let mut outputs = (0..count).map(|output| Reference {
            layer,
            node,
            output,
        });
        let mut inputs = network.nodes[layer][node].tensors().into_iter();
        inputs.all(|tensor| self.has_same_values(tensor))
            && !outputs.all(|tensor| self.has_same_values(tensor))
    }
}

/// The places of the layers at which the results of a model start to differ.
pub fn differences(model: &Layer, releases: [Version; 2]) -> Option<Vec<String>> {
    let network = model.network.as_ref()?;
    let b = &Builder::default();
    b.allow_for(2 * model.descendants().len() * NODES_PER_LAYER);
    let input_layers = network
        .inputs
        .iter()
        .map(|&at| &model.inner[at])
        .collect_vec();
    let fed = inputs::declare(b, &input_layers, &Request::default()).ok()?;
    let [one, other] = releases.map(|release| {
        let importer = Importer::new(b, release, Cuts::default(), None);
        importer.make_calls(model, network, "", &fed, false).ok()
    });
    let both = Both([one?, other?]);
    let calls = Schedule::of(network).ok()?.calls.into_iter();
    let parting = calls.filter(|&call| both.parts_at(network, call));
    Some(
        parting
            .map(|(at, _)| model.inner[at].place())
            .unique()
            .collect(),
    )
}
