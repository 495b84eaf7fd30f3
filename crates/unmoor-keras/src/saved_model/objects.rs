//! The objects that a SavedModel records: layers, lists, variables, and the attributes between them.

use std::collections::HashMap;

use prost::Message;
use serde_json::Value;
use unmoor_formats::checkpoint::Checkpoint;
use unmoor_formats::proto::decode;
use unmoor_formats::proto::tensorflow::{
    ConcreteFunctionEntry, MetaGraphDef, ObjectReference, SavedConstant, SavedFunction, SavedModel,
    SerializedTensor,
};
use unmoor_formats::{Error, Location};
use unmoor_graph::{Blob, Tensor};
use unmoor_model::{Code, Finding};

use crate::Result;
use crate::config::json;

#[derive(Clone, PartialEq, Message)]
struct ObjectGraph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Object>,
    #[prost(message, repeated, tag = "2")]
    concrete_functions: Vec<ConcreteFunctionEntry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Object {
    #[prost(message, repeated, tag = "1")]
    pub children: Vec<ObjectReference>,
    #[prost(message, repeated, tag = "3")]
    pub slots: Vec<Slot>,
    #[prost(message, optional, tag = "4")]
    user_object: Option<UserObject>,
    #[prost(message, optional, tag = "6")]
    function: Option<SavedFunction>,
    #[prost(message, optional, tag = "7")]
    pub variable: Option<Variable>,
    #[prost(message, optional, tag = "9")]
    constant: Option<SavedConstant>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Variable {
    #[prost(bool, tag = "3")]
    pub is_trainable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    #[prost(int32, tag = "1")]
    pub weight: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(int32, tag = "3")]
    pub variable: i32,
}

#[derive(Clone, PartialEq, Message)]
struct UserObject {
    #[prost(string, tag = "1")]
    identifier: String,
    /// Up to TensorFlow 2.4.
    #[prost(string, tag = "3")]
    metadata: String,
}

/// `keras_metadata.pb`.
#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Described>,
}

#[derive(Clone, PartialEq, Message)]
struct Described {
    #[prost(int32, tag = "2")]
    id: i32,
    #[prost(string, tag = "5")]
    metadata: String,
}

/// The checkpoint's own graph, which numbers the objects alike.
#[derive(Clone, PartialEq, Message)]
struct Keys {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Keyed>,
}

#[derive(Clone, PartialEq, Message)]
struct Keyed {
    #[prost(message, repeated, tag = "2")]
    tensors: Vec<SerializedTensor>,
}

/// An object's position in the graph.
pub type Id = i32;

pub const ROOT: Id = 0;

pub struct Objects {
    graph: ObjectGraph,
    /// What Keras says of its layers, models and metrics.
    metadata: HashMap<Id, Value>,
    keys: Keys,
    meta_graph: MetaGraphDef,
    blob: Blob,
    pub checkpoint: Checkpoint,
}

impl Objects {
    /// Reads `saved_model.pb` and what lies beside it.
    pub fn open(file: &Location) -> Result<Self> {
        let (blob, folder) = (file.read()?, file.parent());
        let damaged = |place: &Location, cause: &dyn std::fmt::Display| {
            Error::damaged(place, format!("it is cut short or corrupt: {cause}"))
        };
        let model = decode::<SavedModel>(blob.bytes()).map_err(|cause| damaged(file, &cause))?;
        let meta_graph = model.meta_graphs.into_iter().next().unwrap_or_default();
        let encoded = meta_graph
            .object_graph_def
            .first()
            .cloned()
            .unwrap_or_default();
        let graph = ObjectGraph::decode(encoded).map_err(|cause| damaged(file, &cause))?;
        let inline = graph
            .nodes
            .iter()
            .zip(0..)
            .filter_map(|(node, id)| Some((id, node.user_object.as_ref()?.metadata.clone())));
        let mut texts: Vec<_> = inline.filter(|(_, text)| !text.is_empty()).collect();
        if let Some(beside) = folder.child("keras_metadata.pb") {
            let described = Metadata::decode(beside.read()?.bytes())
                .map_err(|cause| damaged(&beside, &cause))?;
            texts.extend(
                described
                    .nodes
                    .into_iter()
                    .map(|node| (node.id, node.metadata)),
            );
        }
        let parse = |(id, text): (Id, String)| {
            Ok((
                id,
                json::parse(text.as_bytes()).map_err(|cause| damaged(&folder, &cause))?,
            ))
        };
        let metadata: HashMap<_, _> = texts.into_iter().map(parse).collect::<Result<_>>()?;
        if !metadata
            .get(&ROOT)
            .is_some_and(|root| root["class_name"].is_string())
        {
            let cause = "this SavedModel does not describe Keras layers: Keras 2's model.save() did not write it";
            let advice =
                "Convert it to ONNX, or call it in Keras 3 through keras.layers.TFSMLayer.";
            return Err(Finding::new(Code::NotAModel, cause, advice).at(&folder));
        }
        let checkpoint = folder
            .child("variables")
            .map(|folder| Checkpoint::open(&folder, "variables"))
            .transpose()?
            .flatten();
        let checkpoint = checkpoint.ok_or_else(|| Error::MissingShard {
            place: format!("{folder}/variables/variables.index"),
        })?;
        let mut objects = Self {
            graph,
            metadata,
            keys: Keys::default(),
            meta_graph,
            blob,
            checkpoint,
        };
        let encoded = objects
            .stored("_CHECKPOINTABLE_OBJECT_GRAPH")
            .and_then(|graph| graph.strings().first().cloned());
        objects.keys =
            Keys::decode(encoded.unwrap_or_default()).map_err(|cause| damaged(&folder, &cause))?;
        Ok(objects)
    }

    pub fn count(&self) -> usize {
        self.graph.nodes.len()
    }

    pub fn get(&self, id: Id) -> Option<&Object> {
        self.graph.nodes.get(usize::try_from(id).ok()?)
    }

    pub fn children(&self, id: Id) -> &[ObjectReference] {
        self.get(id).map_or(&[], |object| &object.children)
    }

    pub fn child(&self, id: Id, name: &str) -> Option<Id> {
        self.children(id)
            .iter()
            .find(|child| child.local_name == name)
            .map(|child| child.node_id)
    }

    /// The items of the list that an attribute holds.
    pub fn list(&self, id: Id, name: &str) -> impl Iterator<Item = Id> {
        self.child(id, name)
            .into_iter()
            .flat_map(|list| self.children(list))
            .map(|item| item.node_id)
    }

    /// Whether it is a list, a tuple or a dict.
    pub fn is_container(&self, id: Id) -> bool {
        self.get(id)
            .and_then(|object| object.user_object.as_ref())
            .is_some_and(|object| object.identifier.starts_with("trackable_"))
    }

    /// What Keras says of a layer or a model.
    pub fn layer(&self, id: Id) -> Option<&Value> {
        let is_metric = self.get(id)?.user_object.as_ref()?.identifier == "_tf_keras_metric";
        self.metadata.get(&id).filter(|_| !is_metric)
    }

    /// The release of TensorFlow that wrote the file.
    pub fn release(&self) -> &str {
        &self.meta_graph.meta_info_def.tensorflow_version
    }

    fn stored(&self, key: &str) -> Option<Tensor> {
        let variable = self.checkpoint.variables.get(key)?;
        variable
            .read(&variable.whole())
            .map(|constant| constant.tensor)
    }

    /// A variable's value, or with a suffix such as `-keys` a part of a table.
    pub fn value(&self, id: Id, suffix: &str) -> Option<Tensor> {
        let tensors = &self.keys.nodes.get(usize::try_from(id).ok()?)?.tensors;
        tensors
            .iter()
            .find_map(|tensor| self.stored(&format!("{}{suffix}", tensor.checkpoint_key)))
    }

    /// The constants that a function holds.
    pub fn captured(&self, function: Id) -> Option<Vec<Tensor>> {
        let name = self
            .get(function)?
            .function
            .as_ref()?
            .concrete_functions
            .first()?;
        let bound = &self
            .graph
            .concrete_functions
            .iter()
            .find(|entry| entry.key == *name)?
            .value
            .bound_inputs;
        let constant = |&id: &Id| {
            let name = &self.get(id)?.constant.as_ref()?.operation;
            let node = self
                .meta_graph
                .graph_def
                .node
                .iter()
                .find(|node| node.name == *name)?;
            Some(
                node.attr("value")?
                    .tensor
                    .as_ref()?
                    .constant(&self.blob)
                    .ok()?
                    .tensor,
            )
        };
        Some(bound.iter().filter_map(constant).collect())
    }
}
