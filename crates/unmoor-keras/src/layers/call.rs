//! What a rule sees of one call of a layer. It notes which options were read, so that none is passed over.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::sync::LazyLock;

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::{DType, Dim, Tensor, show_shape};
use unmoor_model::{Builder, Code, Expr, Finding};

use crate::Result;
use crate::config::{Argument, Layer, Node, Provider, dtype_named, json};
use crate::import::{Flow, Importer};
use crate::layers::EXPORT_INSTEAD;
use crate::version::Version;
use crate::weights::misfit;

/// The most that a count or a size among the options may be.
const MAX_SIZE: i64 = i32::MAX as i64;

/// Options that shape training, storage or speed, and never the result of inference.
const HARMLESS: &str = "name trainable dtype autocast batch_shape build_input_shape input_length input_shape seed \
    dropout recurrent_dropout unit_forget_bias implementation unroll use_cudnn enable_caching_device momentum \
    synchronized fused renorm renorm_clipping renorm_momentum virtual_batch_size use_bias compile_config constants \
    lora_rank lora_alpha flash_attention query_shape key_shape value_shape function training rng_type";
static HARMLESS_KEYS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| HARMLESS.split_whitespace().collect());

pub struct Call<'a, 'b> {
    pub importer: &'a Importer<'b>,
    pub b: &'b Builder,
    pub layer: &'a Layer,
    pub path: &'a str,
    pub node: &'a Node<Flow<'b>>,
    pub version: Version,
    /// The type in which the layer computes.
    pub dtype: DType,
    /// Whether the model calls it with `training=True` even to predict.
    pub training: bool,
    read: RefCell<HashSet<String>>,
}

impl<'a, 'b> Call<'a, 'b> {
    pub fn new(
        importer: &'a Importer<'b>,
        layer: &'a Layer,
        path: &'a str,
        node: &'a Node<Flow<'b>>,
        training: bool,
    ) -> Result<Self> {
        let Importer { b, version, .. } = *importer;
        let follows_input = layer.policy().is_none_or(|policy| policy == "_infer");
        let is_double = follows_input
            && node
                .tensors()
                .first()
                .is_some_and(|flow| flow.value.dtype() == DType::F64);
        let dtype = if is_double || layer.policy() == Some("float64") {
            DType::F64
        } else {
            DType::F32
        };
        // Keras 3's `predict` overrides what the model was built with.
        let training = match node.named.get("training") {
            Some(Argument::Plain(Value::Bool(forced))) if !version.is_keras_3() => *forced,
            _ => training,
        };
        let call = Self {
            importer,
            b,
            layer,
            path,
            node,
            version,
            dtype,
            training,
            read: RefCell::default(),
        };
        let is_plain = |policy: &str| {
            dtype_named(policy.trim_start_matches("mixed_")).is_some() || follows_input
        };
        let is_quantised = layer
            .option("dtype")
            .is_some_and(|dtype| dtype["config"].get("mode").is_some());
        match layer
            .policy()
            .filter(|&policy| layer.network.is_none() && (is_quantised || !is_plain(policy)))
        {
            Some(policy) => Err(call.unsupported(format_args!(
                "it is quantised, or has the unknown dtype '{policy}'"
            ))),
            None => Ok(call),
        }
    }

    /// The same call, seen by a cell or another part that has a config of its own.
    pub fn part(&self, layer: &'a Layer) -> Result<Self> {
        crate::layers::rule(layer)?;
        let part = Self::new(self.importer, layer, self.path, self.node, self.training)?;
        part.read
            .borrow_mut()
            .extend(self.node.named.keys().cloned());
        Ok(Self {
            dtype: self.dtype,
            ..part
        })
    }

    /// Calls a layer inside this one.
    pub fn delegate(&self, layer: &Layer, node: &Node<Flow<'b>>) -> Vec<Flow<'b>> {
        self.importer.call(
            layer,
            &format!("{}/{}", self.path, layer.name),
            node,
            self.training,
        )
    }

    /// What a wrapper wraps.
    pub fn wrapped(&self) -> Result<&'a Layer> {
        self.layer
            .inner
            .first()
            .ok_or_else(|| self.invalid("layer"))
    }

    pub fn is_half_precision(&self) -> bool {
        self.layer.provider == Provider::Layers
            && self
                .layer
                .policy()
                .is_some_and(|policy| policy.ends_with("float16"))
    }

    pub fn unsupported(&self, cause: impl Display) -> Finding {
        Finding::new(Code::UnsupportedLayer, cause, EXPORT_INSTEAD)
    }

    /// The finding for an option that is missing, or has a value that we do not know.
    pub fn invalid(&self, key: &str) -> Finding {
        match self.option(key).map(Value::to_string) {
            Some(value) => self.unsupported(format_args!(
                "unmoor does not know the option {key}={value:.80}"
            )),
            None => self.unsupported(format_args!("its '{key}' is missing, or is not fixed")),
        }
    }

    /// Notes options that make no difference here.
    pub fn ignoring(&self, keys: &str) -> &Self {
        self.read
            .borrow_mut()
            .extend(keys.split_whitespace().map(str::to_owned));
        self
    }

    /// Notes options that make no difference here.
    pub fn ignore(&self, keys: &[&str]) {
        let keys = keys.iter().map(|&key| key.to_owned());
        self.read.borrow_mut().extend(keys);
    }

    /// Refuses an option or a keyword that is switched on, and that no rule has read.
    pub fn check_all_was_read(&self) -> Result<()> {
        let is_off = |value: &Value| matches!(value, Value::Null | Value::Bool(false));
        let options = self
            .layer
            .options
            .iter()
            .filter(|(_, value)| !is_off(value))
            .map(|(key, _)| key);
        let named = self
            .node
            .named
            .iter()
            .filter(|(_, value)| !matches!(value, Argument::Plain(value) if is_off(value)));
        let is_harmless = |key: &str| {
            ["_initializer", "_regularizer", "_constraint"]
                .iter()
                .any(|end| key.ends_with(end))
                || HARMLESS_KEYS.contains(key)
                || key == "mask"
        };
        let unread = options
            .chain(named.map(|(key, _)| key))
            .find(|&key| !self.read.borrow().contains(key) && !is_harmless(key));
        match unread {
            Some(key) if self.option(key).is_none() => {
                Err(self.unsupported(format_args!("unmoor does not know the argument '{key}'")))
            }
            unread => unread.map_or(Ok(()), |key| Err(self.invalid(key))),
        }
    }

    /// An argument, by its keyword or else its position, unless it is `None`.
    pub fn argument(&self, position: usize, key: &str) -> Option<&'a Argument<Flow<'b>>> {
        self.ignoring(key);
        self.node
            .named
            .get(key)
            .or(self.node.positional.get(position))
            .filter(|argument| !argument.is_none())
    }

    /// The tensor that an argument is.
    pub fn tensor(&self, position: usize, key: &str) -> Result<Option<Flow<'b>>> {
        let sole = |argument: &Argument<Flow<'b>>| {
            argument
                .tensors()
                .first()
                .copied()
                .ok_or_else(|| self.invalid(key))
        };
        self.argument(position, key).map(sole).transpose()
    }

    /// Whether an argument is `True`.
    pub fn is_asked(&self, key: &str) -> bool {
        matches!(
            self.argument(usize::MAX, key),
            Some(Argument::Plain(Value::Bool(true)))
        )
    }

    /// A float tensor in the layer's own type, as Keras casts it. Others stay as they are.
    pub fn autocast(&self, x: Expr<'b>) -> Expr<'b> {
        if x.dtype().is_float() {
            x.cast(self.dtype)
        } else {
            x
        }
    }

    /// The tensors of the first argument. There is at least one.
    pub fn inputs(&self) -> Result<Vec<Flow<'b>>> {
        let first = ["inputs", "sequences", "x"]
            .iter()
            .find_map(|key| self.argument(0, key));
        let mut flows = first
            .map(Argument::tensors)
            .filter(|flows| !flows.is_empty())
            .ok_or_else(|| self.invalid("input"))?;
        if first.is_some_and(|first| {
            first
                .items()
                .iter()
                .any(|item| matches!(item, Argument::Plain(_)))
        }) {
            return Err(self.unsupported("one of its inputs is a constant"));
        }
        let given = self
            .argument(usize::MAX, "mask")
            .map(Argument::items)
            .unwrap_or_default();
        for (flow, mask) in flows.iter_mut().zip(given) {
            flow.mask = mask
                .tensors()
                .first()
                .map(|mask| mask.value.cast(DType::Bool))
                .or(flow.mask);
        }
        Ok(flows)
    }

    /// The sole input, with its mask.
    pub fn input(&self) -> Result<Flow<'b>> {
        self.inputs()?
            .into_iter()
            .exactly_one()
            .map_err(|_| Finding::invalid("the layer takes one input"))
    }

    /// The sole input, for a layer that only moves elements.
    pub fn x(&self) -> Result<Expr<'b>> {
        Ok(self.autocast(self.input()?.value))
    }

    /// The sole input, for a layer that computes.
    pub fn float(&self) -> Result<Expr<'b>> {
        Ok(self.input()?.value.cast(self.dtype))
    }

    pub fn option(&self, key: &str) -> Option<&'a Value> {
        self.ignoring(key);
        self.layer.option(key)
    }

    pub fn flag(&self, key: &str, default: bool) -> bool {
        self.ignoring(key);
        self.layer.flag(key, default)
    }

    pub fn text(&self, key: &str, default: &'a str) -> Result<&'a str> {
        self.option(key)
            .map_or(Some(default), Value::as_str)
            .ok_or_else(|| self.invalid(key))
    }

    pub fn number(&self, key: &str, default: f64) -> Result<f64> {
        self.option(key)
            .map_or(Some(default), json::number)
            .ok_or_else(|| self.invalid(key))
    }

    /// The integers of an option, however they nest.
    pub fn ints(&self, key: &str) -> Result<Option<Vec<i64>>> {
        let int = |json| {
            json::integer(json)
                .filter(|int| (-MAX_SIZE..=MAX_SIZE).contains(int))
                .ok_or_else(|| self.invalid(key))
        };
        self.option(key)
            .map(|value| json::leaves(value).into_iter().map(int).collect())
            .transpose()
    }

    /// A positive integer for each of so many axes. One stands for all.
    pub fn sizes(&self, key: &str, count: usize, default: Option<i64>) -> Result<Vec<i64>> {
        match self
            .ints(key)?
            .or(default.map(|size| vec![size]))
            .filter(|sizes| sizes.iter().all(|&size| size > 0))
        {
            Some(sizes) if sizes.len() == count => Ok(sizes),
            Some(sizes) if sizes.len() == 1 => Ok(sizes.repeat(count)),
            _ => Err(self.invalid(key)),
        }
    }

    /// A positive integer.
    pub fn size(&self, key: &str) -> Result<i64> {
        Ok(self.sizes(key, 1, None)?[0])
    }

    /// The axes of `x` that an option names, counted from the start and sorted. The last, if it is not there.
    pub fn axes(&self, key: &str, x: Expr) -> Result<Vec<i64>> {
        let position = |axis| {
            x.fact()
                .axis(axis)
                .map(|at| at as i64)
                .ok_or_else(|| self.invalid(key))
        };
        let axes: Vec<_> = self
            .ints(key)?
            .unwrap_or(vec![-1])
            .into_iter()
            .map(position)
            .try_collect()?;
        Ok(axes.into_iter().sorted().dedup().collect())
    }

    /// The one axis of `x` that an option names.
    pub fn axis(&self, key: &str, x: Expr) -> Result<i64> {
        self.axes(key, x)?
            .into_iter()
            .exactly_one()
            .map_err(|_| self.invalid(key))
    }

    /// Nested lists of numbers or truths as a constant.
    pub fn array(&self, json: &Value, dtype: DType) -> Option<Expr<'b>> {
        let (leaves, shape) = (json::leaves(json), json::shape(json));
        self.b.count_work(leaves.len() / 16);
        let number = |json: &&Value| json::number(json).or(json.as_bool().map(f64::from));
        let tensor = match leaves
            .iter()
            .map(|json| json.as_i64())
            .collect::<Option<Vec<_>>>()
        {
            Some(ints) if dtype.is_integer() => Tensor::from_ints(dtype, ints),
            _ if dtype == DType::Str => Tensor::from_strings(
                leaves
                    .iter()
                    .map(|json| Some(json.as_str()?.to_owned().into()))
                    .collect::<Option<_>>()?,
            ),
            _ => Tensor::from_floats(
                dtype,
                &leaves.iter().map(number).collect::<Option<Vec<_>>>()?,
            ),
        };
        let count = shape
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size));
        (count == Some(tensor.len())).then(|| self.b.constant(tensor.reshape(&shape)))
    }

    /// A weight as the file has it, if it does.
    pub fn stored(&self, name: &str) -> Result<Option<&'a Tensor>> {
        Ok(self
            .layer
            .weights
            .as_ref()
            .map_err(Finding::clone)?
            .get(name))
    }

    /// A weight in the layer's type, which must have this shape. A negative size is any.
    pub fn weight(&self, name: &str, shape: &[i64]) -> Result<Expr<'b>> {
        let tensor = self
            .stored(name)?
            .ok_or_else(|| misfit(format!("the file has no {name} for it")))?;
        let stored = tensor.shape().iter().map(|&size| size as i64).collect_vec();
        if stored.len() != shape.len()
            || stored
                .iter()
                .zip(shape)
                .any(|(&has, &needs)| needs >= 0 && has != needs)
        {
            let show = |shape: &[i64]| {
                show_shape(
                    &shape
                        .iter()
                        .map(|&size| {
                            if size < 0 {
                                self.b.symbols().fresh()
                            } else {
                                Dim::Known(size)
                            }
                        })
                        .collect_vec(),
                )
            };
            return Err(misfit(format!(
                "its {name} has the shape {}, and must be {}",
                show(&stored),
                show(shape)
            )));
        } else if !tensor.dtype().is_float() {
            return Err(misfit(format!(
                "its {name} is {}, and must be float",
                tensor.dtype()
            )));
        }
        let origin = self.b.origin();
        self.b.enter(format!("{}/{name}", self.path), "variable");
        let weight = self.b.constant(tensor.cast(self.dtype));
        self.b.set_origin(origin);
        Ok(weight)
    }

    /// A weight that the layer has only if a flag, on by default, says so.
    pub fn weight_if(&self, flag: &str, name: &str, shape: &[i64]) -> Result<Option<Expr<'b>>> {
        self.flag(flag, true)
            .then(|| self.weight(name, shape))
            .transpose()
    }

    /// Adds the bias along the last axis, if there is one.
    pub fn biased(&self, x: Expr<'b>, shape: &[i64]) -> Result<Expr<'b>> {
        Ok(self
            .weight_if("use_bias", "bias", shape)?
            .map_or(x, |bias| x + bias))
    }
}
