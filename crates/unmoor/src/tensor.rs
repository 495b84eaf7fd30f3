use std::fmt;

use serde::Serialize;

/// One size of a shape. In JSON it is a number, a name or null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Dim {
    /// Always this.
    Fixed(u64),
    /// Open, and the same wherever this name stands.
    Named(String),
    /// Open.
    Unknown,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name.
    pub name: String,
    /// The type of its elements, such as `float32` or `string`.
    pub dtype: String,
    /// Its shape, unless even the rank is unknown.
    pub shape: Option<Vec<Dim>>,
}

impl Dim {
    pub(crate) fn of_size(size: i64) -> Self {
        size.try_into().map_or(Dim::Unknown, Dim::Fixed)
    }
}

impl TensorInfo {
    pub(crate) fn of_onnx(declared: &unmoor_onnx::Declared) -> Self {
        let dim = |(size, name): &(Option<i64>, Option<String>)| {
            name.clone().map_or(Dim::of_size(size.unwrap_or(-1)), Dim::Named)
        };
        Self {
            name: declared.name.clone(),
            dtype: declared.dtype.to_string(),
            shape: declared.shape.as_ref().map(|shape| shape.iter().map(dim).collect()),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => size.fmt(f),
            Dim::Named(name) => name.fmt(f),
            Dim::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} ", self.name, self.dtype)?;
        match &self.shape {
            Some(shape) => write!(f, "[{}]", shape.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ")),
            None => f.write_str("(any shape)"),
        }
    }
}
