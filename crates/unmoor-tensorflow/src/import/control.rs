//! Branches and loops over items. A variable that changes inside one becomes one more of its results.

use std::collections::BTreeSet;

use itertools::{Itertools, izip};
use unmoor_graph::DType;
use unmoor_model::{Expr, Finding};

use super::{Handle, Importer, Item, Result};

fn parts<'b>(items: &[Item<'b>]) -> Vec<Expr<'b>> {
    items.iter().flat_map(Item::parts).collect()
}

fn rebuilt<'b>(like: &[Item<'b>], values: impl IntoIterator<Item = Expr<'b>>) -> Vec<Item<'b>> {
    let mut values = values.into_iter();
    like.iter()
        .map(|item| item.with_parts(&mut values))
        .collect()
}

impl<'b> Importer<'_, 'b> {
    /// A condition as a boolean scalar: a scalar counts unless it is zero, any other tensor unless it is empty.
    fn truth(&self, condition: Item<'b>) -> Expr<'b> {
        match self.dereferenced(condition) {
            Item::Value(value)
                if value.dtype() == DType::Bool && value.rank().is_none_or(|rank| rank == 0) =>
            {
                value.sole()
            }
            Item::Value(value) if value.rank().is_none_or(|rank| rank == 0) => {
                !value.sole().equal(self.b.scalar(value.dtype(), 0.0))
            }
            Item::Value(value) => value.count().greater(0),
            _ => self
                .b
                .refuse(Finding::invalid("the condition is not a tensor")),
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
        let differs = || {
            self.b.refuse(Finding::unsupported(
                "which variable, table or kind of value this is depends on a condition",
            ))
        };
        like.with_parts(&mut std::iter::repeat(
            item.refusal().unwrap_or_else(differs),
        ))
    }

    /// What `side` gives for the way that the condition goes.
    pub fn branch(
        &self,
        condition: Item<'b>,
        mut side: impl FnMut(bool) -> Result<Vec<Item<'b>>>,
    ) -> Result<Vec<Item<'b>>> {
        let condition = self.truth(condition);
        if let Some(truth) = condition.number() {
            return side(truth != 0.0);
        }
        self.b.check_nesting()?;
        let before = self.updates();
        let [(first_scope, first), (second_scope, second)] = [true, false].map(|taken| {
            self.b.side(|| {
                let items = self.nested(|| side(taken)).map(|items| {
                    items
                        .into_iter()
                        .map(|item| self.dereferenced(item))
                        .collect_vec()
                });
                items.map(|items| (items, self.replace_updates(before.clone())))
            })
        });
        let ((mut first, first_updates), (mut second, second_updates)) = (first?, second?);
        let count = Some(first.len())
            .filter(|&count| count == second.len())
            .ok_or_else(|| Finding::invalid("the sides of the branch differ"))?;
        let updated: BTreeSet<&Handle> =
            first_updates.keys().chain(second_updates.keys()).collect();
        for (items, updates) in [(&mut first, &first_updates), (&mut second, &second_updates)] {
            items.extend(updated.iter().map(|handle| {
                updates
                    .get(*handle)
                    .cloned()
                    .unwrap_or_else(|| self.read(handle))
            }));
        }
        for (first, second) in first
            .iter_mut()
            .zip(&mut second)
            .filter(|(first, second)| !first.is_like(second))
        {
            let like = Item::Value(condition);
            (*first, *second) = (
                self.conformed(first.clone(), &like),
                self.conformed(second.clone(), &like),
            );
        }
        let mut results = rebuilt(
            &first,
            self.b.choose(
                condition,
                [(first_scope, parts(&first)), (second_scope, parts(&second))],
            ),
        );
        updated
            .into_iter()
            .zip(results.split_off(count))
            .for_each(|(handle, item)| self.write(handle, item));
        Ok(results)
    }

    /// A while loop. `run(true, items)` gives the condition, and `run(false, items)` the next items.
    pub fn repeat(
        &self,
        initial: Vec<Item<'b>>,
        mut run: impl FnMut(bool, Vec<Item<'b>>) -> Result<Vec<Item<'b>>>,
    ) -> Result<Vec<Item<'b>>> {
        let test = |run: &mut dyn FnMut(bool, Vec<Item<'b>>) -> Result<Vec<Item<'b>>>,
                    items: &[Item<'b>]| {
            let condition = self
                .nested(|| run(true, items.to_vec()))?
                .into_iter()
                .next();
            condition
                .map(|condition| self.truth(condition))
                .ok_or_else(|| Finding::invalid("the loop has no condition"))
        };
        let condition = test(&mut run, &initial)?;
        if condition.is_all(0.0) {
            return Ok(initial);
        }
        self.b.check_nesting()?;
        // Which variables the body changes shows only when it has been built. A deep loop remembers them.
        let (before, count, key) = (self.updates(), initial.len(), self.b.deep_loop());
        let remembered = key
            .as_ref()
            .and_then(|key| self.changed_in_loops.borrow().get(key).cloned());
        let mut updated = remembered.unwrap_or_default();
        loop {
            let carried = initial
                .iter()
                .cloned()
                .chain(updated.iter().map(|handle| self.read(handle)))
                .collect_vec();
            let (mut also_updated, mut problem) = (BTreeSet::new(), None);
            let results = self.b.repeat(
                self.b.int(i64::MAX),
                condition,
                &parts(&carried),
                |_, values| {
                    let mut items = rebuilt(&carried, values.iter().copied());
                    updated
                        .iter()
                        .zip(items.split_off(count))
                        .for_each(|(handle, item)| self.write(handle, item));
                    let next = self.nested(|| run(false, items)).and_then(|next| {
                        match next.len() == count {
                            true => Ok((test(&mut run, &next)?, next)),
                            false => Err(Finding::invalid(
                                "the loop's body gives other values than it takes",
                            )),
                        }
                    });
                    let state = updated.iter().map(|handle| self.read(handle)).collect_vec();
                    let changed = self.replace_updates(before.clone()).into_iter().filter(
                        |(handle, item)| {
                            before
                                .get(handle)
                                .is_none_or(|old| old.parts() != item.parts())
                        },
                    );
                    also_updated.extend(
                        changed
                            .map(|(handle, _)| handle)
                            .filter(|handle| !updated.contains(handle)),
                    );
                    let (condition, next) = next.unwrap_or_else(|finding| {
                        problem = Some(finding);
                        (condition, initial.clone())
                    });
                    let next = next
                        .into_iter()
                        .chain(state)
                        .zip(&carried)
                        .map(|(item, like)| {
                            if like.parts().is_empty() && !item.is_like(like) {
                                problem = Some(Finding::unsupported(
                                    "the loop changes which variable or table it uses",
                                ));
                            }
                            self.conformed(item, like)
                        });
                    [vec![condition], parts(&next.collect_vec())].concat()
                },
            );
            problem.map_or(Ok(()), Err)?;
            if also_updated.is_empty() {
                let mut results = rebuilt(&carried, results);
                for (handle, first, last) in
                    izip!(&updated, &carried[count..], results.split_off(count))
                {
                    if first.parts() != last.parts() {
                        self.write(handle, last);
                    }
                }
                self.changed_in_loops
                    .borrow_mut()
                    .extend(key.map(|key| (key, updated)));
                return Ok(results);
            }
            updated.extend(also_updated);
        }
    }
}
