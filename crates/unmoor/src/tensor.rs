use std::fmt;

use serde::Serialize;
use unmoor_graph::{Fact, Kind};
use unmoor_model::{Model, Port};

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

    pub(crate) fn all_of(fact: &Fact) -> Option<Vec<Self>> {
        let dims = fact.shape.as_ref()?;
        Some(dims.iter().copied().map(Dim::unnamed).collect())
    }

    fn unnamed(dim: unmoor_graph::Dim) -> Self {
        dim.known().map_or(Dim::Unknown, Dim::of_size)
    }
}

/// The inputs and the outputs of a model.
#[derive(Clone, Default)]
pub(crate) struct Ends {
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
}

impl Ends {
    pub fn of(model: &Model) -> Self {
        let names = model.size_names();
        let dim = |&dim: &unmoor_graph::Dim| match names.of(dim) {
            Some(name) => Dim::Named(name),
            None => Dim::unnamed(dim),
        };
        let info = |port: &Port| {
            let fact = model.builder.expr(port.value).fact();
            let dtype = match fact.kind {
                Kind::Refused => "unknown".to_owned(),
                _ => fact.dtype.to_string(),
            };
            TensorInfo {
                name: port.name.clone(),
                dtype,
                shape: fact
                    .shape
                    .as_ref()
                    .map(|dims| dims.iter().map(dim).collect()),
            }
        };
        Self {
            inputs: model.inputs.iter().map(info).collect(),
            outputs: model.outputs.iter().map(info).collect(),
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
        let Some(shape) = &self.shape else {
            return f.write_str("(any shape)");
        };
        let sizes: Vec<_> = shape.iter().map(Dim::to_string).collect();
        write!(f, "[{}]", sizes.join(", "))
    }
}
