//! TensorFlow Lite files as plain structs. The numbers in calls are the slots of LiteRT's schema.

mod content;
mod flatbuffer;
mod flexbuffer;
mod metadata;
mod reader;
mod sparse;

use bytes::Bytes;
pub use flatbuffer::{Checked, Scalar, Table};
pub use flexbuffer::Flexible;
use unmoor_graph::{Blob, DType, Tensor};

use crate::{Error, Location, Result};

/// Whether the bytes begin as a TensorFlow Lite file does.
pub fn is_lite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

/// A whole file.
pub struct LiteFile {
    /// What its converter says of it.
    pub description: String,
    /// Its graphs, of which there is at least one. The first is the main one.
    pub subgraphs: Vec<Subgraph>,
    /// Its named entry points.
    pub signatures: Vec<Signature>,
    /// What its author says of it, such as labels, as keys and texts.
    pub metadata: Vec<(String, String)>,
}

/// A graph. All positions of tensors in it are valid.
pub struct Subgraph {
    /// Its tensors.
    pub tensors: Vec<Declaration>,
    /// The positions of its inputs.
    pub inputs: Vec<usize>,
    /// The positions of its outputs.
    pub outputs: Vec<usize>,
    /// Its ops, in the order in which they run.
    pub operators: Vec<Operator>,
}

/// A named entry point.
pub struct Signature {
    /// Its name.
    pub key: String,
    /// The position of its graph.
    pub subgraph: usize,
    /// The key and the position of each input.
    pub inputs: Vec<(String, usize)>,
    /// The same for the outputs.
    pub outputs: Vec<(String, usize)>,
}

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// One that the model has.
    Plain(DType),
    /// Integers of so many bits, which are read into this type.
    Packed(DType, usize),
    /// A pair of these.
    Complex(DType),
    /// A handle, a list or a type that unmoor does not know, by its number.
    Other(i8),
}

/// What a file says of one tensor.
pub struct Declaration {
    /// Its name, which may be empty or repeated.
    pub name: String,
    /// The type of its elements.
    pub element: Element,
    /// Its shape, with -1 for an open size, unless even the rank is unknown.
    pub shape: Option<Vec<i64>>,
    /// For a constant, its dense elements, or why they cannot be read.
    pub content: Option<Checked<Tensor>>,
    /// How its integers stand for real numbers, if they do.
    pub quantisation: Option<Quantisation>,
    /// Whether an op keeps its state in it.
    pub is_state: bool,
}

/// How integers stand for real numbers: `scale * (integer - zero)`.
pub enum Quantisation {
    /// One scale and zero for all, or one of each for every position along the axis.
    #[expect(missing_docs, reason = "the comment covers the fields")]
    Affine {
        scales: Vec<f32>,
        zeros: Vec<i64>,
        axis: usize,
    },
    /// One scale for each run of `size` elements. The scales are the tensor at that position.
    #[expect(missing_docs, reason = "the comment covers the fields")]
    Blocks { scales: usize, size: usize },
    /// A scheme that unmoor does not know.
    Unknown,
}

/// Which op a node is.
#[derive(Clone)]
pub enum Opcode {
    /// One of LiteRT's own, by its number.
    Builtin(i32),
    /// Any other, by its name.
    Custom(std::sync::Arc<str>),
}

/// A node.
pub struct Operator {
    /// Its op.
    pub code: Opcode,
    /// The positions of its inputs. `None` is one that is left out.
    pub inputs: Vec<Option<usize>>,
    /// The positions of its outputs.
    pub outputs: Vec<usize>,
    /// The options of a builtin op.
    pub options: Table,
    /// The options of a custom op.
    pub custom_options: Bytes,
}

impl LiteFile {
    /// Reads a file. Plain weights stay in it.
    pub fn read(place: &Location, blob: &Blob) -> Result<Self> {
        let damaged =
            |cause| Error::damaged(place, format!("the file is cut short or corrupt: {cause}"));
        reader::read(place, blob).map_err(damaged)
    }
}
