//! SavedModels, GraphDefs and checkpoints: imported into the model, and written from it.
//!
//! `locate` finds a model's files and `source` opens them. `ends` chooses the inputs and outputs,
//! `plan` orders the nodes between them, and `import` runs those on symbols.

mod body;
mod embedded;
mod ends;
pub mod export;
mod import;
mod library;
mod locate;
mod objects;
mod plan;
mod sniff;
mod source;
mod summary;
mod web;

pub use import::{LayerCall, supported_ops};
pub use locate::{Found, models_in, recognise};
pub use sniff::Format;
pub use source::Source;
pub use web::is_web_graph;
