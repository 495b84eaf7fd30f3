//! Keras files of every generation, read without Python.
//!
//! `source` finds the architecture and the arrays. `decode` turns the architecture into the
//! description in `config`, `weights` gives each layer its arrays, and `import` builds the model.
//! These three do not know each other: what they need to know of a class is in the table in
//! `layers`.

pub mod config;
pub mod decode;
pub mod import;
pub mod layers;
mod libraries;
mod source;
pub mod version;
mod weights;

pub use import::Request;
pub use source::{Format, Source};

type Result<T> = std::result::Result<T, unmoor_model::Finding>;
