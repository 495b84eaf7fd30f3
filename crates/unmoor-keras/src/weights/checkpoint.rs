//! A TensorFlow checkpoint, which Keras 2's `save_weights` writes unless the name ends in `.h5`. It
//! holds a graph of objects, whose edges are the attributes that lead to each variable.

use itertools::Itertools;
use prost::Message;
use unmoor_formats::checkpoint::{Checkpoint, prefix_of};
use unmoor_formats::proto::tensorflow::{ObjectReference, SerializedTensor};
use unmoor_formats::{Error, Location};
use unmoor_graph::Tensor;
use unmoor_model::{Code, Finding};

use super::spoil;
use crate::Result;
use crate::config::{Layer, Weights, misfit, same_path};
use crate::layers::{Attribute, Extras, Holds, Slot};
use crate::version::Version;

/// The graph of objects in a checkpoint.
#[derive(Clone, PartialEq, Message)]
pub struct CheckpointGraph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<CheckpointNode>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CheckpointNode {
    #[prost(message, repeated, tag = "1")]
    children: Vec<ObjectReference>,
    #[prost(message, repeated, tag = "2")]
    pub tensors: Vec<SerializedTensor>,
}

/// The tensor that a checkpoint has under a key.
pub fn stored(checkpoint: &Checkpoint, key: &str) -> Option<Tensor> {
    let variable = checkpoint.variables.get(key)?;
    Some(variable.read(&variable.whole())?.tensor)
}

impl CheckpointGraph {
    /// It has no nodes if the checkpoint holds no graph.
    pub fn of(checkpoint: &Checkpoint) -> std::result::Result<Self, prost::DecodeError> {
        let graph = stored(checkpoint, "_CHECKPOINTABLE_OBJECT_GRAPH");
        let encoded = graph.and_then(|graph| graph.strings().first().cloned());
        Self::decode(encoded.unwrap_or_default())
    }
}

/// An object of the checkpoint, with its key and value if it is a variable.
struct Object {
    children: Vec<ObjectReference>,
    variable: Option<(String, Tensor)>,
}

/// The objects of a checkpoint.
pub struct Objects {
    /// The first is the one that was saved.
    objects: Vec<Object>,
    pub checkpoint: Checkpoint,
}

/// The prefix of the checkpoint that a user means by a folder or by one of its files.
fn locate(place: &Location) -> Result<Option<(Location, String)>> {
    if !place.is_folder() {
        return Ok(Some((place.parent(), prefix_of(&place.name()).to_owned())));
    }
    let entries = place.list()?;
    let prefixes = entries
        .iter()
        .filter_map(|entry| entry.name.strip_suffix(".index"));
    match prefixes.collect_vec()[..] {
        [] => Ok(None),
        [prefix] => Ok(Some((place.clone(), prefix.to_owned()))),
        ref several => {
            let cause = format!("this folder holds {} checkpoints", several.len());
            let advice = format!(
                "Add one of these prefixes to the folder's path: {}.",
                unmoor_model::list_names(several)
            );
            Err(Finding::new(Code::SeveralModels, cause, advice).at(place))
        }
    }
}

fn takes_weights(layer: &Layer, version: Version) -> bool {
    let mut within = layer.descendants().into_iter();
    within.any(|layer| !layer.slots(version).is_empty())
}

/// Keras 2 counts a lookup table as a weight.
fn has_table(layer: &Layer) -> bool {
    let mut entries = layer.descendants().into_iter().filter_map(Layer::entry);
    entries.any(|entry| {
        matches!(
            entry.extras,
            Extras::Vocabulary | Extras::VocabularyAndCopy(_)
        )
    })
}

fn cannot_fill_custom() -> Finding {
    let cause = "unmoor reads only the weights of Keras's own layers from a checkpoint";
    let advice = "Build the model in tf-keras, load the checkpoint, and save the weights under a \
        name that ends in .h5.";
    Finding::new(Code::CustomCode, cause, advice)
}

impl Objects {
    /// Opens the checkpoint at a place, if there is one.
    pub fn open(place: &Location) -> Result<Option<Self>> {
        let Some((folder, prefix)) = locate(place)? else {
            return Ok(None);
        };
        if folder.child(&format!("{prefix}.index")).is_none() {
            return Ok(None);
        }
        let Some(checkpoint) = Checkpoint::open(&folder, &prefix)? else {
            return Ok(None);
        };
        let corrupt = |cause| Error::damaged(place, format!("it is cut short or corrupt: {cause}"));
        let graph = CheckpointGraph::of(&checkpoint).map_err(corrupt)?;
        if graph.nodes.is_empty() {
            let cause = "this checkpoint holds the variables of a TensorFlow 1 graph, not the \
                weights of Keras layers";
            let advice = "Convert its .meta file, or save the weights with model.save_weights().";
            return Err(Finding::new(Code::MissingWeights, cause, advice).at(place));
        }
        let mut objects = Vec::new();
        for CheckpointNode { children, tensors } in graph.nodes {
            let mut keys = tensors.into_iter().map(|tensor| tensor.checkpoint_key);
            let key = keys.find(|key| key.ends_with("/VARIABLE_VALUE"));
            let variable = key.and_then(|key| stored(&checkpoint, &key).map(|value| (key, value)));
            objects.push(Object { children, variable });
        }
        Ok(Some(Self {
            objects,
            checkpoint,
        }))
    }

    /// All variables, with their keys.
    pub fn arrays(&self) -> Vec<(&String, &Tensor)> {
        let variables = self
            .objects
            .iter()
            .filter_map(|object| object.variable.as_ref());
        variables.map(|(key, array)| (key, array)).collect()
    }

    fn follow(&self, edge: &ObjectReference) -> Option<&Object> {
        self.objects.get(usize::try_from(edge.node_id).ok()?)
    }

    /// What an object holds under an attribute, be that private or not.
    fn child(&self, object: &Object, attribute: &str) -> Option<&Object> {
        let mut children = object.children.iter();
        self.follow(children.find(|child| same_path(&child.local_name) == same_path(attribute))?)
    }

    /// The layers of a model that have weights, in order.
    fn weighted_layers(&self, model: &Object) -> Vec<&Object> {
        let mut layers = Vec::new();
        for child in &model.children {
            if child.local_name == format!("layer_with_weights-{}", layers.len()) {
                layers.extend(self.follow(child));
            }
        }
        layers
    }

    /// The model, which a `tf.train.Checkpoint` holds under a name of the user's choice.
    fn model(&self) -> &Object {
        let root = &self.objects[0];
        let is_model = |object: &&Object| !self.weighted_layers(object).is_empty();
        if is_model(&root) {
            return root;
        }
        let children = root.children.iter().filter_map(|child| self.follow(child));
        children.filter(is_model).exactly_one().unwrap_or(root)
    }

    /// The object that holds one of a layer's weights: itself, its cell or one of its projections.
    fn holder<'a>(&'a self, layer: &'a Object, slot: &Slot) -> Option<&'a Object> {
        match slot.path.split_once("/vars/") {
            Some((attribute, _)) => self.child(layer, attribute),
            None => Some(layer),
        }
    }

    fn weight<'a>(&'a self, layer: &'a Object, slot: &Slot) -> Option<&'a Tensor> {
        let holder = self.holder(layer, slot)?;
        let variable = match slot.name.rsplit('/').next()? {
            "kernel" => self
                .child(holder, "kernel")
                .or(self.child(holder, "depthwise_kernel")),
            // Normalization keeps its variables under other names than it gives them.
            name => self
                .child(holder, &format!("adapt_{name}"))
                .or(self.child(holder, name)),
        };
        Some(&variable?.variable.as_ref()?.1)
    }

    fn own_weights(&self, layer: &Layer, object: &Object, version: Version) -> Result<Weights> {
        let slots = layer.slots(version);
        // An architecture without a bias must not pass over the checkpoint's.
        for slot in &slots {
            let holder = self.holder(object, slot);
            for optional in ["bias", "gamma", "beta"] {
                let is_taken = slots.iter().any(|slot| slot.name.ends_with(optional));
                if !is_taken && holder.is_some_and(|holder| self.child(holder, optional).is_some())
                {
                    let cause =
                        format!("the checkpoint has a {optional} that this layer does not take");
                    return Err(misfit(cause));
                }
            }
        }
        let mut weights = Weights::new();
        for slot in slots {
            let Some(array) = self.weight(object, &slot) else {
                return Err(misfit(format!(
                    "the checkpoint has no {} for this layer",
                    slot.name
                )));
            };
            weights.insert(slot.name, array.clone());
        }
        Ok(weights)
    }

    /// The object of the layer at a position inside a wrapper or a recurrent layer.
    fn wrapped(&self, outer: &Object, holds: Holds, position: usize) -> Option<&Object> {
        match holds.attribute(position) {
            Attribute::Own(name) => self.child(outer, name),
            Attribute::List(list) => self.child(self.child(outer, list)?, &position.to_string()),
        }
    }

    fn bind_layer(&self, layer: &mut Layer, object: &Object, version: Version) {
        layer.weights = self.own_weights(layer, object, version);
        if layer.network.is_some() {
            return self.bind_model(layer, object, version);
        }
        let holds = layer.holds();
        for (at, inner) in layer.inner.iter_mut().enumerate() {
            match self.wrapped(object, holds, at) {
                Some(object) => self.bind_layer(inner, object, version),
                None => spoil(
                    inner,
                    &misfit("the checkpoint has no weights for this layer"),
                ),
            }
        }
    }

    fn bind_model(&self, model: &mut Layer, object: &Object, version: Version) {
        let objects = self.weighted_layers(object);
        let has_custom_layers = !model.descendants().into_iter().all(Layer::is_supported);
        let weighted = model
            .inner
            .iter()
            .filter(|layer| takes_weights(layer, version));
        let counts_tables = weighted.count() < objects.len();
        let is_listed =
            |layer: &&mut Layer| takes_weights(layer, version) || counts_tables && has_table(layer);
        let layers = model.inner.iter_mut().filter(is_listed).collect_vec();
        if layers.len() < objects.len() && has_custom_layers {
            return spoil(model, &cannot_fill_custom());
        }
        if layers.len() != objects.len() {
            let fault = misfit(format!(
                "{} layers take weights, and the checkpoint has them for {}",
                layers.len(),
                objects.len()
            ));
            return spoil(model, &fault);
        }
        for (layer, object) in layers.into_iter().zip(objects) {
            self.bind_layer(layer, object, version);
        }
    }

    /// Gives each layer of a model its weights.
    pub fn bind(&self, model: &mut Layer, version: Version) {
        if model.network.is_none() {
            return spoil(model, &cannot_fill_custom());
        }
        self.bind_model(model, self.model(), version);
    }
}
