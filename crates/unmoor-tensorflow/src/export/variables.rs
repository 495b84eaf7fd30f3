//! Turns the weights of a graph into variables, and adds the saver that TensorFlow's loaders
//! restore them with.

use std::collections::BTreeMap;

use itertools::Itertools;
use prost::Message;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{AttrEntry, NodeDef, TensorProto, TensorShapeProto};
use unmoor_graph::{DType, Tensor};
use unmoor_model::Names;

use super::body::{MAX_SETTING, Written};

/// The fields of a MetaGraphDef that tell of variables.
#[derive(Message)]
pub(super) struct Restoration {
    #[prost(message, optional, tag = 3)]
    saver_def: Option<SaverDef>,
    #[prost(btree_map = "string, message", tag = 4)]
    collection_def: BTreeMap<String, CollectionDef>,
}

#[derive(Message)]
struct SaverDef {
    #[prost(string, tag = 1)]
    filename_tensor_name: String,
    #[prost(string, tag = 2)]
    save_tensor_name: String,
    #[prost(string, tag = 3)]
    restore_op_name: String,
    #[prost(int32, tag = 7)]
    version: i32,
}

#[derive(PartialEq, Message)]
struct CollectionDef {
    #[prost(message, required, tag = 2)]
    bytes_list: VariableList,
}

#[derive(PartialEq, Message)]
struct VariableList {
    #[prost(message, repeated, tag = 1)]
    value: Vec<VariableDef>,
}

#[derive(PartialEq, Message)]
struct VariableDef {
    #[prost(string, tag = 1)]
    variable_name: String,
    #[prost(string, tag = 2)]
    initializer_name: String,
    #[prost(string, tag = 3)]
    snapshot_name: String,
    #[prost(bool, tag = 5)]
    is_resource: bool,
}

/// A graph that reads its weights from a checkpoint.
#[derive(Default)]
pub(super) struct Thawed {
    pub nodes: Vec<Written>,
    pub weights: BTreeMap<String, Tensor>,
    pub restoration: Restoration,
    names: Names,
    /// For each variable, the node that reads it.
    reads: FxHashMap<String, String>,
}

impl Thawed {
    pub fn of(frozen: Vec<Written>, names: Names) -> Self {
        let mut thawed = Self {
            names,
            ..Self::default()
        };
        for (mut node, tensor) in frozen {
            match tensor {
                Some(weight) if weight.dtype().is_float() && weight.len() > MAX_SETTING => {
                    thawed.add_variable(node.name, weight);
                }
                tensor => {
                    for input in &mut node.input {
                        if let Some(read) = thawed.reads.get(input) {
                            input.clone_from(read);
                        }
                    }
                    thawed.nodes.push((node, tensor));
                }
            }
        }
        if !thawed.weights.is_empty() {
            thawed.add_saver();
        }
        thawed
    }

    fn add(&mut self, name: &str, op: &str, input: Vec<String>, attr: Vec<AttrEntry>) -> String {
        let name = self.names.unique(name);
        self.nodes.push((
            NodeDef {
                name: name.clone(),
                op: op.into(),
                input,
                attr,
            },
            None,
        ));
        name
    }

    fn add_strings(
        &mut self,
        name: &str,
        strings: impl IntoIterator<Item = String>,
        shape: &[usize],
    ) -> String {
        let tensor =
            Tensor::from_strings(strings.into_iter().map(Into::into).collect()).reshape(shape);
        self.add(
            name,
            "Const",
            Vec::new(),
            attrs![dtype = DType::Str, value = TensorProto::of(&tensor)],
        )
    }

    fn add_variable(&mut self, name: String, weight: Tensor) {
        let dtype = weight.dtype();
        let shape = TensorProto::outline(&weight).tensor_shape;
        let attr = attrs![dtype = dtype, shape = shape, shared_name = &*name];
        self.nodes.push((
            NodeDef {
                name: name.clone(),
                op: "VarHandleOp".into(),
                input: Vec::new(),
                attr,
            },
            None,
        ));
        let read = self.add(
            &format!("{name}/Read"),
            "ReadVariableOp",
            vec![name.clone()],
            attrs![dtype = dtype],
        );
        self.reads.insert(name.clone(), read);
        self.weights.insert(name, weight);
    }

    fn add_saver(&mut self) {
        let (keys, types): (Vec<_>, Vec<_>) = self
            .weights
            .iter()
            .map(|(name, weight)| (name.clone(), DataType::from(weight.dtype())))
            .unzip();
        let default = self.add_strings("save/filename", ["model".to_owned()], &[]);
        let attr = attrs![dtype = DType::Str, shape = TensorShapeProto::default()];
        let filename = self.add("save/Const", "PlaceholderWithDefault", vec![default], attr);
        let request = vec![
            filename.clone(),
            self.add_strings("save/tensor_names", keys.clone(), &[keys.len()]),
            self.add_strings(
                "save/shape_and_slices",
                vec![String::new(); keys.len()],
                &[keys.len()],
            ),
        ];
        let values = request
            .iter()
            .chain(keys.iter().map(|key| &self.reads[key]))
            .cloned()
            .collect();
        let save = self.add(
            "save/SaveV2",
            "SaveV2",
            values,
            attrs![dtypes = types.clone()],
        );
        let after_save = vec![filename.clone(), format!("^{save}")];
        let saved = self.add(
            "save/control_dependency",
            "Identity",
            after_save,
            attrs![T = DType::Str],
        );
        let restore = self.add(
            "save/RestoreV2",
            "RestoreV2",
            request,
            attrs![dtypes = types.clone()],
        );
        let declare = |(at, (key, dtype)): (usize, (String, DataType))| {
            let inputs = vec![key.clone(), format!("{restore}:{at}")];
            VariableDef {
                initializer_name: self.add(
                    "save/Assign",
                    "AssignVariableOp",
                    inputs,
                    attrs![dtype = dtype],
                ),
                variable_name: format!("{key}:0"),
                snapshot_name: format!("{}:0", self.reads[&key]),
                is_resource: true,
            }
        };
        let value = keys
            .into_iter()
            .zip(types)
            .enumerate()
            .map(declare)
            .collect_vec();
        let assignments = value
            .iter()
            .map(|variable| format!("^{}", variable.initializer_name))
            .collect();
        self.restoration = Restoration {
            saver_def: Some(SaverDef {
                filename_tensor_name: format!("{filename}:0"),
                save_tensor_name: format!("{saved}:0"),
                restore_op_name: self.add("save/restore_all", "NoOp", assignments, attrs![]),
                version: 2,
            }),
            collection_def: [(
                "variables".into(),
                CollectionDef {
                    bytes_list: VariableList { value },
                },
            )]
            .into(),
        };
    }
}
