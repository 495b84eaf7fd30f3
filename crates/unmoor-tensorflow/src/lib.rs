//! SavedModels, GraphDefs and checkpoints, imported into the model.

mod body;
mod concrete;
mod ends;
mod guess;
mod import;
mod locate;
mod plan;
mod rules;
mod source;
mod summary;

pub use ends::{Feed, Request};
pub use import::Imported;
pub use locate::{Format, Found, models_in, recognise};
pub use rules::supported_ops;
pub use source::Source;
pub use summary::{Declared, Signature, Summary};
