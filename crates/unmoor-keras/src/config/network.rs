//! How the layers of a model are wired.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

/// A layer's position in its model, and one of its calls.
pub type CallId = (usize, usize);

/// The sizes of a tensor, where they are fixed.
pub type Shape = Vec<Option<i64>>;

/// One output of one call of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// The layer's position in its model.
    pub layer: usize,
    /// Which of its calls.
    pub node: usize,
    /// Which output of that call.
    pub output: usize,
}

impl Reference {
    /// The first output of a layer's first call.
    pub fn first_of(layer: usize) -> Self {
        Self {
            layer,
            node: 0,
            output: 0,
        }
    }

    /// The call that gives it.
    pub fn call(&self) -> CallId {
        (self.layer, self.node)
    }
}

/// What a layer is called with.
#[derive(Clone)]
pub enum Argument<T> {
    /// One tensor.
    Tensor(T),
    /// A list that holds at least one tensor. A dict is the list of its values, sorted by key.
    List(Vec<Argument<T>>),
    /// A start, a stop and a step.
    Slice(Box<[Argument<T>; 3]>),
    /// Anything that holds no tensor.
    Plain(Value),
}

impl<T: Copy> Argument<T> {
    /// A list of tensors.
    pub fn list(tensors: impl IntoIterator<Item = T>) -> Self {
        Self::List(tensors.into_iter().map(Self::Tensor).collect())
    }

    /// All tensors inside it, in order.
    pub fn tensors(&self) -> Vec<T> {
        match self {
            Self::Tensor(tensor) => vec![*tensor],
            Self::List(items) => items.iter().flat_map(Self::tensors).collect(),
            Self::Slice(bounds) => bounds.iter().flat_map(Self::tensors).collect(),
            Self::Plain(_) => Vec::new(),
        }
    }

    fn map<U>(&self, change: &dyn Fn(T) -> U) -> Argument<U> {
        let inner = |argument: &Self| argument.map(change);
        match self {
            Self::Tensor(tensor) => Argument::Tensor(change(*tensor)),
            Self::List(items) => Argument::List(items.iter().map(inner).collect()),
            Self::Slice(bounds) => Argument::Slice(Box::new(bounds.each_ref().map(inner))),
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

    /// Whether it is Python's `None`.
    pub fn is_none(&self) -> bool {
        matches!(self, Self::Plain(Value::Null))
    }
}

/// One call of a layer.
#[derive(Clone)]
pub struct Node<T> {
    /// The arguments that are given by position.
    pub positional: Vec<Argument<T>>,
    /// Those that are given by keyword.
    pub named: BTreeMap<String, Argument<T>>,
}

impl<T: Copy> Node<T> {
    /// A call with one tensor.
    pub fn of(input: T) -> Self {
        Self::with(vec![Argument::Tensor(input)])
    }

    /// A call without keywords.
    pub fn with(positional: Vec<Argument<T>>) -> Self {
        Self {
            positional,
            named: BTreeMap::new(),
        }
    }

    /// The tensors of all its arguments.
    pub fn tensors(&self) -> Vec<T> {
        let arguments = self.positional.iter().chain(self.named.values());
        arguments.flat_map(Argument::tensors).collect()
    }

    /// Whether it has this keyword, with a value other than `None`.
    pub fn is_given(&self, key: &str) -> bool {
        self.named.get(key).is_some_and(|given| !given.is_none())
    }

    /// The `training` that it passes, if that is `True` or `False`.
    pub fn training(&self) -> Option<bool> {
        match self.named.get("training")? {
            Argument::Plain(mode) => mode.as_bool(),
            _ => None,
        }
    }

    /// The same call with other tensors.
    pub fn map<U>(&self, change: impl Fn(T) -> U) -> Node<U> {
        let positional = self.positional.iter().map(|given| given.map(&change));
        let named = self.named.iter();
        let named = named.map(|(key, given)| (key.clone(), given.map(&change)));
        Node {
            positional: positional.collect(),
            named: named.collect(),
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
    /// The model's outputs, flattened.
    pub outputs: Vec<Reference>,
    /// `input_layers` as the file has it, for the lists and dicts that the inputs form.
    pub input_nesting: Value,
    /// The same for `output_layers`.
    pub output_nesting: Value,
    /// The shapes that Keras 3 records for the tensors that feed a layer.
    pub shapes: HashMap<Reference, Shape>,
    /// For a layer that is called with a dict of tensors, by its name, the sorted keys.
    pub keys: HashMap<String, Vec<String>>,
}
