//! Spells the op layers of Keras 2 with `keras.ops`. A rule gives `None` for what it cannot spell exactly.

mod arithmetic;
mod layout;
mod modules;

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::graph::{Given, Graph, Known};
pub use modules::module_of_op;
use unmoor_keras::config::{Argument, Layer, Node, Provider, Reference, dtype_named, json};
use unmoor_keras::layers::{is_channels_last, op_function};

/// Whether a name is among some that are separated by spaces.
fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

/// One call of a TensorFlow function, with the arguments that were read so far.
struct Op<'a> {
    graph: &'a mut Graph,
    layer: &'a Layer,
    node: &'a Node<Reference>,
    known: Option<&'a Known>,
    read: HashSet<&'a str>,
}

/// Whether the layer's rule may need the shape or the type of its output.
pub fn needs_output(layer: &Layer) -> bool {
    layer.provider == Provider::TensorFlow
        && matches!(&*op_function(layer), "reshape" | "mean" | "reduce_mean")
}

/// Adds the ops that stand for an op layer, and gives the first output of the last.
pub fn translate(
    graph: &mut Graph,
    layer: &Layer,
    node: &Node<Reference>,
    known: Option<&Known>,
) -> Option<Reference> {
    let read = HashSet::from([
        "name",
        "trainable",
        "function",
        "constants",
        "autocast",
        "batch_shape",
    ]);
    let (name, mut op) = (
        op_function(layer),
        Op {
            graph,
            layer,
            node,
            known,
            read,
        },
    );
    let result = arithmetic::apply(&mut op, &name).or_else(|| layout::apply(&mut op, &name))?;
    let is_off = |value: &Value| matches!(value, Value::Null | Value::Bool(false));
    let options = layer
        .options
        .iter()
        .filter(|(key, value)| !is_off(value) && *key != "dtype")
        .map(|(key, _)| key);
    let named = node
        .named
        .iter()
        .filter(|(_, given)| !matches!(given, Argument::Plain(value) if is_off(value)));
    let is_all_read = options
        .chain(named.map(|(key, _)| key))
        .all(|key| op.read.contains(&**key));
    result.tensors().pop().filter(|_| is_all_read)
}

/// A list of numbers becomes an array. A single one stays as it is, and so takes the other operand's type.
fn as_operand(given: Given) -> Option<Given> {
    match given {
        Argument::Plain(value @ Value::Array(_)) => {
            let leaves = json::leaves(&value);
            let dtype = match leaves.iter().all(|leaf| leaf.is_i64()) {
                true => "int32",
                false if leaves.iter().all(|leaf| leaf.is_boolean()) => "bool",
                false => leaves
                    .iter()
                    .all(|leaf| json::number(leaf).is_some())
                    .then_some("float32")?,
            };
            Some(Argument::Plain(
                json!({"class_name": "__numpy__", "config": {"value": value, "dtype": dtype}}),
            ))
        }
        Argument::Plain(ref value) if !value.is_boolean() && json::number(value).is_none() => None,
        Argument::List(_) | Argument::Slice(_) => None,
        other => Some(other),
    }
}

impl<'a> Op<'a> {
    /// Whether the layer holds a node of a graph, whose arguments are all positional, and not a Python function.
    fn is_node(&self) -> bool {
        self.layer.class == "TensorFlowOpLayer"
    }

    /// An argument, by any of its names or else by its position, unless it is `None`.
    fn given(&mut self, position: usize, names: &'a str) -> Option<Given> {
        self.read.extend(names.split(' '));
        // The option `dtype` is the layer's and not the function's.
        let option = |name| {
            self.layer
                .option(name)
                .filter(|_| name != "dtype")
                .cloned()
                .map(Argument::Plain)
        };
        let by_name = names
            .split(' ')
            .find_map(|name| self.node.named.get(name).cloned().or_else(|| option(name)));
        by_name
            .or_else(|| self.node.positional.get(position).cloned())
            .filter(|given| !given.is_none())
    }

    fn operand(&mut self, position: usize, names: &'a str) -> Option<Given> {
        as_operand(self.given(position, names)?)
    }

    /// The first argument.
    fn subject(&mut self) -> Option<Given> {
        match self.given(0, "")? {
            // Some versions of Keras list even a sole tensor.
            Argument::List(mut items) if items.len() == 1 => as_operand(items.remove(0)),
            given => as_operand(given),
        }
    }

    /// An argument that must be known now.
    fn fixed(&mut self, position: usize, names: &'a str, default: Value) -> Option<Value> {
        match self.given(position, names) {
            Some(Argument::Plain(value)) => Some(value),
            Some(_) => None,
            None => Some(default),
        }
    }

    fn needed(&mut self, position: usize, names: &'a str) -> Option<Value> {
        self.fixed(position, names, Value::Null)
            .filter(|value| !value.is_null())
    }

    fn flag(&mut self, position: usize, names: &'a str) -> Option<bool> {
        self.fixed(position, names, false.into())?.as_bool()
    }

    fn dtype(&mut self, position: usize, names: &'a str, default: Value) -> Option<Value> {
        match self.fixed(position, names, default)? {
            Value::Null => Some(Value::Null),
            name => Some(dtype_named(name.as_str()?)?.to_string().into()),
        }
    }

    /// Only for images with the channels last.
    fn channels_last(&mut self, position: usize) -> Option<()> {
        let format = self.fixed(position, "data_format", "NHWC".into())?;
        is_channels_last(&format).then_some(())
    }

    fn emit(
        &mut self,
        class: &str,
        options: Value,
        operands: impl IntoIterator<Item = Given>,
    ) -> Option<Given> {
        Some(Argument::Tensor(self.graph.op(class, options, operands)))
    }

    fn plain<const N: usize>(&mut self, class: &str, operands: [Given; N]) -> Option<Given> {
        self.emit(class, Value::Null, operands)
    }

    /// Applies an op to the first argument.
    fn unary(&mut self, class: &str, options: Value) -> Option<Given> {
        let x = self.subject()?;
        self.emit(class, options, [x])
    }

    fn cast(&mut self, x: Given, dtype: Value) -> Option<Given> {
        self.emit("Cast", json!({"dtype": dtype}), [x])
    }
}
