//! One description of layers for the configs of every generation, in Keras 3's words.

pub mod json;
mod network;
mod op_layers;
mod schedule;
mod spelling;

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
pub use network::{Argument, Network, Node, Reference};
pub use schedule::Schedule;
use serde_json::{Map, Value};
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Finding};

use crate::Result;
use crate::version::Version;
use crate::weights::for_each_layer;

/// Whose code a layer runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// `keras.layers`, as far as the file tells.
    Layers,
    /// `keras.ops`.
    KerasOps,
    /// A function or a node of TensorFlow.
    TensorFlow,
    /// The model's author, or another library.
    User,
}

/// A layer, a cell, an op or a whole model.
#[derive(Clone)]
pub struct Layer {
    pub name: String,
    pub class: String,
    pub provider: Provider,
    /// Whether the file names the module of its class, so that `provider` is no guess.
    pub names_module: bool,
    /// What its constructor takes, without the layers among that.
    pub options: Map<String, Value>,
    /// The layers of a model, what a wrapper wraps, or the cells of a recurrent layer.
    pub inner: Vec<Layer>,
    /// For a model, how `inner` is wired.
    pub network: Option<Network>,
    /// The same for every copy of a layer that several models share.
    pub shared_id: Option<u64>,
    /// Its own weights, by name, or why they could not be found.
    pub weights: Result<BTreeMap<String, Tensor>>,
    /// For a layer that is no model, its config as the file has it.
    pub saved: Value,
    /// The shapes that it was built for, as `{"input_shape": …}`, or null.
    pub built_for: Value,
    /// For a layer of the model's author, where its weights are.
    pub unnamed: Unnamed,
}

/// The weights of a layer whose class we do not know.
#[derive(Clone)]
pub enum Unnamed {
    /// In Keras's order, with their stored names.
    Listed(Vec<(String, Tensor)>),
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
            names_module: false,
            options,
            inner: Vec::new(),
            network: None,
            shared_id: None,
            weights: Ok(BTreeMap::new()),
            saved: Value::Null,
            built_for: Value::Null,
            unnamed: Unnamed::Listed(Vec::new()),
        }
    }

    /// An option, unless it is missing or null.
    pub fn option(&self, key: &str) -> Option<&Value> {
        self.options.get(key).filter(|value| !value.is_null())
    }

    /// A yes-or-no option.
    pub fn flag(&self, key: &str, default: bool) -> bool {
        self.option(key).map_or(default, |value| {
            value.as_bool().unwrap_or(value.as_f64() != Some(0.0))
        })
    }

    /// The class without its `1D`, `2D` or `3D`, and that number or 0.
    pub fn family(&self) -> (&str, usize) {
        let split = |(suffix, axes)| Some((self.class.strip_suffix(suffix)?, axes));
        let transposed = ["Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"];
        match transposed.iter().position(|&class| class == self.class) {
            Some(at) => ("ConvTranspose", at + 1),
            None => [("1D", 1), ("2D", 2), ("3D", 3)]
                .into_iter()
                .find_map(split)
                .unwrap_or((&self.class, 0)),
        }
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

    /// Whether it, or a layer inside it, is of this class.
    fn holds(&self, class: &str) -> bool {
        self.class == class || self.inner.iter().any(|inner| inner.holds(class))
    }

    /// This layer and all inside it, each before its own.
    pub fn descendants(&self) -> Vec<&Layer> {
        std::iter::once(self)
            .chain(self.inner.iter().flat_map(Layer::descendants))
            .collect()
    }
}

fn malformed(cause: impl std::fmt::Display) -> Finding {
    let cause = format!("the architecture is malformed: {cause}");
    Finding::new(
        Code::DamagedFile,
        cause,
        "Copy the model again, or save it again.",
    )
}

/// The version behind an architecture that states none: Keras 3's `to_json` does not.
pub fn likely_version(architecture: &Value) -> Version {
    if architecture["module"].is_string() {
        Version(3, 15)
    } else {
        Version(2, 0)
    }
}

fn provider(json: &Value, class: &str, options: &Map<String, Value>) -> Provider {
    let module = json["module"].as_str().unwrap_or("keras");
    let is_keras = matches!(
        module.split('.').next(),
        Some("keras" | "tf_keras" | "tensorflow")
    );
    // An HDF5 file names no module, and these names are popular for layers of one's own.
    let telltale = match class {
        "Attention" | "AdditiveAttention" => Some("use_scale"),
        "MultiHeadAttention" => Some("key_dim"),
        "LayerNormalization" | "Normalization" | "GroupNormalization" => Some("axis"),
        "LayerScale" => Some("projection_dim"),
        "StochasticDepth" => Some("drop_path_rate"),
        _ => None,
    };
    let is_registered = json["registered_name"]
        .as_str()
        .is_some_and(|name| name.contains('>'));
    match class {
        "CustomScaleLayer" if is_keras => Provider::Layers,
        _ if !is_keras
            || is_registered
            || telltale.is_some_and(|key| !options.contains_key(key)) =>
        {
            Provider::User
        }
        "TFOpLambda" | "SlicingOpLambda" | "TensorFlowOpLayer" | "InstanceMethod"
        | "InstanceProperty" => Provider::TensorFlow,
        _ if module.split('.').any(|part| part == "ops") => Provider::KerasOps,
        // In HDF5, Keras 3 tells an op from a layer only by what its config lacks.
        _ if json["inbound_nodes"][0]["args"].is_array()
            && json.get("module").is_none()
            && !options.contains_key("trainable")
            && crate::layers::is_keras_op(class) =>
        {
            Provider::KerasOps
        }
        _ => Provider::Layers,
    }
}

/// In a `.keras` file of Keras 2, a shared layer that is first met in a nested model lacks its number there.
pub fn unite_shared(model: &mut Layer) {
    let identity = |layer: &Layer| (layer.name.clone(), layer.class.clone());
    let layers = model
        .descendants()
        .into_iter()
        .filter(|layer| layer.names_module);
    let alike = layers.into_group_map_by(|layer| identity(layer));
    let lacking = alike.into_iter().filter_map(|(identity, copies)| {
        let (first, later) = copies.split_first()?;
        let id = later
            .iter()
            .map(|copy| copy.shared_id)
            .all_equal_value()
            .ok()??;
        // The objects among the options, such as initialisers, have the same fault.
        let is_alike = first
            .options
            .iter()
            .all(|(key, own)| own.is_object() || later[0].options.get(key) == Some(own));
        (first.shared_id.is_none() && is_alike).then_some((identity, id))
    });
    let lacking: HashMap<_, _> = lacking.collect();
    for_each_layer(model, &mut |layer| {
        layer.shared_id = layer.shared_id.or(lacking.get(&identity(layer)).copied())
    });
}

/// Describes a layer or a model from its `{"class_name": …, "config": …}`.
pub fn describe(json: &Value, version: Version) -> Result<Layer> {
    const NESTED: [&str; 7] = [
        "layers",
        "layer",
        "backward_layer",
        "cell",
        "cells",
        "input_layers",
        "output_layers",
    ];
    let class = json["class_name"]
        .as_str()
        .ok_or_else(|| malformed("a layer has no class"))?;
    let class = if class == "Custom>CustomScaleLayer" {
        "CustomScaleLayer"
    } else {
        class
    };
    let config = &json["config"];
    let own = config
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !NESTED.contains(&key.as_str()));
    let options: Map<_, _> = own
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    let name = json["name"]
        .as_str()
        .or(config["name"].as_str())
        .unwrap_or(class);
    let is_model = ["Functional", "Model", "Sequential"].contains(&class);
    let mut layer = Layer {
        names_module: json["module"].is_string(),
        shared_id: json["shared_object_id"].as_u64(),
        saved: if is_model {
            Value::Null
        } else {
            config.clone()
        },
        built_for: json["build_config"].clone(),
        ..Layer::new(name, class, provider(json, class, &options), options)
    };
    match layer.provider {
        // At the head of a Sequential, a Merge holds the models that feed it.
        Provider::Layers if class == "Merge" && config.get("layers").is_some() => {}
        Provider::Layers => spelling::modernise(&mut layer, version),
        Provider::TensorFlow => op_layers::name_function(&mut layer),
        Provider::User => spelling::rename(&mut layer, &[("batch_input_shape", "batch_shape")]),
        Provider::KerasOps => {}
    }
    if layer.provider != Provider::Layers {
        return Ok(layer);
    }
    // Before 2.2.3, a Sequential's config was its list of layers.
    let listed = config
        .as_array()
        .or(config["layers"].as_array())
        .or(config["cells"].as_array());
    let wrapped = ["layer", "backward_layer", "cell"]
        .map(|key| &config[key])
        .into_iter()
        .filter(|json| json.is_object());
    let inner = listed.into_iter().flatten().chain(wrapped);
    layer.inner = inner
        .map(|json| describe(json, version))
        .collect::<Result<_>>()?;
    match &*layer.class {
        "Functional" => layer.network = Some(network::functional(config, &layer.inner)?),
        "Sequential" | "Pipeline" => {
            let built_for = config
                .get("build_input_shape")
                .or(json["build_config"].get("input_shape"));
            layer.network = Some(network::sequential(&mut layer.inner, built_for));
        }
        "Bidirectional" if layer.inner.len() == 1 && !layer.inner[0].holds("Bidirectional") => {
            let mut backward = layer.inner[0].clone();
            backward.options.insert(
                "go_backwards".into(),
                (!backward.flag("go_backwards", false)).into(),
            );
            layer.inner.push(backward);
        }
        _ => {}
    }
    if layer.class == "Bidirectional" {
        for (half, name) in layer.inner.iter_mut().zip(["forward", "backward"]) {
            (half.name, half.shared_id) = (name.into(), None);
            half.inner.iter_mut().for_each(|cell| cell.shared_id = None);
            half.options.insert(
                "zero_output_for_mask".into(),
                half.flag("return_sequences", false).into(),
            );
        }
    }
    Ok(layer)
}

/// The type that Keras or TensorFlow calls by this name.
pub fn dtype_named(name: &str) -> Option<DType> {
    use DType::*;
    match &*name.trim_start_matches("DT_").to_lowercase() {
        "float" => Some(F32),
        "double" => Some(F64),
        "half" => Some(F16),
        name => [
            Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, Str,
        ]
        .into_iter()
        .find(|dtype| dtype.to_string() == name),
    }
}

/// A class's name as Keras spells it in paths: `Conv2DTranspose` is `conv2d_transpose`, `PReLU` is `p_re_lu`.
pub fn snake_case(class: &str) -> String {
    let letters = class
        .rsplit('>')
        .next()
        .unwrap_or(class)
        .chars()
        .collect_vec();
    let spell = |(at, letter): (usize, &char)| {
        let is_lower = |at: usize| letters.get(at).is_some_and(char::is_ascii_lowercase);
        let starts_word =
            at > 0 && letter.is_ascii_uppercase() && (is_lower(at - 1) || is_lower(at + 1));
        starts_word
            .then_some('_')
            .into_iter()
            .chain([letter.to_ascii_lowercase()])
    };
    letters.iter().enumerate().flat_map(spell).collect()
}
