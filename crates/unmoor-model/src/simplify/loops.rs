//! TensorFlow's loops carry counters and lists. Ours have a step, a limit and stacked results.

use itertools::Itertools;
use unmoor_graph::{Dim, Region};

use crate::ops::{Binary, Op};
use crate::{Applied, Expr, Live, Uses};

/// Into how many terms a condition is taken apart.
const MAX_CONJUNCTS: usize = 16;

/// The parts of a loop node, by name.
pub(super) struct Loop<'b> {
    pub body: Region,
    pub limit: Expr<'b>,
    pub condition: Expr<'b>,
    pub initial: Vec<Expr<'b>>,
    pub step: Expr<'b>,
    pub carried: Vec<Expr<'b>>,
    pub next_condition: Expr<'b>,
    pub next: Vec<Expr<'b>>,
    pub stacked: Vec<Expr<'b>>,
}

impl<'b> Loop<'b> {
    pub fn of(applied: &Applied<'b>) -> Option<Self> {
        if applied.node.op != Op::Loop {
            return None;
        }
        let body = applied.node.regions[0].clone();
        let inputs = applied.inputs();
        let params = applied.exprs(&body.params);
        let results = applied.exprs(&body.results);
        let (next, stacked) = results[1..].split_at(params.len() - 1);
        Some(Self {
            limit: inputs[0],
            condition: inputs[1],
            initial: inputs[2..].to_vec(),
            step: params[0],
            carried: params[1..].to_vec(),
            next_condition: results[0],
            next: next.to_vec(),
            stacked: stacked.to_vec(),
            body,
        })
    }

    /// Whether a value of the body is defined before the loop.
    pub fn is_outside(&self, value: Expr) -> bool {
        value.scope().depth() < self.body.scope.depth()
    }

    /// Whether the carried value at this position is an integer that grows by one with each step.
    fn is_counter(&self, at: usize) -> bool {
        let value = self.carried[at];
        let mut terms = self.next[at].either_of(Binary::Add);
        value.dtype().is_integer()
            && value.rank() == Some(0)
            && terms.any(|(term, one)| term == value && one.is_all(1.0))
    }

    /// Where a counter starts and its bound, if a test of the body is `counter < bound`.
    fn counted_range(&self, test: Expr<'b>, counters: &[usize]) -> Option<(Expr<'b>, Expr<'b>)> {
        let (count, bound) = test.binary_of(Binary::Less)?;
        let &at = counters.iter().find(|&&at| self.next[at] == count)?;
        (self.is_outside(bound) && bound.rank() == Some(0)).then_some((self.initial[at], bound))
    }
}

/// The conditions that must all hold for this one to.
fn conjuncts(condition: Expr) -> Vec<Expr> {
    let mut pending = vec![condition];
    let mut terms = Vec::new();
    while let Some(term) = pending.pop() {
        match term.binary_of(Binary::And) {
            Some((a, b)) if pending.len() + terms.len() < MAX_CONJUNCTS => pending.extend([b, a]),
            _ => terms.push(term),
        }
    }
    terms
}

/// Derives counters from the step, and turns `counter < bound` into the limit.
pub(super) fn count_steps<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    let old = Loop::of(applied)?;
    let b = applied.builder();
    let counters = (0..old.carried.len())
        .filter(|&at| old.is_counter(at))
        .collect_vec();
    if counters.is_empty() {
        return None;
    }
    let original_first_tests = conjuncts(old.condition);
    let mut first_tests = original_first_tests.clone();
    let mut tests = Vec::new();
    let mut limit = old.limit;
    for test in conjuncts(old.next_condition) {
        let Some((start, bound)) = old.counted_range(test, &counters) else {
            tests.push(test);
            continue;
        };
        let first_test = start.less(bound);
        let steps = bound.long() - start.long();
        // The limit also stops the first step, so the test must have stood before that one too.
        if !first_test.is_all(1.0) && !original_first_tests.contains(&first_test) {
            tests.push(test);
            continue;
        }
        first_tests.retain(|&other| other != first_test);
        limit = if limit == b.int(i64::MAX) {
            steps
        } else {
            limit.min(steps)
        };
    }
    let all = |tests: &[Expr<'b>]| tests.iter().fold(b.truth(true), |all, &test| all & test);
    let wanted = [&tests[..], &old.next, &old.stacked].concat();
    let body = |step: Expr<'b>, carried: &[Expr<'b>]| {
        let mut args = [&[step], carried].concat();
        for &at in &counters {
            args[1 + at] = step.cast(carried[at].dtype()) + old.initial[at];
        }
        let results = b.inline(&old.body, &args, &wanted);
        let (tests, values) = results.split_at(tests.len());
        [&[all(tests)], values].concat()
    };
    Some(b.repeat(limit, all(&first_tests), &old.initial, body))
}

/// How a loop fills a list.
#[derive(Clone, Copy)]
enum Filling {
    /// One element for each step, in order.
    InOrder,
    /// Its sole element, over and over.
    Overwriting,
}

/// A list that a loop only writes to.
struct Filled<'b> {
    /// Its position among the carried values.
    at: usize,
    filling: Filling,
    /// The length that it was reserved with.
    length: Expr<'b>,
    /// What its unwritten elements read as.
    filler: Expr<'b>,
    /// What each step writes.
    element: Expr<'b>,
}

impl<'b> Filled<'b> {
    fn of(old: &Loop<'b>, at: usize, live: &Live) -> Option<Self> {
        let write = old.next[at].def()?;
        let operands = write.inputs();
        let length = old.initial[at].operand_if(|op| matches!(op, Op::ListReserve(_)))?;
        let filling = match write.node.op {
            Op::ListPush if length.is_all(0.0) => Filling::InOrder,
            Op::ListSet { .. } if operands[1].before_int_casts() == old.step => Filling::InOrder,
            Op::ListSet { .. } if operands[1].is_all(0.0) && length.is_all(1.0) => {
                Filling::Overwriting
            }
            _ => return None,
        };
        let list = old.carried[at];
        let is_only_written =
            operands[0] == list && live.uses(list.id()) == 1 && live.uses(old.next[at].id()) == 1;
        is_only_written.then_some(Self {
            at,
            filling,
            length,
            filler: old.initial[at].input(1),
            element: *operands.last()?,
        })
    }

    /// The elements of the list after the loop, from the stack of all that was written.
    fn elements(&self, stack: Expr<'b>) -> Expr<'b> {
        let &Self { length, filler, .. } = self;
        let is_full = stack.dim(0).is_some() && stack.dim(0) == length.fact().element();
        match self.filling {
            Filling::InOrder if is_full || length.is_all(0.0) => stack,
            // After no step at all, a stack has lost the sizes that are not fixed. The filler still
            // has them.
            Filling::InOrder if is_shaped_for(filler, self.element) => {
                let grown = filler.pad_axis(0, 0, (stack.size(0) - length).max(0), None);
                grown.scatter(stack.positions(0), stack, None)
            }
            Filling::InOrder => stack.pad_axis(0, 0, (length - stack.size(0)).max(0), None),
            Filling::Overwriting if is_shaped_for(filler, self.element) => {
                stack.last_or(filler).unsqueeze(&[0])
            }
            Filling::Overwriting => stack.at(-1, 0).unsqueeze(&[0]),
        }
    }
}

/// Whether a list's filler is known to have the shape of its elements.
fn is_shaped_for(filler: Expr, element: Expr) -> bool {
    let (Some(filler), Some(element)) = (filler.dims(), element.dims()) else {
        return false;
    };
    let fits = |(own, wanted): (&Dim, &Dim)| own == wanted || own.known() > Some(0);
    filler.len() == element.len() + 1 && filler[1..].iter().zip(&element).all(fits)
}

/// Turns lists that the loop only fills into stacked results.
pub(super) fn stack_lists<'b>(applied: &Applied<'b>, uses: &Uses) -> Option<Vec<Expr<'b>>> {
    let old = Loop::of(applied)?;
    let b = applied.builder();
    let outputs = applied.outputs();
    let live = Live::inside(old.body.scope, applied.exprs(&old.body.results));
    let has_one_shape = |list: &Filled| {
        uses.is_stacked(outputs[list.at]) || list.element.fact().known_shape().is_some()
    };
    let lists = (0..old.carried.len())
        .filter_map(|at| Filled::of(&old, at, &live))
        .filter(has_one_shape)
        .collect_vec();
    if lists.is_empty() {
        return None;
    }
    let mut wanted = [&[old.next_condition], &old.next[..], &old.stacked].concat();
    for list in &lists {
        // The list stays as it was, so it is no longer carried.
        wanted[1 + list.at] = old.carried[list.at];
        wanted.push(list.element);
    }
    let mut results = b.repeat(old.limit, old.condition, &old.initial, |step, carried| {
        b.inline(&old.body, &[&[step], carried].concat(), &wanted)
    });
    let stacks = results.split_off(outputs.len());
    for (list, stack) in lists.iter().zip(stacks) {
        results[list.at] = b.emit(Op::ListFrom, &[list.elements(stack), b.absent()]);
    }
    Some(results)
}
