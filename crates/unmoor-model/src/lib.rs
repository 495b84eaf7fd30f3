//! The model that every source is imported into: its ops, the builder that makes them, and the
//! passes that simplify them.

mod builder;
mod diagnose;

mod finding;
mod id_map;

mod model;
mod names;
pub mod ops;
pub mod outline;
mod rewrite;
pub mod simplify;
mod sinking;
mod source;

pub use builder::Builder;
pub use builder::expr::{
    Applied, Expr, Operand, Padding, Quantisation, Recurrence, Resizing, Sliding, Subscript,
    Tokens, Unrolled,
};
pub use builder::live::Live;
pub use diagnose::Weights;
pub use finding::{Code, Finding, MAX_NESTING, list_names, suggest};
pub use id_map::IdMap;

pub use model::{Model, Port};
pub use names::{Names, SizeNames};
pub use rewrite::Uses;
pub use sinking::{Transposes, sink_transposes};
pub use source::{Declared, Imported, Likely, Signature, Summary};
