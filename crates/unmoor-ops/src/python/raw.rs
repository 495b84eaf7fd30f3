//! Calls of single ops: the nodes of a graph, `tf.raw_ops`, and functions that only rename an op.

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{AttrValue, ListValue, NodeDef, TensorShapeProto};
use unmoor_graph::DType;
use unmoor_model::Finding;

use super::arguments::Arguments;
use super::constants::{Argument, type_of_tensors};
use super::signature::{Count, Input, Parameter, Role};
use super::value::type_named;
use super::{Function, Invocation, Value};
use crate::{Data, NamedCall, Result};

impl Function {
    /// Matches the attributes of a node of this op, and its inputs in order, to parameters.
    pub fn bind_node<T>(&self, node: &NodeDef, inputs: Vec<Value<T>>) -> Result<Invocation<T>> {
        let miscounted =
            || Finding::invalid(format!("{} is not given the inputs that it needs", node.op));
        let singles = self.inputs().filter(|input| input.count == Count::One);
        let spare = inputs.len().saturating_sub(singles.count());
        let mut inputs = inputs.into_iter();
        let mut given = Vec::new();
        for parameter in &self.parameters {
            given.push(match parameter.role {
                Role::Input(input) if input.count == Count::One => {
                    Some(inputs.next().ok_or_else(miscounted)?)
                }
                Role::Input(input) => {
                    let length = list_length(node, input).unwrap_or(spare);
                    Some(Value::List(inputs.by_ref().take(length).collect()))
                }
                _ => node.attr(parameter.graph_name()).map(from_attribute),
            });
        }
        if inputs.next().is_some() {
            return Err(miscounted());
        }
        let mut invocation = self.complete(given)?;
        for entry in &node.attr {
            let value = from_attribute(&entry.value);
            if self.implies(&entry.key) {
                invocation.implied.push((entry.key.clone(), value));
            } else if !(self.takes(&entry.key) || entry.key.starts_with('_') || value.is_off()) {
                return Err(self.unknown(&entry.key));
            }
        }
        Ok(invocation)
    }

    fn inputs(&self) -> impl Iterator<Item = Input> {
        let roles = self.parameters.iter().map(|parameter| parameter.role);
        roles.filter_map(|role| match role {
            Role::Input(input) => Some(input),
            _ => None,
        })
    }

    /// Whether the inputs tell the value of an attribute.
    fn implies(&self, attribute: &str) -> bool {
        self.inputs().any(|input| {
            let is_count = matches!(input.count, Count::Number(name) if name == attribute);
            is_count || input.dtype == attribute
        })
    }
}

fn list_length(node: &NodeDef, input: Input) -> Option<usize> {
    match input.count {
        Count::Number(name) => usize::try_from(node.attr(name)?.i?).ok(),
        _ => Some(
            node.attr(input.dtype)?
                .list
                .as_ref()
                .map_or(0, |list| list.r#type.len()),
        ),
    }
}

fn from_shape<T>(shape: &TensorShapeProto) -> Value<T> {
    match shape.sizes() {
        Some(sizes) => Value::List(sizes.into_iter().map(Value::from).collect()),
        None => Value::None,
    }
}

fn from_list<T>(list: &ListValue) -> Value<T> {
    let mut items = Vec::new();
    items.extend(list.s.iter().cloned().map(Value::Text));
    items.extend(list.i.iter().copied().map(Value::from));
    items.extend(list.f.iter().map(|&float| Value::Float(float.into())));
    items.extend(list.b.iter().copied().map(Value::Bool));
    items.extend(
        list.r#type
            .iter()
            .map(|&dtype| Value::Type(DataType(dtype))),
    );
    items.extend(list.shape.iter().map(from_shape));
    Value::List(items)
}

fn from_attribute<T>(attribute: &AttrValue) -> Value<T> {
    let kinds = [
        attribute.s.clone().map(Value::Text),
        attribute.i.map(Value::from),
        attribute.f.map(|float| Value::Float(float.into())),
        attribute.b.map(Value::Bool),
        attribute.r#type.map(|dtype| Value::Type(DataType(dtype))),
        attribute.shape.as_ref().map(from_shape),
        attribute.list.as_deref().map(from_list),
    ];
    kinds.into_iter().flatten().next().unwrap_or(Value::None)
}

fn to_shape(value: &Argument) -> Option<TensorShapeProto> {
    if value.is_none() {
        return Some(TensorShapeProto::of(None));
    }
    let size = |size: &Argument| {
        if size.is_none() {
            Some(-1)
        } else {
            size.as_int()
        }
    };
    let sizes = value.items().iter().map(size).collect::<Option<_>>()?;
    Some(TensorShapeProto::of(Some(sizes)))
}

/// A value as an attribute of this kind. One item stands for a list of it.
fn to_attribute(value: &Argument, kind: &str) -> Option<AttrValue> {
    Some(match (kind, value) {
        ("string", Value::Text(bytes)) => bytes.clone().into(),
        ("string", _) => return None,
        ("int", _) => value.as_int()?.into(),
        ("float", _) => (value.as_number()? as f32).into(),
        ("bool", _) => value.as_flag()?.into(),
        ("type", _) => value.as_type()?.into(),
        ("shape", _) => to_shape(value)?.into(),
        _ => {
            let mut list = ListValue::default();
            for item in value.items() {
                let item = to_attribute(item, kind.strip_suffix('s')?)?;
                list.s.extend(item.s);
                list.i.extend(item.i);
                list.f.extend(item.f);
                list.b.extend(item.b);
                list.r#type.extend(item.r#type);
                list.shape.extend(item.shape);
            }
            AttrValue {
                list: Some(Box::new(list)),
                ..AttrValue::default()
            }
        }
    })
}

fn data_type(data: Data) -> DataType {
    match data {
        Data::Real(real) => real.dtype().into(),
        Data::Complex(real, _) => DataType::complex_of(real.dtype()),
    }
}

/// The type of a real tensor, or of the parts of a complex one.
fn part_type(data_type: DataType) -> Option<DType> {
    data_type.plain().or(data_type.complex_part())
}

/// What a node's attribute says of the type of an input, or of this item of it.
fn stated_type(f: &Arguments, input: Input, item: usize) -> Option<DataType> {
    let (_, stated) = f.call.implied.iter().find(|(key, _)| key == input.dtype)?;
    match input.count {
        Count::Types => stated.items().get(item)?.as_type(),
        _ => stated.as_type(),
    }
}

/// The type for the constants in `value`, which is this item of an input.
fn constant_type<'b>(f: &Arguments<'b>, input: Input, item: usize, value: &Argument<'b>) -> DType {
    if let Some(fixed) = type_named(input.dtype).and_then(part_type) {
        return fixed;
    }
    let is_peer = |parameter: &Parameter| match parameter.role {
        Role::Input(other) => other.dtype == input.dtype,
        _ => false,
    };
    let peers = if input.count == Count::Types {
        vec![value]
    } else {
        let all = f.call.function.parameters.iter().zip(&f.call.values);
        let peers = all.filter(|(parameter, _)| is_peer(parameter));
        peers.map(|(_, value)| value).collect()
    };
    let stated = stated_type(f, input, item).and_then(part_type);
    if let Some(known) = type_of_tensors(&peers).or(stated) {
        return known;
    }
    let natural = f.common_type(&peers);
    match input.default_dtype.and_then(type_named).and_then(part_type) {
        Some(default) if natural.is_integer() && default != DType::Bool => default,
        _ => natural,
    }
}

/// The tensors of one input.
fn operands<'b>(f: &Arguments<'b>, position: usize, input: Input) -> Result<Vec<Data<'b>>> {
    let value = f.call.at(position);
    let items = match input.count {
        Count::One => std::slice::from_ref(value),
        _ => value.items(),
    };
    let shared = constant_type(f, input, 0, value);
    let mut operands = Vec::new();
    for (at, item) in items.iter().enumerate() {
        let dtype = match input.count {
            Count::Types => constant_type(f, input, at, item),
            _ => shared,
        };
        operands.push(f.convert(f.name_at(position), item, dtype)?);
    }
    Ok(operands)
}

/// Adds the attribute that says how many tensors a list has, or of which types.
fn with_implied<'b>(call: NamedCall<'b>, input: Input, operands: &[Data<'b>]) -> NamedCall<'b> {
    match input.count {
        Count::One => call,
        Count::Number(name) => call.attr(name, operands.len() as i64),
        Count::Types => call.attr(
            input.dtype,
            operands.iter().copied().map(data_type).collect_vec(),
        ),
    }
}

/// Hands the call to the op table.
pub fn evaluate<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let mut call = f.op(f.call.name());
    for (position, parameter) in f.call.function.parameters.iter().enumerate() {
        match parameter.role {
            Role::Input(input) => {
                let operands = operands(f, position, input)?;
                call = with_implied(call, input, &operands);
                call = operands
                    .into_iter()
                    .fold(call, |call, data| call.input(data));
            }
            // The table knows the defaults.
            Role::Attribute(kind) if f.call.is_unread(position) => {
                let attribute = to_attribute(f.call.at(position), kind);
                let attribute = attribute.ok_or_else(|| f.unsupported(parameter.name()))?;
                call = call.attr(parameter.graph_name(), attribute);
            }
            _ => {}
        }
    }
    Ok(call.apply()?.data())
}
