//! The one table of what each stateless TensorFlow op means, as a formula over the model's ops.
//!
//! A front end either implements [`Node`] for its own nodes and calls [`apply`], or spells a call
//! with [`NamedCall`]. Variables, lookup tables and control flow stay with each front end.

mod call;
mod data;
pub mod json;
mod named;
mod node;
pub mod python;
mod rule;
mod rules;

pub use call::Call;
pub use data::{Data, Outputs};
pub use named::NamedCall;
pub use node::{Node, SpacedInputs};
pub use rules::{
    IDENTITY_OPS, apply, by_leading_axes, is_known, lists, scatter_rows, supported_ops, unknown_op,
};

/// A value, or the reason why an op cannot be converted.
pub type Result<T> = std::result::Result<T, unmoor_model::Finding>;
