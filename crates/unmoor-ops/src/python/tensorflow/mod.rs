//! TensorFlow's public functions. They are declared without the modules `math`, `nn` and `dtypes`,
//! and with `v1.` where TensorFlow 1's differs in more than the order of its keywords.

pub mod arrays;
pub mod colour;
pub mod convolution;
pub mod creation;
pub mod image;
pub mod indexing;
pub mod linalg;
pub mod math;
pub mod nn;
pub mod reductions;
pub mod signal;
mod strings;

use super::function::Table;

pub const TABLES: &[Table] = &[
    arrays::FUNCTIONS,
    colour::FUNCTIONS,
    convolution::FUNCTIONS,
    creation::FUNCTIONS,
    image::FUNCTIONS,
    indexing::FUNCTIONS,
    linalg::FUNCTIONS,
    math::FUNCTIONS,
    nn::FUNCTIONS,
    reductions::FUNCTIONS,
    signal::FUNCTIONS,
    strings::FUNCTIONS,
];
