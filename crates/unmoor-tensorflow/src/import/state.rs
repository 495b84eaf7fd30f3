//! Variables and tables. They end here: each read gives the value that was last written.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::Constant;
use unmoor_graph::Value;
use unmoor_model::{Code, Expr, Finding, Live, Port, list_names};

use super::call::Node;
use super::{Handle, Importer, Item, Result};
use crate::Format;

pub type Updates<'b> = BTreeMap<Handle, Item<'b>>;

#[derive(Default)]
pub struct State<'b> {
    /// What each holds when the model is called.
    loaded: FxHashMap<Handle, Item<'b>>,
    /// What was written since.
    updates: Updates<'b>,
    /// Those whose loaded content was read.
    read: BTreeSet<Handle>,
}

/// The ends of an imported model.
#[derive(Default)]
pub struct Ports {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub defaults: Vec<(Value, Value)>,
    pub warnings: Vec<Finding>,
}

impl<'b> Importer<'_, 'b> {
    /// What a variable or a table holds now.
    pub fn read(&self, handle: &Handle) -> Item<'b> {
        let mut state = self.state.borrow_mut();
        let item = state.updates.get(handle).cloned().or_else(|| {
            state.read.insert(handle.clone());
            state.loaded.get(handle).cloned()
        });
        drop(state);
        // A graph that was saved without its saver still finds its variables by name.
        match item.or_else(|| self.saved(&handle.name).map(Item::Saved)) {
            Some(Item::Saved(constant)) => {
                let origin = self.b.origin();
                self.b.enter(&*handle.name, "variable");
                let item = Item::constant(self.b, constant);
                self.b.set_origin(origin);
                item
            }
            item => item.unwrap_or_else(|| {
                self.b
                    .refuse(self.missing_weights().at(&handle.name))
                    .into()
            }),
        }
    }

    pub fn write(&self, handle: &Handle, item: Item<'b>) {
        self.state.borrow_mut().updates.insert(handle.clone(), item);
    }

    /// The item as data: an old-style variable is read, and a saved tensor becomes a constant.
    pub fn dereferenced(&self, item: Item<'b>) -> Item<'b> {
        match item {
            Item::Handle(handle) if handle.is_reference => self.read(&handle),
            Item::Saved(constant) => Item::constant(self.b, constant),
            other => other,
        }
    }

    fn saved(&self, key: &str) -> Option<Constant> {
        let variable = self.source.checkpoint.as_ref()?.variables.get(key)?;
        variable.read(&variable.whole())
    }

    /// A variable that holds what the checkpoint has under a key.
    pub fn saved_variable(&self, name: &str, key: &str) -> Item<'b> {
        let mut state = self.state.borrow_mut();
        let mut handle = Handle {
            name: name.into(),
            is_reference: false,
            shape: None,
            table_types: None,
        };
        if state.loaded.contains_key(&handle) && state.read.contains(&handle) {
            handle.name = key.into();
        }
        state.read.insert(handle.clone());
        state.loaded.extend(
            self.saved(key)
                .map(|constant| (handle.clone(), Item::Saved(constant))),
        );
        Item::Handle(handle)
    }

    pub fn missing_weights(&self) -> Finding {
        let (cause, advice) = match (self.source.format(), &self.source.checkpoint) {
            (_, Some(_)) => (
                "the checkpoint has no value for this variable or table",
                "Use the checkpoint that was saved with this graph.",
            ),
            (Format::SavedModel, None) => (
                "the SavedModel's variables folder is missing or empty",
                "Copy the whole folder, not just saved_model.pb.",
            ),
            (Format::GraphDef, None) => (
                "the graph has variables, but a GraphDef holds no values for them",
                "Convert the checkpoint's .meta file or a SavedModel, or freeze the graph with convert_variables_to_constants.",
            ),
            (_, None) => (
                "there is no checkpoint beside the meta graph",
                "Put its .index and .data files beside it, or save it with tf.train.Saver.",
            ),
        };
        Finding::new(Code::MissingWeights, cause, advice)
    }

    /// A node that cannot be converted may have changed whatever it was handed.
    pub(super) fn spoil_state(&self, node: &Node<'_, '_, 'b>, refusal: Expr<'b>) {
        let writes_references = ["Assign", "Scatter", "Apply", "CountUpTo"]
            .iter()
            .any(|verb| node.def.op.contains(verb));
        for item in node.items {
            match item {
                Item::Handle(handle) if !handle.is_reference || writes_references => {
                    self.write(handle, refusal.into())
                }
                _ => {}
            }
        }
    }

    pub(super) fn updates(&self) -> Updates<'b> {
        self.state.borrow().updates.clone()
    }

    pub(super) fn replace_updates(&self, updates: Updates<'b>) -> Updates<'b> {
        std::mem::replace(&mut self.state.borrow_mut().updates, updates)
    }

    /// Makes what was written so far the state that the model starts from.
    pub(super) fn settle_state(&self) {
        let state = &mut *self.state.borrow_mut();
        state.loaded.extend(std::mem::take(&mut state.updates));
        state.read.clear();
    }

    /// Builds the outputs. A variable that they depend on, and that the call changes, becomes an input and an output.
    pub(super) fn with_state(&self, build: impl Fn() -> Result<Vec<Port>>) -> Result<Ports> {
        // Each with its input and its saved value.
        let mut changing: BTreeMap<Handle, (Expr<'b>, Expr<'b>)> = BTreeMap::new();
        let (outputs, updates) = loop {
            let (outputs, updates) = (build()?, self.replace_updates(Updates::new()));
            let is_new = |handle: &&Handle| {
                !changing.contains_key(*handle) && self.state.borrow().read.contains(*handle)
            };
            let new = updates.keys().filter(is_new).cloned().collect_vec();
            if new.is_empty() {
                break (outputs, updates);
            }
            for handle in new {
                self.b.enter(&*handle.name, "variable");
                let (input, saved) = match (self.read(&handle), updates[&handle].refusal()) {
                    (Item::Value(saved), _) if saved.is_refused() => (saved, saved),
                    (Item::Value(saved), _) => (self.b.input_like(saved.fact().outline()), saved),
                    (_, Some(refusal)) => (refusal, refusal),
                    _ => [self.b.refuse(Finding::unsupported(
                        "the model changes this table or complex variable",
                    )); 2]
                        .into(),
                };
                self.state
                    .borrow_mut()
                    .loaded
                    .insert(handle.clone(), input.into());
                changing.insert(handle, (input, saved));
            }
        };

        let (mut ports, mut names) = (
            Ports {
                outputs,
                ..Ports::default()
            },
            Vec::new(),
        );
        loop {
            let live = Live::of(ports.outputs.iter().map(|port| self.b.expr(port.value)));
            let needed = changing
                .extract_if(.., |_, (input, _)| {
                    live.uses(input.id()) > 0 && !input.is_refused()
                })
                .collect_vec();
            if needed.is_empty() {
                break;
            }
            for (handle, (input, saved)) in needed {
                ports.inputs.push(Port::new(&*handle.name, input));
                ports.outputs.push(self.output(
                    &format!("{}/updated", handle.name),
                    updates.get(&handle).cloned().unwrap_or(input.into()),
                ));
                ports.defaults.extend(
                    (!saved.is_all(0.0) && saved.constant().is_some())
                        .then(|| (input.id(), saved.id())),
                );
                names.push(handle.name);
            }
        }
        let cause = "each call changes these variables, so each is an extra input, with an extra output NAME/updated";
        let advice = "Feed each output to its input in the next call. Start from zeros; an input whose saved value is not zeros has it as its default.";
        ports.warnings.extend(
            (!names.is_empty())
                .then(|| Finding::new(Code::StateInputs, cause, advice).at(list_names(&names))),
        );
        Ok(ports)
    }

    /// The number of elements and of bytes in the float variables that were read.
    pub(super) fn parameters(&self) -> Option<(u64, u64)> {
        let read = self.state.borrow().read.clone();
        let tensors = read
            .iter()
            .flat_map(|handle| self.read(handle).parts())
            .filter_map(Expr::constant);
        let sizes = tensors
            .filter(|tensor| tensor.dtype().is_float())
            .map(|tensor| (tensor.len() as u64, tensor.byte_len() as u64));
        sizes.reduce(|total, size| {
            (
                total.0.saturating_add(size.0),
                total.1.saturating_add(size.1),
            )
        })
    }

    /// Training moves every bias off zero, and running the initialiser again puts them back.
    pub(super) fn untrained(&self) -> Option<Finding> {
        let is_bias = |handle: &Handle| {
            matches!(
                handle.name.rsplit('/').next(),
                Some("b" | "bias" | "biases" | "beta")
            )
        };
        let biases = self
            .state
            .borrow()
            .read
            .iter()
            .filter(|handle| is_bias(handle))
            .cloned()
            .collect_vec();
        let is_zero = |handle| matches!(self.read(handle), Item::Value(value) if value.is_all(0.0));
        let cause = format!(
            "all {} biases are exactly zero, as they are before any training",
            biases.len()
        );
        let advice = "If the model was trained, the initialiser ran again before it was saved: save it without running global_variables_initializer.";
        (biases.len() > 1 && biases.iter().all(is_zero))
            .then(|| Finding::new(Code::UntrainedWeights, cause, advice))
    }
}
