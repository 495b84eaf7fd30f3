//! Makes inputs of the results of layers, so that a model can start after any of them.

use std::cell::RefCell;

use itertools::Itertools;
use unmoor_graph::{DType, Dim, Fact};
use unmoor_model::{Builder, Code, Expr, Finding, Port};

use super::{Request, meanings};
use crate::Result;
use crate::config::Layer;
use crate::layers::{Flow, INPUT};

/// The path of each layer inside a model, but not of its input layers.
pub fn paths(model: &Layer, prefix: &str) -> Vec<String> {
    let mut all = Vec::new();
    for layer in model.inner.iter().filter(|layer| !layer.is(&INPUT)) {
        let path = format!("{prefix}{}", layer.name);
        if layer.network.is_some() {
            all.extend(paths(layer, &format!("{path}/")));
        }
        all.push(path);
    }
    all
}

/// The layers after which a request cuts a model.
#[derive(Default)]
pub struct Cuts {
    /// The path of each, and any shape that it is given.
    asked: Vec<(String, Option<Vec<i64>>)>,
    made: RefCell<Vec<Port>>,
}

fn wrong_cut(cause: &str, advice: &str) -> Finding {
    Finding::new(Code::InvalidOption, cause, advice)
}

impl Cuts {
    pub fn asked_of(model: &Layer, request: &Request) -> Self {
        let mut cuts = Self::default();
        for (typed, shape) in request.shaped_inputs() {
            let mut known = paths(model, "").into_iter();
            if let Some(path) = known.find(|path| meanings(&typed).contains(&&**path)) {
                cuts.asked.push((path, shape));
            }
        }
        cuts
    }

    pub fn is_empty(&self) -> bool {
        self.asked.is_empty()
    }

    /// The inputs that have been made.
    pub fn inputs(&self) -> Vec<Port> {
        self.made.borrow().clone()
    }

    /// What stands for the outputs of a call of the layer at this path.
    pub fn after<'b>(&self, b: &'b Builder, path: &str, outputs: Vec<Flow<'b>>) -> Vec<Flow<'b>> {
        let Some((_, shape)) = self.asked.iter().find(|(own, _)| own == path) else {
            return outputs;
        };
        match self.input(b, path, shape.as_deref(), &outputs) {
            // A mask is still computed from the inputs before the cut.
            Ok(value) => vec![Flow {
                value,
                ..outputs[0]
            }],
            Err(fault) => vec![b.refuse(fault.at(path)).into()],
        }
    }

    fn input<'b>(
        &self,
        b: &'b Builder,
        path: &str,
        shape: Option<&[i64]>,
        outputs: &[Flow<'b>],
    ) -> Result<Expr<'b>> {
        let is_made = self.made.borrow().iter().any(|port| port.name == path);
        let ([Flow { value, .. }], false) = (outputs, is_made) else {
            let cause = "this layer gives several tensors, so a single input cannot replace it";
            return Err(wrong_cut(cause, "Name another layer with --inputs."));
        };
        let dim = |&size: &i64| match size {
            0.. => Dim::Known(size),
            _ => b.symbols().fresh(),
        };
        let given = shape.map(|sizes| sizes.iter().map(dim).collect_vec());
        let known = Some(value).filter(|value| !value.is_refused());
        let Some(dims) = given.or_else(|| known?.dims()) else {
            let cause = "this layer cannot be converted, so the shape of its result is not known";
            let advice = format!("Give the shape, as in --inputs '{path}[-1,28,28,1]'.");
            return Err(wrong_cut(cause, &advice));
        };
        let input = b.input_like(Fact::new(
            known.map_or(DType::F32, |value| value.dtype()),
            dims,
        ));
        self.made.borrow_mut().push(Port::new(path, input));
        Ok(input)
    }
}
