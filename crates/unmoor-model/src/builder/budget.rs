//! What building may cost. A small file can describe a huge graph or a huge constant, so both are
//! held in proportion to what the file spells out.

use std::cell::Cell;

use unmoor_graph::{Fact, Graph, Tensor, Value};

use super::Builder;
use crate::{Code, Expr, Finding};

/// How many values any model may come to, with its calls written out.
const FREE_VALUES: usize = 400_000;
/// How many more for each node that the file holds, or that a pass visits.
const VALUES_PER_NODE: usize = 64;
/// The most values at all, counting those that passes leave behind.
const MAX_VALUES: usize = 8_000_000;
/// So many steps that add no value, such as an op that is there already, count as one.
const WORK_PER_VALUE: usize = 4;

/// How many elements folding may compute for any model.
const FREE_ELEMENTS: usize = 32 << 20;
/// How many more for each element of its weights.
const ELEMENTS_PER_WEIGHT: usize = 8;

#[derive(Default)]
pub(super) struct Budget {
    nodes: Cell<usize>,
    work: Cell<usize>,
    weights: Cell<usize>,
    folded: Cell<usize>,
    /// What every op gives once there is no more room.
    refusal: Cell<Option<Value>>,
}

/// The elements of a tensor, and the bytes of its strings.
pub(super) fn bulk(tensor: &Tensor) -> usize {
    let bytes: usize = tensor.strings().iter().map(|string| string.len()).sum();
    tensor.len() + bytes
}

fn add(counter: &Cell<usize>, amount: usize) {
    counter.set(counter.get().saturating_add(amount));
}

impl Budget {
    pub fn allow_for_weight(&self, tensor: &Tensor) {
        add(&self.weights, bulk(tensor));
    }

    /// The bulk of all constants that came from the source.
    pub fn weights(&self) -> usize {
        self.weights.get()
    }
}

impl Builder {
    /// Makes room for what so many nodes of the source may come to.
    pub fn allow_for(&self, nodes: usize) {
        add(&self.budget.nodes, nodes);
    }

    /// How many nodes of the source there is room for.
    pub(crate) fn source_nodes(&self) -> usize {
        self.budget.nodes.get()
    }

    /// Counts steps that take time, though they may add no value.
    pub fn count_work(&self, steps: usize) {
        add(&self.budget.work, steps);
    }

    fn limit(&self) -> usize {
        (FREE_VALUES + VALUES_PER_NODE * self.budget.nodes.get()).min(MAX_VALUES)
    }

    fn has_room(&self) -> bool {
        let size = self.read(Graph::value_count) + self.budget.work.get() / WORK_PER_VALUE;
        size <= self.limit() && self.budget.refusal.get().is_none()
    }

    fn too_large(&self) -> Finding {
        let cause = format!(
            "with every function call and op expanded, the model has over {} tensors",
            self.limit()
        );
        Finding::new(Code::TooLarge, cause, "Export a smaller part of the model.")
    }

    /// Refuses a model that has grown past the limit.
    pub fn check_size(&self) -> Result<(), Finding> {
        if self.has_room() {
            Ok(())
        } else {
            Err(self.too_large())
        }
    }

    /// One refusal for all ops past the limit, so that a rule with a long loop adds nothing more.
    pub(super) fn past_budget(&self) -> Option<Expr<'_>> {
        if self.has_room() {
            return None;
        }
        let refusal = self
            .budget
            .refusal
            .get()
            .unwrap_or_else(|| self.refuse(self.too_large()).id());
        self.budget.refusal.set(Some(refusal));
        Some(self.expr(refusal))
    }

    /// Makes constants that cost so many elements, unless the budget is spent: then the runtime is
    /// left to compute them. Arithmetic on shapes is always free.
    pub(super) fn fold_within_budget<T>(
        &self,
        cost: usize,
        make: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let Budget {
            weights, folded, ..
        } = &self.budget;
        let allowed =
            FREE_ELEMENTS.saturating_add(weights.get().saturating_mul(ELEMENTS_PER_WEIGHT));
        let fits = cost <= Fact::MAX_RANK || folded.get().saturating_add(cost) <= allowed;
        if !fits {
            return None;
        }
        let made = make()?;
        add(folded, cost);
        Some(made)
    }
}
