//! The model that every source is imported into: its ops, the builder that makes them, and the passes that
//! simplify them.

mod builder;
mod expr;
mod finding;
mod live;
mod model;
pub mod ops;
mod rewrite;
pub mod simplify;

pub use builder::{Builder, MAX_NESTING};
pub use expr::{Applied, Expr, Operand, Padding, Recurrence, Sliding, Unrolled};
pub use finding::{Code, Finding, list_names, suggest};
pub use live::Live;
pub use model::{Model, Port};
pub use rewrite::Uses;
