//! Calls a concrete function of a saved object, for models that were saved without a signature.

use prost::Message;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{MetaGraphDef, SavedObjectGraph, TrackableObjectGraph};
use unmoor_model::{Code, Finding, Port};

use crate::import::{Importer, Item};

/// The names of the concrete functions of the root object's `__call__`.
fn calls(objects: &SavedObjectGraph) -> Option<&[String]> {
    let call = objects
        .nodes
        .first()?
        .children
        .iter()
        .find(|child| child.local_name == "__call__")?;
    Some(
        &objects
            .nodes
            .get(call.node_id as usize)?
            .function
            .as_ref()?
            .concrete_functions,
    )
}

/// A concrete function, with a value for each of its arguments.
pub struct Concrete<'b> {
    pub name: String,
    pub arguments: Vec<Item<'b>>,
    pub inputs: Vec<Port>,
}

impl<'b> Importer<'_, 'b> {
    pub fn concrete_function(
        &self,
        meta_graph: &MetaGraphDef,
        position: usize,
    ) -> Result<Concrete<'b>, Finding> {
        let objects = meta_graph
            .object_graph_def
            .first()
            .and_then(|bytes| SavedObjectGraph::decode(bytes.clone()).ok())
            .unwrap_or_default();
        let names = calls(&objects).unwrap_or_default();
        let cause = format!(
            "the saved object's __call__ has {} concrete functions",
            names.len()
        );
        let unknown = Finding::new(
            Code::UnknownName,
            cause,
            "Count them from 0, or use --signature_def.",
        )
        .at("--concrete_function");
        let name = names.get(position).ok_or(unknown)?;
        let function = self.library.get(name)?;
        let bound = objects
            .concrete_functions
            .iter()
            .find(|entry| entry.key == *name)
            .map_or(&[][..], |entry| &entry.value.bound_inputs);

        let (mut arguments, mut inputs) = (Vec::new(), Vec::new());
        let free = function
            .signature
            .input_arg
            .len()
            .saturating_sub(bound.len());
        for (position, argument) in function.signature.input_arg[..free].iter().enumerate() {
            let attributes = function
                .arg_attr
                .iter()
                .filter(|entry| entry.key as usize == position)
                .flat_map(|entry| &entry.value.attr);
            let attribute = |name: &str| {
                attributes
                    .clone()
                    .find(|entry| entry.key == name)
                    .map(|entry| &entry.value)
            };
            let shape = attribute("_output_shapes")
                .and_then(|shapes| shapes.list.as_ref()?.shape.first()?.sizes());
            let name = attribute("_user_specified_name")
                .and_then(|name| name.s.as_ref())
                .map_or(argument.name.as_str().into(), |name| {
                    String::from_utf8_lossy(name)
                });
            self.b.enter(&*name, "argument");
            let input = self.new_input(DataType(argument.r#type), shape.as_deref());
            arguments.push(input.into());
            inputs.push(Port::new(name, input));
        }
        let keys = self.source.checkpoint.as_ref().and_then(|checkpoint| {
            let graph = checkpoint.variables.get("_CHECKPOINTABLE_OBJECT_GRAPH")?;
            TrackableObjectGraph::decode(
                graph
                    .read(&graph.whole())?
                    .tensor
                    .strings()
                    .first()?
                    .clone(),
            )
            .ok()
        });
        let capture = |id: usize| {
            let object = objects.nodes.get(id)?;
            match &object.variable {
                Some(variable) => Some(
                    self.saved_variable(
                        &variable.name,
                        &keys
                            .as_ref()?
                            .nodes
                            .get(id)?
                            .attributes
                            .first()?
                            .checkpoint_key,
                    ),
                ),
                None => self.constant_node(&object.constant.as_ref()?.operation),
            }
        };
        let advice = "Save the model with a signature, and convert that.";
        let opaque = || {
            self.b.refuse(
                Finding::new(
                    Code::UnsupportedOption,
                    "the function uses a table or an asset",
                    advice,
                )
                .at("--concrete_function"),
            )
        };
        arguments.extend(
            bound
                .iter()
                .map(|&id| capture(id as usize).unwrap_or_else(|| opaque().into())),
        );
        Ok(Concrete {
            name: name.clone(),
            arguments,
            inputs,
        })
    }
}
