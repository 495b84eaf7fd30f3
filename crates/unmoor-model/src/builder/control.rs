//! Branches and loops.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_graph::{DType, Fact, Kind, Region, Scope};

use super::common::Common;
use super::{Builder, OpenScope};
use crate::ops::Op;
use crate::{Expr, Finding, MAX_NESTING};
/// A loop's body is built two or three times, and so is each loop in it, for each of those. Inside
/// so many loops, one starts from what it found the last time, which is quick but may know fewer
/// sizes.
const THOROUGH_LOOPS: usize = 3;

/// By a loop's name, its depth and how many values it is given.
pub(super) type Settled = FxHashMap<((String, usize), usize), Assumed>;

/// What is assumed of each of a loop's values. `None` for one that never changes, and so is not
/// carried.
type Assumed = Vec<Option<Common>>;

type BuildBody<'a, 'b> = &'a mut dyn FnMut(Expr<'b>, &[Expr<'b>]) -> Vec<Expr<'b>>;

/// One building of a loop's body.
struct Body<'b> {
    scope: Scope,
    step: Expr<'b>,
    /// A parameter for each value that is carried, and the initial value for each other one.
    values: Vec<Expr<'b>>,
    /// The next condition, the next values, and the values to stack.
    results: Vec<Expr<'b>>,
}

impl Builder {
    /// Refuses one more branch or loop, if that would be too deep or the model is too large.
    pub fn check_nesting(&self) -> Result<(), Finding> {
        if self.state.borrow().open.len() < MAX_NESTING {
            return self.check_size();
        }
        Err(Finding::too_deep())
    }

    /// What tells the loop at the current origin from others, if it lies so deep that it should
    /// remember.
    pub fn deep_loop(&self) -> Option<(String, usize)> {
        let state = self.state.borrow();
        let loops = state.open.iter().filter(|open| open.is_loop).count();
        (loops >= THOROUGH_LOOPS).then(|| (state.origin.name.clone(), state.open.len()))
    }

    fn in_scope<R>(&self, is_loop: bool, build: impl FnOnce(Scope) -> R) -> R {
        let mut state = self.state.borrow_mut();
        let parent = state.open.last().map_or(Scope::ROOT, |open| open.scope);
        let scope = state.graph.add_scope(parent);
        let origin = state.origin.clone();
        state.open.push(OpenScope { scope, is_loop });
        drop(state);
        let built = build(scope);
        self.state.borrow_mut().open.pop();
        self.set_origin(origin);
        built
    }

    /// Builds one side of a branch, for [`choose`](Self::choose).
    pub fn side<R>(&self, build: impl FnOnce() -> R) -> (Scope, R) {
        self.in_scope(false, |scope| (scope, build()))
    }

    /// The values of the first side if a scalar condition holds, or else those of the second.
    pub fn choose<'b>(
        &'b self,
        condition: Expr<'b>,
        sides: [(Scope, Vec<Expr<'b>>); 2],
    ) -> Vec<Expr<'b>> {
        let pairs = sides[0]
            .1
            .iter()
            .copied()
            .zip(sides[1].1.iter().copied())
            .collect_vec();
        let differing = pairs.iter().filter(|(a, b)| a != b).collect_vec();
        let joined = differing
            .iter()
            .map(|(a, b)| Common::of(*a).join(&Common::of(*b)))
            .collect::<Option<Vec<_>>>();
        let Some(joined) = joined else {
            let problem = Finding::invalid("the sides of the branch give different types");
            return vec![self.refuse(problem); pairs.len()];
        };
        if let Err(problem) = self.check_nesting() {
            return vec![self.refuse(problem); pairs.len()];
        }
        let refused = |fact: Fact| {
            if condition.is_refused() {
                fact.with_kind(Kind::Refused)
            } else {
                fact
            }
        };
        let facts = joined
            .iter()
            .map(|common| refused(common.fact(self)))
            .collect();
        let results = [
            differing.iter().map(|pair| pair.0.id()).collect(),
            differing.iter().map(|pair| pair.1.id()).collect(),
        ];
        let regions = sides
            .iter()
            .zip(results)
            .map(|((scope, _), results)| Region {
                scope: *scope,
                params: Vec::new(),
                results,
            });
        let mut outputs = self
            .add(Op::If, &[condition], regions.collect(), facts)
            .into_iter();
        pairs
            .iter()
            .filter_map(|&(a, b)| if a == b { Some(a) } else { outputs.next() })
            .collect()
    }

    /// A branch whose sides `build` makes. If the condition is constant, only that side is built.
    pub fn branch<'b>(
        &'b self,
        condition: Expr<'b>,
        mut build: impl FnMut(bool) -> Vec<Expr<'b>>,
    ) -> Vec<Expr<'b>> {
        match condition.number() {
            Some(truth) => build(truth != 0.0),
            None => self.choose(
                condition,
                [true, false].map(|taken| self.side(|| build(taken))),
            ),
        }
    }

    /// A loop that runs while a condition holds, at most `limit` times. `body` takes the step and
    /// the carried values, and gives the next condition, the next carried values, and any values to
    /// stack. The result is the last carried values and the stacks.
    ///
    /// `body` is called again until what it assumes of the carried values holds of what it gives.
    pub fn repeat<'b>(
        &'b self,
        limit: Expr<'b>,
        condition: Expr<'b>,
        initial: &[Expr<'b>],
        mut body: impl FnMut(Expr<'b>, &[Expr<'b>]) -> Vec<Expr<'b>>,
    ) -> Vec<Expr<'b>> {
        self.build_loop(limit, condition, initial, &mut body)
    }

    /// A loop that changes some values for as long as they pass a test.
    pub fn repeat_while<'b>(
        &'b self,
        initial: &[Expr<'b>],
        test: impl Fn(&[Expr<'b>]) -> Expr<'b>,
        body: impl Fn(&[Expr<'b>]) -> Vec<Expr<'b>>,
    ) -> Vec<Expr<'b>> {
        self.repeat(self.int(i64::MAX), test(initial), initial, |_, values| {
            let next = body(values);
            [vec![test(&next)], next].concat()
        })
    }

    /// A loop that runs `count` times. `body` gives the next carried values, and any values to
    /// stack.
    pub fn repeat_times<'b>(
        &'b self,
        count: Expr<'b>,
        initial: &[Expr<'b>],
        body: impl Fn(Expr<'b>, &[Expr<'b>]) -> Vec<Expr<'b>>,
    ) -> Vec<Expr<'b>> {
        self.repeat(count, self.truth(true), initial, |step, values| {
            [vec![self.truth(true)], body(step, values)].concat()
        })
    }
}

impl Builder {
    fn build_loop<'b>(
        &'b self,
        limit: Expr<'b>,
        condition: Expr<'b>,
        initial: &[Expr<'b>],
        build: BuildBody<'_, 'b>,
    ) -> Vec<Expr<'b>> {
        let key = self.deep_loop().map(|key| (key, initial.len()));
        let hints = key
            .as_ref()
            .and_then(|key| self.state.borrow_mut().settled.remove(key));
        let first_guess = |(at, &value): (usize, &Expr)| match &hints {
            Some(hints) => Some(hints[at].as_ref()?.assumed_of(value)),
            None => Some(Common::of(value)),
        };
        let mut assumed: Assumed = initial.iter().enumerate().map(first_guess).collect();
        let mut varies = vec![false; initial.len()];
        loop {
            let body = self.build_body(&assumed, initial, build);
            let revised = revise(&assumed, initial, &body, &mut varies);
            match revised.and_then(|revised| self.check_nesting().and(Ok(revised))) {
                Err(problem) => return vec![self.refuse(problem); body.results.len() - 1],
                Ok(revised) if revised != assumed => assumed = revised,
                Ok(settled) => {
                    if let Some(key) = key {
                        self.state.borrow_mut().settled.insert(key, settled);
                    }
                    return self.add_loop(limit, condition, initial, &assumed, &body);
                }
            }
        }
    }

    fn build_body<'b>(
        &'b self,
        assumed: &Assumed,
        initial: &[Expr<'b>],
        build: BuildBody<'_, 'b>,
    ) -> Body<'b> {
        self.in_scope(true, |scope| {
            let step = self.given(Fact::new(DType::I64, Vec::new()), scope);
            let param = |(common, &initial): (&Option<Common>, _)| match common {
                Some(common) => self.given(common.fact(self), scope),
                None => initial,
            };
            let values = assumed.iter().zip(initial).map(param).collect_vec();
            let results = build(step, &values);
            Body {
                scope,
                step,
                values,
                results,
            }
        })
    }

    /// Adds the node for a body of which all that was assumed holds.
    fn add_loop<'b>(
        &'b self,
        limit: Expr<'b>,
        condition: Expr<'b>,
        initial: &[Expr<'b>],
        assumed: &Assumed,
        body: &Body<'b>,
    ) -> Vec<Expr<'b>> {
        let carried = assumed.iter().positions(Option::is_some).collect_vec();
        let of_carried = |values: &[Expr<'b>]| carried.iter().map(|&at| values[at]).collect_vec();
        let next_condition = body.results[0];
        let next = of_carried(&body.results[1..]);
        let stacked = &body.results[1 + initial.len()..];

        let runs_to_limit =
            condition.is_all(1.0) && next_condition.is_all(1.0) && limit.number() < Some(1e18);
        let steps = if runs_to_limit {
            limit.fact().element()
        } else {
            None
        };
        let steps = self.symbols().or_fresh(steps);
        let stack = |value: &Expr| Fact {
            shape: value.dims().map(|dims| [vec![steps], dims].concat()),
            ..value.fact().outline()
        };
        let last_facts = assumed.iter().flatten().map(|common| common.fact(self));
        let mut facts = last_facts.chain(stacked.iter().map(stack)).collect_vec();
        let is_refused =
            limit.is_refused() || condition.is_refused() || next_condition.is_refused();
        for (at, fact) in facts.iter_mut().enumerate() {
            if is_refused || next.get(at).is_some_and(|next| next.is_refused()) {
                fact.kind = Kind::Refused;
            }
        }

        let ids = |parts: &[&[Expr]]| parts.concat().into_iter().map(Expr::id).collect();
        let region = Region {
            scope: body.scope,
            params: ids(&[&[body.step], &of_carried(&body.values)]),
            results: ids(&[&[next_condition], &next, stacked]),
        };
        let inputs = [vec![limit, condition], of_carried(initial)].concat();
        let mut outputs = self.add(Op::Loop, &inputs, vec![region], facts).into_iter();
        let mut last = initial.to_vec();
        for (&at, output) in carried.iter().zip(&mut outputs) {
            last[at] = output;
        }
        last.extend(outputs);
        last
    }
}

/// What holds of a loop's values, both as they were assumed and as its body gives them.
fn revise<'b>(
    assumed: &Assumed,
    initial: &[Expr<'b>],
    body: &Body<'b>,
    varies: &mut [bool],
) -> Result<Assumed, Finding> {
    let revised = |at: usize| {
        let next = body.results[1 + at];
        varies[at] |= next != body.values[at] && next != initial[at];
        if !varies[at] {
            return Ok(None);
        }
        let common = assumed[at]
            .clone()
            .unwrap_or_else(|| Common::of(initial[at]));
        // A refusal is not assumed of the next round, which may know enough to do without it.
        if next.is_refused() {
            return Ok(Some(common));
        }
        match common.join(&Common::of(next)) {
            None => Err(Finding::invalid("a value changes its type in the loop")),
            joined => Ok(joined),
        }
    };
    (0..initial.len()).map(revised).collect()
}
