//! Python's operators, on numbers, sequences, arrays and tensors.

use std::cmp::Ordering;

use unmoor_graph::DType;
use unmoor_ops::python::Library;

use super::{Arguments, Machine, Object};
use crate::instruction::{Kind, Operator, Prefix};
use crate::{Result, refusal};

/// The function of TensorFlow, and that of `keras.ops`, that an operator is for tensors.
fn functions(operator: Operator, on_truths: bool) -> Option<(&'static str, &'static str)> {
    let both = |name| (name, name);
    Some(match operator {
        Operator::Add => both("add"),
        Operator::Subtract => both("subtract"),
        Operator::Multiply => both("multiply"),
        Operator::Divide => ("truediv", "divide"),
        Operator::OldDivide => ("v1.div", "divide"),
        Operator::FloorDivide => ("floordiv", "floor_divide"),
        Operator::Modulo => both("mod"),
        Operator::Power => ("pow", "power"),
        Operator::MatrixMultiply => both("matmul"),
        Operator::And if on_truths => both("logical_and"),
        Operator::Or if on_truths => both("logical_or"),
        Operator::Xor if on_truths => both("logical_xor"),
        Operator::And => ("bitwise.bitwise_and", "bitwise_and"),
        Operator::Or => ("bitwise.bitwise_or", "bitwise_or"),
        Operator::Xor => ("bitwise.bitwise_xor", "bitwise_xor"),
        Operator::Less => both("less"),
        Operator::LessEqual => both("less_equal"),
        Operator::Equal => both("equal"),
        Operator::NotEqual => both("not_equal"),
        Operator::Greater => both("greater"),
        Operator::GreaterEqual => both("greater_equal"),
        Operator::Is | Operator::In => return None,
    })
}

fn comparison(operator: Operator, order: Option<Ordering>) -> Option<Object> {
    let test = match operator {
        Operator::Less => Ordering::is_lt,
        Operator::LessEqual => Ordering::is_le,
        Operator::Greater => Ordering::is_gt,
        Operator::GreaterEqual => Ordering::is_ge,
        _ => return None,
    };
    Some(Object::Bool(order.is_some_and(test)))
}

fn floor_divide(left: i64, right: i64) -> Option<i64> {
    let rounds_up = left.checked_rem(right)? != 0 && (left < 0) != (right < 0);
    Some(left / right - i64::from(rounds_up))
}

/// `None` where Python raises an error, or gives an integer of over 64 bits.
fn on_ints(operator: Operator, left: i64, right: i64) -> Option<Object> {
    Some(Object::Int(match operator {
        Operator::Add => left.checked_add(right)?,
        Operator::Subtract => left.checked_sub(right)?,
        Operator::Multiply => left.checked_mul(right)?,
        Operator::FloorDivide | Operator::OldDivide => floor_divide(left, right)?,
        Operator::Modulo => left.checked_sub(floor_divide(left, right)?.checked_mul(right)?)?,
        Operator::Power if right >= 0 => left.checked_pow(right.try_into().ok()?)?,
        Operator::And => left & right,
        Operator::Or => left | right,
        Operator::Xor => left ^ right,
        _ => return on_floats(operator, left as f64, right as f64),
    }))
}

fn on_floats(operator: Operator, left: f64, right: f64) -> Option<Object> {
    let remainder = match left % right {
        rest if rest != 0.0 && (rest < 0.0) != (right < 0.0) => rest + right,
        rest => rest,
    };
    Some(Object::Float(match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide | Operator::OldDivide => left / right,
        Operator::FloorDivide => ((left - remainder) / right).round(),
        Operator::Modulo => remainder,
        Operator::Power => left.powf(right),
        _ => return comparison(operator, left.partial_cmp(&right)),
    }))
}

impl Machine<'_, '_> {
    /// Whether a value counts as true.
    pub fn truth(&self, object: Object) -> Result<bool> {
        Ok(match object {
            Object::None => false,
            Object::Bool(truth) => truth,
            Object::Int(int) => int != 0,
            Object::Float(float) => float != 0.0,
            Object::Text(text) => !self.heap.read(text).is_empty(),
            Object::Tensor(_) => match self.real(object)?.number() {
                Some(number) => number != 0.0,
                None => return Err(refusal("branches on the value of a tensor")),
            },
            Object::Null | Object::Group(Kind::Array, _) => {
                return Err(object.misused("a condition"));
            }
            Object::Group(Kind::Tuple | Kind::List | Kind::Dict, _) => self.length(object)? > 0,
            Object::Ellipsis | Object::Name(_) | Object::Code(_) | Object::Group(..) => true,
        })
    }

    /// `==`, for values that are no tensors. A stored tuple has become a list, so those two match.
    pub(super) fn equals(&self, left: Object, right: Object, depth: usize) -> Result<bool> {
        let depth = self.heap.descend(depth)?;
        if left.is_tensor() != right.is_tensor() && ![left, right].contains(&Object::None) {
            return Err(refusal("compares a tensor in a list"));
        }
        if let (Some(left), Some(right)) = (left.as_number(), right.as_number()) {
            return Ok(left == right);
        }
        if !left.is_sequence() || !right.is_sequence() {
            return Ok(left == right);
        }
        let (left, right) = (self.heap.view(left), self.heap.view(right));
        for (&one, &other) in left.iter().zip(right) {
            if !self.equals(one, other, depth)? {
                return Ok(false);
            }
        }
        Ok(left.len() == right.len())
    }

    pub fn prefix(&mut self, prefix: Prefix, x: Object) -> Result<Object> {
        match (prefix, x) {
            (Prefix::Not, _) => Ok(Object::Bool(!self.truth(x)?)),
            (Prefix::Minus, Object::Tensor(_)) => self.tf("negative", &[x]),
            (Prefix::Minus, _) => {
                self.binary(Operator::Multiply, self.as_array(x), Object::Int(-1))
            }
            (Prefix::Invert, Object::Tensor(_)) => match self.real(x)?.dtype() {
                DType::Bool => self.tf("logical_not", &[x]),
                _ => self.tf("bitwise.invert", &[x]),
            },
            (Prefix::Invert, _) => Ok(Object::Int(!x.int()?)),
        }
    }

    pub fn binary(&mut self, operator: Operator, left: Object, right: Object) -> Result<Object> {
        let is_any = |test: fn(Object) -> bool| test(left) || test(right);
        let result = match operator {
            Operator::Is => Some(Object::Bool(left == right)),
            Operator::In => Some(Object::Bool(self.contains(right, left)?)),
            Operator::Equal | Operator::NotEqual
                if is_any(|x| x == Object::None)
                    || !is_any(|x| x.is_tensor() || x.kind() == Some(Kind::Array)) =>
            {
                let is_equal = self.equals(left, right, 0)?;
                Some(Object::Bool(is_equal == (operator == Operator::Equal)))
            }
            _ if is_any(Object::is_tensor) => self.on_tensors(operator, left, right)?,
            _ if is_any(Object::is_sequence) => self.on_sequences(operator, left, right)?,
            Operator::Add | Operator::Modulo if matches!(left, Object::Text(_)) => {
                Some(self.formatted_text())
            }
            _ => match (left.as_int(), right.as_int()) {
                (Some(left), Some(right)) => on_ints(operator, left, right),
                _ => on_floats(operator, left.number()?, right.number()?),
            },
        };
        result.ok_or_else(|| {
            let [left, right] = [left, right].map(Object::description);
            refusal(format!(
                "applies {} to {left} and {right}",
                operator.symbol()
            ))
        })
    }

    /// Stands for any string that is put together. It can serve as a name or a message, and
    /// matches no option of a function.
    pub fn formatted_text(&mut self) -> Object {
        self.heap.text("formatted text")
    }

    fn contains(&mut self, container: Object, item: Object) -> Result<bool> {
        if let Object::Text(text) = container {
            return Ok(self.heap.read(text).contains(&*self.heap.string(item)?));
        }
        for other in self.iterate(container)? {
            if self.equals(item, other, 0)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn on_tensors(
        &mut self,
        operator: Operator,
        left: Object,
        right: Object,
    ) -> Result<Option<Object>> {
        let tensor = if left.is_tensor() { left } else { right };
        let dtype = self.part_with_shape(tensor)?.dtype();
        let Some((of_tensorflow, of_keras)) = functions(operator, dtype == DType::Bool) else {
            return Ok(None);
        };
        // In TensorFlow 1 these ask whether two tensors are the same object.
        if matches!(operator, Operator::Equal | Operator::NotEqual) && self.asks_if_tensorflow_1() {
            return Ok(None);
        }
        let arguments = Arguments::of(&[left, right]);
        // The other backends of Keras 3 widen integers where TensorFlow would fail.
        let is_mixed = [left, right].map(|x| self.is_float(x)) != [dtype.is_float(); 2];
        let result = if self.setting.is_keras_3() && is_mixed && !self.is_complex(tensor) {
            self.apply(Library::KerasOps, of_keras, arguments)
        } else {
            self.apply(Library::TensorFlow, of_tensorflow, arguments)
        };
        result.map(Some)
    }

    fn on_sequences(
        &mut self,
        operator: Operator,
        left: Object,
        right: Object,
    ) -> Result<Option<Object>> {
        let has_array = [left, right].iter().any(|x| x.kind() == Some(Kind::Array));
        let (sequence, other) = if left.is_sequence() {
            (left, right)
        } else {
            (right, left)
        };
        let kind = sequence.kind().unwrap_or(Kind::List);
        match (operator, other.as_int()) {
            (Operator::Add, _) if !has_array && other.is_sequence() => {
                let items = [self.heap.items(left), self.heap.items(right)].concat();
                return Ok(Some(self.heap.group(kind, items)));
            }
            (Operator::Multiply, Some(times)) if !has_array => {
                let times = usize::try_from(times).unwrap_or(0);
                let items = self.heap.items(sequence);
                self.heap.spend(times.saturating_mul(items.len()))?;
                return Ok(Some(self.heap.group(kind, items.repeat(times))));
            }
            _ => {}
        }
        // A list in any other sum was an array before Keras stored it.
        let mut operands = [self.array_as_tensor(left)?, self.array_as_tensor(right)?];
        if operator == Operator::Divide || operands.iter().any(|&x| self.is_float(x)) {
            let double = self.heap.text("float64");
            for operand in &mut operands {
                *operand = self.tf("cast", &[*operand, double])?;
            }
        }
        let result = self.on_tensors(operator, operands[0], operands[1])?;
        result
            .map(|result| self.tensor_as_array(result))
            .transpose()
    }

    /// A stored list as the array that it must have been.
    fn as_array(&self, x: Object) -> Object {
        match x {
            Object::Group(Kind::List, position) => Object::Group(Kind::Array, position),
            other => other,
        }
    }
}
