//! The functions of `keras.ops`, as its TensorFlow backend computes them. Unlike TensorFlow's, they
//! promote their operands to a common type. A second name is that of the function's class, where
//! it differs in more than case and underscores.

mod arrays;
mod image;
mod linalg;
mod math;
mod nn;
mod reductions;

use super::function::Table;

pub const TABLES: &[Table] = &[
    arrays::FUNCTIONS,
    image::FUNCTIONS,
    linalg::FUNCTIONS,
    math::FUNCTIONS,
    nn::FUNCTIONS,
    reductions::FUNCTIONS,
];
