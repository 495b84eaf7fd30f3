//! The objects that TensorFlow 2 saves beside the graph: functions, and the variables that they
//! capture.

use itertools::Itertools;
use prost::Message;
use unmoor_formats::checkpoint::Checkpoint;
use unmoor_formats::proto::tensorflow::{
    MetaGraphDef, SavedObject, SavedObjectGraph, StructuredValue, TrackableObjectGraph,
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

/// The truths inside Python's lists, tuples and dicts.
fn truths(value: &StructuredValue) -> Vec<bool> {
    let items = value.list_value.iter().chain(&value.tuple_value);
    let in_dict = value.dict_value.iter().flat_map(|dict| &dict.fields);
    let in_tuple = value
        .named_tuple_value
        .iter()
        .flat_map(|tuple| &tuple.values);
    let named = in_dict.chain(in_tuple).flat_map(|pair| &pair.value);
    let inner = items.flat_map(|items| &items.values).chain(named);
    value
        .bool_value
        .into_iter()
        .chain(inner.flat_map(truths))
        .collect()
}

impl Objects {
    fn position_of(&self, holder: usize, attribute: &str) -> Option<usize> {
        let mut children = self.saved.nodes.get(holder)?.children.iter();
        Some(
            children
                .find(|child| child.local_name == attribute)?
                .node_id as usize,
        )
    }

    /// The saved object's function of this name, or else its signature.
    pub fn endpoint(&self, name: &str) -> Option<&SavedObject> {
        let is_function = |&id: &usize| {
            self.saved
                .nodes
                .get(id)
                .is_some_and(|object| !traces(object).is_empty())
        };
        let root = (name == "__call__").then_some(0).filter(is_function);
        let own = self.position_of(0, name).filter(is_function);
        let signature = || self.position_of(self.position_of(0, "signatures")?, name);
        self.saved.nodes.get(root.or(own).or_else(signature)?)
    }

    /// The traces of a function for which each flag, such as `training`, was off.
    pub fn traces_that_predict<'a>(&self, function: &'a SavedObject) -> Vec<&'a str> {
        let spec = function
            .function
            .iter()
            .flat_map(|function| &function.function_spec);
        let mut defaults = spec.flat_map(|spec| &spec.fullargspec).flat_map(truths);
        // With one flag, that is taken for `training`, which a layer always passes.
        let most_flags = if defaults.any(|is_on| is_on) {
            1
        } else {
            usize::MAX
        };
        let predicts = |name: &&str| {
            let entries = self
                .saved
                .concrete_functions
                .iter()
                .filter(|entry| entry.key == *name);
            let signatures = entries.flat_map(|entry| &entry.value.canonicalized_input_signature);
            let flags: Vec<bool> = signatures.flat_map(truths).collect();
            !flags.contains(&true) && flags.len() <= most_flags
        };
        traces(function)
            .iter()
            .map(String::as_str)
            .filter(predicts)
            .collect()
    }

    fn keys(&self, ids: impl Iterator<Item = usize>) -> Vec<&str> {
        let key = |id| match self.capture(id)? {
            Capture::Variable { key, .. } => Some(key),
            _ => None,
        };
        ids.unique().filter_map(key).collect()
    }

    /// The checkpoint's keys of the variables that the saved object lists, the trainable ones
    /// first.
    pub fn listed_variables(&self) -> Vec<&str> {
        let lists = ["trainable_variables", "variables"].into_iter();
        let lists = lists.filter_map(|list| self.saved.nodes.get(self.position_of(0, list)?));
        self.keys(
            lists
                .flat_map(|list| &list.children)
                .map(|child| child.node_id as usize),
        )
    }

    /// The same for the variables that a concrete function captures.
    pub fn captured_variables(&self, function: &str) -> Vec<&str> {
        let entries = self
            .saved
            .concrete_functions
            .iter()
            .filter(|entry| entry.key == function);
        let ids = entries
            .flat_map(|entry| &entry.value.bound_inputs)
            .map(|&id| id as usize);
        let variable = |id: usize| self.saved.nodes.get(id)?.variable.as_ref();
        self.keys(ids.sorted_by_key(|&id| variable(id).is_some_and(|variable| !variable.trainable)))
    }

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
