//! Python's values, as far as they are arguments of functions on tensors.

use std::fmt;

use bytes::Bytes;
use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_graph::DType;

/// A Python value, in which `T` stands for a tensor.
#[derive(Clone, Debug)]
pub enum Value<T> {
    /// `None`
    None,
    /// `True` or `False`
    Bool(bool),
    /// An `int`.
    Int(i128),
    /// A `float`.
    Float(f64),
    /// A `str` or `bytes`.
    Text(Bytes),
    /// A type of tensors, such as `tf.float32`.
    Type(DataType),
    /// A list, a tuple or a NumPy array.
    List(Vec<Value<T>>),
    /// `start:stop:step`
    Slice(Box<[Value<T>; 3]>),
    /// `...`
    Ellipsis,
    /// A tensor.
    Tensor(T),
}

impl<T> Value<T> {
    /// A `str`.
    pub fn text(text: &str) -> Self {
        Self::Text(Bytes::copy_from_slice(text.as_bytes()))
    }

    /// Whether it is `None`.
    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    /// Whether it is `None` or `False`.
    pub fn is_off(&self) -> bool {
        matches!(self, Self::None | Self::Bool(false))
    }

    /// Its truth, if it is a `bool`, an `int` or `None`.
    pub fn as_flag(&self) -> Option<bool> {
        match self {
            Self::None => Some(false),
            Self::Bool(truth) => Some(*truth),
            Self::Int(int) => Some(*int != 0),
            _ => None,
        }
    }

    /// The integer that it is, which may be written as a float.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(int) => i64::try_from(*int).ok(),
            Self::Float(float) if float.fract() == 0.0 => Some(*float as i64),
            _ => None,
        }
    }

    /// The integers that it is or holds.
    pub fn as_ints(&self) -> Option<Vec<i64>> {
        self.leaves().into_iter().map(Self::as_int).collect()
    }

    /// The number that it is.
    pub fn as_number(&self) -> Option<f64> {
        match self {
            Self::Bool(truth) => Some(f64::from(*truth)),
            Self::Int(int) => Some(*int as f64),
            Self::Float(float) => Some(*float),
            _ => None,
        }
    }

    /// The string that it is.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The type that it is or names.
    pub fn as_type(&self) -> Option<DataType> {
        match self {
            Self::Type(data_type) => Some(*data_type),
            other => type_named(other.as_text()?),
        }
    }

    /// The items of a list, or else itself.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            other => std::slice::from_ref(other),
        }
    }

    /// What nested lists hold, in order.
    pub fn leaves(&self) -> Vec<&Self> {
        let mut leaves = Vec::new();
        self.push_leaves(&mut leaves);
        leaves
    }

    fn push_leaves<'a>(&'a self, leaves: &mut Vec<&'a Self>) {
        match self {
            Self::List(items) => items.iter().for_each(|item| item.push_leaves(leaves)),
            leaf => leaves.push(leaf),
        }
    }

    /// The tensors that it is or holds, in order.
    pub fn tensors(&self) -> Vec<&T> {
        match self {
            Self::Tensor(tensor) => vec![tensor],
            Self::List(items) => items.iter().flat_map(Self::tensors).collect(),
            Self::Slice(bounds) => bounds.iter().flat_map(Self::tensors).collect(),
            _ => Vec::new(),
        }
    }

    /// The same value, with something else in place of each tensor.
    pub fn substitute<U>(&self, replace: &dyn Fn(&T) -> Value<U>) -> Value<U> {
        let inner = |value: &Self| value.substitute(replace);
        match self {
            Self::None => Value::None,
            Self::Bool(truth) => Value::Bool(*truth),
            Self::Int(int) => Value::Int(*int),
            Self::Float(float) => Value::Float(*float),
            Self::Text(bytes) => Value::Text(bytes.clone()),
            Self::Type(data_type) => Value::Type(*data_type),
            Self::List(items) => Value::List(items.iter().map(inner).collect()),
            Self::Slice(bounds) => Value::Slice(Box::new(bounds.each_ref().map(inner))),
            Self::Ellipsis => Value::Ellipsis,
            Self::Tensor(tensor) => replace(tensor),
        }
    }

    /// Whether the two are constants that mean the same as an argument.
    pub(super) fn means(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(own), Self::Text(others)) => own == others,
            (Self::Type(own), Self::Type(others)) => own == others,
            (Self::List(own), Self::List(others)) => {
                own.len() == others.len() && own.iter().zip(others).all(|(a, b)| a.means(b))
            }
            _ if self.is_off() && other.is_off() => true,
            _ => self.as_number().is_some() && self.as_number() == other.as_number(),
        }
    }
}

impl<T> From<i64> for Value<T> {
    fn from(int: i64) -> Self {
        Self::Int(int.into())
    }
}

/// As Python shows it, but with only the start of a long list.
impl<T> fmt::Display for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 6;
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(true) => f.write_str("True"),
            Self::Bool(false) => f.write_str("False"),
            Self::Int(int) => write!(f, "{int}"),
            Self::Float(float) => write!(f, "{float:?}"),
            Self::Text(bytes) => write!(f, "'{:.60}'", String::from_utf8_lossy(bytes)),
            Self::Type(data_type) => write!(f, "{data_type}"),
            Self::List(items) if items.len() > SHOWN => {
                write!(f, "[{}, ...]", items[..SHOWN].iter().format(", "))
            }
            Self::List(items) => write!(f, "[{}]", items.iter().format(", ")),
            Self::Slice(bounds) => write!(f, "slice({})", bounds.iter().format(", ")),
            Self::Ellipsis => f.write_str("..."),
            Self::Tensor(_) => f.write_str("<tensor>"),
        }
    }
}

/// The type that TensorFlow and Keras call by this name.
pub(super) fn type_named(name: &str) -> Option<DataType> {
    let dtype = match name {
        "complex64" => return Some(DataType::complex_of(DType::F32)),
        "complex128" => return Some(DataType::complex_of(DType::F64)),
        "bool" => DType::Bool,
        "int8" => DType::I8,
        "int16" => DType::I16,
        "int32" => DType::I32,
        "int64" => DType::I64,
        "uint8" => DType::U8,
        "uint16" => DType::U16,
        "uint32" => DType::U32,
        "uint64" => DType::U64,
        "float16" | "half" => DType::F16,
        "bfloat16" => DType::BF16,
        "float32" | "float" => DType::F32,
        "float64" | "double" => DType::F64,
        "string" => DType::Str,
        _ => return None,
    };
    Some(dtype.into())
}
