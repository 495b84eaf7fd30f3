//! Writes a legal model down as ONNX nodes. It decides nothing and infers nothing.

/// An op type with its attributes.
macro_rules! onnx {
    ($op_type:expr $(, $name:ident = $value:expr)*) => {(
        String::from($op_type),
        vec![$((stringify!($name), AttributeProto::from($value))),*],
    )};
}

mod control;
mod elementwise;
pub(crate) mod float16;
mod four_bits;
mod nodes;
#[cfg(test)]
mod tests;
mod workarounds;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

pub use four_bits::Packed;
use itertools::Itertools;
use unmoor_formats::proto::onnx::*;
use unmoor_graph::{DType, Fact, Kind, Scope, Tensor, Value};
use unmoor_model::ops::Op;
use unmoor_model::{Builder, Expr, IdMap, Live, Model, Names, SizeNames};
use unmoor_options::Request;

use crate::Onnx;

type Attributes<'a> = Vec<(&'a str, AttributeProto)>;

struct Lowering<'b> {
    b: &'b Builder,
    live: Rc<Live>,
    opset: i64,
    /// With `--float16`, the values that must stay as they are.
    keeps_float32: Option<IdMap<Value, bool>>,
    /// Whether a cast to float16 is the source's own, and so must round.
    rounds_halves: bool,
    names: Names,
    node_names: Names,
    value_names: IdMap<Value, Option<String>>,
    size_names: SizeNames<'b>,
    /// The nodes of the graph being written.
    nodes: Vec<NodeProto>,
    /// Nodes that turn stored weights into what the model computes with.
    preamble: Vec<NodeProto>,
    initializers: Vec<(String, Tensor)>,
    /// Those of the initializers that hold four bits for each element, by name.
    packed: HashMap<String, Packed>,
    packed_names: IdMap<Value, Option<String>>,
    domains: BTreeMap<String, i64>,
    /// How many recurrent ops read each sequence, by its name.
    sequence_readers: HashMap<String, i64>,
    /// The sizes that Resize nodes take, by the scope that computes them.
    resize_sizes: HashMap<Scope, Vec<Expr<'b>>>,
}

pub fn lower(model: &Model, opset: i64, request: &Request) -> Onnx {
    let b = &model.builder;
    let count = model.live().node_count();
    let mut lowering = Lowering {
        b,
        live: model.live(),
        opset,
        keeps_float32: request.float16().then(|| float16::other_uses(model)),
        rounds_halves: crate::half::is_asked(request) != Ok(true),
        names: Names::with_capacity(2 * count),
        node_names: Names::with_capacity(count),
        value_names: IdMap::default(),
        size_names: model.size_names(),
        nodes: Vec::new(),
        preamble: Vec::new(),
        initializers: Vec::new(),
        packed: HashMap::new(),
        packed_names: IdMap::default(),
        resize_sizes: HashMap::default(),
        sequence_readers: HashMap::new(),
        domains: request
            .extra_opsets()
            .iter()
            .map(|(domain, version)| (domain.clone(), i64::from(*version)))
            .chain([(String::new(), opset)])
            .collect(),
    };
    let inputs = model
        .inputs
        .iter()
        .map(|port| lowering.declare_input(&port.name, b.expr(port.value)))
        .collect_vec();
    for (input, default) in &model.defaults {
        if let Some(tensor) = b.expr(*default).constant()
            && let Some(name) = &lowering.value_names[*input]
        {
            lowering.initializers.push((name.clone(), tensor));
        }
    }
    let results = model
        .outputs
        .iter()
        .map(|port| (&*port.name, b.expr(port.value)))
        .collect_vec();
    let mut graph = lowering.graph(Scope::ROOT, "main", inputs, &results);
    graph.node.splice(..0, lowering.preamble);
    Onnx {
        graph,
        initializers: lowering.initializers,
        packed: lowering.packed,
        metadata: Vec::new(),
        opsets: lowering.domains.into_iter().collect(),
    }
}

impl<'b> Lowering<'b> {
    fn declare_input(&mut self, name: &str, input: Expr<'b>) -> ValueInfoProto {
        let name = self.names.unique(name);
        self.value_names[input.id()] = Some(name.clone());
        self.describe(name, &input.fact())
    }

    fn describe(&self, name: String, fact: &Fact) -> ValueInfoProto {
        let dimension = |&dim: &unmoor_graph::Dim| Dimension {
            dim_value: dim.known(),
            dim_param: self.size_names.of(dim),
        };
        let is_list = matches!(fact.kind, Kind::List { .. });
        let shape = match &fact.shape {
            Some(shape) if !is_list => Some(TensorShapeProto {
                dim: shape.iter().map(dimension).collect(),
            }),
            _ => None,
        };
        let tensor = TypeProto {
            tensor_type: Some(TensorType {
                elem_type: data_type(fact.dtype),
                shape,
            }),
            sequence_type: None,
        };
        let list = |elem_type| TypeProto {
            tensor_type: None,
            sequence_type: Some(Box::new(SequenceType { elem_type })),
        };
        ValueInfoProto {
            name,
            r#type: if is_list { list(tensor) } else { tensor },
        }
    }

    /// The name of a value. A constant is stored the first time that it is named.
    fn name(&mut self, value: Expr<'b>) -> String {
        if value.is_absent() {
            return String::new();
        }
        if let Some(name) = &self.value_names[value.id()] {
            return name.clone();
        }
        let origin = value.origin();
        let name = match value.constant() {
            // Small constants are shared by many nodes, so the first one's name would mislead.
            Some(tensor) if tensor.len() <= 4 && tensor.dtype().is_integer() => {
                self.store(&format!("ints_{}", tensor.ints().iter().join("_")), tensor)
            }
            Some(tensor) if tensor.len() == 1 && tensor.dtype().is_float() => {
                self.store(&format!("float_{}", tensor.floats()[0] as f32), tensor)
            }
            Some(tensor) if self.may_halve(value) && float16::survives(&tensor) => {
                self.store_halved(&origin.name, &tensor)
            }
            Some(tensor) => self.store(&origin.name, tensor),
            None => self.names.unique(&origin.name),
        };
        self.value_names[value.id()] = Some(name.clone());
        name
    }

    fn store(&mut self, wanted: &str, tensor: Tensor) -> String {
        let name = self.names.unique(wanted);
        self.initializers.push((name.clone(), tensor));
        name
    }

    fn may_halve(&self, value: Expr) -> bool {
        self.keeps_float32
            .as_ref()
            .is_some_and(|keeps| !keeps[value.id()])
    }

    fn store_halved(&mut self, wanted: &str, tensor: &Tensor) -> String {
        let name = self.names.unique(wanted);
        let stored = self.store(&format!("{name}/float16"), tensor.cast(DType::F16));
        let attributes = vec![("to", DType::F32.into())];
        self.push("Cast", &name, vec![stored], vec![name.clone()], attributes);
        self.preamble.extend(self.nodes.pop());
        name
    }

    fn push(
        &mut self,
        op_type: &str,
        name: &str,
        mut input: Vec<String>,
        output: Vec<String>,
        attributes: Attributes,
    ) {
        while input.last().is_some_and(String::is_empty) {
            input.pop();
        }
        let attribute = attributes
            .into_iter()
            .map(|(name, value)| AttributeProto {
                name: name.into(),
                ..value
            })
            .collect();
        let (domain, op_type) = op_type.rsplit_once('.').unwrap_or(("", op_type));
        self.domains
            .entry(domain.into())
            .or_insert(if domain == "ai.onnx.ml" { 2 } else { 1 });
        let name = self.node_names.unique(name);
        self.nodes.push(NodeProto {
            input,
            output,
            name,
            op_type: op_type.into(),
            attribute,
            domain: domain.into(),
        });
    }

    fn graph(
        &mut self,
        scope: Scope,
        name: &str,
        input: Vec<ValueInfoProto>,
        results: &[(&str, Expr<'b>)],
    ) -> GraphProto {
        let outer_nodes = std::mem::take(&mut self.nodes);
        self.nodes.reserve(self.live.nodes_in(scope).len());
        let mut output = Vec::new();
        for &(wanted, value) in results {
            let is_echo =
                scope == Scope::ROOT && self.value_names[value.id()].as_deref() == Some(wanted);
            let name = if is_echo {
                wanted.to_owned()
            } else {
                self.names.unique(wanted)
            };
            if value.def().is_some() && value.scope() == scope {
                self.value_names[value.id()].get_or_insert_with(|| name.clone());
            }
            output.push(self.describe(name, &value.fact()));
        }
        for id in self.live.nodes_in(scope).to_vec() {
            let applied = self.b.applied(id);
            match applied.node.op {
                Op::If => self.branch(&applied),
                Op::Loop => self.repeat(&applied),
                _ => self.node(&applied),
            }
        }
        for (declared, &(_, value)) in output.iter().zip(results) {
            let source = self.name(value);
            let target = declared.name.clone();
            if source != target {
                self.copy(value, source, target);
            }
        }
        let node = std::mem::replace(&mut self.nodes, outer_nodes);
        let value_info = self.resize_targets(scope);
        GraphProto {
            node,
            name: name.into(),
            input,
            output,
            value_info,
        }
    }

    /// Declares the computed sizes that Resize takes. Where ONNX cannot infer their number, it
    /// takes it to be 0 and rejects the file.
    fn resize_targets(&self, scope: Scope) -> Vec<ValueInfoProto> {
        let declare = |sizes: &Expr| {
            let name = self.value_names[sizes.id()].clone()?;
            Some(self.describe(
                name,
                &Fact::new(DType::I64, vec![unmoor_graph::Dim::Known(4)]),
            ))
        };
        self.resize_sizes
            .get(&scope)
            .into_iter()
            .flatten()
            .unique_by(|sizes| sizes.id())
            .filter_map(declare)
            .collect()
    }

    /// Gives a value a second name.
    fn copy(&mut self, value: Expr<'b>, source: String, target: String) {
        if !value.is_list() || self.opset >= 14 {
            return self.push(
                "Identity",
                &target.clone(),
                vec![source],
                vec![target],
                Vec::new(),
            );
        }
        // Identity takes no list before opset 14.
        let longer = self.names.unique(&target);
        let filler = self.name(self.b.scalar(value.dtype(), 0.0));
        self.push(
            "SequenceInsert",
            &target,
            vec![source, filler],
            vec![longer.clone()],
            Vec::new(),
        );
        self.push(
            "SequenceErase",
            &target.clone(),
            vec![longer],
            vec![target],
            Vec::new(),
        );
    }
}
