//! The entries that only the layers of other libraries come to. `libraries` describes such a layer
//! with them once it has recognised it, so no file can name one.

mod addons;
mod quantised;
mod saved_model;
mod temporal;
mod transformer;

pub use addons::{
    DEVIATION_NORM, FILTER_RESPONSE, MAXOUT, SNAKE, SPARSEMAX, THRESHOLDED, activation,
};
pub use quantised::{QUANTISED_ACTIVATION, QUANTISER, RANGE_ENDS, WRAPPER, as_trained};
pub use saved_model::{Endpoint, ModuleCall, SAVED_MODEL, SavedModels, variable_name};
pub use temporal::{RESIDUAL_BLOCK, TEMPORAL_NETWORK};
pub use transformer::{DECODER, ENCODER, POSITIONS, SINES, TOKENS_AND_POSITIONS};
use unmoor_model::Expr;

use super::{Call, Entry};
use crate::config::{Layer, Node};

const ENTRIES: &[&Entry] = &[
    &DECODER,
    &DEVIATION_NORM,
    &ENCODER,
    &FILTER_RESPONSE,
    &MAXOUT,
    &POSITIONS,
    &QUANTISED_ACTIVATION,
    &QUANTISER,
    &RESIDUAL_BLOCK,
    &SAVED_MODEL,
    &SINES,
    &SNAKE,
    &SPARSEMAX,
    &TEMPORAL_NETWORK,
    &THRESHOLDED,
    &TOKENS_AND_POSITIONS,
    &WRAPPER,
];

pub fn entry_named(class: &str) -> Option<&'static Entry> {
    ENTRIES.iter().copied().find(|entry| entry.is_named(class))
}

/// Calls one of a layer's parts on a tensor.
fn through<'b>(c: &Call<'_, 'b>, part: &Layer, x: Expr<'b>) -> Expr<'b> {
    c.delegate(part, &Node::of(x.into()))[0].value
}
