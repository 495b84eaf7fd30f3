//! Rebuilds the graph of a model with the calls that Keras 3 needs.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;
use serde_json::{Value, json};
use unmoor_graph::DType;
use unmoor_model::{Code, Finding};

use super::arrays::POSITIONS;
use super::classes::RECURRENT;
use super::order::rearrange;
use super::{Upgrader, inexpressible, ops, place};
use crate::{Result, is_among};
use unmoor_keras::config::Schedule;
use unmoor_keras::config::json::{integer, leaves};
use unmoor_keras::config::{Argument, Layer, Node, Provider, Reference};
use unmoor_keras::version::Version;
use unmoor_keras::weights::for_each_layer;
use unmoor_keras::{Request, import};

pub type Given = Argument<Reference>;

/// What the importer knows of a layer's output.
pub struct Known {
    /// Its sizes, where they are fixed.
    pub shape: Vec<Option<i64>>,
    pub dtype: DType,
}

/// Leaves a `shared_id` only on the layers that stand in several places.
pub fn forget_unshared(model: &mut Layer) {
    let identity =
        |layer: &Layer| Some((layer.shared_id?, layer.class.clone(), layer.name.clone()));
    let counts = model
        .descendants()
        .into_iter()
        .filter_map(identity)
        .counts();
    for_each_layer(model, &mut |layer| {
        layer.shared_id = identity(layer)
            .filter(|identity| counts[identity] > 1)
            .map(|(id, ..)| id)
    });
}

/// The graph that is being built. The old layers keep their positions, and ops are added after them.
pub struct Graph {
    layers: Vec<Layer>,
    nodes: Vec<Vec<Node<Reference>>>,
    names: HashSet<String>,
}

impl Graph {
    /// A name that is free, and that Keras 3 allows.
    fn claim(&mut self, wanted: &str) -> String {
        let wanted = wanted.replace('/', "_");
        let numbered = (self.names.len()..).map(|count| format!("{wanted}_{count}"));
        let name = [wanted.clone()]
            .into_iter()
            .chain(numbered)
            .find(|name| !self.names.contains(name));
        self.names.extend(name.clone());
        name.unwrap_or_default()
    }

    /// Renames the layers that have a slash in their names. A Lambda's function is yet to be found by the old one.
    fn allow_names(&mut self, keys: &mut HashMap<String, Vec<String>>) {
        for at in 0..self.layers.len() {
            let old = self.layers[at].name.clone();
            if old.contains('/') && self.layers[at].class != "Lambda" {
                self.layers[at].name = self.claim(&old);
                keys.remove(&old)
                    .map(|own| keys.insert(self.layers[at].name.clone(), own));
            }
        }
    }

    fn call(&mut self, layer: usize, node: Node<Reference>) -> Reference {
        self.nodes[layer].push(node);
        Reference {
            layer,
            node: self.nodes[layer].len() - 1,
            output: 0,
        }
    }

    /// Applies an op of `keras.ops`.
    pub fn op(
        &mut self,
        class: &str,
        options: Value,
        arguments: impl IntoIterator<Item = Given>,
    ) -> Reference {
        let (name, options) = (
            self.claim(&class.to_lowercase()),
            options.as_object().cloned().unwrap_or_default(),
        );
        self.layers
            .push(Layer::new(name, class, Provider::KerasOps, options));
        self.nodes.push(Vec::new());
        self.call(
            self.layers.len() - 1,
            Node {
                positional: arguments.into_iter().collect(),
                named: BTreeMap::new(),
            },
        )
    }

    fn on(&mut self, x: Reference, class: &str, options: Value) -> Reference {
        self.op(class, options, [Argument::Tensor(x)])
    }

    fn swap_time(&mut self, x: Reference) -> Reference {
        self.on(x, "Swapaxes", json!({"axis1": 0, "axis2": 1}))
    }

    /// Calls a recurrent layer with the batch first and its states as a keyword. Gives its first outputs, if
    /// they are no longer its own.
    fn recurrent(
        &mut self,
        at: usize,
        mut node: Node<Reference>,
        is_time_major: bool,
    ) -> Result<Outputs> {
        let mut inputs = node
            .positional
            .first()
            .map(Argument::tensors)
            .unwrap_or_default();
        if inputs.is_empty()
            || node
                .named
                .remove("constants")
                .is_some_and(|given| !given.is_none())
            || self.layers[at].flag("num_constants", false)
        {
            return Err(inexpressible(
                "Keras 3's recurrent layers take no constants",
            ));
        }
        let sequence = inputs.remove(0);
        if !inputs.is_empty() {
            node.named.insert(
                "initial_state".into(),
                Argument::List(inputs.into_iter().map(Argument::Tensor).collect()),
            );
        }
        node.positional[0] = Argument::Tensor(if is_time_major {
            self.swap_time(sequence)
        } else {
            sequence
        });
        let (own, layer) = (self.call(at, node), &self.layers[at]);
        let is_sequence = layer
            .descendants()
            .iter()
            .any(|layer| layer.flag("return_sequences", false));
        let is_pair = layer.class == "Bidirectional" && layer.option("merge_mode").is_none();
        let count = if is_time_major && is_sequence {
            1 + usize::from(is_pair)
        } else {
            0
        };
        Ok(Outputs {
            first: (0..count)
                .map(|output| self.swap_time(Reference { output, ..own }))
                .collect(),
            own,
        })
    }

    /// Keras 3's cropping layers refuse to leave an empty result. With no elements, only its shape matters.
    fn crop_to_nothing(
        &mut self,
        at: usize,
        node: &Node<Reference>,
        known: Option<&Known>,
    ) -> Reference {
        let up_to = |&size: &Option<i64>| {
            Argument::Slice(Box::new(
                [None, size, None].map(|bound| Argument::Plain(bound.into())),
            ))
        };
        let key = Argument::List(
            known
                .iter()
                .flat_map(|known| &known.shape)
                .map(up_to)
                .collect(),
        );
        let result = self.op(
            "GetItem",
            Value::Null,
            node.positional.iter().take(1).cloned().chain([key]),
        );
        self.layers[result.layer].name = self.layers[at].name.clone();
        result
    }

    /// Calls a layer that resizes on floats, since Keras 3 would round what it makes of integers.
    fn resize(&mut self, at: usize, node: Node<Reference>) -> Reference {
        let may_be_integers = |x: &Reference| match &self.layers[x.layer] {
            input if input.class == "InputLayer" => {
                input.policy().is_some_and(|dtype| dtype.contains("int"))
            }
            feeder => {
                feeder.provider == Provider::KerasOps && self.layers[at].policy() != Some("float64")
            }
        };
        let node = match node.tensors().pop().filter(may_be_integers) {
            Some(x) => Node::of(self.on(x, "Cast", json!({"dtype": "float32"}))),
            None => node,
        };
        self.call(at, node)
    }

    /// Calls a locally connected layer on the patches of its input.
    fn locally_connected(
        &mut self,
        at: usize,
        node: &Node<Reference>,
        known: Option<&Known>,
    ) -> Result<Outputs> {
        let layer = &mut self.layers[at];
        let (axes, is_first) = (
            layer.family().1,
            layer
                .option("data_format")
                .is_some_and(|format| format == "channels_first"),
        );
        let of_bias = || {
            Some(
                layer
                    .weights
                    .as_ref()
                    .ok()?
                    .get("bias")?
                    .shape()
                    .iter()
                    .take(axes)
                    .map(|&size| size as i64)
                    .collect_vec(),
            )
        };
        let of_output = || {
            known?
                .shape
                .iter()
                .skip(1 + usize::from(is_first))
                .take(axes)
                .copied()
                .collect()
        };
        let unknown =
            || inexpressible("Keras 3 has no such layer, and the size of its input is not known");
        let (positions, mut x) = of_bias()
            .or_else(of_output)
            .zip(node.tensors().pop())
            .ok_or_else(unknown)?;
        layer.options.insert(POSITIONS.into(), positions.into());
        let pair = |key| {
            layer
                .option(key)
                .into_iter()
                .flat_map(leaves)
                .filter_map(integer)
                .pad_using(2, |_| 1)
                .collect_vec()
        };
        let window = json!({"size": pair("kernel_size"), "strides": pair("strides"), "data_format": "channels_last"});
        x = if is_first {
            self.on(x, "Moveaxis", json!({"source": 1, "destination": -1}))
        } else {
            x
        };
        x = if axes == 1 {
            self.on(x, "ExpandDims", json!({"axis": 2}))
        } else {
            x
        };
        x = self.on(x, "ExtractPatches", window);
        x = if axes == 1 {
            self.on(x, "Squeeze", json!({"axis": 2}))
        } else {
            x
        };
        let y = self.call(at, Node::of(x));
        Ok(if is_first {
            self.on(y, "Moveaxis", json!({"source": -1, "destination": 1}))
        } else {
            y
        }
        .into())
    }
}

/// What stands for the outputs of an old call.
struct Outputs {
    first: Vec<Reference>,
    /// The call that gives the others.
    own: Reference,
}

impl From<Reference> for Outputs {
    fn from(own: Reference) -> Self {
        Self {
            first: Vec::new(),
            own,
        }
    }
}

/// The outputs that must be known now, by the names of their layers.
fn known_outputs(model: &Layer, schedule: &Schedule, version: Version) -> HashMap<String, Known> {
    let is_needed = |layer: &&Layer| {
        is_among(layer.family().0, "LocallyConnected Cropping") || ops::needs_output(layer)
    };
    let layers = schedule
        .calls
        .iter()
        .map(|&(at, _)| &model.inner[at])
        .filter(is_needed);
    let mut options = unmoor_options::Options::default();
    options.outputs = layers.map(|layer| layer.name.clone()).collect();
    let request = Request::from(options);
    let imported =
        (!request.outputs().is_empty()).then(|| import::import(model, version, &request));
    let Some(Ok(imported)) = imported else {
        return HashMap::new();
    };
    let known = |port: &unmoor_model::Port| {
        let output = imported.model.builder.expr(port.value);
        let shape = output.dims()?.iter().map(|dim| dim.known()).collect();
        Some((
            port.name.clone(),
            Known {
                shape,
                dtype: output.dtype(),
            },
        ))
    };
    imported.model.outputs.iter().filter_map(known).collect()
}

/// Keras 2 lists even a sole input, and has arguments that Keras 3 spells otherwise.
fn modernise_call(layer: &Layer, node: &mut Node<Reference>) {
    if let Some(Argument::List(items)) = node
        .positional
        .first_mut()
        .filter(|_| layer.provider != Provider::TensorFlow)
        && let [sole] = &items[..]
    {
        node.positional[0] = sole.clone();
    }
    if layer.provider == Provider::Layers {
        node.named
            .retain(|key, value| !value.is_none() && key != "training");
    }
    if layer.flag("causal", false) {
        node.named
            .insert("use_causal_mask".into(), Argument::Plain(true.into()));
    }
}

impl Upgrader<'_> {
    fn call_anew(
        &mut self,
        graph: &mut Graph,
        at: usize,
        node: Node<Reference>,
        known: Option<&Known>,
    ) -> Result<Outputs> {
        let layer = &graph.layers[at];
        if layer.provider == Provider::TensorFlow {
            return self
                .call_function(graph, at, &node, known)
                .map(Outputs::from);
        }
        match layer.family().0 {
            _ if layer.provider != Provider::Layers || self.version.is_keras_3() => {
                Ok(graph.call(at, node).into())
            }
            "Cropping" if known.is_some_and(|known| known.shape.contains(&Some(0))) => {
                Ok(graph.crop_to_nothing(at, &node, known).into())
            }
            "Resizing" => Ok(graph.resize(at, node).into()),
            "UpSampling"
                if layer
                    .option("interpolation")
                    .is_some_and(|method| method != "nearest") =>
            {
                Ok(graph.resize(at, node).into())
            }
            "LocallyConnected" => graph.locally_connected(at, &node, known),
            family if is_among(family, RECURRENT) => {
                let is_time_major = layer
                    .descendants()
                    .iter()
                    .any(|layer| layer.flag("time_major", false));
                graph.recurrent(at, node, is_time_major)
            }
            _ => Ok(graph.call(at, node).into()),
        }
    }

    /// Replaces an op layer by ops, or by a Lambda if the user has a function for it.
    fn call_function(
        &mut self,
        graph: &mut Graph,
        at: usize,
        node: &Node<Reference>,
        known: Option<&Known>,
    ) -> Result<Reference> {
        let old = graph.layers[at].clone();
        if !self.is_supplied(&old.name)
            && let Some(result) = ops::translate(graph, &old, node, known)
        {
            graph.layers[result.layer].name = old.name;
            return Ok(result);
        }
        let function = old
            .option("function")
            .and_then(Value::as_str)
            .unwrap_or(&old.class);
        let cause = format!(
            "it applies TensorFlow's {function} in a way that unmoor cannot spell with keras.ops"
        );
        // It is refused only if an output still needs it.
        graph.layers[at] = match self.supplied_function(&old.name, &cause) {
            Ok(mut options) => {
                options.insert("function_type".into(), "function".into());
                Layer::new(old.name, "Lambda", Provider::Layers, options)
            }
            Err(fault) => Layer {
                weights: Err(Finding {
                    code: Code::UnsupportedLayer,
                    ..fault
                }),
                ..old
            },
        };
        let mut tensors = node
            .tensors()
            .into_iter()
            .map(Argument::Tensor)
            .collect_vec();
        let first = if tensors.len() == 1 {
            tensors.remove(0)
        } else {
            Argument::List(tensors)
        };
        Ok(graph.call(
            at,
            Node {
                positional: vec![first],
                named: BTreeMap::new(),
            },
        ))
    }

    /// Drops the layers that no output needs.
    fn prune(&mut self, model: &mut Layer) -> Result<()> {
        let Some(network) = &model.network else {
            return Ok(());
        };
        let called = Schedule::of(network)?.calls.into_iter().map(|(at, _)| at);
        let order = called
            .chain(network.inputs.iter().copied())
            .sorted()
            .dedup()
            .collect_vec();
        for layer in model
            .inner
            .iter()
            .filter(|layer| is_among(&layer.class, "AddLoss AddMetric"))
        {
            let cause =
                "Keras 3 has no model.add_loss or model.add_metric, so this term is left out";
            self.warn_of_training(
                &place(layer),
                cause,
                "Add it in the call of a layer of your own.",
            );
        }
        rearrange(model, &order);
        Ok(())
    }

    pub(super) fn rewire(&mut self, model: &mut Layer) -> Result<()> {
        let Some(old) = model.network.clone() else {
            return Ok(());
        };
        let schedule = Schedule::of(&old)?;
        let (known, count) = (
            known_outputs(model, &schedule, self.version),
            model.inner.len(),
        );
        let names = model.inner.iter().map(|layer| layer.name.clone()).collect();
        let mut graph = Graph {
            layers: std::mem::take(&mut model.inner),
            nodes: vec![Vec::new(); count],
            names,
        };
        let mut outputs: HashMap<_, Outputs> = HashMap::new();
        let renewed = |outputs: &HashMap<_, Outputs>, tensor: Reference| match outputs
            .get(&(tensor.layer, tensor.node))
        {
            Some(new) => new.first.get(tensor.output).copied().unwrap_or(Reference {
                output: tensor.output,
                ..new.own
            }),
            None => tensor,
        };
        for (at, call) in schedule.calls {
            let (layer, mut node) = (
                &graph.layers[at],
                old.nodes[at][call].map(|tensor| renewed(&outputs, tensor)),
            );
            let (known, place) = (known.get(&layer.name), place(layer));
            if !self.version.is_keras_3() {
                modernise_call(layer, &mut node);
            }
            outputs.insert(
                (at, call),
                self.call_anew(&mut graph, at, node, known)
                    .map_err(|fault| fault.at(place))?,
            );
        }
        let mut network = old;
        graph.allow_names(&mut network.keys);
        // `recurrent` and `modernise_call` have taken care of these.
        for layer in graph
            .layers
            .iter_mut()
            .filter(|layer| layer.provider == Provider::Layers)
        {
            layer.options.remove("causal");
            if is_among(layer.family().0, RECURRENT) {
                for_each_layer(layer, &mut |layer| _ = layer.options.remove("time_major"));
            }
        }
        network
            .outputs
            .iter_mut()
            .for_each(|output| *output = renewed(&outputs, *output));
        // A Sequential has no room for ops, and calls its layers more often than its config tells.
        let is_shaped = graph.layers[0].option("batch_shape").is_some();
        let has_ops = graph.layers.len() > count;
        if model.class == "Sequential"
            && (has_ops || is_shaped && graph.layers.iter().any(|layer| layer.shared_id.is_some()))
        {
            if !is_shaped {
                return Err(inexpressible(
                    "it must become a functional model, and does not give the shape of its input",
                ));
            }
            model.class = "Functional".into();
        }
        (network.nodes, model.inner) = (graph.nodes, graph.layers);
        model.network = Some(network);
        self.prune(model)
    }
}
