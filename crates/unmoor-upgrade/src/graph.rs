//! The graph that is being built.

pub use crate::wiring::{Given, Graph, Known};
