//! For each rewrite, a graph on which it must fire, and a near miss on which it must not.

mod activations;
mod canonical;
mod cumprod;
mod layer_norm;
mod loops;
mod recipe;
mod recurrent;
