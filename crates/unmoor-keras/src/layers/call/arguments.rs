//! The tensors and keywords that a layer is called with.

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::DType;
use unmoor_model::{Expr, Finding};

use super::{Call, Flow};
use crate::Result;
use crate::config::Argument;

impl<'a, 'b> Call<'a, 'b> {
    /// An argument, by its keyword or else its position, unless it is `None`.
    pub(crate) fn argument(&self, position: usize, key: &str) -> Option<&'a Argument<Flow<'b>>> {
        self.ignore(&[key]);
        let by_position = self.node.positional.get(position);
        let given = self.node.named.get(key).or(by_position);
        given.filter(|given| !given.is_none())
    }

    fn keyword(&self, key: &str) -> Option<&'a Argument<Flow<'b>>> {
        self.argument(usize::MAX, key)
    }

    /// The tensor that an argument is.
    pub(crate) fn tensor(&self, position: usize, key: &str) -> Result<Option<Flow<'b>>> {
        let Some(given) = self.argument(position, key) else {
            return Ok(None);
        };
        match given.tensors().first() {
            Some(&tensor) => Ok(Some(tensor)),
            None => Err(self.invalid(key)),
        }
    }

    /// Whether an argument is `True`.
    pub(crate) fn is_asked(&self, key: &str) -> bool {
        matches!(self.keyword(key), Some(Argument::Plain(Value::Bool(true))))
    }

    /// A float tensor in the layer's own type, as Keras casts it. Others stay as they are.
    pub(crate) fn autocast(&self, x: Expr<'b>) -> Expr<'b> {
        if x.dtype().is_float() {
            x.cast(self.dtype)
        } else {
            x
        }
    }

    /// The tensors of the first argument. There is at least one.
    pub(crate) fn inputs(&self) -> Result<Vec<Flow<'b>>> {
        let mut names = ["inputs", "sequences", "x"].into_iter();
        let Some(first) = names.find_map(|key| self.argument(0, key)) else {
            return Err(self.invalid("input"));
        };
        let mut flows = first.tensors();
        if flows.is_empty() {
            return Err(self.invalid("input"));
        }
        let is_constant = |item: &Argument<Flow>| matches!(item, Argument::Plain(_));
        if first.items().iter().any(is_constant) {
            return Err(self.unsupported(
                "one of this layer's inputs is a constant, where unmoor needs a tensor",
            ));
        }
        let masks = self.keyword("mask").map(Argument::items);
        for (flow, given) in flows.iter_mut().zip(masks.unwrap_or_default()) {
            if let Some(mask) = given.tensors().first() {
                flow.mask = Some(mask.value.cast(DType::Bool));
            }
        }
        Ok(flows)
    }

    /// The sole input, with its mask.
    pub(crate) fn input(&self) -> Result<Flow<'b>> {
        let sole = self.inputs()?.into_iter().exactly_one();
        sole.map_err(|_| {
            Finding::invalid("the layer takes one input, but is called with another number of them")
        })
    }

    /// The sole input, for a layer that only moves elements.
    pub(crate) fn x(&self) -> Result<Expr<'b>> {
        Ok(self.autocast(self.input()?.value))
    }

    /// The sole input, for a layer that computes.
    pub(crate) fn float(&self) -> Result<Expr<'b>> {
        Ok(self.input()?.value.cast(self.dtype))
    }
}
