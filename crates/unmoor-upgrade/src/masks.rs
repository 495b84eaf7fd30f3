//! Follows masks as Keras 2 passes them on, to find the layers that treat them otherwise in
//! Keras 3.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde_json::Map;
use unmoor_keras::config::op_layers::may_change_nothing;
use unmoor_keras::config::{
    Argument, CallId, Layer, Network, Node, Provider, Reference, Schedule, short_name,
};
use unmoor_keras::layers::{BIDIRECTIONAL, FUNCTIONAL, Mask, REPEATS_STATE, SOFTMAX_READS_MASKS};

use crate::Result;
use crate::emulation::{emulate, emulate_with};
use crate::graph::leading_outputs;
use crate::upgrader::{Purpose, Upgrader, inexpressible};

/// Which mask a tensor has, if any. Equal numbers are equal masks.
type MaskId = Option<usize>;

/// Past this many calls, with nested models written out, following masks is refused.
const MAX_CALLS: usize = 500_000;

struct Tracer<'a> {
    upgrader: &'a Upgrader<'a>,
    /// Also serves to number new masks.
    calls: usize,
    /// The masks that Keras 3 does not make.
    lost: HashSet<usize>,
}

fn may_read_masks(layer: &Layer) -> bool {
    layer.mask_rule().is_some_and(Mask::is_read) || !layer.is_supported()
}

fn first(masks: &[MaskId]) -> MaskId {
    masks.first().copied().flatten()
}

/// Gives a call the mask of some tokens as an argument.
fn pass_mask_of(tokens: Reference, network: &mut Network, layers: &mut Vec<Layer>, call: CallId) {
    let (at, position) = call;
    let name = format!("{}_mask_of_call_{position}", layers[at].name);
    let mask = Argument::Tensor(Reference::first_of(layers.len()));
    layers.push(Layer::new(name, "NotEqual", Provider::KerasOps, Map::new()));
    let operands = vec![Argument::Tensor(tokens), Argument::Plain(0.into())];
    network.nodes.push(vec![Node::with(operands)]);
    let node = &mut network.nodes[at][position];
    node.named.insert("mask".into(), mask);
}

impl Tracer<'_> {
    fn makes_mask(&self, layer: &Layer) -> bool {
        if layer.provider == Provider::User {
            return match self.upgrader.purpose {
                Purpose::Live(supplied, _) => supplied.get(short_name(&layer.class)) == Some(&true),
                Purpose::File => layer.options.keys().any(|key| key.contains("mask")),
            };
        }
        match layer.mask_rule() {
            Some(Mask::Makes) => true,
            Some(Mask::MasksZeros) => layer.flag("mask_zero", false),
            _ => false,
        }
    }

    /// Emulates what only early releases did in a call with a mask.
    fn keep_early_ways(&self, layer: &mut Layer, is_given_states: bool, is_given_mask: bool) {
        let version = self.upgrader.version;
        if layer.mask_rule() == Some(Mask::LowersLogits) && !is_given_mask {
            if version < SOFTMAX_READS_MASKS {
                emulate_with(layer, "reads_masks", false);
            } else if version == SOFTMAX_READS_MASKS {
                emulate_with(layer, "reads_masks_of_steps", false);
            }
        }
        let repeats = |half: &Layer| {
            half.flag("return_sequences", false) && !half.flag("zero_output_for_mask", false)
        };
        if layer.is(&BIDIRECTIONAL) && layer.inner.iter().all(repeats) {
            emulate_with(layer, "zeroes_masked_steps", false);
        }
        if is_given_states || layer.has_flag_within("stateful") {
            layer.for_each(&mut |inner| {
                if inner.flag(REPEATS_STATE, false) {
                    emulate_with(inner, "repeats_state", true);
                }
            });
        }
    }

    fn through_model(&mut self, model: &mut Layer, given: &[MaskId]) -> Result<Vec<MaskId>> {
        let is_sorted_by_keras = model.is(&FUNCTIONAL) && self.upgrader.writes_file();
        let Some(network) = &mut model.network else {
            return Ok(Vec::new());
        };
        // For each mask that an Embedding of this model makes, the tokens.
        let mut tokens = HashMap::new();
        let mut masks = HashMap::new();
        for (&input, &mask) in network.inputs.iter().zip(given) {
            masks.insert((input, 0), vec![mask]);
        }
        let mask_of = |masks: &HashMap<_, Vec<MaskId>>, tensor: &Reference| {
            *masks.get(&tensor.call())?.get(tensor.output)?
        };
        for call @ (at, position) in Schedule::of(network)?.calls {
            let node = &network.nodes[at][position];
            let layer = &mut model.inner[at];
            let rule = layer.mask_rule();
            let tensors = node.tensors();
            let is_input = |tensor: &Reference| network.inputs.contains(&tensor.layer);
            // Keras 3 adds the ops that compute such a mask to the graph, and may then sort its
            // layers otherwise.
            if rule == Some(Mask::Makes) && is_sorted_by_keras && !tensors.iter().all(is_input) {
                emulate(layer);
            }
            if rule == Some(Mask::OfQuery) && node.is_given("attention_mask") {
                emulate(layer);
            }

            let inputs = tensors.iter().map(|tensor| mask_of(&masks, tensor));
            let mut inputs = inputs.collect_vec();
            let is_given_mask = node.is_given("mask");
            if is_given_mask && let [input, ..] = &mut inputs[..] {
                *input = Some(self.calls + MAX_CALLS);
            }
            if first(&inputs).is_some() {
                self.keep_early_ways(layer, inputs.len() > 1, is_given_mask);
            }
            let outputs = self.through(layer, &inputs)?;
            if rule == Some(Mask::MasksZeros)
                && let ([Some(mask), ..], [ids, ..]) = (&outputs[..], &tensors[..])
            {
                tokens.insert(*mask, *ids);
            }
            masks.insert(call, outputs);

            // Keras 3 does not hand a recurrent layer the mask of its sequence if it is given
            // states too.
            if layer.is_recurrent()
                && !is_given_mask
                && let [Some(mask), _, ..] = inputs[..]
            {
                match tokens.get(&mask) {
                    Some(&tokens) => pass_mask_of(tokens, network, &mut model.inner, call),
                    None => emulate(layer),
                }
            }
        }
        let outputs = network.outputs.iter();
        Ok(outputs.map(|output| mask_of(&masks, output)).collect())
    }

    /// The mask after a TimeDistributed. Keras 2 asks the wrapped layer, and failing that keeps
    /// each step that has anything unmasked. Keras 3 passes on what it is given.
    fn through_steps(&mut self, wrapped: &mut Layer, given: MaskId, new: MaskId) -> Result<MaskId> {
        let own = first(&self.through(wrapped, &[given])?);
        let is_custom = |layer: &Layer| layer.provider == Provider::User;
        let is_unknown = given.is_some() && wrapped.descendants().into_iter().any(is_custom);
        if own == given || is_unknown {
            return Ok(own.or(given));
        }
        self.lost.extend(new);
        Ok(new)
    }

    /// Why no Keras 3 layer can treat these masks as this layer does.
    fn obstacle(&self, layer: &Layer, inputs: &[MaskId]) -> Option<&'static str> {
        let is_any_lost = inputs.iter().flatten().any(|mask| self.lost.contains(mask));
        if is_any_lost && may_read_masks(layer) {
            Some("this layer reads a mask that TimeDistributed makes in Keras 2 but not in Keras 3")
        } else if layer.mask_rule() == Some(Mask::WeighsInKeras2) {
            Some("this layer is given a mask, which it uses in Keras 2 but ignores in Keras 3")
        } else if layer.provider != Provider::User && layer.has_flag_within("time_major") {
            Some("this layer is time-major and is given a mask, which Keras 3 cannot express")
        } else {
            None
        }
    }

    /// The mask after one of Keras's layers that is given some. The layer is emulated if Keras 3
    /// would treat them otherwise.
    fn after(&self, layer: &mut Layer, inputs: &[MaskId], new: MaskId) -> MaskId {
        let rule = layer.mask_rule()?;
        match rule {
            Mask::Keeps | Mask::WeighsInKeras2 | Mask::OfListedQuery => first(inputs),
            Mask::Joins if inputs.iter().all_equal() => first(inputs),
            Mask::Joins | Mask::JoinsAndApplies => {
                emulate(layer);
                let sole = inputs.iter().flatten().all_equal_value();
                sole.map_or(new, |&mask| Some(mask))
            }
            Mask::OfQuery if !rule.is_passed_on(self.upgrader.version) => {
                emulate_with(layer, "reads_masks", false);
                None
            }
            Mask::OfQuery | Mask::LowersLogits => {
                emulate(layer);
                first(inputs)
            }
            Mask::KeepsInKeras3 => {
                emulate(layer);
                None
            }
            Mask::OfSequence if layer.has_flag_within("return_sequences") => first(inputs),
            Mask::OfSequence | Mask::Drops | Mask::Consumes => None,
            // `through` has dealt with these, where they give a mask.
            Mask::Makes | Mask::MasksZeros => None,
            Mask::OfInnerLayers | Mask::OfWrapped | Mask::OfSteps => None,
            // Its function may return the very tensor that it is given.
            Mask::OfFunction => new,
        }
    }

    /// The masks of a layer's first outputs.
    fn through(&mut self, layer: &mut Layer, inputs: &[MaskId]) -> Result<Vec<MaskId>> {
        self.calls += 1;
        if self.calls > MAX_CALLS {
            let cause = format!(
                "the model makes over {MAX_CALLS} calls of layers, which is too many for unmoor \
                to follow its masks"
            );
            return Err(inexpressible(cause));
        }
        let new = Some(self.calls);
        if layer.network.is_some() {
            return self.through_model(layer, inputs);
        }
        if layer.mask_rule() == Some(Mask::OfSteps)
            && let [wrapped, ..] = &mut layer.inner[..]
        {
            return Ok(vec![self.through_steps(wrapped, first(inputs), new)?]);
        }
        if layer.mask_rule() == Some(Mask::OfWrapped)
            && let [wrapped, ..] = &mut layer.inner[..]
        {
            return self.through(wrapped, inputs);
        }
        if self.makes_mask(layer) {
            return Ok(vec![new]);
        }
        if inputs.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }
        if let Some(cause) = self.obstacle(layer, inputs) {
            return Err(inexpressible(cause).at(layer.place()));
        }
        if layer.provider == Provider::User || may_change_nothing(layer) {
            return Ok(vec![new]);
        }
        Ok(vec![self.after(layer, inputs, new); leading_outputs(layer)])
    }
}

/// Changes a model of Keras 2 so that masks have the same effect in Keras 3.
pub fn keep(upgrader: &Upgrader, model: &mut Layer) -> Result<()> {
    let mut tracer = Tracer {
        upgrader,
        calls: 0,
        lost: HashSet::new(),
    };
    tracer.through_model(model, &[]).map(drop)
}
