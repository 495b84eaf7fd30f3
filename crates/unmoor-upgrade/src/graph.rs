//! Builds and rearranges the graph of a model.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::DType;
use unmoor_keras::config::{Argument, Layer, Node, Provider, Reference, Schedule};
use unmoor_keras::layers::{BIDIRECTIONAL, FUNCTIONAL, LAMBDA};
use unmoor_model::Expr;

use crate::Result;
use crate::objects::allowed_name;

pub type Given = Argument<Reference>;

/// What the importer knows of a layer's output.
pub struct Known {
    /// Its sizes, where they are fixed.
    pub shape: Vec<Option<i64>>,
    pub dtype: DType,
    /// A tensor of the new graph that has the same shape, even where that is open.
    pub like: Option<Reference>,
}

impl Known {
    pub fn of(x: Expr) -> Option<Self> {
        if x.is_refused() {
            return None;
        }
        Some(Self {
            shape: x.dims()?.iter().map(|dim| dim.known()).collect(),
            dtype: x.dtype(),
            like: None,
        })
    }
}

/// The graph that is being built. The old layers keep their positions, and ops are added after
/// them.
pub struct Graph {
    pub layers: Vec<Layer>,
    pub nodes: Vec<Vec<Node<Reference>>>,
    names: HashSet<String>,
}

impl Graph {
    /// These layers, none of which is called yet.
    pub fn of(layers: Vec<Layer>) -> Self {
        Self {
            names: layers.iter().map(|layer| layer.name.clone()).collect(),
            nodes: vec![Vec::new(); layers.len()],
            layers,
        }
    }

    /// A name that is free, and that Keras 3 allows.
    fn claim(&mut self, wanted: &str) -> String {
        let wanted = allowed_name(wanted);
        let mut name = wanted.clone();
        let mut number = self.names.len();
        while !self.names.insert(name.clone()) {
            name = format!("{wanted}_{number}");
            number += 1;
        }
        name
    }

    /// Renames the layers that have a slash in their names, here and in `keys`. A Lambda's
    /// function is yet to be found by the old name.
    pub fn allow_names(&mut self, keys: &mut HashMap<String, Vec<String>>) {
        for at in 0..self.layers.len() {
            let old = self.layers[at].name.clone();
            if old.contains('/') && !self.layers[at].is(&LAMBDA) {
                let new = self.claim(&old);
                if let Some(own) = keys.remove(&old) {
                    keys.insert(new.clone(), own);
                }
                self.layers[at].name = new;
            }
        }
    }

    /// Lets a new layer bear the name of the old one that it stands for.
    pub fn swap_names(&mut self, old: usize, new: usize) {
        if let Ok([old, new]) = self.layers.get_disjoint_mut([old, new]) {
            std::mem::swap(&mut old.name, &mut new.name);
        }
    }

    /// Calls a layer, and gives its first output.
    pub fn call(&mut self, layer: usize, node: Node<Reference>) -> Reference {
        self.nodes[layer].push(node);
        Reference {
            layer,
            node: self.nodes[layer].len() - 1,
            output: 0,
        }
    }

    /// Adds a layer under a name of its own, and calls it.
    pub fn add(
        &mut self,
        class: &str,
        provider: Provider,
        options: Value,
        node: Node<Reference>,
    ) -> Reference {
        let name = self.claim(&class.to_lowercase());
        let options = options.as_object().cloned().unwrap_or_default();
        self.layers.push(Layer::new(name, class, provider, options));
        self.nodes.push(Vec::new());
        self.call(self.layers.len() - 1, node)
    }

    /// Applies an op of `keras.ops`.
    pub fn op(
        &mut self,
        class: &str,
        options: Value,
        arguments: impl IntoIterator<Item = Given>,
    ) -> Reference {
        let node = Node::with(arguments.into_iter().collect());
        self.add(class, Provider::KerasOps, options, node)
    }

    /// Applies an op to one tensor.
    pub fn on(&mut self, x: Reference, class: &str, options: Value) -> Reference {
        self.op(class, options, [Argument::Tensor(x)])
    }
}

/// How many outputs a layer gives before any states.
pub fn leading_outputs(layer: &Layer) -> usize {
    let is_unmerged = layer.is(&BIDIRECTIONAL) && layer.option("merge_mode").is_none();
    1 + usize::from(is_unmerged)
}

/// Leaves a model just the layers at these positions, in this order. The others must be unused.
pub fn rearrange(model: &mut Layer, order: &[usize]) {
    let Some(network) = &mut model.network else {
        return;
    };
    let new: HashMap<usize, usize> = order.iter().copied().zip(0..).collect();
    let moved = |tensor: Reference| Reference {
        layer: new[&tensor.layer],
        ..tensor
    };
    let calls = |&at: &usize| network.nodes[at].iter().map(|node| node.map(moved));
    network.nodes = order.iter().map(|at| calls(at).collect()).collect();
    for input in &mut network.inputs {
        *input = new[input];
    }
    for output in &mut network.outputs {
        *output = moved(*output);
    }
    let mut layers = model.inner.drain(..).map(Some).collect_vec();
    model.inner = order.iter().filter_map(|&at| layers[at].take()).collect();
}

/// Sorts the layers of each functional model as Keras 3 will, since it finds weights by that order.
pub fn sort_as_keras_will(model: &mut Layer) -> Result<()> {
    if model.is(&FUNCTIONAL)
        && let Some(network) = &model.network
    {
        let order = Schedule::of(network)?.as_keras_lists(network);
        rearrange(model, &order);
    }
    model.inner.iter_mut().try_for_each(sort_as_keras_will)
}
