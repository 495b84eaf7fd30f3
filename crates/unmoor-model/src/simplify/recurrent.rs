//! Turns a loop that is a recurrent layer into the native op. A loop that differs in any way stays
//! a loop.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};

use super::cells::{Found, Matcher};
use super::loops::Loop;
use crate::ops::{Binary, Op};
use crate::{Applied, Expr};

/// A loop that carries more than h, c and a previous output or two is no plain recurrent layer.
const MAX_CARRIED: usize = 4;

/// A value of the body that is `new` on the steps that the mask keeps and `old` on the others.
#[derive(Clone, Copy)]
struct Masked<'b> {
    new: Expr<'b>,
    /// The condition, whether it is true on kept steps, and `old`.
    otherwise: Option<(Expr<'b>, bool, Expr<'b>)>,
}

impl<'b> Masked<'b> {
    fn of(value: Expr<'b>, is_old: impl Fn(Expr<'b>) -> bool) -> Self {
        match value.op() {
            Some(Op::Select) if is_old(value.input(2)) => Self {
                new: value.input(1),
                otherwise: Some((value.input(0), true, value.input(2))),
            },
            Some(Op::Select) if is_old(value.input(1)) => Self {
                new: value.input(2),
                otherwise: Some((value.input(0), false, value.input(1))),
            },
            _ => Self {
                new: value,
                otherwise: None,
            },
        }
    }

    fn condition(self) -> Option<(Expr<'b>, bool)> {
        self.otherwise
            .map(|(condition, keeps, _)| (condition, keeps))
    }
}

pub(super) fn raise<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    let old = Loop::of(applied)
        .filter(|old| old.condition.is_all(1.0) && old.next_condition.is_all(1.0))?;
    let is_state =
        |value: &Expr| value.dtype() == DType::F32 && value.rank() == Some(2) && !value.is_list();
    if old.carried.len() > MAX_CARRIED || !old.carried.iter().all(is_state) {
        return None;
    }
    let next = old
        .next
        .iter()
        .zip(&old.carried)
        .map(|(&next, &own)| Masked::of(next, |value| value == own))
        .collect_vec();
    let condition = next
        .iter()
        .map(|next| next.condition())
        .all_equal_value()
        .ok()?;
    let (states, (recurrence, x)) = find_cell(&old, &next)?;
    let matcher = Matcher {
        around: &old,
        h: old.carried[states[0]],
    };
    let new_h = next[states[0]].new;

    // A limit below zero means no step. As the end of a slice, it would count from the back.
    let steps = if old.limit.is_size() {
        old.limit
    } else {
        old.limit.max(0)
    };
    let cut = |sequence: Expr<'b>| sequence.slice(0, 0, steps);
    let mask = match condition {
        Some((condition, true)) => Some(cut(whole_mask(condition, &matcher)?)),
        Some((condition, false)) => Some(!cut(whole_mask(condition, &matcher)?)),
        None => None,
    };
    let initial = states.iter().map(|&at| old.initial[at]).collect_vec();
    if x.rank() != Some(3)
        || mask.is_some_and(|mask| mask.dim(1) == Some(Dim::ONE) && x.dim(1) != Some(Dim::ONE))
    {
        return None;
    }
    let per_row = |state: Expr<'b>| {
        if state.is_all(0.0) {
            state
        } else {
            state.broadcast(x.builder().sizes(&[x.size(1), state.size(1)]))
        }
    };
    let unrolled = recurrence.run(
        cut(x),
        &initial.into_iter().map(per_row).collect_vec(),
        mask,
    );

    let over_time = |value: Expr<'b>| {
        let held = old
            .next
            .iter()
            .position(|&next| next == value)
            .filter(|&at| next[at].new == new_h);
        if let Some(at) = held {
            return Some(unrolled.holding(old.initial[at]));
        }
        let zeroed = Masked::of(value, |value| value.is_all(0.0));
        if zeroed.new != new_h || zeroed.condition() != condition {
            return None;
        }
        Some(unrolled.zeroed(mask?))
    };
    let last = |at: usize| match states.iter().position(|&state| state == at) {
        Some(state) => Some(unrolled.states[state]),
        None => {
            let sequence = over_time(old.next[at])?;
            let initial = old.initial[at].broadcast(sequence.sizes(1, 3));
            Some(sequence.last_or(initial.unsqueeze(&[0])))
        }
    };
    (0..old.carried.len())
        .map(last)
        .chain(old.stacked.iter().map(|&value| over_time(value)))
        .collect()
}

/// The step that the loop takes, with the positions of h and of an LSTM's c among the carried
/// values.
fn find_cell<'b>(old: &Loop<'b>, next: &[Masked<'b>]) -> Option<(Vec<usize>, Found<'b>)> {
    (0..next.len()).find_map(|h| {
        let matcher = Matcher {
            around: old,
            h: old.carried[h],
        };
        let new_h = next[h].new;
        let lstm = |c: usize| {
            let found = matcher.lstm(new_h, old.carried[c], next[c].new)?;
            Some((vec![h, c], found))
        };
        let single = || {
            let found = matcher.gru(new_h).or_else(|| matcher.simple(new_h))?;
            Some((vec![h], found))
        };
        (0..next.len()).find_map(lstm).or_else(single)
    })
}

/// The \[time, batch\] values of a condition that has one element for each row of the batch.
fn whole_mask<'b>(mut condition: Expr<'b>, matcher: &Matcher<'_, 'b>) -> Option<Expr<'b>> {
    let keeps_rows = |times: Expr| {
        times
            .fact()
            .elements()
            .is_some_and(|times| times[0] == Some(Dim::ONE))
    };
    if condition.op() == Some(Op::Tile) && keeps_rows(condition.input(1)) {
        condition = condition.input(0);
    }
    if condition.rank() != Some(2) || condition.dim(1) != Some(Dim::ONE) {
        return None;
    }
    let around = matcher.around;
    let column = if condition.op()?.is_reshape() {
        condition.input(0)
    } else {
        condition
    };
    let whole = matcher.sequence_of(column).or_else(|| {
        // The test of TensorFlow 1's `dynamic_rnn`: lengths <= step.
        let (lengths, step) = column.binary_of(Binary::LessEqual)?;
        let is_test = around.is_outside(lengths)
            && lengths.rank() == Some(1)
            && step.before_int_casts() == around.step;
        is_test.then(|| {
            lengths
                .long()
                .less_equal(around.limit.range().unsqueeze(&[1]))
        })
    })?;
    match whole.rank()? {
        2 => Some(whole),
        3 if whole.dim(2) == Some(Dim::ONE) => Some(whole.squeeze(&[2])),
        _ => None,
    }
}
