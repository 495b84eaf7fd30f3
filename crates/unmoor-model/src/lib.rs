//! The model that every source is imported into: its ops, the builder that makes them, and the passes that
//! simplify them.

mod builder;
mod diagnose;
mod expr;
mod finding;
mod id_map;
mod live;
mod model;
mod names;
pub mod ops;
mod outline;
mod rewrite;
pub mod simplify;
mod source;

pub use builder::{Builder, MAX_NESTING};
pub use diagnose::Weights;
pub use expr::{
    Applied, Expr, Operand, Padding, Recurrence, Resizing, Sliding, Subscript, Tokens, Unrolled,
};
pub use finding::{Code, Finding, list_names, suggest};
pub use id_map::IdMap;
pub use live::Live;
pub use model::{Model, Port};
pub use names::{Names, SizeNames};
pub use outline::Block;
pub use rewrite::Uses;
pub use source::{Declared, Imported, Likely, Signature, Summary};
