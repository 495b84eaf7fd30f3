//! Calls the op table, and keeps a trace of those calls.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Op;
use unmoor_model::{Code, Expr, Finding};
use unmoor_ops::Data;
use unmoor_ops::python::{Function, Library, Value};

use super::{Arguments, Machine, Object};
use crate::instruction::Kind;
use crate::trace::literal;
use crate::{Result, Step, refusal};

/// How many steps of the budget a call of the op table takes.
const WORK_PER_CALL: usize = 64;

/// The functions that give a list even of one tensor.
const LISTING: [&str; 7] = [
    "split",
    "array_split",
    "unstack",
    "meshgrid",
    "shape_n",
    "identity_n",
    "dynamic_partition",
];

/// Why the builder refused a value.
fn fault_of(mut value: Expr) -> Finding {
    while let Some(applied) = value.def() {
        if let Some(Op::Refused(Some(finding))) = value.op() {
            return Finding::clone(&finding);
        }
        match applied
            .inputs()
            .into_iter()
            .find(|input| input.is_refused())
        {
            Some(earlier) => value = earlier,
            None => break,
        }
    }
    Finding::invalid("one of its inputs could not be converted")
}

fn failed_call(name: &str, fault: Finding) -> Finding {
    match fault.code {
        Code::UnknownRank | Code::TooLarge => fault,
        _ => refusal(format!("cannot apply {name}: {}", fault.cause)),
    }
}

impl<'b> Machine<'_, 'b> {
    pub fn add_tensor(&mut self, data: Data<'b>) -> Object {
        self.tensors.push(data);
        Object::Tensor(self.tensors.len() - 1)
    }

    pub(super) fn is_complex(&self, x: Object) -> bool {
        matches!(x, Object::Tensor(at) if matches!(self.tensors[at], Data::Complex(..)))
    }

    /// A real tensor, or the real part of a complex one.
    pub(super) fn part_with_shape(&self, x: Object) -> Result<Expr<'b>> {
        let Object::Tensor(position) = x else {
            return Err(x.misused("a tensor"));
        };
        let (Data::Real(real) | Data::Complex(real, _)) = self.tensors[position];
        Ok(real)
    }

    pub fn real(&self, x: Object) -> Result<Expr<'b>> {
        if self.is_complex(x) {
            return Err(refusal("gives a complex tensor where a real one is needed"));
        }
        self.part_with_shape(x)
    }

    /// Whether it is a float, or a tensor of floats.
    pub fn is_float(&self, x: Object) -> bool {
        matches!(x, Object::Float(_)) || self.part_with_shape(x).is_ok_and(|x| x.dtype().is_float())
    }

    pub fn rank(&self, x: Object) -> Result<i64> {
        Ok(self.part_with_shape(x)?.known_rank()? as i64)
    }

    pub fn static_shape(&self, x: Object) -> Result<Vec<Option<i64>>> {
        let dims = self.part_with_shape(x)?.dims();
        let dims = dims.ok_or_else(Finding::unknown_rank)?;
        Ok(dims.into_iter().map(|dim| dim.known()).collect())
    }

    /// The shape, with `None` for each open size.
    pub fn shape(&mut self, x: Object) -> Result<Object> {
        let sizes = self.static_shape(x)?.into_iter();
        let sizes = sizes.map(|size| size.map_or(Object::None, Object::Int));
        Ok(self.heap.group(Kind::Shape, sizes.collect()))
    }

    /// The sizes, with a scalar tensor for each open one.
    pub fn sizes(&mut self, x: Object) -> Result<Vec<Object>> {
        let mut sizes = Vec::new();
        for (axis, size) in (0..).zip(self.static_shape(x)?) {
            sizes.push(match size {
                Some(size) => Object::Int(size),
                None => {
                    let shape = self.tf("shape", &[x])?;
                    self.subscript(shape, Object::Int(axis))?
                }
            });
        }
        Ok(sizes)
    }

    pub fn shape_with_tensors(&mut self, x: Object) -> Result<Object> {
        let sizes = self.sizes(x)?;
        Ok(self.heap.group(Kind::Shape, sizes))
    }

    pub fn dtype_name(&mut self, x: Object) -> Result<Object> {
        let name = match self.part_with_shape(x)?.dtype() {
            DType::F32 if self.is_complex(x) => "complex64".into(),
            _ if self.is_complex(x) => "complex128".into(),
            dtype => dtype.to_string(),
        };
        Ok(self.heap.text(&name))
    }

    /// An argument as the op table takes it.
    fn value(&self, object: Object, depth: usize) -> Result<Value<usize>> {
        let depth = self.heap.descend(depth)?;
        let items = self.heap.view(object).iter();
        let mut items = items.map(|&item| self.value(item, depth));
        Ok(match object {
            Object::None => Value::None,
            Object::Ellipsis => Value::Ellipsis,
            Object::Bool(truth) => Value::Bool(truth),
            Object::Int(int) => int.into(),
            Object::Float(float) => Value::Float(float),
            Object::Text(text) => Value::text(&self.heap.read(text)),
            // A type such as numpy.float32 or float, or a window such as tf.signal.hann_window.
            Object::Name(path) => match self.heap.read(path).rsplit('.').next() {
                Some("int") => Value::text("int32"),
                name => Value::text(name.unwrap_or_default()),
            },
            Object::Tensor(position) => Value::Tensor(position),
            Object::Group(Kind::Slice, _) => {
                let mut bound = || items.next().unwrap_or(Ok(Value::None));
                Value::Slice(Box::new([bound()?, bound()?, bound()?]))
            }
            _ if object.is_sequence() => Value::List(items.try_collect()?),
            _ => return Err(object.misused("an argument for a tensor's function")),
        })
    }

    /// Calls a function of the op table.
    pub fn apply(&mut self, library: Library, name: &str, arguments: Arguments) -> Result<Object> {
        self.heap.spend(WORK_PER_CALL)?;
        let Some(function) = Function::find(library, name).filter(Function::is_supported) else {
            let module = match library {
                Library::TensorFlow => "tf",
                Library::KerasOps => "keras.ops",
            };
            return Err(refusal(format!(
                "uses {module}.{name}, which unmoor does not know"
            )));
        };
        let mut step = Step {
            function,
            name: name.into(),
            positional: Vec::new(),
            keywords: Vec::new(),
            first_output: self.tensors.len(),
        };
        for given in arguments.positional {
            step.positional.push(self.value(given, 0)?);
        }
        for (keyword, given) in arguments.keywords {
            step.keywords
                .push((keyword.to_string(), self.value(given, 0)?));
        }
        let invocation = step.bind(&|&position| Value::Tensor(self.tensors[position]));
        let outputs = invocation.and_then(|call| call.evaluate(self.b, self.setting.keras));
        let outputs = outputs.map_err(|fault| failed_call(name, fault))?;
        self.heap.spend(outputs.len())?;
        self.steps.push(step);
        let outputs = outputs.into_iter().map(|data| self.add_tensor(data));
        let outputs = outputs.collect_vec();
        for &output in &outputs {
            let value = self.part_with_shape(output)?;
            if value.is_refused() {
                return Err(failed_call(name, fault_of(value)));
            }
        }
        Ok(match outputs[..] {
            [sole] if !LISTING.contains(&name) => sole,
            _ => self.heap.list(outputs),
        })
    }

    /// Calls a function of TensorFlow 2, with arguments by position.
    pub fn tf(&mut self, name: &str, positional: &[Object]) -> Result<Object> {
        self.apply(Library::TensorFlow, name, Arguments::of(positional))
    }

    /// Nested lists of numbers as a constant, in the type that NumPy gives them.
    pub fn array_as_tensor(&mut self, array: Object) -> Result<Object> {
        let value = self.value(array, 0)?;
        let leaves = value.leaves();
        let dtype = if !value.tensors().is_empty() {
            return Err(refusal("passes a tensor to NumPy"));
        } else if leaves.iter().all(|leaf| matches!(leaf, Value::Bool(_))) {
            "bool"
        } else if leaves.iter().any(|leaf| matches!(leaf, Value::Float(_))) {
            "float64"
        } else {
            "int64"
        };
        let dtype = self.heap.text(dtype);
        self.tf("convert_to_tensor", &[array, dtype])
    }

    /// A constant as an array, or as a number if it has no axes.
    pub fn tensor_as_array(&mut self, tensor: Object) -> Result<Object> {
        let Some(constant) = self.real(tensor)?.constant() else {
            return Err(refusal(
                "computes an array that is too large, or whose size is not fixed",
            ));
        };
        self.heap.spend(constant.len())?;
        match literal(&constant) {
            Some(value) => Ok(self.array(&value)),
            None => Err(refusal("computes an array that is too large")),
        }
    }

    fn array(&mut self, value: &Value<usize>) -> Object {
        match value {
            Value::List(rows) => {
                let rows = rows.iter().map(|row| self.array(row)).collect();
                self.heap.group(Kind::Array, rows)
            }
            Value::Bool(truth) => Object::Bool(*truth),
            Value::Int(int) => Object::Int(*int as i64),
            other => other.as_number().map_or(Object::None, Object::Float),
        }
    }
}
