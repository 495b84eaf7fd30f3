//! The forms that an entry of the table can take.

use unmoor_model::Expr;

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;

/// Rules, each under the names of its ops. Spaces separate the names.
pub type Table = &'static [(&'static str, Rule)];

/// What an op gives.
#[derive(Clone, Copy)]
pub enum Rule {
    /// A formula of the first input.
    OfOne(for<'b> fn(Expr<'b>) -> Expr<'b>),
    /// A formula of the first two inputs.
    OfTwo(for<'b> fn(Expr<'b>, Expr<'b>) -> Expr<'b>),
    /// A formula of the first three inputs.
    OfThree(for<'b> fn(Expr<'b>, Expr<'b>, Expr<'b>) -> Expr<'b>),
    /// A rule that reads the call itself, and gives one real tensor.
    Single(for<'b> fn(&Call<'_, 'b>) -> Result<Expr<'b>>),
    /// A rule that reads the call itself, and gives several outputs or a complex one.
    Multiple(for<'b> fn(&Call<'_, 'b>) -> Result<Outputs<'b>>),
}

impl Rule {
    pub fn apply<'b>(self, call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
        let output = match self {
            Self::OfOne(formula) => formula(call.input(0)?),
            Self::OfTwo(formula) => formula(call.input(0)?, call.input(1)?),
            Self::OfThree(formula) => formula(call.input(0)?, call.input(1)?, call.input(2)?),
            Self::Single(rule) => rule(call)?,
            Self::Multiple(rule) => return rule(call),
        };
        Ok(output.into())
    }
}
