//! Variables and tables. They end here: each read gives the value that was last written.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use unmoor_formats::proto::Constant;
use unmoor_model::{Code, Expr, Finding};

use super::call::Node;
use super::{Handle, Importer, Item};
use crate::sniff::Format;

pub const USE_OWN_CHECKPOINT: &str = "Use the checkpoint that was saved with this graph.";

pub type Updates<'b> = BTreeMap<Handle, Item<'b>>;

#[derive(Default)]
pub struct State<'b> {
    /// What each holds when the model is called.
    pub loaded: FxHashMap<Handle, Item<'b>>,
    /// What was written since.
    updates: Updates<'b>,
    /// Those whose loaded content was read.
    pub read: BTreeSet<Handle>,
}

impl<'b> State<'b> {
    fn content(&mut self, handle: &Handle) -> Option<Item<'b>> {
        if let Some(item) = self.updates.get(handle) {
            return Some(item.clone());
        }
        self.read.insert(handle.clone());
        self.loaded.get(handle).cloned()
    }
}

fn fits(saved: &[usize], declared: &[i64]) -> bool {
    // Old graphs wrote an unknown shape as that of a scalar.
    if declared.is_empty() {
        return true;
    }
    let size_fits = |(&saved, &declared): (&usize, &i64)| declared < 0 || declared == saved as i64;
    saved.len() == declared.len() && saved.iter().zip(declared).all(size_fits)
}

impl<'b> Importer<'_, 'b> {
    /// What a variable or a table holds now.
    pub fn read(&self, handle: &Handle) -> Item<'b> {
        let content = self.state.borrow_mut().content(handle);
        // A graph that was saved without its saver still finds its variables by name.
        match content.or_else(|| self.saved(&handle.name).map(Item::Saved)) {
            Some(Item::Saved(constant)) => {
                let reader = self.b.origin();
                self.b.enter(&*handle.name, "variable");
                let item = Item::constant(self.b, constant);
                self.b.set_origin(reader);
                item
            }
            Some(item) => item,
            None => self
                .b
                .refuse(self.missing_weights().at(&handle.name))
                .into(),
        }
    }

    pub fn write(&self, handle: &Handle, item: Item<'b>) {
        self.state.borrow_mut().updates.insert(handle.clone(), item);
    }

    pub fn was_written(&self, handle: &Handle) -> bool {
        self.state.borrow().updates.contains_key(handle)
    }

    /// The item as data: an old-style variable is read, and a saved tensor becomes a constant.
    pub fn dereferenced(&self, item: Item<'b>) -> Item<'b> {
        match item {
            Item::Handle(handle) if handle.is_reference => self.read(&handle),
            Item::Saved(constant) => Item::constant(self.b, constant),
            other => other,
        }
    }

    /// What the checkpoint has under a key.
    pub fn saved(&self, key: &str) -> Option<Constant> {
        let variable = self.source.checkpoint.as_ref()?.variables.get(key)?;
        variable.read(&variable.whole())
    }

    /// A saved tensor as a variable's content, if it has the variable's shape.
    pub fn restored(&self, variable: &Handle, saved: Constant) -> Item<'b> {
        let shape = saved.tensor.shape();
        let shape = &shape[..shape.len() - usize::from(saved.complex)];
        let declared = variable.shape.as_deref().unwrap_or_default();
        if fits(shape, declared) {
            return Item::Saved(saved);
        }
        let cause = format!(
            "the checkpoint holds a value of shape {shape:?}, but the variable has the shape \
             {declared:?}"
        );
        let finding = Finding::new(Code::WeightsDoNotFit, cause, USE_OWN_CHECKPOINT);
        self.b.refuse(finding.at(&variable.name)).into()
    }

    /// A variable that holds what the checkpoint has under a key.
    pub fn saved_variable(&self, name: &str, key: &str) -> Item<'b> {
        self.variable_holding(name, key, self.saved(key))
    }

    /// The variable of that key, with this content.
    pub fn variable_holding(&self, name: &str, key: &str, content: Option<Constant>) -> Item<'b> {
        let mut state = self.state.borrow_mut();
        let mut handle = Handle {
            name: name.into(),
            is_reference: false,
            shape: None,
            table_types: None,
        };
        // Saved objects may share a name, but never a key.
        if state.loaded.contains_key(&handle) && state.read.contains(&handle) {
            handle.name = key.into();
        }
        state.read.insert(handle.clone());
        if let Some(constant) = content {
            state.loaded.insert(handle.clone(), Item::Saved(constant));
        }
        Item::Handle(handle)
    }

    pub fn missing_weights(&self) -> Finding {
        let (cause, advice) = match (self.source.format(), &self.source.checkpoint) {
            (_, Some(_)) => (
                "the checkpoint has no value for this variable or table",
                USE_OWN_CHECKPOINT,
            ),
            (Format::SavedModel, None) => (
                "the SavedModel's variables folder is missing or empty",
                "Copy the whole folder, not just saved_model.pb.",
            ),
            (Format::GraphDef | Format::Web, None) => (
                "the graph has variables, but a GraphDef holds no values for them",
                "Convert the checkpoint's .meta file or a SavedModel, or freeze the graph with \
                 convert_variables_to_constants.",
            ),
            (_, None) => (
                "there is no checkpoint beside the meta graph",
                "Put the checkpoint's .index and .data files beside the .meta file, or save the \
                 model again with tf.train.Saver.",
            ),
        };
        Finding::new(Code::MissingWeights, cause, advice)
    }

    /// A node that cannot be converted may have changed whatever it was handed.
    pub fn spoil_state(&self, node: &Node<'_, '_, 'b>, refusal: Expr<'b>) {
        let verbs = ["Assign", "Scatter", "Apply", "CountUpTo"];
        let writes_references = verbs.iter().any(|verb| node.def.op.contains(verb));
        for item in node.items {
            if let Item::Handle(handle) = item
                && (writes_references || !handle.is_reference)
            {
                self.write(handle, refusal.into());
            }
        }
    }

    pub fn updates(&self) -> Updates<'b> {
        self.state.borrow().updates.clone()
    }

    pub fn replace_updates(&self, updates: Updates<'b>) -> Updates<'b> {
        std::mem::replace(&mut self.state.borrow_mut().updates, updates)
    }

    /// Makes what was written so far the state that the model starts from.
    pub fn settle_state(&self) {
        let state = &mut *self.state.borrow_mut();
        state.loaded.extend(std::mem::take(&mut state.updates));
        state.read.clear();
    }

    /// The number of elements and of bytes in the float variables that were read.
    pub fn parameters(&self) -> Option<(u64, u64)> {
        let read = self.state.borrow().read.clone();
        let mut total = None;
        for part in read.iter().flat_map(|handle| self.read(handle).parts()) {
            if let Some(tensor) = part.constant()
                && tensor.dtype().is_float()
            {
                let (elements, bytes) = total.get_or_insert((0_u64, 0_u64));
                *elements = elements.saturating_add(tensor.len() as u64);
                *bytes = bytes.saturating_add(tensor.byte_len() as u64);
            }
        }
        total
    }

    /// Training moves every bias off zero, and running the initialiser again puts them back.
    pub fn untrained(&self) -> Option<Finding> {
        let is_bias = |handle: &Handle| {
            matches!(
                handle.name.rsplit('/').next(),
                Some("b" | "bias" | "biases" | "beta")
            )
        };
        let is_zero = |handle| matches!(self.read(handle), Item::Value(value) if value.is_all(0.0));
        let mut biases = self.state.borrow().read.clone();
        biases.retain(is_bias);
        if biases.len() < 2 || !biases.iter().all(is_zero) {
            return None;
        }
        let cause = format!(
            "all {} biases are exactly zero, as they are before any training",
            biases.len()
        );
        // Only TensorFlow 1 runs its initialiser as a step of its own.
        let advice = if self.meta_graph.object_graph_def.is_empty() {
            "If the model was trained, the initialiser ran again before it was saved: save it \
                without running global_variables_initializer."
        } else {
            "If the model was trained, load its trained weights before you export it."
        };
        Some(Finding::new(Code::UntrainedWeights, cause, advice))
    }
}
