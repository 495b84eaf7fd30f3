//! TensorFlow's loops carry counters and lists. Ours have a step, a limit and stacked results.

use itertools::Itertools;
use unmoor_graph::{Dim, Region};

use crate::ops::{Binary, Op};
use crate::{Applied, Expr, Live, Uses};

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
        let body = applied
            .node
            .regions
            .first()
            .filter(|_| applied.node.op == Op::Loop)?
            .clone();
        let (inputs, params, results) = (
            applied.inputs(),
            applied.exprs(&body.params),
            applied.exprs(&body.results),
        );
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
}

/// The conditions that must all hold for this one to.
fn conjuncts(condition: Expr) -> Vec<Expr> {
    let (mut pending, mut terms) = (vec![condition], Vec::new());
    while let Some(term) = pending.pop() {
        match term
            .binary_of(Binary::And)
            .filter(|_| pending.len() + terms.len() < 16)
        {
            Some((a, b)) => pending.extend([b, a]),
            None => terms.push(term),
        }
    }
    terms
}

/// Derives counters from the step, and turns `counter < bound` into the limit.
pub(super) fn count_steps<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    let (old, b) = (Loop::of(applied)?, applied.builder());
    let counts = |&at: &usize| {
        let is_int = old.carried[at].dtype().is_integer() && old.carried[at].rank() == Some(0);
        is_int
            && old.next[at]
                .either_of(Binary::Add)
                .any(|(a, one)| a == old.carried[at] && one.is_all(1.0))
    };
    let counters = (0..old.carried.len()).filter(counts).collect_vec();
    if counters.is_empty() {
        return None;
    }
    let (mut first_tests, mut tests, mut limit) = (conjuncts(old.condition), Vec::new(), old.limit);
    let original_first_tests = first_tests.clone();
    for test in conjuncts(old.next_condition) {
        let bounded = test
            .binary_of(Binary::Less)
            .filter(|(_, bound)| old.is_outside(*bound) && bound.rank() == Some(0));
        let bounded = bounded.and_then(|(count, bound)| {
            Some((
                old.initial[*counters.iter().find(|&&at| old.next[at] == count)?],
                bound,
            ))
        });
        // The limit also stops the first step, so the test must have stood before that one too.
        match bounded.map(|(start, bound)| (start.less(bound), bound.long() - start.long())) {
            Some((first_test, steps))
                if first_test.is_all(1.0) || original_first_tests.contains(&first_test) =>
            {
                first_tests.retain(|&other| other != first_test);
                limit = if limit == b.int(i64::MAX) {
                    steps
                } else {
                    limit.min(steps)
                };
            }
            _ => tests.push(test),
        }
    }
    let all = |tests: &[Expr<'b>]| tests.iter().fold(b.truth(true), |all, &test| all & test);
    Some(
        b.repeat(limit, all(&first_tests), &old.initial, |step, carried| {
            let mut args = [&[step], carried].concat();
            counters
                .iter()
                .for_each(|&at| args[1 + at] = step.cast(carried[at].dtype()) + old.initial[at]);
            let results = b.inline(
                &old.body,
                &args,
                &[&tests[..], &old.next, &old.stacked].concat(),
            );
            [&[all(&results[..tests.len()])], &results[tests.len()..]].concat()
        }),
    )
}

/// How a loop fills a list.
#[derive(Clone, Copy)]
enum Filling {
    /// One element for each step, in order.
    InOrder,
    /// Its sole element, over and over.
    Overwriting,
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
    let (old, b, outputs) = (Loop::of(applied)?, applied.builder(), applied.outputs());
    let live = Live::inside(old.body.scope, applied.exprs(&old.body.results));
    let filling = |at: usize| {
        let (write, list) = (old.next[at].def()?, old.carried[at]);
        let (operands, Op::ListReserve(_)) = (write.inputs(), old.initial[at].op()?) else {
            return None;
        };
        let (length, element) = (old.initial[at].input(0), *operands.last()?);
        let only_written =
            operands[0] == list && live.uses(list.id()) == 1 && live.uses(old.next[at].id()) == 1;
        let is_even = uses.is_stacked(outputs[at]) || element.fact().known_shape().is_some();
        let filling = match write.node.op {
            Op::ListPush if length.is_all(0.0) => Filling::InOrder,
            Op::ListSet { .. } if operands[1].before_int_casts() == old.step => Filling::InOrder,
            Op::ListSet { .. } if operands[1].is_all(0.0) && length.is_all(1.0) => {
                Filling::Overwriting
            }
            _ => return None,
        };
        (only_written && is_even).then_some((at, filling, length, element))
    };
    let filled = (0..old.carried.len()).filter_map(filling).collect_vec();
    if filled.is_empty() {
        return None;
    }
    // The lists stay as they were, so they are no longer carried.
    let mut next = old.next.clone();
    filled
        .iter()
        .for_each(|&(at, ..)| next[at] = old.carried[at]);
    let elements = filled.iter().map(|&(.., element)| element).collect_vec();
    let wanted = [&[old.next_condition], &next[..], &old.stacked, &elements].concat();
    let mut results = b.repeat(old.limit, old.condition, &old.initial, |step, carried| {
        b.inline(&old.body, &[&[step], carried].concat(), &wanted)
    });
    for ((at, filling, length, element), stack) in
        filled.into_iter().zip(results.split_off(outputs.len()))
    {
        let whole = match filling {
            Filling::InOrder
                if stack.dim(0).is_some() && stack.dim(0) == length.fact().element()
                    || length.is_all(0.0) =>
            {
                stack
            }
            // After no step at all, a stack has lost the sizes that are not fixed. The filler still has them.
            Filling::InOrder if is_shaped_for(old.initial[at].input(1), element) => {
                let filler = old.initial[at].input(1);
                filler
                    .pad_axis(0, 0, (stack.size(0) - length).max(0), None)
                    .scatter(stack.positions(0), stack, None)
            }
            Filling::InOrder => stack.pad_axis(0, 0, (length - stack.size(0)).max(0), None),
            Filling::Overwriting => stack.at(-1, 0).unsqueeze(&[0]),
        };
        results[at] = b.emit(Op::ListFrom, &[whole, b.absent()]);
    }
    Some(results)
}
