//! What `fit` needs: losses, metrics, the optimiser and its state.

mod compile;
mod names;
mod optimiser;
mod state;

pub use compile::{compile, output_names};
pub use optimiser::optimiser;
pub use state::{carry_state, trained};
