//! The calls of the op table that a function came to.

use unmoor_graph::{DType, Tensor, element_count};
use unmoor_ops::Data;
use unmoor_ops::python::{Function, Invocation, Value};

use crate::Result;

/// The most elements that a constant may have to be spelt out in lists.
const MAX_LITERAL: usize = 1 << 18;

/// One call. A tensor is a position in [`Trace::tensors`].
pub struct Step {
    pub(crate) function: Function,
    /// The name by which the function was found.
    pub name: String,
    pub(crate) positional: Vec<Value<usize>>,
    pub(crate) keywords: Vec<(String, Value<usize>)>,
    /// The position of its first output. The others follow.
    pub first_output: usize,
}

impl Step {
    /// The tensors that it is given.
    pub fn operands(&self) -> Vec<usize> {
        let named = self.keywords.iter().map(|(_, value)| value);
        let arguments = self.positional.iter().chain(named);
        arguments.flat_map(Value::tensors).copied().collect()
    }

    /// The call, with something else in place of each tensor.
    pub fn bind<T>(&self, replace: &dyn Fn(&usize) -> Value<T>) -> Result<Invocation<T>> {
        let positional = self.positional.iter();
        let keywords = self.keywords.iter();
        self.function.bind(
            positional.map(|value| value.substitute(replace)).collect(),
            keywords
                .map(|(key, value)| (&**key, value.substitute(replace)))
                .collect(),
        )
    }
}

/// What a function does with its tensors.
pub struct Trace<'b> {
    /// The inputs, and then the outputs of each step.
    pub tensors: Vec<Data<'b>>,
    /// The calls, in order.
    pub steps: Vec<Step>,
    /// The positions of the tensors that it returns.
    pub results: Vec<usize>,
}

/// A constant of numbers or truths as nested lists, unless it is very large.
pub fn literal<T>(constant: &Tensor) -> Option<Value<T>> {
    let shape = constant.shape();
    let filled: Vec<_> = shape.iter().map(|&size| size.max(1)).collect();
    if element_count(&filled)?.checked_mul(shape.len().max(1))? > MAX_LITERAL {
        return None;
    }
    let mut leaves: Box<dyn Iterator<Item = Value<T>>> = match constant.dtype() {
        DType::Str => return None,
        DType::Bool => Box::new(constant.ints().into_iter().map(|int| Value::Bool(int != 0))),
        dtype if dtype.is_float() => Box::new(constant.floats().into_iter().map(Value::Float)),
        _ => Box::new(constant.wide_ints().into_iter().map(Value::Int)),
    };
    nested(shape, &mut leaves)
}

fn nested<T>(shape: &[usize], leaves: &mut dyn Iterator<Item = Value<T>>) -> Option<Value<T>> {
    let Some((&count, inner)) = shape.split_first() else {
        return leaves.next();
    };
    let rows = (0..count).map(|_| nested(inner, leaves));
    rows.collect::<Option<_>>().map(Value::List)
}
