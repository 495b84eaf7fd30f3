//! The objects that a SavedModel records: layers, lists, variables, and the attributes between
//! them.

use std::collections::HashMap;
use std::fmt::Display;

use itertools::Itertools;
use prost::Message;
use serde_json::Value;
use unmoor_formats::checkpoint::Checkpoint;
use unmoor_formats::proto::decode;
use unmoor_formats::proto::tensorflow::{MetaGraphDef, ObjectReference, SavedModel};
use unmoor_formats::{Error, Location};
use unmoor_graph::{Blob, Tensor};
use unmoor_model::{Code, Finding};

use super::USE_THE_GRAPH;
use super::messages::{Metadata, Object, ObjectGraph};
use crate::Result;
use crate::config::json;
use crate::weights::{CheckpointGraph, stored};

/// An object's position in the graph.
pub type Id = i32;

pub const ROOT: Id = 0;

/// The attributes under which Keras lists what it holds elsewhere.
const LISTS: [&str; 8] = [
    "keras_api",
    "variables",
    "trainable_variables",
    "non_trainable_variables",
    "regularization_losses",
    "metrics",
    "optimizer",
    "signatures",
];

pub struct Objects {
    graph: ObjectGraph,
    /// What Keras says of its layers, models and metrics.
    metadata: HashMap<Id, Value>,
    /// The checkpoint's own graph, which numbers the objects alike.
    keys: CheckpointGraph,
    meta_graph: MetaGraphDef,
    blob: Blob,
    pub checkpoint: Checkpoint,
}

fn corrupt(place: &Location, cause: impl Display) -> Finding {
    Error::damaged(place, format!("it is cut short or corrupt: {cause}")).into()
}

/// What Keras says of each object, in the graph itself or in a file beside it.
fn read_metadata(graph: &ObjectGraph, folder: &Location) -> Result<HashMap<Id, Value>> {
    let parse = |text: &str| json::parse(text.as_bytes()).map_err(|cause| corrupt(folder, cause));
    let mut metadata = HashMap::new();
    for (id, node) in (0..).zip(&graph.nodes) {
        if let Some(object) = &node.user_object
            && !object.metadata.is_empty()
        {
            metadata.insert(id, parse(&object.metadata)?);
        }
    }
    if let Some(file) = folder.child("keras_metadata.pb") {
        let described = Metadata::decode(file.read()?.bytes());
        for node in described.map_err(|cause| corrupt(&file, cause))?.nodes {
            metadata.insert(node.id, parse(&node.metadata)?);
        }
    }
    let root = metadata.get(&ROOT).unwrap_or(&Value::Null);
    if !root["class_name"].is_string() {
        let cause = "this SavedModel does not describe Keras layers, because it was not written \
            by Keras 2's model.save()";
        return Err(Finding::new(Code::NotAModel, cause, USE_THE_GRAPH).at(folder));
    }
    Ok(metadata)
}

fn open_checkpoint(folder: &Location) -> Result<Checkpoint> {
    if let Some(variables) = folder.child("variables")
        && let Some(checkpoint) = Checkpoint::open(&variables, "variables")?
    {
        return Ok(checkpoint);
    }
    let place = format!("{folder}/variables/variables.index");
    Err(Error::MissingShard { place }.into())
}

impl Objects {
    /// Reads `saved_model.pb` and what lies beside it.
    pub fn open(file: &Location) -> Result<Self> {
        let blob = file.read()?;
        let folder = file.parent();
        let model = decode::<SavedModel>(blob.bytes()).map_err(|cause| corrupt(file, cause))?;
        let meta_graph = model.meta_graphs.into_iter().next().unwrap_or_default();
        let encoded = meta_graph.object_graph_def.first().cloned();
        let graph = ObjectGraph::decode(encoded.unwrap_or_default());
        let graph = graph.map_err(|cause| corrupt(file, cause))?;
        let metadata = read_metadata(&graph, &folder)?;
        let checkpoint = open_checkpoint(&folder)?;
        Ok(Self {
            graph,
            metadata,
            keys: CheckpointGraph::of(&checkpoint).map_err(|cause| corrupt(&folder, cause))?,
            meta_graph,
            blob,
            checkpoint,
        })
    }

    pub fn count(&self) -> usize {
        self.graph.nodes.len()
    }

    pub fn get(&self, id: Id) -> Option<&Object> {
        self.graph.nodes.get(usize::try_from(id).ok()?)
    }

    fn children(&self, id: Id) -> &[ObjectReference] {
        self.get(id).map_or(&[], |object| &object.children)
    }

    pub fn child(&self, id: Id, name: &str) -> Option<Id> {
        let mut children = self.children(id).iter();
        Some(children.find(|child| child.local_name == name)?.node_id)
    }

    /// The child under the first of these names that the object has.
    pub fn any_child(&self, id: Id, names: &[&str]) -> Option<Id> {
        names.iter().find_map(|name| self.child(id, name))
    }

    /// The items of a list, a tuple or a dict.
    pub fn items(&self, id: Id) -> Vec<Id> {
        self.children(id).iter().map(|item| item.node_id).collect()
    }

    /// The layers of a Sequential or functional model.
    pub fn layers(&self, model: Id) -> Vec<Id> {
        let numbered = |child: &ObjectReference| {
            let position: usize = child.local_name.strip_prefix("layer-")?.parse().ok()?;
            Some((position, child.node_id))
        };
        let layers = self.children(model).iter().filter_map(numbered);
        layers.sorted().map(|(_, id)| id).collect()
    }

    /// What an object holds under names of its own.
    pub fn attributes(&self, id: Id) -> impl Iterator<Item = &ObjectReference> {
        self.children(id).iter().filter(|child| {
            let name = &*child.local_name;
            let is_layer = name.starts_with("layer-") || name.starts_with("layer_with_weights-");
            !is_layer && !LISTS.contains(&name)
        })
    }

    /// The layer that holds the table of this one.
    pub fn lookup(&self, layer: Id) -> Id {
        let inner = self.any_child(layer, &["_lookup_layer", "_index_lookup_layer"]);
        inner.unwrap_or(layer)
    }

    fn identifier(&self, id: Id) -> Option<&str> {
        Some(&self.get(id)?.user_object.as_ref()?.identifier)
    }

    /// Whether it is a list, a tuple or a dict.
    pub fn is_container(&self, id: Id) -> bool {
        let identifier = self.identifier(id).unwrap_or_default();
        identifier.starts_with("trackable_")
    }

    /// What Keras says of a layer or a model.
    pub fn layer(&self, id: Id) -> Option<&Value> {
        match self.identifier(id)? {
            "_tf_keras_metric" => None,
            _ => self.metadata.get(&id),
        }
    }

    pub fn can_hold_weights(&self, id: Id) -> bool {
        self.layer(id).is_some() || self.is_container(id)
    }

    /// The release of TensorFlow that wrote the file.
    pub fn release(&self) -> &str {
        &self.meta_graph.meta_info_def.tensorflow_version
    }

    /// A variable's value, or with a suffix such as `-keys` a part of a table.
    pub fn value(&self, id: Id, suffix: &str) -> Option<Tensor> {
        let tensors = &self.keys.nodes.get(usize::try_from(id).ok()?)?.tensors;
        let mut keys = tensors.iter().map(|tensor| &tensor.checkpoint_key);
        keys.find_map(|key| stored(&self.checkpoint, &format!("{key}{suffix}")))
    }

    fn constant(&self, id: Id) -> Option<Tensor> {
        let name = &self.get(id)?.constant.as_ref()?.operation;
        let nodes = &self.meta_graph.graph_def.node;
        let node = nodes.iter().find(|node| node.name == *name)?;
        let proto = node.attr("value")?.tensor.as_ref()?;
        Some(proto.constant(&self.blob).ok()?.tensor)
    }

    /// The constants that a function holds.
    pub fn captured(&self, function: Id) -> Option<Vec<Tensor>> {
        let function = self.get(function)?.function.as_ref()?;
        let name = function.concrete_functions.first()?;
        let mut traces = self.graph.concrete_functions.iter();
        let bound = &traces.find(|entry| entry.key == *name)?.value.bound_inputs;
        Some(bound.iter().filter_map(|&id| self.constant(id)).collect())
    }
}
