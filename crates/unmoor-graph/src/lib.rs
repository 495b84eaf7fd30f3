//! Tensors, shapes and the graph that holds them. This crate knows no file format and no op.

mod blob;
mod call;
mod checksum;
mod dtype;
mod fact;
mod graph;
mod pages;
mod symbols;
mod tensor;
pub mod threads;

pub use blob::Blob;
pub use call::{Call, Meter};
pub use checksum::join_crc32c;
pub use dtype::DType;
pub use fact::{Dim, Fact, Kind, Symbol, show_shape};
pub use graph::{Graph, Node, NodeId, Origin, Region, Scope, Source, Value};
pub use symbols::Symbols;
pub use tensor::{Stored, Tensor, Tile, element_count, row_major_strides};
