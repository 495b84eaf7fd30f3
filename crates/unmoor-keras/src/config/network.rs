//! How the layers of a model are wired.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{Layer, Provider, malformed};
use crate::Result;

/// One output of one call of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub layer: usize,
    pub node: usize,
    pub output: usize,
}

/// What a layer is called with. A dict that holds tensors is the list of its values, sorted by key.
#[derive(Clone)]
pub enum Argument<T> {
    Tensor(T),
    /// It holds at least one tensor.
    List(Vec<Argument<T>>),
    Slice(Box<[Argument<T>; 3]>),
    Plain(Value),
}

impl<T: Copy> Argument<T> {
    pub fn tensors(&self) -> Vec<T> {
        match self {
            Self::Tensor(tensor) => vec![*tensor],
            Self::List(items) => items.iter().flat_map(Self::tensors).collect(),
            Self::Slice(bounds) => bounds.iter().flat_map(Self::tensors).collect(),
            Self::Plain(_) => Vec::new(),
        }
    }

    fn map<U>(&self, change: &impl Fn(T) -> U) -> Argument<U> {
        match self {
            Self::Tensor(tensor) => Argument::Tensor(change(*tensor)),
            Self::List(items) => {
                Argument::List(items.iter().map(|item| item.map(change)).collect())
            }
            Self::Slice(bounds) => {
                Argument::Slice(Box::new(bounds.each_ref().map(|bound| bound.map(change))))
            }
            Self::Plain(value) => Argument::Plain(value.clone()),
        }
    }

    /// The items of a list, or else itself.
    pub fn items(&self) -> Vec<Self> {
        match self {
            Self::List(items) => items.clone(),
            Self::Plain(Value::Array(items)) => items.iter().cloned().map(Self::Plain).collect(),
            other => vec![other.clone()],
        }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::Plain(Value::Null))
    }
}

/// One call of a layer.
#[derive(Clone)]
pub struct Node<T> {
    pub positional: Vec<Argument<T>>,
    pub named: BTreeMap<String, Argument<T>>,
}

impl<T: Copy> Node<T> {
    pub fn of(input: T) -> Self {
        Self {
            positional: vec![Argument::Tensor(input)],
            named: BTreeMap::new(),
        }
    }

    pub fn tensors(&self) -> Vec<T> {
        self.positional
            .iter()
            .chain(self.named.values())
            .flat_map(Argument::tensors)
            .collect()
    }

    pub fn map<U>(&self, change: impl Fn(T) -> U) -> Node<U> {
        Node {
            positional: self
                .positional
                .iter()
                .map(|argument| argument.map(&change))
                .collect(),
            named: self
                .named
                .iter()
                .map(|(key, argument)| (key.clone(), argument.map(&change)))
                .collect(),
        }
    }
}

/// The wiring of a model.
#[derive(Clone)]
pub struct Network {
    /// The calls of each layer.
    pub nodes: Vec<Vec<Node<Reference>>>,
    /// The positions of the input layers.
    pub inputs: Vec<usize>,
    pub outputs: Vec<Reference>,
    /// `input_layers` and `output_layers` as the file has them, for the lists and dicts that they form.
    pub nesting: [Value; 2],
    /// For a layer that is called with a dict of tensors, by its name, the sorted keys.
    pub keys: HashMap<String, Vec<String>>,
}

/// Chains layers, after putting an input layer first if there is none.
pub fn sequential(layers: &mut Vec<Layer>, built_for: Option<&Value>) -> Network {
    if layers
        .first()
        .is_none_or(|first| first.class != "InputLayer")
    {
        let mut leading = std::iter::successors(layers.first(), |layer| layer.inner.first());
        let declaring = leading.find(|layer| layer.option("batch_shape").is_some());
        let mut options = Map::new();
        let shape = declaring.map_or(built_for, |layer| layer.option("batch_shape"));
        options.extend(shape.map(|shape| ("batch_shape".into(), shape.clone())));
        let dtype = declaring
            .and_then(Layer::policy)
            .filter(|policy| !policy.starts_with("mixed"));
        options.extend(dtype.map(|dtype| ("dtype".into(), dtype.into())));
        let name = layers
            .first()
            .map_or("input".into(), |first| format!("{}_input", first.name));
        layers.insert(0, Layer::new(name, "InputLayer", Provider::Layers, options));
    }
    let output = |layer| Reference {
        layer,
        node: 0,
        output: 0,
    };
    let calls = |at: usize| {
        at.checked_sub(1)
            .map(|before| Node::of(output(before)))
            .into_iter()
            .collect()
    };
    Network {
        nodes: (0..layers.len()).map(calls).collect(),
        inputs: vec![0],
        outputs: vec![output(layers.len() - 1)],
        nesting: Default::default(),
        keys: HashMap::new(),
    }
}

struct Reader<'a> {
    positions: HashMap<&'a str, usize>,
}

impl Reader<'_> {
    /// Reads `[layer, node, output, …]`.
    fn reference(&self, json: &Value) -> Option<Reference> {
        let index = |at: usize| json[at].as_u64().map(|index| index as usize);
        Some(Reference {
            layer: *self.positions.get(json[0].as_str()?)?,
            node: index(1)?,
            output: index(2)?,
        })
    }

    fn argument(&self, json: &Value) -> Result<Argument<Reference>> {
        let is_tensor = json["class_name"] == "__keras_tensor__";
        let history = if is_tensor {
            &json["config"]["keras_history"]
        } else {
            json
        };
        let bounds = if json["class_name"] == "__slice__" {
            &json["config"]
        } else {
            json
        };
        let items = match json {
            _ if json[0] == "_CONSTANT_VALUE" => return Ok(Argument::Plain(json[2].clone())),
            _ if is_tensor || json[0].is_string() && json[1].is_u64() && json[2].is_u64() => {
                let unknown = || malformed(format!("there is no layer {}", history[0]));
                return self
                    .reference(history)
                    .map(Argument::Tensor)
                    .ok_or_else(unknown);
            }
            _ if bounds.get("start").is_some() && bounds.get("stop").is_some() => {
                let [start, stop, step] =
                    ["start", "stop", "step"].map(|key| self.argument(&bounds[key]));
                return Ok(Argument::Slice(Box::new([start?, stop?, step?])));
            }
            Value::Array(items) => items.iter().collect(),
            Value::Object(entries) => entries
                .iter()
                .sorted_by_key(|entry| entry.0)
                .map(|entry| entry.1)
                .collect(),
            _ => Vec::new(),
        };
        let items = items
            .into_iter()
            .map(|item| self.argument(item))
            .collect::<Result<Vec<_>>>()?;
        let is_plain = items.iter().all(|item| matches!(item, Argument::Plain(_)))
            && json[0][0] != "_CONSTANT_VALUE";
        Ok(if is_plain {
            Argument::Plain(json.clone())
        } else {
            Argument::List(items)
        })
    }

    fn node(&self, json: &Value) -> Result<Node<Reference>> {
        let (positional, named) = match json["args"].as_array() {
            Some(args) => (
                args.iter().map(|arg| self.argument(arg)).try_collect()?,
                &json["kwargs"],
            ),
            // Keras 2 repeats the keywords beside each tensor of the first argument.
            None => {
                let first = |json: &'_ Value| !json[0].is_string();
                let mut entry = json;
                while let Some(inner) = entry
                    .get(0)
                    .or(entry.as_object().and_then(|all| all.values().next()))
                    .filter(|_| first(entry))
                {
                    entry = inner;
                }
                (vec![self.argument(json)?], &entry[3])
            }
        };
        let named = named.as_object().into_iter().flatten();
        let named = named
            .map(|(key, value)| Ok((key.clone(), self.argument(value)?)))
            .collect::<Result<_>>()?;
        Ok(Node { positional, named })
    }
}

/// Reads the wiring of a functional model.
pub fn functional(config: &Value, layers: &[Layer]) -> Result<Network> {
    let reader = Reader {
        positions: layers
            .iter()
            .enumerate()
            .map(|(at, layer)| (&*layer.name, at))
            .collect(),
    };
    if reader.positions.len() != layers.len() {
        return Err(malformed("two layers of a model have the same name"));
    }
    let inbound = |at: usize| {
        config["layers"][at]["inbound_nodes"]
            .as_array()
            .into_iter()
            .flatten()
    };
    let nodes: Vec<Vec<_>> = (0..layers.len())
        .map(|at| {
            inbound(at)
                .map(|json| reader.node(json))
                .collect::<Result<_>>()
        })
        .try_collect()?;
    let ends = |key: &str| match reader.argument(&config[key])?.tensors() {
        none if none.is_empty() => Err(malformed(format!("a model has no {key}"))),
        ends => Ok(ends),
    };
    let (inputs, outputs) = (ends("input_layers")?, ends("output_layers")?);

    // A nested model may count its own making as its first call. Keras 3 does so only among the outputs.
    let is_keras_3 = (0..layers.len())
        .flat_map(inbound)
        .any(|json| json.get("args").is_some());
    let mut skipped = layers
        .iter()
        .map(|layer| usize::from(layer.network.is_some()))
        .collect_vec();
    for reference in nodes
        .iter()
        .flatten()
        .flat_map(Node::tensors)
        .chain(outputs.clone())
    {
        skipped[reference.layer] = skipped[reference.layer].min(reference.node);
    }
    let renumber = |reference: Reference, is_output: bool| {
        let is_functional = layers[reference.layer].class == "Functional";
        let skipped = if is_keras_3 {
            usize::from(is_output && is_functional)
        } else {
            skipped[reference.layer]
        };
        Reference {
            node: reference.node.saturating_sub(skipped),
            ..reference
        }
    };
    let calls = |(layer, calls): (&Layer, &Vec<Node<Reference>>)| {
        calls
            .iter()
            .map(|node| with_constants(layer, node.map(|reference| renumber(reference, false))))
            .collect()
    };
    let keys = |(at, layer): (usize, &Layer)| {
        let call = inbound(at).next()?;
        let first = call.get("args").map_or(call, |args| &args[0]).as_object()?;
        (!first.contains_key("class_name"))
            .then(|| (layer.name.clone(), first.keys().cloned().sorted().collect()))
    };
    Ok(Network {
        nesting: ["input_layers", "output_layers"].map(|key| config[key].clone()),
        keys: layers.iter().enumerate().filter_map(keys).collect(),
        nodes: layers.iter().zip(&nodes).map(calls).collect(),
        inputs: inputs.iter().map(|input| input.layer).collect(),
        outputs: outputs
            .into_iter()
            .map(|output| renumber(output, true))
            .collect(),
    })
}

/// Gives a TensorFlowOpLayer each input of its node as an argument. The constant ones lie in its config.
fn with_constants(layer: &Layer, mut node: Node<Reference>) -> Node<Reference> {
    if layer.class == "TensorFlowOpLayer" {
        node.positional = node.tensors().into_iter().map(Argument::Tensor).collect();
        let constants = layer
            .option("constants")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let placed = constants.filter_map(|(key, value)| Some((key.parse::<usize>().ok()?, value)));
        for (at, value) in placed.sorted_by_key(|&(at, _)| at) {
            node.positional.insert(
                at.min(node.positional.len()),
                Argument::Plain(value.clone()),
            );
        }
    }
    node
}
