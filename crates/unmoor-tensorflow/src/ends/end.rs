//! One input or output, and its names.

use unmoor_formats::proto::DataType;

use crate::body::split_tensor_name;

/// A tensor that is an input or an output.
#[derive(Clone, Default)]
pub struct End {
    pub name: String,
    pub node: String,
    pub index: usize,
    /// For a key of a signature, the tensor's name as Python shows it. tf2onnx goes by that.
    pub graph_name: String,
    /// The shape that the user gave.
    pub given_shape: Option<Vec<i64>>,
    /// The value that the user gave, as typed. With one, the tensor is a constant and no input.
    pub given_value: Option<String>,
    /// The type and the shape that the signature gives.
    pub declared: Option<(DataType, Option<Vec<i64>>)>,
    /// Whether it is left out if it turns out not to be needed, or not to exist.
    pub is_optional: bool,
}

impl End {
    /// The tensor with a name such as `x` or `x:1`.
    pub fn tensor(name: &str) -> Self {
        let (node, index) = split_tensor_name(name);
        Self::output_of(node, index)
    }

    pub fn output_of(node: &str, index: usize) -> Self {
        let name = format!("{node}:{index}");
        Self {
            graph_name: name.clone(),
            name,
            node: node.to_owned(),
            index,
            ..Self::default()
        }
    }

    pub fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    pub fn is_same_tensor(&self, other: &End) -> bool {
        self.node == other.node && self.index == other.index
    }
}

/// What Python calls a function's result.
pub fn result_name(position: usize) -> String {
    match position {
        0 => "Identity:0".to_owned(),
        _ => format!("Identity_{position}:0"),
    }
}
