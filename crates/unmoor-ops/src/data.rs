//! What an op takes and gives.

use unmoor_model::{Expr, Finding};

use crate::Result;

/// An operand or an output.
#[derive(Clone, Copy)]
pub enum Data<'b> {
    /// A real tensor, or a list of them.
    Real(Expr<'b>),
    /// The real and the imaginary part of a complex tensor.
    Complex(Expr<'b>, Expr<'b>),
}

impl<'b> From<Expr<'b>> for Data<'b> {
    fn from(value: Expr<'b>) -> Self {
        Self::Real(value)
    }
}

/// The outputs of an op, in its order.
#[derive(Clone, Default)]
pub struct Outputs<'b> {
    data: Vec<Data<'b>>,
    names: Vec<&'static str>,
}

impl<'b> Outputs<'b> {
    /// The outputs of an op that has several output arguments, each under its argument's name.
    /// A name repeats for each tensor of an argument that is a list.
    pub fn named(outputs: &[(&'static str, Expr<'b>)]) -> Self {
        Self {
            data: outputs.iter().map(|&(_, value)| value.into()).collect(),
            names: outputs.iter().map(|&(name, _)| name).collect(),
        }
    }

    /// One complex tensor.
    pub fn complex(real: Expr<'b>, imaginary: Expr<'b>) -> Self {
        Self::from_iter([Data::Complex(real, imaginary)])
    }

    /// Each output.
    pub fn data(&self) -> Vec<Data<'b>> {
        self.data.clone()
    }

    /// The name of each output's argument, by which functions address it. Empty if the op has
    /// only one output argument.
    pub fn names(&self) -> &[&'static str] {
        &self.names
    }

    /// Each output, for a caller that has no use for complex tensors.
    pub fn real(&self) -> Result<Vec<Expr<'b>>> {
        let real = |data: &Data<'b>| match *data {
            Data::Real(value) => Ok(value),
            Data::Complex(..) => Err(Finding::unsupported(
                "the result is complex, and only real numbers are supported here",
            )),
        };
        self.data.iter().map(real).collect()
    }
}

impl<'b> From<Expr<'b>> for Outputs<'b> {
    fn from(value: Expr<'b>) -> Self {
        Self::from_iter([value])
    }
}

impl<'b, T: Into<Data<'b>>> FromIterator<T> for Outputs<'b> {
    fn from_iter<I: IntoIterator<Item = T>>(outputs: I) -> Self {
        Self {
            data: outputs.into_iter().map(Into::into).collect(),
            names: Vec::new(),
        }
    }
}
