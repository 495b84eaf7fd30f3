//! The nodes of the graph or of one function, before they have names.

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::*;
use unmoor_graph::Tensor;
use unmoor_model::Names;

use super::kernels::Kernel;

/// Stands for a parameter of a function, and is not written as a node.
const PARAMETER: &str = "parameter";

/// A constant of no more elements is a setting: it is not named after its origin, and is never a
/// variable.
pub(super) const MAX_SETTING: usize = 4;

/// A node, with its value if it is a constant.
pub(super) type Written = (NodeDef, Option<Tensor>);

/// An output of a node in the same body.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Wire {
    pub node: usize,
    pub output: usize,
    pub dtype: DataType,
}

pub(super) struct Node {
    /// The name that it would like.
    pub name: String,
    pub op: &'static str,
    pub inputs: Vec<Wire>,
    pub attr: Vec<AttrEntry>,
    /// The value of a constant.
    pub tensor: Option<Tensor>,
}

#[derive(Default)]
pub(super) struct Body {
    pub nodes: Vec<Node>,
    parameters: Vec<Wire>,
}

impl Body {
    /// Adds a node, and gives its first output.
    pub fn add(
        &mut self,
        name: &str,
        op: &'static str,
        inputs: Vec<Wire>,
        attr: Vec<AttrEntry>,
        dtype: DataType,
    ) -> Wire {
        self.nodes.push(Node {
            name: name.into(),
            op,
            inputs,
            attr,
            tensor: None,
        });
        Wire {
            node: self.nodes.len() - 1,
            output: 0,
            dtype,
        }
    }

    pub fn constant(&mut self, name: &str, tensor: Tensor) -> Wire {
        let dtype = DataType::from(tensor.dtype());
        let wire = self.add(name, "Const", Vec::new(), attrs![dtype = dtype], dtype);
        self.nodes[wire.node].tensor = Some(tensor);
        wire
    }

    pub fn identity(&mut self, name: &str, wire: Wire) -> Wire {
        self.add(
            name,
            "Identity",
            vec![wire],
            attrs![T = wire.dtype],
            wire.dtype,
        )
    }

    pub fn parameter(&mut self, dtype: DataType) -> Wire {
        let wire = self.add(
            &format!("input_{}", self.parameters.len()),
            PARAMETER,
            Vec::new(),
            Vec::new(),
            dtype,
        );
        self.parameters.push(wire);
        wire
    }

    /// The nodes that these wires need, each with its constant, and the names of the wires' nodes.
    /// Those are named first.
    pub fn finish(
        self,
        kept: &[Wire],
        in_function: bool,
        names: &mut Names,
    ) -> (Vec<Written>, Vec<String>) {
        let mut named: Vec<Option<String>> = vec![None; self.nodes.len()];
        let mut is_needed = vec![false; self.nodes.len()];
        for wire in kept {
            is_needed[wire.node] = true;
            named[wire.node]
                .get_or_insert_with(|| names.unique(&node_name(&self.nodes[wire.node].name)));
        }
        for (at, node) in self.nodes.iter().enumerate().rev() {
            if is_needed[at] {
                for input in &node.inputs {
                    is_needed[input.node] = true;
                }
            }
        }
        for (at, node) in self.nodes.iter().enumerate() {
            if is_needed[at] {
                named[at].get_or_insert_with(|| names.unique(&node_name(&node.name)));
            }
        }
        let named = named
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect_vec();
        let ops = self.nodes.iter().map(|node| node.op).collect_vec();
        let refer =
            |wire: &Wire| reference(&named[wire.node], ops[wire.node], wire.output, in_function);
        let mut written = Vec::new();
        for (at, node) in self.nodes.into_iter().enumerate() {
            if is_needed[at] && node.op != PARAMETER {
                let def = NodeDef {
                    name: named[at].clone(),
                    op: node.op.into(),
                    input: node.inputs.iter().map(refer).collect(),
                    attr: node.attr,
                };
                written.push((def, node.tensor));
            }
        }
        let kept_names = kept.iter().map(|wire| named[wire.node].clone()).collect();
        (written, kept_names)
    }

    pub fn into_function(mut self, name: String, results: &[Wire]) -> FunctionDef {
        let copy = |(at, &wire): (usize, &Wire)| self.identity(&format!("output_{at}"), wire);
        let results = results.iter().enumerate().map(copy).collect_vec();
        let ends = [&self.parameters[..], &results].concat();
        let (nodes, names) = self.finish(&ends, true, &mut Names::default());
        let declare = |(wire, name): (&Wire, String)| ArgDef {
            name,
            r#type: wire.dtype.0,
            ..ArgDef::default()
        };
        let mut input_arg = ends.iter().zip(names).map(declare).collect_vec();
        let output_arg = input_arg.split_off(ends.len() - results.len());
        let returned = |arg: &ArgDef| StringEntry {
            key: arg.name.clone(),
            value: format!("{}:output:0", arg.name),
        };
        let with_value = |(mut node, tensor): Written| {
            if let Some(tensor) = tensor {
                node.attr.extend(attrs![value = TensorProto::of(&tensor)]);
            }
            node
        };
        FunctionDef {
            ret: output_arg.iter().map(returned).collect(),
            signature: OpDef {
                name,
                input_arg,
                output_arg,
            },
            node_def: nodes.into_iter().map(with_value).collect(),
            ..FunctionDef::default()
        }
    }
}

/// How an input names an output of a node. Inside a function, that takes the output's name in the
/// op's signature.
fn reference(node: &str, op: &str, output: usize, in_function: bool) -> String {
    match Kernel::of(op).map(|kernel| &kernel.outputs[..]) {
        _ if op == PARAMETER || !in_function && output == 0 => node.to_owned(),
        _ if !in_function => format!("{node}:{output}"),
        None => format!("{node}:output:{output}"),
        Some([(only, _)]) => format!("{node}:{only}:{output}"),
        Some(several) => format!("{node}:{}:0", several[output].0),
    }
}

/// The nearest name that TensorFlow allows a node.
pub(super) fn node_name(wanted: &str) -> String {
    let name = wanted.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"_.-/".contains(c),
        "_",
    );
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        name
    } else {
        format!("node{name}")
    }
}
