//! The objects that TensorFlow 2 saves beside the graph: functions, and the variables that they
//! capture.

use prost::Message;
use unmoor_formats::checkpoint::Checkpoint;
use unmoor_formats::proto::tensorflow::{
    MetaGraphDef, SavedObject, SavedObjectGraph, TrackableObjectGraph,
};

/// The key under which a checkpoint describes the same objects.
const OBJECT_GRAPH_KEY: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";
/// The functions that Keras 2 adds to a model for its own loader.
const KERAS_HELPERS: [&str; 2] = [
    "call_and_return_all_conditional_losses",
    "_default_save_signature",
];

#[derive(Default)]
pub struct Objects {
    saved: SavedObjectGraph,
    /// The same objects at the same positions, with their keys in the checkpoint.
    checkpointed: TrackableObjectGraph,
}

/// A `tf.function` that a user can call on the loaded model.
pub struct Callable<'a> {
    pub name: &'a str,
    /// The names of its concrete functions in the graph's library.
    pub traces: &'a [String],
}

/// What a concrete function takes after its arguments.
pub enum Capture<'a> {
    Variable {
        name: &'a str,
        key: &'a str,
    },
    /// The Const node with this name.
    Constant(&'a str),
    /// A table or an asset, or an object that the file does not describe.
    Other,
}

fn checkpointed_objects(checkpoint: &Checkpoint) -> Option<TrackableObjectGraph> {
    let variable = checkpoint.variables.get(OBJECT_GRAPH_KEY)?;
    let tensor = variable.read(&variable.whole())?.tensor;
    TrackableObjectGraph::decode(tensor.strings().first()?.clone()).ok()
}

fn traces(object: &SavedObject) -> &[String] {
    match (&object.function, &object.bare_concrete_function) {
        (Some(function), _) => &function.concrete_functions,
        (_, Some(concrete)) => std::slice::from_ref(&concrete.concrete_function_name),
        _ => &[],
    }
}

impl Objects {
    /// The objects of a meta graph. One of TensorFlow 1 has none.
    pub fn read(meta_graph: &MetaGraphDef, checkpoint: Option<&Checkpoint>) -> Self {
        let Some(bytes) = meta_graph.object_graph_def.first() else {
            return Self::default();
        };
        Self {
            saved: SavedObjectGraph::decode(bytes.clone()).unwrap_or_default(),
            checkpointed: checkpoint
                .and_then(checkpointed_objects)
                .unwrap_or_default(),
        }
    }

    /// The traced functions of the saved object. If it is a function itself, that is `__call__`.
    pub fn callables(&self) -> Vec<Callable<'_>> {
        let Some(root) = self.saved.nodes.first() else {
            return Vec::new();
        };
        let mut callables = vec![Callable {
            name: "__call__",
            traces: traces(root),
        }];
        for child in &root.children {
            let name = &*child.local_name;
            if let Some(object) = self.saved.nodes.get(child.node_id as usize)
                && !KERAS_HELPERS.contains(&name)
            {
                callables.push(Callable {
                    name,
                    traces: traces(object),
                });
            }
        }
        callables.retain(|callable| !callable.traces.is_empty());
        callables
    }

    /// What the concrete function with this name captures, in order.
    pub fn captures(&self, function: &str) -> Vec<Capture<'_>> {
        let entry = self
            .saved
            .concrete_functions
            .iter()
            .find(|entry| entry.key == function);
        let ids = entry.iter().flat_map(|entry| &entry.value.bound_inputs);
        ids.map(|&id| self.capture(id as usize).unwrap_or(Capture::Other))
            .collect()
    }

    fn capture(&self, id: usize) -> Option<Capture<'_>> {
        let object = self.saved.nodes.get(id)?;
        let Some(variable) = &object.variable else {
            return Some(Capture::Constant(&object.constant.as_ref()?.operation));
        };
        let stored = self
            .checkpointed
            .nodes
            .get(id)
            .and_then(|node| node.attributes.first());
        // Without a key, reading the variable tells that its weights are missing.
        let key = stored.map_or("", |stored| &stored.checkpoint_key);
        Some(Capture::Variable {
            name: &variable.name,
            key,
        })
    }
}
