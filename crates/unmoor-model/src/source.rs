//! What every importer gives.

use std::collections::BTreeMap;

use crate::{Finding, Model};

/// A model, with what importing it has shown.
pub struct Imported {
    /// The model. It may hold refusals.
    pub model: Model,
    /// What users should know of it.
    pub warnings: Vec<Finding>,
    /// What to tell if the model is refused.
    pub hint: Option<Finding>,
    /// The number of elements and of bytes in the variables that it reads, if it reads any.
    pub parameters: Option<(u64, u64)>,
    /// What its author says of it, as keys and texts.
    pub metadata: Vec<(String, String)>,
}

/// A tensor of a signature.
pub struct Declared {
    /// Its key.
    pub key: String,
    /// Its data type.
    pub dtype: String,
    /// Its shape, negative where it is unknown.
    pub shape: Option<Vec<i64>>,
}

/// A signature of one meta graph.
pub struct Signature {
    /// Its key.
    pub name: String,
    /// The meta graph's tags.
    pub tags: Vec<String>,
    /// Its inputs, by key.
    pub inputs: Vec<Declared>,
    /// Its outputs, by key.
    pub outputs: Vec<Declared>,
}

/// A tensor that may be an input or an output.
pub struct Likely {
    /// Its name.
    pub name: String,
    /// Why it may be one.
    pub reason: String,
    /// For an output, the placeholders that it needs.
    pub needs: Vec<String>,
}

/// What the files say.
#[derive(Default)]
pub struct Summary {
    /// The library that wrote them, with its version.
    pub producer: Option<String>,
    /// The signatures of all meta graphs.
    pub signatures: Vec<Signature>,
    /// How often each op, or each class of layer, stands in the model.
    pub op_counts: BTreeMap<String, usize>,
    /// The name of each Lambda layer, and its function in Python.
    pub lambdas: Vec<(String, String)>,
    /// What its author says of it, as keys and texts.
    pub metadata: Vec<(String, String)>,
    /// The number of elements and of bytes in all stored float tensors.
    pub stored: (u64, u64),
    /// Every stored tensor, if the files hold weights and no model.
    pub tensors: Vec<Declared>,
    /// What the files keep for training, in a few words, such as the optimiser's name.
    pub training: Option<String>,
    /// In a graph that does not say what its ends are, the likeliest inputs and outputs, best
    /// first.
    pub likely: [Vec<Likely>; 2],
}
