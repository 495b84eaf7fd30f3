//! SavedModels, GraphDefs and checkpoints: imported into the model, and written from it.

mod body;
mod embedded;
mod ends;
pub mod export;
mod guess;
mod import;
mod likely;
mod locate;
mod plan;
mod source;
mod summary;

pub use import::supported_ops;
pub use locate::{Format, Found, models_in, recognise};
pub use source::Source;
use unmoor_options::Request;
