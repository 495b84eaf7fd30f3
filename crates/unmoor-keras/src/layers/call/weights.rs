//! The weights of the layer that is called.

use itertools::Itertools;
use unmoor_graph::{Dim, Tensor, show_shape};
use unmoor_model::Expr;

use super::Call;
use crate::Result;
use crate::config::misfit;
use crate::layers::library;

impl<'a, 'b> Call<'a, 'b> {
    /// A weight as the file has it, if it does.
    pub(crate) fn stored(&self, name: &str) -> Result<Option<&'a Tensor>> {
        match &self.layer.weights {
            Ok(weights) => Ok(weights.get(name)),
            Err(fault) => Err(fault.clone()),
        }
    }

    fn show(&self, shape: &[i64]) -> String {
        let dim = |&size: &i64| match size {
            0.. => Dim::Known(size),
            _ => self.b.symbols().fresh(),
        };
        show_shape(&shape.iter().map(dim).collect_vec())
    }

    /// A weight as the file has it, which must have this shape. A negative size is any.
    pub(crate) fn fitting(&self, name: &str, shape: &[i64]) -> Result<&'a Tensor> {
        let Some(tensor) = self.stored(name)? else {
            return Err(misfit(format!("the file has no {name} for this layer")));
        };
        let stored = tensor.shape().iter().map(|&size| size as i64).collect_vec();
        let fits = |(&has, &needs): (&i64, &i64)| needs < 0 || has == needs;
        if stored.len() != shape.len() || !stored.iter().zip(shape).all(fits) {
            let [has, needs] = [&stored, shape].map(|shape| self.show(shape));
            let cause = format!("the stored {name} has the shape {has}, and must be {needs}");
            return Err(misfit(cause));
        }
        Ok(tensor)
    }

    /// The same, in the layer's type.
    pub(crate) fn weight(&self, name: &str, shape: &[i64]) -> Result<Expr<'b>> {
        let tensor = self.fitting(name, shape)?;
        let dtype = tensor.dtype();
        if !dtype.is_float() {
            return Err(misfit(format!(
                "the stored {name} is {dtype}, and must be float"
            )));
        }
        let origin = self.b.origin();
        self.b.enter(format!("{}/{name}", self.path), "variable");
        let weight = self.b.constant(tensor.cast(self.dtype));
        self.b.set_origin(origin);
        library::as_trained(self, name, weight)
    }

    /// A weight that the layer has only if a flag, on by default, says so.
    pub(crate) fn weight_if(
        &self,
        flag: &str,
        name: &str,
        shape: &[i64],
    ) -> Result<Option<Expr<'b>>> {
        if !self.flag(flag, true) {
            return Ok(None);
        }
        self.weight(name, shape).map(Some)
    }

    /// Adds the bias along the last axis, if there is one.
    pub(crate) fn biased(&self, x: Expr<'b>, shape: &[i64]) -> Result<Expr<'b>> {
        let bias = self.weight_if("use_bias", "bias", shape)?;
        Ok(bias.map_or(x, |bias| x + bias))
    }
}
