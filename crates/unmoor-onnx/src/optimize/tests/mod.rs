//! For each rewrite, a graph on which it must fire, and a near miss on which it must not.

mod absorb;
mod activations;
mod layout;
mod products;
mod quantised;
mod recurrent;

use unmoor_model::Expr;
use unmoor_testing::{Case, floats};

use super::optimize;

/// The formula that a function of a float32 input comes to. Its values are checked too.
#[track_caller]
fn of(shape: &'static [i64], function: impl Fn(Expr) -> Expr) -> String {
    Case::new([floats(shape)], |[x]| function(x))
        .after(optimize)
        .formula()
}
