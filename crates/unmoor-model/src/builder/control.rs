//! Branches and loops.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_graph::{DType, Dim, Fact, Kind, Region, Scope};

use super::{Builder, OpenScope};
use crate::ops::Op;
use crate::{Expr, Finding};

/// How deep branches and loops may nest.
pub const MAX_NESTING: usize = 30;
/// A loop's body is built two or three times, and so is each loop in it, for each of those. Inside so many
/// loops, one starts from what it found the last time, which is quick but may know fewer sizes.
const THOROUGH_LOOPS: usize = 3;

/// By a loop's name, its depth and how many values it is given.
pub(super) type Settled = FxHashMap<((String, usize), usize), Vec<Option<Common>>>;

/// What holds of a value on every way that leads to it. `None` is a size that differs.
#[derive(Clone, PartialEq)]
pub(super) struct Common {
    kind: Kind,
    dtype: DType,
    shape: Option<Vec<Option<Dim>>>,
    length: Option<Dim>,
}

impl Common {
    fn of(value: Expr) -> Self {
        let fact = value.fact();
        let (kind, length) = match fact.kind {
            Kind::List { length, blank } => (
                Kind::List {
                    length: Dim::ONE,
                    blank,
                },
                Some(length),
            ),
            kind => (kind, None),
        };
        let dim = |&dim: &Dim| Some(dim).filter(|dim| length.is_none() || dim.known().is_some());
        Self {
            kind,
            dtype: fact.dtype,
            shape: fact
                .shape
                .as_ref()
                .map(|shape| shape.iter().map(dim).collect()),
            length,
        }
    }

    /// What holds of both, unless they are different sorts of value.
    fn join(&self, other: &Self) -> Option<Self> {
        let length = self.length.filter(|_| self.length == other.length);
        match (self.kind, other.kind) {
            (Kind::Refused, _) => return Some(self.clone()),
            (_, Kind::Refused) => return Some(other.clone()),
            _ if self.dtype != other.dtype => return None,
            (Kind::List { blank: false, .. }, Kind::List { blank: true, .. }) => {
                return Some(Self {
                    length,
                    ..self.clone()
                });
            }
            (Kind::List { blank: true, .. }, Kind::List { blank: false, .. }) => {
                return Some(Self {
                    length,
                    ..other.clone()
                });
            }
            (own, others) if own != others => return None,
            _ => {}
        }
        let shapes = self
            .shape
            .as_ref()
            .zip(other.shape.as_ref())
            .filter(|(a, b)| a.len() == b.len());
        let shape =
            shapes.map(|(a, b)| a.iter().zip(b).map(|(a, b)| a.filter(|_| a == b)).collect());
        Some(Self {
            shape,
            length,
            ..self.clone()
        })
    }

    /// What to assume of a loop's first value, if this held of the loop when it was last built.
    fn assumed_of(&self, initial: Expr) -> Common {
        let (mut hint, initial) = (self.clone(), Self::of(initial));
        // Each building has symbols of its own.
        let dims = hint
            .shape
            .iter_mut()
            .flatten()
            .zip(initial.shape.iter().flatten());
        for (dim, own) in dims.chain([(&mut hint.length, &initial.length)]) {
            if matches!(dim, Some(Dim::Symbol(_))) {
                *dim = *own;
            }
        }
        initial
            .join(&hint)
            .filter(|_| hint.kind != Kind::Refused)
            .unwrap_or(initial)
    }

    fn fact(&self, b: &Builder) -> Fact {
        let mut symbols = b.symbols();
        let shape = self
            .shape
            .as_ref()
            .map(|shape| shape.iter().map(|&dim| symbols.or_fresh(dim)).collect());
        Fact::new(self.dtype, shape).with_kind(match self.kind {
            Kind::List { blank, .. } => Kind::List {
                length: symbols.or_fresh(self.length),
                blank,
            },
            kind => kind,
        })
    }
}

impl Builder {
    /// Refuses one more branch or loop, if that would be too deep or the model is too large.
    pub fn check_nesting(&self) -> Result<(), Finding> {
        if self.state.borrow().open.len() < MAX_NESTING {
            return self.check_size();
        }
        Err(Finding::too_deep())
    }

    /// What tells the loop at the current origin from others, if it lies so deep that it should remember.
    pub fn deep_loop(&self) -> Option<(String, usize)> {
        let state = self.state.borrow();
        let loops = state.open.iter().filter(|open| open.is_loop).count();
        (loops >= THOROUGH_LOOPS).then(|| (state.origin.name.clone(), state.open.len()))
    }

    fn in_scope<R>(&self, is_loop: bool, build: impl FnOnce(Scope) -> R) -> R {
        let mut state = self.state.borrow_mut();
        let parent = state.open.last().map_or(Scope::ROOT, |open| open.scope);
        let (scope, origin) = (state.graph.add_scope(parent), state.origin.clone());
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
        let problem = joined
            .is_none()
            .then(|| Finding::invalid("the sides of the branch give different types"));
        if let Some(problem) = problem.or_else(|| self.check_nesting().err()) {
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
            .flatten()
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

    /// A loop that runs while a condition holds, at most `limit` times. `body` takes the step and the carried
    /// values, and gives the next condition, the next carried values, and any values to stack. The result is
    /// the last carried values and the stacks.
    ///
    /// `body` is called again until what it assumes of the carried values holds of what it gives.
    pub fn repeat<'b>(
        &'b self,
        limit: Expr<'b>,
        condition: Expr<'b>,
        initial: &[Expr<'b>],
        mut body: impl FnMut(Expr<'b>, &[Expr<'b>]) -> Vec<Expr<'b>>,
    ) -> Vec<Expr<'b>> {
        let key = self.deep_loop().map(|key| (key, initial.len()));
        // `None` for a value that never changes, and so is not carried.
        let mut assumed = match key
            .as_ref()
            .and_then(|key| self.state.borrow_mut().settled.remove(key))
        {
            Some(hints) => hints
                .iter()
                .zip(initial)
                .map(|(hint, &value)| Some(hint.as_ref()?.assumed_of(value)))
                .collect(),
            None => initial
                .iter()
                .map(|&value| Some(Common::of(value)))
                .collect_vec(),
        };
        let mut varies = vec![false; initial.len()];
        loop {
            let (scope, step, values, results) = self.in_scope(true, |scope| {
                let step = self.given(Fact::new(DType::I64, Vec::new()), scope);
                let param = |(common, &initial): (&Option<Common>, _)| {
                    common
                        .as_ref()
                        .map_or(initial, |common| self.given(common.fact(self), scope))
                };
                let values = assumed.iter().zip(initial).map(param).collect_vec();
                (scope, step, values.clone(), body(step, &values))
            });
            let mut problem = self.check_nesting().err();
            let revise = |at: usize| {
                let result = results[1 + at];
                varies[at] |= result != values[at] && result != initial[at];
                let common = varies[at].then(|| {
                    assumed[at]
                        .clone()
                        .unwrap_or_else(|| Common::of(initial[at]))
                })?;
                // A refusal is not assumed of the next round, which may know enough to do without it.
                let joined = if result.is_refused() {
                    Some(common)
                } else {
                    common.join(&Common::of(result))
                };
                if joined.is_none() {
                    problem = Some(Finding::invalid("a value changes its type in the loop"));
                }
                joined
            };
            let revised = (0..initial.len()).map(revise).collect_vec();
            if let Some(problem) = problem {
                return vec![self.refuse(problem); results.len() - 1];
            }
            if std::mem::replace(&mut assumed, revised) != assumed {
                continue;
            }
            self.state
                .borrow_mut()
                .settled
                .extend(key.map(|key| (key, assumed.clone())));

            let carried = assumed.iter().positions(Option::is_some).collect_vec();
            let stacked = &results[1 + initial.len()..];
            let always = condition.is_all(1.0) && results[0].is_all(1.0);
            let steps = self.symbols().or_fresh(
                limit
                    .fact()
                    .element()
                    .filter(|_| always && limit.number() < Some(1e18)),
            );
            let stack = |value: &Expr| Fact {
                shape: value.dims().map(|dims| [vec![steps], dims].concat()),
                ..value.fact().outline()
            };
            let mut facts = assumed
                .iter()
                .flatten()
                .map(|common| common.fact(self))
                .chain(stacked.iter().map(stack))
                .collect_vec();
            let is_refused = [limit, condition, results[0]]
                .iter()
                .any(|value| value.is_refused());
            for (position, fact) in facts.iter_mut().enumerate() {
                if is_refused
                    || carried
                        .get(position)
                        .is_some_and(|at| results[1 + at].is_refused())
                {
                    fact.kind = Kind::Refused;
                }
            }
            let of_carried =
                |values: &[Expr<'b>]| carried.iter().map(|&at| values[at]).collect_vec();
            let ids = |parts: &[&[Expr]]| {
                parts
                    .iter()
                    .flat_map(|part| part.iter().map(|value| value.id()))
                    .collect()
            };
            let params = ids(&[&[step], &of_carried(&values)]);
            let region = Region {
                scope,
                params,
                results: ids(&[&results[..1], &of_carried(&results[1..]), stacked]),
            };
            let inputs = [vec![limit, condition], of_carried(initial)].concat();
            let mut outputs = self.add(Op::Loop, &inputs, vec![region], facts).into_iter();
            let last = assumed
                .iter()
                .zip(initial)
                .filter_map(|(common, &initial)| {
                    common.as_ref().map_or(Some(initial), |_| outputs.next())
                });
            let last = last.collect_vec();
            return last.into_iter().chain(outputs).collect();
        }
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

    /// A loop that runs `count` times. `body` gives the next carried values, and any values to stack.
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
