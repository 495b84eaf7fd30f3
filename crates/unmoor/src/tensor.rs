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
    /// The inputs and the outputs of a model.
    pub(crate) fn of_model(model: &unmoor_model::Model) -> [Vec<Self>; 2] {
        let names = model.size_names();
        let dim = |&dim: &unmoor_graph::Dim| {
            names
                .of(dim)
                .map_or(Dim::of_size(dim.known().unwrap_or(-1)), Dim::Named)
        };
        let info = |port: &unmoor_model::Port| {
            let fact = model.builder.expr(port.value).fact();
            let shape = fact
                .shape
                .as_ref()
                .map(|shape| shape.iter().map(dim).collect());
            let dtype = if fact.kind == unmoor_graph::Kind::Refused {
                "unknown".to_owned()
            } else {
                fact.dtype.to_string()
            };
            Self {
                name: port.name.clone(),
                dtype,
                shape,
            }
        };
        [&model.inputs, &model.outputs].map(|ports| ports.iter().map(info).collect())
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
            Some(shape) => write!(
                f,
                "[{}]",
                shape
                    .iter()
                    .map(Dim::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            None => f.write_str("(any shape)"),
        }
    }
}
