//! Keras files of every generation, read without Python.
//!
//! `source` finds the architecture and the arrays, `config` turns the architecture into one description of
//! layers, `weights` gives each layer its arrays, and `import` walks the layers, applying the rules in `layers`.

#![allow(missing_docs)]

mod carried;
pub mod config;
pub mod import;
pub mod layers;
mod saved_model;
mod source;
pub mod version;
pub mod weights;

pub use import::Request;
pub use source::{Format, Source};

type Result<T> = std::result::Result<T, unmoor_model::Finding>;

/// Whether a name is among some that are separated by spaces.
fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}
