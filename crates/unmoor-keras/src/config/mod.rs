//! One description of layers for the configs of every generation, in Keras 3's words.

pub mod json;
pub mod lambda;
mod names;
mod network;
pub mod op_layers;
mod schedule;

use std::collections::BTreeMap;
use std::fmt::Display;

pub use names::{Numbering, dtype_named, same_path, short_name, snake_case};
pub use network::{Argument, CallId, Network, Node, Reference, Shape};
pub use schedule::Schedule;
use serde_json::{Map, Value};
use unmoor_graph::Tensor;
use unmoor_model::{Code, Finding};

use crate::Result;

/// Whose code a layer runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// `keras.layers`, as far as the file tells.
    Layers,
    /// `keras.ops`.
    KerasOps,
    /// A function or a node of TensorFlow.
    TensorFlow,
    /// A well-known library, once the layer has been recognised.
    Library,
    /// The model's author, or another library.
    User,
}

/// Arrays with their names, in the order of saving.
pub type Named = Vec<(String, Tensor)>;

/// A layer's own weights, by name.
pub type Weights = BTreeMap<String, Tensor>;

/// A layer, a cell, an op or a whole model.
#[derive(Clone)]
pub struct Layer {
    /// Unique among the layers of one model.
    pub name: String,
    /// The name of its class, which is Keras 3's if the class was renamed.
    pub class: String,
    /// Whose class that is.
    pub provider: Provider,
    /// The module of its class. Where the file names none, `provider` is a guess.
    pub module: Option<String>,
    /// What its constructor takes, without the layers in `inner`.
    pub options: Map<String, Value>,
    /// The layers of a model, what a wrapper wraps, or the cells of a recurrent layer.
    pub inner: Vec<Layer>,
    /// The layers that serve as its activations, by the names of their options.
    pub activations: BTreeMap<String, Layer>,
    /// For a model, how `inner` is wired.
    pub network: Option<Network>,
    /// The same for every copy of a layer that several models share.
    pub shared_id: Option<u64>,
    /// Its own weights, or why they could not be found.
    pub weights: Result<Weights>,
    /// For a layer that is no model, its config as the file has it.
    pub saved: Value,
    /// The shapes that it was built for, as `{"input_shape": …}`, or null.
    pub built_for: Value,
    /// For a layer of the model's author, where its weights are.
    pub custom_weights: CustomWeights,
}

/// The weights of a layer whose class we do not know.
#[derive(Clone)]
pub enum CustomWeights {
    /// In Keras's order, with their stored names.
    Listed(Named),
    /// All that lie below this path.
    Below(String),
}

impl Layer {
    /// A layer with nothing inside it.
    pub fn new(
        name: impl Into<String>,
        class: &str,
        provider: Provider,
        options: Map<String, Value>,
    ) -> Self {
        Self {
            name: name.into(),
            class: class.to_owned(),
            provider,
            module: None,
            options,
            inner: Vec::new(),
            activations: BTreeMap::new(),
            network: None,
            shared_id: None,
            weights: Ok(Weights::new()),
            saved: Value::Null,
            built_for: Value::Null,
            custom_weights: CustomWeights::Listed(Vec::new()),
        }
    }

    /// How a finding names it.
    pub fn place(&self) -> String {
        format!("{} ({})", self.name, self.class)
    }

    /// An option, unless it is missing or null.
    pub fn option(&self, key: &str) -> Option<&Value> {
        self.options.get(key).filter(|value| !value.is_null())
    }

    /// An option that is text.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.option(key)?.as_str()
    }

    /// A yes-or-no option.
    pub fn flag(&self, key: &str, default: bool) -> bool {
        match self.option(key) {
            Some(Value::Bool(flag)) => *flag,
            Some(other) => other.as_f64() != Some(0.0),
            None => default,
        }
    }

    /// Whether it, or any layer inside it, has this option switched on.
    pub fn has_flag_within(&self, key: &str) -> bool {
        self.flag(key, false) || self.inner.iter().any(|inner| inner.has_flag_within(key))
    }

    /// Gives an option a value.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.options.insert(key.to_owned(), value.into());
    }

    /// Moves options from the first name of each pair to the second.
    pub fn rename_options(&mut self, names: &[(&str, &str)]) {
        for &(old, new) in names {
            if let Some(value) = self.options.remove(old) {
                self.set(new, value);
            }
        }
    }

    /// The number in the `1D`, `2D` or `3D` of its class.
    pub fn spatial_axes(&self) -> Option<usize> {
        match self.class.trim_end_matches("Transpose").as_bytes() {
            [.., digit @ b'1'..=b'3', b'D'] => Some(usize::from(digit - b'0')),
            _ => None,
        }
    }

    /// Whether its images have their channels before their other axes.
    pub fn is_channels_first(&self) -> bool {
        self.text("data_format") == Some("channels_first")
    }

    /// Whether it was not frozen.
    pub fn is_trainable(&self) -> bool {
        self.flag("trainable", true)
    }

    /// The name of its dtype or dtype policy.
    pub fn policy(&self) -> Option<&str> {
        let dtype = self.option("dtype")?;
        let config = &dtype["config"];
        dtype
            .as_str()
            .or(config["name"].as_str())
            .or(config["mode"].as_str())
            .or(dtype["class_name"].as_str())
    }

    /// Whether its dtype policy is one of quantisation.
    pub fn is_quantised(&self) -> bool {
        self.option("dtype")
            .is_some_and(|dtype| dtype["config"].get("mode").is_some())
    }

    /// Whether it is a model that calls one of its own layers with `training=True`.
    pub fn calls_in_training(&self) -> bool {
        let layers = self.network.iter().flat_map(|network| &network.nodes);
        layers.flatten().any(|call| call.training() == Some(true))
    }

    /// One of its own weights, if it was found.
    pub fn weight(&self, name: &str) -> Option<&Tensor> {
        self.weights.as_ref().ok()?.get(name)
    }

    /// This layer and all inside it, each before its own.
    pub fn descendants(&self) -> Vec<&Layer> {
        std::iter::once(self)
            .chain(self.inner.iter().flat_map(Layer::descendants))
            .collect()
    }

    /// Changes this layer and all inside it, each before its own.
    pub fn for_each(&mut self, change: &mut dyn FnMut(&mut Layer)) {
        change(self);
        for inner in &mut self.inner {
            inner.for_each(change);
        }
    }
}

/// Whether a value leaves an option or a keyword switched off.
pub fn is_off(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Bool(false))
}

/// The name of the function that an option holds, in the spelling of any generation.
pub fn function_name(json: &Value) -> Option<&str> {
    json.as_str().or(json["config"].as_str())
}

/// The finding for weights that are not those of the architecture.
pub fn misfit(cause: impl Display) -> Finding {
    let advice = "Use the weights that were saved with this architecture.";
    Finding::new(Code::WeightsDoNotFit, cause, advice)
}

/// The number of elements and of bytes in those of some arrays that are float.
pub(crate) fn size_of<'a>(arrays: impl Iterator<Item = &'a Tensor>) -> (u64, u64) {
    let floats = arrays.filter(|array| array.dtype().is_float());
    floats.fold((0, 0), |(count, bytes), array| {
        (count + array.len() as u64, bytes + array.byte_len() as u64)
    })
}
