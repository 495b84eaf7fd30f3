//! A layer that calls a SavedModel. This crate reads no graphs, so its caller does that.

use unmoor_graph::Tensor;
use unmoor_model::{Expr, Finding};

use crate::Result;
use crate::layers::Formula::Many;
use crate::layers::{Call, Entry, Flow};

pub const SAVED_MODEL: Entry = Entry {
    classes: &["SavedModel"],
    formula: Many(call),
    ..Entry::PLAIN
};

/// What a layer calls in its SavedModel.
#[derive(Clone, Copy)]
pub enum Endpoint<'a> {
    /// The loaded object itself, or else this signature. The layer's weights are the object's.
    OfHub(Option<&'a str>),
    /// The function or the signature of this name. The layer's weights are those that it uses.
    OfKeras(&'a str),
}

/// One call of a SavedModel.
pub struct ModuleCall<'a, 'b> {
    /// Where the SavedModel lay when the model was built.
    pub path: &'a str,
    /// What is called.
    pub endpoint: Endpoint<'a>,
    /// The values of its variables, the trainable ones first.
    pub variables: Vec<Tensor>,
    /// There is at least one.
    pub inputs: Vec<Expr<'b>>,
}

/// Reads the SavedModels that the layers of a model call.
pub trait SavedModels {
    /// Builds the outputs of a call, each with its name.
    fn call<'b>(&self, call: &ModuleCall<'_, 'b>) -> Result<Vec<(String, Expr<'b>)>>;
}

/// The name of the weight that holds the variable at this position. Such names sort in order.
pub fn variable_name(position: usize) -> String {
    format!("{position:08}")
}

fn call<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let Some(saved_models) = c.context().saved_models.filter(|_| !c.training) else {
        return Err(c.unsupported(
            "this layer calls a SavedModel, which unmoor cannot convert with training=True or \
            from inside a pickle",
        ));
    };
    let text = |key| c.option(key).and_then(|value| value.as_str());
    let weights = c.layer.weights.as_ref().map_err(Finding::clone)?;
    let mut outputs = saved_models.call(&ModuleCall {
        path: c.text("path", "")?,
        endpoint: text("endpoint").map_or(Endpoint::OfHub(text("signature")), Endpoint::OfKeras),
        variables: weights.values().cloned().collect(),
        inputs: c
            .inputs()?
            .iter()
            .map(|flow| c.autocast(flow.value))
            .collect(),
    })?;
    if let Some(key) = text("output_key") {
        outputs.retain(|(name, _)| name == key);
    }
    if outputs.is_empty() {
        return Err(c.invalid("output_key"));
    }
    Ok(outputs.into_iter().map(|(_, value)| value.into()).collect())
}
