//! Follows masks as Keras 2 passes them on, to find the layers that treat them otherwise in Keras 3.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::classes::RECURRENT;
use super::custom::short;
use super::modes::emulate;
use super::{Purpose, Upgrader};
use crate::{Result, is_among};
use unmoor_keras::config::Schedule;
use unmoor_keras::config::{Argument, Layer, Node, Provider, Reference};
use unmoor_keras::layers::{Rule, op_function, rule};
use unmoor_keras::version::Version;

/// Which mask a tensor has, if any. Equal numbers are equal masks.
type Mask = Option<usize>;

/// Past this many calls, with nested models written out, following masks is refused.
const MAX_CALLS: usize = 500_000;

struct Tracer<'a> {
    version: Version,
    purpose: &'a Purpose,
    /// Also serves to number new masks.
    calls: usize,
    /// The masks that Keras 3 does not make.
    lost: HashSet<usize>,
}

/// Whether the layer may give the very tensor that it is given, and so its mask.
fn may_change_nothing(layer: &Layer) -> bool {
    layer.provider == Provider::TensorFlow
        && is_among(&op_function(layer), "cast convert_to_tensor")
}

fn reads_masks(layer: &Layer) -> bool {
    matches!(rule(layer), Ok(Rule::General(_)) | Err(_))
        || is_among(&layer.class, "GlobalAveragePooling1D Softmax")
}

impl Tracer<'_> {
    fn makes_mask(&self, layer: &Layer) -> bool {
        match (layer.provider, self.purpose) {
            (Provider::User, Purpose::Live(supplied)) => {
                supplied.get(short(&layer.class)) == Some(&true)
            }
            (Provider::User, Purpose::File) => layer.options.keys().any(|key| key.contains("mask")),
            _ => layer.class == "Masking" || layer.flag("mask_zero", false),
        }
    }

    fn through_model(&mut self, model: &mut Layer, given: &[Mask]) -> Result<Vec<Mask>> {
        let Some(network) = &mut model.network else {
            return Ok(Vec::new());
        };
        // For each mask that an Embedding of this model makes, the tokens.
        let mut tokens = HashMap::new();
        let mut masks: HashMap<_, _> = network
            .inputs
            .iter()
            .zip(given)
            .map(|(&at, &mask)| ((at, 0), vec![mask]))
            .collect();
        let mask_of = |masks: &HashMap<_, Vec<Mask>>, tensor: &Reference| {
            *masks
                .get(&(tensor.layer, tensor.node))?
                .get(tensor.output)?
        };
        for (at, call) in Schedule::of(network)?.calls {
            let (node, layer) = (&network.nodes[at][call], &mut model.inner[at]);
            let tensors = node.tensors();
            // Keras 3 adds the ops that compute such a mask to the graph, which may then sort its layers otherwise.
            let is_deep = tensors
                .iter()
                .any(|tensor| !network.inputs.contains(&tensor.layer));
            let reorders = layer.class == "Masking" && is_deep && model.class == "Functional";
            let is_told = layer.class == "MultiHeadAttention"
                && node
                    .named
                    .get("attention_mask")
                    .is_some_and(|mask| !mask.is_none());
            if is_told || reorders && matches!(self.purpose, Purpose::File) {
                emulate(layer);
            }
            let mut inputs = tensors
                .iter()
                .map(|tensor| mask_of(&masks, tensor))
                .collect_vec();
            let is_given = node.named.get("mask").is_some_and(|mask| !mask.is_none());
            if is_given && !inputs.is_empty() {
                inputs[0] = Some(self.calls + MAX_CALLS);
            }
            let (is_embedding, has_states) = (
                layer.class == "Embedding",
                is_among(layer.family().0, RECURRENT) && tensors.len() > 1,
            );
            let outputs = self.through(layer, &inputs)?;
            tokens.extend(
                outputs
                    .first()
                    .copied()
                    .flatten()
                    .zip(tensors.first().copied())
                    .filter(|_| is_embedding),
            );
            masks.insert((at, call), outputs);
            // Keras 3 does not hand a recurrent layer the mask of its sequence if it is given states too.
            match inputs
                .first()
                .copied()
                .flatten()
                .filter(|_| has_states && !is_given)
                .map(|mask| tokens.get(&mask))
            {
                Some(Some(&tokens)) => {
                    let name = format!("{}_mask_of_call_{call}", model.inner[at].name);
                    let mask = Reference {
                        layer: model.inner.len(),
                        node: 0,
                        output: 0,
                    };
                    let positional = vec![Argument::Tensor(tokens), Argument::Plain(0.into())];
                    model.inner.push(Layer::new(
                        name,
                        "NotEqual",
                        Provider::KerasOps,
                        Default::default(),
                    ));
                    network.nodes.push(vec![Node {
                        positional,
                        named: Default::default(),
                    }]);
                    network.nodes[at][call]
                        .named
                        .insert("mask".into(), Argument::Tensor(mask));
                }
                Some(None) => _ = emulate(&mut model.inner[at]),
                None => {}
            }
        }
        Ok(network
            .outputs
            .iter()
            .map(|output| mask_of(&masks, output))
            .collect())
    }

    /// The mask after a TimeDistributed. Keras 2 asks the wrapped layer, and failing that keeps each step that has
    /// anything unmasked. Keras 3 passes on what it is given.
    fn through_steps(&mut self, wrapped: &mut Layer, given: Mask, new: Mask) -> Result<Mask> {
        let own = self.through(wrapped, &[given])?.first().copied().flatten();
        let is_unknown = given.is_some()
            && wrapped
                .descendants()
                .iter()
                .any(|layer| layer.provider == Provider::User);
        if own == given || is_unknown {
            return Ok(own.or(given));
        }
        self.lost.extend(new);
        Ok(new)
    }

    /// The masks of a layer's first outputs.
    fn through(&mut self, layer: &mut Layer, inputs: &[Mask]) -> Result<Vec<Mask>> {
        self.calls += 1;
        let (first, new) = (inputs.first().copied().flatten(), Some(self.calls));
        if self.calls > MAX_CALLS {
            return Err(super::inexpressible(format!(
                "the model comes to over {MAX_CALLS} calls of layers"
            )));
        } else if layer.network.is_some() {
            return self.through_model(layer, inputs);
        } else if layer.class == "TimeDistributed" && !layer.inner.is_empty() {
            return Ok(vec![self.through_steps(&mut layer.inner[0], first, new)?]);
        } else if self.makes_mask(layer) {
            return Ok(vec![new]);
        } else if inputs.iter().all(Option::is_none) {
            return Ok(Vec::new());
        } else if inputs.iter().flatten().any(|mask| self.lost.contains(mask)) && reads_masks(layer)
        {
            let cause =
                "it reads a mask that TimeDistributed makes in Keras 2, and does not in Keras 3";
            return Err(super::inexpressible(cause).at(super::place(layer)));
        } else if layer.class == "GroupNormalization" {
            return Err(
                super::inexpressible("it is given a mask, which Keras 3 ignores")
                    .at(super::place(layer)),
            );
        } else if layer.provider == Provider::User || may_change_nothing(layer) {
            return Ok(vec![new]);
        } else if layer
            .descendants()
            .iter()
            .any(|layer| layer.flag("time_major", false))
        {
            return Err(
                super::inexpressible("it is time-major, and is given a mask")
                    .at(super::place(layer)),
            );
        }
        let is_one_mask = inputs.iter().all_equal();
        let (is_alike, output) = match (&*layer.class, rule(layer)) {
            ("Add" | "Subtract" | "Average", _) if is_one_mask => (true, first),
            (class, _)
                if is_among(
                    class,
                    "Add Subtract Average Multiply Maximum Minimum Concatenate",
                ) =>
            {
                (
                    false,
                    inputs
                        .iter()
                        .flatten()
                        .all_equal_value()
                        .map_or(new, |&mask| Some(mask)),
                )
            }
            ("Softmax", _) => (false, first),
            ("MultiHeadAttention", _) if self.version < Version(2, 10) => {
                emulate(layer).insert("reads_masks".into(), false.into());
                (false, None)
            }
            ("MultiHeadAttention", _) => (false, first),
            ("Attention" | "AdditiveAttention", _) | (_, Ok(Rule::KeepsMask(_))) => (true, first),
            (_, Ok(Rule::KeepsMaskInKeras3(_))) => (false, None),
            _ => {
                let is_sequence = layer
                    .descendants()
                    .iter()
                    .any(|layer| layer.flag("return_sequences", false));
                (true, first.filter(|_| is_sequence))
            }
        };
        if !is_alike {
            emulate(layer);
        }
        let count = if layer.class == "Bidirectional" && layer.option("merge_mode").is_none() {
            2
        } else {
            1
        };
        Ok(vec![output; count])
    }
}

impl Upgrader<'_> {
    pub(super) fn keep_masking(&self, model: &mut Layer) -> Result<()> {
        let mut tracer = Tracer {
            version: self.version,
            purpose: self.purpose,
            calls: 0,
            lost: HashSet::new(),
        };
        tracer.through_model(model, &[]).map(drop)
    }
}
