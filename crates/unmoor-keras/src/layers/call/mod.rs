//! What a formula sees of one call of a layer. It notes which options were read, so that none is
//! passed over.

mod arguments;
mod options;
mod weights;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt::Display;

use unmoor_graph::{DType, Value};
use unmoor_model::{Builder, Code, Expr, Finding};

use super::quantised::Scheme;
use crate::Result;
use crate::config::{Argument, Layer, Node, Provider, dtype_named, is_off};
use crate::version::Version;

/// Options of any layer that shape training, storage or speed, and never the result of inference.
const HARMLESS: &[&str] = &[
    "autocast",
    "batch_shape",
    "build_input_shape",
    "compile_config",
    "constants",
    "dropout",
    "dtype",
    "enable_caching_device",
    "flash_attention",
    "function",
    "fused",
    "implementation",
    "input_length",
    "input_shape",
    "key_shape",
    "lora_alpha",
    "lora_rank",
    "mask",
    "momentum",
    "name",
    "query_shape",
    "recurrent_dropout",
    "renorm",
    "renorm_clipping",
    "renorm_momentum",
    "rng_type",
    "seed",
    "synchronized",
    "trainable",
    "training",
    "unit_forget_bias",
    "unroll",
    "use_bias",
    "use_cudnn",
    "value_shape",
    "virtual_batch_size",
];

const HARMLESS_ENDINGS: [&str; 3] = ["_initializer", "_regularizer", "_constraint"];

/// A tensor between layers, with the mask that goes with it.
#[derive(Clone, Copy)]
pub struct Flow<'b> {
    /// The tensor.
    pub value: Expr<'b>,
    /// Which of its steps count, if not all.
    pub mask: Option<Expr<'b>>,
}

impl<'b> From<Expr<'b>> for Flow<'b> {
    fn from(value: Expr<'b>) -> Self {
        Self { value, mask: None }
    }
}

/// One state of a stateful layer.
pub struct State<'b> {
    /// The name of its input.
    pub name: String,
    /// What the model is given.
    pub input: Expr<'b>,
    /// What the layer's last call left.
    pub latest: Expr<'b>,
}

/// What all calls in one model share.
pub struct Context<'b> {
    /// Builds the model.
    pub b: &'b Builder,
    /// The release whose behaviour the model keeps.
    pub version: Version,
    /// The states of its stateful layers.
    pub states: RefCell<Vec<State<'b>>>,
    /// The tensors that a layer has taken the mask off, for all that read them later.
    pub unmasked: RefCell<HashSet<Value>>,
    pub(crate) complex: super::ComplexTensors<'b>,
    /// Reads the SavedModels that layers call, if that can be done.
    pub saved_models: Option<&'b dyn super::SavedModels>,
    /// The latest `training` argument that any layer was called with.
    pub latest_mode: Cell<bool>,
}

impl Context<'_> {
    /// Whether a call trains even though its model predicts. `outer` is the same for the call that
    /// holds it.
    fn mode(&self, node: &Node<Flow>, outer: bool) -> bool {
        if !self.version.keeps_recorded_mode() {
            return outer;
        }
        if !self.version.spreads_recorded_mode() {
            return node.training().unwrap_or(outer);
        }
        if let Some(recorded) = node.training() {
            self.latest_mode.set(recorded);
        }
        self.latest_mode.get()
    }
}

/// Calls layers, for the formulas of those that hold others.
pub trait Walker<'b> {
    /// What all calls share.
    fn context(&self) -> &Context<'b>;

    /// Calls a layer. If that fails, one refused value stands for all its outputs.
    fn call(
        &self,
        layer: &Layer,
        path: &str,
        node: &Node<Flow<'b>>,
        training: bool,
    ) -> Vec<Flow<'b>>;

    /// Runs the layers of a model, each after those that feed it. Their paths start with `prefix`.
    fn run(
        &self,
        model: &Layer,
        prefix: &str,
        inputs: &[Flow<'b>],
        training: bool,
    ) -> Result<Vec<Flow<'b>>>;
}

/// One call of a layer.
pub struct Call<'a, 'b> {
    pub(crate) walker: &'a dyn Walker<'b>,
    pub(crate) b: &'b Builder,
    pub(crate) layer: &'a Layer,
    pub(crate) path: &'a str,
    pub(crate) node: &'a Node<Flow<'b>>,
    pub(crate) version: Version,
    /// The type in which the layer computes.
    pub(crate) dtype: DType,
    /// Whether the model calls it with `training=True` even to predict.
    pub(crate) training: bool,
    read: RefCell<HashSet<String>>,
}

/// The layer's policy, unless it computes in the type of its input.
fn own_policy(layer: &Layer) -> Option<&str> {
    layer.policy().filter(|&policy| policy != "_infer")
}

fn compute_type(layer: &Layer, node: &Node<Flow>) -> DType {
    let is_double = match own_policy(layer) {
        Some(policy) => policy == "float64",
        None => node.tensors().first().map(|flow| flow.value.dtype()) == Some(DType::F64),
    };
    if is_double { DType::F64 } else { DType::F32 }
}

fn check_policy(layer: &Layer) -> Result<()> {
    let Some(policy) = own_policy(layer) else {
        return Ok(());
    };
    if layer.network.is_some() || Scheme::of(layer).is_some() {
        return Ok(());
    }
    if layer.is_quantised() {
        let cause = format!("unmoor does not know this layer's quantisation '{policy}'");
        let advice = "Convert the model as it was before model.quantize(), or quantise that model \
            with \"int8\" or \"int4\" in the latest Keras.";
        return Err(Finding::new(Code::UnsupportedLayer, cause, advice));
    }
    if dtype_named(policy.trim_start_matches("mixed_")).is_none() {
        let cause = format!("this layer has the unknown dtype '{policy}'");
        return Err(super::unsupported(cause));
    }
    Ok(())
}

impl<'a, 'b> Call<'a, 'b> {
    pub(crate) fn new(
        walker: &'a dyn Walker<'b>,
        layer: &'a Layer,
        path: &'a str,
        node: &'a Node<Flow<'b>>,
        training: bool,
    ) -> Result<Self> {
        check_policy(layer)?;
        let context @ Context { b, version, .. } = walker.context();
        let training = context.mode(node, training);
        Ok(Self {
            walker,
            b,
            layer,
            path,
            node,
            version: *version,
            dtype: compute_type(layer, node),
            training,
            read: RefCell::default(),
        })
    }

    /// What all calls in the model share.
    pub(crate) fn context(&self) -> &'a Context<'b> {
        self.walker.context()
    }

    /// The same call, seen by a cell or another part that has a config of its own.
    pub(crate) fn part(&self, layer: &'a Layer) -> Result<Self> {
        super::check_class(layer)?;
        let mut part = Self::new(self.walker, layer, self.path, self.node, self.training)?;
        part.dtype = self.dtype;
        part.read.get_mut().extend(self.node.named.keys().cloned());
        Ok(part)
    }

    /// Calls a layer inside this one.
    pub(crate) fn delegate(&self, layer: &Layer, node: &Node<Flow<'b>>) -> Vec<Flow<'b>> {
        let path = format!("{}/{}", self.path, layer.name);
        self.walker.call(layer, &path, node, self.training)
    }

    /// What a wrapper wraps.
    pub(crate) fn wrapped(&self) -> Result<&'a Layer> {
        let wrapped = self.layer.inner.first();
        wrapped.ok_or_else(|| self.invalid("layer"))
    }

    pub(crate) fn is_half_precision(&self) -> bool {
        let policy = self.layer.policy().unwrap_or_default();
        self.layer.provider == Provider::Layers && policy.ends_with("float16")
    }

    pub(crate) fn unsupported(&self, cause: impl Display) -> Finding {
        super::unsupported(cause)
    }

    /// The finding for an option that is missing, or has a value that we do not know.
    pub(crate) fn invalid(&self, key: &str) -> Finding {
        self.unsupported(match self.option(key).map(ToString::to_string) {
            Some(value) => format!("unmoor does not know the option {key}={value:.80}"),
            None => format!("this layer's '{key}' is missing, or is not fixed"),
        })
    }

    /// Notes options that make no difference here.
    pub(crate) fn ignore(&self, keys: &[&str]) {
        let keys = keys.iter().map(|&key| key.to_owned());
        self.read.borrow_mut().extend(keys);
    }

    fn is_accounted_for(&self, key: &str) -> bool {
        let unread = self.layer.entry().map(|entry| entry.unread_options);
        self.read.borrow().contains(key)
            || HARMLESS.contains(&key)
            || HARMLESS_ENDINGS.iter().any(|end| key.ends_with(end))
            || unread.unwrap_or_default().contains(&key)
    }

    /// Refuses an option or a keyword that is switched on, and that the formula has not read.
    pub(crate) fn check_all_was_read(&self) -> Result<()> {
        for (key, value) in &self.layer.options {
            if !is_off(value) && !self.is_accounted_for(key) {
                return Err(self.invalid(key));
            }
        }
        for (key, given) in &self.node.named {
            let is_on = !matches!(given, Argument::Plain(value) if is_off(value));
            if is_on && !self.is_accounted_for(key) {
                let cause = format!("unmoor does not know the argument '{key}'");
                return Err(self.unsupported(cause));
            }
        }
        Ok(())
    }
}
