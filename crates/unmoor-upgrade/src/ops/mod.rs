//! Spells the calls of op layers and Lambdas with `keras.ops`. A spelling is chosen by the name of
//! the decoded call, and gives `None` for what it cannot spell exactly.

mod arithmetic;
mod classes;
mod filling;
mod layout;
mod slicing;

pub use classes::module_of_op;
use serde_json::{Value as Json, json};
use unmoor_keras::config::{Argument, Layer, Node, Provider, Reference, op_layers};
use unmoor_ops::python::{Invocation, Library, Value};

use crate::graph::{Given, Graph, Known};

/// One call of a function, and the graph that gets its spelling.
struct Op<'a> {
    graph: &'a mut Graph,
    call: &'a Invocation<Reference>,
    /// What is known of its output, if [`needs_output`] asked for that.
    known: Option<&'a Known>,
}

/// Whether the layer's spelling may need the shape or the type of its output.
pub fn needs_output(layer: &Layer) -> bool {
    const NEEDING: [&str; 7] = [
        "OneHot",
        "Reshape",
        "Shape",
        "Mean",
        "reduce_mean",
        "Range",
        "range",
    ];
    layer.provider == Provider::TensorFlow
        && op_layers::function(layer).is_some_and(|function| NEEDING.contains(&function.name()))
}

/// Adds the ops that stand for an op layer, and gives the first output of the last.
pub fn translate(
    graph: &mut Graph,
    layer: &Layer,
    node: &Node<Reference>,
    known: Option<&Known>,
) -> Option<Reference> {
    spell(graph, &op_layers::decode(layer, node).ok()?, known)
}

/// The same for a call of any function of the op table.
pub fn spell(
    graph: &mut Graph,
    call: &Invocation<Reference>,
    known: Option<&Known>,
) -> Option<Reference> {
    let op = &mut Op { graph, call, known };
    let spellings = [
        arithmetic::spell,
        layout::spell,
        slicing::spell,
        filling::spell,
    ];
    let result = match call.library() {
        Library::TensorFlow => spellings.iter().find_map(|spell| spell(op))?,
        Library::KerasOps => classes::spell(op)?,
    };
    call.check_all_read().ok()?;
    result.tensors().pop()
}

/// A constant as the description holds it.
fn to_json(value: &Value<Reference>) -> Option<Json> {
    Some(match value {
        Value::None => Json::Null,
        Value::Bool(truth) => (*truth).into(),
        Value::Int(int) => serde_json::Number::from_i128(*int)?.into(),
        Value::Float(float) if float.is_nan() => "NaN".into(),
        Value::Float(f64::INFINITY) => "Infinity".into(),
        Value::Float(f64::NEG_INFINITY) => "-Infinity".into(),
        Value::Float(float) => (*float).into(),
        Value::Text(_) => value.as_text()?.into(),
        Value::Type(data_type) => data_type.plain()?.to_string().into(),
        Value::List(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        Value::Ellipsis => json!({"class_name": "__ellipsis__", "config": {}}),
        Value::Slice(_) | Value::Tensor(_) => return None,
    })
}

/// Nested lists of numbers as a NumPy array.
pub fn array(list: &Value<Reference>) -> Option<Given> {
    let leaves = list.leaves();
    let dtype = if leaves.iter().all(|leaf| matches!(leaf, Value::Int(_))) {
        let is_small = |int: &i64| i32::try_from(*int).is_ok();
        if list.as_ints()?.iter().all(is_small) {
            "int32"
        } else {
            "int64"
        }
    } else if leaves.iter().all(|leaf| matches!(leaf, Value::Bool(_))) {
        "bool"
    } else if leaves.iter().all(|leaf| leaf.as_number().is_some()) {
        "float32"
    } else {
        return None;
    };
    let config = json!({"value": to_json(list)?, "dtype": dtype});
    Some(Argument::Plain(
        json!({"class_name": "__numpy__", "config": config}),
    ))
}

impl Op<'_> {
    /// A value as an operand. A single number stays one, and so takes the other operand's type.
    fn as_operand(&self, value: &Value<Reference>) -> Option<Given> {
        match value {
            Value::Tensor(tensor) => Some(Argument::Tensor(*tensor)),
            Value::List(_) => array(value),
            number => number.as_number().and(to_json(number)).map(Argument::Plain),
        }
    }

    fn operand(&self, name: &str) -> Option<Given> {
        self.as_operand(self.call.get(name))
    }

    /// The first `N` arguments as operands.
    fn first<const N: usize>(&self) -> Option<[Given; N]> {
        let operands = (0..N).map(|position| self.as_operand(self.call.at(position)));
        operands.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// The items of the first argument, which must be a list, as operands.
    fn items(&self) -> Option<Vec<Given>> {
        let items = self.call.at(0).items().iter();
        items.map(|item| self.as_operand(item)).collect()
    }

    /// An argument that must be a constant, or `None`.
    fn fixed(&self, name: &str) -> Option<Json> {
        to_json(self.call.get(name))
    }

    fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.call.get(name).as_ints()
    }

    fn int(&self, name: &str) -> Option<i64> {
        match self.ints(name)?[..] {
            [int] => Some(int),
            _ => None,
        }
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.call.get(name).as_flag()
    }

    /// `Some` only for images with the channels last.
    fn channels_last(&self) -> Option<()> {
        let format = self.call.get("data_format").as_text()?;
        (!format.starts_with("NC")).then_some(())
    }

    fn emit(
        &mut self,
        class: &str,
        options: Json,
        operands: impl IntoIterator<Item = Given>,
    ) -> Given {
        Argument::Tensor(self.graph.op(class, options, operands))
    }

    /// Applies an op that has no options.
    fn plain<const N: usize>(&mut self, class: &str, operands: [Given; N]) -> Given {
        self.emit(class, Json::Null, operands)
    }

    /// Applies an op to the first argument.
    fn unary(&mut self, class: &str, options: Json) -> Option<Given> {
        let operands = self.first::<1>()?;
        Some(self.emit(class, options, operands))
    }

    fn cast(&mut self, x: Given, dtype: Json) -> Given {
        self.emit("Cast", json!({"dtype": dtype}), [x])
    }
}
