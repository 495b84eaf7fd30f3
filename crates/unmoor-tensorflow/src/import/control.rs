//! Branches and loops over items. A variable that changes inside one becomes one more of its
//! results.

use std::collections::BTreeSet;

use itertools::{Itertools, izip};
use unmoor_graph::DType;
use unmoor_model::{Expr, Finding};

use super::state::Updates;
use super::{Handle, Importer, Item, Result};

/// One of the two computations of a while loop.
#[derive(Clone, Copy, PartialEq)]
pub enum LoopPart {
    /// It gives the condition.
    Test,
    /// It gives the next items.
    Body,
}

/// Builds the true or the false side of a branch.
type BuildSide<'a, 'b> = &'a mut dyn FnMut(bool) -> Result<Vec<Item<'b>>>;
/// Builds a part of a loop from the items that the loop carries.
type BuildPart<'a, 'b> = &'a mut dyn FnMut(LoopPart, Vec<Item<'b>>) -> Result<Vec<Item<'b>>>;

/// A loop as it is being built.
struct LoopState<'b> {
    initial: Vec<Item<'b>>,
    /// What the variables held before the loop.
    before: Updates<'b>,
    /// The variables that the loop is known to change, and so carries after its own items.
    changing: BTreeSet<Handle>,
    /// Those that the body turned out to change as well.
    discovered: BTreeSet<Handle>,
}

fn parts<'b>(items: &[Item<'b>]) -> Vec<Expr<'b>> {
    items.iter().flat_map(Item::parts).collect()
}

/// Items of the same sorts as `like`, made of these values.
fn rebuilt<'b>(like: &[Item<'b>], values: &[Expr<'b>]) -> Vec<Item<'b>> {
    let mut values = values.iter().copied();
    like.iter()
        .map(|item| item.with_parts(&mut values))
        .collect()
}

impl<'b> Importer<'_, 'b> {
    /// A condition as a boolean scalar. A scalar is true unless it is zero, and any other tensor
    /// unless it is empty.
    fn truth(&self, condition: Item<'b>) -> Expr<'b> {
        let Item::Value(value) = self.dereferenced(condition) else {
            return self
                .b
                .refuse(Finding::invalid("the condition is not a tensor"));
        };
        if value.rank().is_some_and(|rank| rank > 0) {
            value.count().greater(0)
        } else if value.dtype() == DType::Bool {
            value.sole()
        } else {
            !value.sole().equal(self.b.scalar(value.dtype(), 0.0))
        }
    }

    fn nested<R>(&self, build: impl FnOnce() -> R) -> R {
        self.nesting.set(self.nesting.get() + 1);
        let built = build();
        self.nesting.set(self.nesting.get() - 1);
        built
    }

    /// Makes an item one of the same sort as `like`, if need be by refusing it.
    fn conformed(&self, item: Item<'b>, like: &Item<'b>) -> Item<'b> {
        if item.is_like(like) {
            return item;
        }
        let cause = "a condition chooses between different variables, tables or kinds of value, \
            which ONNX cannot express";
        let refusal = item
            .refusal()
            .unwrap_or_else(|| self.b.refuse(Finding::unsupported(cause)));
        like.with_parts(&mut std::iter::repeat(refusal))
    }

    /// What `build` gives for the way that the condition goes.
    pub fn branch(&self, condition: Item<'b>, build: BuildSide<'_, 'b>) -> Result<Vec<Item<'b>>> {
        let condition = self.truth(condition);
        if let Some(truth) = condition.number() {
            return build(truth != 0.0);
        }
        self.b.check_nesting()?;
        let before = self.updates();
        let [(then_scope, then), (else_scope, otherwise)] = [true, false].map(|is_taken| {
            self.b.side(|| -> Result<_> {
                let items = self.nested(|| build(is_taken))?;
                let items = items.into_iter().map(|item| self.dereferenced(item));
                Ok((items.collect_vec(), self.replace_updates(before.clone())))
            })
        });
        let (mut then, then_updates) = then?;
        let (mut otherwise, else_updates) = otherwise?;
        let count = then.len();
        if otherwise.len() != count {
            return Err(Finding::invalid(
                "the sides of the branch give different numbers of results",
            ));
        }

        let updated: BTreeSet<&Handle> = then_updates.keys().chain(else_updates.keys()).collect();
        for (items, updates) in [(&mut then, &then_updates), (&mut otherwise, &else_updates)] {
            for &handle in &updated {
                items.push(
                    updates
                        .get(handle)
                        .cloned()
                        .unwrap_or_else(|| self.read(handle)),
                );
            }
        }
        let tensor = Item::Value(condition);
        for (first, second) in then.iter_mut().zip(&mut otherwise) {
            if !first.is_like(second) {
                *first = self.conformed(first.clone(), &tensor);
                *second = self.conformed(second.clone(), &tensor);
            }
        }
        let sides = [(then_scope, parts(&then)), (else_scope, parts(&otherwise))];
        let mut results = rebuilt(&then, &self.b.choose(condition, sides));
        for (handle, item) in updated.into_iter().zip(results.split_off(count)) {
            self.write(handle, item);
        }
        Ok(results)
    }

    fn test(&self, items: &[Item<'b>], build: BuildPart<'_, 'b>) -> Result<Expr<'b>> {
        let results = self.nested(|| build(LoopPart::Test, items.to_vec()))?;
        match results.into_iter().next() {
            Some(condition) => Ok(self.truth(condition)),
            None => Err(Finding::invalid("the loop has no condition")),
        }
    }

    /// A while loop.
    pub fn repeat(
        &self,
        initial: Vec<Item<'b>>,
        build: BuildPart<'_, 'b>,
    ) -> Result<Vec<Item<'b>>> {
        let condition = self.test(&initial, build)?;
        if condition.is_all(0.0) {
            return Ok(initial);
        }
        self.b.check_nesting()?;
        // Which variables the body changes shows only once it has been built, so it may be built
        // again. A deep loop remembers them, or the rebuilding would multiply with each level.
        let key = self.b.deep_loop();
        let remembered = key
            .as_ref()
            .and_then(|key| self.changed_in_loops.borrow().get(key).cloned());
        let count = initial.len();
        let mut state = LoopState {
            initial,
            before: self.updates(),
            changing: remembered.unwrap_or_default(),
            discovered: BTreeSet::new(),
        };
        let (carried, mut results) = loop {
            let mut carried = state.initial.clone();
            carried.extend(state.changing.iter().map(|handle| self.read(handle)));
            let results = self.build_loop(&mut state, condition, &carried, build)?;
            if state.discovered.is_empty() {
                break (carried, results);
            }
            state.changing.append(&mut state.discovered);
        };

        let last_contents = results.split_off(count);
        for (handle, first, last) in izip!(&state.changing, &carried[count..], last_contents) {
            if first.parts() != last.parts() {
                self.write(handle, last);
            }
        }
        if let Some(key) = key {
            self.changed_in_loops
                .borrow_mut()
                .insert(key, state.changing);
        }
        Ok(results)
    }

    fn build_loop(
        &self,
        state: &mut LoopState<'b>,
        condition: Expr<'b>,
        carried: &[Item<'b>],
        build: BuildPart<'_, 'b>,
    ) -> Result<Vec<Item<'b>>> {
        let mut fault = None;
        let unlimited = self.b.int(i64::MAX);
        let results = self
            .b
            .repeat(unlimited, condition, &parts(carried), |_, values| {
                let (condition, next) = self
                    .build_round(state, rebuilt(carried, values), build)
                    .unwrap_or_else(|finding| {
                        fault = Some(finding);
                        (condition, carried.to_vec())
                    });
                let mut values = vec![condition];
                for (item, like) in next.into_iter().zip(carried) {
                    if like.parts().is_empty() && !item.is_like(like) {
                        let cause = "the loop changes which variable or table it uses";
                        fault = Some(Finding::unsupported(cause));
                    }
                    values.extend(self.conformed(item, like).parts());
                }
                values
            });
        match fault {
            Some(finding) => Err(finding),
            None => Ok(rebuilt(carried, &results)),
        }
    }

    /// One round of a loop: the next condition, and what is carried on.
    fn build_round(
        &self,
        state: &mut LoopState<'b>,
        mut items: Vec<Item<'b>>,
        build: BuildPart<'_, 'b>,
    ) -> Result<(Expr<'b>, Vec<Item<'b>>)> {
        let count = state.initial.len();
        for (handle, item) in state.changing.iter().zip(items.split_off(count)) {
            self.write(handle, item);
        }
        let round = self
            .nested(|| build(LoopPart::Body, items))
            .and_then(|next| {
                if next.len() != count {
                    return Err(Finding::invalid(
                        "the results of the loop's body do not match its arguments",
                    ));
                }
                Ok((self.test(&next, build)?, next))
            });
        // The writes are undone even if the round has failed.
        let contents = state
            .changing
            .iter()
            .map(|handle| self.read(handle))
            .collect_vec();
        for (handle, item) in self.replace_updates(state.before.clone()) {
            let is_changed = state
                .before
                .get(&handle)
                .is_none_or(|old| old.parts() != item.parts());
            if is_changed && !state.changing.contains(&handle) {
                state.discovered.insert(handle);
            }
        }
        let (condition, mut next) = round?;
        next.extend(contents);
        Ok((condition, next))
    }
}
